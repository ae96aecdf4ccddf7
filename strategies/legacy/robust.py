"""A wrapper that makes a user's own strategy robust."""

from dataclasses import dataclass
from typing import Any

from flwr.common import Code, EvaluateRes, FitRes, Status
from flwr.server.strategy import Strategy

from fedro_flwr.aggregators.registry import RuleLike
from fedro_flwr.server.config import Fhat
from fedro_flwr.server.evaluation import Evaluation
from fedro_flwr.server.inner import restored
from fedro_flwr.server.metrics import Metrics
from fedro_flwr.server.model import Tensors
from fedro_flwr.strategies.coordinator import Aggregated
from fedro_flwr.strategies.flower import is_private, prime_momentum
from fedro_flwr.strategies.legacy import wire
from fedro_flwr.strategies.legacy.adapter import Adapter
from fedro_flwr.strategies.legacy.clients import Watched
from fedro_flwr.strategies.metrics import through_inner

_OK = Status(Code.OK, "")


@dataclass(eq=False, repr=False)
class Robust(Adapter):
    """Puts a robust rule in front of your own strategy, which gets the result as one reply.

    The other arguments are `FedRo`'s own.

    Args:
        inner: Your strategy. It keeps its settings, and stays within reach as `.strategy`.
        rule: A name such as "krum_nnm", the result of `make_rule`, or a function `(updates, fhat)
            -> update`.
        fhat: How many Byzantine clients to withstand, among those sampled in a round.

    Examples:
        >>> from flwr.server.strategy import FedAvgM
        >>> Robust(FedAvgM(server_momentum=0.9), "cwtm", fhat=5).strategy.server_momentum
        0.9
    """

    inner: Strategy
    rule: RuleLike = "cwtm"
    fhat: Fhat = None

    def __post_init__(self) -> None:
        self.strategy = self._checked(self.inner, Strategy)
        self._build(self.rule, self.fhat)

    def _finish_fit(self, aggregated: Aggregated, results: Any) -> tuple[Tensors | None, Metrics]:
        (record, _, before, after, reports, *_), private = aggregated, is_private(self.strategy)
        prime_momentum(self.strategy, record.round, before)
        clients = {str(each.cid): _unwrapped(each) for each, _ in results}
        replies = [
            (clients[node], FitRes(_OK, wire.to_parameters(model), examples, metrics))
            for node, model, examples, metrics, _ in aggregated.for_inner(private)
        ]
        output, metrics = through_inner(
            self.strategy,
            "fit_metrics_aggregation_fn",
            reports,
            replies[0][1].metrics,
            lambda inner: inner.aggregate_fit(record.round, replies, []),
            wire.pool,
        )
        return output and restored(before, after, wire.to_tensors(output), private), metrics

    def _finish_evaluate(self, t: int, evaluation: Evaluation, results: Any) -> tuple[Any, Metrics]:
        losses, reports = evaluation
        reply = EvaluateRes(_OK, losses.medians["loss"], 1, dict(reports.medians))
        loss, metrics = through_inner(
            self.strategy,
            "evaluate_metrics_aggregation_fn",
            reports,
            reply.metrics,
            lambda inner: inner.aggregate_evaluate(t, [(_unwrapped(results[0][0]), reply)], []),
            wire.pool,
        )
        return losses.means["loss"] if loss == losses.medians["loss"] else loss, metrics


def _unwrapped(client: Any) -> Any:
    """The proxy as the inner strategy sampled it."""
    return client.client if isinstance(client, Watched) else client
