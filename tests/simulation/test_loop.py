import gc
import tracemalloc
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg, FedAvgM
from safetensors.numpy import load
from torch import nn

from fedro_flwr._util import trees
from fedro_flwr.attacks import make_attack
from fedro_flwr.attacks.registry import ATTACKS
from fedro_flwr.clients import HonestClient
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import get_arrays
from fedro_flwr.settings import Part
from fedro_flwr.simulation.engine import build_task
from fedro_flwr.simulation.loop import Simulation
from fedro_flwr.simulation.spread import HonestSpread
from fedro_flwr.strategies import Robust
from fedro_flwr.theory import kappa_bounds
from tests.simulation.running import settings, simulate


def column(progress, key):
    return [row[key] for row in progress.rows[1:]]


def accuracy(**given):
    return simulate(eval_every=60, **given).result["accuracy"]


def test_a_sufficient_estimate_learns_and_too_low_a_one_collapses():
    assert accuracy(strategy="krum_nnm", fhat=5) >= 0.9
    assert accuracy(strategy="cwtm", fhat=2) < 0.3


def test_overestimating_costs_more_the_more_the_clients_differ():
    cost = {a: accuracy(f=0, fhat=0, alpha=a) - accuracy(f=0, fhat=7, alpha=a) for a in (0.1, 10)}
    assert cost[0.1] > max(0, cost[10]) + 0.02


class Proxy(ClientProxy):
    def __init__(self, number, client):
        super().__init__(str(number))
        self.client = client.to_client()

    def fit(self, ins, timeout, group_id):
        return self.client.fit(ins)

    def evaluate(self, ins, timeout, group_id):
        return self.client.evaluate(ins)

    get_parameters = get_properties = reconnect = None


@pytest.mark.parametrize("server", ["avg", "avgm"])
@pytest.mark.parametrize(("rule", "fhat"), [("krum_nnm", 1), ("trust", None)])
def test_a_simulation_gives_the_bits_of_flowers_server_with_our_strategy(
    rule, fhat, server, monkeypatch, request
):
    """The step size is so large that `trust` undoes some of the rounds."""
    monkeypatch.setattr("fedro_flwr.strategies.roster.SETTLING", 0)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # Rounding follows the number of threads.
    keys = {"n": 5, "f": 0, "rounds": 6, "lr": 1.0, "stack": False, "server": server}
    keys |= {"strategy": rule, "fhat": fhat or "auto", "validation_size": 0, "evaluate": 1000}
    keys |= {"attack": "none", "weights": "declared", "sizes": "falling", "batch_size": 8}
    keys |= {"model": "linear", "alpha": 0.1}
    task, simulated = build_task(settings(**keys)), simulate(**keys)

    manager = SimpleClientManager()
    for k, shard in enumerate(task.shards):
        own = deepcopy(task.model), shard.examples().batch(slice(None))
        client = HonestClient(*own, lr=1.0, batch_size=8, loss=task.loss, client_id=k)
        manager.register(Proxy(k, client))
    given = {"initial_parameters": ndarrays_to_parameters(get_arrays(task.model))}
    given["on_fit_config_fn"] = lambda t: {"server-round": t}
    inner = FedAvg(**given) if server == "avg" else FedAvgM(server_momentum=0.9, **given)
    flowers = Server(
        client_manager=manager, strategy=Robust(inner, rule, fhat, weights="declared", seed=0)
    )
    flowers.fit(6, timeout=None)

    assert rule != "trust" or 0 < sum(column(simulated, "undone")) < 6
    deployed = parameters_to_ndarrays(flowers.parameters)
    for name, array in zip(task.travelling, deployed, strict=True):
        np.testing.assert_array_equal(load(simulated.model)[name], array)


def test_the_seed_fixes_every_bit():
    first, again, other = (simulate(rounds=3, sample=12, seed=seed) for seed in (0, 0, 1))
    assert (first.model, first.rows) == (again.model, again.rows)
    assert first.model != other.model


