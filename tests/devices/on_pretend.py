"""The code for GPUs, on a second device and against the CPU. test_devices.py runs these."""

import json
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import load, load_file

from fedro_flwr import aggregate
from fedro_flwr._util.locks import held
from fedro_flwr._util.resident import Resident, ResidentReply
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.registry import RULES
from fedro_flwr.models.parameters import get_arrays, unstack
from fedro_flwr.server.config import Config
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.state import State
from fedro_flwr.settings import Part
from fedro_flwr.simulation import engine, paths
from fedro_flwr.simulation.loop import Simulation
from fedro_flwr.training.local import train
from tests.data.tables import patients
from tests.devices.pretend import DEVICE, counts, plugged_in
from tests.simulation.running import run_in, settings, simulate

X = torch.from_numpy(np.random.default_rng(0).normal(size=(11, 300)).astype("f4"))
ALONE = [k for k in RULES if not (r := make_rule(k)).needs_server_data and not r.rule.needs_truth]
SMALL = {"rounds": 2, "n": 4, "f": 1, "fhat": 1, "local_steps": 2, "eval_every": 2}


@pytest.fixture(autouse=True)
def _as_a_gpu(monkeypatch, tmp_path):
    devices = {"cpu": torch.device("cpu"), "cuda": DEVICE}
    monkeypatch.setattr(engine, "resolve_device", devices.get)
    card = SimpleNamespace(total_memory=2**33, uuid="card")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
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


def every_kind_of_array(rng, n):
    """A model and n replies to it: weights, a mask, a frozen table, statistics and a counter."""
    w = [rng.normal(size=shape).astype("f4") for shape in [(90, 70), (3, 3), (4, 5), 6, 6]]
    w = [*w[:4], w[4] ** 2, np.array(3)]
    w[1][0, 0] = -np.inf
    stacks = [np.stack([x] * n) for x in w]
    for k, scale in {0: 0.1, 3: 50, 4: 0.01}.items():
        stacks[k] += rng.normal(scale, scale, stacks[k].shape).astype("f4")
    stacks[5] += np.arange(n)
    return w, stacks


@pytest.mark.parametrize("rule", ["cwtm", "krum_nnm", "centered_clipping", "trust", own_rule])
def test_a_round_on_the_device_is_the_hosts(rule):
    def played(resident):
        w, stacks = every_kind_of_array(np.random.default_rng(0), 9)
        stacks[0][1, 5, 5] = np.nan
        models = unstack([torch.from_numpy(x).to(DEVICE) for x in stacks], resident)
        assert isinstance(models[0], Resident) == resident
        models[2] = [
            models[2][0] + 1,
            *models[2][1:],
        ]  # as an attacker's, which is made on the host
        sent = (ResidentReply(x) if isinstance(x, Resident) else numbered(x) for x in models)
        replies = Replies([Reply(str(k), arrays) for k, arrays in enumerate(sent)])
        config = replace(Config.of(rule, None if rule == "trust" else 2), measure=True, seed=0)
        state = State(numbered(w))
        first, _ = step(config, state, replies)
        return step(config, replace(first, model=state.model), replies)

    def numbered(arrays):
        return {str(k): x for k, x in enumerate(arrays)}

    with plugged_in():
        (state, record), (expected, on_host) = played(True), played(False)
    assert record.rejected == on_host.rejected == {"1": "array '0' holds NaN or infinity"}
    assert_close(state.model, expected.model)
    for column in ("sums", "evidence"):
        ours, theirs = (each.history["sites"][column] for each in (state, expected))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    for name, node in on_host.nodes.items():
        for key in ("share", "norm", "agreement", "trust"):
            assert getattr(record.nodes[name], key) == pytest.approx(getattr(node, key), abs=1e-4)


@pytest.mark.parametrize("strategy", ["cwtm", "krum_nnm", "trust"])
@pytest.mark.parametrize("stack", [False, True])
def test_the_updates_stay_on_the_device(strategy, stack):
    keys = {"n": 12, "rounds": 9, "eval_every": 9, "local_steps": 1, "stack": stack}
    keys |= {"model": Part("mlp", {"hidden": 256})}  # 86,026 values, far more than in sketches
    keys |= {"validation_size": 0}  # or trust would fetch models to try on the data
    keys |= {"strategy": strategy, "fhat": "auto" if strategy == "trust" else 1}
    with plugged_in():
        simulation = Simulation(settings(**SMALL | keys, device="cuda"))
        simulation.advance(), simulation.advance()  # these compare samples of the arrays
        counts.clear()
        simulation.advance()
    assert 2 < counts["values read"] / 86_026 < 2.5  # models: the next one, and the honest mean


def test_replies_that_would_fill_the_device_or_go_to_another_process_leave_it(monkeypatch):
    def trained():
        local = engine.LocalEngine(s := settings(**SMALL, device="cuda"))
        return local.train(1, get_arrays(engine.build_task(s).model), [engine.Order(0)])[0].arrays

    with plugged_in():
        sent = pickle.loads(pickle.dumps(resident := trained()))
        monkeypatch.setattr(engine, "gpu_memory", lambda *_: 2**20)
        fetched = trained()
    assert [*map(type, (resident, sent, fetched))] == [Resident, list, list]
    assert_close(sent, dict(enumerate(fetched)))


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
        progress = simulate(**SMALL, device="cuda")
    assert progress.result["stack"] is False
    (note,) = progress.notes
    assert "stack=true failed its trial (its updates differ" in note
    assert "stack=compiled failed its trial (OSError: no compiler)" in note
    assert "fastest" not in note
    assert json.loads(cached(tmp_path).read_text()).keys() == {"false"}


def test_a_trial_has_the_card_to_itself_and_one_that_failed_is_tried_again(tmp_path, monkeypatch):
    def full(*_):
        with pytest.raises(TimeoutError), held(tmp_path / "cache/trial-card.lock", 0):
            pass
        raise torch.OutOfMemoryError("CUDA out of memory")

    with plugged_in():
        assert "diverges" in simulate(**SMALL, lr=1e30, device="cuda").notes[0]
        # Earlier releases cached a failure as null.
        cached(tmp_path).write_text('{"false": 1000, "true": null}')
        monkeypatch.setattr(paths, "WORTH_COMPILING", np.inf)
        with monkeypatch.context() as patch:
            patch.setattr(engine, "train_stacked", full)
            assert "CUDA out of memory" in simulate(**SMALL, device="cuda").notes[0]
        assert simulate(**SMALL, device="cuda").notes == (
            "Training with stack=true, the fastest path here.",
        )
