"""What every attack promises, and how a user's own is taken in."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from fedro_flwr import aggregate
from fedro_flwr.attacks.registry import ATTACKS, build_attack, make_attack
from fedro_flwr.errors import UsageError

pytestmark = pytest.mark.filterwarnings("error")
REPLYING = sorted(set(ATTACKS) - {"silent"})


def send(name, honest, f=2):
    d = honest.shape[1]
    return make_attack(name)(
        honest,
        f=f,
        w=np.ones(d, honest.dtype),
        t=3,
        gradient=np.arange(d, dtype=honest.dtype),
        gradient_at=lambda model: 1 + model,
        validation_gradient=np.ones(d, honest.dtype),
        rng=np.random.default_rng(0),
        rule=lambda rows: aggregate(rows, "cwmed"),
        own=np.ones((f, d), honest.dtype),
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", REPLYING)
def test_shape_and_dtype_follow_the_input_which_is_left_alone(name, dtype):
    honest = np.random.default_rng(0).normal(size=(5, 7)).astype(dtype)
    before = honest.copy()
    sent = send(name, honest)
    assert (sent.shape, sent.dtype) == ((2, 7), dtype)
    assert_array_equal(send(name, honest), sent)
    assert_array_equal(honest, before)
    assert honest.flags.writeable
    assert not np.shares_memory(sent, honest)


@pytest.mark.parametrize("h", [0, 1, 4])
@pytest.mark.parametrize("name", sorted(set(REPLYING) - {"nan"}))
def test_no_spread_among_the_honest_is_no_obstacle(name, h):
    assert np.isfinite(send(name, np.zeros((h, 3), np.float32))).all()


@pytest.mark.parametrize("value", [3e38, np.inf, np.nan])
@pytest.mark.parametrize("name", REPLYING)
def test_a_diverging_run_raises_no_warning(name, value):
    honest = np.array([[value, 1], [value, -value], [0, 2]], np.float32)
    assert send(name, honest).shape == (2, 2)


def test_an_attack_says_what_it_needs_and_can_travel():
    needs = {name: make_attack(name).needs for name in ATTACKS}
    assert needs["gaussian"] == {"f", "w", "rng"}
    assert needs["opt_ipm"] == {"f", "rule"}
    assert needs["label_flip"] == {"own"}
    attack = make_attack("Min-Max", direction="sign")
    assert attack.name == "min_max"
    assert pickle.loads(pickle.dumps(attack)) == attack


def test_a_function_of_the_users_own():
    def drift(honest, t, *, speed, **more):
        return honest[0] + speed * t + more["shift"]

    attack = make_attack(drift, speed=2, shift=1)
    assert (attack.name, attack.needs) == ("drift", {"t"})
    assert attack(np.zeros((3, 1)), f=2, t=5, w=None).tolist() == [[11], [11]]


@pytest.mark.parametrize(
    ("attack", "options", "message"),
    [
        ("alei", {}, "did you mean 'alie'"),
        (3, {}, "a name or a function"),
        ("gaussian", {"varience": 1}, "did you mean 'variance'"),
        ("gaussian", {"variance": 0}, "variance must be a finite number above 0"),
        ("gaussian", {"variance": None}, "variance must be"),
        ("alie", {"z": "big"}, "z must be a finite number"),
        ("alie", {"f": 3}, "unknown option of alie"),
        ("mimic", {"client": -1}, "client must be a whole number"),
        ("min_max", {"direction": "stdd"}, "did you mean 'std'"),
        ("label_flip", {"classes": 3}, "unknown option of label_flip"),
        (lambda honest, size: honest, {}, "needs a value for its option size"),
        (lambda: None, {}, "as its first argument"),
    ],
)
def test_mistakes_are_named_before_any_round(attack, options, message):
    with pytest.raises(UsageError, match=message):
        make_attack(attack, **options)


def test_mistakes_in_a_call_are_named():
    with pytest.raises(UsageError, match="must be given rng, w"):
        make_attack("gaussian")(np.ones((3, 2)), f=1)
    with pytest.raises(UsageError, match=r"shape \(2,\) or \(1, 2\)"):
        make_attack(lambda honest: honest)(np.ones((3, 2)), f=1)
    with pytest.raises(ValueError, match="read-only"):
        make_attack(lambda honest: honest.fill(0))(np.ones((3, 2)), f=1)


def test_only_a_built_in_attack_is_known_to_reply():
    def alie(honest) -> np.ndarray:
        return None

    assert make_attack(alie).may_stay_silent
    assert [name for name in ATTACKS if make_attack(name).may_stay_silent] == ["silent"]


def test_a_class_with_craft_must_inherit_from_attack():
    class Stray:
        def craft(self, view, state):
            return None, state

    with pytest.raises(UsageError, match=r"Stray.*inherit from fedro_flwr.attacks.contract.Attack"):
        build_attack(Stray)


def test_attacks_load_neither_flower_nor_torch():
    code = "import sys, fedro_flwr.attacks; print({'flwr', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_attack_may_be_a_class_and_return_a_tensor():
    class Scaled:
        def __init__(self, by):
            self.by = by

        def __call__(self, honest):
            return self.by * torch.tensor(honest[0], requires_grad=True)

    assert make_attack(Scaled, by=3)(np.ones((2, 1)), f=1).tolist() == [[3]]
    assert make_attack("ipm", factor=np.float32(3))(np.ones((2, 1)), f=1).tolist() == [[-3]]
    with pytest.raises(UsageError, match=r"cannot build the attack Scaled.*'by'"):
        make_attack(Scaled)


def test_a_parameter_is_supplied_whether_or_not_it_has_a_default():
    attack = make_attack(lambda honest, state=None, gradient=None: (state * gradient, None))
    assert_array_equal(attack(np.zeros((3, 2)), f=1, state=2, gradient=np.ones(2)), [[2, 2]])
