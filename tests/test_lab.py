"""The lab as a notebook uses it, on a table of hospitals and on functions made on the spot."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from fedro_flwr import lab
from fedro_flwr.errors import UsageError
from fedro_flwr.reporting import report
from fedro_flwr.user_code import UserObject
from tests.data.tables import SIZES, inputs, patients, read

FRAME = patients()
HOSPITALS = ["data.label=outcome", "data.client=site", "f=1", "fhat=1", "rounds=15", "lr=0.1"]
QUICK = {"n": 4, "f": 1, "fhat": 1, "rounds": 2}
X = np.random.default_rng(0).normal(size=(200, 3))


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_dataframe_gives_what_its_file_gives_to_the_command(command):
    result = lab.run(*HOSPITALS, data=FRAME)
    assert not [*Path().iterdir()]
    FRAME.to_csv("patients.csv", index=False)
    status, out, _ = command(f"data=table data.root=patients.csv {' '.join(HOSPITALS)} out=run")
    assert (status, out.count("Read 240 rows")) == (0, 2)
    assert f"worst_client_accuracy: {result.metrics['worst_client_accuracy']:.2%}" in out
    assert lab.load("run").accuracy.item() == result.accuracy == result.rounds.accuracy[15] > 0.8

    records = read(FRAME, client="Site")
    right = result.model(torch.tensor(inputs(records))).argmax(1).numpy() == records.y
    by_site = pd.Series(right)[records.test].groupby(FRAME.Site).mean()
    assert result.metrics["client_accuracy"] == pytest.approx([*by_site[result.metrics["clients"]]])
    assert result.metrics["worst_client_accuracy"] == by_site[result.metrics["clients"][:4]].min()


def test_the_seed_picks_the_byzantine_hospital_and_the_report_says_who_pays(capsys):
    attackers = set()
    for seed, fhat in ((0, 1), (0, 2), (1, 1), (2, 1)):
        keys = {"seed": seed, "fhat": fhat, "rounds": 2, "out": f"all/{seed}{fhat}"}
        names = lab.run(*HOSPITALS, data=FRAME, **keys).metrics["clients"]
        assert sorted(names) == sorted(SIZES)
        attackers.add(names[-1])
    assert len(attackers) > 1
    report("all")
    tables = Path("all/table.md").read_text("utf-8")
    assert all(words in tables for words in ("Who pays", "Balanced accuracy", "Worst honest"))
    assert Path("all/figures/influence.png").exists()


def test_regression_is_measured_in_the_labels_units():
    result = lab.run(*HOSPITALS[1:], "data.label=Cost", data=FRAME, rounds=40, lr=0.02)
    spread = FRAME.Cost[read(FRAME, label="Cost", client="Site").test].std(ddof=0)
    assert result.accuracy is None
    assert result.metrics["r2"] > 0.8
    assert result.metrics["rmse"] == pytest.approx(spread * (1 - result.metrics["r2"]) ** 0.5, 1e-4)


def test_a_backdoor_in_a_table():
    result = lab.run(
        *HOSPITALS, data=FRAME, strategy="mean", attack="backdoor", **{"attack.target": 1}
    )
    assert result.metrics["attack_success"] > 0.9


def test_a_module_is_left_as_it_was_and_a_rule_starts_afresh():
    class Counting:
        calls = 0

        def __call__(self, updates, fhat):
            self.calls += 1
            return np.median(updates, axis=0) / self.calls

    module, rule = nn.Linear(3, 2), Counting()
    before = module.weight.clone()
    a, b = (lab.run(data=(X, X[:, 0] > 0), model=module, strategy=rule, **QUICK) for _ in "ab")
    assert a.rounds.equals(b.rounds)
    assert torch.equal(module.weight, before)
    assert not torch.equal(a.model.weight, before)


def test_a_redefined_function_is_run_anew_and_never_mistaken_for_a_stored_one():
    def scaled(updates, fhat, by):
        return by * np.median(updates, axis=0)

    first = lab.run(strategy=partial(scaled, by=1), out="run", **QUICK)
    assert lab.run(strategy=partial(scaled, by=1), out="run", **QUICK).metrics == first.metrics
    with pytest.raises(UsageError, match=r"notebook\.scaled has changed"):
        lab.run(strategy=partial(scaled, by=0), out="run", **QUICK)
    assert lab.run(strategy=partial(scaled, by=0), **QUICK).rounds.loss.nunique() == 1


def test_a_digest_is_the_same_in_another_process_and_follows_globals():
    program = (
        "import numpy as np\nfrom fedro_flwr.user_code import UserObject\nSCALE = {}\n"
        "class Rule:\n  def __call__(self, x): return [np.ones(2) * SCALE for k in {{'a', 'b'}}]\n"
        "digest = UserObject.of(Rule()).digest\n"
    )

    def digest(text):
        exec(text, names := {"__name__": "__main__"})
        return names["digest"]

    other = subprocess.check_output(
        [sys.executable, "-c", program.format(1) + "print(digest)"], text=True
    )
    assert other.strip() == digest("\n\n" + program.format(1)) != digest(program.format(2))
    module = nn.Sequential(nn.Linear(2, 2), nn.LazyLinear(2))
    before = UserObject.of(module)
    module[0].requires_grad_(False)
    assert UserObject.of(module) != before
    assert UserObject.of(FRAME) == UserObject.of(FRAME.copy()) != UserObject.of(FRAME.assign(Age=1))


def test_a_functions_text_labels_and_bytes_work_and_nan_is_named():
    x, y = (X * 40 + 128).clip(0, 255).astype("u1"), np.where(X[:, 0] > 0, "up", "down")
    result = lab.run(data=((x, y), (x, y)), **QUICK | {"rounds": 30}, lr=0.1, partition="iid")
    assert result.metrics["classes"] == ["down", "up"]
    assert result.accuracy > 0.8
    holed = np.where(X > 2.5, np.nan, X)
    with pytest.raises(UsageError, match=r"training inputs of notebook\.lambda hold NaN"):
        lab.run(data=lambda: ((holed, y), (X, y)), **QUICK)


def of_root(root):
    return [(X, (X[:, len(root.name) % 3] > 0).astype(int))] * 2


def test_two_roots_for_a_function_are_two_runs():
    for name in ("a", "bb"):
        Path(name).mkdir()
    lab.run(f"data={__name__}.of_root", "data.root=a", out="run", **QUICK)
    with pytest.raises(UsageError, match=r"holds a run with data\.root="):
        lab.run(f"data={__name__}.of_root", "data.root=bb", out="run", **QUICK)


def test_mistakes_and_crashes_are_raised():
    FRAME.to_csv("patients.csv")
    for words, keys, error in [
        (["data=folder", "data.root=patients.csv"], {}, "that is for data=table"),
        (["data.root=patients.csv"], {}, "that is for data=table"),
        (["data=table", "data.root=patients.csv"], {}, "needs data.label="),
        (HOSPITALS[:2], {"data": FRAME, "f": 4}, "the data name 5 clients"),
        ([], {"partition": "natural"}, "needs data that name their clients"),
        ([], {"fhatt": 1}, "did you mean 'fhat'"),
        ([], {"optimizer": "adam", "momentum": 0.9}, "its own momentum"),
        (["experiment=gauntlet"], {}, "is a sweep"),
    ]:
        with pytest.raises(UsageError, match=error):
            lab.run(*words, **keys)
    with pytest.raises(ZeroDivisionError):
        lab.run(strategy=lambda updates, fhat: 1 / 0, **QUICK)


def test_tensorboard_has_each_round_once_after_a_resume():
    for rounds in (2, 4):
        result = lab.run(log="tensorboard", out="run", **QUICK | {"rounds": rounds})
    events = EventAccumulator("run/tensorboard").Reload().Tensors("accuracy")
    assert [event.step for event in events] == [0, 1, 2, 3, 4]
    assert events[-1].tensor_proto.float_val == pytest.approx([result.accuracy])


def test_server_lr_scales_the_step_of_a_plain_server():
    keys = {"data": "quadratic", "data.G": 0, "f": 0, "fhat": 0, "rounds": 1, "lr": 0.5}
    assert lab.run(**keys).metrics["w"] == 0.5
    assert lab.run(**keys, server_lr=0.01).metrics["w"] == pytest.approx(0.995)


SWITCHES = {"OMP_WAIT_POLICY": "PASSIVE", "FLWR_TELEMETRY_ENABLED": "0"}


def test_the_switches_are_set_before_torch_is_imported():
    program = f"""
import os, sys
from fedro_flwr import lab

def watch(event, arguments):
    if event == "import" and arguments[0] == "torch":
        print(*map(os.environ.get, {[*SWITCHES]}), flush=True)
        os._exit(0)

sys.addaudithook(watch)
lab.run(rounds=1)
"""
    variables = {name: value for name, value in os.environ.items() if name not in SWITCHES}
    said = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    assert said.split() == [*SWITCHES.values()]


@pytest.mark.parametrize("call", [lab.run, lab.sweep, lab.redteam, lab.load_run])
def test_the_lab_sets_only_the_switches_that_the_user_has_not(monkeypatch, call):
    for own in SWITCHES:
        for name in SWITCHES:
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(own, "mine")
        with pytest.raises(UsageError):
            call("no_such_key=1")
        assert {name: os.environ[name] for name in SWITCHES} == SWITCHES | {own: "mine"}
