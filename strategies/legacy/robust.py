"""A wrapper that makes a user's own strategy robust."""

from functools import partial
from typing import Any

import numpy as np
from flwr.common import Code, EvaluateIns, EvaluateRes, FitIns, FitRes, Parameters, Status
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvgM, Strategy

from fedro_flwr.errors import UsageError
from fedro_flwr.server.evaluation import Evaluation
from fedro_flwr.server.metrics import Metrics
from fedro_flwr.server.model import Arrays, Tensors
from fedro_flwr.strategies.base import Wrapper
from fedro_flwr.strategies.callbacks import redirected
from fedro_flwr.strategies.coordinator import Aggregated
from fedro_flwr.strategies.inner import aggregate_for, layers, result_of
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
        self, aggregated: Aggregated, results: wire.FitResults
    ) -> tuple[Tensors | None, Metrics]:
        t, before, pooled = aggregated.record.round, aggregated.before, aggregated.reports.pooled
        _start_momentum(self.strategy, before, t)
        proxy = next(c for c, _ in results if str(c.cid) == aggregated.record.used[0])
        aggregate = wire.to_parameters(aggregate_for(self.strategy, before, aggregated.after))
        summarise = partial(wire.summarise, aggregated.reports)
        with (
            redirected(self.strategy, "fit_metrics_aggregation_fn", summarise, pooled),
            np.errstate(invalid="ignore"),
        ):
            result = proxy, FitRes(_OK, aggregate, 1, dict(pooled))
            output, metrics = self.strategy.aggregate_fit(t, [result], [])
        model = output and result_of(
            self.strategy, before, aggregated.after, wire.to_tensors(output)
        )
        return model, metrics or pooled

    def _finish_evaluate(
        self, t: int, evaluation: Evaluation, results: wire.EvaluateResults
    ) -> tuple[float | None, Metrics]:
        loss, reports = evaluation
        result = results[0][0], EvaluateRes(_OK, loss, 1, dict(reports.pooled))
        summarise = partial(wire.summarise, reports)
        with redirected(
            self.strategy, "evaluate_metrics_aggregation_fn", summarise, reports.pooled
        ):
            theirs, metrics = self.strategy.aggregate_evaluate(t, [result], [])
        return theirs, metrics or reports.pooled


def _start_momentum(strategy: Strategy, model: Arrays, t: int) -> None:
    """FedAvgM asserts that it saw round 1, which it did not if the model was kept then."""
    for layer in layers(strategy):
        if t > 1 and isinstance(layer, FedAvgM) and layer.momentum_vector is None:
            layer.momentum_vector = [np.zeros_like(w) for w in model.values()]
