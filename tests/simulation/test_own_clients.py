"""Subclasses of HonestClient and torch's optimisers, in whole runs."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load

from fedro_flwr import lab
from fedro_flwr._util import trees
from fedro_flwr._util.flat import flatten
from fedro_flwr.compose.app import compose
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import get_arrays, set_arrays
from fedro_flwr.settings import Part
from fedro_flwr.simulation.engine import LocalEngine, Order, build_task, local_sgd
from fedro_flwr.simulation.loop import Simulation
from fedro_flwr.training.local import draw_batches
from tests.simulation import own_clients
from tests.simulation.running import run_in, settings, simulate

HERE = own_clients.__name__
PEACE = {"n": 4, "f": 0, "fhat": 0, "attack": "none", "strategy": "mean"}
EXAMPLES = Path(__file__).parents[2] / "examples" / "own_clients"


@pytest.fixture
def one_thread():
    """Plain clients each get a thread of their own, and the number of threads affects rounding."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def own(name, **options):
    return Part(f"{HERE}.{name}", options)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"momentum": 0.9, "weight_decay": 0.01, "schedule": "paper"},
        {"optimizer": "adam", "proximal_mu": 0.5, "local_epochs": 1},
        {"model": Part("mlp", {"norm": "batch"}), "attack": "label_flip", "f": 1},
    ],
)
def test_a_subclass_that_changes_nothing_gives_the_same_bits(one_thread, given):
    given = PEACE | {"rounds": 3, "stack": False} | given
    ours, theirs = simulate(**given), simulate(**given, client=own("Unchanged"))
    assert (theirs.model, theirs.rows) == (ours.model, ours.rows)


@pytest.mark.parametrize(
    ("name", "options", "build"),
    [
        ("sgd", {"momentum": 0.9}, partial(torch.optim.SGD, momentum=0.9)),
        ("adamw", {"betas": [0.5, 0.9]}, partial(torch.optim.AdamW, betas=(0.5, 0.9))),
        ("torch.optim.RMSprop", {}, torch.optim.RMSprop),
    ],
)
def test_a_named_optimiser_trains_as_a_plain_torch_loop(name, options, build):
    s = settings(**PEACE, optimizer=name, optimizer_options=options, weight_decay=0.1)
    task = build_task(s)
    w = get_arrays(task.model)
    (trained,) = LocalEngine(s, task).train(1, w, [Order(2)])
    optimiser = build(task.model.parameters(), lr=s.lr, weight_decay=0.1)
    for x, y in draw_batches([task.shards[2]], local_sgd(s, task), [(1, 2)]):
        optimiser.zero_grad()
        task.loss(task.model(x), y).backward()
        optimiser.step()
    assert_array_equal(flatten(trained.arrays), flatten(get_arrays(task.model)))


def test_pretraining_and_the_server_use_an_optimiser_that_needs_a_closure():
    given = {"optimizer": "lbfgs", "optimizer_options": {"max_iter": 5}, "batch_size": None}
    given |= PEACE | {"strategy": "fltrust", "lr": 0.3, "local_steps": 1}
    first, last = simulate(**given, pretrain=6, rounds=1).rows
    assert min(first["accuracy"], last["accuracy"]) > 0.8


@pytest.mark.parametrize("attack", [own("Restless"), Part("optimised_trigger")])
def test_classes_resume_bit_for_bit(tmp_path, attack):
    given = {"client": own("Restless"), "attack": attack, "n": 6, "f": 2, "fhat": 1, "sample": 5}
    chosen = settings(rounds=4, checkpoint_seconds=0, attack_start=2, **given)
    run_in(tmp_path / "broken", chosen, stop_after=2)
    broken, whole = (run_in(tmp_path / name, chosen) for name in ("broken", "whole"))
    assert broken.rounds == whole.rounds
    assert broken.result["true_positive_rate"] == whole.result["true_positive_rate"]
    models = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("broken", "whole"))
    assert len({*models}) == 1


def test_the_honest_clients_numbers_are_averaged_into_columns():
    rows = simulate(client=own("Restless"), n=5, f=1, fhat=1, rounds=2).rows
    assert [(row["fit_steps"], row["fit_id"]) for row in rows] == [
        (None, None),
        (5, 1.5),
        (10, 1.5),
    ]
    assert "fit_word" not in rows[0]


def test_attackers_keep_their_own_state_and_hand_on_the_shared_one():
    done = simulate(attack=own("Counting"), n=7, f=3, fhat=3, rounds=4, attack_start=3)
    assert [(row["mine"], row["ours"]) for row in done.rows] == [(0, 0)] * 3 + [(1, 3), (2, 6)]
    assert "attack_success" not in [metric.name for metric in done.metrics]


def test_a_trigger_of_one_s_own_is_taught_and_measured():
    given = PEACE | {"attack": own("Edge", target=3, lr=0.1), "f": 1, "rounds": 15}
    done, task = simulate(**given), build_task(settings(**given))
    set_arrays(task.model, [load(done.model)[name] for name in task.model.state_dict()])
    x, y = task.test.batch(slice(None))
    x = x[y != 3].clone()
    x[..., 0] = 3
    by_hand = (task.model(x).argmax(1) == 3).double().mean().item()
    assert done.result["attack_success"] == pytest.approx(by_hand)
    assert by_hand > 0.9
    assert simulate(**given | {"strategy": "oracle"}).result["attack_success"] < 0.5


def test_attackers_train_by_their_own_keys_and_are_as_many_as_asked():
    attack = own("Told", lr=0.3, local_steps=2, batch_size=7, expected=[0.3, 2, 7, 2, 9, 5])
    given = {"n": 20, "f": 5, "fhat": 2, "sample": 9, "sample_attackers": 2, "local_epochs": 1}
    done = simulate(attack=attack, rounds=12, **given)
    assert {(row["sampled"], row["byzantine"]) for row in done.rows[1:]} == {(9, 2)}
    assert None not in done.result["client_influence"]


def test_a_function_that_trains_takes_those_keys_too(one_thread):
    given = PEACE | {"f": 1, "rounds": 2, "stack": False}
    faster = simulate(**given | {"attack": Part("wrong_labels", {"lr": 0.05})})
    same = simulate(**given | {"attack": Part("wrong_labels", {"lr": 0.01})})
    assert same.model == simulate(**given | {"attack": "wrong_labels"}).model != faster.model


@pytest.mark.parametrize(("weights", "heard"), [("declared", True), ("size", False)])
def test_the_size_that_a_class_declares_counts_only_where_sizes_are_declared(weights, heard):
    given = PEACE | {"rounds": 1, "weights": weights}
    done = simulate(client=own("Boasting", factor=50), **given)
    first, *others = done.result["client_influence"]
    assert (first > 1.2 * max(others)) == heard
    assert done.result["train_loss"] is None


def test_attackers_with_copies_leave_the_honest_clients_as_they_would_be_alone():
    alone = build_task(settings(**PEACE | {"n": 5, "sizes": "falling"})).shards
    shards = build_task(settings(n=7, f=2, sizes="falling", attacker_data="copied")).shards
    assert [[*each.indices] for each in shards[:5]] == [[*each.indices] for each in alone]
    one, other = ({*each.indices} for each in shards[5:])
    assert len(one) == len(other) == np.median([len(each.indices) for each in alone])
    assert one != other


def test_attackers_with_copies_join_the_natural_clients(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 4))
    data = x, (x[:, 3] > 0).astype(int), np.array(["a", "b", "c"])[rng.integers(3, size=300)]
    given = {"attack": "dba", "f": 1, "fhat": 1, "attacker_data": "copied", "rounds": 2}
    lab.run(data=data, out=tmp_path, **given)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["clients"] == ["a", "b", "c", "attacker 3"]
    assert result["client_accuracy"][3] is None


@pytest.mark.parametrize("attack", ["backdoor", "dba"])
def test_a_built_in_trigger_is_not_put_on_packed_inputs(tmp_path, attack):
    class Model(torch.nn.Linear):
        def forward(self, tokens, age):
            return super().forward(tokens * age)

    split = {"tokens": np.ones((20, 4), int), "age": np.ones((20, 1), "f4")}, np.arange(20) % 2
    with pytest.raises(UsageError, match=r"have several|for images and for rows"):
        lab.run(data=(split, split), model=Model(4, 2), attack=attack, n=3, f=1, out=tmp_path)


