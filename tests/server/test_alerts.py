"""When an alert starts and ends, on made-up measures."""

from dataclasses import replace

import numpy as np
import pytest

from fedro_flwr.aggregators.engine.cpu import ArraySource
from fedro_flwr.aggregators.engine.source import Projection
from fedro_flwr.aggregators.history.table import History
from fedro_flwr.server.alerts import watch
from fedro_flwr.server.config import Config
from fedro_flwr.server.ledger import Measured
from fedro_flwr.server.record import NodeRecord, RoundRecord
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.state import State


def alerts_by_round(rounds):
    """Each round is its number, with each site's status and measures."""
    history, alerts, found = History.new(), {}, {}
    for t, sites in rounds:
        nodes = {name: NodeRecord(name, name, status) for name, (status, _) in sites.items()}
        record = RoundRecord(t, (), {}, 0, None, False, None, {}, nodes)
        measures = {name: each for name, (_, each) in sites.items() if each}
        history, alerts = watch(history, alerts, record, dict.fromkeys(sites, 1.0), measures)
        found[t] = [*alerts]
    return found


@pytest.mark.parametrize(("share", "alerted"), [(0.19, ["a"]), (0.21, [])])
def test_five_rounds_under_half_of_fedavgs_share_are_an_alert(share, alerted):
    site = "used", Measured(share, fedavg_share=0.4, cause="pull")
    found = alerts_by_round((t, {"a": site}) for t in range(1, 6))
    assert (found[4], found[5]) == ([], alerted)


def test_an_alert_ends_a_hundred_rounds_after_its_site_was_last_asked():
    others = {"b": ("used", Measured())}
    found = alerts_by_round([(1, {"a": ("rejected", None)}), (100, others), (101, others)])
    assert found == {1: ["a"], 100: ["a"], 101: []}


def played(updates, w, rounds=1):
    config, state = replace(Config.of("cwtm", 1), measure=True), State(w)
    for _ in range(rounds):
        sent = [{name: state.model[name] + u[name] for name in w} for u in updates]
        state, record = step(config, state, Replies([Reply(str(k), x) for k, x in enumerate(sent)]))
    return record


@pytest.fixture
def large():
    """A model that is only sampled, and updates whose arrays differ widely in scale."""
    rng, sizes = np.random.default_rng(0), {"a": 2**21 + 77, "b": 70_001, "c": 50}
    scales = {"a": 1, "b": 6, "c": 100}
    updates = [
        {name: scales[name] * rng.standard_normal(size, "f4") for name, size in sizes.items()}
        for _ in range(5)
    ]
    return updates, {name: np.zeros(size, "f4") for name, size in sizes.items()}


def length(update):
    return np.linalg.norm(np.concatenate([*update.values()], dtype=float))


def test_a_sample_of_a_large_model_gives_its_lengths_and_shows_a_fault(large):
    updates, w = large
    updates[4] = {name: 30 * x for name, x in updates[4].items()}
    record = played(updates, w, rounds=2)
    norms = [node.norm for node in record.nodes.values()]
    assert norms == pytest.approx([*map(length, updates)], rel=0.02)
    assert [*record.alerts] == ["4"]


def test_a_sparse_update_that_the_sample_misses_is_not_taken_for_none(large):
    updates, w = large
    updates[0] = {name: np.zeros_like(x) for name, x in w.items()}
    updates[0]["a"][10_000:10_100] = 200
    assert played(updates, w).nodes["0"].norm == pytest.approx(2000)


def test_the_sample_is_the_same_however_the_pass_is_cut(large):
    updates, w = large
    rows, projection = [[*u.values()] for u in updates], Projection(1024, is_sampled=True)
    few, many = (
        ArraySource(each, [*w.values()], np.dtype("f4")).sketch(projection).projections[0]
        for each in (rows[:1], rows * 8)
    )
    np.testing.assert_allclose(few, many, atol=0.01)
