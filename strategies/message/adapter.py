"""Flower's calls, translated for the coordinator. `FedRo` and `Robust` share all of this."""

from abc import abstractmethod
from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedro_flwr.server.metrics import Reports
from fedro_flwr.server.record import counts
from fedro_flwr.strategies.base import RobustStrategy, layers
from fedro_flwr.strategies.coordinator import Trained
from fedro_flwr.strategies.log import log
from fedro_flwr.strategies.message import wire

# The strategy that samples and configures comes after this class among a subclass's bases.
# mypy: disable-error-code="safe-super"


class Adapter(RobustStrategy, Strategy):
    def summary(self) -> None:
        log.info("\t├──> Robust rule: %s", self._coordinator.config)
        super().summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._coordinator.set_model(wire.to_tensors(arrays))
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self._coordinator.asked_to_train = len(messages)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        inbox = self._inbox(replies)
        if not inbox.messages and not self._coordinator.asked_to_train:
            return None, None
        trained = self._coordinator.train(server_round, inbox.replies())
        if trained.record.kept:
            return None, MetricRecord(counts(trained.record))
        arrays, metrics = self._finish_train(server_round, trained, inbox)
        return arrays, MetricRecord({**metrics, **counts(trained.record)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_evaluate(server_round, arrays, config, grid))
        self._coordinator.asked_to_evaluate = len(messages)
        return messages

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        inbox = self._inbox(replies)
        evaluation = self._coordinator.evaluate(server_round, inbox.replies())
        return self._finish_evaluate(server_round, evaluation[1], inbox) if evaluation else None

    def _inbox(self, messages: Iterable[Message]) -> wire.Inbox:
        *_, core = layers(self)
        arrays_key = getattr(core, "arrayrecord_key", "arrays")
        return wire.Inbox([*messages], arrays_key, getattr(core, "weighted_by_key", "num-examples"))

    @abstractmethod
    def _finish_train(
        self, t: int, trained: Trained, inbox: wire.Inbox
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        """From the robust aggregate to the round's model and metrics."""

    @abstractmethod
    def _finish_evaluate(self, t: int, reports: Reports, inbox: wire.Inbox) -> MetricRecord:
        """From the clients' checked metrics to the round's."""
