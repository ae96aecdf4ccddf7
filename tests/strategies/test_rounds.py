"""Lost replies, the round's record and state."""

import dataclasses
import pickle
import tracemalloc

import numpy as np
import pytest
from flwr.common import FitRes

from fedro_flwr.errors import UsageError
from fedro_flwr.strategies import FedRo, RoundRecord
from tests.strategies.federation import (
    EVERY_RULE,
    FAILS,
    OK,
    STALLS,
    Proxy,
    Sent,
    distance_to_one,
    flat,
    model,
    near_one,
    parameters,
)

NAN, EVIL = Sent(model(np.nan)), Sent(model(100.0))
PAPERS = ["cwtm", "cwmed", "gm", "krum", "krum_nnm"]


def play(api, rule, fhat, sent, **kwargs):
    records = []
    strategy = api.ours.FedRo(rule, fhat, on_round=records.append, **kwargs)
    new, metrics = api.train(strategy, model(), sent)
    return new, records[0], metrics


@pytest.mark.parametrize("rule", PAPERS)
@pytest.mark.parametrize("lost", [FAILS, STALLS])
def test_too_many_dropouts_keep_the_model(api, rule, lost):
    new, record, metrics = play(api, rule, 2, near_one(4) + [lost] * 3)
    assert new is None and record.kept.endswith(f"4, where {rule} with fhat=2 needs 5")
    assert (record.used, record.missing, record.fhat, metrics["fedro_kept"]) == ((), 3, None, 1)
    assert play(api, rule, 7, near_one(7) + [EVIL] * 7 + [lost] * 2)[0] is None


@pytest.mark.parametrize("rule", PAPERS)
@pytest.mark.parametrize(("lost", "missing"), [(NAN, "honest"), (STALLS, "byzantine")])
def test_the_faulty_use_up_part_of_the_budget(api, rule, lost, missing):
    new, record, _ = play(api, rule, 7, near_one(9) + [EVIL] * 5 + [lost] * 2, missing=missing)
    assert (record.fhat, record.degraded) == (5, True)
    np.testing.assert_allclose(flat(new), 1, atol=0.05)


def test_fhat_is_lowered_only_when_it_has_to_be(api):
    _, record, _ = play(api, "cwtm", 2, near_one(5) + [NAN] * 3)
    assert (record.fhat, record.degraded) == (2, False)
    new, record, _ = play(api, "cwtm", 2, near_one(4) + [NAN] * 3)
    assert new is None and len(record.rejected) == 3


def test_nan_is_found_even_when_the_round_looks_lost(api):
    new, record, _ = play(api, "cwtm", 2, [*near_one(3), NAN, STALLS])
    assert new is not None and record.fhat == 1


def test_nobody_replies(api):
    new, record, _ = play(api, "cwtm", 1, [FAILS, STALLS, STALLS])
    assert new is None and record.missing == 3


def test_without_a_number_a_minority_never_decides(api):
    def result(sent):
        return play(api, "cwmed", None, sent)[0]

    assert result([EVIL] * 5 + [STALLS] * 5) is None
    assert result(near_one(6) + [STALLS] * 5) is not None
    assert result(near_one(4) + [NAN] * 4 + [STALLS] * 3) is not None
    assert result([*near_one(1), EVIL, NAN]) is None  # two replies have no majority
    assert result([*near_one(1), EVIL, STALLS]) is None


def test_the_record_and_the_counts(api):
    values = [Sent([np.float32(x)]) for x in ([0, 2], [1, 0], [2, 1], [9, 9], [np.nan, 0])]
    records = []
    strategy = api.ours.CWTM(1, on_round=records.append)
    new, metrics = api.train(strategy, [np.float32([0, 0])], [*values, FAILS], t=3)
    rejected = {"4": "array '0' holds NaN or infinity"}
    shares = {"0": 0.5, "1": 0.5, "2": 1.0, "3": 0.0}
    assert new[0].tolist() == [1.5, 1.5]
    alerts = {"4": f"Its reply was rejected: {rejected['4']}"}
    used = tuple("0123")
    assert records == [RoundRecord(3, used, rejected, 1, 1, False, None, shares, alerts=alerts)]
    counts = {
        "used": 4,
        "rejected": 1,
        "missing": 1,
        "fhat": 1,
        "degraded": 0,
        "kept": 0,
        "alerts": 1,
    }
    assert metrics == {f"fedro_{key}": value for key, value in counts.items()}
    with pytest.raises(dataclasses.FrozenInstanceError):
        records[0].fhat = 0


