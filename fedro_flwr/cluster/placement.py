"""How many actors fit on a cluster, and what each one gets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedro_flwr._util.words import count
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Execution


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Placement:
    actors: int
    cpus: float  # The CPUs of each actor.
    gpus: float  # The GPUs of each actor.

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def room(self, nodes: Sequence[Node]) -> int:
        """How many such actors the nodes can hold."""
        return sum(min(_fit(self.cpus, node.cpus), self._gpu_room(node)) for node in nodes)

    def spread(self, nodes: Sequence[Node], most_gpus: float) -> float:
        """The GPUs to reserve for each actor, within `most_gpus` for all of them.

        Ray fills one card with fractions before it uses the next, so larger fractions spread them.
        """
        for per_card in range(1, _fit(self.gpus, 1) if self.gpus else 0):
            wider = replace(self, gpus=10_000 // per_card / 10_000)
            if min(wider.room(nodes), _fit(wider.gpus, most_gpus)) >= self.actors:
                return wider.gpus
        return self.gpus

    def _gpu_room(self, node: Node) -> int:
        if 0 < self.gpus < 1:  # An actor's fraction of a GPU cannot straddle two GPUs.
            return int(node.gpus) * _fit(self.gpus, 1)
        return _fit(self.gpus, node.gpus)

    def __str__(self) -> str:
        return f"{count(self.actors, 'actor')} with {_amounts(self.cpus, self.gpus)} each"


def place(execution: Execution, nodes: Sequence[Node], jobs: int) -> Placement:
    """As many actors as `nodes` and the caps allow, but no more than `jobs`."""
    wanted = execution.resources
    one = Placement(1, wanted.cpus, _gpus_per_actor(execution, nodes))
    asked = f"each actor asks for {_amounts(one.cpus, one.gpus)}"
    if not (room := one.room(nodes)):
        there = "; ".join(sorted({_amounts(node.cpus, node.gpus) for node in nodes}))
        where = "this machine has" if len(nodes) == 1 and not wanted.address else "the nodes have"
        raise UsageError(f"{asked}, but {where} {there}; change device= or resources.*")
    for key, each, cap in (
        ("cpus", one.cpus, wanted.max_cpus),
        ("gpus", one.gpus, wanted.max_gpus),
    ):
        if cap is not None and not (room := min(room, _fit(each, cap))):
            raise UsageError(f"{asked}, which is more than resources.max_{key}={cap:g}")
    return Placement(min(room, jobs), one.cpus, one.gpus)


def _gpus_per_actor(execution: Execution, nodes: Sequence[Node]) -> float:
    device, wanted = execution.device, execution.resources
    if device.startswith("cuda:"):
        raise UsageError(
            f"Ray chooses the GPU of each actor, so device={device} cannot be honoured; "
            f"use device=cuda with CUDA_VISIBLE_DEVICES={device.removeprefix('cuda:')}"
        )
    if wanted.gpus is None:
        found = wanted.max_gpus != 0 and any(node.gpus for node in nodes)
        return int(device == "cuda" or (device == "auto" and found))
    if wanted.gpus == 0 and device == "cuda":
        raise UsageError("device=cuda needs resources.gpus above 0")
    if wanted.gpus > 1 and wanted.gpus % 1:
        raise UsageError(f"resources.gpus must be at most 1, or whole, not {wanted.gpus:g}")
    return wanted.gpus


def _fit(each: float, total: float) -> int:
    """How often `each` goes into `total`, counted as Ray does: in ten-thousandths."""
    return round(total * 10_000) // max(1, round(each * 10_000)) if each else 1 << 30


def _amounts(cpus: float, gpus: float) -> str:
    return f"{count(cpus, 'CPU')} and {count(gpus, 'GPU') if gpus else 'no GPU'}"
