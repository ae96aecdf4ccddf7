"""What only `flwr.server.strategy` has: a starting model from the clients, and accept_failures."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from flwr.common import FitRes, parameters_to_ndarrays
from flwr.server import Server
from flwr.server.strategy import FedAvg

from fedro_flwr.errors import UsageError
from fedro_flwr.strategies import CWTM, KrumNNM, Robust
from fedro_flwr.strategies.legacy import clients
from tests.strategies.federation import (
    APIS,
    FAILS,
    OK,
    Proxy,
    Sent,
    always,
    flat,
    manager_of,
    model,
    near_one,
    parameters,
)


@pytest.fixture(params=["FedRo", "Robust"])
def make(request):
    if request.param == "FedRo":
        return KrumNNM
    return lambda fhat, **kwargs: Robust(FedAvg(**kwargs), "krum_nnm", fhat)


def start(strategy, sent):
    return parameters_to_ndarrays(strategy.initialize_parameters(manager_of([*map(always, sent)])))


def results(sent, ids):
    return [
        (Proxy(node, None), FitRes(OK, parameters(own.arrays), 1, {}))
        for node, own in zip(ids, sent, strict=True)
    ]


def test_given_parameters_are_the_start(make):
    strategy = make(2, initial_parameters=parameters(model()))
    assert np.array_equal(flat(start(strategy, [])), flat(model()))


@pytest.mark.parametrize("evil", [model(0.0), model(np.nan), model(1e30), model()[:1], [b"x"], []])
def test_no_client_chooses_the_start(make, evil):
    np.testing.assert_allclose(flat(start(make(2), [Sent(evil)] * 2 + near_one(5))), 1, atol=0.03)


def test_independent_starts_do_not_lose_to_zeros(make):
    honest = [Sent([row]) for row in np.random.default_rng(0).normal(size=(10, 500))]
    assert start(make(1), [Sent([np.zeros(500)]), *honest])[0].std() > 0.2


def test_a_shared_start_needs_only_one_honest_witness(make):
    assert np.array_equal(flat(start(make(2), [Sent(model())] * 3 + [FAILS] * 2)), flat(model()))


@pytest.mark.parametrize("sent", [[FAILS] * 5, [Sent()] * 5, [Sent(model())] * 2 + [FAILS] * 3])
def test_no_agreement_is_refused_with_the_remedy(make, sent):
    with pytest.raises(UsageError, match="pass initial_parameters"):
        start(make(2), sent)


def test_a_stalling_client_does_not_hold_up_the_start(make, monkeypatch):
    monkeypatch.setattr(clients, "START_GRACE", 0.01)
    over = Event()
    manager = manager_of([lambda w: over.wait(), *map(always, near_one(5))])
    try:
        assert len(make(2).initialize_parameters(manager).tensors) == 2
    finally:
        over.set()


def test_flowers_server_runs_without_any_settings(make):
    server = Server(client_manager=manager_of([*map(always, near_one())]), strategy=make(2))
    history, _ = server.fit(2, timeout=None)
    assert history.metrics_distributed_fit["fedro_used"] == [(1, 11), (2, 11)]
    assert history.losses_distributed == [(1, 1.0), (2, 1.0)]


def test_the_server_waits_for_enough_clients_and_says_so(make, lines):
    manager = manager_of([None] * 2)
    with ThreadPoolExecutor() as pool:
        sample = pool.submit(make(5).configure_fit, 1, parameters(model()), manager)
        while not lines() and not sample.done():
            time.sleep(0.001)
        for node in range(2, 11):
            manager.register(Proxy(node, None))
        assert len(sample.result()) == 11
    assert lines() == ["krum_nnm with fhat=5: waiting for 11 clients, 2 connected"]


def test_a_veto_draws_a_warning_and_is_honoured(make, lines):
    strategy = make(2, accept_failures=False)
    assert "veto" in lines()[0]
    assert APIS["legacy"].train(strategy, model(), [*near_one(), FAILS])[0] is None
    assert "accept_failures" in lines()[1]


def test_aggregating_without_a_configured_round(make):
    sent = [Sent([np.zeros(1)]), *near_one(10)]
    new, metrics = make(2).aggregate_fit(1, results(sent, range(11)), [])
    np.testing.assert_allclose(flat(parameters_to_ndarrays(new)), 1, atol=0.03)
    assert metrics["fedro_rejected"] == 1
    assert make(2).aggregate_fit(1, [], [])[0] is None


def test_a_node_that_sends_different_replies_has_no_vote(lines):
    strategy = CWTM(1, initial_parameters=parameters(model()))
    strategy.aggregate_fit(1, results(near_one(5), ["a\nb", "a\nb", 1, 2, 3]), [])
    rejected = r"1 rejected (node a\nb: sent replies that differ)"
    assert lines() == [f"cwtm, round 1: 3 replies used with fhat=1; {rejected}"]


def test_a_layout_that_only_half_have_is_no_start(make):
    other = [Sent([np.full(2, float(k))]) for k in range(5)]
    with pytest.raises(UsageError, match="too few of their models agree"):
        start(make(2), other + near_one(5))


def test_a_veto_holds_in_evaluation_too(make):
    sent = [*near_one(), FAILS]
    assert APIS["legacy"].evaluate(make(2), sent) == {"loss": 1.0}
    assert APIS["legacy"].evaluate(make(2, accept_failures=False), sent) is None
