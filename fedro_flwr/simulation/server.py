"""A simulation's server: the round that a deployment plays, without Flower's transport."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from fedro_flwr._util.flat import flatten, numbered, unflatten
from fedro_flwr._util.resident import Resident, ResidentReply
from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.rules.oracle import Oracle
from fedro_flwr.attacks.contract import Model
from fedro_flwr.server.budget import NoSafeResult
from fedro_flwr.server.check import Losses
from fedro_flwr.server.config import Config, ServerUpdate
from fedro_flwr.server.npy import encode
from fedro_flwr.server.record import RoundRecord, skipped
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.shadow import turned_down
from fedro_flwr.server.state import State
from fedro_flwr.server.validation import Validation
from fedro_flwr.server.verdict import WayBack, judged
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.engine import local_sgd, train_centrally
from fedro_flwr.simulation.parts import rule_of
from fedro_flwr.tasks.evaluation import validation_loss
from fedro_flwr.tasks.task import Task

AskForLosses = Callable[[Model], Losses]
"""A function that has the clients of the present round evaluate a model."""


class Server:
    def __init__(self, settings: Settings, task: Task, w: Model, optimiser: Tree) -> None:
        """`optimiser` is the memory that a checkpoint has of the server's optimiser."""
        self._settings, self._task, self.config = settings, task, _config(settings, task)
        self._optimiser = None
        if settings.server != "avg" or settings.server_lr is not None:
            # This import loads Flower, which takes a second.
            from fedro_flwr.simulation.optimiser import ServerOptimiser

            self._optimiser = ServerOptimiser(settings, w, optimiser)

    def optimiser_memory(self) -> Tree:
        return self._optimiser.memory.save() if self._optimiser else []

    def with_first_losses(self, state: State, ask: AskForLosses) -> State:
        """The first round is checked against the clients' losses on the starting model."""
        if not self.config.asks_for_losses or state.check.sites:
            return state
        return judged(self.config, state, ask([*state.model.values()]), back=None)

    def play(
        self,
        state: State,
        models: Mapping[int, Model],
        sampled: Sequence[int],
        ask: AskForLosses,
        sizes: Mapping[int, int] = {},
    ) -> tuple[State, RoundRecord, set[str]]:
        """Play a round in which some of the `sampled` clients sent these `models`, and some
        declared false `sizes`. Return the state, the record and the nodes that were turned down.
        """
        config, t = self.config, state.round + 1
        received = [self._reply(t, k, model, declared=sizes.get(k)) for k, model in models.items()]
        asked = [str(self._settings.node_id(k, t)) for k in sampled]
        after, record = step(config, state, replies := Replies(received, asked=asked))
        if self._optimiser and not record.kept:
            try:
                after = replace(after, model=self._optimiser.step(t, state.model, after.model))
            except NoSafeResult as why:
                after, record = state.without_result(after), skipped(record, str(why))

        back = None if record.kept else WayBack(state.model, after.check)
        if config.asks_for_losses:
            after = judged(config, after, ask([*after.model.values()]), back)
        elif back and config.validation_loss and config.rule.rule.learns_trust:
            losses = Validation(config.validation_loss).losses(after.model)
            after = judged(config, after, losses, back)
        if back and after.check.undone and self._optimiser:
            self._optimiser.undo()
        return after, record, {*turned_down(record, replies)}

    def trial(
        self, state: State, honest: Sequence[int], attackers: Sequence[int]
    ) -> Callable[[np.ndarray], np.ndarray]:
        """A function that plays the next round on some updates, and returns the rule's result.

        The attackers' updates come last. The trial leaves no trace. With too few updates for f̂ it
        lowers f̂, and where the rule has no result even so, that result is NaN.
        """
        config, t = replace(self.config, explain=False, measure=False), state.round + 1
        arrays = [*state.model.values()]
        w = flatten(arrays)

        def rule(updates: np.ndarray) -> np.ndarray:
            # Updates beyond the honest clients' and the attackers' come from strangers.
            strangers = [None] * (len(updates) - len(honest) - len(attackers))
            senders = [*honest, *strangers, *attackers]
            replies = [
                self._reply(t, k, unflatten(w + update, arrays), place)
                for place, (k, update) in enumerate(zip(senders, updates, strict=False))
            ]
            fhat = config.fhat
            while fhat and config.rule.min_clients(fhat) > len(updates):
                fhat -= 1
            after, record = step(replace(config, fhat=fhat), state, Replies(replies))
            return w * np.nan if record.kept else flatten([*after.model.values()]) - w

        return rule

    def _reply(
        self, t: int, client: int | None, model: Model, place: int = 0, declared: int | None = None
    ) -> Reply:
        """What a client sends, with the size that it declares. A stranger goes by its `place`."""
        s, size = self._settings, 1
        sent = ResidentReply(model) if isinstance(model, Resident) else numbered(map(_sent, model))
        if client is None:
            return Reply(f"extra-{place}", sent)
        if self.config.weights != "equal":
            claim = s.attack_claim if s.attacks_in(t) and client >= s.n - s.f else 1
            size = len(self._task.shards[client].indices)
            size = max(
                1, round(claim * (declared if declared and s.weights == "declared" else size))
            )
        return Reply(str(s.node_id(client, t)), sent, examples=size, weight=float(size))


def _sent(values: Any) -> np.ndarray | bytes:
    """An attack may give a scalar. Unusual dtypes travel as bytes, so the server rejects them."""
    array = np.asarray(values)
    return array if array.dtype.kind in "biuf" and array.itemsize <= 8 else encode(array)


def _config(s: Settings, task: Task) -> Config:
    def attackers(t: int) -> set[str]:
        return {str(s.node_id(k, t)) for k in range(s.n - s.f, s.n) if s.attacks_in(t)}

    rule = rule_of(s)
    if rule.rule.needs_truth:
        rule = replace(rule, rule=Oracle(attackers))
    given = s.estimate, s.missing, validation_loss(task), s.seed, _training_as_a_client(s, task)
    usual = "declared" if rule.rule.learns_trust else "equal"
    weights: Any = {"auto": usual, "size": "given"}.get(s.weights, s.weights)
    return replace(Config.of(rule, *given), measure=s.execution.alerts, weights=weights)


def _training_as_a_client(s: Settings, task: Task) -> ServerUpdate | None:
    """How the server trains on its own examples, for a rule that compares the clients with it."""
    if (shard := task.validation) is None:
        return None
    # One pass over the server's few examples would be far shorter than a client's.
    steps = round(fmean(map(local_sgd(s, task).steps_of, task.shards)))
    last: dict[int, list[np.ndarray]] = {}

    def update(t: int, w: list[np.ndarray]) -> list[np.ndarray]:
        if t not in last:  # An attacker's search asks many times in one round.
            last.clear()
            last[t] = train_centrally(s, task, w, shard, steps, t)
        return last[t]

    return update
