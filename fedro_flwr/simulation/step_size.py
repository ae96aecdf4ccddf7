"""The step sizes that the settings ask for."""

from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Settings
from fedro_flwr.settings.schedule import decay
from fedro_flwr.theory import kappa_bounds
from fedro_flwr.theory.convergence import step_size


def initial_step(s: Settings) -> float:
    """γ_0: `lr`, or one of Theorem 5's step sizes for the rule's proven κ."""
    if not s.schedule.startswith("theorem"):
        return s.lr
    n = s.per_round
    f, kappa = min(s.f, n), None  # The rule sees only the sample, and all f may be drawn.
    if not s.strategy.custom and 2 * f < n:
        kappa = kappa_bounds(s.strategy.name, n=n, f=f, fhat=s.estimate).upper
    if kappa is None or kappa == float("inf"):
        raise UsageError(
            f"schedule={s.schedule} needs a finite bound on κ, and {s.strategy.name} has none "
            f"at f={f} of {n} clients a round, fhat={s.fhat}"
        )
    beta = s.beta if s.schedule == "theorem5_pl" else None
    return step_size(kappa, s.smoothness, s.local_steps, s.rounds, beta)


def step_at(s: Settings, t: int) -> float:
    return initial_step(s) * decay(s.schedule, t, s.rounds)
