"""What Theorems 3, 4 and 5 say of a run on quadratic clients, and what the run did."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from fedro_flwr.errors import UsageError
from fedro_flwr.theory import convergence
from fedro_flwr.theory.bounds import KappaBounds, kappa_bounds

_ALGORITHM_1: dict[str, object] = {
    "client": "honest",
    "optimizer_options": {},
    "sample": None,
    "momentum": 0,
    "weight_decay": 0,
    "proximal_mu": 0,
    "optimizer": "sgd",
    "server": "avg",
}
_THEOREM_3 = {
    "strategy": "cwtm",
    "attack": "runaway",
    "attack_start": 1,
    "attack_period": None,
    "attack_stop": None,
}
MEASURES = {"w", "grad_sq", "gap"}  # The metrics that a task must record for the theorems to apply.
_DIGITS = 1e-6


class Claim(NamedTuple):
    theorem: str
    quantity: str
    measured: float
    relation: Literal["=", "≥", "≤", "→"]
    predicted: float

    @property
    def holds(self) -> bool:
        """Whether the claim holds to six digits. A limit, →, holds once the run has reached it."""
        if math.isclose(self.measured, self.predicted, rel_tol=_DIGITS):
            return True
        above, below = self.measured > self.predicted, self.measured < self.predicted
        return {"≥": above, "≤": below}.get(self.relation, False)


@dataclass(frozen=True)
class QuadraticRun:
    """A run of the quadratic task, in the paper's letters. In that task, μ = L."""

    settings: Mapping[str, Any]
    rows: Sequence[Mapping[str, Any]]  # The rows of rounds.csv, or none if the run has no result.

    @property
    def counts(self) -> dict[str, int]:
        return {key: self.settings[key] for key in ("n", "f", "fhat")}

    @property
    def G(self) -> float:
        return self.settings.get("data.G", 1.0)

    @property
    def L(self) -> float:
        return self.settings.get("data.L", 1.0)

    @property
    def T(self) -> int:
        return len(self.rows) - 1

    def column(self, name: str) -> np.ndarray:
        """A metric's values from round 0 to T, with NaN where it was not measured."""
        return np.array([row.get(name) for row in self.rows], float)

    @cached_property
    def theorem(self) -> int | None:
        """The theorem whose assumptions this run meets."""
        s = self.settings
        if self.T < 1 or any(s[key] != plain for key, plain in _ALGORITHM_1.items()):
            return None
        if s["schedule"].startswith("theorem5"):
            return 5 if s["smoothness"] >= self.L else None
        if s["schedule"] != "constant":
            return None
        if s["fhat"] < s["f"]:
            staged = all(s[key] == value for key, value in _THEOREM_3.items())
            return 3 if staged and not self.G else None
        return 4 if s["attack"] == "none" and self.G and self._kappa(s["fhat"]).safe else None

    @cached_property
    def claims(self) -> list[Claim]:
        if self.theorem is None:
            return []
        with np.errstate(over="ignore"):
            return {3: self._theorem3, 4: self._theorem4, 5: self._theorem5}[self.theorem]()

    def _theorem3(self) -> list[Claim]:
        floor = convergence.runaway_floor(self.T, **self.counts)
        exact = self.settings["lr"] * self.L == 1
        return [Claim("3", "last w", self.column("w")[-1], "=" if exact else "≥", floor)]

    def _theorem4(self) -> list[Claim]:
        """The four cases of Appendix D. Every robust rule multiplies w by (1 - γL)^H a round."""
        w, grad_sq, gap = map(self.column, ("w", "grad_sq", "gap"))
        factor = np.float64(1 - self.settings["lr"] * self.L) ** self.settings["local_steps"]
        if abs(factor) < 1:
            floor = convergence.gradient_floor(**self.counts, G=self.G)
            least_gap = convergence.gap_floor(**self.counts, G=self.G, mu=self.L)
            return [
                Claim("4, settles", "last squared gradient", grad_sq[-1], "→", floor),
                Claim("4, settles", "last gap", gap[-1], "→", least_gap),
            ]
        case = "freezes" if factor == 1 else "alternates" if factor == -1 else "diverges"
        claims = [Claim(f"4, {case}", "last w", w[-1], "=", factor**self.T * w[0] if w[0] else 0)]
        if factor == -1:
            floor = convergence.gradient_floor(**self.counts, G=self.G)
            mean = grad_sq[-2:].mean()
            claims.append(Claim(f"4, {case}", "mean squared gradient", mean, "≥", floor))
        return claims

    def _theorem5(self) -> list[Claim]:
        s, gap = self.settings, self.column("gap")
        kappa, L, T = self._kappa(s["f"]).upper, s["smoothness"], s["rounds"]
        assert kappa is not None  # The run's step size was computed from this bound.
        if s["schedule"] == "theorem5":
            bound = convergence.gradient_ceiling(
                kappa, L, s["local_steps"], T, G=self.G, gap=gap[0]
            )
            mean = self.column("grad_sq")[:T].mean()
            return [Claim("5, (14)", "mean squared gradient", mean, "≤", bound)]
        bound = convergence.gap_ceiling(kappa, L, T, s["beta"], G=self.G, mu=self.L, gap=gap[0])
        return [Claim("5, (15)", "last gap", gap[-1], "≤", bound)]

    def _kappa(self, f: int) -> KappaBounds:
        try:
            return kappa_bounds(self.settings["strategy"], **self.counts | {"f": f})
        except UsageError:  # The rule is a user's own, named by its import path.
            return KappaBounds()
