"""How settings are spelt and ordered in tables and figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

FHAT = "f̂"
UNSET = "default"  # an option of a user's part, in a run that did not set it
NOT_TAKEN = ""  # an option that a run's part does not have

_SYMBOLS = {"fhat": FHAT, "alpha": "α", "strategy": "rule"}
_FIRST, _LAST = (None, NOT_TAKEN, UNSET, "none", "mean"), ("auto",)


@dataclass(frozen=True)
class Naming:
    """What the user calls the rules and attacks, and which of them come first."""

    names: Mapping[str, str] = field(default_factory=dict)
    order: Sequence[str] = ()

    def name(self, part: str) -> str:
        return self.names.get(part, part)

    def rank(self, part: str) -> tuple[int, tuple[int, float, str]]:
        places = (k for k, each in enumerate(self.order) if each in (part, self.name(part)))
        return next(places, len(self.order)), rank(part)


PLAIN = Naming()


def symbol(key: str) -> str:
    return _SYMBOLS.get(key, key)


def label(key: str, value: str) -> str:
    """`α = 0.1`, but plain `krum`: a name speaks for itself."""
    return (
        value if key in ("strategy", "attack") or value == NOT_TAKEN else f"{symbol(key)} = {value}"
    )


def describe(settings: Mapping[str, str]) -> str:
    return ", ".join(f"{symbol(key)} = {value}" for key, value in settings.items() if value)


def rank(value: Any) -> tuple[int, float, str]:
    """Sorts baselines first, then numbers, then names, with `opt_alie` next to `alie`."""
    if isinstance(value, int | float):
        return 1, value, ""
    name = f"{value[4:]} opt" if str(value).startswith("opt_") else str(value)
    return (0 if value in _FIRST else 3 if value in _LAST else 2), 0, name
