"""Python's keyword arguments as words of the command line, and the objects that have no word."""

import re
from collections.abc import Mapping
from functools import partial
from os import PathLike, fspath
from typing import Any

import numpy as np

from fedro_flwr._util.words import show
from fedro_flwr.compose.arguments import quoted
from fedro_flwr.compose.groups import GROUPS, PARTS
from fedro_flwr.errors import UsageError
from fedro_flwr.user_code import Live

_LISTS = ("pre", "data.drop", "data.splits", "report.rows", "report.columns")  # as one value
_MANY = list | tuple | range | np.ndarray


def as_words(keywords: Mapping[str, Any], sweep: bool) -> tuple[list[str], dict[str, Live]]:
    """In a sweep, a list holds the values to try."""
    words, lives = [], dict[str, Live]()
    for key, value in keywords.items():
        if key == "data.root" and not isinstance(value, str | PathLike | None):
            key = "data"
        values = [*value] if sweep and _is_axis(key, value) else [value]
        if not values:
            raise UsageError(f"{key} has no value to try")
        spell = partial(_choice, key, lives=lives) if key in GROUPS else partial(_literal, key)
        words.append(f"{key}={','.join(map(spell, values))}")
    return words, lives


def _is_axis(key: str, value: Any) -> bool:
    if not isinstance(value, _MANY):
        return False
    if key == "data":
        return all(isinstance(each, str) or callable(each) for each in value)
    return key not in _LISTS or (len(value) > 0 and isinstance(value[0], _MANY))


def _choice(group: str, value: Any, lives: dict[str, Live]) -> str:
    if isinstance(value, str | PathLike) or value is None:
        return "none" if value is None else str(fspath(value))
    if group == "data" and not callable(value):
        name, value = _data(value)
    elif group in PARTS and callable(value):
        named = value.func if isinstance(value, partial) else value
        name = "notebook." + re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__))
    else:
        raise UsageError(f"{group} must be a name or a function, not {type(value).__name__}")
    live, stem, number = Live.of(value), name, 1
    while lives.setdefault(name, live) != live:
        name = f"{stem}_{(number := number + 1)}"
    return name


def _data(value: Any) -> tuple[str, Any]:
    """The reader that suits it, and what that reader takes."""
    if hasattr(value, "columns"):
        return "table", value
    if isinstance(value, Mapping):
        return "arrays", dict(value)
    if isinstance(value, tuple | list) and len(value) in (2, 3):
        if all(getattr(each, "ndim", 0) == 2 and hasattr(each, "columns") for each in value):
            raise UsageError("data takes one DataFrame, whose column to predict is data.label")
        if hasattr(value[0], "shape"):
            return "arrays", dict(zip(("x", "y", "client"), value, strict=False))
        return "notebook.data", value
    raise UsageError(
        "data must be a name, a DataFrame, arrays (x, y) or (x, y, client), a pair (train, test), "
        f"or a function that returns such a pair; not {type(value).__name__}"
    )


def _literal(key: str, value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value  # of NumPy or pandas
    if isinstance(value, str | PathLike):
        return quoted(str(fspath(value)))
    if isinstance(value, _MANY):
        return f"[{','.join(_literal(key, each) for each in value)}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{k}:{_literal(key, v)}' for k, v in value.items())}}}"
    if isinstance(value, int | float | None):
        return repr(value) if isinstance(value, float) else show(value)
    raise UsageError(
        f"{key} cannot be a {type(value).__name__}; bind it to your function with functools.partial"
    )
