"""An order of the rows that depends on their contents alone.

With rows in this order and stable sorts everywhere, no result depends on who replied first.
"""

from itertools import groupby
from operator import itemgetter

import numpy as np

from fedro_flwr.aggregators.engine.source import Source


def canonical_groups(source: Source) -> list[list[int]]:
    """The rows sorted by their bytes, with identical rows in one group.

    Most rows are told apart within the first window. Only the rest are read on, and those of
    colluders to the end.
    """
    groups = [list(range(source.n))]
    while tied := sorted(i for group in groups if len(group) > 1 for i in group):
        for window in (source if len(tied) == source.n else source.take(tied)).windows():
            values = dict(zip(tied, window, strict=False))
            groups = [part for group in groups for part in _split(group, values)]
            if 2 * sum(len(group) for group in groups if len(group) > 1) <= len(tied):
                break  # Starting again with half the rows costs less than going on.
        else:
            break
    return groups


def _split(group: list[int], values: dict[int, np.ndarray]) -> list[list[int]]:
    if len(group) == 1:
        return [group]
    keyed = sorted((values[i].tobytes(), i) for i in group)
    return [[i for _, i in equal] for _, equal in groupby(keyed, itemgetter(0))]
