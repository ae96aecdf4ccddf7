"""Who holds which training examples: the server a few, and the clients the rest."""

from dataclasses import replace
from statistics import median_low
from typing import NamedTuple

import numpy as np

from fedro_flwr._util.draws import generator
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Settings
from fedro_flwr.settings.experiment import UNUSUAL
from fedro_flwr.tasks import partition, partitioners
from fedro_flwr.tasks.loading import Owners
from fedro_flwr.tasks.needs import Needs


class Federation(NamedTuple):
    validation: np.ndarray  # The server's rows.
    shards: list[np.ndarray]  # Each client's rows. The Byzantine clients come last.
    names: list[str]
    test_owners: np.ndarray | None = None  # Each test example's client, for natural clients.


def deal(strata: np.ndarray, owners: Owners | None, s: Settings, needs: Needs) -> Federation:
    if s.added_attackers:
        return _with_copies(deal(strata, owners, replace(s, n=s.n - s.f, f=0), needs), s)
    natural = owners if s.partition == "natural" else None
    validation = _draw_validation(strata, natural, s, needs)
    held_out = validation if needs.held_out else validation[:0]
    pool, names = np.delete(np.arange(len(strata)), held_out), [*map(str, range(s.n))]
    if s.partition == "validation":
        return Federation(validation, [held_out] * s.n, names)
    if natural:
        order = _byzantine_last(s)
        places = order.argsort()
        shards = partition.by_owner(places[natural.train[pool]], s.n)
        names = [natural.names[k] for k in order]
        return Federation(validation, [pool[each] for each in shards], names, places[natural.test])
    if s.partitioner.custom:
        _check_enough(len(pool), s)
        columns = {"label": strata[pool]} | ({"client": owners.train[pool]} if owners else {})
        shards = partitioners.split(columns, s)
    elif s.lone_class is not None:
        shards = _split_with_lone_class(strata[pool], s)
    else:
        shards = _split(strata[pool], _sizes(len(pool), s), s)
    shards[: s.copies] = [shards[0]] * s.copies
    return Federation(validation, [pool[each] for each in shards], names)


def _with_copies(honest: Federation, s: Settings) -> Federation:
    """Add Byzantine clients whose examples the honest clients hold too."""
    held, size = np.unique(np.concatenate(honest.shards)), median_low(map(len, honest.shards))
    added = range(s.n - s.f, s.n)
    copies = [generator(s.seed, "copies", 0, k).choice(held, size, replace=False) for k in added]
    names = [f"attacker {k}" if s.partition == "natural" else str(k) for k in added]
    return honest._replace(shards=honest.shards + copies, names=honest.names + names)


def _byzantine_last(s: Settings) -> np.ndarray:
    """Order the clients, with the Byzantine ones last. A larger f only adds to that set."""
    drawn = generator(s.seed, "byzantine").permutation(s.n)
    return np.append(np.sort(drawn[: s.n - s.f]), drawn[s.n - s.f :])


def _draw_validation(
    strata: np.ndarray, natural: Owners | None, s: Settings, needs: Needs
) -> np.ndarray:
    if needs.validation == "none":
        return np.array([], int)
    allowed = strata < (s.validation_classes or np.inf)
    if natural:  # Each client keeps at least one example.
        allowed &= partition.occurrence(natural.train) > 0
    if needs.held_out and s.validation_size > allowed.sum():
        raise UsageError(f"validation_size can be at most {allowed.sum()} with this data")
    shuffled = generator(s.seed, "validation").permutation(np.flatnonzero(allowed))
    if needs.validation == "by_class":  # The classes take turns.
        shuffled = shuffled[partition.occurrence(strata[shuffled]).argsort(kind="stable")]
    return shuffled[: s.validation_size]


def _check_enough(count: int, s: Settings) -> None:
    if count < s.n:
        raise UsageError(f"n={s.n} clients cannot share {count} training examples")


def _sizes(available: int, s: Settings) -> np.ndarray:
    _check_enough(count := min(available, s.examples or available), s)
    if s.sizes == "lognormal":
        return partition.lognormal_sizes(count, s.n, generator(s.seed, "sizes"))
    if s.sizes == "falling":
        return partition.falling_sizes(count, s.n)
    if s.sizes == "giant":
        return partition.giant_sizes(count, s.n)
    return partition.equal_sizes(count, s.n)


def _split_with_lone_class(strata: np.ndarray, s: Settings) -> list[np.ndarray]:
    """Split so that the lone class is half of client 1's examples, and no other client has it."""
    is_lone, holder = strata == s.lone_class, min(UNUSUAL, s.n - 1)
    lone, rest = np.flatnonzero(is_lone), np.flatnonzero(~is_lone)
    if not len(lone):
        raise UsageError(
            f"lone_class={s.lone_class} has no examples; the last class is {strata.max()}"
        )
    sizes = _sizes(len(rest), s)
    own = generator(s.seed, "lone class").permutation(lone)[: max(1, sizes[holder] // 2)]
    sizes[holder] -= len(own)
    shards = [rest[each] for each in _split(strata[rest], sizes, s)]
    shards[holder] = np.append(shards[holder], own)
    return shards


def _split(strata: np.ndarray, sizes: np.ndarray, s: Settings) -> list[np.ndarray]:
    rng = generator(s.seed, "partition")
    if s.partition == "iid":
        return partition.iid(len(strata), sizes, rng)
    if s.partition == "sorted":
        return partition.by_label(strata, sizes, rng)
    if s.partition == "dirichlet_in_turns":
        return partition.dirichlet_in_turns(strata, sizes, s.alpha, rng)
    return partition.dirichlet(strata, sizes, s.alpha, rng)
