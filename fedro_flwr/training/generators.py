"""The global generators of torch, NumPy and Python, from which a user's code may draw."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and put their states back after."""
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(random.setstate, random.getstate())
        # The three share one algorithm, so equal seeds could give equal draws.
        seeds = np.random.SeedSequence(seed).generate_state(3).tolist()
        torch.default_generator.manual_seed(seeds[0])
        np.random.seed(seeds[1])  # noqa: NPY002
        random.seed(seeds[2])
        yield


def generator_states() -> tuple[Any, ...]:
    """Return a value that changes with any draw from a global generator."""
    _, words, *place = np.random.get_state()  # noqa: NPY002
    return torch.get_rng_state().tolist(), np.asarray(words).tolist(), place, random.getstate()
