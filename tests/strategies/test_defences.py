"""The published defences against backdoors, as strategies in both of Flower's APIs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fedro_flwr._util.flat import flatten, layers, unflatten
from fedro_flwr.errors import UsageError
from tests.aggregators import definitions
from tests.strategies.federation import Sent, flat, model, near_one

OPTIONS = {"FLAME": {"seed": 0}, "FoolsGold": {}, "AlignIns": {}, "LASA": {}, "RLR": {"fhat": 2}}
every_defence = pytest.mark.parametrize("name", OPTIONS)
W, LEANINGS = np.split(np.random.default_rng(0).normal(size=(4, 17)), [1])
START = unflatten(W[0], [x.astype(float) for x in model()])


def sending(w, update):
    return Sent(unflatten(flatten(w) + update, w))


@every_defence
def test_a_round_gives_w_plus_the_definition(api, name):
    if name == "FLAME":  # Its plain definition needs HDBSCAN, and the server's package does not.
        pytest.importorskip("sklearn")
    x = np.random.default_rng(1).normal(0, 0.1, (9, 17))
    strategy = getattr(api.ours, name)(**OPTIONS[name])
    new, _ = api.train(strategy, START, [sending(START, update) for update in x])
    spans = {"layers": [each.span for each in layers(START)]} if name == "LASA" else {}
    expected = W[0] + getattr(definitions, name.lower())(x, 2, W[0], **spans)
    assert_allclose(flat(new), expected, 0, 0.002 if name == "FLAME" else 1e-9)


@every_defence
def test_a_restart_changes_no_bit(api, name, tmp_path):
    pytest.importorskip("safetensors")

    def site(k):
        return lambda w: sending(w, 0.1 * LEANINGS[k % 3] + 0.1 * np.sin(k * 50 * flatten(w)))

    def run(folder, until):
        strategy = getattr(api.ours, name)(folder=tmp_path / folder, **OPTIONS[name])
        return flat(api.run(strategy, START, [*map(site, range(7))], until)).tobytes()

    assert run("broken", 2) != run("broken", 4) == run("whole", 4)


def test_flames_noise_is_new_in_each_round_and_secret_without_a_seed(api):
    def result(t, **options):
        return flat(api.train(api.ours.FLAME(**options), model(), near_one(), t)[0]).tobytes()

    seeded = api.ours.FLAME(seed=0)
    first, second = (flat(api.train(seeded, model(), near_one(), t)[0]).tobytes() for t in (1, 2))
    assert first == result(1, seed=0)
    assert len({first, second, result(1), result(1)}) == 4


def test_foolsgold_knows_a_site_by_its_name_when_its_node_changes(api):
    records, x = [], np.eye(17)
    strategy = api.ours.FoolsGold(
        names=lambda node: f"site {int(node) % 10}", on_round=records.append
    )
    api.train(strategy, START, [sending(START, 10 * x[k]) for k in (0, 0, 1, 2)], 1, range(4))
    api.train(strategy, START, [sending(START, x[k]) for k in (3, 4, 5, 6)], 2, range(10, 14))
    assert records[1].shares == pytest.approx({"10": 0, "11": 0, "12": 0.5, "13": 0.5})


def test_foolsgolds_state_can_be_carried_over_only_if_it_fits(api):
    first, second = api.ours.FoolsGold(), api.ours.FoolsGold()
    api.train(first, model(), near_one())
    second.rule_state = first.rule_state
    np.testing.assert_equal(second.rule_state, first.rule_state)
    for wrong in ({"ids": ["a"], "sums": []}, {"ids": ["a"], "sums": [np.ones(3)]}, np.ones(17)):
        with pytest.raises(UsageError, match="rule_state does not fit foolsgold"):
            first.rule_state = wrong
