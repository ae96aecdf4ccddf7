from fedro_flwr.cores import available_cores, cgroup_quotas, default_threads


def test_slurm_and_openmp_limits_are_respected(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert default_threads() == 1
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert available_cores() == 1


def test_quotas_of_nested_cgroups(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "self").write_text("0::/job/step\n")
    for folder, limit in (
        (".", "max 100000"),
        ("job", "350000 100000"),
        ("job/step", "50000 100000"),
    ):
        (tmp_path / folder / "cpu.max").write_text(limit)
    assert cgroup_quotas(tmp_path, tmp_path / "self") == [1, 3]
