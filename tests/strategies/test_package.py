import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.strategies.federation import APIS, flat, model, near_one

NAMED = {
    "Mean": "mean",
    "CWTM": "cwtm",
    "CWMed": "cwmed",
    "GeometricMedian": "gm",
    "Krum": "krum",
    "KrumNNM": "krum_nnm",
    "MultiKrum": "multi_krum",
    "Bulyan": "bulyan",
    "CenteredClipping": "centered_clipping",
    "CAF": "caf",
    "RLR": "rlr",
}

IMPORT = """
import logging, os, random, sys, warnings
import flwr.server.strategy, flwr.serverapp.strategy, numpy as np

def settings():
    logger = logging.getLogger("flwr")
    return (dict(os.environ), np.geterr(), random.getstate(), logger.level, logger.handlers[:],
            logging.root.level, logging.root.handlers[:], sys.getrecursionlimit())

before = settings()
import fedro_flwr.strategies, fedro_flwr.strategies.message
assert settings() == before
assert not {"torch", "ray", "hydra"} & sys.modules.keys()
"""


def test_importing_loads_nothing_heavy_and_changes_nothing():
    done = subprocess.run([sys.executable, "-c", IMPORT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


PACKAGING = Path(__file__).parents[2] / "packaging" / "server"
LAB = "torch ray hydra omegaconf scipy sklearn matplotlib pylatexenc pyarrow yaml"
EXTRA = "pandas pydantic jinja2"

# The arguments are the wheel's files, the packages to hide, the module, and its own arguments.
FROM_WHEEL = """
import runpy, sys
_, files, hidden, *sys.argv = sys.argv
sys.path.insert(0, files)
sys.modules.update(dict.fromkeys(hidden.split()))
import fedro_flwr
assert all(path.startswith(files) for path in fedro_flwr.__path__)
runpy.run_module(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    """Runs a command from the files of the server's wheel alone."""
    if not PACKAGING.exists():
        pytest.skip("the wheel is built from a checkout")
    building = pytest.importorskip("hatchling.builders.wheel")
    files = tmp_path_factory.mktemp("wheel")
    (wheel,) = building.WheelBuilder(str(PACKAGING)).build(directory=str(files))
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(files)

    def run(module, *words, hidden=LAB):
        command = [sys.executable, "-I", "-c", FROM_WHEEL, files, hidden, f"fedro_flwr.{module}"]
        return subprocess.run([*command, *words], capture_output=True, text=True)

    return run


@pytest.fixture
def deployment(tmp_path):
    api = APIS["message"]
    strategy = api.ours.CWMed(folder=tmp_path)
    for t in (1, 2):
        api.train(strategy, model(), near_one(), t=t)
    strategy.close()
    return tmp_path


def test_the_servers_wheel_reports_on_a_deployment(from_wheel, deployment):
    done = from_wheel("report", deployment)
    assert done.returncode == 0, done.stderr
    assert "in rounds 1 to 2" in done.stdout
    assert '<path class="share"' in (deployment / "report.html").read_text("utf-8")
    assert "need the full package" in from_wheel("report", "--help", hidden=f"{LAB} {EXTRA}").stdout


def test_the_servers_wheel_reports_what_its_admin_command_did(from_wheel, deployment):
    for words in (["ban", "3", "--why", "wrong units"], ["rollback", "1", "--why", "a drill"]):
        done = from_wheel("admin", deployment, *words, hidden=f"{LAB} {EXTRA}")
        assert done.returncode == 0, done.stderr
    trail = from_wheel("report", deployment).stdout.partition("Audit trail")[2]
    assert "ban 3 (round 2): wrong units" in trail and "from round 2 to 1: a drill" in trail


def test_the_servers_wheel_says_what_a_report_lacks(from_wheel, deployment, tmp_path_factory):
    sweep = tmp_path_factory.mktemp("sweep")
    (sweep / "sweep.json").write_text(json.dumps({"format": 4}))
    for folder, remedy in {deployment: "fedro-flwr-server[report]", sweep: "full package"}.items():
        done = from_wheel("report", folder, hidden=f"{LAB} {EXTRA}")
        assert (done.returncode, done.stderr.count("\n")) == (2, 1) and remedy in done.stderr


def test_both_apis_have_the_same_names():
    for api in APIS.values():
        assert set(api.ours.__all__) == {
            *NAMED,
            *("Trust", "FLAME", "FoolsGold", "AlignIns", "LASA"),
            "ShadowRecord",
            "FedRo",
            "Robust",
            "RoundRecord",
            "NodeRecord",
        }


@pytest.mark.parametrize(("name", "rule"), NAMED.items())
def test_a_named_strategy_is_fedavg_with_its_rule(api, name, rule):
    named = getattr(api.ours, name)(fhat=2, fraction_evaluate=0.5)
    assert isinstance(named, api.flower.FedAvg) and named.fraction_evaluate == 0.5
    assert repr(named) == f"{name}({rule} with fhat=2)"
    a, b = (api.train(s, model(), near_one())[0] for s in (named, api.ours.FedRo(rule, 2)))
    assert flat(a).tobytes() == flat(b).tobytes()


@pytest.mark.parametrize("name", ["CWMed", "GeometricMedian", "Mean"])
def test_some_need_no_fhat(api, name):
    new, _ = api.train(getattr(api.ours, name)(), model(), near_one())
    assert flat(new) == pytest.approx(1, abs=0.02)


def test_a_small_sample_is_raised_to_what_the_rule_needs_and_a_spare(api):
    small = {"fraction_fit" if api is APIS["legacy"] else "fraction_train": 0.1}
    for strategy in (
        api.ours.Bulyan(2, **small),
        api.ours.Robust(api.flower.FedAvg(**small), "bulyan", 2),
    ):
        assert api.train(strategy, model(), near_one(30))[1]["fedro_used"] == 12
