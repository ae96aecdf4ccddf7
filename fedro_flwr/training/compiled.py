"""A grouped network's local step as one compiled function, which a GPU replays as one graph.

The step takes no arguments, and never waits for the device. All that it reads and writes lies in
tensors that stay where they are, and the host only copies the next step's draws into one of them.
"""

from __future__ import annotations  # An old torch cannot trace the annotations in `step`.

import gc
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad

from fedro_flwr.models.parameters import to_array
from fedro_flwr.training.examples import Examples, Shard
from fedro_flwr.training.grouped import Grouped
from fedro_flwr.training.local import (
    LocalSGD,
    Trained,
    batch_at,
    draw_plan,
    each_trained,
    unpack_velocities,
)

Step = Callable[[], None]


def compiled(step: Step) -> Step:
    return torch.compile(step, fullgraph=True, dynamic=False)


class Captured:
    """A step that is captured as a CUDA graph. Capturing runs the step a few times."""

    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._graph = step, torch.cuda.CUDAGraph()  # The step owns the graph's kernels.
        main, aside = torch.cuda.current_stream(device), torch.cuda.Stream(device)
        aside.wait_stream(main)
        # A failed capture exits these too.
        with torch.cuda.device(device), torch.cuda.stream(aside):
            for _ in range(3):  # In these runs, cuDNN and the compiler choose their kernels.
                step()
            # An earlier run's graph may await collection, and freeing it would break the capture.
            gc.collect()
            with torch.cuda.graph(self._graph, stream=aside):
                step()
        main.wait_stream(aside)

    def __call__(self) -> None:
        self._graph.replay()


class GroupTrainer:
    """A trainer for up to `clients` clients at once, who share a batch size and a pool."""

    def __init__(
        self, model: nn.Module, pool: Examples, clients: int, batch: int, sgd: LocalSGD
    ) -> None:
        self.clients = clients
        self._network, self._pool, self._sgd = Grouped(model, clients).to(pool.y.device), pool, sgd
        self._network.requires_grad_(False).start_from([*map(to_array, model.parameters())])
        self._parameters: list[Tensor] = [*self._network.parameters()]
        self._momenta = unpack_velocities([None] * clients, self._parameters, sgd)
        self._optimiser = sgd.optimiser_for(self._parameters, self._momenta)
        self._draws = pool.y.new_zeros((clients * batch, 4), dtype=torch.int64)
        self._lr, self._losses = (self._parameters[0].new_zeros(size) for size in ((), clients))
        self.take_step: Step = self.step

    def speed_up(self, compiler: Callable[[Step], Step] = compiled) -> None:
        """Compile and capture the step now, so that any failure raises here and not in a round."""
        step, device = compiler(self.step), self._draws.device
        step()
        self.take_step = Captured(step, device) if device.type == "cuda" else step

    def step(self) -> None:
        network, (x, y) = self._network, batch_at(self._pool, self._draws)

        def total(parameters: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
            with self._sgd.precision(y.device):
                each = network.losses(self._sgd.loss, functional_call(network, parameters, x), y)
            return each.sum(), each

        gradients, each = grad(total, has_aux=True)(dict(network.named_parameters()))
        self._optimiser.step([*gradients.values()], self._lr)
        self._losses.add_(each)

    def train(
        self,
        w: Sequence[np.ndarray],
        shards: Sequence[Shard],
        lr: float,
        keys: Sequence[tuple[int, int]],
        velocities: Sequence[np.ndarray | None],
    ) -> list[Trained]:
        """Return what `local.train` would return for each client, within rounding."""
        count, clients = len(shards), self.clients
        seats = [min(k, count - 1) for k in range(clients)]  # Spare seats repeat the last client.
        self._network.start_from(w)
        given = unpack_velocities([velocities[k] for k in seats], self._parameters, self._sgd)
        for momentum, velocity in zip(self._momenta, given, strict=True):
            momentum.copy_(velocity)
        self._optimiser.restart()
        self._lr.fill_(lr)
        self._losses.zero_()
        for draws in draw_plan([shards[k] for k in seats], self._sgd, [keys[k] for k in seats]):
            self._draws.copy_(draws)
            self.take_step()
        losses = (self._losses / self._sgd.steps).tolist()
        return each_trained(self._network.stacks(), losses, self._momenta, self._sgd)[:count]