def test_shares_are_weights_and_follow_their_nodes(api):
    _, record, _ = play(api, "multi_krum", 2, [EVIL, *near_one(9), EVIL])
    expected = {str(k): 0 if k in (0, 10) else 1 / 9 for k in range(11)}
    assert record.shares == pytest.approx(expected)


def test_a_few_short_lines_however_many_misbehave(api, lines):
    play(api, "cwtm", 2, near_one(5) + [Sent([b"\nforged", b""])] * 40 + [FAILS] * 40)
    line, *alerts = lines()
    assert len(alerts) == 6 and all(each.isprintable() and len(each) < 300 for each in alerts)
    assert "40 missing" in line and "40 rejected" in line
    assert len(line) < 700 and line.isprintable()


def test_an_exception_in_on_round_is_logged(api, lines):
    strategy = api.ours.CWTM(2, on_round=lambda record: record.shares["nobody"])
    assert api.train(strategy, model(), near_one())[0] is not None
    assert lines()[-1] == "on_round raised KeyError: 'nobody'"


def test_a_function_as_the_rule(api):
    new, record, _ = play(api, lambda x, fhat: np.sort(x, axis=0)[fhat], 2, [*near_one(), NAN])
    expected = np.sort([flat(sent.arrays) for sent in near_one()], axis=0)[2]
    np.testing.assert_allclose(flat(new), expected, rtol=1e-6)
    assert record.shares == {}
    new, record, _ = play(api, lambda x, fhat: x[0] * np.nan, 2, near_one())
    assert new is None and "not finite" in record.kept


@pytest.mark.parametrize("apart", [(), [1]])
def test_state_can_be_saved_and_restored(api, apart):
    first, resumed, fresh = (api.ours.CenteredClipping(2, apart=apart) for _ in range(3))
    w, _ = api.train(first, model(), near_one())
    if not apart:
        np.testing.assert_allclose(first.rule_state, flat(w) - flat(model()))
    resumed.rule_state = pickle.loads(pickle.dumps(first.rule_state))
    a, b, c = (flat(api.train(s, w, near_one(seed=1), t=2)[0]) for s in (first, resumed, fresh))
    assert np.array_equal(a, b) and not np.array_equal(a, c)


def test_draws_follow_the_seed_and_the_round(api):
    def result(seed, t):
        strategy = api.ours.FedRo("cwtm_bucketing", 2, seed=seed)
        return flat(api.train(strategy, model(), near_one(), t=t)[0]).tobytes()

    assert result(0, 1) == result(0, 1)
    assert len({result(0, 1), result(0, 2), result(1, 1)}) == 3


def test_trust_takes_a_loss_and_reports_no_fhat(api):
    seen = []

    def loss(arrays):
        seen.append([(x.shape, x.dtype) for x in arrays])
        return distance_to_one(arrays)

    new, record, metrics = play(api, "trust", 3, near_one(6) + [EVIL] * 5, validation_loss=loss)
    np.testing.assert_allclose(flat(new), 1, atol=0.05)
    assert record.fhat is None and "fedro_fhat" not in metrics and not record.degraded
    assert seen[0] == [(x.shape, x.dtype) for x in model()]


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (lambda: np.nan, "gave nan"),
        (lambda: 1 / 0, "raised ZeroDiv"),
        (lambda: None, "raised Type"),
    ],
)
def test_a_broken_loss_undoes_the_round_or_skips_it_if_it_fails_on_w_too(api, lines, broken, cause):
    def only_on_w(arrays):
        return 0.0 if np.array_equal(flat(arrays), flat(model())) else broken()

    sent = near_one(6) + [EVIL] * 5
    new, _, _ = play(api, "trust", None, sent, validation_loss=only_on_w)
    assert flat(new).tolist() == flat(model()).tolist()
    assert any(line.startswith(f"validation_loss {cause}") for line in lines())
    new, record, _ = play(api, "trust", None, sent, validation_loss=lambda arrays: broken())
    assert new is None and record.kept.startswith(f"validation_loss {cause}")


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({}, "cwtm needs fhat"),
        ({"fhat": -1}, "at least 0"),
        ({"fhat": 1.5}, "whole number"),
        ({"fhat": "auto"}, "whole number"),
        ({"rule": "krumm", "fhat": 1}, "did you mean 'krum'"),
        ({"fhat": 1, "missing": "byzantin"}, "did you mean 'byzantine'"),
        ({"fhat": 1, "on_round": []}, "on_round must be a function"),
        ({"fhat": 1, "names": {1: "Oslo"}, "weights": {"Olso": 2}}, "did you mean 'Oslo'"),
        ({"rule": lambda x, fhat: x[0], "fhat": 1, "weights": "declared"}, "must take a context"),
    ],
)
def test_bad_settings_are_refused(api, kwargs, message):
    with pytest.raises(UsageError, match=message):
        api.ours.FedRo(**kwargs)


