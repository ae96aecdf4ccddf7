"""A wrapper that makes a user's own strategy robust."""

from collections.abc import Iterable
from copy import copy

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedro_flwr.aggregators.registry import RuleLike
from fedro_flwr.errors import UsageError
from fedro_flwr.server.metrics import Reports
from fedro_flwr.server.model import Model
from fedro_flwr.server.record import counts, log
from fedro_flwr.strategies.defence import Defence, Defended, Fhat, Missing, OnRound, ValidationLoss
from fedro_flwr.strategies.message import wire
from fedro_flwr.strategies.settings import adopt, layers
from fedro_flwr.strategies.start import implied_model

_CALLBACKS = ["train_metrics_aggr_fn", "evaluate_metrics_aggr_fn"]


class Robust(Defended, Strategy):
    """`fedro_flwr.strategies.Robust` for the Message API."""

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
                f"Robust wraps an instance of flwr.serverapp.strategy.Strategy, not {inner!r}; "
                "for flwr.server.strategy, import it from fedro_flwr.strategies"
            )
        self._defence = Defence(rule, fhat, missing, on_round, validation_loss, seed)
        adopt(inner, self._defence, _CALLBACKS, MetricRecord)
        if type(inner).start is not Strategy.start:
            log.warning("Robust runs Flower's own loop, not %s.start", type(inner).__name__)
        self.strategy = inner
        *_, core = layers(inner)
        self._arrays_key: str = getattr(core, "arrayrecord_key", "arrays")
        self._weight_key: str = getattr(core, "weighted_by_key", "num-examples")
        self._model: Model | None = None
        self._asked_to_train = self._asked_to_evaluate = 0

    def __repr__(self) -> str:
        return f"Robust({self.strategy!r}, {self._defence})"

    def summary(self) -> None:
        log.info("\t├──> Robust rule: %s", self._defence)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._model = Model(wire.to_tensors(arrays))
        messages = list(self.strategy.configure_train(server_round, arrays, config, grid))
        self._asked_to_train = len(messages)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        messages = list(replies)
        if not messages and not self._asked_to_train:
            return None, None
        inbox = wire.to_inbox(messages, self._arrays_key, self._asked_to_train)
        model = self._model or implied_model(self._defence, inbox)
        trained = self._defence.train(server_round, model, inbox)
        if model is None or trained.tensors is None:
            return None, MetricRecord({**counts(trained.record)})

        reply = self._one_reply(trained.reports, messages)
        reply.content[self._arrays_key] = wire.to_record(trained.tensors)
        arrays, metrics = self.strategy.aggregate_train(server_round, [reply])
        if arrays is not None:
            arrays = wire.to_record(model.restore(wire.to_tensors(arrays), trained.tensors))
        metrics = metrics or wire.metric_record(trained.reports.medians, without=self._weight_key)
        return arrays, MetricRecord({**metrics, **counts(trained.record)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(self.strategy.configure_evaluate(server_round, arrays, config, grid))
        self._asked_to_evaluate = len(messages)
        return messages

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        messages = list(replies)
        inbox = wire.to_inbox(messages, self._arrays_key, self._asked_to_evaluate)
        if not (evaluation := self._defence.evaluate(server_round, inbox)):
            return None
        _, reports = evaluation
        reply = self._one_reply(reports, messages)
        metrics = self.strategy.aggregate_evaluate(server_round, [reply])
        return metrics or wire.metric_record(reports.medians, without=self._weight_key)

    def _one_reply(self, reports: Reports, messages: list[Message]) -> Message:
        """The median metrics, in the envelope of a real reply."""
        reply = copy(next(message for message in messages if message.has_content()))
        (reply.content,) = wire.contents([reports.medians], self._weight_key, like=messages)
        return reply
