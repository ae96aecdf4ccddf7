"""What only `flwr.server.strategy` has: a starting model from the clients, and accept_failures."""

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


@pytest.mark.parametrize("n", [3, 11, 25])
@pytest.mark.parametrize("evil", [0.0, 1e6])
def test_independent_starts_keep_their_scale_and_what_they_share(make, n, evil):
    def initial(rng):
        embedding = rng.normal(size=(40, 100)) * (np.arange(40) > 0)[:, None]  # row 0 is padding
        return [rng.uniform(-0.1, 0.1, 4000).astype("f4"), embedding, np.ones(9), np.array(0)]

    honest = [initial(np.random.default_rng(k)) for k in range(n)]
    attackers = [[np.full_like(x, evil) for x in honest[0]]] * (n // 5)
    new = start(make(1), [*map(Sent, attackers + honest[n // 5 :])])
    assert [(x.shape, x.dtype) for x in new] == [(x.shape, x.dtype) for x in honest[0]]
    for ours, theirs in zip(new[:2], honest[0], strict=False):
        assert ours.std() == pytest.approx(theirs.std(), rel=0.15)
    assert not new[1][0].any() and (new[2] == 1).all() and abs(new[0]).max() <= 0.1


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


def test_a_veto_is_honoured(make, lines):
    strategy = make(2, accept_failures=False)
    assert APIS["legacy"].train(strategy, model(), [*near_one(), FAILS])[0] is None
    assert "accept_failures" in lines()[0]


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
    alert = r"ALERT, round 1: a\nb: Its reply was rejected: sent replies that differ"
    assert lines() == [f"cwtm, round 1: 3 replies used with fhat=1; {rejected}", alert]


def test_a_layout_that_only_half_have_is_no_start(make):
    other = [Sent([np.full(2, float(k))]) for k in range(5)]
    with pytest.raises(UsageError, match="too few of their models agree"):
        start(make(2), other + near_one(5))


def test_a_veto_holds_in_evaluation_too(make):
    sent = [*near_one(), FAILS]
    assert APIS["legacy"].evaluate(make(2), sent) == {"loss": 1.0, "loss_median": 1.0}
    assert APIS["legacy"].evaluate(make(2, accept_failures=False), sent) is None
