"""A connection to Ray: a private instance on loopback, or a cluster that already runs."""

import logging
import os
import signal
import site
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory, gettempdir
from threading import current_thread, main_thread
from typing import Any
from urllib.parse import urlsplit
from warnings import catch_warnings

import ray
from ray.exceptions import RayError

from fedro_flwr._util.cores import available_cores
from fedro_flwr.cluster import ray_private
from fedro_flwr.cluster.placement import Node
from fedro_flwr.cluster.ray_private import changed
from fedro_flwr.errors import UsageError

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this keeps Ray on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Actors bring their own environment, so workers started in advance would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_worker_niceness": "0",  # At the default of 15, any busy program starves the actors.
    # After kill -9, two agents would spend a minute trying to tell the dead head about it.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "5",
}
# Ray's sockets lie up to 68 bytes below its temporary folder, and macOS allows their paths 103.
_LONGEST_TEMP = 35
_OWN_TOKEN = token_hex(32)  # Ray remembers the first token that it reads, so a process has one.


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
        # Ray asks the cloud metadata services unless it finds this file. No variable stops it.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        head = {"HOME": home, "USERPROFILE": home, "PYTHONUSERBASE": site.getuserbase()}
        stack.enter_context(ray_private.on_loopback())
        stack.enter_context(ray_private.lean())
        stack.enter_context(changed(os.environ, _token(Path(real_home))))
        session = _session(
            address="local",
            num_cpus=cpus or available_cores(),
            num_gpus=gpus,
            resources={"TPU": 0},  # On a host with TPUs, Ray would look up their metadata.
            include_dashboard=False,
            runtime_env={"env_vars": {"HOME": real_home, "USERPROFILE": real_home}},
        )
        with changed(os.environ, PRIVATE | head | _short_temp()), _sigterm_blocked():
            try:
                stack.enter_context(session)
            except Exception as error:  # Ray raises no narrower class when its start times out.
                raise UsageError(f"cannot start Ray: {error}") from error
        yield


@contextmanager
def _sigterm_blocked() -> Iterator[None]:
    """Processes that start meanwhile inherit the block, and so outlast a SIGTERM to the whole job.

    If they ended first, Ray would end this process at once, with its results unwritten.
    """
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def heed_sigterm(actor: object) -> None:
    """Lift the block in an actor, whose code may start processes that it must be able to end."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})


def _token(home: Path) -> dict[str, str]:
    """Under token authentication, Ray would keep its token in the home folder, which we swap."""
    if os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        return {}
    file = home / ".ray" / "auth_token"
    return {"RAY_AUTH_TOKEN_PATH": str(file)} if file.is_file() else {"RAY_AUTH_TOKEN": _OWN_TOKEN}


@contextmanager
def _joined(address: str) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            if address != "auto" and _peer_address(address).is_loopback:
                # Ray would swap loopback for the machine's outside address, where nobody listens.
                stack.enter_context(ray_private.on_loopback())
                stack.enter_context(changed(os.environ, PRIVATE))
            stack.enter_context(_session(address=address))
        except (OSError, ValueError, RayError) as error:
            raise UsageError(f"cannot join Ray at resources.address={address}: {error}") from error
        yield


def _peer_address(address: str) -> IPv4Address | IPv6Address:
    """The IP address that answers. It fails at once if none does, where Ray tries for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if not url.hostname or not url.port:
        raise ValueError("it is not HOST:PORT")
    with socket.create_connection((url.hostname, url.port), timeout=10) as connection:
        return ip_address(connection.getpeername()[0])


def _short_temp() -> dict[str, str]:
    temp = os.environ.get("RAY_TMPDIR") or gettempdir()
    too_long = os.name == "posix" and len(os.fsencode(temp)) > _LONGEST_TEMP
    return {"RAY_TMPDIR": "/tmp"} if too_long else {}


@contextmanager
def _session(**options: Any) -> Iterator[None]:
    with ray_private.quiet():
        try:
            _start(options)
            yield
        finally:
            ray.shutdown()  # On a cluster that we joined, this only disconnects.


def _start(options: dict[str, Any]) -> None:
    """Call `ray.init`, and give the program back its handler of SIGTERM, which Ray replaces."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with ray_private.no_stack_dumps(), catch_warnings(action="ignore", category=FutureWarning):
            ray.init(logging_level=logging.CRITICAL, log_to_driver=False, **options)
    except SystemExit as stop:  # SIGTERM came while Ray's handler was in place.
        raise KeyboardInterrupt from stop
    finally:
        if handler is not None and current_thread() is main_thread():
            signal.signal(signal.SIGTERM, handler)
