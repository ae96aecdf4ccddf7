import shutil
import subprocess
import sys

import pytest

from fedro_flwr.store.reading import find_runs
from tests.sweep.support import outcome

# This cluster is not all started by the product, so it gets nothing but loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c"]
ISOLATED += ['ip link set lo up && exec "$@"', "isolated"]


def test_a_lost_node_s_cell_goes_on_elsewhere(tmp_path, pytestconfig):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs a network namespace: unshare, ip, and the right to use them")
    command = [*ISOLATED, sys.executable, "-m", "tests.sweep.two_nodes", tmp_path]
    shown = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=300)
    print(shown)
    assert "2 actors" in shown
    assert shown.count("will be tried again") == 1
    assert sorted(file.read_text() for file in (tmp_path / "witness").iterdir()) == ["", "second"]
    first, second = find_runs(tmp_path / "out")
    assert outcome(first.path) == outcome(second.path)
