"""A connection to Ray: a private instance on loopback, or a cluster that already runs."""

import logging
import os
import site
import socket
import warnings
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants

from fedro_flwr.cluster.placement import Node
from fedro_flwr.cores import available_cores
from fedro_flwr.errors import UsageError

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, on Linux too: stay on loopback
    # Actors bring their own environment, so workers started in advance would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",  # at the default of 15, any other busy program starves the actors
    # After kill -9, two agents would spend a minute trying to tell the dead head about it.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "5",
}
# Ray turned these variables into constants on import, perhaps long before we could set them.
READ_ON_IMPORT = {
    "ENABLE_RAY_CLUSTER": False,
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,  # or `uv run` copies the working directory to Ray
}


def connect(address: str | None) -> AbstractContextManager[None]:
    """Be connected to Ray. A connection that the program already has is used and left open."""
    if ray.is_initialized():
        return nullcontext()
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    return _joined(address) if address and address != "local" else private_ray()


def nodes() -> list[Node]:
    alive = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Node(each.get("CPU", 0), each.get("GPU", 0)) for each in alive]


@contextmanager
def private_ray(cpus: int | None = None, gpus: int | None = None) -> Iterator[None]:
    """Run a Ray that listens on loopback only and calls no outside address."""
    real_home = str(Path.home())
    with ExitStack() as stack:
        home = stack.enter_context(TemporaryDirectory(prefix="fedro-ray-"))
        # Ray asks the cloud metadata services unless it finds this file. There is no variable.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        head = {"HOME": home, "USERPROFILE": home, "PYTHONUSERBASE": site.getuserbase()}
        stack.enter_context(_changed(vars(ray_constants), READ_ON_IMPORT))
        session = _session(
            address="local",
            num_cpus=cpus or available_cores(),
            num_gpus=gpus,
            resources={"TPU": 0},  # on a host with TPUs, Ray would look up their metadata
            include_dashboard=False,
            runtime_env={"env_vars": {"HOME": real_home, "USERPROFILE": real_home}},
        )
        with _changed(os.environ, PRIVATE | head):
            stack.enter_context(session)
        yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            if address != "auto" and _peer_address(address).is_loopback:
                # Or Ray swaps it for the machine's outside address, where nobody may listen.
                stack.enter_context(_changed(vars(ray_constants), READ_ON_IMPORT))
                stack.enter_context(_changed(os.environ, PRIVATE))
            stack.enter_context(_session(address=address))
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot join Ray at resources.address={address}: {error}") from error
        yield


def _peer_address(address: str) -> IPv4Address | IPv6Address:
    """Who answers. Fails at once if nobody does; Ray itself would keep trying for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if not url.hostname or not url.port:
        raise ValueError("it is not HOST:PORT")
    with socket.create_connection((url.hostname, url.port), timeout=10) as connection:
        return ip_address(connection.getpeername()[0])


@contextmanager
def _session(**options: Any) -> Iterator[None]:
    # Even without log_to_driver, Ray prints a paragraph for each actor that dies.
    with _changed(vars(ray._private.worker), {"_worker_logs_enabled": False}):
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                ray.init(logging_level=logging.CRITICAL, log_to_driver=False, **options)
            yield
        finally:
            ray.shutdown()  # from a cluster that we joined, this only disconnects


@contextmanager
def _changed(variables: MutableMapping[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    before = {name: variables[name] for name in values if name in variables}
    variables.update(values)
    try:
        yield
    finally:
        for name in values:
            del variables[name]
        variables.update(before)
