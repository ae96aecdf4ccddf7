"""Holds a server's state between Flower's calls, and does what the pure round may not: it logs,
stores, and calls the operator's callbacks. It is the same under both of Flower's APIs.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from fedro_flwr._util import trees
from fedro_flwr._util.trees import Tree
from fedro_flwr.errors import UsageError
from fedro_flwr.server import special
from fedro_flwr.server.config import Config, ValidationLoss
from fedro_flwr.server.dominance import dominant_array
from fedro_flwr.server.evaluation import Evaluation, evaluate
from fedro_flwr.server.metrics import MOST_KEYS, MOST_VALUES, Reports, too_large
from fedro_flwr.server.model import Arrays, ServerModel, Tensors, decode_model, encode_model
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.start import consensus
from fedro_flwr.server.state import State
from fedro_flwr.strategies.journal import Journal
from fedro_flwr.strategies.log import Warnings, log, log_error, log_round
from fedro_flwr.strategies.sites import Bans, Sites

OnRound: TypeAlias = Callable[[RoundRecord], object]

_A_DAY = 86400  # how long Flower itself waits for clients
_REMEMBERED_ROUNDS = 50  # for the number of spare nodes
_DROPPED = (
    f"its metrics were dropped: over {MOST_KEYS:,} keys, or {MOST_VALUES:,} values or letters"
)


class Aggregated(NamedTuple):
    """A round that has been played, but is not yet the server's state."""

    record: RoundRecord
    state: State
    before: Arrays
    after: Tensors  # empty if the model stays as it was
    reports: Reports


