"""Algorithm 1: clients, checked replies, rule, next model, record."""

import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from safetensors.numpy import save

from fedro_flwr._util.draws import generator
from fedro_flwr._util.flat import numbered
from fedro_flwr._util.words import count
from fedro_flwr.aggregators.own import MOST_NUMBERS
from fedro_flwr.attacks.backdoor import SUCCESS
from fedro_flwr.attacks.contract import Attack
from fedro_flwr.data import own
from fedro_flwr.errors import NeverTrained, UsageError
from fedro_flwr.models.parameters import get_arrays, set_arrays
from fedro_flwr.server.budget import MOST_SKIPPED, is_enough
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.server.state import State
from fedro_flwr.settings import Settings
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.simulation import defence, hardware, paths
from fedro_flwr.simulation.classes import ClientAttack
from fedro_flwr.simulation.cohort import Cohort
from fedro_flwr.simulation.engine import Engine, build_task, first_model
from fedro_flwr.simulation.instances import Instance
from fedro_flwr.simulation.parts import attack_of, check_unedited, forget_earlier_runs, rule_of
from fedro_flwr.simulation.poison import trial_of
from fedro_flwr.simulation.rows import COLUMNS, describe_round
from fedro_flwr.simulation.server import Server
from fedro_flwr.simulation.spread import HonestSpread
from fedro_flwr.simulation.state import SimulationState, attackers_memory
from fedro_flwr.simulation.step_size import step_at
from fedro_flwr.store.checkpoint import Checkpoint, Progress, describe
from fedro_flwr.store.layout import FIT_NUMBER, FORMAT, OWN_NUMBER, Row
from fedro_flwr.store.migrations import upgrade_state_1
from fedro_flwr.training.examples import Shard

_CHECKPOINT_BYTES_PER_SECOND = 2**22  # A few percent of what a slow disk can write.


