"""Settings for a process that does nothing but simulate. Importing the library applies none."""

import atexit
import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def set_switches() -> None:
    """These are read when Flower and torch are first imported, which a user's code may do."""
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    # OpenMP's idle threads would spin for milliseconds, on cores that another run may need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@contextmanager
def loading() -> Iterator[None]:
    """For large imports. Searching their modules for garbage would add a fifth to the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def tune_process(threads: int) -> None:
    set_switches()
    with loading():
        import torch
    atexit.register(gc.freeze)  # or all would be searched once more as the process ends
    torch.set_num_threads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # for the rules' kernels
    if platform.libc_ver()[0] == "glibc":
        # By default every large activation is mapped anew, and faults in page by page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_M_ARENA_MAX, 1)  # threads' own arenas give memory back whatever we ask
