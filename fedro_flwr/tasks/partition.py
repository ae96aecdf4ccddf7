"""Equal-sized shards of a data set. What does not divide evenly is left over."""

import numpy as np


def strata(y: np.ndarray, quantities: bool) -> np.ndarray:
    """What `dirichlet` takes for each example's class: its commonest label, or its tenth of the
    range of targets.
    """
    rows = y.reshape(len(y), -1)
    if quantities:
        return np.searchsorted(np.sort(rows[:, 0]), rows[:, 0]) * 10 // len(y)
    if y.ndim == 1:
        return y
    return np.array([np.bincount(row[row >= 0], minlength=1).argmax() for row in rows])


def iid(count: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """(n, count // n) indices, drawn uniformly."""
    return rng.permutation(count)[: count // n * n].reshape(n, -1)


def dirichlet(labels: np.ndarray, n: int, alpha: float, rng: np.random.Generator) -> np.ndarray:
    """(n, len(labels) // n) indices, with class shares drawn from Dirichlet(α).

    The clients take turns to draw one example each, without replacement. When a class runs out,
    their shares are renormalised over the rest.
    """
    left = np.bincount(labels)
    # Gamma(α) = Gamma(α + 1) U^(1/α). As logarithms, the shares survive α = 0.001.
    shape = n, len(left)
    log_shares = np.log(rng.gamma(alpha + 1, size=shape)) - rng.exponential(size=shape) / alpha
    clients = np.arange(len(labels) // n * n) % n
    tickets, classes = rng.random(len(clients)), np.empty_like(clients)

    done = 0
    while done < len(clients):  # each pass draws until a class runs out
        available = np.flatnonzero(left)
        drawn = available[_draw(log_shares[:, available], clients[done:], tickets[done:])]
        last_of_class = np.flatnonzero(occurrence(drawn) == left[drawn] - 1)
        drawn = drawn[: last_of_class[0] + 1] if len(last_of_class) else drawn
        classes[done : done + len(drawn)] = drawn
        left -= np.bincount(drawn, minlength=len(left))
        done += len(drawn)

    shuffled = rng.permutation(len(labels))
    by_class = shuffled[labels[shuffled].argsort(kind="stable")]
    chosen = by_class[np.searchsorted(labels[by_class], classes) + occurrence(classes)]
    return chosen.reshape(-1, n).T.copy()


def _draw(log_shares: np.ndarray, clients: np.ndarray, tickets: np.ndarray) -> np.ndarray:
    """For each uniform ticket, a column drawn from its client's row of shares."""
    cumulative = np.exp(log_shares - log_shares.max(axis=1, keepdims=True)).cumsum(axis=1)
    # Row k is moved to [k, k + 1], so that one search serves all the clients.
    edges = cumulative / cumulative[:, -1:] + np.arange(len(cumulative))[:, None]
    columns = log_shares.shape[1]
    found = np.searchsorted(edges.ravel(), clients + tickets, side="right") - clients * columns
    return found.clip(max=columns - 1)


def occurrence(values: np.ndarray) -> np.ndarray:
    """For each value, how many equal ones come before it."""
    order = values.argsort(kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts
