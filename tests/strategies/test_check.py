"""The sites check each model, and `vouch` overrules the rule."""

import json

import numpy as np
import pytest

from fedro_flwr.errors import UsageError
from fedro_flwr.server.check import Check, Losses, losses_in
from fedro_flwr.server.replies import Replies, Reply
from tests.strategies.federation import APIS, Sent, flat, flowers, parameters

pytest.importorskip("safetensors")
NAMES = dict(enumerate(["Oslo", "Graz", "Lyon", "Bern", "Pisa"]))
D, STEEP = 300, 30_000.0


def start():
    return [np.append(np.zeros(100), np.full(D - 100, 3)).astype(np.float32)]


class Sites:
    """Five that descend a valley, and keep out of its 100 steep directions.

    In the rounds `when`, Pisa sends an update of ordinary length up the side. It never complains.
    """

    def __init__(self, when=(), spoil=lambda loss: loss):
        self.optima = np.random.default_rng(0).normal(size=(5, D))
        self.when, self.spoil, self.records = when, spoil, []

    def __iter__(self):
        return (lambda w, k=k: self.answer(k, w[0]) for k in range(5))

    def answer(self, k, w):
        update = 0.05 * (self.optima[k] - w)
        loss = np.square(self.optima[k] - w)[100:].sum() + STEEP * np.square(w[:100]).sum()
        update[:100] = -w[:100]
        if k == 4 and len(self.records) + 1 in self.when:
            update = np.append(np.full(100, np.linalg.norm(update) / 10), np.zeros(D - 100))
        reported = 0.5 if k == 4 and self.when else self.spoil(float(loss))
        return Sent([np.float32(w + update)], {"nll": float(loss)}, loss=reported)

    def run(self, api, rounds, inner=None, **given):
        given = {"names": NAMES, "on_round": self.records.append, "seed": 0} | given
        self.strategy = (
            api.ours.Robust(inner, "trust", **given) if inner else api.ours.Trust(**given)
        )
        return flat(api.run(self.strategy, start(), [*self], rounds))

    @property
    def undone(self):
        return [record.round - 1 for record in self.records if record.undone]


def harm(arrays):
    return 1 + STEEP * float(np.square(arrays[0][:100]).sum())


@pytest.mark.parametrize("judge", [{}, {"loss_key": "nll"}, {"validation_loss": harm}])
@pytest.mark.parametrize("t", [1, 6])
def test_a_strike_in_the_last_round_is_neither_returned_nor_saved(api, tmp_path, lines, judge, t):
    expected = Sites().run(api, t - 1) if t > 1 else flat(start())
    assert Sites([t]).run(api, t, folder=tmp_path, **judge).tobytes() == expected.tobytes()
    assert any(line.startswith(f"round {t} is undone: the ") for line in lines())
    assert Sites().run(api, t, folder=tmp_path).tobytes() == expected.tobytes()


def test_the_next_record_and_the_ledger_say_why_and_training_goes_on(api, tmp_path):
    (sites := Sites([3])).run(api, 25, folder=tmp_path)
    assert sites.undone == [3]
    assert sites.records[3].undone == "the loss rose by over 20% at 4 of 5 sites"
    assert sites.records[3].nodes["Pisa"].trust == 0 < sites.records[-1].nodes["Pisa"].trust
    ledger = map(json.loads, (tmp_path / "ledger.jsonl").read_text().splitlines())
    assert [(x["kind"], x["round"]) for x in ledger if x["undone"]] == [
        ("evaluate", 3),
        ("train", 4),
    ]


def test_a_server_that_dies_before_the_evaluation_has_not_saved_the_model(api, tmp_path):
    def die(record):
        sites.records.append(record)
        if record.round == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        (sites := Sites([3])).run(api, 5, folder=tmp_path, on_round=die)
    sites.strategy.close()
    assert api.ours.Trust(folder=tmp_path).rounds_done == 2


def test_a_restart_changes_nothing_about_the_check(api, tmp_path):
    whole, broken = Sites([3, 4, 6]), Sites([3, 4, 6])
    for rounds in (2, 3, 5):
        broken.run(api, rounds, folder=tmp_path)
    assert broken.run(api, 8, folder=tmp_path).tobytes() == whole.run(api, 8).tobytes()
    assert broken.undone == whole.undone != []


@pytest.mark.parametrize("when", [range(1, 99), range(1, 99, 2), range(1, 99, 5)])
def test_an_attacker_cannot_stall_the_training(api, when):
    w = (sites := Sites(when)).run(api, 60)
    assert 0 < len(sites.undone) <= 12
    assert np.abs(w - sites.optima[:4].mean(axis=0))[100:].mean() < 0.35


def test_a_minority_that_complains_undoes_nothing(api):
    sites = Sites()
    liars = [lambda w, k=k: Sent(k(w).arrays, loss=10.0 ** len(sites.records)) for k in sites][:2]
    strategy = api.ours.Trust(on_round=sites.records.append)
    api.run(strategy, start(), [*liars, *[*sites][2:]], 6)
    assert not sites.undone


