"""The search's choices, on a made-up rule whose weak point is known."""

import math

import pytest

from fedro_flwr.compose.app import request_of, requests_of
from fedro_flwr.errors import UsageError
from fedro_flwr.search.proposals import Tried, propose
from fedro_flwr.search.space import Space
from fedro_flwr.search.target import CALM, Target
from fedro_flwr.search.verdict import Confirmed, Verdict
from fedro_flwr.search.words import in_words
from fedro_flwr.settings.metrics import ACCURACY
from fedro_flwr.simulation.parts import attack_of, needs_of
from fedro_flwr.store.journal import Outcome


def target(*words):
    return Target.of(request_of(words, {}).typed)


SPACE = Space.of(target("strategy=trust", "weights=declared"), classes=10)


def accuracy(point):
    """Only `ascent` hurts, and most at a reach of 4, which no opening has."""
    return 0.9 - (point["direction"] == "ascent") * 0.5 / (
        1 + 4 * math.log(point["reach"] / 4) ** 2
    )


def searched(seed, trials=40):
    history = []
    for _ in range(trials):
        point = propose(SPACE, history, [each.point for each in history], seed).point
        history.append(Tried(point, accuracy(point), accuracy(point)))
    return history


@pytest.fixture(scope="module")
def history():
    return searched(0)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_it_closes_in_on_the_weak_point(seed):
    found = [each.final for each in searched(seed)]
    assert min(found[: len(SPACE.openings)]) > 0.79
    assert min(found) < 0.45


def test_it_repeats_no_attack_and_a_proposal_follows_from_the_history_alone(history):
    points = [each.point for each in history]
    assert len({str(SPACE.keys(point)) for point in points}) == len(points)
    assert propose(SPACE, history[:30], points[:30], seed=0).point == points[30]


def test_every_proposal_is_a_valid_run_on_the_same_examples_and_has_words(history):
    aim = target("strategy=trust", "weights=declared")
    for keys in (SPACE.keys(each.point) for each in history):
        run = aim.under(keys, seed=7)
        assert (run.seed, run.attack_claim) == (7, keys["attack_claim"])
        assert attack_of(run).option("reach") == keys["attack.reach"]
        assert needs_of(run) == needs_of(aim.oracle(keys, seed=7))
        assert "honest radii" in in_words(keys)


def test_only_a_fresh_guess_that_does_less_harm_than_most_is_given_up(history):
    points = [each.point for each in history]
    proposals = [propose(SPACE, history[:k], points[:k], seed=0) for k in range(40)]
    stoppable = [k for k, each in enumerate(proposals) if each.is_hopeless]
    assert stoppable
    for k in stoppable:
        assert (k % 3, proposals[k].point["timing"]) == (0, "throughout")
        assert proposals[k].is_hopeless(0.95)
        assert not propose(SPACE, history[:k], points[:k], seed=0).is_hopeless(0.3)


def test_attacks_that_would_change_the_task_or_cannot_run_are_left_out():
    def names(aim, has_classes=True):
        return {each["attack"] for each in aim.named_attacks(has_classes)}

    needing_data = {"blind_spot", "chameleon"}
    assert names(target("strategy=trust")) - names(target()) == needing_data
    assert names(target()) - names(target(), False) == {"label_flip", "backdoor"}
    assert "blind_spot" not in Space.of(target(), 10).distributions["direction"].choices
    own = target("attack=tests.simulation.parts.drifting", "attack_start=9")
    assert own.under(own.named_attacks(True)[0], 0) == own.settings
    with pytest.raises(UsageError, match="needs attackers"):
        target("f=0")
    with pytest.raises(UsageError, match="add hold_out=true"):
        target("attack=blind_spot")


def test_the_oracle_is_told_when_the_attack_is_on_and_keeps_the_users_other_keys():
    aim = target("strategy=krum_nnm", "missing=byzantine", "weights=declared")
    oracle = aim.oracle({"attack": "ipm", "attack_start": 5, "attack_rename": 2}, seed=0)
    assert (oracle.attack_start, oracle.attack_rename, oracle.weights) == (5, None, "size")
    assert not aim.oracle(CALM, seed=0).attacks_in(1)
    assert aim.under({"attack": "silent"}, seed=0).missing == "byzantine"


def test_the_named_attacks_include_every_case_of_the_gauntlet():
    words = ["experiment=gauntlet", "strategy=trust", "seed=0"]
    aim = target("hydra.mode=RUN", *words)
    named = [aim.under(each, seed=0).identity() for each in [CALM, *aim.named_attacks(True)]]
    cells = [each.settings for each in requests_of(words, {})[0]]
    cases = {str(s.identity()) for s in cells if s.strategy.name == "trust"}
    assert len(cases) == 27
    assert cases <= {*map(str, named)}


def test_a_failed_run_is_no_score_and_hides_no_worse_attack():
    def confirmed(name, *finals):
        own = [
            Outcome("finished", final=x) if x else Outcome("failed", error="died") for x in finals
        ]
        return Confirmed(
            {"attack": name}, own, [Outcome("finished", final=x) for x in (1, 0.9, 0.5)]
        )

    attacks = {
        "named": confirmed("ipm", 0.8, 0.8, None),
        "composed": confirmed("alie", None, 0.3, 0.5),
    }
    found = Verdict(ACCURACY, [2, 3, 4], attacks, {"composed": []}, {"died": ["ipm", "alie"]})
    summary = found.to_json()
    assert (summary["worst_accuracy"], summary["oracle_accuracy"]) == (0.4, 0.7)
    assert "30.0 points behind" in found.conclusion
    assert "2 runs ended in an error" in found.conclusion