class Simulation:
    """One experiment, from its start or a checkpoint. It touches no run folder itself."""

    def __init__(
        self, settings: Settings, checkpoint: Checkpoint | None = None, engine: Engine | None = None
    ) -> None:
        self._settings, self._attack = settings, attack_of(settings)
        # With a remote engine this process only tests the model, and may lack the actors' GPUs.
        remote = engine is not None and settings.execution.device != "cpu"
        task = self._task = build_task(settings, "auto" if remote else None)
        self._device_notes = hardware.notes(settings.execution.device)
        self._names, self._trial = task.travelling, None
        # A trial may be large.
        if self._attack and type(self._attack).measure is not Attack.measure:
            self._trial = trial_of(task)

        if checkpoint is None:
            w = first_model(settings, task)
            self._state = SimulationState(State(numbered(w)), verdicts=np.zeros((2, 2), int))
            self._rows: list[Row] = [{"round": 0, **self._evaluate(w), **dict.fromkeys(COLUMNS)}]
            self.seconds = 0.0
        else:
            self._state = self._restore(checkpoint)
            self._rows, self.seconds = list(checkpoint.rows), checkpoint.seconds
            self._check_same_data(checkpoint)
        self._server = Server(settings, task, self._state.w, self._state.optimiser)
        of_the_attack = self._attack.metrics if self._attack else ()
        declared = (*task.metrics, *(each for each in of_the_attack if each.name in self._rows[0]))
        known = {"round", *COLUMNS, *(metric.name for metric in declared)}
        measured = (name for name, value in self._rows[0].items() if value is not None)
        added = (Metric(name, name.replace("_", " ")) for name in measured if name not in known)
        self._metrics = (*declared, *added)

        self._engine = engine or paths.fastest_engine(
            settings, task, checkpoint.stack if checkpoint else None
        )
        self._cohort = Cohort(settings, task, self._engine, self._attack, self._server)
        self._reported = 0
        self._checkpoint_due = self.seconds + settings.execution.checkpoint_seconds

    @staticmethod
    def afresh(
        settings: Settings, checkpoint: Checkpoint | None, engine: Engine | None = None
    ) -> "Simulation":
        """A simulation that imports the user's rule and attack anew, and refuses edited code."""
        forget_earlier_runs(settings)
        simulation = Simulation(settings, checkpoint, engine)
        check_unedited(settings)
        return simulation

    @property
    def notes(self) -> tuple[str, ...]:
        return self._task.notes + self._device_notes + self._engine.notes

    def advance(self, seconds: float = 0.0) -> Progress:
        """Play at least one round, and go on until `seconds` have passed or the run ends."""
        rows, start, diverged = self._rows, perf_counter(), False
        while not diverged and len(rows) <= self._settings.rounds:
            with hardware.arithmetic(self._settings):
                diverged = not self._play(len(rows))
            if perf_counter() - start >= seconds:
                break
        self.seconds += perf_counter() - start

        new, self._reported = rows[self._reported :], len(rows)
        if diverged or len(rows) > self._settings.rounds:
            return replace(self._finish(new or rows, diverged), notes=self.notes)
        due = self.seconds >= self._checkpoint_due
        return Progress(new, self._metrics, self._checkpoint() if due else None, notes=self.notes)

    def _play(self, t: int) -> bool:
        """Play round t, unless it makes an honest client overflow."""
        s, state = self._settings, self._state
        sampled = self._cohort.sample(t)
        ask_for_losses = partial(self._cohort.losses, t, sampled)
        state.server = self._server.with_first_losses(state.server, ask_for_losses)
        answers = self._cohort.answer(t, sampled, state)
        honest = HonestSpread.of(answers.honest) if answers.honest else None
        if honest and not math.isfinite(honest.spread):
            return False

        # Reservoir sampling: uniform over w_0 ... w_{t-1}, however many rounds are yet to come.
        if s.output == "random" and generator(s.seed, "output", t).integers(t) == 0:
            state.random_iterate = state.w
        state.server, record, turned_down = self._server.play(
            state.server, answers.models, sampled, ask_for_losses, answers.sizes
        )
        state.velocities, state.attack = answers.velocities, answers.attack
        state.memories = answers.memories
        state.count_shares(record.shares, s.n)
        if state.verdicts is not None:
            state.verdicts = state.verdicts + defence.verdicts(s, record, turned_down)

        row: Row = {"round": t, **describe_round(s, record, sampled)}
        if self._server.config.rule.rule.learns_trust:
            row["undone"] = int(state.server.check.reason is not None)
        row |= {"train_loss": answers.train_loss, "lr": step_at(s, t)}
        row |= {FIT_NUMBER + name: value for name, value in answers.metrics.items()}
        if honest:
            # κ is defined for the rule's own result, at equal weights.
            plain = (s.server, s.server_lr, self._server.config.weights) == ("avg", None, "equal")
            row["error_ratio"] = honest.error_ratio(state.w) if plain else None
            row["spread"] = honest.spread
        if t % s.execution.eval_every == 0 or (
            t == s.attack_stop and SUCCESS.name in self._rows[0]
        ):
            row |= self._evaluate(state.w)
        self._add(row)
        if record.kept:
            self._check_the_rule(record)
        return True

    def _add(self, row: Row) -> None:
        """Add a row. If it has a new column, all rows get that column and are reported again."""
        if new := dict.fromkeys(name for name in row if name not in self._rows[0]):
            self._rows[:], self._reported = (each | new for each in self._rows), 0
            for prefix, whose in ((OWN_NUMBER, "the rule's"), (FIT_NUMBER, "the clients'")):
                if sum(name.startswith(prefix) for name in self._rows[0]) > MOST_NUMBERS:
                    raise UsageError(
                        f"{whose} numbers can have at most {MOST_NUMBERS} names in a run"
                    )
        self._rows.append(dict.fromkeys(self._rows[0]) | row)

    def _check_the_rule(self, record: RoundRecord) -> None:
        """An attack can leave too few replies. A rule that never uses enough of them is broken."""
        s, rows = self._settings, self._rows[1:]
        due = len(rows) >= min(MOST_SKIPPED, s.rounds) and all(row["kept"] for row in rows)
        usable = sum(node.status == "used" for node in record.nodes.values())
        if due and is_enough(self._server.config, usable, record.missing):
            rounds = count(len(rows), "round")
            error = NeverTrained(f"{s.strategy.name} gave no result in {rounds}: {record.kept}")
            error.metrics = self._rows[0]
            raise error

    def _evaluate(self, w: list[np.ndarray]) -> dict[str, float]:
        set_arrays(self._task.model, w, self._names)
        with hardware.arithmetic(self._settings):
            measured = self._task.evaluate()
            measured |= self._measured_by_an_attacker(w, measured)
        if self._attack and self._trial:
            measured |= self._attack.measure(self._trial)
        return {name: float(value) for name, value in measured.items()}

    def _measured_by_an_attacker(
        self, w: list[np.ndarray], ours: Iterable[str]
    ) -> dict[str, float]:
        """What the first attacker of a class finds on the test set."""
        s, task, attack = self._settings, self._task, self._attack
        if not isinstance(attack, ClientAttack) or task.test is None:
            return {}
        k, test = s.n - s.f, Shard(task.test, np.arange(len(task.test)))
        memory = attackers_memory(self._state.memories, k)
        first = Instance(
            s, task, attack.client, task.shards[k], memory, client_id=k, test_data=test
        )
        if taken := (found := first.measure(w)).keys() & {"round", "status", *ours, *COLUMNS}:
            raise UsageError(
                f"the attacker measures {min(taken)}, and the run has that name itself"
            )
        return found

    def _restore(self, checkpoint: Checkpoint) -> SimulationState:
        tree = checkpoint.state
        if checkpoint.format == 1:
            travels = [name in self._names for name in self._task.model.state_dict()]
            steps = len(rule_of(self._settings).pre)
            tree = upgrade_state_1(tree, checkpoint.round, steps, travels)
        return SimulationState.from_tree(tree)

    def _check_same_data(self, checkpoint: Checkpoint) -> None:
        """Refuse data that an earlier release read differently, as the model's loss shows."""
        if checkpoint.format == FORMAT or self._settings.data.name not in own.OPTIONS:
            return
        w, then = self._state.w, (checkpoint.last_row or checkpoint.rows[-1])["loss"]
        fits = [*map(np.shape, w)] == [*map(np.shape, get_arrays(self._task.model, self._names))]
        if not fits or (then and not math.isclose(self._evaluate(w)["loss"], then, rel_tol=1e-5)):
            raise UsageError(
                "this run's data are read differently since it was stored, so it cannot go on; "
                "change out= to start afresh and keep it"
            )

    def _checkpoint(self, last_row: Row | None = None, result: Any = None) -> bytes:
        self._state.optimiser = self._server.optimiser_memory()
        about, state = describe(self._settings, self._metrics), self._state.to_tree()
        copies = about, last_row, result
        data = Checkpoint(self._rows, self.seconds, state, *copies, self._engine.path).to_bytes()
        pause = self._settings.execution.checkpoint_seconds
        pause *= max(1, len(data) / _CHECKPOINT_BYTES_PER_SECOND)
        self._checkpoint_due = self.seconds + pause
        return data

    def _finish(self, rows: list[Row], diverged: bool) -> Progress:
        state, task = self._state, self._task
        last = self._evaluate(state.w)
        # The last test is kept out of `_rows`, since the run may later get more rounds.
        rows = [*rows[:-1], rows[-1] | last]
        diverged = diverged or not all(map(math.isfinite, last.values()))
        if state.random_iterate and not diverged:
            last = self._evaluate(state.random_iterate)

        measured = {"accuracy": None, **last, "train_loss": rows[-1]["train_loss"]}
        result = {
            "status": "diverged" if diverged else "finished",
            **{k: v if v is not None and math.isfinite(v) else None for k, v in measured.items()},
            "rounds": len(self._rows) - 1,
            "skipped_rounds": sum(row["kept"] or 0 for row in self._rows),
            **defence.detection_rates(state.verdicts),
            **defence.lifespan(self._settings, [*self._rows[:-1], rows[-1]]),
            "seconds": round(self.seconds, 3),
            "versions": hardware.versions(),
            "hardware": hardware.describe(task.shards[0].pool.y.device),
            **({} if self._engine.path is None else {"stack": self._engine.path}),
            **task.summary(),
            **({"client_influence": influence} if (influence := state.influence()) else {}),
        }
        # The model holds the weights that were just tested, and those that never travel.
        model = save(dict(zip(task.model.state_dict(), get_arrays(task.model), strict=True)))
        preparation = asdict(task.preparation) if task.preparation else None
        checkpoint = self._checkpoint(rows[-1], result)
        return Progress(rows, self._metrics, checkpoint, model, result, preparation)
