"""`functools.cached_property` without its lock.

In Python 3.11 all instances share that lock, so threads would take turns to aggregate, and a child
that was forked in the meantime would wait for ever.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Cached(Generic[Value]):
    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> Value:
        if instance is None:
            raise AttributeError(f"only an instance has {self._compute.__name__}")
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
