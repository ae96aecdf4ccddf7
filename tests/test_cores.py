import os

from fedro_flwr._util.cores import available_cores, default_threads


def test_slurm_and_openmp_limits_are_respected(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "64")
    assert (available_cores(), default_threads()) == (8, 3)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert (available_cores(), default_threads()) == (2, 2)


def test_the_affinity_is_respected(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0}, raising=False)
    assert available_cores() == 1
