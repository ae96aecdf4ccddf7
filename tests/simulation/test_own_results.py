"""What a user's rule and attack are told, and what a run says of their work."""

import numpy as np
import pytest

from fedro_flwr import aggregate, lab
from fedro_flwr.aggregators import RuleResult
from fedro_flwr.errors import UsageError
from fedro_flwr.reporting import report
from tests.simulation.running import run_in, settings

SMALL = {"n": 5, "f": 1, "fhat": 1, "rounds": 6, "local_steps": 1}


def shortest(updates, fhat, context):
    lengths = np.linalg.norm(updates, axis=1)
    kept = lengths < lengths.max()
    numbers = {"longest": lengths.max()} | ({"late": context.t} if context.t > 3 else {})
    state = {"rounds": (context.state or {"rounds": 0})["rounds"] + 1}
    assert state["rounds"] == context.t
    return RuleResult(updates[kept].mean(axis=0), kept, 0.9 * kept, numbers, state)


def test_a_rules_shares_votes_and_numbers_reach_the_record_and_the_figures(tmp_path):
    chosen = settings(**SMALL, strategy=f"{__name__}.shortest", checkpoint_seconds=0.0)
    run_in(tmp_path / "broken", chosen, stop_after=2)
    broken, run = (run_in(tmp_path / name, chosen) for name in ("broken", "all/ours"))
    assert broken.rounds == run.rounds
    assert [row["rule_late"] for row in run.rounds] == [None] * 4 + [4, 5, 6]
    last = run.rounds[-1]
    assert (last["byzantine_share"], last["byzantine_vote"], last["honest_vote"]) == (0, 0, 0.9)
    assert last["rule_longest"] == pytest.approx((5 * 9226) ** 0.5, rel=0.05)
    assert run.result["client_influence"] == [1.25] * 4 + [0]

    run_in(tmp_path / "all/theirs", settings(**SMALL))
    report(tmp_path / "all")
    drawn = {file.stem for file in (tmp_path / "all/figures").iterdir()}
    assert {"votes", "shares", "influence", "number1", "number2"} <= drawn


def test_shares_behind_a_step_go_to_the_clients_that_were_mixed():
    def first(updates, fhat):
        return RuleResult(updates[0], shares=np.arange(len(updates)) == 0)

    influence = lab.run(strategy=first, pre=["bucketing"], **SMALL | {"n": 6, "rounds": 1})
    assert sorted(influence.metrics["client_influence"]) == [0] * 4 + [3, 3]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"shares": [1, 2]}, "shares must be a number for each of its 3 rows"),
        ({"votes": "abc"}, "votes must be a number for each"),
        ({"numbers": {"a,b": 1}}, "needs a name of letters"),
        ({"numbers": {"a": [1, 2]}}, "must be one number"),
        ({"state": {}}, "must take a parameter named context"),
    ],
)
def test_a_slip_in_the_result_is_named(extra, message):
    with pytest.raises(UsageError, match=message):
        aggregate(np.eye(3), lambda updates, fhat: RuleResult(updates[0], **extra), fhat=1)


def test_numbers_cannot_take_new_names_for_ever():
    def rule(updates, fhat, context):
        return RuleResult(updates[0], numbers={f"in_{context.t}": 1})

    with pytest.raises(UsageError, match="at most 16 names"):
        lab.run(strategy=rule, **SMALL | {"rounds": 17})


def test_rules_and_attacks_can_ask_for_the_layers_and_attacks_for_fhat():
    def rule(updates, fhat, context):
        assert [layer.shape for layer in context.layers[:2]] == [(64, 64), (64,)]
        update = np.zeros(updates.shape[1])
        update[context.layers[-1].span] = updates[:, context.layers[-1].span].max(axis=0)
        return update

    def attack(honest, layers, fhat):
        update = np.zeros(honest.shape[1])
        update[layers[-1].span] = 10 * fhat
        return update

    bias = lab.run(strategy=rule, attack=attack, **SMALL | {"fhat": 2}).model[-1].bias
    assert bias.tolist() == pytest.approx([6 * 20] * 10, abs=0.2)


@pytest.mark.parametrize("rounds", [1, 50])
def test_a_rule_that_never_gives_a_result_is_an_error(rounds):
    with pytest.raises(UsageError, match=rf"no result in {min(rounds, 5)} round.*not finite"):
        lab.run(strategy=lambda updates, fhat: updates[0] * np.nan, **SMALL | {"rounds": rounds})


@pytest.mark.parametrize("sent", [None, np.nan, np.inf])
def test_an_attack_that_never_reaches_the_rule_does_not_pass_for_defeated(sent, tmp_path, capsys):
    def attack(honest):
        return sent and honest[0] + sent

    result = lab.run(attack=attack, attack_start=3, out=tmp_path, **SMALL)
    report(tmp_path)
    places = repr(result), *result.warnings, lab.load(tmp_path).warnings[0], *capsys.readouterr()
    assert ["never met the attack notebook.attack" in text for text in places] == [True] * 5


def test_an_attack_that_reaches_the_rule_once_draws_no_warning():
    assert not lab.run(attack=lambda honest, t: None if t else honest[0], **SMALL).warnings
