"""How many cores this process may really use."""

import os
from contextlib import suppress
from pathlib import Path


def available_cores() -> int:
    """The tightest of the CPU affinity, the cgroup's quota and Slurm's allocation."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    slurm = _variable("SLURM_CPUS_PER_TASK") or _variable("SLURM_CPUS_ON_NODE")
    return min(limit for limit in (affinity or 1, slurm, *cgroup_quotas()) if limit)


def default_threads() -> int:
    """The available cores, or fewer if OMP_NUM_THREADS asks for that."""
    cores = available_cores()
    return min(cores, _variable("OMP_NUM_THREADS") or cores)


def cgroup_quotas(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> list[int]:
    """The CPU quotas, in whole cores, of this process's cgroup and those above it."""
    own = Path()
    with suppress(OSError, IndexError):
        own = Path(membership.read_text().split("0::/")[1].splitlines()[0])
    sources = [[root / folder / "cpu.max"] for folder in (own, *own.parents)]  # cgroup v2
    sources.append([root / "cpu/cpu.cfs_quota_us", root / "cpu/cpu.cfs_period_us"])  # v1
    quotas = []
    for files in sources:
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                quotas.append(max(1, quota // period))
    return quotas


def _variable(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else None
