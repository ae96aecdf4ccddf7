"""The rule `trust`, on clients that each descend a quadratic of their own."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm

from fedro_flwr import aggregate
from fedro_flwr.aggregators import absent, make_rule
from fedro_flwr.aggregators.contract import no_loss
from fedro_flwr.aggregators.cpu import ArraySource
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.aggregators.source import Projection
from fedro_flwr.aggregators.trust import ballot, conduct, harm, memory
from fedro_flwr.errors import UsageError
from fedro_flwr.server.config import Config
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.state import State
from tests.aggregators.table import by_torch, cloud
from tests.theory.test_trust_guarantee import trust

pytestmark = pytest.mark.filterwarnings("error")

D, N = 2000, 12
BEST = np.random.default_rng(1).normal(0, 10, D)


def distance(arrays):
    return np.square(arrays[0] - BEST).sum()


with_and_without_data = pytest.mark.parametrize("loss", [None, distance])


class Federation:
    """The mean of the clients' optima is BEST. Clients 0 to 2 send `attack(t, update, w)`."""

    def __init__(self, loss=None, n=N, rule="trust", weights="declared"):
        self.rng = np.random.default_rng(0)
        self.optima = self.rng.normal(size=(n, D))
        self.optima += BEST - self.optima.mean(axis=0)
        self.config = replace(Config.of(rule, None, validation_loss=loss), weights=weights)
        self.state, self.records = State({"w": BEST + 5}), []

    @property
    def w(self):
        return self.state.model["w"]

    def updates(self):
        return 0.1 * (self.optima - self.w) + self.rng.normal(0, 0.03, self.optima.shape)

    def round(self, updates, ids=None, sizes=None):
        """How far the model moves."""
        w, n = self.w, len(updates)
        sent = zip(ids or range(n), updates, sizes or [1] * n, strict=True)
        replies = [Reply(str(k), {"w": w + update}, weight=size) for k, update, size in sent]
        self.state, record = step(self.config, self.state, Replies(replies))
        self.records.append(record)
        return norm(self.w - w)

    def play(self, rounds, attack=None, ids=lambda t: None, sizes=None):
        for t in range(self.state.round + 1, self.state.round + 1 + rounds):
            updates = self.updates()
            if attack:
                updates[:3] = [attack(t, update, self.w) for update in updates[:3]]
            self.round(updates, ids(t), sizes)
        return self

    def votes(self, index=-1):
        nodes = self.records[index].nodes
        return np.array([nodes[str(k)].trust for k in range(len(nodes))])

    def shares(self, index=-1):
        return np.array([self.records[index].shares[str(k)] for k in range(len(self.optima))])


@pytest.mark.parametrize("n", [2, 3, 5, N])
def test_honest_clients_are_averaged_as_by_fedavg(n):
    ours, plain = Federation(n=n).play(60), Federation(n=n, rule="mean").play(60)
    assert norm(ours.w - plain.w) < 0.02 * D**0.5
    assert ours.shares() == pytest.approx(1 / n, rel=0.03)


@with_and_without_data
def test_honest_clients_earn_their_votes(loss):
    found = Federation(loss).play(25)
    assert found.votes(0).max() < 0.2 < 0.8 < np.median(found.votes())


@with_and_without_data
def test_climbers_lose_their_votes_and_have_no_say(loss):
    found = Federation(loss).play(30, lambda t, update, w: -update)
    assert found.votes()[:3].max() < 0.01 < 0.8 < np.median(found.votes()[3:])
    assert not found.shares()[:3].any()


@pytest.mark.parametrize(("factor", "count"), [(-0.01, 1), (0.01, 3)])
def test_those_who_shrink_or_inflate_the_weights_lose_their_votes(factor, count):
    def votes(rule):
        found = Federation(rule=rule).play(60)
        for _ in range(10):
            updates = found.updates()
            updates[:count] += factor * found.w
            found.round(updates)
        return found.votes()

    seeing, blind = votes("trust"), votes(make_rule("trust", without="weights"))
    assert seeing[:count].max() < 0.01 < 0.9 < min(seeing[count:].min(), blind.min())


