"""How kernels are compiled."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

if hasattr(os, "register_at_fork"):
    # A child that was forked while another thread compiled would inherit the lock, held for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _ForgivingCache(FunctionCache):
    """Numba's cache on disk. A fault in the cache costs a compilation, and never the round."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load a kernel without first importing the whole compiler, as Numba's own method does."""
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # Pickle can raise anything on a file that a crash has cut short.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # The disk may be full, or the cache's index damaged.
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, release the GIL, and cache on disk wherever that is allowed."""
    compiled = njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # Numba raises this if it finds no cache folder to write to.
        compiled._cache = _ForgivingCache(function)
    return compiled


def reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel whose sums the compiler may regroup, so that they vectorise."""
    return kernel(function, fastmath={"reassoc", "contract"})
