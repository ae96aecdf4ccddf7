"""A wrapper that makes a user's own strategy robust."""

from dataclasses import dataclass

from flwr.serverapp.strategy import Strategy

from fedro_flwr.aggregators.registry import RuleLike
from fedro_flwr.errors import UsageError
from fedro_flwr.server.config import Fhat
from fedro_flwr.server.inner import restored
from fedro_flwr.server.metrics import Metrics, Reports
from fedro_flwr.server.model import Tensors
from fedro_flwr.strategies.coordinator import Aggregated
from fedro_flwr.strategies.flower import is_private
from fedro_flwr.strategies.message.adapter import Adapter
from fedro_flwr.strategies.message.wire import Inbox, to_record, to_tensors
from fedro_flwr.strategies.metrics import through_inner


@dataclass(eq=False, repr=False)
class Robust(Adapter):
    """`fedro_flwr.strategies.Robust` for the Message API.

    The other arguments are `FedRo`'s own.

    Args:
        inner: Your strategy. It keeps its settings, and stays within reach as `.strategy`.
        rule: A name such as "krum_nnm", the result of `make_rule`, or a function `(updates, fhat)
            -> update`.
        fhat: How many Byzantine clients to withstand, among those sampled in a round.

    Examples:
        >>> from flwr.serverapp.strategy import FedAdam
        >>> Robust(FedAdam(eta=0.01), "cwtm", fhat=5).strategy.eta
        0.01
    """

    inner: Strategy
    rule: RuleLike = "cwtm"
    fhat: Fhat = None

    def __post_init__(self) -> None:
        self.strategy = self._checked(self.inner, Strategy)
        if type(self.inner).start is not Strategy.start:
            raise UsageError("Robust runs no inner start; move it to a subclass of Robust")
        self._build(self.rule, self.fhat)

    def _finish_train(self, aggregated: Aggregated, inbox: Inbox) -> tuple[Tensors | None, Metrics]:
        (record, _, before, after, reports, *_), private = aggregated, is_private(self.strategy)
        replies = []
        if not record.shadow:
            self._warn_of_lost_configs(reports)
        for node, model, examples, own, configs in aggregated.for_inner(private):
            reply, medians = inbox.reply_with(own, configs, examples, node)
            reply.content[inbox.arrays_key] = to_record(model)
            replies.append(reply)
        output, metrics = through_inner(
            self.strategy,
            "train_metrics_aggr_fn",
            reports,
            medians,
            lambda inner: inner.aggregate_train(record.round, replies),
            inbox.pool,
        )
        return output and restored(before, after, to_tensors(output), private), metrics

    def _finish_evaluate(self, t: int, reports: Reports, inbox: Inbox) -> Metrics:
        self._warn_of_lost_configs(reports)
        reply, medians = inbox.reply_with(reports.medians, reports.agreed_configs())
        return through_inner(
            self.strategy,
            "evaluate_metrics_aggr_fn",
            reports,
            medians,
            lambda inner: (None, inner.aggregate_evaluate(t, [reply])),
            inbox.pool,
        )[1]

    def _warn_of_lost_configs(self, reports: Reports) -> None:
        agreed = reports.agreed_configs()
        if any(own != agreed for own in reports.configs):
            self.coordinator.reporter.warnings.once(
                "the sites' ConfigRecords differ, and the inner strategy gets only the entries "
                "that most agree on; its metrics callback gets each site's own"
            )
