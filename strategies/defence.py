"""One round on the server, for both APIs: replies -> checks -> rule -> next model -> record."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from fedro_flwr.aggregators.auto import Auto
from fedro_flwr.aggregators.contract import Chain, Context, applicable_fhat
from fedro_flwr.aggregators.registry import RuleLike, make_rule, resolve_fhat
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.aggregators.rules.mean import Mean
from fedro_flwr.aggregators.source import NotFiniteError
from fedro_flwr.draws import generator
from fedro_flwr.errors import UsageError, unknown, whole
from fedro_flwr.server.metrics import Reports, is_number
from fedro_flwr.server.model import Arrays, Model, Tensors, median
from fedro_flwr.server.npy import encode
from fedro_flwr.server.record import RoundRecord, announce, complain, log
from fedro_flwr.server.replies import Inbox, screen

Fhat: TypeAlias = int | Literal["auto"] | None
Missing: TypeAlias = Literal["honest", "byzantine"]
OnRound: TypeAlias = Callable[[RoundRecord], object]
ValidationLoss: TypeAlias = Callable[[list[np.ndarray]], float]


class KeepModel(Exception):
    """The round has no safe result. The message says why."""


@dataclass(frozen=True)
class Trained:
    tensors: Tensors | None  # the next model, unless this one is kept
    reports: Reports
    record: RoundRecord


class Defence:
    """A rule with its settings and its state."""

    def __init__(
        self,
        rule: RuleLike,
        fhat: Fhat,
        missing: Missing = "honest",
        on_round: OnRound | None = None,
        validation_loss: ValidationLoss | None = None,
        seed: int = 0,
    ) -> None:
        if missing not in ("honest", "byzantine"):
            raise unknown("value of missing", str(missing), ["honest", "byzantine"])
        for name, callback in {"on_round": on_round, "validation_loss": validation_loss}.items():
            if callback is not None and not callable(callback):
                raise UsageError(f"{name} must be a function, not {callback!r}")
        self.rule = make_rule(rule)
        if fhat == "auto":
            if validation_loss is None:
                raise UsageError(
                    'fhat="auto" needs validation_loss, a function from a list of arrays to the '
                    "loss on data that the server trusts: distances alone can be gamed"
                )
            log.info('fhat="auto" takes the place of the rule; %s is not used', self.rule.name)
            self.rule, fhat = Chain("auto", Auto()), None
        budget = resolve_fhat(self.rule, fhat)
        self.fhat = None if fhat is None else budget
        self.min_clients = self.rule.min_clients(budget)
        self.missing, self.on_round, self.validation_loss = missing, on_round, validation_loss
        self.seed = whole("seed", seed)
        self.state: np.ndarray | None = None

    def __str__(self) -> str:
        return self.rule.name + ("" if self.fhat is None else f" with fhat={self.fhat}")

    def train(self, t: int, model: Model | None, inbox: Inbox, veto: bool = False) -> Trained:
        """Round t, logged and handed to `on_round`. With `veto`, any failure keeps the model."""
        trained = self.step(t, model, inbox, veto)
        announce(self.rule.name, trained.record)
        if self.on_round is not None:
            try:
                self.on_round(trained.record)
            except Exception as error:
                complain("on_round", error)
        return trained

    def step(self, t: int, model: Model | None, inbox: Inbox, veto: bool = False) -> Trained:
        """Round t, in silence."""
        usable, rejected = screen(model, inbox.replies) if model else ({}, {})
        while True:
            try:
                if model is None:
                    raise KeepModel("the server has no model, and the replies agree on none")
                if veto and inbox.failed:
                    raise KeepModel("a client failed, and accept_failures is False")
                fhat = self.budget(self.rule.min_clients, len(usable), len(rejected), inbox.missing)
                tensors, shares = self._update(t, model, usable, fhat)
                break
            except KeepModel as reason:
                # The kernels notice NaN in passing, so only a round that fails pays for a search.
                if model and (found := _not_finite(model, usable)):
                    usable = {node: x for node, x in usable.items() if node not in found}
                    rejected |= found
                    continue
                record = RoundRecord(t, (), rejected, inbox.missing, None, False, str(reason), {})
                return Trained(None, Reports([], {}), record)

        replies, degraded = inbox.by_node, fhat != self.fhat
        record = RoundRecord(t, (*usable,), rejected, inbox.missing, fhat, degraded, None, shares)
        return Trained(tensors, Reports.of([replies[k].metrics for k in usable], fhat), record)

    def evaluate(self, t: int, inbox: Inbox) -> tuple[float, Reports] | None:
        """The median loss and the metrics of a federated evaluation, if enough clients report."""
        replies = [reply for _, reply in sorted(inbox.by_node.items())]
        usable = [reply for reply in replies if is_number(reply.loss)]
        try:
            fhat = self.budget(majority, len(usable), len(replies) - len(usable), inbox.missing)
        except KeepModel as reason:
            if replies or inbox.missing:
                log.warning("%s, round %d: no evaluation: %s", self.rule.name, t, reason)
            return None
        loss = Reports.of([{"loss": reply.loss} for reply in usable], fhat).medians["loss"]
        return float(loss), Reports.of([reply.metrics for reply in usable], fhat)

    def budget(
        self, min_clients: Callable[[int], int], usable: int, rejected: int, missing: int
    ) -> int | None:
        """The f̂ to apply after some replies were lost. Raises KeepModel if none is safe."""
        faulty, silent = (
            (rejected + missing, 0) if self.missing == "byzantine" else (rejected, missing)
        )
        if self.fhat is None:  # any minority may be Byzantine, so a minority must not decide
            needed = max(min_clients(0) - faulty, silent + 1)
            if usable >= needed:
                return None
        elif (fhat := applicable_fhat(min_clients, self.fhat, usable, faulty)) is not None:
            return fhat
        else:
            needed = min_clients(self.fhat - faulty if faulty <= self.fhat else self.fhat)
        raise KeepModel(f"too few usable replies: {usable}, where {self} needs {needed}")

    def _update(
        self, t: int, model: Model, usable: dict[str, Arrays], fhat: int | None
    ) -> tuple[Tensors, dict[str, float]]:
        replies = list(usable.values())
        others = model.medians(replies)
        with np.errstate(all="ignore"):
            outcome = self._apply(t, model, replies, others, fhat or 0)
            arrays = model.unflatten(outcome.model, others)
        if (name := model.not_finite(arrays)) is not None:
            raise KeepModel(f"the rule's result is not finite in array {name!r}")
        if not isinstance(self.rule.rule, Mean):  # the baseline stays undefended
            trusted = len(replies) // 2 + 1 if fhat is None else len(replies) - fhat
            _keep_variances(model, arrays, replies, trusted)
        self.state = outcome.state
        shares = [] if outcome.shares is None else outcome.shares.tolist()
        return {k: encode(x) for k, x in arrays.items()}, dict(zip(usable, shares, strict=False))

    def _apply(
        self, t: int, model: Model, replies: list[Arrays], others: Arrays, fhat: int
    ) -> Outcome:
        """The server update w + A({w_k - w}), equation 3 of the paper."""
        if not model.floats:
            return Outcome(np.empty(0), None)
        errors: list[Exception] = []

        def loss(flat: np.ndarray) -> float:
            assert self.validation_loss is not None
            try:
                return float(self.validation_loss(list(model.unflatten(flat, others).values())))
            except Exception as error:
                errors[:] = [error]
                return math.inf

        rng = generator(self.seed, "rule", t)
        context = Context(fhat, rng, self.state, loss if self.validation_loss else None)
        try:
            outcome = self.rule(Rows.of(model.source(replies)), context)
        except (NotFiniteError, np.linalg.LinAlgError):
            if (name := model.not_finite(model.arrays)) is not None:
                raise KeepModel(f"array {name!r} of the server's model is not finite") from None
            raise KeepModel("the rule overflowed") from None
        if errors:
            complain("validation_loss", errors[0])
        return outcome


class Defended:
    """What every strategy offers beyond Flower's interface."""

    _defence: Defence

    @property
    def rule_state(self) -> np.ndarray | None:
        """What the rule carries from round to round, as a flat array. Save it with a checkpoint."""
        return self._defence.state

    @rule_state.setter
    def rule_state(self, state: np.ndarray | None) -> None:
        self._defence.state = state


def majority(fhat: int) -> int:
    """How many values a median needs."""
    return 2 * fhat + 1


def _not_finite(model: Model, usable: dict[str, Arrays]) -> dict[str, str]:
    names = {node: model.not_finite(arrays) for node, arrays in usable.items()}
    return {k: f"array {v!r} holds NaN or infinity" for k, v in names.items() if v is not None}


def _keep_variances(model: Model, arrays: Arrays, replies: Sequence[Arrays], trusted: int) -> None:
    """Where a vector is never negative in w and in `trusted` replies, keep it so, by their median.

    One negative running variance costs an attacker almost no distance, and makes every output NaN.
    """
    for name in model.floats:
        x, w = arrays[name], model.arrays[name]
        if x.ndim == 1 and x.min() < 0 <= w.min() and w.any():
            column = [reply[name] for reply in replies]
            if sum(values.min() >= 0 for values in column) >= trusted:
                # The median of all: among only the non-negative, attackers could be the majority.
                np.copyto(x, median(column, x.dtype), where=x < 0)
