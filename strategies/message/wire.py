"""Between Flower's messages and records, and the round's own types."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import islice
from typing import Any

from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from fedro_flwr.server.metrics import MOST_KEYS, Metrics
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.npy import decode
from fedro_flwr.server.replies import Failure, Replies, Reply
from fedro_flwr.strategies.metrics import Pool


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
    sent: Sequence[Message]  # what they answer
    arrays_key: str
    weight_key: str

    def replies(self) -> Replies:
        """For a node that has died, the SuperLink writes the error itself, under its own id."""
        nodes = {each.metadata.message_id: addressee(each) for each in self.sent}
        failures = []
        for message in (each for each in self.messages if not each.has_content()):
            answered = message.metadata.reply_to_message_id
            node = nodes.get(answered) if answered and nodes else _node(message)
            failures.append(Failure(node, message.error.reason or f"error {message.error.code}"))
        return Replies([*map(self._reply, self._answers)], failures)

    def pool(self, callback: Any) -> Pool | None:
        """A user's callback in the form that `summarise` takes. FedAvg's default is none."""
        if callback is None or callback is aggregate_metricrecords:
            return None
        return lambda sites: MetricRecord(dict(callback(self._contents(sites), self.weight_key)))

    def reply_with(
        self, metrics: Metrics, examples: int = 1, node: str | None = None
    ) -> tuple[Message, MetricRecord]:
        """These metrics, in the envelope of a real reply."""
        reply = copy(next(each for each in self._answers if node in (None, _node(each))))
        (reply.content,) = self._contents([(examples, metrics)])
        return reply, next(iter(reply.content.metric_records.values()))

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
        metrics = dict(islice(items, MOST_KEYS + 2))  # more show that there are too many
        examples = metrics.pop(self.weight_key, None)
        return Reply(_node(message), tensors, metrics, examples=examples)

    def _contents(self, sites: Iterable[tuple[float, Metrics]]) -> list[RecordDict]:
        """Replies with these examples and metrics, under the name that most clients use."""
        names = {_node(m): m.content.metric_records.keys() for m in self._answers}
        votes = Counter(name for own in names.values() for name in own if name != self.arrays_key)
        name = next((name for name, count in votes.items() if 2 * count > len(names)), "metrics")
        return [RecordDict({name: MetricRecord(own | {self.weight_key: k})}) for k, own in sites]


def addressee(message: Message) -> str:
    return str(message.metadata.dst_node_id)


def _node(message: Message) -> str:
    return str(message.metadata.src_node_id)
