"""Ways to deal a data set's examples to clients, in shards of given sizes."""

import numpy as np


def strata(y: np.ndarray, quantities: bool) -> np.ndarray:
    """Return a class to partition by: each example's commonest label, or its target's decile."""
    rows = y.reshape(len(y), -1)
    if quantities:
        return np.searchsorted(np.sort(rows[:, 0]), rows[:, 0]) * 10 // len(y)
    if y.ndim == 1:
        return y
    return np.array([np.bincount(row[row >= 0], minlength=1).argmax() for row in rows])


def equal_sizes(count: int, n: int) -> np.ndarray:
    """Return equal sizes. Any remainder goes unused."""
    return np.full(n, count // n)


def lognormal_sizes(count: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """Draw sizes with σ = 1: the largest sixth have over 7 times as much as the smallest sixth."""
    return _in_proportion(count, rng.lognormal(size=n))


def falling_sizes(count: int, n: int) -> np.ndarray:
    """Return sizes that fall in equal ratios, from 20 parts to 1."""
    return _in_proportion(count, _with_second_at_the_end(np.geomspace(20, 1, n)))


def giant_sizes(count: int, n: int) -> np.ndarray:
    """One client has six sevenths of the examples. The others' sizes fall from 4 to 1."""
    others = np.linspace(4, 1, n - 1)
    return _in_proportion(count, _with_second_at_the_end(np.append(6 * others.sum() or 1, others)))


def _with_second_at_the_end(shares: np.ndarray) -> np.ndarray:
    """Move the second share to the end, so that a single Byzantine client is the second largest."""
    return np.concatenate([shares[:1], shares[2:], shares[1:2]])


def _in_proportion(count: int, shares: np.ndarray) -> np.ndarray:
    return 1 + (shares / shares.sum() * (count - len(shares))).astype(int)


def iid(count: int, sizes: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    return _cut(rng.permutation(count), sizes)


def by_label(labels: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Sort the examples by label, and deal consecutive stretches of them in a random order."""
    used, turns = rng.permutation(len(labels))[: sizes.sum()], rng.permutation(len(sizes))
    stretches = _cut(used[labels[used].argsort(kind="stable")], sizes[turns])
    return [stretches[k] for k in turns.argsort()]


def by_owner(owners: np.ndarray, n: int) -> list[np.ndarray]:
    return _cut(owners.argsort(kind="stable"), np.bincount(owners, minlength=n))


def dirichlet(
    labels: np.ndarray, sizes: np.ndarray, alpha: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Deal the examples so that each client's shares of the classes follow Dirichlet(α).

    The distribution is symmetric, so a client's largest share may go to whichever class is least
    used so far. That keeps its skew, and still uses each example once. Where the classes are
    unequally common, each share is weighted by its class's frequency.
    """
    supply = np.bincount(labels)
    classes = rng.permutation(np.flatnonzero(supply))
    frequencies = supply[classes] / len(labels)
    draws = np.sort(_log_shares(alpha, (len(sizes), len(classes)), rng))
    # With fewer clients than classes, a share can be more than its whole class. No partition is
    # that skewed, so examples then repeat. A lone client has nobody to differ from.
    largest = _normalised(draws)[:, -1]
    repeats = len(sizes) > 1 and np.median(sizes) * largest.max() > sizes.sum() / len(classes)
    left = np.ceil(frequencies * sizes.sum()).astype(int).clip(max=supply[classes])

    counts = np.zeros(draws.shape, int)
    # The most skewed clients choose while the classes are full, and the largest take what is left.
    for k in np.lexsort([rng.random(len(sizes)), -largest, sizes]):
        ranks = (left / frequencies).argsort(kind="stable").argsort()
        log_shares = draws[k, ranks] + np.log(frequencies)
        counts[k] = _filled(sizes[k], log_shares, sizes[k] if repeats else left, rng)
        left -= counts[k]
    wanted = np.tile(classes, len(sizes)).repeat(counts.ravel())
    return [*map(rng.permutation, _cut(_examples_of(wanted, labels, rng), sizes))]


def _filled(
    size: int, log_shares: np.ndarray, room: np.ndarray | int, rng: np.random.Generator
) -> np.ndarray:
    """Count out `size` examples in these shares, rounded at random, within each class's `room`."""
    counts = np.zeros(len(log_shares), int)
    while lacking := size - counts.sum():
        shares = _normalised(np.where(counts < room, log_shares, -np.inf)).cumsum()
        ends = (lacking * (shares / shares[-1]) + rng.random()).astype(int).clip(max=lacking)
        counts = np.minimum(room, counts + np.diff(ends, prepend=0))
    return counts


def dirichlet_in_turns(
    labels: np.ndarray, sizes: np.ndarray, alpha: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """The partition of runs stored before format 4, which is milder than its α says.

    The clients take turns to draw one example each, without replacement, and large ones more
    often. When a class runs out, their shares are renormalised over the rest.
    """
    left, n = np.bincount(labels), len(sizes)
    log_shares = _log_shares(alpha, (n, len(left)), rng)
    clients = np.repeat(np.arange(n), sizes)
    clients = clients[((occurrence(clients) + 0.5) / sizes[clients]).argsort(kind="stable")]
    tickets, classes = rng.random(len(clients)), np.empty_like(clients)

    done = 0
    while done < len(clients):  # Each pass draws until a class runs out.
        available = np.flatnonzero(left)
        drawn = available[_draw(log_shares[:, available], clients[done:], tickets[done:])]
        last_of_class = np.flatnonzero(occurrence(drawn) == left[drawn] - 1)
        drawn = drawn[: last_of_class[0] + 1] if len(last_of_class) else drawn
        classes[done : done + len(drawn)] = drawn
        left -= np.bincount(drawn, minlength=len(left))
        done += len(drawn)

    chosen = _examples_of(classes, labels, rng)
    return [chosen[turns] for turns in by_owner(clients, n)]


def _log_shares(alpha: float, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Draw unnormalised rows of Dirichlet(α), as logarithms so that they survive α = 0.001."""
    # Gamma(α) = Gamma(α + 1) U^(1/α).
    return np.log(rng.gamma(alpha + 1, size=shape)) - rng.exponential(size=shape) / alpha


def _normalised(log_shares: np.ndarray) -> np.ndarray:
    shares = np.exp(log_shares - log_shares.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def _examples_of(classes: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a random example for each of `classes`. None repeats before its class has run out."""
    shuffled = rng.permutation(len(labels))
    by_class = shuffled[labels[shuffled].argsort(kind="stable")]
    places = occurrence(classes) % np.bincount(labels)[classes]
    return by_class[np.searchsorted(labels[by_class], classes) + places]


def _cut(indices: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    return np.split(indices, sizes.cumsum())[:-1]


def _draw(log_shares: np.ndarray, clients: np.ndarray, tickets: np.ndarray) -> np.ndarray:
    """Turn each uniform ticket into a column, drawn from its client's row of shares."""
    cumulative = np.exp(log_shares - log_shares.max(axis=1, keepdims=True)).cumsum(axis=1)
    # Row k is moved to [k, k + 1], so that one search serves all the clients.
    edges = cumulative / cumulative[:, -1:] + np.arange(len(cumulative))[:, None]
    columns = log_shares.shape[1]
    found = np.searchsorted(edges.ravel(), clients + tickets, side="right") - clients * columns
    return found.clip(max=columns - 1)


def occurrence(values: np.ndarray) -> np.ndarray:
    """Count, for each value, how many equal values come before it."""
    order = values.argsort(kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts
