"""What a function or class takes. Its parameters are the options of a rule, attack or model."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any


def parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(signature(function).parameters.values())
    except ValueError:  # A compiled function may have no signature.
        return []


def named_parameters(function: Callable[..., Any], skip: int = 0) -> dict[str, Parameter]:
    """The function's parameters, without the first `skip`, *args and **kwargs."""
    rest = parameters(function)[skip:]
    return {p.name: p for p in rest if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in parameters(function))
