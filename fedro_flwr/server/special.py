"""The arrays that must not go to the rule together with the weights."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any

import numpy as np

from fedro_flwr._util.resident import values_at
from fedro_flwr.aggregators.engine.cpu import flat_slice
from fedro_flwr.errors import UsageError
from fedro_flwr.server.model import Arrays, Received, ServerModel

_STATISTIC = re.compile(r"(running|moving)_(mean|var|variance)\b")
_WINDOW = 2**16  # The number of values that are compared at a time.


def statistics(model: ServerModel) -> list[str]:
    """The running means and variances of normalisation layers.

    They are in the units of the data, so they can swamp every distance. Where arrays have no names,
    they are the last two of at least two vectors of one length before torch's counter of batches,
    or else of four, as in Keras, whose last is a variance.
    """
    found = {name for name in model.floats if _STATISTIC.search(name)}
    if not found and all(name.isdecimal() for name in model.arrays):
        for run, counted in _runs_of_vectors(model.arrays):
            last = model.arrays[run[-1]]
            if len(run) >= (2 if counted else 4) and last.min() >= 0 and last.any():
                found.update(run[-2:])
    return [name for name in model.floats if name in found]


def _runs_of_vectors(arrays: Arrays) -> Iterator[tuple[list[str], bool]]:
    """Consecutive vectors of one length, and whether a single number follows them."""
    run: list[str] = []
    for name, x in arrays.items():
        is_vector = x.ndim == 1 and x.dtype.kind == "f" and x.size > 0
        if run and not (is_vector and x.size == arrays[run[0]].size):
            yield run, x.size == 1 and (x.ndim == 0 or x.dtype.kind != "f")
            run = []
        if is_vector:
            run.append(name)
    if run:
        yield run, False


def entries(apart: Any) -> tuple[str | int, ...]:
    """A strategy's argument `apart`, checked."""
    given = [apart] if isinstance(apart, str | Integral) else list(apart or ())
    for entry in given:
        if isinstance(entry, bool) or not isinstance(entry, str | Integral):
            raise UsageError(f"apart takes the names, patterns or indices of arrays, not {entry!r}")
    return tuple(entry if isinstance(entry, str) else int(entry) for entry in given)


def chosen(model: ServerModel, apart: Sequence[str | int]) -> list[str]:
    """The arrays that the operator has named, by name, pattern or index."""
    names, found = list(model.arrays), set[str]()
    for entry in apart:
        if isinstance(entry, int):
            matches = [names[entry]] if -len(names) <= entry < len(names) else []
        else:
            matches = [name for name in names if name == entry or fnmatchcase(name, entry)]
        if not matches:
            unnamed = all(name.isdecimal() for name in names)
            hint = "these have no names, so give indices" if unnamed else f"one is {names[-1]!r}"
            raise UsageError(f"apart={entry!r} matches none of the {len(names)} arrays; {hint}")
        found.update(matches)
    return [name for name in model.floats if name in found]


def unchanged(model: ServerModel, replies: Sequence[Received]) -> dict[str, int]:
    """The arrays that most replies leave as they are, each with the number of those replies.

    They are frozen layers, masks and tables, or parts of the model that only a few sites train.
    """
    # The probe avoids the first value, since the weight of an image's corner never trains.
    probes = {name: int(0.618 * model.arrays[name].size) for name in model.floats}
    probed = zip(*(values_at(each, probes) for each in (model.arrays, *replies)), strict=True)
    found = {}
    for name, (own, *values) in zip(probes, probed, strict=True):
        likely = [reply for reply, value in zip(replies, values, strict=True) if value == own]
        if 2 * len(likely) > len(replies):
            found[name] = sum(equal(reply[name], model.arrays[name]) for reply in likely)
    return {name: same for name, same in found.items() if 2 * same > len(replies)}


def equal(x: np.ndarray, w: np.ndarray) -> bool:
    return all(
        np.array_equal(flat_slice(x, at, _WINDOW), flat_slice(w, at, _WINDOW))
        for at in range(0, w.size, _WINDOW)
    )
