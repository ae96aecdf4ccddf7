"""What each natural client gets with no federation, and with no defence. Nobody attacks."""

import json
from dataclasses import replace
from typing import Any

from fedro_flwr.models.parameters import set_arrays
from fedro_flwr.settings import NO_ATTACK, Part, Settings
from fedro_flwr.simulation import hardware
from fedro_flwr.simulation.checks import checked
from fedro_flwr.simulation.engine import LocalEngine, Order, build_task, first_model
from fedro_flwr.simulation.loop import Simulation

MOST_CLIENTS = 64

_SCORES = "client_accuracy", "client_auroc", "client_rmse"
_found: dict[str, dict[str, Any]] = {}  # The baselines so far, which an actor's cells share.


def baselines(s: Settings) -> dict[str, Any]:
    """Fields for result.json: under `alone` and `fedavg`, each score by the client's name."""
    if s.partition != "natural" or s.n > MOST_CLIENTS:
        return {}
    plain = replace(s, strategy=Part("mean"), pre=(), attack=NO_ATTACK, f=0, fhat=0)
    once = replace(s.execution, eval_every=s.rounds, alerts=False)
    plain = checked(replace(plain, weights="size", hold_out=False, execution=once))
    if (key := json.dumps([plain.identity(), plain.code])) not in _found:
        together = Simulation(plain).advance(float("inf")).result or {}
        by_name = {
            k: dict(zip(together["clients"], together[k], strict=True))
            for k in _SCORES
            if k in together
        }
        _found[key] = {"alone": _alone(plain), "fedavg": by_name}
    return _found[key]


def _alone(s: Settings) -> dict[str, dict[str, float | None]]:
    """Each client's scores on its own test rows, after it has trained alone for all rounds."""
    task, found = build_task(s), dict[str, dict[str, float | None]]()
    engine, start = LocalEngine(s, task), first_model(s, task)
    for k in range(s.n):
        w, order = start, Order(k)
        for t in range(1, s.rounds + 1):
            (trained,) = engine.train(t, w, [order])
            w, order = [*trained.arrays], Order(k, velocity=trained.velocity, memory=trained.memory)
        set_arrays(task.model, w, task.travelling)
        with hardware.arithmetic(s):
            task.evaluate()
        summary = task.summary()
        for score in summary.keys() & _SCORES:
            found.setdefault(score, {})[summary["clients"][k]] = summary[score][k]
    return dict(sorted(found.items()))
