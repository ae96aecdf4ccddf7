import subprocess
import sys

import numpy as np
import pytest
import torch
from flwr.client import NumPyClient
from flwr.common import FitIns, ndarrays_to_parameters, parameters_to_ndarrays
from torch import nn

from fedro_flwr.attacks import make_attack
from fedro_flwr.attacks.registry import ATTACKS
from fedro_flwr.clients import (
    Coalition,
    ColludingClient,
    GaussianClient,
    HonestClient,
    LabelFlipClient,
)
from fedro_flwr.errors import UsageError

ONE = [np.ones((1, 1))]
POINTS = np.random.default_rng(0).normal(size=(64, 2))
HALVES = POINTS, (POINTS[:, 0] > 0).astype(int)


def scalar_client(**options):
    """Its loss is (w - 3)², with gradient 2(w - 3)."""
    model, data = nn.Linear(1, 1, bias=False).double(), (np.ones((4, 1)), np.full((4, 1), 3.0))
    return HonestClient(model, data, loss=nn.functional.mse_loss, batch_size=None, **options)


def fit(client, t=1):
    return client.fit(ONE, {"server-round": t})[0][0].item()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"local_steps": 2}, 1.72),  # 1 -> 1.4 -> 1.72
        ({"local_steps": 1, "weight_decay": 0.5}, 1.35),
        ({"local_steps": 2, "momentum": 0.5}, 1.48),  # v = -2, then -2.8
    ],
)
def test_steps_by_hand(options, expected):
    assert fit(scalar_client(lr=0.1, **options)) == pytest.approx(expected)
    assert ONE[0] == 1


def test_momentum_outlives_the_round():
    client = scalar_client(lr=0.1, local_steps=1, momentum=0.5)
    assert [fit(client, 1), fit(client, 2)] == pytest.approx([1.2, 1.3])


def test_the_papers_schedule_follows_the_servers_round():
    client = scalar_client(lr=0.1, local_steps=1, schedule="paper", rounds=4)
    assert [fit(client, t) for t in (2, 3, 4)] == pytest.approx([1.4, 1.04, 1.004])
    with pytest.raises(UsageError, match="on_fit_config_fn"):
        client.fit(ONE, {})


@pytest.mark.parametrize(
    "options",
    [{"lr": 0}, {"local_steps": 0}, {"momentum": 1}, {"schedule": "paper"}, {"schedule": "x"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match="must be"):
        scalar_client(**options)


def test_another_models_arrays_are_refused():
    with pytest.raises(UsageError, match=r"shape \(2,\) for weight"):
        scalar_client().fit([np.ones(2)], {})


@pytest.mark.parametrize(
    ("kind", "options", "low", "high"),
    [(HonestClient, {}, 0.9, 1), (LabelFlipClient, {"classes": 2}, 0, 0.1)],
)
def test_learning_through_flowers_own_wrapper(kind, options, low, high):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    client = kind(model, HALVES, local_steps=40, **options)
    reply = client.to_client().fit(FitIns(ndarrays_to_parameters(client.get_parameters({})), {}))
    _, examples, metrics = client.evaluate(parameters_to_ndarrays(reply.parameters), {})
    assert examples == reply.num_examples == 64
    assert low <= metrics["accuracy"] <= high


def test_the_gaussian_client_uploads_noise_of_variance_five():
    w = [np.full(100_000, 7, np.float32), np.array(3)]
    noise, counter = GaussianClient().fit(w, {"server-round": 1})[0]
    assert (noise.mean(), noise.var()) == pytest.approx((0, 5), abs=0.06)
    assert (noise.dtype, counter) == (np.float32, 3)

    def first(client_id, config, w=w):
        return GaussianClient(client_id=client_id).fit(w, config)[0][0][0]

    assert first(0, {"server-round": 1}) == noise[0]
    assert (
        len({noise[0], first(1, {"server-round": 1}), first(0, {}), first(0, {}, [w[0] + 1])}) == 4
    )


def test_colluders_attack_the_update_not_the_model():
    coalition = Coalition("ipm", factor=3)
    coalition.observe(1, [np.array([10.0])], [[np.array([11.0])], [np.array([13.0])]], [5, 6])
    assert ColludingClient(coalition, 6).fit([], {})[0][0] == 10 - 3 * 2


@pytest.mark.parametrize(
    "attack", [a for a in ATTACKS if not {"gradient", "gradient_at"} & make_attack(a).needs]
)
def test_every_attack_is_a_numpy_client(attack):
    w = [np.zeros((2, 3), np.float16), np.array(4)]
    models = [[np.full((2, 3), k, np.float16), np.array(5)] for k in range(5)]
    coalition = Coalition(attack)
    coalition.observe(1, w, models, [8, 9], rule=lambda x: x.mean(axis=0), own=models[:2])
    client = ColludingClient(coalition, 9)
    assert isinstance(client, NumPyClient)
    if attack == "silent":
        with pytest.raises(TimeoutError):
            client.fit(w, {})
    else:
        assert [(a.shape, a.dtype) for a in client.fit(w, {})[0]] == [(a.shape, a.dtype) for a in w]


def test_an_ordinary_client_loads_no_attack_and_no_simulator():
    code = "import sys; from fedro_flwr.clients import HonestClient; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "torch" in loaded
    assert not loaded & {"fedro_flwr.attacks", "fedro_flwr.simulation", "ray", "hydra"}


class Lookup(nn.Module):
    """Scores class k for token k, with the classes along the given axis."""

    def __init__(self, classes, axis):
        super().__init__()
        self.table, self.axis = nn.Parameter(torch.eye(classes)), axis

    def forward(self, tokens):
        return self.table[tokens].movedim(-1, self.axis)


@pytest.mark.parametrize("classes", [3, 4], ids=["fewer classes than tokens", "as many"])
@pytest.mark.parametrize("axis", [1, -1])
def test_accuracy_with_a_label_for_each_token(axis, classes):
    def loss(outputs, y):
        return nn.functional.cross_entropy(outputs.movedim(axis, 1), y)

    tokens, labels = [[0, 1, 2, 2], [1, 1, 0, 0]], [[0, 1, 2, 0], [1, 1, -100, -100]]
    client = HonestClient(Lookup(classes, axis), (tokens, labels), loss=loss)
    assert client.evaluate(client.get_parameters({}), {})[2] == {"accuracy": 5 / 6}


def test_integer_quantities_have_a_loss_and_no_accuracy():
    def loss(outputs, y):
        return nn.functional.mse_loss(outputs[:, 0], y.float())

    client = HonestClient(nn.Linear(1, 1, bias=False), ([[0.0], [1.0]], [0, 3]), loss=loss)
    assert client.evaluate([np.float32([[1]])], {}) == (2.0, 2, {})


def test_a_model_in_bfloat16_trains_and_travels_as_float32():
    torch.manual_seed(0)
    client = HonestClient(nn.Linear(2, 2).bfloat16(), HALVES, local_steps=40, lr=0.5)
    arrays, _, _ = client.fit(client.get_parameters({}), {"server-round": 1})
    assert [array.dtype for array in arrays] == [np.float32] * 2
    assert client.evaluate(arrays, {})[2]["accuracy"] > 0.9
