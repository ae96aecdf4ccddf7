"""Which round a client is in."""

from collections.abc import Mapping, Sequence
from zlib import crc32

import numpy as np

ROUND_KEY = "server-round"  # The key under which Flower's Message API strategies send the round.
# A simulation tells its attackers their number in all and in this round, and the round's clients.
F_KEY, ATTACKERS_KEY, CLIENTS_KEY = "attackers", "round-attackers", "round-clients"


def round_key(config: Mapping[str, object], w: Sequence[np.ndarray]) -> int:
    """The key of this round's draws: its number, or a checksum of w if the server sends none.

    A counter would not do, because Flower builds the client anew for every message.
    """
    if ROUND_KEY in config:
        return int(str(config[ROUND_KEY]))
    return sum(crc32(array.tobytes()) for array in w)
