"""The examples, as their users run them. The two apps share one federation: it is slow to start."""

import ipaddress
import re
import subprocess
import sys
import time

import flwr
import numpy as np
import pytest
from packaging.version import Version
from sklearn.datasets import load_digits

from fedro_flwr._util import trees
from fedro_flwr.reporting.deployment.events import alerts
from fedro_flwr.reporting.deployment.history import read_history
from fedro_flwr.store.ledger import read_ledger
from tests.deployment.processes import (
    EXAMPLES,
    PATIENCE,
    SWITCHES,
    Federation,
    environment,
    free_ports,
)


@pytest.fixture
def federation(tmp_path):
    federation = Federation(tmp_path)
    try:
        federation.start(nodes=5)
        yield federation
    finally:
        federation.stop()


def wait_for_round(folder, wanted):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        found = [entry for _, entry in read_ledger(folder) if entry and wanted(entry)]
        if found and (folder / "state.safetensors").exists():
            return found[0]
        time.sleep(0.1)
    pytest.fail("no such round came")


@pytest.mark.skipif(Version(flwr.__version__) < Version("1.42"), reason="the apps need Flower 1.42")
def test_both_apps_train_past_a_liar_a_killed_supernode_and_a_killed_server(federation):
    saved = federation.home / "digits.npz"
    output = federation.run("flower_app", f"rounds=1 save-to='{saved}'")
    assert "round 1 shares: [0.0, 0.25, 0.25, 0.25, 0.25]" in output, output
    w1, b1, w2, b2 = np.load(saved).values()
    x, y = load_digits(return_X_y=True)
    logits = np.maximum(x / 16 @ w1.T + b1, 0) @ w2.T + b2
    assert np.mean(logits.argmax(axis=1) == y) > 0.9

    saved, folder = federation.home / "line.npz", federation.home / "state"
    federation.run("message_app", f"rounds=1000 folder='{folder}'", stream=False)
    wait_for_round(folder, lambda entry: True)
    federation.kill_node(4)
    nodes = wait_for_round(folder, lambda entry: "failed" in str(entry))["nodes"]
    assert sorted(node["status"] for node in nodes) == ["failed", *["used"] * 4]
    assert "Node Unavailable" in next(node["reason"] for node in nodes if node["reason"])
    assert federation.kill_server_apps()
    done = trees.load((folder / "state.safetensors").read_bytes())["server"]["round"]

    config = f"rounds={done + 1} nodes=4 folder='{folder}' save-to='{saved}'"
    output = federation.run("message_app", config)
    assert f"going on after round {done}" in output, output
    assert re.findall(r"round (\d+): 4 replies used", output) == [str(done + 1)]
    np.testing.assert_allclose(np.load(saved)["arr_0"], [1, -2, 3], atol=0.1)
    liar = alerts(read_history(folder))[0]
    assert (liar.first, liar.last, "as long as a typical" in liar.words) == (1, done + 1, True)

    sockets = federation.sockets()
    assert sum(own.status == "LISTEN" for own in sockets) >= 5
    for end in (end for own in sockets for end in (own.laddr, own.raddr) if end):
        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback, end
    assert SWITCHES.items() <= federation.processes()[0].environ().items()


def test_a_hand_written_server():
    command = [sys.executable, EXAMPLES / "start_server.py", str(*free_ports(1))]
    done = subprocess.run(
        command, env=environment(), capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("1 rejected") == 4
    first, *_, last = (line.split()[-2:] for line in done.stdout.splitlines())
    assert first == ["0.0", "0.0"]
    np.testing.assert_allclose(np.array(last, float), 3, atol=0.1)
