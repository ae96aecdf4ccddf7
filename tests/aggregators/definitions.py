"""Every rule and step as its paper states it, on an (n, d) float64 array.

Lengths go through `hypot`, so that none overflows. Ties go to the earlier row.
"""

from itertools import combinations

import numpy as np

from fedro_flwr._util.draws import generator


def norm(x):
    return np.hypot.reduce(x, axis=-1, initial=0)


def nearest(x, point, count):
    return np.sort(norm(x - point).argsort(kind="stable")[:count])


def shortened(x, limit):
    return np.array([row if norm(row) <= limit else row / norm(row) * limit for row in x])


def krum_ranking(x, fhat):
    scores = [norm(np.sort(norm(x - row))[: len(x) - fhat]) for row in x]
    return np.argsort(scores, kind="stable")


# Rules.


def mean(x, fhat):
    return x.mean(axis=0)


def cwtm(x, fhat):
    return np.sort(x, axis=0)[fhat : len(x) - fhat].mean(axis=0)


def cwmed(x, fhat):
    return np.median(x, axis=0)


def krum(x, fhat):
    return x[krum_ranking(x, fhat)[0]]


def multi_krum(x, fhat):
    return x[krum_ranking(x, fhat)[: len(x) - fhat]].mean(axis=0)


def bulyan(x, fhat):
    left, picked = x, []
    while len(picked) < len(x) - 2 * fhat:
        winner = krum_ranking(left, fhat)[0]
        picked.append(left[winner])
        left = np.delete(left, winner, axis=0)
    picked = np.sort(picked, axis=0)
    order = np.abs(picked - np.median(picked, axis=0)).argsort(axis=0, kind="stable")
    return np.take_along_axis(picked, order[: len(x) - 4 * fhat], axis=0).mean(axis=0)


