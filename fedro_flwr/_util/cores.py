"""How many cores this process may really use."""

import os


def available_cores() -> int:
    """The tightest of the CPU affinity, the container's quota and Slurm's allocation."""
    import joblib  # The import is late, since a server needs only `thread_limit`.

    slurm = _variable("SLURM_CPUS_PER_TASK") or _variable("SLURM_CPUS_ON_NODE")
    return min(filter(None, [joblib.cpu_count(), slurm]))


def default_threads() -> int:
    return thread_limit(available_cores())


def thread_limit(cores: int) -> int:
    """`cores`, or fewer if OMP_NUM_THREADS asks for that."""
    return min(cores, _variable("OMP_NUM_THREADS") or cores)


def _variable(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else None
