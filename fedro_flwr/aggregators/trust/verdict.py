"""From a round's angles to each client's penalty for its conduct."""

from typing import NamedTuple

import numpy as np

from fedro_flwr.aggregators.source import ModelSketch, Sketch
from fedro_flwr.aggregators.trust import ballot, conduct
from fedro_flwr.aggregators.trust.memory import (
    LEAST_PENALTY,
    MOST_PENALTY,
    NEWCOMER,
    Clients,
    Memory,
    votes,
)

BLAME, MOST_BLAME = 1.5, 2.0  # for each unit of excess over 1, and in one round
CREDIT = 0.12  # that one round can take off, so a newcomer needs a dozen for half a vote
UNHEARD = 0.65  # of an excess counts against a client that has no say
RETRIAL = 15  # rounds, after which such a client's past is forgotten, and half of its standings


class Verdict(NamedTuple):
    clients: Clients
    typical: np.ndarray
    agreement: np.ndarray
    course: np.ndarray  # each client's usual cosine with it
    excess: np.ndarray  # how far each stands out, where 1 is the most that is tolerated


def judge(
    known: Memory,
    clients: Clients,
    sketches: tuple[Sketch, ModelSketch],
    sizes: np.ndarray,
    heard: np.ndarray,
    without: str | None = None,
) -> Verdict:
    """No angle is judged before the model has moved, nor without a majority that has a say."""
    (updates, w), neutral = sketches, np.zeros(len(sizes))
    say = ballot.says(votes(clients.penalties), np.ones(len(sizes)))
    outvoted = 2 * np.count_nonzero(say) <= len(say)
    if len(say) < 3 or outvoted or np.isnan(known.anchor).any():
        # Or those without a say would stay so for good.
        blame = np.where(heard, -CREDIT * (say == 0) * (len(say) > 2), MOST_BLAME)
        return Verdict(_blamed(clients, blame), known.typical, neutral, neutral, neutral)

    angles = conduct.angles(updates, w, w.projection - known.anchor, clients)
    angles.cosines[~heard] = np.nan
    clients, typical = conduct.noted(clients, known.typical, angles)
    excesses = conduct.excesses(clients.standings, typical, sizes, w.size)
    excess = np.max([each for kind, each in excesses.items() if kind != without], axis=0)

    # The model moves away from a client that has no say, which makes an honest one look stubborn.
    excess *= UNHEARD + (1 - UNHEARD) * say
    retried = (say == 0) & (clients.rounds % RETRIAL == 0)
    clients = clients.forgetting(retried)
    clients.standings[retried] /= 2
    # What exceeds a newcomer's penalty wears off fast, since a new id would shed it at once.
    credit = np.maximum(CREDIT, (clients.penalties[:, 1] - NEWCOMER) / 2)
    blame = (BLAME * (excess - 1)).clip(-credit, MOST_BLAME)
    clients = _blamed(clients, np.where(heard, blame, MOST_BLAME))

    if without == "agreement":
        return Verdict(clients, np.array(typical), neutral, neutral, excess)
    agreement = conduct.agreement(clients.standings, typical) * clarity(w.size)
    course = (typical.course + clients.standings[:, 0]) * clarity(w.size)
    return Verdict(clients, np.array(typical), agreement, course, excess)


def clarity(d: int) -> float:
    """How much an angle says in d dimensions: nothing in 9, and nine tenths in 900."""
    return max(0, 1 - 3 * d**-0.5)


def _blamed(clients: Clients, blame: np.ndarray) -> Clients:
    penalties = clients.penalties + blame[:, None] * [0, 1]
    return clients._replace(penalties=penalties.clip(LEAST_PENALTY, MOST_PENALTY))