def test_an_unknown_kind_of_evidence_is_refused():
    with pytest.raises(UsageError, match="did you mean 'likeness'"):
        make_rule("trust", without="likenes")


def test_clients_who_descend_towards_a_bad_model_are_outvoted_by_the_loss():
    seeing, blind = (
        Federation(loss).play(30, lambda t, update, w: update + 0.05) for loss in (distance, None)
    )
    assert seeing.votes()[:3].max() < seeing.votes()[3:].min()
    assert abs((seeing.w - BEST).mean()) < 0.75 * (blind.w - BEST).mean()


@with_and_without_data
@pytest.mark.parametrize("wild", [lambda u: u * 1e3, lambda u: u + 1e3])
def test_a_blatant_attackers_vote_stays_low_in_a_settled_model(loss, wild):
    found = Federation(loss).play(100, lambda t, update, w: wild(update))
    assert max(found.votes(t)[:3].max() for t in range(1, 100)) < 0.001


@with_and_without_data
@pytest.mark.parametrize("wild", [lambda u: u * 1e3, lambda u: u + 1e3])
def test_a_client_that_mends_its_ways_regains_its_vote(loss, wild):
    found = Federation(loss).play(50, lambda t, update, w: wild(update) if t <= 20 else update)
    assert found.votes(19)[:3].max() < 0.001
    assert found.votes()[:3].mean() > 0.5


def test_a_climber_that_mends_its_ways_is_heard_again():
    found = Federation().play(70, lambda t, update, w: -update if t <= 30 else update)
    assert not found.shares(29)[:3].any()
    assert found.votes()[:3].min() > 0.5


def test_a_site_that_joins_a_settled_model_earns_its_vote():
    found = Federation()
    for _ in range(60):
        found.round(found.updates()[:-1])
    assert found.play(25).votes().min() > 0.8


def test_a_new_id_has_less_say_than_an_old_one():
    found = Federation().play(20, ids=lambda t: [f"{k}.{t}" if k < 3 else k for k in range(N)])
    assert sum(share for k, share in found.records[-1].shares.items() if "." in k) < 0.06


def test_those_who_return_gain_nothing_on_a_majority_that_is_seen_once():
    found = Federation().play(30, ids=lambda t: [k if k < 3 else f"{k}.{t}" for k in range(N)])
    assert max(found.records[-1].shares[k] for k in "012") <= 1 / N


@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_a_bloc_counts_for_less_than_one_client(noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(16, 3000))
    x[:5] = x[5:].mean(axis=0) + 0.8 * (x[0] + noise * rng.normal(size=(5, 3000)))
    shares = trust(x, no_loss)[0].shares
    assert shares[:5].sum() < shares[5:].min()


def test_the_odd_one_out_gains_little_on_a_majority_that_agrees():
    x = np.random.default_rng(0).normal(size=(5, 3000))
    x[1:] = x[1] + 0.3 * x[1:]
    assert trust(x, no_loss)[0].shares[0] < 0.25


@pytest.mark.parametrize(("n", "most"), [(16, 32 + 6), (300, 128 + 6)])
def test_a_round_takes_two_losses_a_client_up_to_a_limit_and_six_to_check_them(n, most):
    asked = []
    trust(np.random.default_rng(0).normal(size=(n, 50)), lambda w: asked.append(w) or w.sum())
    assert len(asked) == most


def test_a_loss_that_is_mostly_noise_takes_no_vote_away(monkeypatch):
    def least_vote():
        rng = np.random.default_rng(0)
        found = Federation(lambda arrays: rng.normal(distance(arrays), 1000)).play(60)
        return min(found.votes(t).min() for t in range(40, 60))

    guarded = least_vote()
    monkeypatch.setattr(harm, "_MOST_NOISE", np.inf)
    assert least_vote() < 0.5 < guarded


def test_given_weights_count_in_full_and_declared_ones_up_to_the_median():
    x, sizes = np.eye(8), [4, 0.5, *[1] * 6]
    given, said = (trust(x, no_loss, None, sizes, each)[0].shares for each in (False, True))
    assert given == pytest.approx(np.array(sizes) / 10.5)
    assert said == pytest.approx(np.minimum(sizes, 1) / 7.5)


