import math
from dataclasses import replace

import pytest

from fedro_flwr.server.metrics import Reports
from tests.strategies.federation import APIS, STALLS, Sent, model, near_one

LIES = [
    {"metrics": {"accuracy": 1e9}, "loss": 1e9, "num_examples": 10**12},
    {"metrics": {"accuracy": math.nan}, "loss": math.nan, "num_examples": 0},
    {"metrics": {"accuracy": -math.inf}, "loss": math.inf, "num_examples": -5},
    {"metrics": {"accuracy": 10**400}},
    {"metrics": {"accuracy": [1.0, 2.0]}},
    {"metrics": {"other\n": 1.0, "fedro_used": 0}},
    {"metrics": {"accuracy": 1e9}, "loss": 1e9, "copies": 13},
]


def honest():
    return [
        replace(sent, metrics={"accuracy": 0.5 + k / 100}, loss=1 + k / 100)
        for k, sent in enumerate(near_one(10))
    ]


def weighted_average(reports):  # as in Flower's tutorial
    total = sum(weight for weight, _ in reports)
    return {"mean": sum(weight * own["accuracy"] for weight, own in reports) / total}


@pytest.fixture(params=["FedRo", "Robust"])
def make(request, api):
    def make(callback=None):
        kwargs = dict.fromkeys(api.callbacks, api.callback(callback)) if callback else {}
        if request.param == "FedRo":
            return api.ours.CWTM(2, **kwargs)
        return api.ours.Robust(api.flower.FedAvg(**kwargs), "cwtm", 2)

    return make


@pytest.mark.parametrize(("callback", "key"), [(None, "accuracy"), (weighted_average, "mean")])
def test_one_liar_moves_no_metric(api, make, callback, key):
    for lie in LIES:
        sent = [Sent(model(1.0), **lie), *honest()]
        _, trained = api.train(make(callback), model(), sent)
        evaluated = api.evaluate(make(callback), sent)
        assert trained["fedro_used"] == 11
        assert [name for name in trained if not name.startswith("fedro_")] == [key]
        assert 0.53 < trained[key] < 0.56 and 0.53 < evaluated[key] < 0.56
        assert callback or 1.03 < evaluated["loss"] < 1.06


def test_a_callback_that_raises_is_logged(api, make, lines):
    def broken(reports):
        raise ValueError("bad\nline")

    new, metrics = api.train(make(broken), model(), honest())
    assert new is not None and metrics["accuracy"] == pytest.approx(0.545)
    assert api.evaluate(make(broken), honest())["accuracy"] == pytest.approx(0.545)
    assert lines().count(r"the metrics callback raised ValueError: bad\nline") == 2


def test_too_few_evaluations_give_none(api, make, lines):
    assert api.evaluate(make(), honest()[:4] + [STALLS] * 3) is None
    assert "no evaluation: too few usable replies: 4" in lines()[-1]


def test_a_callback_gets_unit_weights_and_checked_metrics(api):
    seen = []
    callback = api.callback(lambda reports: seen.extend(reports) or {})
    metrics = [{"a": -1e9}, {"a": 2.0}, {"a": 3.0}, {"a": 4.0}, {"a": 1e9, "b": 1.0}, {}]
    sent = [Sent(model(), own, num_examples=99) for own in metrics]
    api.train(api.ours.CWTM(1, **{api.callbacks[0]: callback}), model(), sent)
    assert seen == [(1, {"a": a}) for a in (2.0, 2.0, 3.0, 4.0, 4.0, 3.0)]


def test_lists_take_a_median_per_position():
    reports = Reports.of([{"r": [1, 5]}, {"r": [2, 4]}, {"r": [9e9, -9e9]}, {"r": [0]}], fhat=1)
    assert reports.pooled == {"r": [2.0, 4.0]}


def test_text_stays_text():
    sent = [{"gpu": "a", "note": "1"}, {"gpu": "a", "note": "2"}, {"note": "\x1b[2J\r\n\u2028é"}]
    reports = Reports.of(sent, fhat=1)
    assert reports.pooled == {"gpu": "a"}
    assert reports.checked[2] == {"gpu": "a", "note": r"\x1b[2J\r\n\u2028é"}


def test_text_in_place_of_a_number_is_a_gap():
    api = APIS["legacy"]
    strategy = api.ours.CWTM(2, fit_metrics_aggregation_fn=weighted_average)
    _, metrics = api.train(strategy, model(), [Sent(model(), {"accuracy": "high"}), *honest()])
    assert metrics["mean"] == pytest.approx(0.545)


def test_half_is_no_majority():
    reports = Reports.of([{"a": 1, "b": 1}, {"a": 1, "b": 1}, {"a": 1}, {}], fhat=1)
    assert reports.checked == [{"a": 1}] * 4


def test_a_claimed_size_never_reaches_a_callback_as_a_weight(api):
    seen = []
    strategy = api.ours.CWTM(1, **{api.callbacks[0]: api.callback(lambda r: seen.extend(r) or {})})
    api.train(strategy, model(), [Sent(model(), num_examples=99)] * 3)
    assert [weight for weight, _ in seen] == [1] * 3
