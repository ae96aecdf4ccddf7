"""FedAvg with a robust rule in place of the weighted mean."""

from collections.abc import Callable
from typing import Any

from flwr.common import EvaluateIns, FitIns, Parameters, Scalar
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg

from fedro_flwr.aggregators.registry import RuleLike
from fedro_flwr.server.metrics import Metrics, Reports, guarded
from fedro_flwr.server.model import Model
from fedro_flwr.server.record import counts
from fedro_flwr.strategies.defence import Defence, Defended, Fhat, Missing, OnRound, ValidationLoss
from fedro_flwr.strategies.legacy import wire
from fedro_flwr.strategies.settings import harden
from fedro_flwr.strategies.start import implied_model


class FedRo(Defended, FedAvg):
    """The server update w + A({w_k - w}) for a robust rule A, with every reply checked first.

    Args:
        rule: A name such as "krum_nnm", the result of `make_rule`, or a function
            `(updates, fhat) -> update`.
        fhat: How many Byzantine clients to withstand among those sampled. "auto" replaces the
            rule by one that needs no such number.
        missing: "byzantine" counts clients that fail or time out against `fhat`. That is safe
            only where honest clients never drop out.
        on_round: Called with a `RoundRecord` after each round of training.
        validation_loss: For `fhat="auto"`: the loss of a list of arrays on the server's data.
        seed: For rules that draw random numbers.
        **kwargs: FedAvg's. Minimum client counts are raised to what the rule needs.

    >>> FedRo("cwtm_nnm", fhat=5).min_fit_clients
    11
    """

    def __init__(
        self,
        rule: RuleLike = "cwtm",
        fhat: Fhat = None,
        *,
        missing: Missing = "honest",
        on_round: OnRound | None = None,
        validation_loss: ValidationLoss | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        self._defence = Defence(rule, fhat, missing, on_round, validation_loss, seed)
        super().__init__(**kwargs)
        harden(self, self._defence)
        self._model: Model | None = None
        self._asked_to_fit = self._asked_to_evaluate = 0

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._defence})"

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        parameters = super().initialize_parameters(client_manager)
        parameters = parameters or wire.starting_model(self, self._defence, client_manager)
        self._model = Model(wire.to_tensors(parameters))
        return parameters

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        self._model = Model(wire.to_tensors(parameters))
        wire.wait_for_clients(self, self._defence, client_manager)
        instructions = super().configure_fit(server_round, parameters, client_manager)
        self._asked_to_fit = len(instructions)
        return instructions

    def aggregate_fit(
        self, server_round: int, results: wire.FitResults, failures: wire.FitFailures
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        inbox = wire.fit_inbox(results, failures, self._asked_to_fit)
        if self._model is None and self.initial_parameters:
            self._model = Model(wire.to_tensors(self.initial_parameters))
        model = self._model or implied_model(self._defence, inbox)
        trained = self._defence.train(server_round, model, inbox, veto=not self.accept_failures)
        if trained.tensors is None:
            return None, {**counts(trained.record)}
        metrics = _summarise(trained.reports, self.fit_metrics_aggregation_fn)
        return wire.to_parameters(trained.tensors), metrics | counts(trained.record)

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        instructions = super().configure_evaluate(server_round, parameters, client_manager)
        self._asked_to_evaluate = len(instructions)
        return instructions

    def aggregate_evaluate(
        self, server_round: int, results: wire.EvaluateResults, failures: wire.EvaluateFailures
    ) -> tuple[float | None, dict[str, Scalar]]:
        inbox = wire.evaluate_inbox(results, failures, self._asked_to_evaluate)
        vetoed = inbox.failed and not self.accept_failures
        if vetoed or not (evaluation := self._defence.evaluate(server_round, inbox)):
            return None, {}
        loss, reports = evaluation
        return loss, _summarise(reports, self.evaluate_metrics_aggregation_fn)


def _summarise(reports: Reports, callback: Callable[..., Metrics] | None) -> Metrics:
    if callback is None:
        return reports.medians
    weighted = [(1, metrics) for metrics in reports.checked]
    return guarded(lambda: dict(callback(weighted)), lambda: reports.medians)()