@pytest.mark.parametrize("rule", EVERY_RULE)
def test_a_round_takes_at_most_four_models_of_memory(rule):
    d, rng = 2**21, np.random.default_rng(0)
    w, *sent = (parameters([rng.random(d, np.float32)]) for _ in range(12))
    results = [(Proxy(k, None), FitRes(OK, own, 1, {})) for k, own in enumerate(sent)]
    strategy = FedRo(rule, 2, validation_loss=lambda a: a[0][0], initial_parameters=w)
    strategy.aggregate_fit(1, results, [])
    models = 4 + len(sent) * (rule == "foolsgold")  # FoolsGold also makes each site's next sum.
    tracemalloc.start()
    try:
        strategy.aggregate_fit(2, results, [])
        assert tracemalloc.get_traced_memory()[1] <= models * 4 * d + 2**16  # and the bookkeeping
    finally:
        tracemalloc.stop()


def remembering(updates, fhat, context):
    """Counts each node's rounds, and takes the update of the node that it has seen most."""
    seen = context.state or {}
    seen |= {node: seen.get(node, 0) + np.ones(1) for node in context.ids}
    return updates[max(range(len(updates)), key=lambda k: seen[context.ids[k]][0])], seen


def test_a_users_rule_knows_the_nodes_and_its_state_can_be_carried_over(api):
    first, second = api.ours.FedRo(remembering, 1), api.ours.FedRo(remembering, 1)
    api.train(first, model(), near_one(3), ids=[10, 20, 30])
    second.rule_state = first.rule_state
    sent = near_one(4, seed=1)
    new, _ = api.train(second, model(), [*sent[:3], NAN], ids=[5, 20, 6, 30], t=2)
    np.testing.assert_allclose(flat(new), flat(sent[1].arrays), rtol=1e-6)
    counts = {node: count.item() for node, count in second.rule_state.items()}
    assert counts == {"10": 1, "20": 2, "30": 1, "5": 1, "6": 1}
    assert first.rule_state["20"] == 1


@pytest.mark.parametrize(
    ("rule", "state", "message"),
    [
        ("centered_clipping", np.zeros(3), "3 values, and the model has 17"),
        ("centered_clipping", np.zeros((1, 17)), "flat array"),
        ("centered_clipping", np.full(17, np.nan), "NaN"),
        ("centered_clipping", object(), "not an array"),
        ("krum", np.zeros(17), "keeps no state"),
        (remembering, np.zeros(17), "the dict that the rule returned"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_when_assigned(api, rule, state, message):
    strategy = api.ours.FedRo(rule, 2)
    api.train(strategy, model(), near_one())
    before = strategy.rule_state
    with pytest.raises(UsageError, match=message):
        strategy.rule_state = state
    assert strategy.rule_state is before


def test_or_as_soon_as_there_is_a_model_to_hold_it_against(api):
    strategy = api.ours.CenteredClipping(2)
    strategy.rule_state = np.zeros(3)
    with pytest.raises(UsageError, match="3 values, and the model has 17"):
        api.train(strategy, model(), [None] * 5)  # before any client is asked
    given = FedRo("centered_clipping", 2, initial_parameters=parameters(model()))
    with pytest.raises(UsageError, match="3 values"):
        given.rule_state = np.zeros(3)