def test_lab_takes_a_class_and_one_with_options_bound(tmp_path):
    given = {"n": 5, "f": 1, "fhat": 1, "rounds": 1, "attack": own_clients.Edge}
    bound = partial(own_clients.Restless, jitter=0.5)
    one = lab.run(client=bound, out=tmp_path / "one", **given)
    given |= {"client": own_clients.Restless, "client.jitter": 0.5}
    assert one.accuracy == lab.run(out=tmp_path / "other", **given).accuracy


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"client={HERE}.Restless client.jiter=1", "did you mean 'jitter'"),
        (f"client={HERE}.Boasting client.facto=1", "did you mean 'factor'"),
        (f"client={HERE}.Restless client.lr=1", "the run gives that itself"),
        (f"client={HERE}.Closed", r"must take \*\*options"),
        (f"client={HERE}.Shadowing", "Shadowing.lr would have no effect"),
        ("client=flwr.client.NumPyClient", "must be a subclass of HonestClient"),
        ("attack=flwr.client.NumPyClient", "must be a subclass of HonestClient"),
        (f"client={HERE}.Wrong client.how=unready", "must first call self.begin"),
        (f"client={HERE}.Wrong client.how=module", r"state\['old'\] is Perceptron.*state_dict"),
        (f"client={HERE}.Wrong client.how=shapes", "arrays of the shapes"),
        (f"client={HERE}.Wrong client.how=bare", "its arrays, its size and a dict"),
        (f"client={HERE}.Wrong client.how=name", "must name a number"),
        (f"client={HERE}.Wrong client.how=many", "at most 16 names"),
        ("attack=ipm attack.lr=1", "does not train"),
        ("attack=dba attack.lr=0", "attack.lr must be a number, above 0"),
        ("attack=dba attack.local_steps=1 attack.local_epochs=1", "not both"),
        ("attack=dba attack.share=2", "share must be from 0 to 1"),
        ("attack=dba attack.target=10", "class from 0 to 9"),
        ("attack=dba attack.source=0", "and not the target"),
        ("attack=dba data.task=regression", "one class for each example"),
        ("optimizer=adamv", "did you mean 'adam'"),
        ("optimizer.momentun=1", "did you mean 'optimizer.momentum'"),
        ("optimizer.lr=1", "write lr= in place"),
        ("optimizer.nesterov=true", "cannot build optimizer=sgd"),
        ("optimizer=rmsprop momentum=0.9", "has its own momentum"),
        ("sample_attackers=1", "needs sample="),
        ("sample=14 sample_attackers=1", "must be 2 to 4"),
    ],
)
def test_a_mistake_is_named(words, message):
    with pytest.raises(UsageError, match=message):
        Simulation(compose(words.split())).advance()


@pytest.mark.parametrize("key", [f"client={HERE}.Unchanged", "optimizer=torch.optim.Adagrad"])
def test_a_stored_run_does_not_choose_its_client_or_optimiser(command, key):
    assert command(f"{key} rounds=1 out=one")[0] == 0
    status, _, errors = command("experiment=one/config.yaml out=two")
    assert status and key in errors
    assert command(f"experiment=one/config.yaml out=two {key}")[0] == 0
    assert Path("one/rounds.csv").read_text() == Path("two/rounds.csv").read_text()


def test_the_example_is_scaffold_with_the_server_s_own_variate(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    s = settings(**PEACE, client=Part("scaffold.Scaffold"), alpha=0.1, rounds=3, lr=0.05)
    task = build_task(s)
    model, sgd = task.model, local_sgd(s, task)
    x = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    c, own_c = torch.zeros_like(x), torch.zeros(s.n, len(x))
    for t in range(1, 4):
        ys = []
        for k, shard in enumerate(task.shards):
            y = x.clone()
            for inputs, labels in draw_batches([shard], sgd, [(t, k)]):
                torch.nn.utils.vector_to_parameters(y.clone(), model.parameters())
                slopes = torch.autograd.grad(task.loss(model(inputs), labels), model.parameters())
                y -= s.lr * (torch.cat([each.flatten() for each in slopes]) - own_c[k] + c)
            own_c[k] += (x - y) / (s.local_steps * s.lr) - c
            ys.append(y)
        x, c = torch.stack(ys).mean(0), own_c.mean(0)
    state = trees.load(Simulation(s).advance(float("inf")).checkpoint)["state"]["server"]
    assert_allclose(flatten([*state["model"].values()]), x, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Full backward hook", "ignore:Optimal order")
def test_the_private_example_adds_its_noise_and_counts_its_epsilon(monkeypatch):
    from opacus.accountants import RDPAccountant

    monkeypatch.syspath_prepend(EXAMPLES)
    client = Part("dp_sgd.Private", {"noise": 5.0, "clip": 0.5})
    s = settings(**PEACE, client=client, partition="iid", lr=0.1, rounds=2)
    done, accountant = Simulation(s).advance(float("inf")), RDPAccountant()
    accountant.history = [(5.0, 32 / np.mean(done.result["client_sizes"]), 10)]
    assert done.rows[2]["fit_epsilon"] == pytest.approx(accountant.get_epsilon(1e-5), rel=0.01)
    # The noise swamps the gradients, and three quarters of it differ from the four clients' mean.
    variance = s.local_steps * (s.lr * 5.0 * 0.5 / 32) ** 2
    values = sum(x.size for x in load(done.model).values())
    assert done.rows[1]["spread"] == pytest.approx(0.75 * variance * values, rel=0.05)