def gm(x, fhat):
    """A row that outweighs the pull of the others, or else the limit of Weiszfeld's iteration."""
    optimal = []
    for row in np.unique(x, axis=0):
        others = (x - row)[norm(x - row) > 0]
        if norm((others / norm(others)[:, None]).sum(axis=0)) <= len(x) - len(others) + 1e-9:
            optimal.append(row)
    if optimal:
        return np.mean(optimal, axis=0)
    z = x[nearest(x, np.median(x, axis=0), len(x) // 2 + 1)].mean(axis=0)
    for _ in range(5000):
        distances = np.maximum(norm(x - z), 1e-310)
        step = np.average(x - z, axis=0, weights=distances.min() / distances)
        z = z + step
        if norm(step) < 1e-10 * np.median(distances):
            break
    return z


def centered_clipping(x, fhat, v=0, tau=None, iterations=3):
    for _ in range(iterations):
        v = v + shortened(x - v, tau or np.sort(norm(x - v))[-fhat - 1]).mean(axis=0)
    return v


def caf(x, fhat):
    c, least, best = np.ones(len(x)), np.inf, x.mean(axis=0)
    n = len(x)
    while c.sum() > n - 2 * fhat:
        mu = np.average(x, axis=0, weights=c)
        _, deviations, axes = np.linalg.svd(np.sqrt(c / c.sum())[:, None] * (x - mu), False)
        if deviations[0] < least:
            least, best = deviations[0], mu
        along = (x - mu) @ axes[0]
        if not along.any():
            break
        c = c * (1 - (along / np.abs(along).max()) ** 2)
        x, c = x[c > 1e-12], c[c > 1e-12]
    return best


def meamed(x, fhat):
    x = np.sort(x, axis=0)
    order = np.abs(x - np.median(x, axis=0)).argsort(axis=0, kind="stable")
    return np.take_along_axis(x, order[: len(x) - fhat], axis=0).mean(axis=0)


def mda(x, fhat):
    distances = norm(x[:, None] - x)
    subsets = map(list, combinations(range(len(x)), len(x) - fhat))
    return x[min(subsets, key=lambda s: float(f"{distances[np.ix_(s, s)].max():.11g}"))].mean(0)


def smea(x, fhat):
    subsets = map(list, combinations(range(len(x)), len(x) - fhat))
    return x[min(subsets, key=lambda s: np.linalg.norm(x[s] - x[s].mean(axis=0), 2))].mean(axis=0)


# Defences against backdoors. Each gets the updates, the model w, and the clients' weights p.


def unit_vectors(x):
    return x / np.where(norm(x) > 0, norm(x), 1)[..., None]


def within(scores, deviations):
    scores = scores / (np.abs(scores).max() or 1)
    return np.abs(scores - np.median(scores)) <= deviations * scores.std() + 1e-12


def large_values(x, count):
    """A mask of each row's `count` largest values, and of any that tie with them."""
    return np.abs(x) >= np.partition(np.abs(x), -count)[:, [-count]]


def hdbscan(distances):
    from sklearn.cluster import HDBSCAN

    if len(distances) == 1:
        return np.array([True])
    least = len(distances) // 2 + 1
    clustering = HDBSCAN(least, 1, metric="precomputed", allow_single_cluster=True, copy=True)
    return clustering.fit_predict(distances) == 0


def flame(x, fhat, w=0.0, p=None, noise=0.0):
    models = unit_vectors(w + x).astype(float)
    kept = hdbscan((1 - models @ models.T).clip(0) * (1 - np.eye(len(x))))
    limit = np.median(norm(x))
    mean = np.average(shortened(x, limit)[kept], 0, None if p is None else p[kept])
    return mean + np.random.default_rng(0).normal(0, noise * limit, len(mean)) if noise else mean


def foolsgold(x, fhat, w=0.0, p=None, earlier=0.0):
    sums = unit_vectors(earlier + x)
    c = sums @ sums.T * (1 - np.eye(len(x)))
    m = c.max(axis=1)
    for i, j in np.argwhere(m[:, None] < m):
        c[i, j] *= m[i] / m[j]
    a = (1 - c.max(axis=1)).clip(0, 1)
    a /= a.max()
    a[a == 1] = 0.99
    with np.errstate(divide="ignore"):
        weights = (np.log(a / (1 - a)) + 0.5).clip(0, 1)
    return np.average(x, 0, weights if p is None else weights * p)


def alignins(x, fhat, w=0.0, p=None):
    cosines = unit_vectors(x) @ unit_vectors(w + np.zeros_like(x[0]))
    large = large_values(x, max(1, int(0.3 * x.shape[1])))
    agrees = np.sign(x) == np.sign(np.sign(x).sum(axis=0))
    kept = within(cosines, 1) & within((agrees & large).sum(axis=1) / large.sum(axis=1), 1)
    if not kept.any():
        return np.zeros_like(x[0])
    limit = np.quantile(norm(x[kept]), 0.5, method="lower")
    return np.average(shortened(x[kept], limit), 0, None if p is None else p[kept])


def lasa(x, fhat, w=0.0, p=None, layers=(slice(None),)):
    sparse = x * large_values(x, x.shape[1] - int(0.3 * x.shape[1]))
    clipped, result = shortened(x, np.median(norm(x))), []
    for layer in layers:
        signs = np.sign(sparse[:, layer])
        balances = signs.sum(axis=1, dtype=float) / np.abs(signs).sum(axis=1).clip(1)
        kept = within(norm(sparse[:, layer]), 2) & within(balances, 1)
        kept |= not kept.any()
        result.append(np.average(clipped[kept, layer], 0, None if p is None else p[kept]))
    return np.concatenate(result)


def rlr(x, fhat, w=0.0, p=None):
    mean = np.average(x, 0, p)
    return np.where(np.abs(np.sign(x).sum(axis=0)) < fhat + 1, -mean, mean)


# Steps.


def nnm(x, fhat):
    return np.array([x[nearest(x, row, len(x) - fhat)].mean(axis=0) for row in x])


def clip(x, fhat, max_norm=2.0):
    return shortened(x, max_norm)


def arc(x, fhat):
    return shortened(x, np.sort(norm(x))[-(2 * fhat * (len(x) - fhat) // len(x)) - 1])


def bucketing(x, fhat, bucket_size=2):
    bucket = generator(0, "rule").permutation(len(x)) // bucket_size
    return np.array([x[bucket == b].mean(axis=0) for b in np.unique(bucket)])
