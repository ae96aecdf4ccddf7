"""Calling a user's metrics callback, so that neither a client nor a bug in it ends the run."""

from collections.abc import Callable, MutableMapping
from copy import copy
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from math import isfinite
from operator import getitem
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fedro_flwr.server.metrics import Configs, Metrics, Reports
from fedro_flwr.strategies.flower import layers
from fedro_flwr.strategies.log import log_error

Output = TypeVar("Output")
Sites: TypeAlias = list[tuple[Any, Metrics, Configs]]
Pool: TypeAlias = Callable[[Sites], Any]
"""A callback in a form for both APIs: it takes each site's examples, metrics and ConfigRecords."""


def summarise(reports: Reports, pool: Pool | None) -> Metrics:
    """What the callback makes of the sites' metrics, or else their means; and the medians.

    If the callback fails because a site lacks a value, it is called again without such sites.
    """
    if pool is None:
        return reports.with_medians(reports.means)
    sites = [*zip(reports.examples, reports.metrics, reports.configs, strict=True)]
    complete = [*compress(sites, reports.complete)]
    metrics = _call(pool, sites)
    given = (metrics or {}).items()
    numbers = {k: v for k, v in given if not isinstance(v, float) or isfinite(v)}
    if (metrics is None or len(numbers) < len(metrics)) and 0 < len(complete) < len(sites):
        metrics = (_call(pool, complete) or {}) | numbers or None
    return reports.with_medians(reports.means if metrics is None else metrics)


def _call(pool: Pool, sites: Sites) -> Metrics | None:
    try:
        return dict(pool(sites))
    except Exception as error:
        log_error("the metrics callback", error)
        return None


@np.errstate(invalid="ignore")  # A mask may hold infinities.
def through_inner(
    strategy: Any,
    name: str,
    reports: Reports,
    sent: MutableMapping[str, Any],
    aggregate: Callable[[Any], tuple[Output, Any]],
    pool_of: Callable[[Any], Pool | None],
) -> tuple[Output, Metrics]:
    """Let a wrapped strategy `aggregate` one reply, whose metrics are the medians in `sent`.

    The strategy calls its callback `name` in the middle of its update, and would miss the other
    sites. So a copy with a stand-in callback does the work, and the original gets what it learns.
    """
    originals, ours = [*layers(strategy)], {*sent}
    callback = next(filter(None, (getattr(each, name, None) for each in originals)), None)
    if (pool := pool_of(callback)) is None:
        output, theirs = aggregate(strategy)
        own = {k: v for k, v in (theirs or {}).items() if v != reports.medians.get(k)}
        return output, summarise(reports, None) | own

    def of_all_sites() -> Any:
        added = {key: sent[key] for key in sent.keys() - ours}
        metrics = summarise(replace(reports, metrics=[x | added for x in reports.metrics]), pool)
        return type(sent)(metrics)  # type: ignore[call-arg]

    twins = [*map(copy, originals)]
    for outer, inner in pairwise(twins):
        outer.strategy = inner
    for twin in (each for each in twins if getattr(each, name, None)):
        setattr(twin, name, _StandIn(callback, of_all_sites))
    before = [dict(vars(twin)) for twin in twins]
    output, theirs = aggregate(twins[0])
    for original, twin, old in zip(originals, twins, before, strict=True):
        vars(original).update({k: v for k, v in vars(twin).items() if v is not old.get(k, ...)})
    return output, reports.with_medians(dict(theirs or of_all_sites()))


@dataclass(frozen=True)
class _StandIn:
    callback: Any
    result: Callable[[], Any]

    def __call__(self, *one_reply: Any) -> Any:
        return self.result()

    def __reduce__(self) -> tuple[Any, ...]:
        return getitem, ([self.callback], 0)  # A pickled strategy gets its real callback.
