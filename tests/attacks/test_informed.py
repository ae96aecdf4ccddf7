"""The attacks that know the loss's gradient, or remember the server's models."""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

from fedro_flwr.attacks import make_attack
from fedro_flwr.attacks.contract import View
from fedro_flwr.attacks.noise import craft_with_noise
from fedro_flwr.errors import UsageError

RNG = np.random.default_rng(0)
HONEST, (G, V) = RNG.normal(0.3, 1, (9, 400)), RNG.normal(size=(2, 400))
MEAN = HONEST.mean(axis=0)
RADIUS = np.median(norm(HONEST - MEAN, axis=1))


def view(w=0 * MEAN, **more):
    honest, rng = [[w + update] for update in HONEST], np.random.default_rng(1)
    return View(
        1, [w], honest, [9, 10, 11], rng, gradient={"training": G, "validation": V}.get, **more
    )


def sent(attack, state=None, w=0 * MEAN):
    models, state = attack.craft(view(w), state)
    return np.array(models)[:, 0] - w, state


def test_ascent_and_blind_spot():
    assert_allclose(sent(make_attack("ascent"))[0][0], MEAN + RADIUS * G / norm(G))
    level = G - (G @ V) / (V @ V) * V
    assert_allclose(sent(make_attack("blind_spot"))[0][0], MEAN + RADIUS * level / norm(level))


def test_chameleon_is_blind_spot_with_two_tricks():
    def pushes(**tricks):
        options = {"reach": 1, "disguise": 0, "flattery": 0} | tricks
        return sent(make_attack("chameleon", **options))[0] - MEAN

    plain = pushes()
    assert_allclose(plain, sent(make_attack("blind_spot"))[0] - MEAN)
    assert_allclose(pushes(disguise=1) - plain, HONEST[:3] - MEAN, atol=1e-12)
    assert pushes(flattery=0.75)[0] @ V / norm(V) == pytest.approx(-0.6 * RADIUS)


def test_fang_draws_from_its_four_intervals():
    rng = np.random.default_rng(1)
    honest = np.array([[1.0, -1, 1, -4], [3, 4, -3, -2]])
    draws = make_attack("fang")(honest, f=500, rng=rng)
    assert_allclose([draws.min(0), draws.max(0)], [[0.5, -2, 1, -2], [1, -1, 2, -1]], atol=0.03)


def test_rop_sends_the_last_aggregate_and_a_step_across_it():
    rng = np.random.default_rng(1)
    attack, move = make_attack("rop", z=2), rng.normal(size=400)
    updates, _ = sent(attack, sent(attack)[1], w=move)
    reference = 0.9 * move + 0.1 * MEAN
    across = 1 - reference.sum() / (reference @ reference) * reference
    assert_allclose(updates[0], move + 2 * across / norm(across), atol=1e-9)


def test_poisonedfl_keeps_its_signs_and_backs_off_if_the_model_does_not_follow():
    rng = np.random.default_rng(1)
    attack = make_attack("poisonedfl")
    for follows, scale in ((1, 8), (-1, 5.6)):
        (last, *_), state = sent(attack)
        w, signs = 0 * MEAN, state["signs"]
        assert not last.any()
        for t in range(1, 51):
            move = follows * signs * rng.uniform(size=400)
            rest = np.abs(move - norm(move) / (norm(last) or 1) * last)
            (last, *_), state = sent(attack, state, w := w + move)
            expected = (scale if t == 50 else 8) * norm(move) * rest / norm(rest) * signs
            assert_allclose(last, expected, atol=1e-9)


def test_noise_is_each_attackers_own_and_a_search_sees_it():
    rng = np.random.default_rng(1)
    seen = []

    def probing(honest, rule):
        rule(np.vstack([honest, np.zeros((3, 400))]))
        return np.zeros(400)

    models, _ = craft_with_noise(make_attack(probing), view(rule=seen.append), None, 0.25, rng)
    noise = np.array(models)[:, 0]
    assert (noise / HONEST.std(axis=0, ddof=1)).std() == pytest.approx(0.25, rel=0.05)
    assert abs(np.corrcoef(noise)[0, 1]) < 0.2
    assert_allclose(seen[0], np.vstack([HONEST, noise]))


def test_a_gradient_must_be_supplied_outside_a_run():
    with pytest.raises(UsageError, match="must be given gradient"):
        make_attack("ascent")(HONEST, f=1)


def test_mimic_keeps_to_the_client_that_it_chose_first():
    def copied(attack, state, far, senders):
        honest = [[np.array([10.0 * (k == far), k])] for k in senders]
        seen = View(1, [np.zeros(2)], honest, [9], RNG, senders=senders)
        ((model,),), state = attack.craft(seen, state)
        return model[1], state

    mimic, anew = make_attack("mimic"), make_attack("mimic", anew=True)
    assert copied(mimic, None, 2, [0, 1, 2, 3]) == (2, 2)
    assert copied(mimic, 2, 3, [1, 2, 3, 4]) == (2, 2)
    assert copied(mimic, 2, 3, [0, 1, 3, 4]) == (3, 2)
    assert copied(anew, None, 3, [1, 2, 3, 4]) == (3, None)