@pytest.mark.parametrize("attack", ["gaussian", "label_flip"])
def test_stacking_changes_only_the_rounding(attack):
    given = {"rounds": 3, "sample": 12, "momentum": 0.9, "attack": attack, "schedule": "paper"}
    alone, stacked = (simulate(stack=stack, **given) for stack in (False, True))
    assert column(alone, "byzantine") == column(stacked, "byzantine")
    for name, array in load(alone.model).items():
        np.testing.assert_allclose(load(stacked.model)[name], array, atol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_agrees_with_the_cpu():
    cpu, gpu = (simulate(rounds=3, device=device) for device in ("cpu", "auto"))
    assert gpu.result["hardware"]["gpu"]
    assert column(gpu, "loss") == pytest.approx(column(cpu, "loss"), rel=1e-3)


def test_a_missing_gpu_is_named_with_what_there_is():
    with pytest.raises(UsageError, match=r"cuda:99 was asked for.*only: cpu"):
        simulate(device="cuda:99")


@pytest.mark.parametrize("attack", ATTACKS)
def test_every_attack_runs_from_its_start_and_stays_under_the_proven_bound(attack):
    given = {"rounds": 2, "strategy": "krum_nnm", "validation_size": 10}
    attacked = simulate(attack=attack, attack_start=2, **given)
    assert attacked.result["status"] == "finished"
    assert max(column(attacked, "error_ratio")) <= kappa_bounds("krum_nnm", n=16, f=4, fhat=4).upper
    assert column(attacked, "rejected") == [0, 4 * (attack == "nan")]
    assert column(attacked, "missing") == [0, 4 * (attack == "silent")]
    if not make_attack(attack).needs_validation:  # which takes examples from the clients
        peaceful = simulate(attack="none", **given)
        assert attacked.rows[1].items() >= peaceful.rows[1].items()
        assert attacked.model != peaceful.model


def test_silence_counts_against_the_budget_only_if_told_so():
    given = {"rounds": 1, "f": 7, "fhat": 7, "attack": "silent"}
    assert column(simulate(missing="byzantine", **given), "fhat") == [0]
    assert column(simulate(**given), "kept") == [1]


def test_sampling_is_recorded():
    progress = simulate(rounds=40, local_steps=1, sample=8, fhat=3, eval_every=15)
    assert set(column(progress, "sampled")) == set(column(progress, "used")) == {8}
    assert len(set(column(progress, "byzantine"))) > 2
    assert np.mean(column(progress, "byzantine")) == pytest.approx(2, abs=0.4)
    assert [row["round"] for row in progress.rows if row["accuracy"] is not None] == [0, 15, 30, 40]


def test_a_round_of_attackers_only_is_survived():
    progress = simulate(rounds=12, n=5, f=2, fhat=0, sample=1, attack="alie")
    assert 1 in column(progress, "byzantine")
    assert progress.result["status"] == "finished"


def test_divergence_is_a_result_with_the_last_finite_model():
    progress = simulate(fhat=0, attack=Part("ipm", {"factor": 1e12}), model="cnn", eval_every=50)
    assert (progress.result["status"], progress.result["rounds"] < 10) == ("diverged", True)
    assert 0 <= progress.result["accuracy"] == progress.rows[-1]["accuracy"] < 0.3
    assert all(np.isfinite(array).all() for array in load(progress.model).values())


def test_the_random_iterate_is_uniform_over_all_but_the_last():
    given = {"data": Part("quadratic", {"G": 0}), "n": 1, "f": 0, "fhat": 0, "local_steps": 1}
    chosen = [
        simulate(output="random", rounds=3, lr=0.5, seed=s, **given).result["w"] for s in range(45)
    ]
    values, counts = np.unique(chosen, return_counts=True)
    assert values.tolist() == [0.25, 0.5, 1]
    assert counts.min() >= 8


def test_error_ratio_by_hand():
    honest = HonestSpread.of([[np.array([1e9 + k, 0])] for k in (0, 2, 4)])
    assert honest.spread == pytest.approx(8 / 3)
    assert honest.error_ratio([np.array([1e9 + 2, 4])]) == pytest.approx(6)


def test_the_validation_set_comes_from_the_training_pool_and_no_client_has_it():
    task = build_task(settings(strategy="trust", validation_classes=5))
    held = task.validation.indices
    assert task.validation.pool is task.shards[0].pool
    assert (len(held), set(task.validation.examples().y.tolist())) == (100, set(range(5)))
    assert not set(held) & {index for shard in task.shards for index in shard.indices}


def test_trust_without_data_beats_a_fixed_rule_under_attack_and_records_no_estimate():
    given = {"rounds": 12, "alpha": 0.1, "attack": "ipm"}
    trust = simulate(strategy="trust", validation_size=0, **given)
    assert trust.result["accuracy"] > simulate(**given).result["accuracy"] + 0.1
    assert set(column(trust, "fhat")) == {None}


def with_batch_norm(classes, activation):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes), nn.BatchNorm1d(classes), activation)


def test_a_users_model_with_buffers_and_a_nested_target_loads_strictly():
    options = {"activation": {"_target_": "torch.nn.Dropout", "p": 0.1}}
    progress = simulate(rounds=3, model=Part("tests.simulation.test_loop.with_batch_norm", options))
    model = with_batch_norm(10, nn.Identity())
    model.load_state_dict({name: torch.tensor(a) for name, a in load(progress.model).items()})
    assert model[2].num_batches_tracked == 15


def test_memory_grows_by_no_more_than_the_record(caplog):
    caplog.set_level("ERROR", "flwr")  # or pytest itself keeps every line
    simulation = Simulation(
        settings(rounds=200, local_steps=1, n=5, f=1, fhat=1, checkpoint_seconds=1e9)
    )
    sizes = []
    tracemalloc.start()
    for _ in range(3):
        for _ in range(20):
            simulation.advance()
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert (sizes[2] - sizes[1]) / 20 < 4000  # bytes a round; one model is 37,000


def test_the_byzantine_share_is_that_of_the_last_f_clients():
    assert column(simulate(rounds=1, strategy="mean"), "byzantine_share") == [pytest.approx(4 / 16)]


def test_a_client_keeps_its_momentum_through_the_rounds_that_it_sits_out():
    progress = simulate(rounds=12, local_steps=1, momentum=0.5, sample=9, attack="none")
    assert len(trees.load(progress.checkpoint)["state"]["velocities"]) == 16
