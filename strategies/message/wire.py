"""Between Flower's messages and records, and the round's own types."""

from collections import Counter
from collections.abc import Iterable, Sequence

from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict

from fedro_flwr.server.metrics import Metrics
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.npy import decode
from fedro_flwr.server.replies import Inbox, Reply, count_failed


def to_tensors(record: ArrayRecord) -> Tensors:
    """Only the bytes count. The dtype and shape that an Array states are as easily forged."""
    return {name: array.data for name, array in record.items()}


def to_record(tensors: Tensors) -> ArrayRecord:
    record = ArrayRecord()
    for name, data in tensors.items():
        view = decode(data)
        record[name] = Array(str(view.dtype), view.shape, "numpy.ndarray", data)
    return record


def to_inbox(messages: Sequence[Message], arrays_key: str, asked: int) -> Inbox:
    replies = [_reply(message, arrays_key) for message in messages if message.has_content()]
    failed = (node(message) for message in messages if not message.has_content())
    return Inbox(replies, count_failed(failed, replies), asked)


def node(message: Message) -> str:
    return str(message.metadata.src_node_id)


def metric_record(metrics: Metrics, without: str) -> MetricRecord:
    return MetricRecord({key: value for key, value in metrics.items() if key != without})


def contents(
    metrics: Iterable[Metrics], weight_key: str, like: Sequence[Message]
) -> list[RecordDict]:
    """Replies of unit weight, with their metrics under the name that most clients use."""
    names = {node(m): m.content.metric_records.keys() for m in like if m.has_content()}
    votes = Counter(name for own in names.values() for name in own)
    name = next((name for name, count in votes.items() if 2 * count > len(names)), "metrics")
    return [RecordDict({name: MetricRecord(own | {weight_key: 1})}) for own in metrics]


def _reply(message: Message, arrays_key: str) -> Reply:
    content = message.content
    records = content.array_records
    if len(records) == 1:  # as in FedAvg, a lone record may have any name
        (arrays_key,) = records
    tensors = to_tensors(records[arrays_key]) if arrays_key in records else {}
    metrics = {k: v for record in content.metric_records.values() for k, v in record.items()}
    return Reply(node(message), tensors, metrics)
