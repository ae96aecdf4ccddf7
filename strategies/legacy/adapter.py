"""Flower's calls, translated for the coordinator. `FedRo` and `Robust` share all of this."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from flwr.common import EvaluateIns, FitIns, Parameters
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import Strategy

from fedro_flwr.server.evaluation import Evaluation
from fedro_flwr.server.metrics import Metrics
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.record import counts
from fedro_flwr.strategies.base import RobustStrategy
from fedro_flwr.strategies.coordinator import Aggregated
from fedro_flwr.strategies.legacy import clients, wire

# The strategy that samples and configures comes after this class among a subclass's bases.
# mypy: disable-error-code="safe-super"

Call = Callable[..., Any]


class Adapter(RobustStrategy, Strategy):
    _id_type, _pack = str, wire.to_parameters

    def aggregate_fit(
        self, server_round: int, results: wire.FitResults, failures: wire.FitFailures
    ) -> tuple[Parameters | None, Metrics]:
        self._recall_initial_model()
        replies = wire.fit_replies(results, failures)
        aggregated = self._coordinator.aggregate(server_round, replies, self._accepts_failures)
        model, metrics = self._finish_fit(aggregated, results) if aggregated.after else (None, {})
        record = self._conclude(aggregated, model)
        return wire.to_parameters(model) if model else None, metrics | counts(record)

    def aggregate_evaluate(
        self, server_round: int, results: wire.EvaluateResults, failures: wire.EvaluateFailures
    ) -> tuple[float | None, Metrics]:
        replies = wire.evaluate_replies(results, failures)
        evaluation = self._coordinator.evaluate(server_round, replies, self._accepts_failures)
        return (
            self._finish_evaluate(server_round, evaluation, results) if evaluation else (None, {})
        )

    @abstractmethod
    def _finish_fit(
        self, aggregated: Aggregated, results: wire.FitResults
    ) -> tuple[Tensors | None, Metrics]:
        """From the robust aggregate to the round's model and metrics."""

    @abstractmethod
    def _finish_evaluate(
        self, t: int, evaluation: Evaluation, results: wire.EvaluateResults
    ) -> tuple[float | None, Metrics]:
        """From the pooled loss to the round's loss and metrics."""

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        return self._or_the_clients(super().initialize_parameters(client_manager), client_manager)

    def _or_the_clients(self, given: Parameters | None, manager: ClientManager) -> Any:
        """Where neither the user nor the folder has a starting model, the clients agree on one."""
        if given or (self._coordinator.journal.folder and self.rounds_done):
            return given
        return clients.starting_model(self, self._coordinator, manager)

    # These only pass the call on, and are here to be hooked.

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        return super().configure_fit(server_round, parameters, client_manager)

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        return super().configure_evaluate(server_round, parameters, client_manager)

    def evaluate(self, server_round: int, parameters: Parameters) -> tuple[float, Metrics] | None:
        return super().evaluate(server_round, parameters)

    # Flower's loop always counts from 1, so each of these adds the rounds done before a restart.

    def _around_initialize_parameters(
        self, call: Call, client_manager: ClientManager
    ) -> Parameters:
        given = self._or_the_clients(call(client_manager), client_manager)  # if it is overridden
        if saved := self._resume(given and wire.to_tensors(given)):
            given = wire.to_parameters(saved)
        self._coordinator.set_model(wire.to_tensors(given))
        return given

    def _around_configure_fit(
        self, call: Call, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> Any:
        self._begin_round(server_round, wire.to_tensors(parameters))
        clients.wait_for(self, self._coordinator, client_manager)
        instructions = self._configure(
            call, server_round, parameters, client_manager, training=True
        )
        self._coordinator.asked_to_train = [str(client.cid) for client, _ in instructions]
        return instructions

    def _around_configure_evaluate(
        self, call: Call, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> Any:
        instructions = self._configure(
            call, server_round, parameters, client_manager, training=False
        )
        self._coordinator.asked_to_evaluate = [str(client.cid) for client, _ in instructions]
        return instructions

    def _around_aggregate_fit(
        self, call: Call, server_round: int, results: Any, failures: Any
    ) -> Any:
        t = server_round + self._offset
        return self._aggregating(
            "aggregate_fit", lambda: call(t, results, failures), wire.to_tensors
        )

    def _around_aggregate_evaluate(
        self, call: Call, server_round: int, results: Any, failures: Any
    ) -> Any:
        return call(server_round + self._offset, results, failures)

    def _around_evaluate(self, call: Call, server_round: int, parameters: Parameters) -> Any:
        return call(server_round + self._offset, parameters)

    def _configure(
        self, call: Call, t: int, parameters: Parameters, manager: ClientManager, training: bool
    ) -> list[tuple[ClientProxy, Any]]:
        is_banned = self._coordinator.is_banned
        with self._sampling(clients.connected(manager), training):
            sampled = call(
                t + self._offset, parameters, clients.allowed(self._coordinator, manager)
            )
        return [
            (client, order) for client, order in sampled or () if not is_banned(str(client.cid))
        ]

    def _recall_initial_model(self) -> None:
        initial = getattr(self, "initial_parameters", None)
        if initial and not self._coordinator.state.model:
            self._coordinator.set_model(wire.to_tensors(initial))
