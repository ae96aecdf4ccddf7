"""FedAvg with a robust rule in place of the weighted mean."""

from collections.abc import Callable, Iterable
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from fedro_flwr.aggregators.registry import RuleLike
from fedro_flwr.server.metrics import Reports, guarded
from fedro_flwr.server.model import Model
from fedro_flwr.server.record import counts, log
from fedro_flwr.strategies.defence import Defence, Defended, Fhat, Missing, OnRound, ValidationLoss
from fedro_flwr.strategies.message import wire
from fedro_flwr.strategies.settings import harden
from fedro_flwr.strategies.start import implied_model


class FedRo(Defended, FedAvg):
    """`fedro_flwr.strategies.FedRo` for the Message API. `kwargs` are this API's FedAvg's.

    >>> FedRo("cwtm_nnm", fhat=5).min_train_nodes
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
        self._asked_to_train = self._asked_to_evaluate = 0

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._defence})"

    def summary(self) -> None:
        log.info("\t├──> Robust rule: %s", self._defence)
        super().summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._model = Model(wire.to_tensors(arrays))
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self._asked_to_train = len(messages)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        messages = list(replies)
        if not messages and not self._asked_to_train:
            return None, None
        inbox = wire.to_inbox(messages, self.arrayrecord_key, self._asked_to_train)
        model = self._model or implied_model(self._defence, inbox)
        trained = self._defence.train(server_round, model, inbox)
        if trained.tensors is None:
            return None, MetricRecord({**counts(trained.record)})
        metrics = self._summarise(trained.reports, self.train_metrics_aggr_fn, messages)
        metrics.update(counts(trained.record))
        return wire.to_record(trained.tensors), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_evaluate(server_round, arrays, config, grid))
        self._asked_to_evaluate = len(messages)
        return messages

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        messages = list(replies)
        inbox = wire.to_inbox(messages, self.arrayrecord_key, self._asked_to_evaluate)
        if not (evaluation := self._defence.evaluate(server_round, inbox)):
            return None
        _, reports = evaluation
        return self._summarise(reports, self.evaluate_metrics_aggr_fn, messages)

    def _summarise(
        self, reports: Reports, callback: Callable[..., MetricRecord], messages: list[Message]
    ) -> MetricRecord:
        key = self.weighted_by_key
        medians = wire.metric_record(reports.medians, without=key)
        if callback is aggregate_metricrecords:  # FedAvg's default
            return medians
        contents = wire.contents(reports.checked, key, like=messages)
        return guarded(lambda: MetricRecord(dict(callback(contents, key))), lambda: medians)()
