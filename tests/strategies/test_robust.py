import pickle
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.server.strategy import FedAvg

from fedro_flwr.errors import UsageError
from tests.strategies.federation import (
    APIS,
    FAILS,
    Sent,
    always,
    distance_to_one,
    flat,
    flowers,
    model,
    near_one,
)

INNER = {
    "FedAvg": {},
    "FedAdam": {"eta": 0.05},
    "FedYogi": {},
    "FedAvgM": {"server_momentum": 0.5},
    "FedProx": {"proximal_mu": 0.1},
}
ATTACKERS = [Sent(model(1e30), num_examples=10**12), Sent([b"junk"]), FAILS]
DP = "DifferentialPrivacyServerSideFixedClipping"


def halfway_to_one(w):
    return Sent([(x + 1) / 2 for x in w])


@pytest.mark.parametrize("name", INNER)
def test_the_inner_strategy_acts_as_if_all_were_honest(api, name):
    def inner():
        return api.inner(flowers(api, name), model(0.0), **INNER[name])

    expected = api.run(inner(), model(0.0), [halfway_to_one] * 2, rounds=3)
    strategy = api.ours.Robust(inner(), "cwtm", fhat=3)
    new = api.run(strategy, model(0.0), [halfway_to_one] * 6 + [*map(always, ATTACKERS)], rounds=3)
    np.testing.assert_allclose(flat(new), flat(expected), rtol=1e-5)
    assert flat(new).min() > 0.01 and flat(new).dtype == np.float32


@pytest.mark.parametrize("name", INNER)
def test_dtypes_and_counters_survive(api, name):
    scalar = (1,) if version("flwr").startswith("1.21.") else ()  # its FedAdam fails on 0-d

    def arrays(k):
        return [np.float32([k, k]), np.full(scalar, k, np.float32), np.full(scalar, k)]

    strategy = api.ours.Robust(api.inner(flowers(api, name), arrays(0), **INNER[name]), "cwtm", 1)
    new, _ = api.train(strategy, arrays(0), [Sent(arrays(k)) for k in (6, 7, 8)])
    assert [(x.shape, x.dtype) for x in new] == [(x.shape, x.dtype) for x in arrays(0)]
    assert new[2] == 7


def test_momentum_survives_a_kept_first_round(api):
    inner = api.inner(flowers(api, "FedAvgM"), model(), server_momentum=0.9)
    strategy = api.ours.Robust(inner, "cwtm", 2)
    assert api.train(strategy, model(), near_one(2) + [FAILS] * 3)[0] is None
    new, _ = api.train(strategy, model(), near_one(), t=2)
    np.testing.assert_allclose(flat(new), 1, atol=0.02)


def test_a_subclass_that_saves_checkpoints(api, tmp_path):
    class Saving(api.flower.FedAvg):
        def aggregate_fit(self, server_round, results, failures):
            new, metrics = super().aggregate_fit(server_round, results, failures)
            (tmp_path / f"{server_round}.npy").write_bytes(new.tensors[0])
            return new, metrics

        def aggregate_train(self, server_round, replies):
            new, metrics = super().aggregate_train(server_round, replies)
            (tmp_path / f"{server_round}.npy").write_bytes(new["0"].data)
            return new, metrics

    strategy = api.ours.Robust(Saving(), "krum_nnm", 3)
    new = api.run(strategy, model(0.0), [halfway_to_one] * 6 + [*map(always, ATTACKERS)], rounds=2)
    assert np.array_equal(np.load(tmp_path / "2.npy"), new[0]) and np.allclose(new[0], 0.75)


def test_auto_inside_robust(api):
    strategy = api.ours.Robust(api.flower.FedAvg(), "trust", validation_loss=distance_to_one)
    new, _ = api.train(strategy, model(), near_one(6) + ATTACKERS)
    np.testing.assert_allclose(flat(new), 1, atol=0.05)


def test_privacy_inside_robust_clips_and_noises_the_aggregate(api):
    def private(noise):
        inner = flowers(api, DP)(api.flower.FedAvg(), noise, 2.0, num_sampled_clients=1)
        strategy = api.ours.Robust(inner, "cwtm", 3)
        w = [np.zeros(10_000, np.float32)]
        return api.train(strategy, w, [Sent([w[0] + 1])] * 6 + ATTACKERS)[0][0]

    assert np.linalg.norm(private(0.0)) == pytest.approx(2.0, rel=1e-4)
    assert private(0.5).std() == pytest.approx(0.5 * 2.0, rel=0.1)


