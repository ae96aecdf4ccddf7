"""Flower's calls, translated for the coordinator. `FedRo` and `Robust` share all of this."""

from abc import abstractmethod

from flwr.common import EvaluateIns, FitIns, Parameters
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import Strategy

from fedro_flwr.server.metrics import Metrics, Reports
from fedro_flwr.server.record import counts
from fedro_flwr.strategies.base import RobustStrategy, accepts_failures
from fedro_flwr.strategies.coordinator import Trained
from fedro_flwr.strategies.legacy import clients, wire

# The strategy that samples and configures comes after this class among a subclass's bases.
# mypy: disable-error-code="safe-super"


class Adapter(RobustStrategy, Strategy):
    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        parameters = super().initialize_parameters(client_manager)
        if not parameters:
            parameters = clients.starting_model(self, self._coordinator.config, client_manager)
        self._coordinator.set_model(wire.to_tensors(parameters))
        return parameters

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        self._coordinator.set_model(wire.to_tensors(parameters))
        clients.wait_for(self, self._coordinator.config, client_manager)
        instructions = super().configure_fit(server_round, parameters, client_manager)
        self._coordinator.asked_to_train = len(instructions)
        return instructions

    def aggregate_fit(
        self, server_round: int, results: wire.FitResults, failures: wire.FitFailures
    ) -> tuple[Parameters | None, Metrics]:
        self._recall_initial_model()
        replies = wire.fit_replies(results, failures)
        trained = self._coordinator.train(server_round, replies, accepts_failures(self))
        if trained.record.kept:
            return None, counts(trained.record)
        parameters, metrics = self._finish_fit(server_round, trained, results)
        return parameters, metrics | counts(trained.record)

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        instructions = super().configure_evaluate(server_round, parameters, client_manager)
        self._coordinator.asked_to_evaluate = len(instructions)
        return instructions

    def aggregate_evaluate(
        self, server_round: int, results: wire.EvaluateResults, failures: wire.EvaluateFailures
    ) -> tuple[float | None, Metrics]:
        replies = wire.evaluate_replies(results, failures)
        evaluation = self._coordinator.evaluate(server_round, replies, accepts_failures(self))
        return (
            self._finish_evaluate(server_round, *evaluation, results) if evaluation else (None, {})
        )

    def _recall_initial_model(self) -> None:
        initial = getattr(self, "initial_parameters", None)
        if initial and not self._coordinator.state.model:
            self._coordinator.set_model(wire.to_tensors(initial))

    @abstractmethod
    def _finish_fit(
        self, t: int, trained: Trained, results: wire.FitResults
    ) -> tuple[Parameters | None, Metrics]:
        """From the robust aggregate to the round's model and metrics."""

    @abstractmethod
    def _finish_evaluate(
        self, t: int, loss: float, reports: Reports, results: wire.EvaluateResults
    ) -> tuple[float | None, Metrics]:
        """From the median loss to the round's loss and metrics."""
