"""Calling a user's metrics callback, so that neither a client nor a bug in it ends the run."""

from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from inspect import isdatadescriptor
from operator import getitem
from typing import Any, TypeAlias

from fedro_flwr.strategies.inner import layers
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
def redirected(
    strategy: Any, name: str, through: Callable[[Callback], Any], ours: Iterable[str]
) -> Iterator[None]:
    """For the length of one call, let a wrapped strategy's callback `name` be `through(callback)`.

    That strategy sees a single reply, and calls its callback in the middle of its own update.
    Left alone, the callback would miss the other clients, and its exception would lose the round.
    """
    with ExitStack() as restore:
        for layer in layers(strategy):
            if callback := getattr(layer, name, None):
                if name in vars(layer) or isdatadescriptor(getattr(type(layer), name, None)):
                    restore.callback(setattr, layer, name, callback)
                else:  # a method
                    restore.callback(delattr, layer, name)
                setattr(layer, name, _Redirection(callback, through, {*ours}))
        yield


@dataclass(frozen=True)
class _Redirection:
    callback: Callback
    through: Callable[[Callback], Any]
    ours: Set[str]  # the metrics in the one reply. Any others are that strategy's, for every client

    def __call__(self, *one_reply: Any) -> Any:
        added = _metrics_of(one_reply[0][0]) if one_reply and one_reply[0] else {}

        def with_added(reports: list[Any], *rest: Any) -> Any:
            for metrics in map(_metrics_of, reports):
                metrics.update({key: added[key] for key in added.keys() - self.ours})
            return self.callback(reports, *rest)

        return self.through(with_added if added.keys() - self.ours else self.callback)

    def __reduce__(self) -> tuple[Any, ...]:
        return getitem, ([self.callback], 0)  # a strategy that pickles itself stores its own


def _metrics_of(report: Any) -> Any:
    """The legacy API's callback gets (weight, metrics) pairs, and the Message API's records."""
    if isinstance(report, tuple):
        return report[1]
    return next(iter(report.metric_records.values()), {})
