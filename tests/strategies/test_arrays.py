"""Models that hold more than weights: running statistics, masks, counters and frozen layers."""

import numpy as np
import pytest

from fedro_flwr.errors import UsageError
from tests.strategies.federation import (
    EVERY_RULE,
    FOLLOWING,
    Sent,
    always,
    distance_to_one,
    flat,
    flowers,
    model,
    near_one,
)


@pytest.fixture(scope="module")
def hospitals():
    """Eight sites that train BatchNorm and a linear layer on raw features. The last poisons."""
    torch = pytest.importorskip("torch")
    x, y = map(
        torch.tensor, pytest.importorskip("sklearn.datasets").load_breast_cancer(return_X_y=True)
    )
    x, order = x.float(), np.random.default_rng(0).permutation(len(y))

    def network(w=None):
        net = torch.nn.Sequential(torch.nn.BatchNorm1d(30), torch.nn.Linear(30, 2))
        net.load_state_dict(dict(zip(net.state_dict(), map(torch.tensor, w), strict=True)))
        return net

    def site(rows, factor):
        def behave(w):
            net = network(w)
            torch.nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
            for parameter in net.parameters():
                parameter.data -= factor * 0.3 * parameter.grad
            return Sent([tensor.numpy() for tensor in net.state_dict().values()])

        return behave

    def accuracy(w):
        return float(
            (network(w).eval()(x[order[400:]]).argmax(1) == y[order[400:]]).double().mean()
        )

    ones, zeros = np.ones(30, np.float32), np.zeros(30, np.float32)
    w = [ones, zeros, zeros, ones, np.array(0), np.zeros((2, 30), np.float32), zeros[:2]]
    factors = [1] * 7 + [-10]
    return w, [*map(site, np.split(order[:400], 8), factors)], accuracy


@pytest.mark.parametrize(
    "rule", ["krum", "krum_nnm", "multi_krum", "gm", "caf", "centered_clipping"]
)
def test_batchnorm_on_raw_features_hides_no_poison(api, rule, hospitals):
    w, sites, accuracy = hospitals
    assert accuracy(api.run(api.ours.FedRo(rule, 1, fraction_evaluate=0), w, sites, 35)) > 0.94


def test_a_server_optimiser_leaves_running_statistics_alone(api):
    def arrays(weight, variance):
        return [*(np.full(4, value, np.float32) for value in (weight, 0, 0, variance)), np.array(1)]

    w = arrays(0, 1)
    strategy = api.ours.Robust(
        api.inner(flowers(api, "FedAvgM"), w, server_momentum=0.9), "cwtm", 1
    )
    weight, _, _, variance, _ = api.run(strategy, w, [always(Sent(arrays(1, 0.01)))] * 3, 2)
    assert weight == pytest.approx(1.9)
    assert variance == pytest.approx(0.01)


def swamped():
    """The second array is in other units, and the poison in the first hides behind it."""
    rng = np.random.default_rng(0)
    honest = [Sent([rng.normal(1, 0.01, (20, 20)), rng.normal(0, 1e6, 3)]) for _ in range(8)]
    poison = Sent([np.full((20, 20), 50.0), np.mean([sent.arrays[1] for sent in honest], 0)])
    return [np.zeros((20, 20)), np.ones(3)], [*honest, poison]


def test_an_array_that_swamps_the_distances_goes_apart_by_itself_and_stays_so(api, lines):
    strategy = api.ours.Krum(1)
    for t in (1, 3):  # it is not looked for in round 3
        assert api.train(strategy, *swamped(), t=t)[0][0] == pytest.approx(1, abs=0.1)
    assert lines().count("array '1' is aggregated on its own from now on") == 1


@pytest.mark.parametrize("apart", [[1], [-1], "1", ["[1-9]"]])
def test_or_at_the_operators_word(api, apart):
    assert api.train(api.ours.Krum(1), *swamped(), t=3)[0][0].max() == 50
    new, _ = api.train(api.ours.Krum(1, apart=apart), *swamped(), t=3)
    assert new[0] == pytest.approx(1, abs=0.1)


def test_a_minority_can_neither_set_an_array_apart_nor_prevent_it(api):
    w, sent = swamped()
    loud = [Sent([np.full((20, 20), 1e9 * k), np.zeros(3)]) for k in range(7)]
    api.train(strategy := api.ours.Krum(7), w, loud + sent)
    assert [*strategy.coordinator.state.apart] == ["1"]
    quiet = [Sent([each.arrays[0], np.zeros(3)]) for each in sent[:8]]
    api.train(strategy := api.ours.Krum(7), w, sent[:7] + quiet)
    assert not strategy.coordinator.state.apart


@pytest.mark.parametrize("entry", [2, "*.running_*"])
def test_an_entry_of_apart_that_matches_nothing_is_an_error(api, entry):
    with pytest.raises(UsageError, match="matches none of the 2 arrays"):
        api.train(api.ours.Krum(1, apart=[entry]), *swamped())


@pytest.mark.parametrize("rule", EVERY_RULE)
def test_a_mask_and_a_frozen_layer_stay_as_they_are_and_the_rest_trains(api, rule):
    constant = [np.triu(np.full((3, 3), -np.inf, np.float32)), np.linspace(-1, 1, 7)]
    sent = [Sent([*each.arrays, *constant]) for each in near_one(11)]
    if rule != "mean":
        sent[0].arrays[2] = np.zeros((3, 3), np.float32)
    if rule not in ("mean", "trust"):  # These two let a site train a layer by itself.
        sent[0].arrays[3] = constant[1] + 1e-3
    new, metrics = api.train(
        api.strategy(rule, validation_loss=lambda w: distance_to_one(w[:2])),
        [*model(), *constant],
        sent,
    )
    assert metrics["fedro_rejected"] == 0
    if rule in FOLLOWING:
        assert flat(new[:2]) == pytest.approx(1, abs=0.05)
    assert flat(new[2:]).tobytes() == flat(constant).tobytes()


@pytest.mark.parametrize(
    ("w", "arrays", "cause"),
    [
        (model(), model() * 2, "has 4 arrays, not 2"),
        ([np.zeros(3, int)], [np.full(3, 0.4)], "has fractions, but the server's is int64"),
    ],
)
def test_a_fault_in_the_setup_gets_one_error_with_its_cause(api, caplog, w, arrays, cause):
    new, _ = api.train(api.ours.CWTM(1), w, [Sent(arrays)] * 5)
    (error,) = (each.getMessage() for each in caplog.records if each.levelname == "ERROR")
    assert new is None
    assert f"Most replies have one fault ({'' if w[1:] else 'array '}" in error
    assert cause in error


@pytest.mark.parametrize("trees", [np.zeros(0, np.uint8), np.frombuffer(b'{"learner":{}}', "u1")])
def test_boosted_trees_are_refused_by_name(api, trees):
    with pytest.raises(UsageError, match="boosted trees"):
        api.run(api.ours.Trust(), [trees], [always(Sent([trees]))] * 3, 1)
