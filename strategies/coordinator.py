"""Holds a server's state between Flower's calls, and does what the pure round may not: it logs,
and calls the operator's callbacks. It is the same under both of Flower's APIs.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from fedro_flwr import trees
from fedro_flwr.errors import UsageError
from fedro_flwr.server.budget import NoSafeResult
from fedro_flwr.server.config import Config, ValidationLoss
from fedro_flwr.server.evaluation import evaluate
from fedro_flwr.server.metrics import Reports
from fedro_flwr.server.model import Arrays, Model, Tensors, decode_model, encode_model
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.server.replies import Replies
from fedro_flwr.server.round import step
from fedro_flwr.server.start import consensus
from fedro_flwr.server.state import State
from fedro_flwr.strategies.log import log, log_error, log_round
from fedro_flwr.trees import Tree

OnRound: TypeAlias = Callable[[RoundRecord], object]


class Trained(NamedTuple):
    record: RoundRecord
    before: Arrays
    after: Tensors  # empty if the model stays as it was
    reports: Reports


class Coordinator:
    def __init__(self, config: Config, on_round: OnRound | None = None) -> None:
        if on_round is not None and not callable(on_round):
            raise UsageError(f"on_round must be a function, not {on_round!r}")
        self.config, self.state, self._on_round = config, State(model={}), on_round
        self.asked_to_train = self.asked_to_evaluate = 0
        self._unchecked = False  # a rule's state was assigned before there was a model to fit

    def set_model(self, tensors: Tensors) -> None:
        """Flower hands the model to the methods that configure, but not to those that aggregate."""
        self.state = replace(self.state, model=decode_model(tensors))
        self._check_assigned_state(self.state.model)

    def train(self, t: int, replies: Replies, accept_failures: bool = True) -> Trained:
        """Play round t, log it, and hand its record to `on_round`."""
        replies, known = replace(replies, asked=self.asked_to_train), self.state.model
        # A caller who aggregates without having configured a round has shown us no model.
        model = known or consensus(self.config, replies)
        self._check_assigned_state(model)
        loss = self.config.validation_loss and _ForgivingLoss(self.config.validation_loss)
        config = replace(self.config, validation_loss=loss, accept_failures=accept_failures)

        state, record = step(config, replace(self.state, model=model, round=t - 1), replies)

        after = {} if record.kept else encode_model(state.model)
        # Flower holds those bytes, so views of them cost no memory.
        self.state = replace(state, model=decode_model(after) if known and after else known)
        log_round(config.rule.name, record)
        try:
            if self._on_round is not None:
                self._on_round(record)
        except Exception as error:
            log_error("on_round", error)
        sent = replies.by_node
        reports = Reports.of([sent[node].metrics for node in record.used], record.fhat)
        return Trained(record, model, after, reports)

    def evaluate(
        self, t: int, replies: Replies, accept_failures: bool = True
    ) -> tuple[float, Reports] | None:
        """The median loss and the metrics of a federated evaluation, if enough clients report."""
        replies = replace(replies, asked=self.asked_to_evaluate)
        try:
            return evaluate(replace(self.config, accept_failures=accept_failures), replies)
        except NoSafeResult as reason:
            if replies.received or replies.missing:
                log.warning("%s, round %d: no evaluation: %s", self.config.rule.name, t, reason)
            return None

    @property
    def rule_state(self) -> Tree:
        return self.state.rule[-1] if self.state.rule else None

    @rule_state.setter
    def rule_state(self, value: Tree) -> None:
        *of_steps, _ = self.state.rule or self.config.rule.first_states()
        self.state = replace(self.state, rule=[*of_steps, self._checked(value, self.state.model)])
        self._unchecked = not self.state.model

    def _check_assigned_state(self, model: Arrays) -> None:
        if self._unchecked and model:
            self._checked(self.rule_state, model)
            self._unchecked = False

    def _checked(self, value: Tree, model: Arrays) -> Tree:
        try:
            if (value := trees.copy(value, "it")) is not None:
                self.config.rule.rule.check_state(value, Model(model).d if model else None)
        except (TypeError, ValueError) as error:
            raise UsageError(f"rule_state does not fit {self.config.rule.name}: {error}") from None
        return value


class _ForgivingLoss:
    """One round's validation loss. An exception counts as infinity, and the first is logged."""

    def __init__(self, loss: ValidationLoss) -> None:
        self._loss, self._logged = loss, False

    def __call__(self, arrays: list[np.ndarray]) -> float:
        try:
            return float(self._loss(arrays))
        except Exception as error:
            if not self._logged:
                log_error("validation_loss", error)
                self._logged = True
            return math.inf
