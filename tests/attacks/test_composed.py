"""The composed attack, part by part, against plain definitions."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm
from numpy.testing import assert_allclose
from torch import nn

from fedro_flwr._util.flat import flatten, layers
from fedro_flwr.attacks import make_attack
from fedro_flwr.attacks._places import Place, mask
from fedro_flwr.attacks.composed import Heading
from fedro_flwr.models.builtin import cnn, mlp, resnet20
from fedro_flwr.models.parameters import get_arrays

ARRAYS = get_arrays(mlp((5,), 3, hidden=4))
W, LAYERS = flatten(ARRAYS).astype(float), layers(ARRAYS)
RNG = np.random.default_rng(0)
HONEST = RNG.normal(0.01, 0.02, (6, len(W)))
GRADIENT, VALIDATION, *BY_CLASS = RNG.normal(size=(5, len(W)))
MEAN = HONEST.mean(axis=0)
OFFSETS = HONEST - MEAN
RADIUS = np.median(norm(OFFSETS, axis=1))


def pushes(name="composed", t=0, honest=HONEST, **options):
    known = {"w": W, "layers": LAYERS, "t": t, "rng": np.random.default_rng(t)}
    known |= {"gradient": GRADIENT, "validation_gradient": VALIDATION}
    sent = make_attack(name, **options)(honest, f=3, class_gradient=BY_CLASS.__getitem__, **known)
    return sent - honest.mean(axis=0)


def unit(x):
    return x / norm(x)


def names_at(place, model):
    state, arrays = model.state_dict(), get_arrays(model)
    chosen, floats = mask(place, layers(arrays)), [k for k in state if state[k].is_floating_point()]
    return [k for k, x in zip(floats, layers(arrays), strict=True) if chosen[x.span].all()]


@pytest.mark.parametrize(
    ("direction", "way"),
    [
        ("against_mean", -MEAN),
        ("ascent", GRADIENT),
        ("blind_spot", GRADIENT - GRADIENT @ unit(VALIDATION) * unit(VALIDATION)),
        ("one_class", BY_CLASS[2]),
        ("shrink", -W),
        ("grow", W),
        ("deviation", -HONEST.std(axis=0)),
    ],
)
def test_each_direction(direction, way):
    found = pushes(direction=direction, target=2, reach=2)
    assert_allclose(found, [2 * RADIUS * unit(way)] * 3, atol=1e-12)


def test_two_directions_mix_as_unit_vectors():
    found = pushes(direction="grow", second="ascent", mix=-0.5)[0]
    assert_allclose(found, RADIUS * unit(unit(W) - 0.5 * unit(GRADIENT)), atol=1e-12)


def test_only_fixed_noise_is_the_same_in_every_round():
    assert_allclose(pushes(direction="fixed_noise", t=1), pushes(direction="fixed_noise", t=2))
    assert abs(unit(pushes(direction="noise", t=1)[0]) @ unit(pushes(direction="noise")[0])) < 0.5


@given(st.sampled_from(get_args(Heading)), st.sampled_from(get_args(Place)), st.floats(0.1, 5))
def test_a_team_apart_pushes_as_far_on_coordinates_of_its_own(direction, where, reach):
    options = {"direction": direction, "where": where, "reach": reach}
    alike, apart = pushes(**options), pushes(**options, team="apart")
    assert_allclose(norm(np.vstack([alike, apart]), axis=1), reach * RADIUS)
    assert_allclose(np.vstack([alike, apart])[:, ~mask(where, LAYERS)], 0, atol=1e-15)
    assert (abs(apart) > 1e-15).sum(axis=0).max() == 1
    assert (apart * alike >= -1e-30).all()


def test_disguises():
    def disguise(name, t):
        return pushes(disguise=name, cover=0.5, t=t) - pushes()

    assert_allclose(disguise("fixed", 1), 0.5 * OFFSETS[:3], atol=1e-12)
    assert_allclose(disguise("rotating", 1), 0.5 * OFFSETS[3:], atol=1e-12)
    assert_allclose(norm(disguise("noise", 1), axis=1), 0.5 * RADIUS, rtol=0.3)


def test_shrink_pushes_against_what_feeds_a_normalisation_and_at_most_three_times_its_length():
    fed = W * mask("normalised", LAYERS)
    assert_allclose(pushes("shrink"), -1.1 * RADIUS * unit(fed) - OFFSETS[:3], atol=1e-12)
    assert_allclose(pushes("shrink", honest=1e3 * HONEST), -3 * fed - 1e3 * OFFSETS[:3], atol=1e-9)


def test_places_are_found_from_the_shapes_alone():
    model = mlp((5,), 3)
    assert names_at("normalised", model) == ["1.weight", "1.bias", "4.weight", "4.bias"]
    assert names_at("inner", model) == ["4.weight", "4.bias"]
    assert names_at("last", model) == ["7.weight", "7.bias"]
    batch_norm = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Linear(2, 2))
    assert names_at("normalised", batch_norm) == ["0.weight", "0.bias"]
    resnet = resnet20((3, 8, 8), 10)
    assert names_at("normalised", resnet) == [
        k for k, x in resnet.named_parameters() if x.ndim == 4
    ]
    plain = cnn((1, 8, 8), 10)
    assert names_at("normalised", plain) == [*plain.state_dict()]


def test_it_asks_only_for_the_gradients_that_it_uses():
    gradients = {"gradient", "validation_gradient", "class_gradient"}
    assert not make_attack("composed").needs & gradients
    assert make_attack("composed", second="ascent").needs & gradients == {"gradient"}
    assert make_attack("composed", direction="blind_spot").needs_validation
