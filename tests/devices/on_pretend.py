"""The code for GPUs, on a second device and against the CPU. test_devices.py runs these."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import load, load_file

from fedro_flwr import aggregate
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.registry import RULES
from fedro_flwr.settings import Part
from fedro_flwr.simulation import engine, paths
from fedro_flwr.tasks.parameters import get_arrays
from fedro_flwr.tasks.training import train
from tests.devices.pretend import DEVICE, counts, plugged_in
from tests.simulation.running import run_in, settings, simulate
from tests.tasks.tables import patients

X = torch.from_numpy(np.random.default_rng(0).normal(size=(11, 300)).astype("f4"))
ALONE = [k for k in RULES if not (r := make_rule(k)).needs_server_data and not r.rule.needs_truth]
SMALL = {"rounds": 2, "n": 4, "f": 1, "fhat": 1, "local_steps": 2, "eval_every": 2}


@pytest.fixture(autouse=True)
def _as_a_gpu(monkeypatch, tmp_path):
    devices = {"cpu": torch.device("cpu"), "cuda": DEVICE}
    monkeypatch.setattr(engine, "resolve_device", devices.get)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=2**33)
    )
    monkeypatch.setenv("FEDRO_CACHE", str(tmp_path / "cache"))


def assert_close(ours, expected, atol=1e-5):
    for name, array in expected.items():
        np.testing.assert_allclose(ours[name], array, atol=atol)


def test_the_device_is_strict():
    with plugged_in():
        with pytest.raises(RuntimeError, match="two devices"):
            X.to(DEVICE) + X
        with pytest.raises((RuntimeError, TypeError)):
            X.to(DEVICE).numpy()


def own_rule(updates, fhat, context):
    assert type(updates) is type(context.w) is np.ndarray
    return np.median(updates, axis=0)


@pytest.mark.parametrize("rule", [*ALONE, "cwtm_nnm_arc", "krum_bucketing", own_rule])
def test_a_rule(rule):
    expected = aggregate(X, rule, 2)
    with plugged_in():
        found = aggregate(X.to(DEVICE), rule, 2)
        assert found.device == DEVICE
        torch.testing.assert_close(found.cpu(), expected)


@pytest.mark.parametrize(
    "keys",
    [
        {"stack": True, "momentum": 0.5, "proximal_mu": 0.1, "attack": "label_flip"},
        {"stack": False, "optimizer": "adam", "attack": "backdoor"},
        {"stack": True, "model": "cnn", "data": Part("digits", {"augment": True})},
        {"strategy": "trust", "fhat": "auto", "attack": "chameleon", "hold_out": True},
        {"strategy": "fltrust", "attack": "blind_spot", "hold_out": True},
        {"strategy": "fedgreed", "attack": Part("composed", {"direction": "one_class"})},
        {"attack": "ascent", "local_epochs": 1, "examples": 200, "server": "adam"},
    ],
    ids=str,
)
def test_a_simulation(keys):
    expected = load(simulate(**SMALL | keys).model)
    atol = 1e-4 if "optimizer" in keys else 1e-5  # Adam magnifies the rounding of tiny gradients
    with plugged_in():
        assert_close(load(simulate(**SMALL | keys, device="cuda").model), expected, atol)
    assert counts["operations"] > 100


def test_a_table(tmp_path):
    patients().to_csv(file := tmp_path / "t.csv")
    keys = SMALL | {"data": Part("table", {"label": "Outcome"}), "data_root": file}
    expected = load(simulate(**keys).model)
    with plugged_in():
        assert_close(load(simulate(**keys, device="cuda").model), expected)


def test_a_local_step_reads_nothing_back():
    def reads(steps):
        s = settings(**SMALL | {"local_steps": steps, "momentum": 0.5}, device="cuda")
        with plugged_in():
            w = get_arrays((task := engine.build_task(s)).model)
            counts.clear()
            train(task.model, w, task.shards[0], engine.local_sgd(s, task), 0.1, (1, 0))
        return counts["reads"]

    assert 0 < reads(1) == reads(5)


def cached(tmp_path):
    (file,) = (tmp_path / "cache").glob("paths-*.json")
    return file


def test_the_fastest_path_is_cached_and_a_resume_keeps_its_own(tmp_path):
    def run(name, rounds):
        with plugged_in():
            return run_in(tmp_path / name, settings(**SMALL | {"rounds": rounds}, device="cuda"))

    run("first", 1)
    times = json.loads(cached(tmp_path).read_text())
    assert times.keys() == {"false", "true"}  # so short a run is not worth compiling
    assert all(times.values())
    cached(tmp_path).write_text('{"false": 2, "true": 1}')
    assert run("resumed", 1).measured("stack") is True
    cached(tmp_path).write_text('{"false": 1, "true": 2}')
    assert run("new", 1).measured("stack") is False
    assert run("resumed", 3).measured("stack") is True
    expected = load(simulate(**SMALL | {"rounds": 3}).model)
    assert_close(load_file(tmp_path / "resumed/model.safetensors"), expected)


def test_a_path_that_is_wrong_or_fails_is_never_taken(tmp_path, monkeypatch):
    def mixed_up(*arguments):
        return stacked(*arguments)[::-1]

    def no_compiler(*_, **__):
        raise OSError("no compiler")

    stacked = engine.train_stacked
    monkeypatch.setattr(engine, "train_stacked", mixed_up)
    monkeypatch.setattr(torch, "compile", no_compiler)
    monkeypatch.setattr(paths, "WORTH_COMPILING", 0)
    with plugged_in():
        assert simulate(**SMALL, device="cuda").result["stack"] is False
    times = json.loads(cached(tmp_path).read_text())
    assert (times["true"], times["compiled"]) == (None, None)
