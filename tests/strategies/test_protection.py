"""What could cost a deployment its protection without a word."""

from types import SimpleNamespace

import numpy as np
import pytest
from flwr.common import ConfigRecord, Context, RecordDict
from flwr.server import LegacyContext, ServerConfig
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow

from fedro_flwr.errors import UsageError
from fedro_flwr.strategies import CWTM
from tests.strategies.federation import Sent, flat, manager_of, model, near_one, record


def test_large_running_statistics_do_not_blind_a_distance_rule(api):
    def arrays(weight, variance):
        vectors = [np.full(4, value, np.float32) for value in (weight, 0, 500, variance)]
        return [*vectors, np.array(3)]

    variances = np.random.default_rng(0).uniform(1e5, 2e5, 8)
    honest = [Sent(arrays(1 + k / 100, variance)) for k, variance in enumerate(variances)]
    poison = [Sent(arrays(-50, np.median(variances)))] * 3
    new, _ = api.train(api.ours.KrumNNM(3), arrays(0.9, 1.5e5), honest + poison)
    assert 1 <= new[0].min() <= new[0].max() <= 1.07
    assert variances.min() <= new[3].min() <= new[3].max() <= variances.max()


def test_a_declared_size_buys_no_more_than_the_cap(api):
    records = []
    strategy = api.ours.Mean(fhat=2, weights="declared", on_round=records.append)
    api.train(strategy, model(), [Sent(model(5.0), num_examples=10**12), *near_one(9)])
    shares = sorted(records[0].shares.values())
    assert records[0].shares["0"] == shares[-1]
    assert sum(shares[-2:]) == pytest.approx((2 / 10 + 0.5) / 2)


def test_given_weights_go_by_name_and_ignore_what_is_declared(api):
    strategy = api.ours.Mean(names={0: "a", 1: "b"}, weights={"a": 3, "b": 1})
    new, _ = api.train(strategy, model(), [Sent(model(1.0)), Sent(model(5.0), num_examples=10**9)])
    np.testing.assert_allclose(flat(new), 2, rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda x: x, DefaultWorkflow])
def test_secure_aggregation_is_refused_without_advice_to_give_it_up(wrap):
    state = RecordDict(
        {
            "config": ConfigRecord({"current_round": 1}),
            "parameters": record(model()),
        }
    )
    context = LegacyContext(
        Context(1, 0, {}, state, {}), ServerConfig(1), CWTM(1), manager_of([None] * 5)
    )
    grid = SimpleNamespace(get_node_ids=list, run=SimpleNamespace(run_id=1))
    with pytest.raises(UsageError, match="secure aggregation hides each reply") as error:
        wrap(SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2))(grid, context)
    assert "server_fn" not in str(error.value)
