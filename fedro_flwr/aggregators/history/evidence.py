"""What a round's updates show of their senders, and how much doubt that casts on each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedro_flwr.aggregators.engine.cpu import array_source
from fedro_flwr.aggregators.engine.kernels.small import lengths
from fedro_flwr.aggregators.engine.source import ModelSketch, Sketch
from fedro_flwr.aggregators.history.table import HORIZON, KINDS, History, Sites, folded
from fedro_flwr.aggregators.rows import shrinkage

QUICK, SLOW = 0.25, 0.1  # The rates of running averages.
JUMP = 20  # An update this many times longer or shorter than before restarts the site's averages.
WIDE, NARROW = 0.45, 0.15  # The cosines that are tolerated of a single site.
IN_A_BLOC = 0.055  # The cosine that is tolerated where several sites show the evidence together.
SPREAD = 2  # A tolerance is at least this many median deviations among the sites.
BLOC = 3  # The fewest sites that make a bloc. A bloc also needs a sixth of all sites.
ALONE = {"conflict": WIDE, "reversal": WIDE, "agreement": NARROW, "climbing": NARROW, "peaks": WIDE}
TOGETHER = "stubbornness", "weights", "lag", "spikes"


class Observed(NamedTuple):
    """What a round has shown. Each array has an entry for each site of the round."""

    history: History  # The history as the round began.
    size: int  # How many of the model's values the rule sees.
    sites: Sites  # The sites' rows, updated with this round.
    lengths: np.ndarray  # The updates' lengths, as multiples of the typical length.
    points: np.ndarray  # The projected updates, in typical lengths and cut to a length of 1.
    with_others: np.ndarray  # Each point's cosine with the sum of the others, weighted by say.


@np.errstate(all="ignore")
def observe(history: History, ids: Sequence[str], updates: Sketch, w: ModelSketch) -> Observed:
    step, history = lengths(w.projection[None] - history.model)[0], history.at(w)
    sites = history.of(ids)
    own, ways = updates.lengths, directions(updates.projections)
    relative = np.nan_to_num(own / typical(own), posinf=np.inf)
    points = ways * relative.clip(max=1)[:, None]
    weighted = points * sites.says[:, None]
    with_others = cosines(ways, weighted.sum(axis=0) - weighted)

    # A site's past is of no use once its updates have another scale, or it has been mended.
    course, usual = history.model - history.anchor, directions(sites.updates)
    with_course, with_usual = cosines(ways, course), cosines(ways, usual)
    mended = (with_usual < 0) & (with_course > NARROW) & (cosines(usual, course) < -NARROW)
    goes_on = (sites.rounds > 0) & (abs(np.log(own / sites.longest)) < np.log(JUMP)) & ~mended
    longest = np.fmax(own, goes_on * sites.longest * (own / sites.longest) ** (1 / HORIZON))
    # An honest site's updates shrink once it has been heard, and all shrink as the model settles.
    asking = np.nan_to_num(own / longest)
    insistence = np.sqrt(asking * np.median(asking) * sites.heard)
    # A longer update in the usual direction is only more work, so that part of a change is ignored.
    change, moved = updates.projections - sites.updates, w.projection - sites.models
    response = change - usual * np.einsum("ij,ij->i", change, usual).clip(0)[:, None]
    peakedness = np.nan_to_num(updates.peaks / own).clip(max=1)
    shown = {
        "conflict": -with_others * insistence,
        "reversal": goes_on * (-with_usual).clip(0),
        # The agreement fades to 0 as the model comes to rest.
        "agreement": -with_course * np.fmin(1, len(own) * step / typical(own)),
        "climbing": goes_on * cosines(directions(response), moved),
        "stubbornness": goes_on * cosines(directions(change), moved),
        "weights": -np.nan_to_num(updates.along_w / own / w.length).clip(-1, 1),
        "peaks": np.nan_to_num(peakedness / typical(peakedness) / JUMP).clip(max=1),
    }
    rounds = goes_on * sites.rounds + 1
    slow = (1 / rounds).clip(SLOW, QUICK)
    rates = {"climbing": slow, "stubbornness": slow, "peaks": 1}
    news = [
        rates.get(kind, QUICK) * (shown[kind] - x)
        for kind, x in zip(KINDS, sites.evidence.T, strict=True)
    ]

    # What a site sends while it is doubted is slow to become what is usual for it.
    rate = (sites.says.clip(SLOW) / rounds.clip(max=HORIZON))[:, None]
    sites = sites._replace(
        rounds=rounds,
        longest=longest,
        updates=np.where(goes_on[:, None], sites.updates + rate * change, updates.projections),
        models=np.where(goes_on[:, None], sites.models + rate * moved, w.projection),
        lengths=own,
        sums=sites.sums + folded(np.where(own[:, None] < 1e30, updates.projections, 0)),
        evidence=sites.evidence + np.column_stack(news),
    )
    return Observed(history, w.size, sites, relative, points, with_others)


def doubts(sites: Sites, size: int) -> dict[str, np.ndarray]:
    """For a model of `size` values, each kind of evidence in multiples of what is tolerated."""
    middle, chance = np.median(sites.evidence, axis=0), size**-0.5
    alone = dict(zip(KINDS, (sites.evidence - middle.clip(0)).T, strict=True))
    offsets = sites.evidence - middle
    spreads = SPREAD * np.median(abs(offsets), axis=0)
    # Where the sites fall into camps, the model moves away from one, which then points back.
    camps = spreads[KINDS.index("agreement")].clip(NARROW, NARROW + WIDE)
    found = {k: alone[k] / max(x, chance) for k, x in (ALONE | {"agreement": camps}).items()}

    # An unusual honest site differs from the median too, so weaker evidence counts only in a bloc.
    members = max(BLOC, len(offsets) // (2 * BLOC))
    shared = np.minimum(offsets, np.sort(offsets, axis=0)[-members:][0])
    tolerances = spreads.clip(max(IN_A_BLOC, SPREAD * chance))
    together = dict(zip(KINDS, (shared / tolerances).T, strict=True))
    found |= {kind: together[kind] for kind in ("stubbornness", "weights")}
    found |= {"lag": together["agreement"] / SPREAD, "spikes": together["peaks"]}
    return {kind: doubt.clip(0) for kind, doubt in found.items()}


def typical(values: np.ndarray) -> float:
    """The lower median, which no minority can move beyond the values of the rest.

    Zeros are skipped while that guarantee holds, so that idle sites cannot stop the others.
    """
    return float(np.sort(values)[min(len(values), len(values) - 1 + (values == 0).sum()) // 2])


def directions(vectors: np.ndarray) -> np.ndarray:
    """Rows of length 1, or of zeros where a row has no direction."""
    vectors = np.atleast_2d(vectors).astype(float, copy=False)
    found = lengths(vectors)
    ways = vectors / found[:, None]
    ways[~((found > 0) & (found < np.inf))] = 0
    return ways


def cosines(ways: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The cosine of each unit row in `ways` with its row of `vectors`, or with the one vector."""
    return np.einsum("...i,...i", ways, directions(vectors))


def likeness(seen: Observed) -> np.ndarray:
    """For each site, how many sites, itself too, leave the mean its way, now or usually."""
    says, past = seen.sites.says, lengths(seen.sites.updates)
    usual = seen.sites.updates * shrinkage(past, typical(past))[:, None]
    points = seen.points, np.nan_to_num(usual)
    offsets = (directions(x - np.einsum("i,ij", says / says.sum(), x)) for x in points)
    alike = np.maximum(*map(_products, offsets)).clip(0)
    return np.einsum("ij,ij->i", alike, alike).clip(1)


def _products(rows: np.ndarray) -> np.ndarray:
    """`rows @ rows.T` without BLAS, whose threads stall for milliseconds on a busy machine."""
    return array_source(rows.astype(np.float32)).rough_gram(centre=len(rows))[:-1, :-1]
