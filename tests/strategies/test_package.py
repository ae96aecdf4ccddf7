import subprocess
import sys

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


def test_both_apis_have_the_same_names():
    for api in APIS.values():
        assert set(api.ours.__all__) == {
            *NAMED,
            "Trust",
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
