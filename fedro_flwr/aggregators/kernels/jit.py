"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, release the GIL, and cache on disk wherever that is allowed."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return njit(function, cache=True, **options)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return njit(function, **options)


def reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel whose sums the compiler may regroup, so that they vectorise."""
    return kernel(function, fastmath={"reassoc", "contract"})
