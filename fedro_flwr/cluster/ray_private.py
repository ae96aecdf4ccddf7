"""The only private names of Ray's that we touch. Check them whenever Ray is upgraded."""

import time
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any
from unittest.mock import patch

import psutil  # type: ignore[import-untyped]
import ray
from ray._private import ray_constants, worker
from ray._private.node import Node

from fedro_flwr.errors import UsageError

# These are Ray's own methods, which `lean` replaces for a while.
_ORIGINAL = {name: getattr(Node, name) for name in dir(Node)}


def on_loopback() -> AbstractContextManager[None]:
    """Keep Ray on loopback. It turns its variables into constants on import, so those are set."""
    if not hasattr(ray_constants, "ENABLE_RAY_CLUSTER"):
        raise UsageError(
            f"Ray {ray.__version__} lacks the switch that keeps it on loopback, so it was not "
            "started; install an older flwr[simulation], or a newer fedro-flwr"
        )
    constants = {
        "ENABLE_RAY_CLUSTER": False,
        # Under `uv run`, Ray would copy the working directory.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,
    }
    return changed(vars(ray_constants), constants)


def lean() -> AbstractContextManager[object]:
    """Start and stop a private Ray quickly.

    It needs no autoscaler, no forwarding of logs, and no server for a dashboard or statistics.
    No network switch depends on this, so a method that this Ray lacks is left out.
    """
    unneeded = "start_monitor", "start_log_monitor", "start_api_server"
    methods: dict[str, Any] = dict.fromkeys(unneeded, lambda *_, **__: None)
    methods |= {"start_ray_processes": _start, "kill_all_processes": _kill}
    known = {name: method for name, method in methods.items() if hasattr(Node, name)}
    return patch.multiple(Node, **known) if known else nullcontext()


def _start(node: Any, *arguments: object, **options: object) -> None:
    """Wait for the node to register. Ray itself would look only once a second."""
    _ORIGINAL["start_ray_processes"](node, *arguments, **options)
    deadline = time.monotonic() + 10
    with suppress(Exception):  # If this Ray cannot be asked so, its own wait follows anyway.
        while not node.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.02)


def _kill(node: Any, **_: object) -> None:
    """Kill the node's processes and theirs. They are deaf to SIGTERM, and have nothing to save."""
    running = [
        each.process for kind in getattr(node, "all_processes", {}).values() for each in kind
    ]
    family: list[psutil.Process] = []
    for process in running:
        with suppress(psutil.NoSuchProcess):
            if process.poll() is None:
                family += psutil.Process(process.pid).children(recursive=True)
    _ORIGINAL["kill_all_processes"](node, check_alive=False, wait=True)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def quiet() -> AbstractContextManager[None]:
    """Even without log_to_driver, Ray prints a paragraph for each actor that dies."""
    return changed(vars(worker), {"_worker_logs_enabled": False})


def no_stack_dumps() -> AbstractContextManager[None]:
    """Ray's native handler of signals takes SIGTERM for a crash."""
    return changed(vars(ray_constants), {"RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True})


@contextmanager
def changed(variables: MutableMapping[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    before = {name: variables[name] for name in values if name in variables}
    variables.update(values)
    try:
        yield
    finally:
        for name in values:
            del variables[name]
        variables.update(before)
