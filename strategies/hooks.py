"""Running our part around Flower's calls, even where a subclass overrides them without super()."""

import sys
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

_PREFIX = "_around_"


class Hooked:
    """A method `_around_x(self, call, ...)` runs in place of the outermost `x`, which is `call`.

    It names its other parameters as Flower does, since Flower may pass them by keyword.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in (each.removeprefix(_PREFIX) for each in dir(cls) if each.startswith(_PREFIX)):
            if not hasattr(method := getattr(cls, name), "hooked"):
                setattr(cls, name, _hooked(name, method))


def _hooked(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def outermost(self: Any, *args: Any, **kwargs: Any) -> Any:
        if name in (running := vars(self).setdefault("_running_hooks", set())):
            return method(self, *args, **kwargs)
        running.add(name)
        try:
            return getattr(self, _PREFIX + name)(partial(method, self), *args, **kwargs)
        finally:
            running.discard(name)

    vars(outermost)["hooked"] = True
    return outermost


def callers() -> Iterator[str]:
    """The modules on the way to this call. Flower tells a strategy nothing of who drives it."""
    frame = sys._getframe(1)
    while frame := frame.f_back:  # type: ignore[assignment]
        yield frame.f_globals.get("__name__", "")
