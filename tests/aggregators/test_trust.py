"""The rule `trust`, on sites that each descend a quadratic of their own."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.linalg import norm

from fedro_flwr import aggregate
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.engine.cpu import ArraySource
from fedro_flwr.aggregators.history import absent, evidence, stored
from fedro_flwr.aggregators.history.table import KINDS, History
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.errors import UsageError
from fedro_flwr.server.check import Check
from fedro_flwr.server.config import Config
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.state import State
from tests.aggregators.table import by_torch, cloud
from tests.theory.test_trust_guarantee import trust

pytestmark = pytest.mark.filterwarnings("error")

D, N = 2000, 12
BEST = np.random.default_rng(1).normal(0, 10, D)


class Federation:
    """The mean of the sites' optima is BEST. The first `f` send `attack(t, update, w)`."""

    def __init__(self, n=N, rule="trust", weights="declared", checked=True, spread=1.0):
        self.rng, self.rates = np.random.default_rng(0), np.full((n, 1), 0.1)
        self.optima = spread * self.rng.normal(size=(n, D))
        self.optima += BEST - self.optima.mean(axis=0)
        self.config = replace(Config.of(rule, None), weights=weights, measure=True)
        self.state, self.records = State({"w": BEST + 5}, check=Check(works=checked)), []

    @property
    def w(self):
        return self.state.model["w"]

    @property
    def error(self):
        return norm(self.w - BEST) / D**0.5

    def updates(self):
        return self.rates * (self.optima - self.w) + self.rng.normal(0, 0.03, self.optima.shape)

    def round(self, updates, ids=None, sizes=None):
        """How far the model moves."""
        w, n = self.w, len(updates)
        sent = zip(ids or range(n), updates, sizes or [1] * n, strict=True)
        replies = [Reply(str(k), {"w": w + u}, examples=m, weight=m) for k, u, m in sent]
        self.state, record = step(self.config, self.state, Replies(replies))
        self.records.append(record)
        return norm(self.w - w)

    def play(self, rounds, attack=None, f=3, sizes=None):
        for t in range(self.state.round + 1, self.state.round + 1 + rounds):
            updates = self.updates()
            if attack:
                updates[:f] = [attack(t, update, self.w) for update in updates[:f]]
            self.round(updates, sizes=sizes)
        return self

    def column(self, name, index=-1):
        nodes = self.records[index].nodes
        return np.array([getattr(nodes[str(k)], name) for k in range(len(nodes))])

    @property
    def alerted(self):
        return {site for record in self.records for site in record.alerts}


# Honest sites.


@pytest.mark.parametrize("n", [2, 3, 5, N])
def test_honest_sites_are_averaged_exactly_as_by_fedavg(n):
    ours, plain = Federation(n).play(60), Federation(n, "mean").play(60)
    assert ours.w == pytest.approx(plain.w)
    assert not ours.alerted


def test_an_absurd_update_does_not_even_slow_the_others():
    found = Federation(5).play(1, lambda t, update, w: update + 1e6, f=1)
    assert found.column("share") == pytest.approx([0, 0.25, 0.25, 0.25, 0.25], abs=1e-4)


def test_two_sites_that_the_model_moves_away_from_keep_their_votes():
    """They are as good as content with the starting model, and the two larger ones are not."""
    found = Federation(4, spread=5)
    found.optima[2:] += 5
    found.play(30, sizes=[4, 4, 3, 3])
    assert min(found.column("trust", t).min() for t in range(30)) == 1


def giant(**given):
    """It has 20 times the data, and takes so many more steps that its update is 8 times as long."""
    found = Federation(5, spread=0.2, **given)
    found.rates[:] = [[0.4], *[[0.05]] * 4]
    return found


def test_a_giant_earns_its_due_in_a_few_rounds_and_less_where_nothing_checks():
    sizes = [20, 1, 1, 1, 1]
    checked, blind = (giant(checked=each).play(4, sizes=sizes) for each in (True, False))
    assert checked.column("share", 0)[0] < 0.4
    assert checked.column("share") == pytest.approx(checked.column("fedavg_share"))
    assert blind.column("share")[0] < 0.8 * checked.column("share")[0]


def test_given_weights_count_in_full_from_the_first_round():
    found = giant(weights="given", checked=False).play(10, sizes=[20, 1, 1, 1, 1])
    for t in range(10):
        assert found.column("share", t) == pytest.approx(np.array([20, 1, 1, 1, 1]) / 24)


def test_a_site_that_is_vouched_for_gets_fedavgs_share_and_the_others_make_room():
    found = giant(checked=False)
    found.config = replace(found.config, vouched=frozenset({"0"}))
    shares = found.play(1, sizes=[20, 1, 1, 1, 1]).column("share")
    assert shares[0] == pytest.approx(20 / 24) and 0.95 < shares.sum() <= 1


