"""A server never waits for ever, starts with a few who came first, or ends without training."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from fedro_flwr.errors import TrainingStopped
from tests.strategies.federation import (
    APIS,
    FAILS,
    STALLS,
    Grid,
    Sent,
    always,
    flat,
    model,
    near_one,
    record,
)

NAMES = dict(enumerate("abcdefgh"))
HONEST, EVIL = always(near_one(1)[0]), always(Sent(model(1e6)))


@pytest.fixture(params=["FedRo", "Robust"])
def make(request, api):
    def make(rule="cwtm", fhat=1, minimum=2, **ours):
        if request.param == "FedRo":
            return api.ours.FedRo(rule, fhat, **api.minimums(minimum), **ours)
        return api.ours.Robust(api.flower.FedAvg(**api.minimums(minimum)), rule, fhat, **ours)

    return make


@pytest.mark.parametrize(
    ("options", "sites", "cause"),
    [
        ({"fhat": 5}, 5, "cwtm with fhat=5 needs 11 sites, and has 5"),
        ({"names": {0: "a", 1: "b", 2: "c"}}, 2, r"needs 3 sites, and has 2 \(not connected: c\)"),
        ({"rule": "cwmed", "fhat": None}, 2, "cwmed needs 3 sites, and has 2"),
        ({"rule": "gm", "fhat": None}, 2, "gm needs 3 sites, and has 2"),
    ],
)
def test_too_few_sites_are_named_within_the_timeout(api, make, clock, lines, options, sites, cause):
    with pytest.raises(TrainingStopped, match=f"{cause}, after waiting 60 s"):
        api.run(make(**options), model(), [HONEST] * sites, 3, timeout=60)
    assert clock.now == 60
    assert sum("waiting up to 60 s" in line for line in lines()) == 1


def test_a_ban_that_leaves_too_few_is_named_and_a_readmission_ends_the_wait(api, make, clock):
    strategy = make()
    strategy.ban(2)
    with pytest.raises(TrainingStopped, match=r"has 2 \(banned: 2\)"):
        api.run(strategy, model(), [HONEST] * 3, 1, timeout=10)
    clock.events[15] = partial(strategy.readmit, 2)
    assert flat(api.run(strategy, model(), [HONEST] * 3, 1, 10)) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("options", "gap"), [({"names": NAMES}, 50), ({"minimum": 8}, 50), ({}, 4)], ids=str
)
def test_the_first_round_waits_for_those_who_come_later(api, make, clock, options, gap):
    federation = api.federation([EVIL, EVIL, HONEST])
    clock.events = {gap * (k - 2): partial(federation.join, {k: HONEST}) for k in range(3, 8)}
    new = api.run(make("cwmed", None, **options), model(), federation, 1)
    assert flat(new) == pytest.approx(1, abs=0.05)
    assert clock.now == 5 * gap + (0 if options else 5)


@pytest.mark.parametrize("options", [{"names": NAMES}, {"minimum": 8}], ids=str)
@pytest.mark.parametrize(("timeout", "waited"), [(20, 20), (3600, 300)])
def test_but_only_for_a_time_and_not_for_the_banned(api, make, clock, options, timeout, waited):
    api.run(strategy := make(**options), model(), [HONEST] * 7, 3, timeout)
    assert (clock.now, strategy.rounds_done) == (waited, 3)
    strategy.ban(7)
    api.run(strategy, model(), [HONEST] * 7, 1, timeout)
    assert clock.now == waited


def test_a_site_that_leaves_stalls_nothing(api, make, clock):
    def leave(record):
        used.append(len(record.used))
        federation.leave(7)

    federation, used = api.federation([HONEST] * 8), []
    api.run(make(minimum=8, on_round=leave), model(), federation, 3)
    assert (used, clock.now) == ([8, 7, 7], 0)


def test_a_silent_site_is_asked_ever_more_rarely_and_is_back_once_it_answers(api, make):
    def hanging(w):
        asked.append(len(records))
        return STALLS if len(records) < 10 else HONEST(w)

    records, asked = [], []
    api.run(make(on_round=records.append), model(), [*[HONEST] * 3, hanging], 16, timeout=0.05)
    assert asked == [0, 2, 6, 14, 15, 15, 16]  # only the last three are after a round's training
    assert [record.missing for record in records] == [1] * 14 + [0] * 2
    assert {record.nodes["3"].status for record in records[:14]} == {"silent"}
    assert "has stopped answering" in records[1].nodes["3"].reason


def test_but_in_every_round_that_depends_on_it(api, make):
    answers = iter([STALLS, STALLS, *[HONEST(None)] * 9])
    records, sites = [], [HONEST, HONEST, lambda w: next(answers)]
    api.run(make(on_round=records.append), model(), sites, 3, timeout=0.05)
    assert [len(record.used) for record in records] == [0, 0, 3]


@pytest.mark.parametrize(("rounds", "played"), [(1, "1 round"), (3, "3 rounds"), (99, "5 rounds")])
def test_a_run_that_does_not_train_ends_in_an_error_with_the_cause(api, make, rounds, played):
    cause = rf"no training in {played}; .* needs 3; 1 missing \(node 2: (boom|TimeoutError: fails)"
    with pytest.raises(TrainingStopped, match=cause) as caught:
        api.run(make(), model(), [HONEST, HONEST, always(FAILS)], rounds)
    assert str(caught.value).isprintable()


def test_the_model_so_far_outlives_that_error(api, make):
    records = []
    sites = [HONEST, HONEST, lambda w: FAILS if records else HONEST(w)]
    assert flat(api.run(make(on_round=records.append), model(), sites, 5)) == pytest.approx(
        1, abs=0.05
    )
    records.clear()
    with pytest.raises(TrainingStopped) as caught:
        api.run(make(on_round=records.append), model(), sites, 6)
    file = Path(re.search("saved in (.*)", str(caught.value))[1])
    assert flat(np.load(file).values()) == pytest.approx(1, abs=0.05)
    assert file.stat().st_mode & 0o077 == 0


def test_a_restart_plays_the_skipped_rounds_again(api, make, tmp_path):
    with pytest.raises(TrainingStopped):
        api.run(make(folder=tmp_path), model(), [HONEST, HONEST, always(FAILS)], 2)
    new = api.run(make(folder=tmp_path), model(), [HONEST] * 3, 2)
    assert flat(new) == pytest.approx(1, abs=0.05)


def test_replies_that_arrive_during_a_slow_upload_are_used():
    """As Flower's grid does, this one returns after the upload without looking again."""
    api = APIS["message"]

    class SlowUpload(Grid):
        def send_and_receive(self, messages, timeout=None):
            slow, *self.waiting = super().send_and_receive(messages, timeout)
            return [slow]

        def pull_messages(self, ids):
            return [each for each in self.waiting if each.metadata.reply_to_message_id in ids]

    api.run(strategy := api.ours.CWTM(1), model(), SlowUpload([*map(always, near_one(5))]), 2, 5)
    assert (
        len(strategy.coordinator.reporter.record.used),
        strategy.coordinator.reporter.record.missing,
    ) == (5, 0)


def test_an_instruction_lasts_as_long_as_the_timeout():
    api, lives = APIS["message"], []

    class Noting(Grid):
        def send_and_receive(self, messages, timeout=None):
            lives.extend(message.metadata.ttl for message in messages)
            return super().send_and_receive(messages, timeout)

    api.run(api.ours.CWTM(1), model(), Noting([*map(always, near_one(3))]), 1, timeout=86400)
    assert min(lives) >= 86400


def test_a_strategy_that_only_evaluates_needs_no_majority():
    api = APIS["message"]
    grid = Grid([always(Sent(loss=2.0))] * 3)
    strategy = api.ours.CWTM(fhat=2, fraction_train=0)
    result = strategy.start(grid, record(model()), 2)
    assert [each["loss"] for each in result.evaluate_metrics_clientapp.values()] == [2, 2]
