"""A wrapper that makes a user's own strategy robust."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedro_flwr.errors import UsageError
from fedro_flwr.server.metrics import Reports
from fedro_flwr.server.model import Tensors
from fedro_flwr.strategies.base import Wrapper
from fedro_flwr.strategies.callbacks import redirected
from fedro_flwr.strategies.coordinator import Aggregated
from fedro_flwr.strategies.inner import aggregate_for, result_of
from fedro_flwr.strategies.log import log
from fedro_flwr.strategies.message import wire
from fedro_flwr.strategies.message.adapter import Adapter


class _Forwarding(Strategy):
    """Leaves all but aggregation to `strategy`."""

    strategy: Strategy

    def summary(self) -> None:
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_train(server_round, arrays, config, grid)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_evaluate(server_round, arrays, config, grid)


class Robust(Wrapper, Adapter, _Forwarding):
    """`fedro_flwr.strategies.Robust` for the Message API.

    >>> from flwr.serverapp.strategy import FedAdam
    >>> Robust(FedAdam(), "cwtm", fhat=5).strategy.min_train_nodes
    11
    """

    def _check_inner(self, inner: Any) -> None:
        if not isinstance(inner, Strategy):
            raise UsageError(
                f"Robust wraps an instance of flwr.serverapp.strategy.Strategy, not {inner!r}; "
                "for flwr.server.strategy, import it from fedro_flwr.strategies"
            )
        super()._check_inner(inner)
        if type(inner).start is not Strategy.start:
            log.warning("Robust runs Flower's own loop, not %s.start", type(inner).__name__)

    def _finish_train(
        self, aggregated: Aggregated, inbox: wire.Inbox
    ) -> tuple[Tensors | None, MetricRecord]:
        before, reply = aggregated.before, inbox.one_reply(aggregated.reports)
        reply.content[inbox.arrays_key] = wire.to_record(
            aggregate_for(self.strategy, before, aggregated.after)
        )
        summarise = partial(inbox.summarise, aggregated.reports)
        ours = [*aggregated.reports.pooled, inbox.weight_key]
        with (
            redirected(self.strategy, "train_metrics_aggr_fn", summarise, ours),
            np.errstate(invalid="ignore"),
        ):
            output, metrics = self.strategy.aggregate_train(aggregated.record.round, [reply])
        model = (
            result_of(self.strategy, before, aggregated.after, wire.to_tensors(output))
            if output
            else None
        )
        return model, metrics or summarise(None)

    def _finish_evaluate(self, t: int, reports: Reports, inbox: wire.Inbox) -> MetricRecord:
        summarise = partial(inbox.summarise, reports)
        ours = [*reports.pooled, inbox.weight_key]
        with redirected(self.strategy, "evaluate_metrics_aggr_fn", summarise, ours):
            metrics = self.strategy.aggregate_evaluate(t, [inbox.one_reply(reports)])
        return metrics or summarise(None)
