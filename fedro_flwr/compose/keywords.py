"""Python's keyword arguments, written as Hydra's overrides."""

import re
from collections.abc import Mapping
from functools import partial
from os import PathLike, fspath
from typing import Any

import numpy as np
from hydra.core.override_parser.types import Quote, QuotedString

from fedro_flwr.compose.groups import GROUPS, PARTS, spelling, store_data_object
from fedro_flwr.data.huggingface.library import handed_over, is_data_set
from fedro_flwr.errors import UsageError
from fedro_flwr.user_code import UserObject

# The keys that take a list as one value.
_LISTS = (
    *("pre", "report.rows", "report.columns", "report.order", "report.metric"),
    *("data.splits", "data.drop", "data.keep", "data.categories", "data.merge", "data.missing"),
)
_BIND_IT = "bind it to your function with functools.partial"
_MANY = list | tuple | range | np.ndarray
# The keys of a dict that Hydra's grammar reads as text. It has no quotes for them.
_NAME = re.compile(r"(?!(?i:true|false|null|inf|nan)$)[A-Za-z_][\w.-]*( [\w.-]+)*", re.ASCII)


def as_words(keywords: Mapping[str, Any], sweep: bool) -> tuple[list[str], dict[str, UserObject]]:
    """An override for each keyword, and the user's objects by their names in those overrides.

    In a sweep, a list holds the values to try.
    """
    words, objects = [], dict[str, UserObject]()
    for name, value in keywords.items():
        key = spelling(name.lstrip("+"))
        if key == "data.root" and not isinstance(value, str | PathLike | None):
            key = "data"
        if not (values := [*value] if sweep and _is_axis(key, value) else [value]):
            raise UsageError(f"{key} has no value to try")
        if key in GROUPS:
            words.append(f"{key}={','.join(_choice(key, each, objects) for each in values)}")
        else:
            words.append(f"++{key}={','.join(_text(key, literal(key, each)) for each in values)}")
    return words, objects


def _is_axis(key: str, value: Any) -> bool:
    """Whether a keyword holds several values for a sweep to try."""
    if not isinstance(value, _MANY):
        return False
    if key == "data":
        return all(_is_whole_data_set(each, isinstance(value, list)) for each in value)
    return key not in _LISTS or (len(value) > 0 and isinstance(value[0], _MANY))


def _is_whole_data_set(value: Any, in_a_list: bool) -> bool:
    """Whether a value is a data set, and not only its x, its y, or its training or test pair."""
    is_table = isinstance(value, Mapping) or hasattr(value, "columns") or is_data_set(value)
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
    instance = handed_over(value) if name == "huggingface" else UserObject.of(value)
    stem, number = name, 1
    while objects.setdefault(name, instance) != instance:
        name = f"{stem}_{(number := number + 1)}"
    return name if "." in name or name == stem else store_data_object(name, reader=stem)


def _data(value: Any) -> tuple[str, Any]:
    """The name of the reader for the user's data, and the data in the form that it takes."""
    if is_data_set(value):
        return "huggingface", value
    if hasattr(value, "columns"):
        return "table", value
    if isinstance(value, Mapping):
        return "arrays", dict(value)
    if isinstance(value, tuple | list) and len(value) in (2, 3):
        if all(getattr(each, "ndim", 0) == 2 and hasattr(each, "columns") for each in value):
            raise UsageError("data takes one DataFrame, whose column to predict is data.label")
        if is_data_set(value[0]):
            raise UsageError("give the splits of Hugging Face as DatasetDict(train=..., test=...)")
        if hasattr(value[0], "shape"):
            return "arrays", dict(zip(("x", "y", "client"), value, strict=False))
        return "notebook.data", value
    raise UsageError(
        "data must be a name, a DataFrame, arrays (x, y) or (x, y, client), a pair (train, test), "
        f"a data set of Hugging Face, or a function; not {type(value).__name__}"
    )


def literal(key: str, value: Any) -> Any:
    """The value in plain types, with its text escaped so that none is taken for `${...}`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | PathLike):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(fspath(value)))
    if isinstance(value, _MANY):
        return [literal(key, each) for each in value]
    if isinstance(value, Mapping):
        return {name: literal(key, each) for name, each in value.items()}
    if isinstance(value, int | float | None):
        return value
    raise UsageError(f"{key} cannot be a {type(value).__name__}; {_BIND_IT}")


def _text(key: str, value: Any) -> str:
    """A plain value in the grammar of Hydra's overrides."""
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    if isinstance(value, list):
        return f"[{','.join(_text(key, each) for each in value)}]"
    if not isinstance(value, dict):
        return "null" if value is None else str(value)
    if odd := [k for k in value if not isinstance(k, int | float) and not _NAME.fullmatch(str(k))]:
        raise UsageError(f"{key} cannot have the key {odd[0]!r}; {_BIND_IT}")
    return "{" + ",".join(f"{name}:{_text(key, each)}" for name, each in value.items()) + "}"
