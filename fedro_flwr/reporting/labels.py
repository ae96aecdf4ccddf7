"""How settings are spelt and ordered in tables and figures."""

from collections.abc import Mapping
from typing import Any

FHAT = "f̂"
PARTS = ("strategy", "attack")  # The settings whose values are names that a user may change.
UNSET = "default"  # The value shown for an option of a user's part that a run did not set.
NOT_TAKEN = ""  # The value shown for an option that a run's part does not have.

_SYMBOLS = {"fhat": FHAT, "alpha": "α", "strategy": "rule"}
_FIRST, _LAST = (None, NOT_TAKEN, UNSET, "none", "mean"), ("auto",)


def symbol(key: str) -> str:
    return _SYMBOLS.get(key, key)


def label(key: str, value: str) -> str:
    """A label such as `α = 0.1`. A rule or an attack is labelled by its name alone."""
    return value if key in PARTS or value == NOT_TAKEN else f"{symbol(key)} = {value}"


def describe(settings: Mapping[str, str]) -> str:
    return ", ".join(f"{symbol(key)} = {value}" for key, value in settings.items() if value)


def rank(value: Any) -> tuple[int, float, str]:
    """A key that sorts baselines first, then numbers, then names, with `opt_alie` by `alie`."""
    if isinstance(value, int | float):
        return 1, value, ""
    name = f"{value[4:]} opt" if str(value).startswith("opt_") else str(value)
    return (0 if value in _FIRST else 3 if value in _LAST else 2), 0, name
