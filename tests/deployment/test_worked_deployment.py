"""docs/worked_deployment.md, typed block by block into one shell."""

import os
import re
import shutil
import signal
import stat
import subprocess
import time
from contextlib import suppress

import flwr
import pytest
from packaging.version import Version

from fedro_flwr.store.ledger import read_ledger
from tests.deployment.processes import EXAMPLES, PATIENCE, SWITCHES, environment, free_ports

ROOT = EXAMPLES.parent
PORTS = "8000", "9101", "9102", "9103", "9104", "9105"
STEP = re.compile(r"```sh\n(.*?)```(?:\s*```text\n(.*?)```)?", re.DOTALL)
# Rounds, measurements, times, users and paths differ from run to run.
VARYING = re.compile(
    r"(?<=ound )\d+|(?<=rounds: ).*|\d+ rounds|\S+%|\S+ times|(?<=ended ).* ago|by .* ago|/\S+"
)


@pytest.fixture
def shell(tmp_path):
    """A function that runs commands in one bash, and returns their output. An error ends it."""
    script, output, done = (tmp_path / name for name in ("step.sh", "step.out", "step.done"))
    own = {k: v for k, v in environment(HOME=str(tmp_path)).items() if k not in SWITCHES}
    bash = subprocess.Popen(
        ["bash", "-e"], stdin=subprocess.PIPE, env=own, cwd=ROOT, bufsize=0, start_new_session=True
    )

    def run(commands):
        script.write_text(commands)
        done.unlink(missing_ok=True)
        bash.stdin.write(b"source ~/step.sh < /dev/null &> ~/step.out; touch ~/step.done\n")
        deadline = time.monotonic() + PATIENCE
        while not done.exists():
            if bash.poll() is not None or time.monotonic() > deadline:
                logs = [f"{log}:\n{log.read_text()[-1000:]}" for log in tmp_path.glob("*/*.log")]
                pytest.fail("\n".join([commands, output.read_text(), *logs]))
            time.sleep(0.1)
        return output.read_text()

    with bash:
        try:
            yield run
        finally:
            with suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)


def steady_lines(text):
    return {" ".join(VARYING.sub("#", line).split()) for line in text.splitlines()} - {""}


@pytest.mark.skipif(Version(flwr.__version__) < Version("1.42"), reason="the app needs Flower 1.42")
@pytest.mark.skipif(
    not all(map(shutil.which, ["bash", "openssl", "ssh-keygen"])),
    reason="the page needs bash, openssl and ssh-keygen",
)
def test_the_page_runs_as_it_says(shell, tmp_path):
    page = (ROOT / "docs/worked_deployment.md").read_text("utf-8")
    free = dict(zip(PORTS, map(str, free_ports(len(PORTS))), strict=True))
    page = re.sub(rf"\b({'|'.join(PORTS)})\b", lambda port: free[port[0]], page)
    (first, _), *steps = STEP.findall(page)

    # The page itself must keep Flower from calling home, before it starts any of its programs.
    assert {f"{k}={v}" for k, v in SWITCHES.items()} <= {*shell(f"{first}env").splitlines()}
    for commands, shown in steps:
        output = shell(commands)
        assert steady_lines(shown) <= steady_lines(output), output

    home = tmp_path / "hospitals"
    ledger = [entry for _, entry in read_ledger(home / "state")]
    (ban,) = (entry for entry in ledger if entry["kind"] == "ban")
    (rollback,) = (entry for entry in ledger if entry["kind"] == "rollback")
    alert = next(entry for entry in ledger if entry.get("alerts"))
    assert (ban["site"], ban["why"]) == ("Pisa", "wrong unit in its export")
    assert (rollback["round"], rollback["why"]) == (alert["round"] - 1, "before Pisa broke")

    later = [entry for entry in ledger[ledger.index(rollback) :] if entry["kind"] == "train"]
    assert later[0]["round"] == alert["round"]
    pisa = {node["status"] for entry in later for node in entry["nodes"] if node["name"] == "Pisa"}
    assert pisa == {"banned"}

    # Pisa did connect after the restart, and had the same id as before.
    first_id, second_id = re.findall(r"SuperNode ID: (\d+)", (home / "Pisa.log").read_text())
    assert first_id == second_id
    assert {stat.S_IMODE(key.stat().st_mode) for key in home.glob("*.key")} == {0o600}