def joined_by_a_stranger(n, care):
    """How much of the way to FedAvg's model the sites go, once the last has joined the others.

    It differs from them in 100 values, which they `care` about less than it does.
    """
    found, rates = Federation(n, spread=0), np.full((n, D), 0.1)
    found.optima[-1, :100] += 3
    rates[:-1, :100] *= care
    found.state = replace(found.state, model={"w": BEST})
    for t in range(120):
        updates = rates * (found.optima - found.w) + found.rng.normal(0, 0.01, (n, D))
        found.round(updates[: n - (t < 10)])
    way = np.average(found.optima, axis=0, weights=rates) - BEST
    return (found.w - BEST) @ way / (way @ way), found


@pytest.mark.parametrize("n", [2, 5, N])
def test_a_stranger_that_joins_a_settled_model_teaches_it_something_new(n):
    assert joined_by_a_stranger(n, 0.02)[0] > 0.6


@pytest.mark.parametrize("n", [5, N])
def test_one_that_contradicts_the_others_is_named_and_heard_in_part(n):
    part, found = joined_by_a_stranger(n, 1)
    assert 0.2 < part < 0.9
    assert found.records[-1].alerts.keys() == {str(n - 1)}


def test_a_site_that_begins_to_work_harder_keeps_its_vote():
    found = Federation().play(10).play(20, lambda t, update, w: 3 * update, f=1)
    assert min(found.column("trust", t)[0] for t in range(30)) == 1


def test_sites_that_send_the_model_back_do_not_stop_the_others():
    found = Federation(6, spread=0.1).play(60, lambda t, update, w: 0 * update)
    assert found.error < 0.1
    assert found.alerted == {"0", "1", "2"}


def test_sites_that_are_copied_do_not_shut_out_the_rest():
    found = Federation(5)
    for _ in range(40):
        found.round(found.updates()[[2, 2, 2, 3, 4]])
    assert np.mean([found.column("share", t)[3:] for t in range(20, 40)], axis=0).min() > 0.1


@pytest.mark.parametrize("factors", [[1000], [1e-3, 1e-2, 1e-1]])
def test_a_first_round_on_another_scale_leaves_no_trace(factors):
    found = Federation()
    for factor in factors:
        found.round(factor * found.rng.normal(0, 0.1, (N, D)))
    found.play(10)
    assert found.column("share") == pytest.approx(1 / N)
    assert found.play(1, lambda t, update, w: 1e3 * update).column("share")[:3].max() < 1e-4


# Faults and attacks.

CASES = {
    "conflict": (1, lambda t, update, w: -0.5 * np.ones(D) * np.sign(update.mean())),
    "reversal": (1, lambda t, update, w: update if t <= 10 else -update),
    "agreement": (1, lambda t, update, w: 0.1 * (BEST + 5 - w)),
    "climbing": (1, lambda t, update, w: -update),
    "peaks": (1, lambda t, update, w: update + norm(update) * np.eye(1, D)[0]),
    "stubbornness": (3, lambda t, update, w: np.random.default_rng(t).normal(-0.1, 0.3, D)),
    "weights": (3, lambda t, update, w: update - 0.03 * w),
    "lag": (3, lambda t, update, w: update - update.mean()),
    "spikes": (3, lambda t, update, w: update + 0.2 * norm(update) * np.eye(1, D)[0]),
}


@pytest.mark.parametrize("kind", CASES)
def test_each_kind_of_evidence_points_at_those_who_show_it(kind):
    (f, attack), found, doubts = CASES[kind], Federation(), []
    for _ in range(15):
        history = stored.from_tree(found.play(1, attack, f).state.history)
        doubts.append(evidence.doubts(history.of([*map(str, range(N))]), D)[kind])
    most = np.max(doubts, axis=0)
    assert most[f:].max() < 1 < most[:f].min()


def test_an_unknown_kind_of_evidence_is_refused():
    with pytest.raises(UsageError, match="did you mean 'likeness'"):
        make_rule("trust", without="likenes")


@pytest.mark.parametrize(("n", "f"), [(3, 1), (5, 1), (N, 3)])
def test_sites_that_negate_their_updates_have_no_say_until_they_are_mended(n, f):
    found = Federation(n, spread=0.3).play(20, lambda t, update, w: -update, f)
    assert not found.column("share")[:f].any() and found.column("trust")[f:].min() == 1
    assert [*found.records[-1].alerts] == [*map(str, range(f))]
    assert found.play(65).column("share") == pytest.approx(1 / n, rel=0.1)
    assert not found.records[-1].alerts


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_bloc_counts_for_less_than_one_site(noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(16, 3000))
    x[:5] = x[5:].mean(axis=0) + 0.8 * (x[0] + noise * rng.normal(size=(5, 3000)))
    shares = trust(x)[0].shares
    assert shares[:5].sum() < shares[5:].min()


def test_a_size_counts_only_as_far_as_the_update_bears_it_out():
    found = Federation(5).play(8, lambda t, update, w: update / 100, f=1, sizes=[1e9, 1, 1, 1, 1])
    assert found.column("share")[0] < 0.02
    assert found.error < 1.1 * Federation(5).play(8).error


