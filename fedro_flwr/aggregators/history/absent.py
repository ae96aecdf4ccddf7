"""Tables with a row for each client, in which those who are absent cannot fill the memory.

A table is a named tuple: the clients' ids, the most recently seen first, and then arrays.
"""

from itertools import islice
from typing import Any, TypeVar

import numpy as np

MOST_ABSENT = 5_000

Table = TypeVar("Table", bound=tuple[Any, ...])


def recalled(fresh: Table, known: Table) -> Table:
    """Overwrite the rows of `fresh` with those that `known` has for the same clients."""
    places = {client: k for k, client in enumerate(known[0])}
    returning = [k for k, client in enumerate(fresh[0]) if client in places]
    for target, column in zip(fresh[1:], known[1:], strict=True):
        target[returning] = column[[places[fresh[0][k]] for k in returning]]
    return fresh


def merged(present: Table, known: Table) -> Table:
    """A table of the present clients, and then of the absent ones that were seen last."""
    here = set(present[0])
    away = [*islice((k for k, client in enumerate(known[0]) if client not in here), MOST_ABSENT)]
    pairs = zip(present[1:], known[1:], strict=True)
    columns = (np.concatenate([new, old[away]], dtype=old.dtype) for new, old in pairs)
    make: Any = type(present)
    return make([*present[0], *(known[0][k] for k in away)], *columns)
