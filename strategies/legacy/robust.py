"""A wrapper that makes a user's own strategy robust."""

from functools import partial
from typing import Any

import numpy as np
from flwr.common import Code, EvaluateIns, EvaluateRes, FitIns, FitRes, Parameters, Status
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvgM, Strategy

from fedro_flwr.errors import UsageError
from fedro_flwr.server.metrics import Metrics, Reports
from fedro_flwr.server.model import Arrays, Model
from fedro_flwr.strategies.base import Wrapper, layers
from fedro_flwr.strategies.callbacks import redirected
from fedro_flwr.strategies.coordinator import Trained
from fedro_flwr.strategies.legacy import wire
from fedro_flwr.strategies.legacy.adapter import Adapter

_OK = Status(Code.OK, "")


class _Forwarding(Strategy):
    """Leaves all but aggregation to `strategy`."""

    strategy: Strategy

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        return self.strategy.initialize_parameters(client_manager)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        return self.strategy.configure_fit(server_round, parameters, client_manager)

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        return self.strategy.configure_evaluate(server_round, parameters, client_manager)

    def evaluate(self, server_round: int, parameters: Parameters) -> tuple[float, Metrics] | None:
        return self.strategy.evaluate(server_round, parameters)


class Robust(Wrapper, Adapter, _Forwarding):
    """Keeps `inner`, and feeds it the robust aggregate as if one client had sent it.

    `inner` stays within reach as `.strategy`, with its minimum client counts raised to what the
    rule needs. The other arguments are `FedRo`'s.

    >>> Robust(FedAvgM(server_momentum=0.9), "cwtm", fhat=5).strategy.min_fit_clients
    11
    """

    def _check_inner(self, inner: Any) -> None:
        if not isinstance(inner, Strategy):
            raise UsageError(
                f"Robust wraps an instance of flwr.server.strategy.Strategy, not {inner!r}; "
                "for the Message API, import it from fedro_flwr.strategies.message"
            )
        super()._check_inner(inner)

    def _finish_fit(
        self, t: int, trained: Trained, results: wire.FitResults
    ) -> tuple[Parameters | None, Metrics]:
        _start_momentum(self.strategy, trained.before, t)
        proxy = next(c for c, _ in results if str(c.cid) == trained.record.used[0])
        medians = trained.reports.medians
        result = FitRes(_OK, wire.to_parameters(trained.after), 1, dict(medians))
        summarise = partial(wire.summarise, trained.reports)
        with redirected(self.strategy, "fit_metrics_aggregation_fn", summarise):
            parameters, metrics = self.strategy.aggregate_fit(t, [(proxy, result)], [])
        if parameters is not None:
            tensors = Model(trained.before).restore(wire.to_tensors(parameters), trained.after)
            parameters = wire.to_parameters(tensors)
        return parameters, metrics or medians

    def _finish_evaluate(
        self, t: int, loss: float, reports: Reports, results: wire.EvaluateResults
    ) -> tuple[float | None, Metrics]:
        result = results[0][0], EvaluateRes(_OK, loss, 1, dict(reports.medians))
        summarise = partial(wire.summarise, reports)
        with redirected(self.strategy, "evaluate_metrics_aggregation_fn", summarise):
            theirs, metrics = self.strategy.aggregate_evaluate(t, [result], [])
        return theirs, metrics or reports.medians


def _start_momentum(strategy: Strategy, model: Arrays, t: int) -> None:
    """FedAvgM asserts that it saw round 1, which it did not if the model was kept then."""
    for layer in layers(strategy):
        if t > 1 and isinstance(layer, FedAvgM) and layer.momentum_vector is None:
            layer.momentum_vector = [np.zeros_like(w) for w in model.values()]
