"""How a defence did: whom it turned down, and how long a backdoor lasted."""

from collections.abc import Sequence

import numpy as np

from fedro_flwr.attacks.backdoor import SUCCESS
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.settings import NO_ATTACK, Settings
from fedro_flwr.settings.metrics import (
    BACKDOOR_ROUNDS,
    FALSE_POSITIVE_RATE,
    SUCCESS_AT_STOP,
    TRUE_POSITIVE_RATE,
)
from fedro_flwr.store.layout import Row

_ALIVE = 0.5  # A backdoor lasts while it succeeds at least so often.


def verdicts(s: Settings, record: RoundRecord, turned_down: set[str]) -> np.ndarray:
    """For honest and for attacking replies, how many were turned down and how many were judged.

    A Byzantine client that trains honestly for now is neither, since a rule may rightly remember.
    """
    counts, refused = [[0, 0], [0, 0]], turned_down | record.rejected.keys()
    attackers, attacking = 0 if s.attack == NO_ATTACK else s.f, s.attacks_in(record.round)
    for node in [*record.shares, *record.rejected] if record.shares else []:
        is_byzantine = int(node) % s.n >= s.n - attackers
        if attacking or not is_byzantine:
            counts[is_byzantine][0] += node in refused
            counts[is_byzantine][1] += 1
    return np.array(counts)


def detection_rates(counts: np.ndarray | None) -> dict[str, float | None]:
    if counts is None or not counts.any():
        return {}
    false, true = (refused / judged if judged else None for refused, judged in counts.tolist())
    return {TRUE_POSITIVE_RATE.name: true, FALSE_POSITIVE_RATE.name: false}


def lifespan(s: Settings, rows: Sequence[Row]) -> dict[str, float | None]:
    """The success as the attack stopped, and for how many more rounds it stayed alive."""
    stop = s.attack_stop
    if stop is None or stop >= len(rows) or rows[stop].get(SUCCESS.name) is None:
        return {}
    last = stop
    for t, row in enumerate(rows[stop:], stop):
        if (success := row[SUCCESS.name]) is not None:
            if success < _ALIVE:
                break
            last = t
    return {SUCCESS_AT_STOP.name: rows[stop][SUCCESS.name], BACKDOOR_ROUNDS.name: last - stop}