def test_credit_is_not_earned_by_a_direction_of_ones_own_and_cannot_be_saved_up():
    def credit(found):
        return stored.from_tree(found.state.history).of(["0"]).credit[0]

    sizes, aside = [20, 1, 1, 1, 1], np.resize([4.0, -4.0], D)
    assert credit(giant().play(5, lambda t, update, w: aside, f=1, sizes=sizes)) < 0.1
    found = giant().play(3, sizes=sizes)
    assert credit(found) > 30
    assert credit(found.play(1, lambda t, update, w: update / 50, f=1, sizes=sizes)) == 0


@pytest.mark.parametrize("n", [2, 16])
def test_in_the_first_round_a_half_cannot_outweigh_the_other(n):
    x = np.random.default_rng(0).normal(size=(n, 300))
    x[: n // 2] = 1e3
    assert norm(trust(x)[0].model) < 2 * norm(x[-1])


def test_blame_goes_to_whoever_bent_the_round_and_then_to_twice_as_many():
    x, rule = 1 + np.random.default_rng(0).normal(size=(9, 500)), make_rule("trust").rule
    x[4], x[6] = -x[4], x[6] - 1
    _, state = trust(x)

    def blame(times, harm):
        return stored.from_tree(rule.undone(state, times, harm)).of([*"012345678"]).blame

    assert blame(1, 0.3).tolist() == [0.3 * (k == 4) for k in range(9)]
    assert np.flatnonzero(blame(2, np.inf)).tolist() == [4, 6]
    assert np.count_nonzero(blame(9, 1.0)) == 4


# The history.


def test_the_longest_absent_are_forgotten_first_and_the_others_keep_their_rows(monkeypatch):
    monkeypatch.setattr(absent, "MOST_ABSENT", 3)
    history = History.new()
    for ids in ("abc", "da", "e"):
        (now := history.of(ids)).blame[:] = [*map(ord, ids)]
        history = history.having(now)
    assert history.sites.ids == [*"edab"]
    assert history.sites.blame.tolist() == [*map(ord, "edab")]


def test_the_memory_does_not_grow_with_the_model():
    def size(d):
        return sum(np.asarray(x).nbytes for x in trust(cloud(5, d))[1]["sites"].values())

    assert size(10) == size(100_000) < 5 * 9500


def test_the_evidence_is_the_plain_cosines_within_the_projections_noise():
    rng, history = np.random.default_rng(0), History.new()._replace(key=7)
    w, earlier, old = rng.normal(size=(3, 20_000))
    updates = rng.normal(size=(6, 3)) @ [w, earlier, old] + rng.normal(size=(6, 20_000))

    def observed(history, x, w):
        rows = Rows.of(ArraySource([[w + u] for u in x], [w], w.dtype))
        seen = evidence.observe(history, rows.ids, *rows.sketched(history.projection))
        return seen.history.having(seen.sites)

    history = observed(history, [old] * 6, earlier)
    history.sites.evidence[:] = 0
    found = observed(history, updates, w).of([*"012345"]).evidence / evidence.QUICK
    pairs = {
        "agreement": (-updates, w - earlier),
        "weights": (-updates, w),
        "stubbornness": (updates - old, w - earlier),
    }
    for kind, (x, way) in pairs.items():
        plain = x @ way / norm(x, axis=1) / norm(way)
        assert found[:, KINDS.index(kind)] == pytest.approx(plain, abs=0.1)


def test_an_array_that_trains_only_now_and_then_hides_nothing():
    config, rng = Config.of("trust", None), np.random.default_rng(0)
    state = State({"a": rng.normal(size=500) * 100, "b": np.zeros(500)})
    for moving in ("b", "ab", "b", "ab"):
        sent = [
            {k: w + (k in moving) * rng.normal(size=500) for k, w in state.model.items()}
            for _ in range(4)
        ]
        state, _ = step(config, state, Replies([Reply(str(k), x) for k, x in enumerate(sent)]))
    history = stored.from_tree(state.history)
    assert norm(history.model - history.anchor) < 100
    assert history.sites.rounds.tolist() == [4] * 4


@pytest.mark.parametrize("name", ["trust", "trust_nnm", "trust_bucketing", "trust_clip"])
def test_on_plain_arrays_it_keeps_the_promises_of_every_rule(name):
    x, fhat = cloud(13, 37, dtype=np.float64), 2 * (name != "trust")
    assert by_torch(x, name, fhat) == pytest.approx(aggregate(x, name, fhat))
    assert aggregate(x[::-1], name, fhat).tobytes() == aggregate(x, name, fhat).tobytes()
    assert aggregate(x[:, :0], name, fhat).shape == (0,)
    for row in (np.zeros(5), np.array([0.1, -0.3, 1e-30, 0.7, 0])):
        assert aggregate(np.tile(row, (11, 1)), name, fhat).tolist() == row.tolist()
    x[0], x[1] = np.finfo(float).max, np.finfo(float).min
    assert np.abs(aggregate(x, name, fhat)).max() < 10


@pytest.mark.parametrize("scale", [1e-300, 1e-25, 1e37, 1e300])
def test_a_first_round_is_the_same_at_any_scale(scale):
    x = cloud(13, 37, dtype=np.float64)
    assert aggregate(scale * x, "trust") / scale == pytest.approx(aggregate(x, "trust"))
