"""How much is remembered of clients that are not in the round, so that new ids cannot fill it."""

from collections.abc import Sequence
from itertools import islice

MOST_ABSENT = 5_000


def remembered(earlier: Sequence[str], present: Sequence[str]) -> list[int]:
    """The places in `earlier`, which has the most recently seen first, of the absent to keep."""
    here = set(present)
    return [*islice((k for k, client in enumerate(earlier) if client not in here), MOST_ABSENT)]
