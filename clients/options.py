"""The options of a client class, which are its annotated attributes."""

from collections.abc import Collection, Mapping
from inspect import get_annotations
from typing import Any

from fedro_flwr._util.options import check_option
from fedro_flwr.errors import UsageError, unknown


def defaults(kind: type) -> dict[str, Any]:
    return {name: getattr(kind, name) for name in _declared(kind)}


def _declared(kind: type) -> dict[str, Any]:
    """The type of each option, by its name. An annotation without a value declares none."""
    found = {k: v for base in reversed(kind.__mro__) for k, v in get_annotations(base).items()}
    return {k: v for k, v in found.items() if not k.startswith("_") and hasattr(kind, k)}


def check_options(kind: type, options: Mapping[str, Any], arguments: Collection[str]) -> None:
    """`arguments` are those of the constructor, which an attribute cannot replace."""
    types = _declared(kind)
    if hidden := [k for k in arguments if isinstance(getattr(kind, k, None), int | float | str)]:
        raise UsageError(
            f"{kind.__name__}.{hidden[0]} would have no effect; give {hidden[0]} as an argument, "
            "or as a key of the run"
        )
    for name, value in options.items():
        if name not in types:
            raise unknown(f"option of {kind.__name__}", name, [*types, *arguments])
        check_option(name, types[name], value)
