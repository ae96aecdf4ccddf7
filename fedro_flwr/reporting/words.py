"""How settings are spelt and ordered in tables and figures."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

FHAT = "f̂"
UNSET = "default"  # an option that a run did not set

_SYMBOLS = {"fhat": FHAT, "alpha": "α", "strategy": "rule"}
_FIRST, _LAST = (None, UNSET, "none", "mean"), ("auto",)


def symbol(key: str) -> str:
    return _SYMBOLS.get(key, key)


def show(value: Any) -> str:
    """A value as it would be typed. Different numbers never look alike."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def label(key: str, value: Any) -> str:
    """`α = 0.1`, but plain `krum`: a name speaks for itself."""
    return show(value) if key in ("strategy", "attack") else f"{symbol(key)} = {show(value)}"


def describe(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{symbol(key)} = {show(value)}" for key, value in settings.items())


def rank(values: Iterable[Any]) -> list[tuple[int, float, str]]:
    """Sorts baselines first, then numbers, then names, with `opt_alie` next to `alie`."""

    def place(value: Any) -> tuple[int, float, str]:
        if isinstance(value, int | float):
            return 1, value, ""
        name = f"{value[4:]} opt" if str(value).startswith("opt_") else str(value)
        return (0 if value in _FIRST else 3 if value in _LAST else 2), 0, name

    return [place(value) for value in values]


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """One line, with nothing that could steer a terminal or reorder the text around it."""
    line = " ".join(text.split())
    return "".join("?" if unicodedata.category(c).startswith("C") else c for c in line)
