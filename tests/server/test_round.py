"""The round itself, without Flower."""

import logging
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

from fedro_flwr._util import trees
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.contract import Chain, Step
from fedro_flwr.aggregators.registry import RULES
from fedro_flwr.server.config import Config
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.state import State

START = State({"w": np.ones(3, np.float32), "steps": np.array(0)})


def replies(seed, n=11, **changes):
    rows = np.random.default_rng(seed).normal(1, 0.1, (n, 3)).astype(np.float32)
    sent = [
        Reply(f"n{k}", {"w": x, "steps": np.array(k)}, weight=k + 1) for k, x in enumerate(rows)
    ]
    return Replies(sent, **changes)


def momentum(updates, fhat, context):
    """It changes its state in place, as people do."""
    state = context.state or {"velocity": np.zeros(3, np.float32)}
    state["velocity"] += updates.mean(axis=0) + context.rng.normal(0, 0.01)
    context.w[:] = 0
    return state["velocity"], state


@dataclass(frozen=True)
class ShrinkingClip(Step):
    def __call__(self, rows, context):
        norm = 1.0 if context.state is None else context.state["norm"] / 10
        return rows.clipped(norm / rows.unit), {"norm": norm}


CHAINS = [*map(make_rule, [*RULES, "cwtm_bucketing", momentum])]
CHAINS += [Chain("two memories", make_rule("centered_clipping").rule, (ShrinkingClip(),))]
every_chain = pytest.mark.parametrize("chain", CHAINS, ids=lambda chain: chain.name)


def config(chain):
    return Config(
        chain,
        2,
        validation_loss=lambda arrays: float(arrays[0][0]),
        server_update=lambda t, arrays: [arrays[0] + 1, arrays[1]],
    )


@every_chain
def test_a_round_that_is_thrown_away_leaves_no_trace(chain, caplog):
    caplog.set_level(logging.DEBUG, "flwr")
    state, _ = step(config(chain), START, replies(0))
    before = trees.copy(vars(state))
    first, record = step(config(chain), state, replies(1))
    step(config(chain), state, replies(2))
    again, same = step(config(chain), state, replies(1))
    assert_equal(vars(state), before)
    assert_equal(vars(again), vars(first))
    assert (record, first.round, caplog.records) == (same, 2, [])


@every_chain
def test_a_stored_state_goes_on_to_the_same_bits(chain):
    pytest.importorskip("safetensors")
    unbroken = restarted = START
    for t in range(3):
        unbroken, _ = step(config(chain), unbroken, replies(t))
        restarted, _ = step(config(chain), restarted, replies(t))
        restarted = State.from_tree(trees.load(trees.save(restarted.to_tree())))
    assert_equal(restarted.to_tree(), unbroken.to_tree())


def test_each_step_and_the_rule_have_a_state_of_their_own():
    first, _ = step(config(CHAINS[-1]), START, replies(0))
    second, _ = step(config(CHAINS[-1]), first, replies(1))
    assert second.rule[0] == {"norm": 0.1}
    assert_allclose(second.rule[1], second.model["w"] - first.model["w"])


def test_a_round_without_a_result_counts_but_changes_nothing():
    state, _ = step(config(CHAINS[-1]), START, replies(0))
    after, record = step(
        config(CHAINS[-1]), state, replies(1, n=2, asked=[f"n{k}" for k in range(11)])
    )
    assert (after.model, after.rule, after.round) == (state.model, state.rule, 2)
    assert (record.missing, record.used) == (9, ())


@given(st.integers(0, 100), st.permutations(range(11)), st.sampled_from([[], ["clip"], ["nnm"]]))
def test_ids_and_weights_follow_the_rows(seed, order, pre):
    seen = {}

    def rule(updates, fhat, context):
        seen.update(zip(context.ids, zip(context.weights, updates, strict=True), strict=True))
        return updates[0]

    sent = replies(seed).received
    x = np.array([reply.arrays["w"] - 1 for reply in sent])
    if pre == ["nnm"]:
        near = [np.square(x - row).sum(axis=1).argsort()[:9] for row in x]
        x = np.array([np.average(x[k], 0, k + 1) for k in near])
    step(Config.of(make_rule(rule, pre), 2), START, Replies([sent[k] for k in order]))
    for k in range(11):
        assert seen[f"n{k}"][0] == k + 1
        assert_allclose(seen[f"n{k}"][1], x[k], atol=1e-6)


def test_a_bucket_goes_by_its_members_ids_and_their_mean_weight():
    seen = {}

    def rule(updates, fhat, context):
        seen.update(zip(context.ids, context.weights, strict=True))
        return updates[0]

    step(Config.of(make_rule(rule, ["bucketing"]), 1), START, replies(0, n=6))
    members = {name: [int(node[1:]) for node in name.split("+")] for name in seen}
    assert sorted(k for each in members.values() for k in each) == [*range(6)]
    assert seen == {name: sum(each) / 2 + 1 for name, each in members.items()}
