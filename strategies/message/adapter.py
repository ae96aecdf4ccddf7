"""Flower's calls, translated for the coordinator. `FedRo` and `Robust` share all of this."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedro_flwr.server.metrics import Reports
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.record import counts
from fedro_flwr.strategies.base import RobustStrategy
from fedro_flwr.strategies.coordinator import Aggregated, Coordinator
from fedro_flwr.strategies.inner import layers
from fedro_flwr.strategies.log import log
from fedro_flwr.strategies.message import wire
from fedro_flwr.strategies.sampling import least_available

# The strategy that samples and configures comes after this class among a subclass's bases.
# mypy: disable-error-code="safe-super"

Call = Callable[..., Any]


class Adapter(RobustStrategy, Strategy):
    _id_type, _pack = int, wire.to_record

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Flower's loop. With `folder=`, it goes from the last round saved to `num_rounds`."""
        saved = self._resume(wire.to_tensors(initial_arrays))
        arrays, done = wire.to_record(saved) if saved else initial_arrays, self._offset
        evaluate = evaluate_fn and (lambda t, model: evaluate_fn(t + done, model))
        try:
            rounds = max(0, num_rounds - done)
            result = super().start(
                grid, arrays, rounds, timeout, train_config, evaluate_config, evaluate
            )
        finally:
            self._offset = 0
        for name in (
            "train_metrics_clientapp",
            "evaluate_metrics_clientapp",
            "evaluate_metrics_serverapp",
        ):
            setattr(result, name, {t + done: each for t, each in getattr(result, name).items()})
        result.arrays = result.arrays or (arrays if saved else result.arrays)
        return result

    def summary(self) -> None:
        log.info("\t├──> Robust rule: %s", self._coordinator.config)
        super().summary()

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        inbox = self._inbox(replies)
        if not inbox.messages and not self._coordinator.asked_to_train:
            return None, None
        aggregated = self._coordinator.aggregate(server_round, inbox.replies())
        model, metrics = self._finish_train(aggregated, inbox) if aggregated.after else (None, {})
        record = self._conclude(aggregated, model)
        return wire.to_record(model) if model else None, MetricRecord({**metrics, **counts(record)})

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        inbox = self._inbox(replies)
        evaluation = self._coordinator.evaluate(server_round, inbox.replies())
        return (
            self._finish_evaluate(server_round, evaluation.reports, inbox) if evaluation else None
        )

    @abstractmethod
    def _finish_train(
        self, aggregated: Aggregated, inbox: wire.Inbox
    ) -> tuple[Tensors | None, MetricRecord]:
        """From the robust aggregate to the round's model and metrics."""

    @abstractmethod
    def _finish_evaluate(self, t: int, reports: Reports, inbox: wire.Inbox) -> MetricRecord:
        """From the clients' checked metrics to the round's."""

    # These only pass the call on, and are here to be hooked.

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return super().configure_train(server_round, arrays, config, grid)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return super().configure_evaluate(server_round, arrays, config, grid)

    # Flower's loop always counts from 1, so each of these adds the rounds done before a restart.

    def _around_configure_train(
        self, call: Call, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._begin_round(server_round, wire.to_tensors(arrays))
        self._coordinator.wait_for_nodes(least_available(self), lambda: _connected(grid))
        messages = self._configure(call, server_round, arrays, config, grid, training=True)
        self._coordinator.asked_to_train = [*map(wire.addressee, messages)]
        return messages

    def _around_configure_evaluate(
        self, call: Call, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        messages = self._configure(call, server_round, arrays, config, grid, training=False)
        self._coordinator.asked_to_evaluate = [*map(wire.addressee, messages)]
        return messages

    def _around_aggregate_train(self, call: Call, server_round: int, replies: Any) -> Any:
        t = server_round + self._offset
        return self._aggregating("aggregate_train", lambda: call(t, replies), wire.to_tensors)

    def _around_aggregate_evaluate(self, call: Call, server_round: int, replies: Any) -> Any:
        return call(server_round + self._offset, replies)

    def _configure(
        self,
        call: Call,
        t: int,
        arrays: ArrayRecord,
        config: ConfigRecord,
        grid: Grid,
        training: bool,
    ) -> list[Message]:
        coordinator = self._coordinator
        with self._sampling(_connected(grid), training):
            allowed = _WithoutBanned(grid, coordinator) if coordinator.bans.sites else grid
            messages = list(call(t + self._offset, arrays, config, allowed))
        return [each for each in messages if not coordinator.is_banned(wire.addressee(each))]

    def _inbox(self, messages: Iterable[Message]) -> wire.Inbox:
        *_, core = layers(self)
        arrays_key = getattr(core, "arrayrecord_key", "arrays")
        return wire.Inbox([*messages], arrays_key, getattr(core, "weighted_by_key", "num-examples"))


def _connected(grid: Grid) -> list[str]:
    return [*map(str, grid.get_node_ids())]


class _WithoutBanned:
    """A grid as a strategy samples from it."""

    def __init__(self, grid: Grid, coordinator: Coordinator) -> None:
        self._grid, self._coordinator = grid, coordinator

    def get_node_ids(self) -> list[int]:
        self._coordinator.bans.refresh()  # a server that waits for nodes must see a readmission
        return [k for k in self._grid.get_node_ids() if not self._coordinator.is_banned(str(k))]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)
