"""Python's keyword arguments: the choices that Hydra must make, and the values that it need not."""

import re
from collections.abc import Mapping
from functools import partial
from os import PathLike, fspath
from typing import Any, NamedTuple

import numpy as np

from fedro_flwr._util.words import show
from fedro_flwr.compose.groups import GROUPS, PARTS, spelling, store_data_object
from fedro_flwr.errors import UsageError
from fedro_flwr.user_code import UserObject

# These take a list as one value.
_LISTS = (
    *("pre", "report.rows", "report.columns", "report.order"),
    *("data.splits", "data.drop", "data.keep", "data.categories", "data.merge", "data.missing"),
)
_MANY = list | tuple | range | np.ndarray


class Keywords(NamedTuple):
    choices: list[str]  # such as `data=mnist`, which brings defaults of its own
    values: dict[str, list[Any]]  # for each other key, those to try
    objects: dict[str, UserObject]  # by the names that stand for them among the choices

    @staticmethod
    def of(keywords: Mapping[str, Any], sweep: bool) -> "Keywords":
        """In a sweep, a list holds the values to try."""
        found = Keywords([], {}, {})
        for name, value in keywords.items():
            key = spelling(name.lstrip("+"))
            if key == "data.root" and not isinstance(value, str | PathLike | None):
                key = "data"
            if not (values := [*value] if sweep and _is_axis(key, value) else [value]):
                raise UsageError(f"{key} has no value to try")
            if key in GROUPS:
                names = (_choice(key, each, found.objects) for each in values)
                found.choices.append(f"{key}={','.join(names)}")
            elif key.startswith("hydra"):
                found.choices.append(f"{name}={show(value)}")
            else:
                found.values[key] = [literal(key, each) for each in values]
        return found


def _is_axis(key: str, value: Any) -> bool:
    if not isinstance(value, _MANY):
        return False
    if key == "data":
        return all(_is_whole_data_set(each, isinstance(value, list)) for each in value)
    return key not in _LISTS or (len(value) > 0 and isinstance(value[0], _MANY))


def _is_whole_data_set(value: Any, in_a_list: bool) -> bool:
    """Or else it is part of one: x or y, or a pair of those to train or to test on."""
    is_table = isinstance(value, Mapping) or hasattr(value, "columns")
    return isinstance(value, str) or callable(value) or (is_table and in_a_list)


def _choice(group: str, value: Any, objects: dict[str, UserObject]) -> str:
    if isinstance(value, str | PathLike) or value is None:
        return "none" if value is None else str(fspath(value))
    if group == "data" and not callable(value):
        name, value = _data(value)
    elif group in PARTS and callable(value):
        named = value.func if isinstance(value, partial) else value
        name = "notebook." + re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__))
    else:
        raise UsageError(f"{group} must be a name or a function, not {type(value).__name__}")
    instance, stem, number = UserObject.of(value), name, 1
    while objects.setdefault(name, instance) != instance:
        name = f"{stem}_{(number := number + 1)}"
    return name if "." in name or name == stem else store_data_object(name, reader=stem)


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


def literal(key: str, value: Any) -> Any:
    """As a config holds it, in which text must not pass for an interpolation."""
    value = value.tolist() if hasattr(value, "tolist") else value  # of NumPy or pandas
    if isinstance(value, str | PathLike):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(fspath(value)))
    if isinstance(value, _MANY):
        return [literal(key, each) for each in value]
    if isinstance(value, Mapping):
        return {name: literal(key, each) for name, each in value.items()}
    if isinstance(value, int | float | None):
        return value
    raise UsageError(
        f"{key} cannot be a {type(value).__name__}; bind it to your function with functools.partial"
    )
