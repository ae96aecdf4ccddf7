"""Metrics are what FedAvg would report, with medians beside them that no minority can move."""

import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedro_flwr.server.metrics import Reports
from tests.strategies.federation import APIS, STALLS, Sent, model, near_one

HOSPITALS = [
    Sent(model(1.0), {"accuracy": accuracy}, size, loss=1 - accuracy)
    for accuracy, size in ((0.4, 20_000), (0.9, 500), (0.91, 300), (0.92, 100))
]
TRUTH = 8815 / 20_900
LIES = [
    {"metrics": {"accuracy": 1e9}, "loss": 1e9, "num_examples": 10**12},
    {"metrics": {"accuracy": 1.7e308}, "loss": 1.7e308, "copies": 13},
]
SLIPS = [
    {"metrics": {"accuracy": math.nan}, "loss": math.nan},
    {"metrics": {"accuracy": -math.inf}, "loss": math.inf, "num_examples": -5},
    {"metrics": {"accuracy": 10**400}, "loss": math.nan},
    {"metrics": {"accuracy": [1.0, 2.0]}, "loss": math.nan},
    {"metrics": {"other\n": 1.0, "fedro_used": 0, "accuracy_median": 9}, "loss": math.nan},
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
            return api.ours.CWTM(1, **kwargs)
        return api.ours.Robust(api.flower.FedAvg(**kwargs), "cwtm", 1)

    return make


def both(api, make, sent):
    return api.train(make(), model(), sent)[1], api.evaluate(make(), sent)


@pytest.mark.parametrize(("callback", "key"), [(None, "accuracy"), (weighted_average, "mean")])
def test_honest_sites_are_reported_as_fedavg_reports_them(api, make, callback, key):
    trained, evaluated = both(api, lambda: make(callback), HOSPITALS)
    for metrics in (trained, evaluated):
        assert (metrics[key], metrics["accuracy_median"]) == pytest.approx((TRUTH, 0.905))
    fedavg = api.evaluate(api.flower.FedAvg(), HOSPITALS)
    assert callback or evaluated["loss"] == pytest.approx(fedavg["loss"])
    assert evaluated["loss_median"] == pytest.approx(0.095)


def test_a_callback_is_called_once_with_each_sites_own_values_and_examples(api, make):
    seen = []
    api.train(make(lambda reports: seen.extend(reports) or {}), model(), HOSPITALS)
    assert seen == [(each.num_examples, each.metrics) for each in HOSPITALS]


@pytest.mark.parametrize("lie", LIES + SLIPS, ids=str)
def test_one_liar_moves_no_median(api, make, lie):
    trained, evaluated = both(api, make, [Sent(model(1.0), **lie), *honest()])
    assert trained["fedro_used"] == 11
    assert {name for name in trained if "fedro_" not in name} == {"accuracy", "accuracy_median"}
    assert 0.54 < trained["accuracy_median"] < 0.56 and 0.54 < evaluated["accuracy_median"] < 0.56
    assert 1.04 < evaluated["loss_median"] < 1.06


@pytest.mark.parametrize(("callback", "key"), [(None, "accuracy"), (weighted_average, "mean")])
@pytest.mark.parametrize("slip", SLIPS, ids=str)
def test_a_value_that_is_no_number_spoils_no_mean(api, make, callback, key, slip):
    for metrics in both(api, lambda: make(callback), [Sent(model(1.0), **slip), *honest()]):
        assert metrics[key] == pytest.approx(0.545)


def test_a_site_with_one_undefined_metric_still_counts_in_the_others(api, make):
    def pool(reports):
        total = sum(k for k, _ in reports)
        return {key: sum(k * own[key] for k, own in reports) / total for key in ("accuracy", "auc")}

    sent = [replace(each, metrics=each.metrics | {"auc": 0.7}) for each in HOSPITALS]
    sent[0].metrics["auc"] = math.nan
    for callback in (None, pool):
        metrics = api.evaluate(make(callback), sent)
        assert (metrics["accuracy"], metrics["auc"]) == pytest.approx((TRUTH, 0.7))


def test_a_callback_that_raises_is_logged(api, make, lines):
    def broken(reports):
        raise ValueError("bad\nline")

    for metrics in both(api, lambda: make(broken), honest()):
        assert metrics["accuracy"] == pytest.approx(0.545)
    assert lines().count(r"the metrics callback raised ValueError: bad\nline") == 2


def test_evaluation_takes_whoever_answers_and_says_who_did_not(api, make, lines):
    assert api.evaluate(make(), honest()[:1] + [STALLS] * 3)["accuracy"] == 0.5
    assert "evaluation, round 1: 1 replies used; 3 missing" in lines()[-1]
    assert api.evaluate(make(), [STALLS] * 3) is None


def test_an_inner_strategy_acts_on_the_median_and_the_truth_is_still_reported(api):
    class Watching(api.flower.FedAvg):
        def aggregate_evaluate(self, *arguments):
            result = super().aggregate_evaluate(*arguments)
            self.loss = result[0] if isinstance(result, tuple) else result["loss"]
            return result

    metrics = api.evaluate(api.ours.Robust(inner := Watching(), "cwtm", 1), HOSPITALS)
    assert (inner.loss, metrics["loss"]) == pytest.approx((0.095, 1 - TRUTH))


@given(st.lists(st.tuples(st.floats(-1e308, 1e308), st.integers(-1, 2**63)), min_size=1))
def test_any_numbers_give_a_mean_and_a_median_among_them(sites):
    values, examples = zip(*sites, strict=True)
    reports = Reports.of([{"x": value} for value in values], examples)
    assert min(values) <= reports.means["x"] <= max(values)
    assert min(values) - 1e-300 <= reports.medians["x"] <= max(values) + 1e-300


def test_lists_are_pooled_by_position():
    reports = Reports.of([{"r": [1, 5]}, {"r": [2, 4]}, {"r": [9, -9]}, {"r": [0]}], [1] * 4)
    assert (reports.means, reports.medians) == ({"r": pytest.approx([4, 0])}, {"r": [2.0, 4.0]})


def test_text_stays_text():
    sent = [{"gpu": "a", "note": "1"}, {"gpu": "a", "note": "2"}, {"note": "\x1b[2J\r\n\u2028é"}]
    reports = Reports.of(sent, [1] * 3)
    assert reports.with_medians(reports.means) == {"gpu": "a"}
    assert reports.metrics[2] == {"note": r"\x1b[2J\r\n\u2028é"}


def test_text_in_place_of_a_number_is_a_gap():
    api = APIS["legacy"]
    strategy = api.ours.CWTM(2, fit_metrics_aggregation_fn=weighted_average)
    _, metrics = api.train(strategy, model(), [Sent(model(), {"accuracy": "high"}), *honest()])
    assert metrics["mean"] == pytest.approx(0.545)


def test_half_is_no_majority():
    assert Reports.of([{"a": 1, "b": 1}, {"a": 1, "b": 1}, {"a": 1}, {}], [1] * 4).means == {"a": 1}
