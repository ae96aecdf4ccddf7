"""What the user, or else the sweep, asks of a report."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

from fedro_flwr.errors import UsageError, normalise, unknown

Keys = tuple[str, ...]


@dataclass(frozen=True)
class Options:
    rows: Keys | None = None  # None: chosen from what was swept
    columns: Keys | None = None
    paper: bool = False
    note: str = ""


def read_options(
    given: Mapping[str, Any], saved: Mapping[str, Any], known: Collection[str]
) -> Options:
    """`given` overrides `saved`. `known` are the settings of the runs."""
    names = [field.name for field in fields(Options)]
    for name in given.keys() - names:
        raise unknown("report option", name, names)
    given = {name: value for name, value in given.items() if value is not None}
    # One new axis replaces both saved ones, which might hold the same key.
    axes = given if given.keys() & {"rows", "columns"} else saved
    rows, columns = _keys("rows", axes.get("rows")), _keys("columns", axes.get("columns"))
    keys = [*(rows or ()), *(columns or ())]
    for key in keys:
        # The cells that set an option such as attack.scale may not have started yet.
        if key not in known and not (axes is saved and "." in key):
            raise unknown("setting", key, known)
        if keys.count(key) > 1:
            raise UsageError(f"{key} is named twice in rows and columns")
    chosen = {**saved, **given}
    return Options(rows, columns, _flag(chosen.get("paper")), str(chosen.get("note") or ""))


def _keys(name: str, value: Any) -> Keys | None:
    if value is None:
        return None
    keys = value.strip("[]").split(",") if isinstance(value, str) else value
    if not isinstance(keys, list | tuple) or not all(isinstance(key, str) for key in keys):
        raise UsageError(f"{name} must be a list of settings, such as f,alpha, not {value!r}")
    return tuple(key.strip() if "." in key else normalise(key) for key in keys if key.strip())


def _flag(value: Any) -> bool:
    if (word := str(value).lower()) not in ("true", "false", "none"):
        raise UsageError(f"paper must be true or false, not {value!r}")
    return word == "true"
