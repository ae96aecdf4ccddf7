"""Flower's real processes, on loopback, with every call home switched off."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

EXAMPLES = Path(__file__).parents[2] / "examples"
SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
PATIENCE = 300  # seconds; only a failing test waits this long


def environment(**more):
    own = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return own | SWITCHES | {"PATH": path, "OMP_NUM_THREADS": "1"} | more


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [own.getsockname()[1] for own in sockets]


class Federation:
    """A SuperLink and its SuperNodes."""

    def __init__(self, home):
        self.home, self._started = home, []
        self._env = environment(FLWR_HOME=str(home))

    def start(self, nodes):
        port, *own_ports = free_ports(1 + nodes)
        link = f"127.0.0.1:{port}"
        config = (
            f'[superlink]\ndefault = "ci"\n[superlink.ci]\naddress = "{link}"\ninsecure = true\n'
        )
        (self.home / "config.toml").write_text(config)
        self._spawn("flower-superlink", port)
        self._await(port)
        for k, own in enumerate(own_ports):
            options = "--superlink", link, "--node-config", f"partition-id={k}"
            self._spawn("flower-supernode", own, *options)
        for own in own_ports:
            self._await(own)

    def run(self, app, config, stream=True):
        """The output of `flwr run`, whose exit code says nothing about the app."""
        command = [
            "flwr",
            "run",
            EXAMPLES / app,
            "ci",
            "--run-config",
            config,
            *["--stream"] * stream,
        ]
        done = subprocess.run(
            command, env=self._env, cwd=self.home, capture_output=True, text=True, timeout=PATIENCE
        )
        return done.stdout + done.stderr

    def kill_server_apps(self):
        """Those that this federation's SuperLink has started. Returns how many there were."""
        apps = []
        for process in self._started[0].children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if any(word.endswith("flwr-serverapp") for word in process.cmdline()):
                    process.kill()
                    apps.append(process)
        return len(apps)

    def kill_node(self, k):
        """With its children, and without a goodbye."""
        node = self._started[1 + k]
        for process in [node, *node.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def processes(self):
        family = []
        for process in self._started:
            with suppress(psutil.NoSuchProcess):
                family += [process, *process.children(recursive=True)]
        return family

    def sockets(self):
        found = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                found += process.net_connections()
        return found

    def stop(self):
        family = self.processes()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self._started:
            process.wait()

    def _spawn(self, program, port, *options):
        command = [program, "--insecure", "--host", "127.0.0.1", "--port", str(port), *options]
        with (self.home / f"{port}.log").open("w") as log:
            process = psutil.Popen(command, env=self._env, cwd=self.home, stdout=log, stderr=log)
        self._started.append(process)

    def _await(self, port):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline and all(p.poll() is None for p in self._started):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return
            time.sleep(0.1)
        logs = "\n".join(log.read_text() for log in self.home.glob("*.log"))
        raise RuntimeError(f"nothing listens on port {port}:\n{logs}")
