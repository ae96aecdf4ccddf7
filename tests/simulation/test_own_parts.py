"""A user's own rules, attacks, data and models, in whole runs."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load

from fedro_flwr._util import trees
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import get_arrays
from fedro_flwr.server.config import Config
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.state import State
from fedro_flwr.settings import Part
from fedro_flwr.simulation.engine import LocalEngine, Order, build_task
from fedro_flwr.simulation.parts import needs_of
from fedro_flwr.simulation.server import Server
from fedro_flwr.tasks import kinds
from tests.simulation.running import run_in, settings, simulate

PEACE = {"n": 4, "f": 0, "fhat": 0, "attack": "none", "strategy": "mean"}


def own(name, **options):
    return Part(f"tests.simulation.parts.{name}", options)


@pytest.mark.parametrize(("how", "rejected"), [("copy", 0), ("complex", 4)])
def test_an_attack_s_reply_is_screened_as_if_it_had_travelled(how, rejected):
    progress = simulate(attack=own("Negating", how=how), model=own("counting_batches"), rounds=1)
    assert progress.rows[1]["rejected"] == rejected


def test_an_attack_cannot_change_the_server_s_model_in_place():
    with pytest.raises(ValueError, match="read-only"):
        simulate(attack=own("Negating", how="in place"), rounds=1)


def test_a_rule_s_state_follows_the_sample_and_no_search_advances_it():
    progress = simulate(strategy=own("counting"), attack="opt_ipm", sample=9, rounds=5)
    (state,) = trees.load(progress.checkpoint)["state"]["server"]["rule"]
    assert state["rounds"].sum() == 5 * 9
    assert state["rounds"][12:].sum() == sum(row["byzantine"] for row in progress.rows[1:]) > 0


def test_a_rule_s_state_and_an_attack_s_survive_a_kill(tmp_path):
    given = {"strategy": own("counting"), "attack": own("drifting"), "sample": 12}
    chosen = settings(rounds=5, checkpoint_seconds=0, **given)
    run_in(tmp_path / "broken", chosen, stop_after=2)
    broken, whole = (run_in(tmp_path / name, chosen) for name in ("broken", "whole"))
    assert broken.rounds == whole.rounds
    assert whole.rounds[5]["error_ratio"] > 20 * whole.rounds[1]["error_ratio"]


def trial_round(config, state, honest, attackers):
    chosen = settings()
    server = Server(chosen, build_task(chosen), [*state.model.values()], None)
    server.config = config
    return server.trial(state, honest, attackers)


def test_an_attacker_s_trial_is_the_server_s_own_round():
    """Down to the rejection of NaN, which a bare rule knows nothing of."""
    x, config = np.random.default_rng(0).normal(size=(7, 3)), Config.of("centered_clipping", 2)
    x[-1], state = np.nan, State({"0": np.ones(3)}, 4, [np.full(3, 0.5)])
    real, _ = step(config, state, Replies([Reply(str(k), {"0": 1 + x[k]}) for k in range(7)]))
    assert_array_equal(trial_round(config, state, range(5), [5, 6])(x), real.model["0"] - 1)


def test_a_trial_with_too_few_updates_gives_the_rule_s_own_result():
    x, state = np.arange(11.0)[:, None], State({"0": np.ones(1)})
    assert trial_round(Config.of("cwmed", 6), state, range(11), range(11, 16))(x) == [5]


@pytest.mark.parametrize(("rows", "ids"), [(3, "012"), (4, "0127"), (5, "01278")])
def test_the_honest_rows_of_a_trial_keep_their_ids(rows, ids):
    def rule(updates, fhat, context):
        assert dict(zip(context.ids, updates[:, 0], strict=True)) == {
            k: i for i, k in enumerate(ids)
        }
        return updates.mean(axis=0)

    trial = trial_round(Config.of(rule, 0), State({"0": np.zeros(1)}), range(3), [7, 8])
    assert trial(np.arange(float(rows))[:, None]) == [(rows - 1) / 2]


def test_asking_for_a_context_leaves_the_partition_as_it_is():
    ours, theirs = (
        simulate(rounds=2, **PEACE | {"strategy": s}) for s in ("mean", own("plain_mean"))
    )
    assert ours.result["class_counts"] == theirs.result["class_counts"]
    assert ours.result["loss"] == pytest.approx(theirs.result["loss"], rel=1e-5)


def test_the_context_s_loss_tells_noise_from_training():
    progress = simulate(strategy=own("least_loss"), rounds=3, partition="iid")
    assert progress.rows[3]["loss"] < progress.rows[0]["loss"]


def test_an_attack_may_poison_inputs_and_add_a_metric():
    attacked, clean = (
        simulate(
            strategy="mean", attack=own("Stamp", target=3), attack_start=start, rounds=8, lr=0.1
        )
        for start in (1, 9)
    )
    assert attacked.result["stamped"] > 0.9 > 0.3 > clean.result["stamped"]
    assert (attacked.metrics[0].name, attacked.metrics[-1].name) == ("accuracy", "stamped")
    assert attacked.rows[1]["train_loss"] == clean.rows[1]["train_loss"]  # honest data is untouched


@pytest.mark.parametrize("rule", ["gm", "krum_nnm", "mean"])
def test_no_attack_reaches_a_frozen_layer(rule):
    given = {"model": own("partly_frozen"), "strategy": rule, "fhat": 3, "rounds": 2}
    start, end = build_task(settings(**given)).model.state_dict(), load(simulate(**given).model)
    assert end["1.weight"].tobytes() == start["1.weight"].numpy().tobytes()
    assert not np.array_equal(end["3.weight"], start["3.weight"])


def test_a_frozen_parameter_that_the_model_changes_travels(tmp_path):
    chosen = settings(model=own("Teacher"), rounds=4, checkpoint_seconds=0, **PEACE)
    assert build_task(chosen).travelling == ["average", "student.weight", "student.bias"]
    run_in(tmp_path / "broken", chosen, stop_after=2)
    broken, whole = (run_in(tmp_path / name, chosen) for name in ("broken", "whole"))
    assert broken.rounds == whole.rounds


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
@pytest.mark.parametrize("stack", [False, True])
def test_a_model_in_any_dtype_trains(dtype, stack):
    given = {"rounds": 5, "lr": 0.1, "momentum": 0.5, "stack": stack}
    assert simulate(model=own("in_dtype", dtype=dtype), **given).result["accuracy"] > 0.6


def test_a_label_for_each_token():
    progress = simulate(data=own("tokens"), model=own("tagger"), lr=5, rounds=8, **PEACE)
    assert progress.rows[0]["accuracy"] < 0.7
    assert progress.result["accuracy"] == 1
    assert np.sum(progress.result["class_counts"]) == 200 * 5


@pytest.mark.parametrize(
    "given",
    [
        {"data": own("quantities"), "model": own("line")},
        {"data": own("quantities", dtype="fraction"), "model": own("line")},
        {"data": own("quantities", task="regression"), "model": "mlp", "lr": 0.005},
    ],
)
def test_quantities_get_the_metrics_of_regression(given):
    progress = simulate(**{"rounds": 20, "lr": 0.05} | PEACE | given)
    result, variance = progress.result, build_task(settings(**given)).test.y.double().var(False)
    assert (result["accuracy"], progress.metrics[0].name) == (None, "r2")
    assert 0.9 < result["r2"] == pytest.approx(1 - result["rmse"] ** 2 / variance.item())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"data": own("quantities")}, "add data.task=regression"),
        ({"data": own("quantities", dtype="float32")}, "add data.task=regression"),
        ({"data": own("labelled", kind="signs")}, r"are -1 and \+1: return \(y > 0\)"),
        ({"data": own("labelled", kind="floats")}, "are float32: convert them to int64"),
        ({"data": own("labelled", kind="rows")}, "one-hot rows of 2: return y.argmax"),
        ({"data": own("labelled", kind="float_rows")}, "one-hot rows of 2: return y.argmax"),
        ({"model": own("Teacher", start=10)}, "parameter average.*register_buffer"),
        ({"data": own("tokens", length=3), "model": own("tagger")}, "either of two axes"),
        ({"model": own("in_dtype", classes=5, dtype="float32")}, "must score 10 classes"),
        ({"data": own("quantities"), "model": own("line"), "attack": "label_flip"}, "no classes"),
        ({"local_steps": 100_000, "batch_size": None, "n": 1, "f": 0, "fhat": 0}, "at most 50,0"),
    ],
)
def test_what_is_in_doubt_or_cannot_work_gets_one_line(given, message):
    with pytest.raises(UsageError, match=message):
        simulate(**given)


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ({"kind": "high"}, True),
        ({"kind": "low"}, False),
        ({"kind": "high", "task": "classification"}, False),
    ],
)
def test_many_labels_that_never_occur_draw_a_warning(options, warns, caplog):
    build_task(settings(data=own("labelled", **options), **PEACE))
    assert ("47 never occur" in caplog.text) == ("data.task=regression" in caplog.text) == warns


def test_an_attack_on_labels_is_refused_before_a_run_without_any():
    chosen = settings(data="quadratic", attack="label_flip")
    with pytest.raises(UsageError, match="no labels, which attack=label_flip needs"):
        kinds.kind_of(chosen).check(chosen, needs_of(chosen))


def test_shards_of_unequal_size_each_train_on_their_own():
    trained = []
    for stack in (False, True):
        task = build_task(chosen := settings(stack=stack, **PEACE))
        sizes = zip(task.shards, [5, 40, 27, 300], strict=True)
        task.shards = [shard._replace(indices=shard.indices[:size]) for shard, size in sizes]
        engine = LocalEngine(chosen, task)
        trained.append(engine.train(1, get_arrays(task.model), [*map(Order, range(4))]))
    for alone, stacked in zip(*trained, strict=True):
        assert_allclose(stacked.arrays[0], alone.arrays[0], atol=1e-6)


def test_a_new_task_is_one_file(tmp_path, monkeypatch):
    (tmp_path / "shifted.py").write_text(
        "from fedro_flwr.tasks.kinds.quadratic import Quadratic\n"
        "def check(settings, validation): return settings\n"
        "def build(settings, validation, device): return Quadratic(4, 0, 0, G=0, w0=8)\n"
    )
    monkeypatch.setattr(kinds, "__path__", [*kinds.__path__, str(tmp_path)])
    monkeypatch.delitem(sys.modules, f"{kinds.__name__}.shifted", raising=False)
    assert simulate(data="shifted", rounds=1, local_steps=1, lr=0.5, **PEACE).result["w"] == 4
