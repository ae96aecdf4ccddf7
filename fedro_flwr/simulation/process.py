"""Settings for a process that does nothing but simulate. Importing the library applies none."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def set_switches(keep_own: bool = False) -> None:
    """Set the variables that Flower and torch read on import, before a user's code loads them."""
    if not keep_own or "FLWR_TELEMETRY_ENABLED" not in os.environ:
        os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    # OpenMP's idle threads would spin for milliseconds, on cores that another run may need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@contextmanager
def loading() -> Iterator[None]:
    """Pause the garbage collector, which would add a fifth to the time of large imports."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _limit_compiler(threads: int) -> None:
    """torch would start a worker for each of the machine's cores, up to 32, in every actor."""
    given = os.environ.get("TORCHINDUCTOR_COMPILE_THREADS", "")  # An actor inherits the driver's.
    workers = min(threads, int(given) if given.isdecimal() else 32)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(workers)
    if config := sys.modules.get("torch._inductor.config"):  # It has read the variable already.
        config.compile_threads = workers  # type: ignore[attr-defined]


def tune_process(threads: int) -> None:
    set_switches()
    _limit_compiler(threads)
    with loading():
        import torch
    atexit.register(gc.freeze)  # This spares a last search for garbage as the process ends.
    torch.set_num_threads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # The rules' kernels read this.
    if platform.libc_ver()[0] == "glibc":
        # By default every large activation is mapped anew, and faults in page by page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_M_ARENA_MAX, 1)  # Threads' own arenas would ignore the limits above.