class Coordinator:
    def __init__(
        self, config: Config, sites: Sites, journal: Journal, on_round: OnRound | None
    ) -> None:
        if on_round is not None and not callable(on_round):
            raise UsageError(f"on_round must be a function, not {on_round!r}")
        self.config, self.sites, self.journal, self._on_round = config, sites, journal, on_round
        self.state, self.warnings = journal.restored_state(config), Warnings()
        self.bans = Bans(journal.folder, journal.saved_bans, sites)
        self.asked_to_train: Sequence[str] = ()
        self.asked_to_evaluate: Sequence[str] = ()
        self.recently_missing = deque([0], _REMEMBERED_ROUNDS)
        self._rounds_played = 0
        self._unchecked = False  # a rule's state was assigned before there was a model to fit

    def set_model(self, tensors: Tensors) -> None:
        """Flower hands the model to the methods that configure, but not to those that aggregate."""
        self.state = replace(self.state, model=decode_model(tensors))
        special.chosen(
            ServerModel(self.state.model), self.config.apart
        )  # a slip shows before training
        self._check_assigned_state(self.state.model)

    def is_banned(self, node: str) -> bool:
        banned = self.bans.sites
        return bool(banned) and (node in banned or self.sites.name(node) in banned)

    def count_banned(self, connected: Sequence[str]) -> tuple[int, int]:
        """The banned nodes among these, and the banned sites that we know to be away."""
        self.bans.refresh()  # a server that waits must see a readmission
        banned = [node for node in connected if self.is_banned(node)]
        away = self.bans.sites - {*banned, *map(self.sites.name, banned)}
        for site in away - self.sites.listed:
            self.warnings.once(f"{site!r} is banned, but no connected node has that name")
        return len(banned), len(away & self.sites.listed)

    def wait_for_nodes(self, least: int, connected: Callable[[], Sequence[str]]) -> int:
        """Wait here, and say so: FedAvg waits in silence, and only after it has sized its sample.

        Returns how many were needed, which is `least` less those that are banned.
        """
        for waited in range(_A_DAY):
            here, away = self.count_banned(nodes := connected())
            needed, there = max(self.config.min_clients, least - here - away), len(nodes) - here
            if there >= needed:
                break
            if not waited:
                log.info("%s: waiting for %d clients, %d connected", self.config, needed, there)
            time.sleep(1)
        return needed

    def aggregate(self, t: int, replies: Replies, accept_failures: bool = True) -> Aggregated:
        """Play round t. `conclude` must follow."""
        replies = self._identified(replies, self.asked_to_train)
        # A caller who aggregates without having configured a round has shown us no model.
        model = self.state.model or consensus(self.config, replies)
        self._check_assigned_state(model)
        loss = _ForgivingLoss(own) if (own := self.config.validation_loss) else None
        config = replace(self.config, validation_loss=loss, accept_failures=accept_failures)

        state, record = step(config, replace(self.state, model=model, round=t - 1), replies)

        if loss and loss.only_failed:
            self.warnings.once("validation_loss gave no finite number, so it told the rule nothing")
        sent = replies.by_node
        used = [sent[node] for node in record.used]
        self._watch_distances(ServerModel(model), used)
        after = {} if record.kept else encode_model(state.model)
        reports = config.reports(used, record.fhat)
        return Aggregated(record, replace(state, model={}), model, after, reports)

    def conclude(
        self, aggregated: Aggregated, model: Tensors | None, inner: Tree = None
    ) -> RoundRecord:
        """Make `model` the server's, and store, log and announce the round."""
        record, state = replace(aggregated.record, time=time.time()), aggregated.state
        if inner_failed := not model and not record.kept:
            why = "the inner strategy returned no model"
            record = replace(record, used=(), fhat=None, degraded=False, kept=why, shares={})
            state = replace(self.state, round=record.round)
        # Flower holds the model's bytes, so views of them cost no memory.
        arrays = decode_model(model) if model else aggregated.before
        known, self.state = self.state.model, replace(state, model=arrays)
        self.recently_missing.append(record.missing)
        self.journal.note("train", record)
        if not inner_failed:  # or its memory may be spoilt, and the last round's is sound
            self.save(inner)
        if not known:
            self.state = replace(self.state, model={})
        log_round(self.config.rule.name, record)
        try:
            if self._on_round is not None:
                self._on_round(record)
        except Exception as error:
            log_error("on_round", error)
        return record

    def save(self, inner: Tree) -> None:
        self.journal.save(self.config, self.state, self.bans.sites, inner)

    def evaluate(self, t: int, replies: Replies, accept_failures: bool = True) -> Evaluation | None:
        """The loss and the metrics of a federated evaluation, if enough clients report."""
        replies = self._identified(replies, self.asked_to_evaluate)
        config = replace(self.config, accept_failures=accept_failures)
        evaluation, record = evaluate(config, t, replies)
        if replies.received or replies.missing:
            self.journal.note("evaluate", replace(record, time=time.time()))
            if record.kept:
                log.warning("%s, round %d: no evaluation: %s", config.rule.name, t, record.kept)
        return evaluation

    def _identified(self, replies: Replies, asked: Sequence[str]) -> Replies:
        """With the sites' names and weights, and without whatever came from banned ones."""
        self.bans.refresh()
        nodes = {*asked, *replies.by_node, *(k for k, _ in replies.failures if k is not None)}
        names = {node: self.sites.name(node) for node in nodes}
        allowed = {k for k in nodes if self.bans.sites.isdisjoint((k, names[k]))} | {None}
        received = [reply for reply in replies.received if reply.node in allowed]
        weights = self.sites.weights({r.node: (names[r.node], r.examples) for r in received})
        return Replies(
            [_within_limits(replace(reply, weight=weights[reply.node])) for reply in received],
            [failure for failure in replies.failures if failure.node in allowed],
            [node for node in asked if node in allowed],
            names,
            [*map(self.sites.resolve, self.bans.sites)],
        )

    def _watch_distances(self, model: ServerModel, used: Sequence[Reply]) -> None:
        """In rounds 1, 2, 4, 8 and so on, since it reads some replies again."""
        self._rounds_played += bool(used)
        due = used and self._rounds_played.bit_count() == 1 and log.isEnabledFor(logging.WARNING)
        if not due or self.config.rule.per_coordinate or not self.config.rule.rule.robust:
            return
        aside = {*special.statistics(model), *special.chosen(model, self.config.apart)}
        names = [name for name in model.floats if name not in aside]
        if name := dominant_array([model.read(reply.arrays) for reply in used[:6]], names):
            self.warnings.once(
                f"a few values of array {name!r} carry nearly all the distance between replies, so "
                f"{self.config.rule.name} cannot see an attack on the rest; aggregate it on its "
                f"own, with apart=[{name if name.isdecimal() else repr(name)}]"
            )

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
                self.config.rule.rule.check_state(value, ServerModel(model).d if model else None)
        except (TypeError, ValueError) as error:
            raise UsageError(f"rule_state does not fit {self.config.rule.name}: {error}") from None
        return value


def _within_limits(reply: Reply) -> Reply:
    return replace(reply, metrics={}, note=_DROPPED) if too_large(reply.metrics) else reply


class _ForgivingLoss:
    """One round's validation loss. An exception counts as infinity, and the first is logged."""

    def __init__(self, loss: ValidationLoss) -> None:
        self._loss, self._logged, self._finite = loss, False, set[bool]()

    @property
    def only_failed(self) -> bool:
        return self._finite == {False}

    def __call__(self, arrays: list[np.ndarray]) -> float:
        try:
            self._finite.add(math.isfinite(value := float(self._loss(arrays))))
            return value
        except Exception as error:
            if not self._logged:
                log_error("validation_loss", error)
                self._logged = True
            return math.inf
