"""Between Flower's messages and records, and the round's own types."""

from collections import Counter
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from itertools import islice

from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from fedro_flwr.server.metrics import MOST_KEYS, Metrics, Reports
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.npy import decode
from fedro_flwr.server.replies import Failure, Replies, Reply
from fedro_flwr.strategies.callbacks import Callback, call_safely


def to_tensors(record: ArrayRecord) -> Tensors:
    """Only the bytes count. The dtype and shape that an Array states are as easily forged."""
    return {name: array.data for name, array in record.items()}


def to_record(tensors: Tensors) -> ArrayRecord:
    record = ArrayRecord()
    for name, data in tensors.items():
        view = decode(data)
        record[name] = Array(str(view.dtype), view.shape, "numpy.ndarray", data)
    return record


@dataclass(frozen=True)
class Inbox:
    """One round's messages, and the keys under which the strategy expects arrays and weights."""

    messages: list[Message]
    arrays_key: str
    weight_key: str

    def replies(self) -> Replies:
        received = [self._reply(message) for message in self._answers]
        errors = (message for message in self.messages if not message.has_content())
        return Replies(
            received, [Failure(_node(m), m.error.reason or f"error {m.error.code}") for m in errors]
        )

    def summarise(self, reports: Reports, callback: Callback | None) -> MetricRecord:
        """What the callback makes of the clients' metrics, or else those pooled."""
        metrics = None
        if callback is not None and callback is not aggregate_metricrecords:  # FedAvg's default
            arguments = self._contents(reports.checked, reports.weights), self.weight_key
            metrics = call_safely(callback, *arguments, convert=lambda m: MetricRecord(dict(m)))
        if metrics is None:
            return MetricRecord({k: v for k, v in reports.pooled.items() if k != self.weight_key})
        return metrics

    def one_reply(self, reports: Reports) -> Message:
        """The pooled metrics, in the envelope of a real reply."""
        reply = copy(self._answers[0])
        (reply.content,) = self._contents([reports.pooled], [1])
        return reply

    @property
    def _answers(self) -> list[Message]:
        return [message for message in self.messages if message.has_content()]

    def _reply(self, message: Message) -> Reply:
        content, key = message.content, self.arrays_key
        records = content.array_records
        if len(records) == 1:  # as in FedAvg, a lone record may have any name
            (key,) = records
        tensors = to_tensors(records[key]) if key in records else {}
        items = (item for record in content.metric_records.values() for item in record.items())
        metrics = dict(islice(items, MOST_KEYS + 1))  # one more shows that there are too many
        return Reply(_node(message), tensors, metrics, examples=metrics.get(self.weight_key))

    def _contents(self, metrics: Iterable[Metrics], weights: Iterable[float]) -> list[RecordDict]:
        """Replies with these weights, and their metrics under the name that most clients use."""
        names = {_node(m): m.content.metric_records.keys() for m in self._answers}
        votes = Counter(name for own in names.values() for name in own if name != self.arrays_key)
        name = next((name for name, count in votes.items() if 2 * count > len(names)), "metrics")
        pairs = zip(metrics, weights, strict=True)
        return [RecordDict({name: MetricRecord(own | {self.weight_key: k})}) for own, k in pairs]


def addressee(message: Message) -> str:
    return str(message.metadata.dst_node_id)


def _node(message: Message) -> str:
    return str(message.metadata.src_node_id)
