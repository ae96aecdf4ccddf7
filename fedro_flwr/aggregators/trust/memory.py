"""What the rule remembers of each client: two kilobytes, whatever the model's size."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from fedro_flwr.aggregators.absent import remembered
from fedro_flwr.aggregators.kernels.sketch import WIDTH

LEAST_DEBT, MOST_DEBT = -2.0, 4.0  # bounded, so that neither credit nor blame lasts for ever
NEWCOMER = (LEAST_DEBT, 1.0)  # a new id must earn its vote, or changing ids would pay

_SHAPES = {"debts": 2, "lengths": 1, "updates": WIDTH, "models": WIDTH}


class Memory(TypedDict):
    """A row for each client, the most recently seen first."""

    ids: list[str]
    debts: np.ndarray  # for harm, and for stubbornness
    lengths: np.ndarray  # of its last update
    updates: np.ndarray  # that update, projected
    models: np.ndarray  # the w that it answered, projected


def votes(debts: np.ndarray) -> np.ndarray:
    """From 0.98 down to 0.0003. Doing well on one count makes up for nothing on the other."""
    return 1 / (1 + np.exp(2 * debts.clip(LEAST_DEBT, MOST_DEBT).max(axis=1)))


def recalled(memory: Memory | None, ids: Sequence[str]) -> Memory:
    """The rows of these clients. A newcomer's projections are NaN."""
    updates, models = np.full((2, len(ids), WIDTH), np.nan, np.float32)
    debts, lengths = np.tile(NEWCOMER, (len(ids), 1)), np.zeros((len(ids), 1))
    if memory is not None:
        places = {client: k for k, client in enumerate(memory["ids"])}
        known = [k for k, client in enumerate(ids) if client in places]
        rows = [places[ids[k]] for k in known]
        debts[known], lengths[known] = memory["debts"][rows], memory["lengths"][rows]
        updates[known], models[known] = memory["updates"][rows], memory["models"][rows]
    return Memory(ids=[*ids], debts=debts, lengths=lengths, updates=updates, models=models)


def merged(new: Memory, old: Memory | None) -> Memory:
    if old is None:
        return new
    away = remembered(old["ids"], new["ids"])
    return Memory(
        ids=[*new["ids"], *(old["ids"][k] for k in away)],
        debts=np.vstack([new["debts"], old["debts"][away]]),
        lengths=np.vstack([new["lengths"], old["lengths"][away]]),
        updates=np.vstack([new["updates"], old["updates"][away]]),
        models=np.vstack([new["models"], old["models"][away]]),
    )


def check(memory: object) -> None:
    if not isinstance(memory, dict) or memory.keys() != {"ids", *_SHAPES}:
        raise ValueError(f"it must be a dict of ids, {', '.join(_SHAPES)}")
    if not isinstance(ids := memory["ids"], list) or not all(isinstance(k, str) for k in ids):
        raise ValueError("its ids must be a list of texts")
    for name, width in _SHAPES.items():
        x = memory[name]
        if not isinstance(x, np.ndarray) or x.dtype.kind != "f" or x.shape != (len(ids), width):
            raise ValueError(f"its {name} must be floats of shape {(len(ids), width)}")
    if not np.isfinite(memory["debts"]).all():
        raise ValueError("its debts hold NaN or infinity")