def test_a_claim_that_the_updates_do_not_bear_out_buys_little():
    assert Federation().play(30, sizes=[1e6] * 3 + [1] * 9).shares()[:3].max() < 1.25 / N


def test_less_shrinking_is_tolerated_than_inflating():
    standings, typical = np.zeros((16, 3)), conduct.Typical(0.2, 0.2, 0.05, -0.2)
    standings[:4, 1] = -0.1, -0.1, 0.1, 0.1
    found = conduct.excesses(standings, typical, np.ones(16), 10_000)["weights"]
    assert (found > 1).tolist() == [True] * 2 + [False] * 14


def test_a_site_that_stands_out_earns_nothing_by_its_claim():
    sizes, eager = np.array([1, 1, 1, 1e9, 1e9]), np.full(5, 0.5)
    assert ballot.believed(sizes, eager, np.array([0, 0, 0, 0, 0.4]))[3:].tolist() == [2, 1]


def test_all_claims_together_earn_a_bounded_surplus():
    sizes, eager = np.array([0.2, 1, 1, 1, 1.5, 1e9, 1e9]), np.full(7, 9.0)
    found = ballot.believed(sizes, eager, np.zeros(7))
    assert found[:4].tolist() == [0.2, 1, 1, 1]
    assert (found[4:] - 1).sum() == pytest.approx(ballot.SURPLUS)


