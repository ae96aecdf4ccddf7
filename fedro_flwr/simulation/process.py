"""Settings for a process that does nothing but simulate. Importing the library applies none."""

import ctypes
import logging
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process(threads: int) -> None:
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    import flwr  # noqa: F401 (sets up the logger that is quietened below)
    import torch

    torch.set_num_threads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # for the rules' kernels
    logging.getLogger("flwr").setLevel(logging.ERROR)  # what it would say is in rounds.csv
    if platform.libc_ver()[0] == "glibc":
        # By default every large activation is mapped anew, and faults in page by page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_M_ARENA_MAX, 1)  # threads' own arenas give memory back whatever we ask