@pytest.mark.parametrize("name", ["FedAdam", "FedAvgM"])
def test_an_inner_optimiser_forgets_the_round_too(api, name):
    def run(when, rounds):
        own = {"server_momentum": 0.5} if name == "FedAvgM" else {"eta": 0.05}
        inner = api.inner(flowers(api, name), start(), **own)
        (sites := Sites(when)).run(api, rounds, inner)
        memory = inner.momentum_vector if name == "FedAvgM" else inner.m_t
        return sites, flat(memory.values() if isinstance(memory, dict) else memory)

    assert run([4], 4)[1].tobytes() == run([], 3)[1].tobytes()
    assert run([4], 7)[0].undone == [4]


def test_a_majority_whose_loss_is_nan_counts_as_worse(api):
    (sites := Sites([3], lambda loss: loss if loss < 3000 else np.nan)).run(api, 5)
    assert sites.records[3].undone == "the loss is not finite at 4 of 5 sites"


def test_a_majority_that_trains_to_nan_undoes_the_round_before_without_any_evaluation(api):
    def fragile(behave):
        return lambda w: Sent([np.full(D, np.nan)]) if harm(w) > 2 else behave(w)

    sites = Sites([3])
    strategy = api.ours.Trust(fraction_evaluate=0, on_round=sites.records.append)
    w = api.run(strategy, start(), [*map(fragile, [*sites][:3]), *[*sites][3:]], 4)
    assert flat(w).tobytes() == Sites().run(api, 2, fraction_evaluate=0).tobytes()
    assert sites.records[3].undone == "its model trains to NaN at 3 of 5 sites"
    assert not sites.records[3].alerts


def test_losses_that_have_risen_for_good_are_accepted_and_nan_for_good_stops_the_run(api):
    sites = Sites(spoil=lambda loss: loss * (3 if len(sites.records) >= 3 else 1))
    sites.run(api, 12)
    assert sites.undone == [3, 4, 5, 6]  # until the tolerance has passed 200%
    sites = Sites(spoil=lambda loss: np.nan if len(sites.records) >= 3 else loss)
    with pytest.raises(RuntimeError, match=r"10 rounds in a row were undone.*not finite"):
        sites.run(api, 30)


@pytest.mark.parametrize(
    ("given", "spoil", "warns"),
    [
        ({}, float, False),
        ({"fraction_evaluate": 0, "validation_loss": harm}, float, False),
        ({"fraction_evaluate": 0}, float, True),
        ({"loss_key": "nlll"}, float, True),
        ({}, lambda loss: 0.0, True),
    ],
)
def test_the_log_says_before_the_first_round_if_nothing_checks(api, lines, given, spoil, warns):
    Sites(spoil=spoil).run(api, 3, **given)
    said = [k for k, line in enumerate(lines()) if "cannot be undone" in line]
    assert len(said) == warns
    assert all(k < lines().index("trust, round 1: 5 replies used") for k in said)


def test_fixed_rules_and_shadow_mode_undo_nothing(api):
    assert harm([Sites([3]).run(api, 3, shadow=True)]) > 100
    sites = Sites([3])
    strategy = api.ours.Mean(0, on_round=sites.records.append)
    assert harm(api.run(strategy, start(), [*sites], 3)) > 100
    assert not sites.records[0].nodes["0"].evaluation
    with pytest.raises(UsageError, match="loss_key is for Trust"):
        api.ours.CWTM(1, loss_key="nll")


def test_the_legacy_evaluate_fn_is_called_again_with_the_model_that_stands():
    seen = []
    Sites([2]).run(APIS["legacy"], 2, evaluate_fn=lambda t, w, _: seen.append((t, harm(w) > 2)))
    assert seen == [(0, False), (1, False), (2, True), (2, False)]


def test_a_loop_that_keeps_its_own_copy_of_the_model_is_set_back_too():
    api, sites = APIS["legacy"], Sites([2])
    strategy, w = api.ours.Trust(on_round=sites.records.append), start()
    for t in (1, 2):
        w, _ = api.train(strategy, w, [each(w) for each in sites], t)
        manager = api.federation([*sites])
        orders = strategy.configure_evaluate(t, parameters(w), manager)
        strategy.aggregate_evaluate(t, [(x, x.evaluate(ins)) for x, ins in orders], [])
    (_, order), *_ = strategy.configure_fit(3, parameters(w), manager)
    assert order.parameters.tensors != parameters(w).tensors


def test_a_config_function_that_expects_no_round_0_costs_only_the_first_check(lines):
    sites = Sites([3])
    sites.run(APIS["legacy"], 4, on_evaluate_config_fn=lambda t: {"rate": 1 / t})
    assert sites.undone == [3]
    assert any("round 0 raised ZeroDivisionError" in line for line in lines())


