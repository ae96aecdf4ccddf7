"""Replies as real apps send them, under FedAvg and under our strategies side by side."""

from dataclasses import dataclass

import numpy as np
import pytest
from flwr.app import ConfigRecord, MetricRecord
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays

from tests.strategies.federation import (
    APIS,
    Grid,
    Sent,
    always,
    flat,
    model,
    near_one,
    record,
)

RNG = np.random.default_rng(0)
TARGET, HEAD = RNG.normal(size=(2, 20, 10))
OPTIMA = TARGET + 0.02 * RNG.normal(size=(5, 20, 10))
START = RNG.normal(size=(20, 10))
ROUNDS = 12


def keras(k, w, sign):
    """Adam's counter and moments travel with the weights."""
    x, steps, mean, square = w
    for _ in range(5):
        slope, steps = x - OPTIMA[k], steps + 1
        mean, square = 0.5 * mean + 0.5 * slope, 0.9 * square + 0.1 * slope**2
        x = x - 0.1 * mean / (np.sqrt(square / (1 - 0.9**steps)) + 1e-7)
    return [old + sign * (new - old) for old, new in zip(w, (x, steps, mean, square), strict=True)]


def fedbn(k, w, sign):
    """The server starts with BatchNorm's arrays between the layers, and no client sends them."""
    return [w[0] + sign * (OPTIMA[k] - w[0]) / 3, w[-1] + sign * (HEAD[0] - w[-1]) / 3]


def heads(k, w, sign):
    return [w[0] + sign * (OPTIMA[k] - w[0]) / 3, w[1] + (k < 2) * (HEAD[0] - w[1]) / 3]


def differences(k, w, sign):
    return [sign * (OPTIMA[k] - w[0]) / 3]


def adding(kind):
    """A subclass that adds the clients' aggregated difference to its model, under either API."""

    class Adding(kind):
        def configure_fit(self, server_round, parameters, client_manager):
            self.w = parameters_to_ndarrays(parameters)
            return super().configure_fit(server_round, parameters, client_manager)

        def aggregate_fit(self, *args):
            step, metrics = super().aggregate_fit(*args)
            return ndarrays_to_parameters([self.w[0] + parameters_to_ndarrays(step)[0]]), metrics

        def configure_train(self, t, arrays, config, grid):
            self.w = arrays.to_numpy_ndarrays()
            return super().configure_train(t, arrays, config, grid)

        def aggregate_train(self, *args):
            step, metrics = super().aggregate_train(*args)
            return record([self.w[0] + step.to_numpy_ndarrays()[0]]), metrics

    return Adding


@dataclass
class App:
    client: object
    start: list
    fault: int = -10  # What the bad site multiplies its update by.
    subclass: object = staticmethod(lambda kind: kind)

    def trained(self, api, kind, bad=False, sites=5, **given):
        signs = [1, 1, 1, 1, self.fault if bad else 1]
        nodes = [lambda w, k=k: Sent(self.client(k, w, signs[k])) for k in range(sites)]
        return api.run(self.subclass(kind)(**given), self.start, nodes, ROUNDS)


APPS = {
    "keras": App(keras, [START, np.zeros(1), 0 * START, 0 * START], fault=-1),
    "fedbn": App(fedbn, [START, np.ones(10), np.zeros(10), START[0]]),
    "heads": App(heads, [START, START[0]]),
    "differences": App(differences, [START], subclass=adding),
}
RULES = {"Trust": {"seed": 0}, "CWTM": {"fhat": 1}, "KrumNNM": {"fhat": 1}, "CAF": {"fhat": 1}}


@pytest.mark.parametrize("bad", [False, True])
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", APPS)
def test_the_result_is_fedavgs_over_the_honest_sites(api, name, rule, bad):
    app = APPS[name]
    expected = app.trained(api, api.flower.FedAvg, sites=5 - bad)
    found = app.trained(api, getattr(api.ours, rule), bad, **RULES[rule])
    assert [x.shape for x in found] == [x.shape for x in expected]
    compared = slice(1 if name == "heads" and rule != "Trust" else None)
    assert np.abs(flat(found[compared]) - flat(expected[compared])).mean() < 0.03


def test_a_second_moment_stays_positive_whatever_one_site_sends(api):
    def client(k, w, sign):
        assert w[-1].min() >= 0
        *others, square = keras(k, w, 1)
        return [*others, square if sign > 0 else -square]

    for rule in ("Trust", "GeometricMedian", "CenteredClipping"):
        app = App(client, APPS["keras"].start)
        assert app.trained(api, getattr(api.ours, rule), True, fhat=1)[-1].min() >= 0


def test_the_log_says_when_a_fixed_rule_leaves_a_head_untrained(api, lines):
    assert (APPS["heads"].trained(api, api.ours.CWTM, fhat=2)[1] == START[0]).all()
    assert sum("too few sites train 1 for cwtm" in line for line in lines()) == 1


def test_a_model_without_batchnorm_restarts_and_trains_in_shadow_mode(api, tmp_path):
    app = APPS["fedbn"]
    first = app.trained(api, api.ours.Trust, shadow=True, folder=tmp_path)
    assert flat(first) == pytest.approx(flat(app.trained(api, api.flower.FedAvg)))
    assert flat(app.trained(api, api.ours.Trust, folder=tmp_path)).tolist() == flat(first).tolist()


def test_no_majority_can_drop_an_array_once_the_model_has_trained(api):
    strategy = api.ours.CWTM(1)
    api.train(strategy, model(), near_one(5))
    assert api.train(strategy, model(), [Sent(model()[:1])] * 5, t=2)[0] is None


def test_the_folder_holds_the_model_and_never_a_difference(api, tmp_path):
    trained = APPS["differences"].trained(api, api.ours.Trust, folder=tmp_path)
    saved = adding(api.ours.Trust)(folder=tmp_path).coordinator.state.model
    assert flat(saved.values()).tolist() == flat(trained).tolist()


class WithMore(Grid):
    """Each node adds `more(node)` to its replies."""

    def __init__(self, more):
        super().__init__([*map(always, near_one(5))])
        self.more = more

    def send_and_receive(self, messages, timeout=None):
        for reply in super().send_and_receive(messages, timeout):
            reply.content["more"] = self.more(reply.metadata.src_node_id)
            yield reply


def test_a_second_array_record_is_refused_with_the_remedy():
    api = APIS["message"]
    with pytest.raises(RuntimeError, match=r"second ArrayRecord.* send all arrays in one"):
        api.run(api.ours.Trust(), model(), WithMore(lambda node: record(model())), 1)


def test_a_config_record_reaches_callbacks_and_an_inner_strategy(lines):
    api, heard, got = APIS["message"], [], []

    def callback(contents, key):
        heard.append(sorted(content["more"]["site"] for content in contents))
        return MetricRecord({"sites": len(contents)})

    class Inner(api.flower.FedAvg):
        def aggregate_train(self, server_round, replies):
            got.extend(dict(reply.content["more"]) for reply in replies)
            return super().aggregate_train(server_round, replies)

    grid = WithMore(lambda node: ConfigRecord({"site": f"{node}\n", "version": 2 + (node > 3)}))
    api.run(api.ours.Trust(train_metrics_aggr_fn=callback), model(), grid, 1)
    api.run(api.ours.Robust(Inner(train_metrics_aggr_fn=callback), "trust"), model(), grid, 1)
    assert heard == [[f"{k}\\n" for k in range(5)]] * 2
    assert got == [{"version": 2}]
    assert any("only the entries that most agree on" in line for line in lines())
