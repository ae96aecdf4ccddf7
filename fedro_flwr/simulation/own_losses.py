"""What the clients report when the server asks them to evaluate a model."""

from collections.abc import Sequence

import numpy as np
import torch

from fedro_flwr.attacks.contract import Attack
from fedro_flwr.attacks.registry import FAULTS
from fedro_flwr.models.parameters import set_arrays
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.poison import poisoned_shards
from fedro_flwr.tasks.task import Task
from fedro_flwr.training.examples import Shard
from fedro_flwr.training.prediction import predict


class OwnLosses:
    """Each client measures on the same few of its examples in every round.

    A broken site reports the truth about its spoilt data. An attacker never objects to a model.
    """

    def __init__(self, settings: Settings, task: Task, attack: Attack | None) -> None:
        s = self._settings = settings
        self._task, self._spoilt = task, dict[int, Shard]()
        if attack and attack.trains and s.attack.name in FAULTS:
            self._spoilt = poisoned_shards(task, attack, range(s.n - s.f, s.n))

    def of(self, clients: Sequence[int], t: int, w: list[np.ndarray]) -> dict[int, float | None]:
        s, found = self._settings, dict[int, float | None].fromkeys(clients)
        replying = [k for k in clients if s.is_available(k, t)]
        bad = {k for k in replying if k >= s.n - s.f and s.attacks_in(t)}
        set_arrays(self._task.model, w, self._task.travelling)
        found |= self._measured({k: self._task.shards[k] for k in replying if k not in bad})
        return found | self._measured({k: self._spoilt[k] for k in bad & self._spoilt.keys()})

    def _measured(self, shards: dict[int, Shard]) -> dict[int, float]:
        """These share a pool, and so one pass of the model."""
        if not shards:
            return {}
        rows = [_spread(shard.indices, self._settings.evaluate) for shard in shards.values()]
        examples = Shard(next(iter(shards.values())).pool, np.concatenate(rows)).examples()
        sizes = [*map(len, rows)]
        outputs, y = predict(self._task.model, examples).split(sizes), examples.y.split(sizes)
        losses = torch.stack([*map(self._task.loss, outputs, y)]).tolist()
        return dict(zip(shards, losses, strict=True))


def _spread(rows: np.ndarray, most: int) -> np.ndarray:
    """Evenly, since a client's rows may be sorted by class."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]