def test_a_site_is_compared_only_with_itself():
    check = Check().standing(Losses({"a": 0.1, "b": 0.1, "c": 5.0}, 3))
    assert check.objection(Losses({"c": 5.0, "d": 9.0, "e": 9.0}, 3)) is None
    assert check.objection(Losses({"a": 0.2, "b": 0.2}, 4)) is None
    assert check.objection(Losses({"a": 0.2, "b": 0.32, "c": 1.0}, 3)).harm == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("fourth", "rise", "stands"), [(5, 0.02, True), (1e9, 0.05, False), (0.01, 0.005, False)]
)
def test_beside_a_site_with_much_to_teach_a_loss_near_zero_may_vary(fourth, rise, stands):
    def losses(x):
        return Losses({"a": x, "b": x, "c": x, "d": fourth}, 4)

    assert (Check().standing(losses(0.01)).objection(losses(0.01 + rise)) is None) == stands


def test_small_harms_do_not_add_up():
    check, loss = Check().standing(Losses({"a": 1.0}, 1)), 1.0
    while not check.objection(losses := Losses({"a": (loss := 1.1 * loss)}, 1)):
        check = check.standing(losses)
    assert loss < 1.35


@pytest.mark.parametrize(
    ("sent", "found"),
    [
        ({"eval_loss": 1.0, "accuracy": 0.5}, [1.0]),
        ({"Loss": 1}, [1.0]),
        ({"loss": 1.0, "train_loss": 2.0}, [1.0]),
        ({"val_loss": 1.0, "train_loss": 2.0}, []),
        ({"loss": [1.0, 2.0]}, []),
    ],
)
def test_the_loss_is_the_one_metric_that_most_sites_name_for_it(sent, found):
    replies = [Reply("a", metrics=sent), Reply("b", metrics=sent)]
    replies.append(Reply("c", metrics={"my_loss": 7.0, "lossy": 10**400}))
    assert [*losses_in(Replies(replies), None).by_site.values()] == 2 * found


def lopsided(sites):
    """Oslo declares 20 times the data of each other site, with half as long an update."""
    oslo, *others = sites
    return [lambda w: Sent([(w[0] + oslo(w).arrays[0]) / 2], num_examples=200), *others]


def test_a_low_share_is_an_alert_until_the_site_is_vouched_for(api, tmp_path):
    def run(rounds):
        strategy = api.ours.Trust(names=NAMES, folder=tmp_path, on_round=sites.records.append)
        api.run(strategy, start(), lopsided(sites), rounds)
        return strategy, sites.records[-1], sites.records[-1].nodes["Oslo"]

    sites = Sites()
    strategy, record, oslo = run(25)
    assert oslo.fedavg_share == pytest.approx(200 / 240)
    shares = f"Its share is {oslo.share:.2g}, where FedAvg would give it 0.83: "
    assert record.alerts["Oslo"].startswith(shares)

    strategy.vouch("Oslo")
    strategy, record, oslo = run(28)
    assert oslo.share == pytest.approx(oslo.fedavg_share) and not record.alerts
    strategy.unvouch("Oslo")
    assert run(29)[2].share < 0.6


def test_vouching_needs_trust_and_a_site_that_can_exist(api):
    with pytest.raises(UsageError, match="did you mean 'Oslo'"):
        api.ours.Trust(names=NAMES).vouch("Olso")
    with pytest.raises(UsageError, match="only Trust"):
        api.ours.CWTM(1, names=NAMES).vouch("Oslo")


def normalised(mean, variance, size=10):
    """Weights, gains, biases, the running statistics and torch's counter."""
    vectors = [np.full(4, x, np.float32) for x in (1, 0, mean, variance)]
    return Sent([np.ones(50, np.float32), *vectors, np.array(1)], num_examples=size)


def test_running_statistics_are_averaged_as_by_fedavg_unless_one_is_far_off(api):
    def train(last):
        sent = [normalised(x, 1 + x, 10 + k) for k, x in enumerate([0.1, 0.2, 0.4, 0.3, last])]
        for k, each in enumerate(sent):
            each.arrays[0] += np.eye(50, dtype=np.float32)[k]
        strategy = api.ours.Trust(on_round=(records := []).append)
        return api.train(strategy, normalised(0, 1).arrays, sent)[0][3][0], records[0].alerts

    assert train(0.5) == (
        pytest.approx(np.average([0.1, 0.2, 0.4, 0.3, 0.5], weights=range(10, 15))),
        {},
    )
    mean, alerts = train(255.0**2)
    assert 0.2 < mean < 0.45 and "are its inputs scaled?" in alerts["4"]


def test_the_few_floats_of_an_integer_model_raise_no_alert(api):
    w, strategy = [np.zeros(100, np.int8), np.ones(1, np.float32)], api.ours.Trust()
    for t in range(1, 5):
        sent = [Sent([w[0] + np.int8(1), w[1] + np.float32(x)]) for x in (0, 1e-4, 1e-3, 1e-3, 1)]
        w, metrics = api.train(strategy, w, sent, t)
        assert not metrics["fedro_alerts"]
