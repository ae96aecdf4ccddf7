"""The error that commands show as one line, and helpers to word it."""

import math
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Integral, Real


class UsageError(ValueError):
    """Something that the user can put right. The message says how."""


class Unknown(UsageError):
    """A name that is not among the known ones."""

    name = ""


class Ambiguous(UsageError):
    """Several things to put right, each on a line of its own."""

    def __str__(self) -> str:
        heading, lines = self.args
        return "\n  ".join([f"{heading}:", *(" ".join(line.split()) for line in lines)])


class NeverTrained(UsageError):
    """A simulated rule had enough replies, but never changed the model."""

    metrics: Mapping[str, float | None] = {}  # The metrics of the untrained model.


class TrainingStopped(RuntimeError):
    """A server cannot train with the clients that it has. The message names the cause."""


def normalise(name: str) -> str:
    """A name's standard spelling, so that `Krum-NNM` and `krum_nnm` are one name."""
    return name.strip().lower().replace("-", "_")


def unknown(kind: str, name: str, known: Iterable[str]) -> Unknown:
    """An error that offers the nearest known name, or else all of them."""
    names = sorted(known)
    spellings = {normalise(each): each for each in names}
    if nearest := get_close_matches(normalise(name), spellings, n=1):
        error = Unknown(f"unknown {kind} {name!r}; did you mean {spellings[nearest[0]]!r}?")
    else:
        error = Unknown(f"unknown {kind} {name!r}; choose from: {', '.join(names) or 'none'}")
    error.name = name
    return error


def require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise UsageError(f"this needs the extra [{extra}]; in a clone: pip install '.[{extra}]'")


def whole(name: str, value: object, least: int = 0, most: int | None = None) -> int:
    """Return `value` if it is an integer of at least `least`, and at most `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if most is not None and int(value) > most:
        raise UsageError(f"{name} can be at most {most:,}, not {value}")
    return int(value)


def flag(name: str, value: object) -> bool:
    """Return `value` if it is a bool. A run config's "false" is text, and would count as true."""
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, not {value!r}")
    return value


def finite(name: str, value: object) -> float:
    """Return `value` if it is a finite number."""
    if not abs(number := _number(value)) < math.inf:
        raise UsageError(f"{name} must be a finite number, not {value!r}")
    return number


def positive(name: str, value: object) -> float:
    """Return `value` if it is a finite number above zero."""
    if not 0 < (number := _number(value)) < 1e308:
        raise UsageError(f"{name} must be a finite number above 0, not {value!r}")
    return number


def fraction(name: str, value: object) -> float:
    """Return `value` if it is a number in [0, 1)."""
    if not 0 <= (number := _number(value)) < 1:
        raise UsageError(f"{name} must be at least 0 and below 1, not {value!r}")
    return number


def share(name: str, value: object) -> float:
    """Return `value` if it is a number in [0, 1]."""
    if not 0 <= (number := _number(value)) <= 1:
        raise UsageError(f"{name} must be from 0 to 1, not {value!r}")
    return number


def _number(value: object) -> float:
    """Python's or NumPy's real number as a float, and anything else as NaN."""
    try:
        return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    except OverflowError:
        return math.nan
