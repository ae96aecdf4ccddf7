import os
import socket
import subprocess
import sys
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
import ray

from fedro_flwr.cluster import ray_private
from fedro_flwr.cluster.connection import PRIVATE, connect, private_ray
from fedro_flwr.cluster.pool import ActorPool
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Execution, Resources
from tests.sweep.probe import BlindToGpus, Probe, Stuck, Unusable, ask
from tests.sweep.support import alive, wait_until


def start(kind, jobs, **resources):
    return ActorPool.start(kind, Execution(resources=Resources(**resources)), jobs)


def ray_processes():
    (raylet,) = (p for p in psutil.Process().children() if p.name() == "raylet" and alive(p))
    heads = [p for p in psutil.Process().children() if alive(p) and "/ray/" in str(p.cmdline())]
    return heads, raylet.children(recursive=True)


def test_fractions_of_logical_gpus_are_packed_and_freed(cluster):
    with start(Probe, jobs=9, gpus=0.5) as pool:
        actors = ask(pool, "describe")
        processes = [psutil.Process(actor["pid"]) for actor in actors]
    assert sorted(actor["CUDA_VISIBLE_DEVICES"] for actor in actors) == ["0", "0", "1", "1"]
    wait_until(lambda: not any(map(alive, processes)))


def test_an_actor_on_a_gpu_is_replaced_after_an_error(cluster):
    with start(Probe, jobs=1) as pool:
        (before,), (failed,), (after,) = (ask(pool, m) for m in ("describe", "fail", "describe"))
    assert before["CUDA_VISIBLE_DEVICES"] in ("0", "1")  # without asking for one
    assert "device-side assert" in str(failed.error)
    assert "in fail" in failed.traceback
    assert before["pid"] != after["pid"]


def test_our_ray_keeps_to_itself(cluster):
    with start(Probe, jobs=1, cpus=3, gpus=0) as pool:
        actor = ask(pool, "describe")[0]
        heads, workers = ray_processes()
        listeners = [
            ip_address(connection.laddr.ip.removeprefix("::ffff:"))
            for process in filter(alive, [psutil.Process(), *heads, *workers])
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
    assert len(listeners) >= 4
    assert all(address.is_loopback for address in listeners)
    for head in heads:
        variables = head.environ()
        assert variables["RAY_USAGE_STATS_ENABLED"] == "0"
        assert variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
        assert variables["HOME"] != os.environ["HOME"]
        assert Path(variables["HOME"], "ray_bootstrap_config.yaml").exists()
    assert actor["HOME"] == os.environ["HOME"]
    assert actor["FLWR_TELEMETRY_ENABLED"] == "0"
    assert (actor["threads"], actor["OMP_NUM_THREADS"]) == (3, "3")
    assert actor["CUDA_VISIBLE_DEVICES"] == ""


def test_absent_resources_are_refused_at_once(cluster):
    with pytest.raises(UsageError, match=r"3 GPUs, but .* 2 GPUs"), start(Probe, jobs=1, gpus=3):
        pass


def test_actors_that_cannot_start_say_why(cluster):
    failure = pytest.raises(UsageError, match=r"cannot start.*No module named 'torch'")
    with failure, start(Unusable, jobs=1, retries=0) as pool:
        ask(pool, "describe")


def test_an_address_without_a_cluster_is_refused(monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)  # whatever other tests have started
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        addresses = {f"127.0.0.1:{closed.getsockname()[1]}": "refused", "127.0.0.1": "HOST:PORT"}
        for address, cause in addresses.items():
            with pytest.raises(UsageError, match=f"cannot join.*{cause}"), connect(address):
                pass


def test_a_ray_that_cannot_start_says_why(monkeypatch):
    def time_out(**options):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(ray, "init", time_out)  # a real one takes half a minute to give up
    monkeypatch.setattr(ray, "shutdown", lambda: None)  # the other tests still need theirs
    home = os.environ["HOME"]
    with pytest.raises(UsageError, match=r"cannot start Ray.*timed out"), private_ray():
        pass
    assert os.environ["HOME"] == home


def test_a_ray_without_the_loopback_switch_is_not_started(monkeypatch):
    monkeypatch.delattr(ray_private.ray_constants, "ENABLE_RAY_CLUSTER")
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("Ray was started"))
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    with pytest.raises(UsageError, match="lacks the switch that keeps it on loop"), private_ray():
        pass


@pytest.mark.parametrize("methods", [(), ("start_ray_processes", "kill_all_processes")])
def test_a_ray_that_lacks_methods_starts_with_all_network_switches(monkeypatch, methods):
    """The real Node calls these methods itself, so another class plays a Ray without them."""

    def init(**options):
        for name in methods:
            getattr(node(), name)()
        assert not ray_private.ray_constants.ENABLE_RAY_CLUSTER
        assert not options["include_dashboard"]
        assert os.environ.items() >= PRIVATE.items()
        assert Path(os.environ["HOME"], "ray_bootstrap_config.yaml").exists()
        calls.append("init")

    calls = []
    own = {name: lambda *_, name=name, **__: calls.append(name) for name in methods}
    node = type("Node", (), own)
    monkeypatch.setattr(ray_private, "Node", node)
    monkeypatch.setattr(ray_private, "_ORIGINAL", own)
    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    with private_ray():
        assert calls == [*methods, "init"]


def test_this_ray_has_every_name_that_we_change():
    """Without one of them, Ray would only be slower or louder, and no other test might notice."""
    starts = ["start_monitor", "start_log_monitor", "start_api_server", "start_ray_processes"]
    assert {*starts, "kill_all_processes", "get_gcs_client"} <= ray_private._ORIGINAL.keys()
    assert hasattr(ray_private.ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER")
    assert hasattr(ray_private.worker, "_worker_logs_enabled")


def test_a_gpu_that_torch_cannot_use_leaves_all_the_cores(cluster):
    warnings = []
    with ActorPool.start(BlindToGpus, Execution(), 9, warnings.append) as pool:
        assert pool.placement.actors == 2
        actors = ask(pool, "describe")
    assert [actor["CUDA_VISIBLE_DEVICES"] for actor in actors] == [""] * 4
    assert ["no driver), so the work goes to 4 actors" in each for each in warnings] == [True]
    refusal = pytest.raises(UsageError, match=r"torch cannot use \(GPU .*\); use device=cpu")
    with refusal, ActorPool.start(BlindToGpus, Execution(device="cuda"), 1) as pool:
        ask(pool, "describe")


def test_a_start_that_stalls_ends_in_one_line(cluster, monkeypatch):
    monkeypatch.setattr("fedro_flwr.cluster.pool.START_SECONDS", 0)
    with pytest.raises(UsageError, match="no actor of Ray's has started"), start(Stuck, 1) as pool:
        ask(pool, "describe")


def test_under_token_authentication_a_private_ray_works(pytestconfig, tmp_path):
    """In a process of its own, since Ray reads the mode once."""
    words = [sys.executable, "-m", "tests.sweep.with_token"]
    variables = {k: v for k, v in os.environ.items() if not k.startswith("RAY_AUTH")}
    variables |= {"RAY_AUTH_MODE": "token", "HOME": str(tmp_path)}
    said = subprocess.check_output(words, cwd=pytestconfig.rootpath, env=variables, timeout=200)
    assert said.split()[-1] == b"token"
    assert not (tmp_path / ".ray").exists()
