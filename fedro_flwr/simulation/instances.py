"""Training by a client class. As in Flower, each round builds the client anew."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from fedro_flwr._util.draws import generator
from fedro_flwr._util.trees import Tree, as_array
from fedro_flwr.clients.memory import packed, unpacked
from fedro_flwr.clients.rounds import ROUND_KEY
from fedro_flwr.errors import UsageError, whole
from fedro_flwr.models.parameters import frozen_sums, light_copy
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.classes import ClientClass
from fedro_flwr.tasks.task import Task
from fedro_flwr.training.examples import Shard
from fedro_flwr.training.generators import seeded_globals
from fedro_flwr.training.local import Trained, check_frozen, seeded_torch

# The keys of a run that HonestClient takes under the same name.
_KEYS = (
    *("local_steps", "local_epochs", "lr", "batch_size", "weight_decay", "momentum"),
    *("optimizer", "optimizer_options", "seed"),
)
_MEMORY = "state", "shared"


class Instance:
    """One client of a class in one round, with a model of its own and what it has remembered."""

    def __init__(
        self, s: Settings, task: Task, of: ClientClass, shard: Shard, memory: Tree, **arguments: Any
    ) -> None:
        """`arguments` are for HonestClient, and replace those that the settings give."""
        self._settings, self._task, self._of = s, task, of
        self._shard, self._memory = shard, memory or {}
        is_whole = task.travelling == [*task.model.state_dict()]
        self._arguments: dict[str, Any] = {name: getattr(s, name) for name in _KEYS} | {
            "mixed_precision": s.precision == "mixed",
            "loss": task.loss,
            "travelling": None if is_whole else task.travelling,
            **arguments,
        }

    def fit(self, t: int, w: list[np.ndarray], config: Mapping[str, Any]) -> Trained:
        sent = {ROUND_KEY: t, "proximal_mu": self._settings.proximal_mu, **config}
        with self._built(t) as client:
            reply = client.fit([*map(np.array, w)], sent)
        name = f"{self._of.kind.__name__}.fit"
        if not (isinstance(reply, tuple) and len(reply) == 3 and isinstance(reply[2], Mapping)):
            raise UsageError(f"{name} must return its arrays, its size and a dict of metrics")
        arrays = [*map(as_array, reply[0])]
        if [x.shape for x in arrays] != [x.shape for x in w]:
            raise UsageError(f"{name} must return arrays of the shapes that it was given")
        size, metrics = whole(f"the size from {name}", reply[1], least=1), _numbers(reply[2], name)
        return Trained(
            [x.astype(like.dtype) for x, like in zip(arrays, w, strict=True)],
            loss=metrics.pop("train_loss", None),
            velocity=None,
            memory={part: packed(getattr(client, part), part) for part in _MEMORY},
            size=None if size == len(self._shard.indices) else size,
            metrics=metrics,
        )

    def measure(self, w: list[np.ndarray]) -> dict[str, float]:
        with self._built(0) as client:
            client.set_parameters(w)
            return _numbers(client.measure(), f"{self._of.kind.__name__}.measure")

    @contextmanager
    def _built(self, t: int) -> Iterator[Any]:
        """A user's class may draw from any global generator, and must still resume exactly."""
        task, device = self._task, self._shard.pool.y.device
        rng = generator(self._settings.seed, "instance", t, self._arguments["client_id"])
        frozen = frozen_sums(task.model, task.travelling)
        with seeded_torch(rng, device), seeded_globals(int(rng.integers(2**32))):
            model, options = light_copy(task.model), self._of.options
            client = self._of.kind(model, self._shard, **self._arguments, **options)
            for part in _MEMORY:
                if (kept := self._memory.get(part)) is not None:
                    setattr(client, part, unpacked(kept, device))
            yield client
        check_frozen(task.model, frozen, task.travelling)


def _numbers(metrics: Mapping[str, Any], source: str) -> dict[str, float]:
    """The metrics that are single numbers. Their names become columns."""
    values = {k: v.item() if getattr(v, "ndim", None) == 0 else v for k, v in metrics.items()}
    numbers = {str(name): float(x) for name, x in values.items() if isinstance(x, Real)}
    if odd := [name for name in numbers if not re.fullmatch(r"\w[\w./ -]{0,63}", name)]:
        raise UsageError(
            f"{source} must name a number by up to 64 letters or digits, not {odd[0]!r}"
        )
    return numbers
