"""The detection rates and a backdoor's lifespan, in result.json."""

import pytest

from fedro_flwr.settings import Part
from fedro_flwr.simulation.defence import lifespan
from tests.simulation.running import settings, simulate


def rates(**given):
    result = simulate(**{"rounds": 4} | given).result
    return result["true_positive_rate"], result["false_positive_rate"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"strategy": "oracle"}, (1, 0)),
        ({"strategy": "mean", "attack": "sign_flip"}, (0, 0)),
        ({"strategy": "mean", "attack": "nan"}, (1, 0)),
        ({"strategy": "mean", "attack": "none", "weights": "size", "sizes": "falling"}, (None, 0)),
        ({"strategy": "krum"}, (1, 11 / 12)),
        ({"strategy": "oracle", "attack_start": 2, "attack_stop": 3}, (1, 0)),
    ],
)
def test_the_rates_count_the_replies_that_the_rule_turned_down(given, expected):
    assert rates(**given) == pytest.approx(expected)


def test_a_rule_without_shares_has_no_rates():
    rule = Part("tests.simulation.parts.counting")
    assert "true_positive_rate" not in simulate(strategy=rule, rounds=1).result


@pytest.mark.parametrize(
    ("successes", "rounds"),
    [([0.9, None, 0.6, None, 0.4, 0.7], 2), ([0.4, 0.9], 0), ([0.9, 0.5, 0.8], 2)],
)
def test_a_backdoor_lasts_until_it_first_fails_half_of_the_time(successes, rounds):
    rows = [{"attack_success": each} for each in [0.0, 1.0, *successes]]
    found = lifespan(settings(attack_stop=2), rows)
    assert found == {"attack_success_at_stop": successes[0], "backdoor_rounds": rounds}
    assert lifespan(settings(attack_stop=len(rows)), rows) == {}


def test_the_model_is_tested_as_the_attack_stops():
    done = simulate(strategy="mean", attack="backdoor", attack_stop=3, rounds=5, eval_every=50)
    assert done.result["attack_success_at_stop"] == done.rows[3]["attack_success"] > 0.5