@given(st.lists(st.floats(1, 1e18), min_size=2, max_size=12))
def test_no_minority_holds_more_than_half_by_its_claims_alone(claims):
    n = len(claims)
    sizes = ballot.believed(ballot.relative_sizes(np.array(claims), True), *np.zeros((2, n)))
    assert np.sort(sizes)[::-1][: max(1, (n - 1) // 2)].sum() <= sizes.sum() / 2 * (1 + 1e-9)


def test_a_claim_is_no_excuse_for_a_wild_update():
    found = Federation().play(10, lambda t, update, w: 1e3 * update, sizes=[1e6] * 3 + [1] * 9)
    assert found.votes()[:3].max() < 0.001


def test_half_of_the_sites_can_regain_their_votes():
    found = Federation(n=4)
    for t in range(1, 60):
        found.round(
            found.updates() * [[1e3 if t < 15 else 1], [1e6 if t in (12, 13) else 1], [1], [1]]
        )
    assert found.votes().min() > 0.5


def test_a_passing_majority_of_wild_updates_does_not_make_them_usual():
    found = Federation(n=5)
    for t in range(1, 40):
        wild = [1e3 if t < 20 else 100] * 2 + [1e3 if t in (10, 11, 12) else 1, 1, 1]
        found.round(found.updates() * np.array(wild)[:, None])
    assert found.votes()[:2].max() < 0.001


def test_two_sites_alone_have_a_limit_on_their_step_too():
    found = Federation(n=2).play(10)
    usual = max(found.round(found.updates()) for _ in range(5))
    assert found.round(found.updates() + 1e6) <= 2 * usual


def test_a_site_that_has_lost_its_vote_has_no_say_however_heavy():
    found = Federation(weights="given").play(25)
    found.play(3, lambda t, update, w: 1e3 * update)
    found.play(1, lambda t, update, w: -update, sizes=[1e12] * 3 + [1] * 9)
    assert not found.shares()[:3].any()


@pytest.mark.parametrize("bad", [N // 2, N - 2, N])
@pytest.mark.parametrize("size", [3, 1e30])
def test_a_round_with_a_majority_of_attackers_moves_at_most_twice_the_usual(bad, size):
    found = Federation().play(60)
    usual, updates = max(found.round(found.updates()) for _ in range(5)), found.updates()
    updates[:bad] = size
    assert found.round(updates) <= 2 * usual
    assert norm(found.play(20).w - BEST) < 0.1 * D**0.5


def test_a_majority_that_has_lost_its_votes_moves_nothing():
    found = Federation().play(30, lambda t, update, w: -update)
    updates = found.updates()[:4]
    updates[:3] = 1
    assert found.round(updates) == 0


def test_a_lasting_change_of_the_step_size_is_accepted():
    found = Federation().play(60)
    usual = found.round(found.updates())
    steps = [found.round(8 * found.updates()) for _ in range(4)]
    assert max(steps[:3]) < 2.5 * usual < 6 * usual < steps[3]
    assert found.votes().min() > 0.9


def test_two_of_three_sites_go_on_and_no_further_than_usual():
    found = Federation(n=3).play(10)
    usual = max(found.round(found.updates()) for _ in range(5))
    assert 0 < found.round(found.updates()[:2]) <= usual
    assert all(0 < found.round(found.updates()[:2] * [[1], [1e6]]) <= usual for _ in range(10))


@pytest.mark.parametrize("n", [2, 16])
def test_in_the_first_round_a_half_cannot_outweigh_the_other(n):
    x = np.random.default_rng(0).normal(size=(n, 300))
    x[: n // 2] = 1e3
    assert norm(trust(x, no_loss)[0].model) < 2 * norm(x[-1])


def test_the_longest_absent_are_forgotten_first_and_the_others_keep_their_penalties(monkeypatch):
    monkeypatch.setattr("fedro_flwr.aggregators.absent.MOST_ABSENT", 3)
    clients = memory.Clients.new([])
    for ids in ("abc", "da", "e"):
        now = absent.recalled(memory.Clients.new(ids), clients)
        now.penalties[:, 0] = [*map(ord, ids)]
        clients = absent.merged(now, clients)
    assert clients.ids == [*"edab"]
    assert clients.penalties[:, 0].tolist() == [*map(ord, "edab")]


def test_the_memory_does_not_grow_with_the_model():
    def size(d):
        state = trust(cloud(5, d), no_loss)[1]
        return sum(np.asarray(x).nbytes for x in [*state.pop("clients").values(), *state.values()])

    assert size(10) == size(100_000) < 6 * 8500


def test_the_angles_are_the_plain_cosines_within_the_projections_noise():
    rng, projection = np.random.default_rng(0), Projection(memory.WIDTH, key=7)
    w, earlier, old = rng.normal(size=(3, 20_000))
    mixes = rng.normal(size=(6, 3))
    updates = mixes @ [w, earlier, old] + rng.normal(size=(6, 20_000))

    def sketched(x, w):
        rows = Rows.of(ArraySource([[w + u] for u in x], [w], w.dtype))
        return *rows.sketched(projection), [*map(int, rows.ids)]

    (now, model, order), (then, model_then, _) = sketched(updates, w), sketched([old], earlier)
    past = memory.Clients.new("abcdef")._replace(
        updates=then.projections, models=np.tile(model_then.projection, (6, 1))
    )
    found = conduct.angles(now, model, model.projection - model_then.projection, past).cosines
    pairs = (updates, w - earlier), (updates, w), (updates - old, w - earlier)
    plain = np.array([x @ way / norm(x, axis=1) / norm(way) for x, way in pairs]).T[order]
    assert found == pytest.approx(plain, abs=0.1)
    assert found[:, 1] == pytest.approx(plain[:, 1])


def test_an_array_that_trains_only_now_and_then_hides_nothing():
    config, rng = Config.of("trust", None), np.random.default_rng(0)
    state = State({"a": rng.normal(size=500) * 100, "b": np.zeros(500)})
    for moving in ("b", "ab", "b", "ab"):
        sent = [
            {k: w + (k in moving) * rng.normal(size=500) for k, w in state.model.items()}
            for _ in range(4)
        ]
        state, _ = step(config, state, Replies([Reply(str(k), x) for k, x in enumerate(sent)]))
    now = ArraySource([[*map(np.copy, state.model.values())]], None, np.dtype(float))
    known = memory.Memory.from_tree(state.rule[-1], 0)
    moved = now.sketch(Projection(memory.WIDTH, known.key))().projections[0] - known.anchor
    assert norm(moved) < 100
    assert known.clients.rounds.tolist() == [3] * 4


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
