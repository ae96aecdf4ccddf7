"""Which round a client is in."""

from collections.abc import Mapping, Sequence
from zlib import crc32

import numpy as np

ROUND_KEY = "server-round"  # The key under which Flower's Message API strategies send the round.


def round_key(config: Mapping[str, object], w: Sequence[np.ndarray]) -> int:
    """The key of this round's draws: its number, or a checksum of w if the server sends none.

    A counter would not do, because Flower builds the client anew for every message.
    """
    if ROUND_KEY in config:
        return int(str(config[ROUND_KEY]))
    return sum(crc32(array.tobytes()) for array in w)
