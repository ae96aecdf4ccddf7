"""A round's replies, computed once: the honest clients first, then the attackers who saw them."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays

from fedro_flwr.attacks.registry import make_attack
from fedro_flwr.clients.colluding import Coalition, ColludingClient
from fedro_flwr.clients.gaussian import GaussianClient
from fedro_flwr.clients.rounds import ROUND_KEY
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.engine import Engine, Order


class Replies(NamedTuple):
    models: dict[int, NDArrays]  # by client; the silent are absent
    honest: list[NDArrays]
    train_loss: float | None  # the honest clients' mean
    velocities: dict[int, np.ndarray]  # of all clients that have one, after this round


class Cohort:
    """Clients 0 to n - f - 1 are honest. The others are too, until the attack starts."""

    def __init__(self, settings: Settings, engine: Engine) -> None:
        s = self._settings = settings
        self._engine, self._coalition, self._attackers_train = engine, None, False
        self._attackers: dict[int, NumPyClient] = {}
        byzantine, options = range(s.n - s.f, s.n), s.attack.arguments()
        if s.attack.name == "gaussian":
            self._attackers |= {
                k: GaussianClient(**options, seed=s.seed, client_id=k) for k in byzantine
            }
        elif s.attack.name != "none":
            self._coalition = Coalition(s.attack.resolve(), seed=s.seed, **options)
            self._attackers |= {k: ColludingClient(self._coalition, k) for k in byzantine}
            self._attackers_train = "own" in make_attack(s.attack.resolve(), **options).needs

    def replies(
        self,
        t: int,
        w: NDArrays,
        sampled: list[int],
        velocities: dict[int, np.ndarray],
        rule: Callable[[np.ndarray], np.ndarray],
    ) -> Replies:
        s = self._settings
        attacking = [k for k in sampled if k in self._attackers and t >= s.attack_start]
        training = [k for k in sampled if k not in attacking or self._attackers_train]
        orders = [Order(k, k in attacking, velocities.get(k)) for k in training]
        trained = dict(zip(training, self._engine.train(t, w, orders), strict=True))
        velocities = velocities | {
            k: r.velocity for k, r in trained.items() if r.velocity is not None
        }

        models = {k: result.arrays for k, result in trained.items()}
        honest = [trained[k] for k in sampled if k < s.n - s.f]
        if self._coalition and attacking:
            own = [models.pop(k) for k in attacking] if self._attackers_train else None
            self._coalition.observe(t, w, [r.arrays for r in honest], attacking, rule=rule, own=own)
        for k in attacking:
            with suppress(TimeoutError):
                models[k] = self._attackers[k].fit(w, {ROUND_KEY: t})[0]
        loss = sum(r.loss for r in honest) / len(honest) if honest else None
        return Replies(models, [r.arrays for r in honest], loss, velocities)
