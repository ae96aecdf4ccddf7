"""How long updates and steps have been, so that one bad round cannot undo the training."""

import numpy as np

from fedro_flwr.aggregators.trust.ballot import typical_length
from fedro_flwr.aggregators.trust.memory import Memory

FAR = 5.0  # in typical lengths of an update
LEAP = 2.0  # in usual steps
ROUNDS = 5  # whose median is the usual, so a lasting change is accepted after three


def far_limit(lengths: np.ndarray, memory: Memory) -> float:
    """It does not fall as the model settles. A site whose data are still unlearnt would be far."""
    return FAR * max(np.sort(lengths)[len(lengths) // 2], memory.longest)


def step_limit(n: int, memory: Memory) -> float:
    if not len(memory.recent):
        return np.inf
    return (1 if _has_lost_its_majority(n, memory) else LEAP) * np.median(memory.recent[:, 1])


def noted(memory: Memory, n: int, lengths: np.ndarray, step: float) -> Memory:
    """`lengths` are those of the clients that have a say, of n in all."""
    if _has_lost_its_majority(n, memory):
        return memory
    recent = np.vstack([memory.recent, [typical_length(lengths), step]])[-ROUNDS:]
    usual = np.sort(recent[:, 0])[(len(recent) - 1) // 2]
    return memory._replace(recent=recent, longest=max(memory.longest, float(usual)))


def _has_lost_its_majority(n: int, memory: Memory) -> bool:
    """Two clients that are left of more may go no further than usual, nor change what is usual."""
    return n < 3 and len(memory.clients.ids) > 2
