"""`--help`, from the keys' own declarations."""

from textwrap import fill
from typing import Any

from fedro_flwr._util.words import show
from fedro_flwr.settings import Part
from fedro_flwr.settings.keys import keys

_INDENT = " " * 30


def default_of(section: Any, name: str) -> str:
    default = keys(section)[name].default
    return default.name if isinstance(default, Part) else show(default) or "?"


def describe_keys(section: Any, prefix: str = "") -> str:
    """Each key with its default, then its meaning and the values that it takes."""
    lines = []
    for name, key in keys(section).items():
        start = f"  {prefix}{name}={default_of(section, name)} ".ljust(len(_INDENT))
        text = f"{key.meaning.replace('`', '')} ({key.values})"
        lines.append(fill(text, 100, initial_indent=start, subsequent_indent=_INDENT))
    return "\n".join(lines)
