"""A wrapper that makes a user's own strategy robust."""

import numpy as np
from flwr.common import Code, EvaluateIns, EvaluateRes, FitIns, FitRes, Parameters, Scalar, Status
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvgM, Strategy

from fedro_flwr.aggregators.registry import RuleLike
from fedro_flwr.errors import UsageError
from fedro_flwr.server.model import Model
from fedro_flwr.server.record import counts
from fedro_flwr.strategies.defence import Defence, Defended, Fhat, Missing, OnRound, ValidationLoss
from fedro_flwr.strategies.legacy import wire
from fedro_flwr.strategies.settings import adopt, has_veto, layers
from fedro_flwr.strategies.start import implied_model

_CALLBACKS = ["fit_metrics_aggregation_fn", "evaluate_metrics_aggregation_fn"]
_OK = Status(Code.OK, "")


class Robust(Defended, Strategy):
    """Keeps `inner`, and feeds it the robust aggregate as if one client had sent it.

    `inner` is changed: its minimum client counts are raised and its metrics callbacks guarded.
    It stays within reach as `.strategy`. The other arguments are `FedRo`'s.

    >>> Robust(FedAvgM(server_momentum=0.9), "cwtm", fhat=5).strategy.min_fit_clients
    11
    """

    def __init__(
        self,
        inner: Strategy,
        rule: RuleLike = "cwtm",
        fhat: Fhat = None,
        *,
        missing: Missing = "honest",
        on_round: OnRound | None = None,
        validation_loss: ValidationLoss | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(inner, Strategy):
            raise UsageError(
                f"Robust wraps an instance of flwr.server.strategy.Strategy, not {inner!r}; "
                "for the Message API, import it from fedro_flwr.strategies.message"
            )
        self._defence = Defence(rule, fhat, missing, on_round, validation_loss, seed)
        adopt(inner, self._defence, _CALLBACKS, dict)
        self.strategy = inner
        self._model: Model | None = None
        self._asked_to_fit = self._asked_to_evaluate = 0

    def __repr__(self) -> str:
        return f"Robust({self.strategy!r}, {self._defence})"

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        parameters = self.strategy.initialize_parameters(client_manager)
        parameters = parameters or wire.starting_model(self, self._defence, client_manager)
        self._model = Model(wire.to_tensors(parameters))
        return parameters

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        self._model = Model(wire.to_tensors(parameters))
        wire.wait_for_clients(self, self._defence, client_manager)
        instructions = self.strategy.configure_fit(server_round, parameters, client_manager)
        self._asked_to_fit = len(instructions)
        return instructions

    def aggregate_fit(
        self, server_round: int, results: wire.FitResults, failures: wire.FitFailures
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        inbox = wire.fit_inbox(results, failures, self._asked_to_fit)
        model = self._model or implied_model(self._defence, inbox)
        trained = self._defence.train(server_round, model, inbox, veto=has_veto(self))
        if model is None or trained.tensors is None:
            return None, {**counts(trained.record)}

        _start_momentum(self, model, server_round)
        proxy = next(c for c, _ in results if str(c.cid) == trained.record.used[0])
        medians = trained.reports.medians
        result = FitRes(_OK, wire.to_parameters(trained.tensors), 1, dict(medians))
        parameters, metrics = self.strategy.aggregate_fit(server_round, [(proxy, result)], [])
        if parameters is not None:
            tensors = model.restore(wire.to_tensors(parameters), trained.tensors)
            parameters = wire.to_parameters(tensors)
        return parameters, {**(metrics or medians), **counts(trained.record)}

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        instructions = self.strategy.configure_evaluate(server_round, parameters, client_manager)
        self._asked_to_evaluate = len(instructions)
        return instructions

    def aggregate_evaluate(
        self, server_round: int, results: wire.EvaluateResults, failures: wire.EvaluateFailures
    ) -> tuple[float | None, dict[str, Scalar]]:
        inbox = wire.evaluate_inbox(results, failures, self._asked_to_evaluate)
        vetoed = inbox.failed and has_veto(self)
        if vetoed or not (evaluation := self._defence.evaluate(server_round, inbox)):
            return None, {}
        median, reports = evaluation
        result = results[0][0], EvaluateRes(_OK, median, 1, dict(reports.medians))
        loss, metrics = self.strategy.aggregate_evaluate(server_round, [result], [])
        return loss, metrics or reports.medians

    def evaluate(
        self, server_round: int, parameters: Parameters
    ) -> tuple[float, dict[str, Scalar]] | None:
        return self.strategy.evaluate(server_round, parameters)


def _start_momentum(strategy: Strategy, model: Model, t: int) -> None:
    """FedAvgM asserts that it saw round 1, which it did not if the model was kept then."""
    for layer in layers(strategy):
        if t > 1 and isinstance(layer, FedAvgM) and layer.momentum_vector is None:
            layer.momentum_vector = [np.zeros_like(w) for w in model.arrays.values()]
