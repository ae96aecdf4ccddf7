"""Algorithm 1: clients, checked replies, rule, next model, record."""

import math
from dataclasses import replace
from time import perf_counter

from flwr.common import NDArrays
from safetensors.numpy import save

from fedro_flwr.draws import generator
from fedro_flwr.settings import Settings
from fedro_flwr.simulation import hardware
from fedro_flwr.simulation.cohort import Cohort
from fedro_flwr.simulation.engine import Engine, LocalEngine
from fedro_flwr.simulation.problem import build_task
from fedro_flwr.simulation.server import InProcessServer
from fedro_flwr.simulation.spread import HonestSpread
from fedro_flwr.simulation.state import State
from fedro_flwr.simulation.step_size import step_at
from fedro_flwr.store.checkpoint import Checkpoint, Progress
from fedro_flwr.store.layout import Row
from fedro_flwr.strategies import RoundRecord
from fedro_flwr.tasks.evaluation import loss_function
from fedro_flwr.tasks.parameters import get_arrays, set_arrays

_COLUMNS = (
    *("train_loss", "lr", "sampled", "byzantine", "used", "rejected", "missing", "fhat", "kept"),
    *("byzantine_share", "error_ratio", "spread"),
)
_CHECKPOINT_BYTES_PER_SECOND = 2**22  # a few percent of what a slow disk can take


class Simulation:
    """One experiment, from its start or a checkpoint. It touches no run folder itself."""

    def __init__(
        self, settings: Settings, checkpoint: bytes | None = None, engine: Engine | None = None
    ) -> None:
        self._settings = settings
        # With a remote engine this process only tests the model, and may lack the actors' GPUs.
        remote = engine is not None and settings.execution.device != "cpu"
        task = self._task = build_task(settings, "auto" if remote else None)
        if checkpoint is None:
            state = State(get_arrays(task.model))
            state.rows.append({"round": 0, **self._evaluate(state.w), **dict.fromkeys(_COLUMNS)})
        else:
            state = State.restore(Checkpoint.from_bytes(checkpoint))
        loss = task.validation and loss_function(task.model, task.validation.examples(), task.loss)
        self._server = InProcessServer(settings, loss or None)
        self._server.strategy.rule_state = state.rule_state
        self._cohort = Cohort(settings, engine or LocalEngine(settings, task))
        self._state, self._reported = state, 0
        self._checkpoint_due = state.seconds + settings.execution.checkpoint_seconds

    def advance(self, seconds: float = 0.0) -> Progress:
        """Play at least one round, and go on until `seconds` have passed or the run ends."""
        state, start, diverged = self._state, perf_counter(), False
        while not diverged and len(state.rows) <= self._settings.rounds:
            diverged = not self._play(len(state.rows))
            if perf_counter() - start >= seconds:
                break
        state.seconds += perf_counter() - start

        progress = Progress(state.rows[self._reported :])
        self._reported = len(state.rows)
        if diverged or len(state.rows) > self._settings.rounds:
            return self._finish(progress, diverged)
        if state.seconds < self._checkpoint_due:
            return progress
        return replace(progress, checkpoint=self._checkpoint())

    def _play(self, t: int) -> bool:
        """Play round t, unless it makes an honest client overflow."""
        s, state, server = self._settings, self._state, self._server
        sampled, rule = server.sample(t), server.rule_at(t, state.w)
        replies = self._cohort.replies(t, state.w, sampled, state.velocities, rule)
        honest = HonestSpread.of(replies.honest) if replies.honest else None
        if honest and not math.isfinite(honest.spread):
            return False

        # Reservoir sampling: uniform over w_0 ... w_{t-1}, however many rounds are yet to come.
        if s.output == "random" and generator(s.seed, "output", t).integers(t) == 0:
            state.random_iterate = state.w
        state.w, record = server.fit_round(t, state.w, replies.models)
        state.velocities, state.rule_state = replies.velocities, server.strategy.rule_state

        row: Row = dict.fromkeys(state.rows[0]) | {"round": t} | self._describe(record, sampled)
        row |= {"train_loss": replies.train_loss, "lr": step_at(s, t)}
        if honest:
            row |= {"error_ratio": honest.error_ratio(state.w), "spread": honest.spread}
        if t % s.execution.eval_every == 0:
            row |= self._evaluate(state.w)
        state.rows.append(row)
        return True

    def _describe(self, record: RoundRecord, sampled: list[int]) -> Row:
        first_byzantine = self._settings.n - self._settings.f
        theirs = sum(share for k, share in record.shares.items() if int(k) >= first_byzantine)
        total = sum(record.shares.values())
        return {
            "sampled": len(sampled),
            "byzantine": sum(k >= first_byzantine for k in sampled),
            "used": len(record.used),
            "rejected": len(record.rejected),
            "missing": record.missing,
            "fhat": record.fhat,
            "kept": int(record.kept is not None),
            "byzantine_share": float(theirs / total) if total else None,
        }

    def _evaluate(self, w: NDArrays) -> dict[str, float]:
        set_arrays(self._task.model, w)
        return self._task.evaluate()

    def _checkpoint(self) -> bytes:
        data = self._state.checkpoint().to_bytes()
        pause = self._settings.execution.checkpoint_seconds
        pause *= max(1, len(data) / _CHECKPOINT_BYTES_PER_SECOND)
        self._checkpoint_due = self._state.seconds + pause
        return data

    def _finish(self, progress: Progress, diverged: bool) -> Progress:
        state, task = self._state, self._task
        w, last = state.w, self._evaluate(state.w)
        # The last round is always tested, but not in the checkpoint, which may get more rounds.
        rows = progress.rows or state.rows
        rows = [*rows[:-1], rows[-1] | last]
        diverged = diverged or not all(map(math.isfinite, last.values()))
        if state.random_iterate and not diverged:
            w, last = state.random_iterate, self._evaluate(state.random_iterate)

        measured = {"accuracy": None, **last, "train_loss": state.rows[-1]["train_loss"]}
        result = {
            "status": "diverged" if diverged else "finished",
            **{k: v if v is not None and math.isfinite(v) else None for k, v in measured.items()},
            "rounds": len(state.rows) - 1,
            "seconds": round(state.seconds, 3),
            "versions": hardware.versions(),
            "hardware": hardware.describe(task.shards[0].pool.y.device),
            **task.summary(),
        }
        model = save(dict(zip(task.model.state_dict(), w, strict=True)))
        return Progress(rows, self._checkpoint(), model, result)
