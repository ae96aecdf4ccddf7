import os
import shlex
import sys

# Set before anything imports Flower, which otherwise calls home.
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
# Tests run side by side, and torch's idle threads would spin on each other's cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since the tests of Ray and of Flower's servers mostly wait."""
    return (os.cpu_count() or 1) + 1


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """The two slow folders go first, each to one process. Any other file stays together too."""
    slow = "deployment", "sweep"
    items.sort(key=lambda item: item.path.parent.name not in slow)
    for item in items if config.pluginmanager.hasplugin("xdist") else ():
        folder = item.path.parent.name
        group = folder if folder in slow else f"{folder}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def _own_data_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDRO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def command(monkeypatch, tmp_path, capsys):
    """The run command, in this process and in an empty folder: its status, output and errors."""
    from hydra.core.hydra_config import HydraConfig

    from fedro_flwr.commands import run

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "tune_process", lambda threads: None)

    def call(line):
        monkeypatch.setattr(sys, "argv", ["run", *shlex.split(line)])
        try:
            status = run.main()
        except SystemExit as stop:
            status = stop.code
        finally:
            HydraConfig.instance().cfg = None
        return status, *capsys.readouterr()

    return call