def test_noise_that_is_scaled_for_a_mean_is_refused_with_the_recipe(api):
    with pytest.raises(UsageError, match=r"too little.*num_sampled_clients=1"):
        api.ours.Robust(flowers(api, DP)(api.flower.FedAvg(), 1.0, 2.0, 11), "cwtm", 5)
    outside = flowers(api, DP)(api.ours.CWTM(2), 1.0, 2.0, num_sampled_clients=11)
    with pytest.raises(UsageError, match=r"too little noise.*use Robust\("):
        api.run(outside, model(), [lambda w: pytest.fail("it was asked")] * 11, 1)


def test_an_accountant_is_refused_at_once():
    accounting = pytest.importorskip("flwr.supercore.privacy_accounting")
    config = SimpleNamespace(sampling_method=accounting.SamplingMethod.NO_AMPLIFICATION)
    api = APIS["message"]
    inner = flowers(api, DP)(
        api.flower.FedAvg(), 1.0, 2.0, 1, accountant=SimpleNamespace(config=config)
    )
    with pytest.raises(UsageError, match="accountant can only account for a mean"):
        api.ours.Robust(inner, "cwtm", 2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FedXgbBagging", {}),
        ("FedXgbCyclic", {}),
        ("FedAvgAndroid", {}),
        ("Bulyan", {}),
        ("QFedAvg", {"client_learning_rate": 0.1}),
    ],
)
def test_a_strategy_that_one_aggregate_cannot_feed_is_refused(api, name, options):
    inner = flowers(api, name)(**({} if api is APIS["legacy"] else options))
    with pytest.raises(UsageError, match=f"Robust cannot wrap {name}"):
        api.ours.Robust(inner, "cwtm", 1)


def test_the_inner_strategys_settings_are_never_touched(api):
    class Sealed(api.flower.FedAvg):
        def __setattr__(self, name, value):
            assert self is not inner or name == "initial_parameters"
            super().__setattr__(name, value)

    inner = None
    inner = Sealed(**dict.fromkeys(api.callbacks, api.callback(total)), **api.minimums(9))
    before = dict(vars(inner))
    strategy = api.ours.Robust(inner, "cwtm", 2)
    strategy.ban(0)
    api.run(strategy, model(), [always(Sent(model(1.0), {"cases": 1}))] * 7, 2)
    assert len(strategy.coordinator.reporter.record.used) == 6
    assert vars(inner).items() >= before.items()


def test_what_cannot_be_wrapped(api):
    other = next(other for other in APIS.values() if other is not api)
    with pytest.raises(UsageError, match="import it from"):
        api.ours.Robust(other.flower.FedAvg(), "cwtm", 1)
    with pytest.raises(UsageError, match="robust already"):
        api.ours.Robust(api.ours.Krum(1), "cwtm", 1)


def total(reports):
    return {"cases": sum(own["cases"] for _, own in reports)}


def test_the_inner_strategy_keeps_its_callbacks_which_hear_from_every_site(api):
    callback = api.callback(total)
    inner = api.flower.FedAvg(**dict.fromkeys(api.callbacks, callback))
    strategy, sent = api.ours.Robust(inner, "cwtm", 1), [Sent(model(), {"cases": 10})] * 5
    assert api.train(strategy, model(), sent)[1]["cases"] == 50
    assert api.evaluate(strategy, sent)["cases"] == 50
    assert [getattr(inner, name) for name in api.callbacks] == [callback] * 2
    assert strategy.strategy is inner


class Pickling(FedAvg):
    def aggregate_fit(self, *arguments):
        self.copy = pickle.loads(pickle.dumps(self))
        return super().aggregate_fit(*arguments)


def test_the_inner_strategy_can_be_pickled_even_in_mid_round():
    inner = Pickling(fit_metrics_aggregation_fn=total)
    APIS["legacy"].train(APIS["legacy"].ours.Robust(inner, "cwtm", 1), model(), near_one(3))
    for copy in (inner.copy, pickle.loads(pickle.dumps(inner))):
        assert copy.fit_metrics_aggregation_fn is total


def test_a_callback_in_a_property_gets_the_metrics_that_its_strategy_adds():
    class Adding(FedAvg):
        @property
        def fit_metrics_aggregation_fn(self):
            return self._callback

        @fit_metrics_aggregation_fn.setter
        def fit_metrics_aggregation_fn(self, callback):
            self._callback = callback

        def aggregate_fit(self, t, results, failures):
            results[0][1].metrics["norm"] = 2
            return super().aggregate_fit(t, results, failures)

    def total(reports):
        return {"total": sum(metrics["norm"] for _, metrics in reports)}

    api, inner = APIS["legacy"], Adding(fit_metrics_aggregation_fn=total)
    assert api.train(api.ours.Robust(inner, "cwtm", 2), model(), near_one())[1]["total"] == 22
    assert inner.fit_metrics_aggregation_fn is total
