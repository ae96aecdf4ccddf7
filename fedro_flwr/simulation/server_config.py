"""What a simulated server is told, and what it can do with the examples that it holds."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from fedro_flwr.aggregators.rules.oracle import Oracle
from fedro_flwr.server.config import ServerUpdate
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.engine import local_sgd
from fedro_flwr.simulation.parts import rule_of
from fedro_flwr.simulation.step_size import step_at
from fedro_flwr.tasks.evaluation import validation_loss
from fedro_flwr.tasks.task import Task
from fedro_flwr.training.local import train


def strategy_arguments(s: Settings, task: Task) -> dict[str, Any]:
    """Those of `FedRo` and `Robust`, as a deployment would give them."""

    def attackers(t: int) -> set[str]:
        return {str(s.node_id(k, t)) for k in range(s.n - s.f, s.n) if s.attacks_in(t)}

    def true_size(node: str) -> int:
        return len(task.shards[int(node) % s.n].indices)

    rule = rule_of(s)
    if rule.rule.needs_truth:
        rule = replace(rule, rule=Oracle(attackers))
    return {
        "rule": rule,
        "fhat": s.estimate,
        "missing": s.missing,
        "validation_loss": validation_loss(task),
        "server_update": _training_as_a_client(s, task),
        "seed": s.seed,
        "alerts": s.execution.alerts,
        "weights": {"auto": None, "size": true_size}.get(s.weights, s.weights),
    }


def weight_of(s: Settings, task: Task, client: int, t: int) -> int:
    """What the client declares as its number of examples."""
    if s.weights == "equal":
        return 1
    lies = s.attacks_in(t) and client >= s.n - s.f
    return max(1, round(len(task.shards[client].indices) * (s.attack_claim if lies else 1)))


def _training_as_a_client(s: Settings, task: Task) -> ServerUpdate | None:
    if (shard := task.validation) is None:
        return None
    sgd, last = local_sgd(s, task), dict[int, list[np.ndarray]]()
    # A pass over its few examples would be far shorter than a client's.
    sgd = replace(sgd, epochs=None, steps=round(fmean(map(sgd.steps_of, task.shards))))

    def update(t: int, w: list[np.ndarray]) -> list[np.ndarray]:
        if t not in last:  # an attacker's search asks many times in one round
            last.clear()
            key, names = (t, s.n), task.travelling
            last[t] = [*train(task.model, w, shard, sgd, step_at(s, t), key, names=names).arrays]
        return last[t]

    return update
