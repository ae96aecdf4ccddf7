"""examples/private_client.py: that it learns under `Trust`, and that its epsilon is true."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.common import ndarrays_to_parameters
from flwr.server import Server, SimpleClientManager

from fedro_flwr.strategies import Trust

opacus = pytest.importorskip("opacus")
pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook", "ignore:Optimal order")
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/private_client.py"))
ZERO = [np.zeros((2, 500), np.float32), np.zeros(2, np.float32)]


@pytest.fixture
def client(tmp_path):
    """A function that makes a site's client anew, as Flower does for each message."""

    def make(site=0, x=None, seed=0, **settings):
        if x is None:
            x = torch.randn(1987, 500, generator=torch.Generator().manual_seed(site))
            x[:, 1:] /= 100
        settings = {"size": 2000, "budget": 100, "batch": 100} | settings
        model, y = torch.nn.Linear(500, 2), (x[:, 0] > 0).long()
        made = EXAMPLE["PrivateClient"](model, x, y, tmp_path / str(site), **settings)
        if seed is not None:
            made.rng.manual_seed(seed)
        return made

    return make


def test_it_learns_under_trust_and_the_server_hears_only_what_is_paid_for(client):
    from benchmarks.privacy import Proxy

    manager, records = SimpleClientManager(), []
    for site in range(3):
        manager.register(Proxy(site, client(site, seed=site)))
    strategy = Trust(initial_parameters=ndarrays_to_parameters(ZERO), on_round=records.append)
    history, _ = Server(client_manager=manager, strategy=strategy).fit(3, None)
    assert history.losses_distributed[-1][1] < 0.4  # The first loss is 0.69.
    nodes = [record.nodes["0"] for record in records]
    assert all(node.metrics.keys() == {"epsilon"} for node in nodes)
    assert all(node.evaluation.keys() == {"epsilon", "loss"} for node in nodes)
    assert (np.diff([node.metrics["epsilon"] for node in nodes]) > 0).all()


def test_the_account_outlasts_the_client_and_agrees_with_opacus(client):
    for _ in range(3):
        _, trained_on, _ = client().fit(ZERO, {"noise": 0})
        _, evaluated_on, metrics = client(loss_noise=3).evaluate(ZERO, {})
    accountant = opacus.accountants.RDPAccountant()
    accountant.history = [(1.0, 0.05, 15), (3, 1, 3)]
    assert metrics["epsilon"] == pytest.approx(accountant.get_epsilon(1e-5, EXAMPLE["ORDERS"]))
    assert trained_on == evaluated_on == 2000


def test_work_beyond_the_budget_is_refused_and_costs_nothing(client):
    spent = client().fit(ZERO, {})[2]["epsilon"]
    spender = client(budget=spent)
    before = spender.account.read_text()
    for work in (spender.fit, spender.evaluate):
        with pytest.raises(RuntimeError, match="over the budget"):
            work(ZERO, {})
    assert spender.account.read_text() == before


def test_the_noise_is_as_large_as_the_account_assumes(client):
    blank = client(x=torch.zeros(50, 500), noise=3, clip=0.5, steps=4, lr=1, loss_noise=200)
    assert blank.fit(ZERO, {})[0][0].std() == pytest.approx(3 * 0.5 * 4**0.5 / 100, rel=0.1)
    losses = [blank.evaluate(ZERO, {})[0] for _ in range(200)]
    assert np.std(losses) == pytest.approx(200 * 4 / 2000, rel=0.2)


@pytest.mark.parametrize("value", [-1e6, -1e30, np.nan])
def test_one_example_moves_a_reply_no_more_than_its_clip(client, value):
    w, replies = [np.eye(2, 500, dtype=np.float32), ZERO[1]], []
    for first in (0, value):
        x = torch.zeros(10, 500)
        x[0, 0] = first
        each = client(x=x, size=10, steps=1, lr=1)
        replies.append((each.fit(w, {})[0][0], each.evaluate(w, {})[0]))
    assert np.linalg.norm(replies[0][0] - replies[1][0]) <= 1.001 / 10
    assert abs(replies[0][1] - replies[1][1]) <= 4 / 10


def test_a_global_seed_does_not_fix_the_noise(client):
    with torch.random.fork_rng():
        losses = {torch.manual_seed(0) and client(seed=None).evaluate(ZERO, {})[0] for _ in "ab"}
    assert len(losses) == 2
