"""The task and the step sizes that the settings ask for."""

from fedro_flwr.config.settings import Settings
from fedro_flwr.errors import UsageError
from fedro_flwr.simulation.hardware import resolve_device
from fedro_flwr.tasks.classification import Classification
from fedro_flwr.tasks.quadratic import Quadratic
from fedro_flwr.tasks.schedule import paper_decay
from fedro_flwr.tasks.task import Task
from fedro_flwr.theory import kappa_bounds
from fedro_flwr.theory.convergence import step_size


def build_task(s: Settings) -> Task:
    device = resolve_device(s.execution.device)
    if s.data.name != "quadratic":
        return Classification(s, device)
    assert s.fhat != "auto"  # refused with the settings
    return Quadratic(s.n, s.f, s.fhat, **s.data.options)


def initial_step(s: Settings) -> float:
    """γ_0: `lr`, or one of Theorem 5's step sizes for the rule's proven κ."""
    if s.schedule in ("constant", "paper"):
        return s.lr
    fhat = None if s.fhat == "auto" else s.fhat
    kappa = (
        None if s.strategy.custom else kappa_bounds(s.strategy.name, n=s.n, f=s.f, fhat=fhat).upper
    )
    if kappa is None or kappa == float("inf"):
        raise UsageError(
            f"schedule={s.schedule} needs a finite bound on κ, and {s.strategy.name} has none "
            f"at f={s.f}, fhat={s.fhat}"
        )
    beta = s.beta if s.schedule == "theorem5_pl" else None
    return step_size(kappa, s.smoothness, s.local_steps, s.rounds, beta)


def step_at(s: Settings, t: int) -> float:
    return initial_step(s) * (paper_decay(t, s.rounds) if s.schedule == "paper" else 1)
