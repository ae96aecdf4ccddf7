"""Random numbers keyed by what they are for, so that no draw depends on any other."""

from zlib import crc32

import numpy as np


def generator(seed: int, purpose: str, t: int = 0, client: int = 0) -> np.random.Generator:
    """The generator for one purpose, round and client."""
    key = (crc32(purpose.encode()), t, client)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
