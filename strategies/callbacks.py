"""Calling a user's metrics callback, so that neither a client nor a bug in it ends the run."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from operator import getitem
from typing import Any, TypeAlias

from fedro_flwr.strategies.base import layers
from fedro_flwr.strategies.log import log_error

Callback: TypeAlias = Callable[..., Any]


def call_safely(callback: Callback, *arguments: Any, convert: Callback = dict) -> Any:
    """The callback's metrics. If it raises, that is logged, and the result is None."""
    try:
        return convert(callback(*arguments))
    except Exception as error:
        log_error("the metrics callback", error)
        return None


@contextmanager
def redirected(strategy: Any, name: str, through: Callable[[Callback], Any]) -> Iterator[None]:
    """For the length of one call, let a wrapped strategy's callback `name` be `through(callback)`.

    That strategy sees a single reply, and calls its callback in the middle of its own update.
    Left alone, the callback would miss the other clients, and its exception would lose the round.
    """
    with ExitStack() as restore:
        for layer in layers(strategy):
            if callback := getattr(layer, name, None):
                if name in vars(layer):
                    restore.callback(setattr, layer, name, callback)
                else:  # a method
                    restore.callback(delattr, layer, name)
                setattr(layer, name, _Redirection(callback, through))
        yield


@dataclass(frozen=True)
class _Redirection:
    callback: Callback
    through: Callable[[Callback], Any]

    def __call__(self, *one_reply: Any) -> Any:
        return self.through(self.callback)

    def __reduce__(self) -> tuple[Any, ...]:
        return getitem, ([self.callback], 0)  # a strategy that pickles itself stores its own
