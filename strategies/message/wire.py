"""Converts between Flower's messages and records, and the round's own types."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from itertools import islice
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from fedro_flwr.server.metrics import MOST_KEYS, Configs, Metrics
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.npy import decode
from fedro_flwr.server.replies import Failure, Replies, Reply
from fedro_flwr.strategies.metrics import Pool, Sites

_SECOND_RECORD = (
    "has a second ArrayRecord, which no rule would protect: send all arrays in one, and name the "
    "others in apart="
)


def to_tensors(record: ArrayRecord) -> Tensors:
    """Only the bytes count. The dtype and shape that an Array states are as easily forged."""
    return {name: array.data for name, array in record.items()}


def to_record(tensors: Tensors) -> ArrayRecord:
    record = ArrayRecord()
    for name, data in tensors.items():
        view = decode(data)
        record[name] = Array(str(view.dtype), view.shape, "numpy.ndarray", data)
    return record


def overwrite(record: ArrayRecord, tensors: Tensors) -> None:
    record.clear()
    record.update(to_record(tensors))


@dataclass(frozen=True)
class Inbox:
    """One round's messages, and the keys under which the strategy expects arrays and weights."""

    messages: list[Message]
    sent: Sequence[Message]  # The messages that the replies answer.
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
        """A user's callback in the form that `summarise` takes, or None for FedAvg's default."""
        if callback is None or callback is aggregate_metricrecords:
            return None
        return lambda sites: MetricRecord(dict(callback(self._contents(sites), self.weight_key)))

    def reply_with(
        self, metrics: Metrics, configs: Configs, examples: int = 1, node: str | None = None
    ) -> tuple[Message, MetricRecord]:
        """These metrics and ConfigRecords, in the envelope of a real reply."""
        reply = copy(next(each for each in self._answers if node in (None, _node(each))))
        (reply.content,) = self._contents([(examples, metrics, configs)])
        return reply, next(iter(reply.content.metric_records.values()))

    @property
    def _answers(self) -> list[Message]:
        return [message for message in self.messages if message.has_content()]

    def _reply(self, message: Message) -> Reply:
        content = message.content
        # As in FedAvg, there must be only one ArrayRecord, and it may have any name.
        records = [*content.array_records.values()]
        tensors = to_tensors(records[0]) if len(records) == 1 else {}
        items = (item for record in content.metric_records.values() for item in record.items())
        metrics = dict(islice(items, MOST_KEYS + 2))  # The extra keys show that there are too many.
        examples = metrics.pop(self.weight_key, None)
        configs = dict(islice(content.config_records.items(), MOST_KEYS))
        fault = _SECOND_RECORD if len(records) > 1 else None
        node = _node(message)
        return Reply(node, tensors, metrics, examples=examples, configs=configs, fault=fault)

    def _contents(self, sites: Sites) -> list[RecordDict]:
        """Replies with these examples and metrics, under the name that most clients use."""
        names = {_node(m): m.content.metric_records.keys() for m in self._answers}
        votes = Counter(name for own in names.values() for name in own if name != self.arrays_key)
        name = next((name for name, count in votes.items() if 2 * count > len(names)), "metrics")
        contents = []
        for examples, metrics, configs in sites:
            content = RecordDict({key: ConfigRecord(own) for key, own in configs.items()})
            content[name] = MetricRecord(metrics | {self.weight_key: examples})
            contents.append(content)
        return contents


def exchange(grid: Grid, messages: Sequence[Message], timeout: float) -> list[Message]:
    """`send_and_receive`, with instructions that last as long as we wait for their replies.

    While one node uploads, Flower looks for no other reply, and once the time is up it does not
    look again. So the replies that arrived meanwhile are collected here.
    """
    for message in messages:
        message.metadata.ttl = max(message.metadata.ttl, 2 * timeout)
    replies = [*grid.send_and_receive(messages, timeout=timeout)]
    answered = {reply.metadata.reply_to_message_id for reply in replies}
    if awaited := {message.metadata.message_id for message in messages} - answered:
        replies += grid.pull_messages(awaited)
    return replies


def addressee(message: Message) -> str:
    return str(message.metadata.dst_node_id)


def _node(message: Message) -> str:
    return str(message.metadata.src_node_id)
