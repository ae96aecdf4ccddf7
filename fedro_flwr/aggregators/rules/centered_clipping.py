from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule, check_vector
from fedro_flwr.aggregators.engine.kernels.small import lengths, matmul
from fedro_flwr.aggregators.engine.source import Vector
from fedro_flwr.aggregators.rows import Outcome, Rows, shrinkage
from fedro_flwr.errors import positive, whole


@dataclass(frozen=True)
class CenteredClipping(Rule[Vector]):
    """From the last round's update v, repeat v += mean of (x_k - v) clipped to length `tau`
    (Karimireddy et al., 2021).

    No fixed `tau` suits every model. Without one, each repetition clips the f̂ farthest rows to
    the distance of the next.
    """

    needs_capped_weights = True

    tau: float | None = None
    iterations: int = 3

    def __post_init__(self) -> None:
        whole("iterations", self.iterations, least=1, most=10_000)
        if self.tau is not None:
            positive("tau", self.tau)

    def __call__(self, rows: Rows, context: Context[Vector]) -> tuple[Outcome, Vector]:
        w, v = rows.w, context.state
        # The start w + v is passed without a name, so its memory is freed when the call returns.
        outcome = self._iterate(w if v is None else w + v, rows, context.fhat)
        return outcome, outcome.model - w

    def check_state(self, state: Vector, d: int | None) -> None:
        check_vector(state, d)

    def _iterate(self, start: Vector, rows: Rows, fhat: int) -> Outcome:
        n, masses, rows = rows.n, rows.masses, rows.including(start)
        v = np.eye(1, n + 1, n)  # The iterate is kept as weights on the rows.
        for _ in range(self.iterations):
            away = lengths(rows.points[:n] - matmul(v, rows.points))
            tau = np.sort(away)[n - fhat - 1] if self.tau is None else float(self.tau) / rows.unit
            pull = shrinkage(away, tau) * masses
            v = v * (1 - pull.sum() / masses.sum()) + np.append(pull / masses.sum(), 0)
        return rows.mean(v[0])
