"""File systems and clones that are not like the developer's."""

import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fedro_flwr._util import locks
from fedro_flwr.store.lock import Busy, locked

ROOT = Path(__file__).parents[1]


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def _no_flock(monkeypatch, request):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)


@pytest.mark.usefixtures("_no_flock")
def test_without_flock_a_cell_is_held_and_that_of_a_killed_task_is_run_again(tmp_path):
    lease = tmp_path / ".lock.lease"
    with locked(tmp_path), pytest.raises(Busy), locked(tmp_path):
        pass
    lease.write_text("4711\nanother-host\n")
    with pytest.raises(Busy), locked(tmp_path):
        pass
    os.utime(lease, (then := time.time() - locks.LEASE - 1, then))
    with locked(tmp_path):
        assert lease.stat().st_mtime > then
    assert not lease.exists()


@pytest.mark.usefixtures("_no_flock")
def test_a_holder_keeps_its_lease_fresh(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE", 0.08)
    with locked(tmp_path):
        os.utime(lease := tmp_path / ".lock.lease", (0, 0))
        assert any(time.sleep(0.01) or lease.stat().st_mtime for _ in range(3000))


def test_a_clone_without_symbolic_links_runs(tmp_path):
    for name in ("fedro_flwr", "conf", "strategies", "clients", "hydra_plugins"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    for link in filter(Path.is_symlink, [*(tmp_path / "fedro_flwr").iterdir()]):
        target = link.readlink()
        link.unlink()
        link.write_text(str(target))
    words = [sys.executable, "-m", "fedro_flwr.run", "strategy=krum_nnm", "rounds=1"]
    assert "status: finished" in subprocess.check_output(words, cwd=tmp_path, text=True)
