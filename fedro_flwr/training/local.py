"""Local training: the H steps of equation 2, for one client."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedro_flwr._util.draws import generator
from fedro_flwr._util.trees import Tree
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import (
    Names,
    frozen_sums,
    light_copy,
    set_arrays,
    tensors_of,
    to_array,
    to_tensor,
    trainable_and_buffers,
    unstack,
)
from fedro_flwr.training.examples import Examples, Shard
from fedro_flwr.training.optimisers import Optimiser

Loss = Callable[[Tensor, Tensor], Tensor]

MOST_DRAWS = 50_000_000  # The most examples that a round may draw at once. Each takes 32 bytes.
_VALUES_AT_ONCE = 2**18  # This many input values fit in a CPU's cache.


@dataclass(frozen=True)
class LocalSGD:
    steps: int
    batch_size: int | None  # None means full-batch descent.
    weight_decay: float = 0.0
    momentum: float = 0.0
    loss: Loss = cross_entropy
    mixed_precision: bool = False
    seed: int = 0
    optimizer: str = "sgd"
    proximal_mu: float = 0.0
    epochs: int | None = None  # Passes over the shard. If set, they replace `steps`.
    resident: bool = False  # Whether the trained models stay on their GPU.

    def steps_of(self, shard: Shard) -> int:
        """Return a round's number of steps. Under `epochs`, one more pass fills the last batch."""
        if self.epochs is None:
            return self.steps
        return -(-self.epochs * len(shard.indices) // self.batch_of(shard))

    def batch_of(self, shard: Shard) -> int:
        """Return a step's number of examples. A small shard may have fewer than `batch_size`."""
        return min(self.batch_size or len(shard.indices), len(shard.indices))

    def precision(self, device: torch.device) -> AbstractContextManager[object]:
        """Return the context in which the forward pass runs."""
        return (
            torch.autocast(device.type, torch.bfloat16) if self.mixed_precision else nullcontext()
        )

    def optimiser_for(self, parameters: list[Tensor], momenta: list[Tensor]) -> Optimiser:
        return Optimiser(
            self.optimizer, parameters, momenta, self.weight_decay, self.momentum, self.proximal_mu
        )


class Trained(NamedTuple):
    arrays: Sequence[np.ndarray]
    loss: float | None  # The mean loss over the steps. A client class may report none.
    velocity: np.ndarray | None  # The flat momentum, which the client keeps for its next round.
    # Only a client class gives the rest.
    memory: Tree = None
    size: int | None = None  # The number of examples that it declares, if that is not the true one.
    metrics: Mapping[str, float] = {}


def train(
    model: nn.Module,
    w: Sequence[np.ndarray],
    shard: Shard,
    sgd: LocalSGD,
    lr: float,
    key: tuple[int, int],
    velocity: np.ndarray | None = None,
    names: Names = None,
) -> Trained:
    """Train `model` from the weights w, which are the arrays listed in `names`.

    `key` is the round and the client, which fix every random draw.
    """
    set_arrays(model, w, names)
    frozen = {} if names is None else frozen_sums(model, names)
    model.train()
    device = shard.pool.y.device
    parameters: list[Tensor] = [p for p in model.parameters() if p.requires_grad]
    momenta = unpack_velocities([velocity], parameters, sgd)
    batches = draw_batches([shard], sgd, [key])
    with seeded_torch(generator(sgd.seed, "dropout", *key), device):
        loss = descend(parameters, momenta, lambda x, y: sgd.loss(model(x), y), batches, sgd, lr)
    check_frozen(model, frozen, names)
    stacks = [x[None] for x in tensors_of(model, names).values()]
    return each_trained(stacks, [float(loss)], momenta, sgd)[0]


def check_frozen(model: nn.Module, sums: dict[str, int], names: Names) -> None:
    """A changed frozen parameter would leak from one client to the next."""
    if changed := sums and _changed(model, sums, names or ()):
        raise UsageError(
            f"the model changed its frozen parameter {changed[0]}, which does not travel; "
            "make it a buffer, with register_buffer"
        )


def changing(model: nn.Module, shard: Shard, loss: Loss) -> list[str]:
    """Return the names of the arrays that training changes.

    A few steps on a copy show which frozen parameters change, as a moving average does. The copy
    shares the frozen parameters with `model`, so if any of them is returned, build `model` anew.
    """
    names = trainable_and_buffers(model)
    if not (frozen := frozen_sums(model, names)):
        return names
    with suppress(Exception):  # If the model is at fault, the real training will say how.
        trial, steps = light_copy(model).train(), LocalSGD(3, 8)
        parameters: list[Tensor] = [p for p in trial.parameters() if p.requires_grad]
        batches = draw_batches([shard], steps, [(0, 0)])
        with seeded_torch(generator(0, "dropout"), shard.pool.y.device):
            descend(parameters, [], lambda x, y: loss(trial(x), y), batches, steps, 0.01)
        names += _changed(trial, frozen, names)
    return [name for name in model.state_dict() if name in names]


def _changed(model: nn.Module, sums: dict[str, int], names: Sequence[str]) -> list[str]:
    return [name for name, now in frozen_sums(model, names).items() if now != sums.get(name, now)]


def descend(
    parameters: list[Tensor],
    momenta: list[Tensor],
    loss_on: Loss,
    batches: Iterator[tuple[Tensor, Tensor]],
    sgd: LocalSGD,
    lr: float,
) -> Tensor:
    """Take one step per batch, in place and with no wait for the device. Return the mean loss."""
    losses, optimiser = [], sgd.optimiser_for(parameters, momenta)
    for x, y in batches:
        with sgd.precision(y.device):
            loss = loss_on(x, y)
        optimiser.step(torch.autograd.grad(loss.sum(), parameters, materialize_grads=True), lr)
        losses.append(loss.detach())
    return torch.stack(losses).mean(0)


def draw_batches(
    shards: Sequence[Shard], sgd: LocalSGD, keys: Sequence[tuple[int, int]]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each step's batches for clients who share a pool, one after another in one tensor.

    Small batches are made many steps at a time, since making one takes as long as its gradient.
    """
    pool, plan = shards[0].pool, draw_plan(shards, sgd, keys)
    size = plan.shape[1]
    for draws in plan.split(max(1, _VALUES_AT_ONCE // (size * pool.values))):
        x, y = batch_at(pool, draws.flatten(0, 1))
        inputs = map(Tensor.detach, x.split(size))  # A model may change its input in place.
        yield from zip(inputs, y.split(size), strict=True)


def batch_at(pool: Examples, draws: Tensor) -> tuple[Tensor, Tensor]:
    return pool.batch(draws[:, 0], draws[:, 1:] if pool.augmented else None)


def draw_plan(shards: Sequence[Shard], sgd: LocalSGD, keys: Sequence[tuple[int, int]]) -> Tensor:
    """Make the round's draws on the host, so that they are the same on every device."""
    pool, steps, size = shards[0].pool, sgd.steps_of(shards[0]), sgd.batch_of(shards[0])
    if any(
        s.pool is not pool or (sgd.steps_of(s), sgd.batch_of(s)) != (steps, size) for s in shards
    ):
        raise ValueError("clients that train together must share a pool, steps and a batch size")
    if steps * size > MOST_DRAWS:
        raise UsageError(
            f"local_steps times the batch size can be at most {MOST_DRAWS:,}, not "
            f"{steps:,} times {size:,}"
        )
    plans = [_plan(shard, sgd, key) for shard, key in zip(shards, keys, strict=True)]
    return torch.from_numpy(np.concatenate(plans, axis=1)).to(pool.y.device)


def _plan(shard: Shard, sgd: LocalSGD, key: tuple[int, int]) -> np.ndarray:
    """Draw the example and its `Examples.jitter` for each place in each batch."""
    rng, shape = generator(sgd.seed, "batches", *key), (sgd.steps_of(shard), sgd.batch_of(shard))
    plan = np.zeros((shape[0] * shape[1], 4), np.int64)
    epochs = [rng.permutation(shard.indices) for _ in range(-(-len(plan) // len(shard.indices)))]
    plan[:, 0] = np.concatenate(epochs)[: len(plan)]
    if shard.pool.augmented:
        plan[:, 1:] = shard.pool.jitter(rng, *shape)
    return plan.reshape(*shape, 4)


def unpack_velocities(
    velocities: Sequence[np.ndarray | None], parameters: list[Tensor], sgd: LocalSGD
) -> list[Tensor]:
    """Turn the clients' flat velocities into tensors like `parameters`, if `sgd` has momentum."""
    if not sgd.momentum:
        return []
    sizes = [p.numel() // len(velocities) for p in parameters]
    zero = np.zeros(sum(sizes), np.float32)
    flat = to_tensor(np.stack([zero if v is None else v for v in velocities]))
    pieces = zip(parameters, flat.split(sizes, dim=1), strict=True)
    return [torch.empty_like(p).copy_(piece.reshape(p.shape)) for p, piece in pieces]


def each_trained(
    stacks: Sequence[Tensor], losses: list[float], momenta: list[Tensor], sgd: LocalSGD
) -> list[Trained]:
    """Split tensors whose first axis is the clients' into a result for each client."""
    rows = [m.reshape(len(losses), -1) for m in momenta]
    velocities = to_array(torch.cat(rows, dim=1)) if rows else [None] * len(losses)
    return [*map(Trained, unstack(stacks, sgd.resident), losses, velocities)]


@contextmanager
def seeded_torch(rng: np.random.Generator, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's own generators, and put the caller's state back afterwards."""
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    seed = int(rng.integers(2**63))
    with ExitStack() as stack:
        for each in generators:
            stack.callback(each.set_state, each.get_state())
            each.manual_seed(seed)
        yield
