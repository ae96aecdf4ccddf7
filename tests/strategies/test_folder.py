"""A strategy with `folder=`: restarts, the ledger, and the list of bans."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ConfigRecord
from flwr.common import parameters_to_ndarrays

from fedro_flwr._util.files import StorageError
from fedro_flwr.errors import UsageError
from fedro_flwr.store.deployment import DeploymentFolder
from fedro_flwr.store.ledger import read_ledger
from fedro_flwr.store.site_files import SiteFile
from tests.strategies.federation import (
    APIS,
    FAILS,
    Sent,
    always,
    flat,
    flowers,
    model,
    near_one,
    parameters,
    record,
)

pytest.importorskip("safetensors")
NAMES = {k: f"site {k}" for k in range(11)}


def pulling(sent):
    return lambda w: replace(
        sent, arrays=[(a + b) / 2 for a, b in zip(w, sent.arrays, strict=True)]
    )


def federation():
    return [pulling(sent) for sent in near_one(7)]


def ledger(folder):
    return [json.loads(line) for line in (folder / "ledger.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("inner", "options"),
    [(None, {}), ("FedAvgM", {"server_momentum": 0.5}), ("FedAdam", {}), ("FedYogi", {})],
)
def test_a_restart_changes_no_bit(api, tmp_path, inner, options):
    def run(folder, until):
        wrapped = inner and api.inner(flowers(api, inner), model(), **options)
        kind = api.ours.Robust if inner else api.ours.FedRo
        strategy = kind(*[wrapped] * bool(inner), "centered_clipping", 2, folder=tmp_path / folder)
        w = api.run(strategy, model(), federation(), until)
        assert strategy.rounds_done == until
        return flat(w).tobytes()

    assert run("broken", 2) != run("broken", 5) == run("whole", 5)
    rounds = [entry["round"] for entry in ledger(tmp_path / "broken")]
    assert rounds == [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]  # training and evaluation


def test_every_site_is_accounted_for(api, tmp_path):
    records = []
    strategy = api.ours.CWTM(1, names=NAMES, folder=tmp_path, on_round=records.append)
    strategy.ban("site 9")
    sent = [*near_one(6), Sent(model(0.0)), Sent(model(np.nan)), FAILS, *near_one(1)]
    api.run(strategy, model(), [*map(always, sent)], 1)
    (nodes,) = (record.nodes for record in records)
    statuses = [*["used"] * 7, "rejected", "failed", "banned"]
    assert [nodes[f"site {k}"].status for k in range(10)] == statuses
    assert records[0].missing == 1
    assert nodes["site 6"].norm == pytest.approx(0.9 * 17**0.5)
    assert nodes["site 6"].agreement < -0.9 < 0.9 < nodes["site 0"].agreement
    assert ledger(tmp_path)[0]["nodes"] == [
        {key: value for key, value in vars(node).items() if key != "evaluation"}
        for node in nodes.values()
    ]


def test_bans_follow_the_file_and_outlive_a_restart(api, tmp_path):
    def used(strategy):
        api.run(strategy, model(), federation(), strategy.rounds_done + 1)
        return {node.name for node in records[-1].nodes.values() if node.status == "used"}

    def build():
        return api.ours.CWTM(1, names=NAMES, folder=tmp_path, on_round=records.append)

    records, everyone = [], {f"site {k}" for k in range(7)}
    strategy = build()
    assert used(strategy) == everyone
    (tmp_path / "banned.txt").write_bytes("\ufeffsite 3 \r\n\r\n".encode())
    assert used(strategy) == everyone - {"site 3"}
    (tmp_path / "banned.txt").unlink()
    strategy = build()
    assert used(strategy) == everyone - {"site 3"}
    strategy.readmit("site 3")
    assert used(build()) == everyone


def fill_the_disk(monkeypatch, folder):
    """No file in the folder can be replaced any more."""
    replace_file = Path.replace

    def replace_elsewhere(path, target):
        if folder in Path(target).parents:
            raise OSError(28, "No space left on device")
        return replace_file(path, target)

    monkeypatch.setattr(Path, "replace", replace_elsewhere)


def test_on_a_full_disk_training_goes_on_and_ends_with_a_rescue_and_an_error(
    api, tmp_path, monkeypatch, lines
):
    def at_round_2(record):
        if record.round == 2:
            fill_the_disk(monkeypatch, folder)
            strategy.ban(6)

    strategy = api.ours.CWTM(2, folder=(folder := tmp_path / "state"), on_round=at_round_2)
    with pytest.raises(RuntimeError, match="round 5 was trained, but is not saved") as error:
        api.run(strategy, model(), federation(), 5)
    assert any("round 3 is not saved" in line and "No space left" in line for line in lines())
    state, weights = re.findall(r"\S*fedro-(?:rescue|model)\S*", str(error.value))
    assert flat(np.load(weights).values()).min() > 0.98
    monkeypatch.undo()
    with closing(api.ours.CWTM(2, folder=folder)) as restarted:
        assert (restarted.rounds_done, restarted.coordinator.roster.bans.banned) == (2, {"6"})
    shutil.copy(state, folder / "copy")
    (folder / "copy").replace(folder / "state.safetensors")
    assert api.ours.CWTM(2, folder=folder).rounds_done == 5


def test_a_disk_that_gets_room_again_leaves_no_error_and_no_rescue(api, tmp_path):
    def at_the_end_of(record):
        fill_the_disk(disk, tmp_path / "state") if record.round == 1 else disk.undo()

    disk = pytest.MonkeyPatch()
    strategy = api.ours.CWTM(2, folder=tmp_path / "state", on_round=at_the_end_of)
    api.run(strategy, model(), federation(), 2)
    assert (strategy.saved_rounds, [*tmp_path.glob("fedro-*")]) == ([1, 2], [])


def test_a_folder_of_another_model_or_a_damaged_one_is_refused(api, tmp_path):
    api.run(api.ours.CWTM(2, folder=tmp_path), model(), federation(), 1)
    other = api.ours.Robust(api.inner(api.flower.FedAvg, model()[:1]), "cwtm", 2, folder=tmp_path)
    with pytest.raises(UsageError, match="other arrays"):
        api.run(other, model()[:1], federation(), 2)
    state = tmp_path / "state.safetensors"
    state.write_bytes(state.read_bytes()[:-1])
    with pytest.raises(UsageError, match="is damaged"):
        api.ours.CWTM(2, folder=tmp_path)


def test_a_loop_of_ones_own_cannot_overwrite_the_saved_rounds(api, tmp_path):
    api.run(api.ours.CWTM(2, folder=tmp_path), model(), federation(), 2)
    strategy = api.ours.CWTM(2, folder=tmp_path)
    with pytest.raises(UsageError, match="round 1 would overwrite the 2 rounds"):
        api.train(strategy, model(), near_one())
    api.train(strategy, model(), near_one(), t=3)
    assert strategy.rounds_done == 3


def test_a_restart_says_that_it_leaves_the_given_model_aside_and_that_no_round_is_left(
    api, tmp_path, lines
):
    first = api.run(api.ours.CWTM(2, folder=tmp_path), model(), federation(), 2)
    again = api.run(api.ours.CWTM(2, folder=tmp_path), model(5.0), [], 2)
    assert np.array_equal(flat(first), flat(again))
    assert any("the given model is left aside for that of round 2" in line for line in lines())
    assert "no round is left to play: the folder holds 2 already" in lines()


def test_a_ban_that_met_a_full_disk_outlives_a_restart(api, tmp_path, monkeypatch):
    def refuse(self, sites):
        raise StorageError(self.path, OSError(28, "No space left on device"))

    strategy = api.ours.CWTM(1, names=NAMES, folder=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(SiteFile, "write", refuse)
        strategy.ban("site 3")
        api.run(strategy, model(), federation(), 1)
    api.ours.CWTM(1, names=NAMES, folder=tmp_path)
    assert (tmp_path / "banned.txt").read_text().endswith("\nsite 3\n")


@pytest.mark.parametrize("left", [b"", b"\0" * 80, b"\r\n"])
def test_a_list_that_was_cut_to_nothing_lifts_no_ban_but_an_edit_does(api, tmp_path, left):
    def status(rounds):
        api.run(strategy := api.ours.CWTM(1, folder=tmp_path), model(), federation(), rounds)
        return strategy.coordinator.reporter.record.nodes["3"].status

    (file := tmp_path / "banned.txt").write_text("3\n")
    assert status(1) == "banned"
    file.write_bytes(left)
    assert status(2) == "banned"
    file.write_text(file.read_text().replace("3\n", ""))
    assert status(3) == "used"


def test_a_second_server_is_refused_even_after_the_first_has_copied_its_folder(api, tmp_path):
    first = api.ours.CWTM(1, folder=tmp_path / "state")
    shutil.copytree(tmp_path / "state", tmp_path / "backup")
    with pytest.raises(UsageError, match="in use by another server"):
        api.ours.CWTM(1, folder=tmp_path / "state")
    probe = f"import filelock; filelock.FileLock({str(tmp_path / 'state/.lock')!r}).acquire(0)"
    assert b"Timeout" in subprocess.run([sys.executable, "-c", probe], capture_output=True).stderr
    first.close()
    second = api.ours.CWTM(1, folder=tmp_path / "state")
    with pytest.raises(UsageError, match="in use by another server"):
        api.run(first, model(), federation(), 1)
    api.run(second, model(), federation(), 2)
    first.fhat = 2  # for which it takes the folder back, as the second has left it
    assert first.rounds_done == 2


def test_the_folder_is_its_owners_alone(api, tmp_path):
    (tmp_path / "old").mkdir(0o755)
    (tmp_path / "old/ledger.jsonl").touch(0o644)
    (tmp_path / "notes.txt").touch()
    tmp_path.chmod(0o755)
    for folder, mode in ((tmp_path / "new", 0o700), (tmp_path / "old", 0o700), (tmp_path, 0o755)):
        api.run(api.ours.CWTM(2, folder=folder), model(), federation(), 1)
        assert folder.stat().st_mode & 0o777 == mode
        for name in ("ledger.jsonl", "state.safetensors", "banned.txt"):
            assert (folder / name).stat().st_mode & 0o777 == 0o600


def test_a_line_that_a_crash_tore_swallows_no_other(api, tmp_path):
    (tmp_path / "ledger.jsonl").write_text('{"format": 2, "kind": "tr')
    api.run(api.ours.CWTM(2, folder=tmp_path), model(), federation(), 1)
    assert [entry and entry["kind"] for _, entry in read_ledger(tmp_path)] == [
        None,
        "train",
        "evaluate",
    ]


def test_an_assigned_fhat_outlives_a_restart_until_the_program_gives_another(api, tmp_path):
    strategy = api.ours.CWTM(1, folder=tmp_path)
    strategy.fhat = 3
    api.run(strategy, model(), federation(), 1)
    assert api.ours.CWTM(1, folder=tmp_path).fhat == 3
    assert api.ours.CWTM(2, folder=tmp_path).fhat == 2


def test_a_rules_memory_waits_in_the_folder_while_another_rule_runs(api, tmp_path):
    api.run(first := api.ours.CenteredClipping(1, folder=tmp_path), model(), federation(), 2)
    api.run(api.ours.CWTM(1, folder=tmp_path), model(), federation(), 3)
    np.testing.assert_equal(
        api.ours.CenteredClipping(1, folder=tmp_path).rule_state, first.rule_state
    )


def test_trust_takes_over_the_history_of_a_fixed_rule_under_a_secret_key(api, tmp_path):
    api.run(api.ours.CWTM(1, folder=tmp_path), model(), federation(), 2)
    strategy = api.strategy("trust", folder=tmp_path)
    before = strategy.rule_state
    api.run(strategy, model(), federation(), 3)
    assert before["key"] is None and strategy.rule_state["key"] is not None
    assert before["sites"]["evidence"].any()


def with_momentum(api, base, box):
    """A user's own server optimiser, which keeps its memory in what `box` makes of it."""

    class Own(base):
        def _push(self, arrays):
            velocity, steps = self._unbox()
            velocity = [0.5 * v + x for v, x in zip(velocity, arrays, strict=True)]
            self.memory = box(velocity=velocity, steps=steps + 1)
            return [v / (2 - 0.9**steps) for v in velocity]

        def _unbox(self):
            memory = getattr(self, "memory", {"velocity": model(0.0), "steps": 0})
            return (memory if isinstance(memory, dict) else vars(memory)).values()

        def aggregate_fit(self, *arguments):
            new, metrics = super().aggregate_fit(*arguments)
            return parameters(self._push(parameters_to_ndarrays(new))), metrics

        def aggregate_train(self, *arguments):
            new, metrics = super().aggregate_train(*arguments)
            return record(self._push(new.to_numpy_ndarrays())), metrics

    return Own


@pytest.mark.parametrize("kind", ["attributes", "state_dict", "subclass"])
def test_a_users_own_optimiser_restarts_to_the_bit(api, tmp_path, kind):
    class WithProtocol(with_momentum(api, api.flower.FedAvg, SimpleNamespace)):
        def state_dict(self):
            return vars(self.memory)

        def load_state_dict(self, state):
            self.memory = SimpleNamespace(**state)

    def run(folder, until):
        if kind == "subclass":
            strategy = with_momentum(api, api.ours.CWTM, dict)(2, folder=tmp_path / folder)
        else:
            own = (
                WithProtocol
                if kind == "state_dict"
                else with_momentum(api, api.flower.FedAvg, dict)
            )
            strategy = api.ours.Robust(own(), "cwtm", 2, folder=tmp_path / folder)
        return flat(api.run(strategy, model(), federation(), until)).tobytes()

    assert run("broken", 2) != run("broken", 4) == run("whole", 4)


def test_a_memory_that_cannot_be_saved_is_refused_with_the_remedy(api, tmp_path):
    inner = with_momentum(api, api.flower.FedAvg, SimpleNamespace)()
    with pytest.raises(UsageError, match=r"attribute memory holds a SimpleNamespace.*state_dict"):
        api.run(api.ours.Robust(inner, "cwtm", 2, folder=tmp_path), model(), federation(), 1)


def test_a_folder_of_another_optimiser_is_refused(api, tmp_path):
    api.run(api.ours.CWTM(2, folder=tmp_path), model(), federation(), 1)
    other = api.ours.Robust(api.inner(api.flower.FedAdam, model()), "cwtm", 2, folder=tmp_path)
    with pytest.raises(UsageError, match="written with no server optimiser, not FedAdam"):
        api.run(other, model(), federation(), 2)


@pytest.mark.parametrize(
    ("name", "expected"),  # the first and last weight, when the release itself went on
    [
        ("adam", [1.0662417, 1.0745844]),
        ("momentum", [1.0272032, 1.0328664]),
    ],
)
def test_a_folder_of_the_last_release_goes_on(tmp_path, name, expected):
    shutil.copytree(Path(__file__).parents[1] / "release/format2/server" / name, tmp_path / name)
    api = APIS["legacy" if name == "adam" else "message"]
    ours = {"names": {k: NAMES[k] for k in range(7)}, "folder": tmp_path / name}
    if name == "adam":
        inner = api.inner(api.flower.FedAdam, model())
        strategy = api.ours.Robust(inner, "centered_clipping", 1, apart=[1], **ours)
    else:
        strategy = api.ours.Robust(flowers(api, "FedAvgM")(server_momentum=0.5), "cwtm", 1, **ours)
    new = api.run(strategy, model(), [*map(pulling, near_one(6)), always(FAILS)], 4)
    assert flat(new)[[0, -1]] == pytest.approx(expected, rel=1e-5)
    assert strategy.coordinator.reporter.record.nodes["site 0"].status == "banned"


def test_trust_takes_the_rule_state_of_an_earlier_release(api):
    old = {"ids": [*"0123"], "debts": np.array([[-2.0, 4.0], [3.0, 0.0], [-2.0, -2.0], [0.0, 1.5]])}
    strategy = api.ours.Trust(on_round=(records := []).append)
    strategy.rule_state = old
    api.train(strategy, model(), near_one(6))
    assert [node.trust for node in records[0].nodes.values()] == [0, 0, 1, 1, 1, 1]


def test_a_deleted_state_is_replaced_by_the_newest_good_round(api, tmp_path):
    whole = api.run(api.ours.CWTM(2, folder=tmp_path / "whole"), model(), federation(), 6)
    api.run(api.ours.CWTM(2, folder=(folder := tmp_path / "state")), model(), federation(), 4)
    for file in ("state.safetensors", "rounds/4.safetensors"):
        (folder / file).write_bytes(b"garbled")
    with pytest.raises(UsageError, match="delete it, and the server goes on from the newest good"):
        api.ours.CWTM(2, folder=folder)
    (folder / "state.safetensors").unlink()
    strategy = api.ours.CWTM(2, folder=folder)
    assert strategy.rounds_done == 3
    assert flat(api.run(strategy, model(), federation(), 6)).tobytes() == flat(whole).tobytes()
    assert strategy.saved_rounds == [1, 2, 3, 4, 5, 6]
    assert (folder / "rounds/4.damaged").read_bytes() == b"garbled"


def test_a_deleted_state_does_not_bring_back_what_a_rollback_undid(api, tmp_path):
    api.run(strategy := api.ours.CWTM(2, folder=tmp_path), model(), federation(), 4)
    strategy.rollback(2)
    strategy.close()
    (tmp_path / "state.safetensors").unlink()
    assert api.ours.CWTM(2, folder=tmp_path).rounds_done == 2


@pytest.mark.parametrize("then", [NAMES, lambda node: NAMES[int(node)]])
@pytest.mark.parametrize("now", [None, {0: "renamed"}])
def test_a_ban_by_name_holds_whatever_names_the_next_program_gives(api, tmp_path, then, now):
    api.run(first := api.ours.CWTM(2, names=then, folder=tmp_path), model(), federation(), 1)
    first.ban("site 0")
    first.close()
    api.run(second := api.ours.CWTM(2, names=now, folder=tmp_path), model(), federation(), 2)
    assert sorted(second.coordinator.reporter.record.used) == [*"123456"]


def test_a_ban_that_no_node_could_be_matched_with_stops_the_run(tmp_path):
    (tmp_path / "banned.txt").write_text("Pisa\n")
    api = APIS["message"]
    with pytest.raises(UsageError, match="Pisa is banned by name"):
        api.run(api.ours.CWTM(2, folder=tmp_path), model(), federation(), 1)


def test_a_config_that_a_subclass_changes_in_place_goes_on_after_a_restart(tmp_path):
    api, rates = APIS["message"], []

    class Halving(api.ours.CWTM):
        def configure_train(self, server_round, arrays, config, grid):
            config["lr"] /= 2 if server_round % 3 == 0 else 1
            rates.append((config["lr"], config["epochs"]))
            return super().configure_train(server_round, arrays, config, grid)

    for rounds, epochs in ((4, 1), (6, 2)):
        config, grid = ConfigRecord({"lr": 8.0, "epochs": epochs}), api.federation(federation())
        Halving(2, folder=tmp_path).start(grid, record(model()), rounds, train_config=config)
    assert rates == [(8, 1), (8, 1), (4, 1), (4, 1), (4, 2), (2, 2)]


def test_what_a_subclass_learns_from_the_last_evaluation_is_saved(api, tmp_path):
    class Counting(api.ours.CWTM):
        seen = 0

        def aggregate_evaluate(self, *args):
            self.seen += 1
            return super().aggregate_evaluate(*args)

    for rounds in (2, 3):
        api.run(strategy := Counting(2, folder=tmp_path), model(), federation(), rounds)
    assert strategy.seen == 3


def test_the_log_gives_the_full_path_and_another_apps_folder_is_refused(
    api, tmp_path, monkeypatch, lines
):
    def run(app, rounds):
        grid = nodes = api.federation(federation())
        grid.run = SimpleNamespace(fab_id=app)
        for client in getattr(nodes, "clients", {}).values():
            client.grid = grid
        api.run(api.ours.CWTM(2, folder="state"), model(), nodes, rounds)

    monkeypatch.chdir(tmp_path)
    run("me/heart", 1)
    assert f"every round is saved in {tmp_path / 'state'}" in lines()
    with pytest.raises(UsageError, match="belongs to the app me/heart, not me/lung"):
        run("me/lung", 2)
    run("me/heart", 2)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_serves_and_is_free_after_a_kill(
    api, tmp_path, monkeypatch, code
):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    (lease := tmp_path / ".lock.lease").write_text("4711\nanother-host\n")
    os.utime(lease, (0, 0))
    strategy = api.ours.CWTM(2, folder=tmp_path)
    with pytest.raises(UsageError, match="in use by another server"):
        api.ours.CWTM(2, folder=tmp_path)
    api.run(strategy, model(), federation(), 1)
    assert api.ours.CWTM(2, folder=tmp_path).rounds_done == 1


def test_a_folder_of_format_3_goes_on_as_that_release_did(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "release/format3/server/adam", tmp_path / "old")
    api, names = APIS["legacy"], {k: NAMES[k] for k in range(7)}
    inner = api.inner(api.flower.FedAdam, model())
    strategy = api.ours.Robust(inner, "centered_clipping", 1, names=names, folder=tmp_path / "old")
    new = api.run(strategy, model(), [*map(pulling, [*near_one(6), Sent(model(-50.0))])], 4)
    assert flat(new)[[0, -1]] == pytest.approx([1.05937, 1.0679561], rel=1e-5)


def test_trusts_folder_of_format_3_keeps_its_model_bans_ledger_and_rounds(api, tmp_path):
    stored = Path(__file__).parents[1] / "release/format3/server/trust"
    shutil.copytree(stored, folder := tmp_path / "old")
    strategy = api.ours.Trust(names={k: NAMES[k] for k in range(7)}, folder=folder)
    nodes = [*map(pulling, [*near_one(6), Sent(model(-50.0))])]
    left = api.run(strategy, model(), nodes, 4)
    assert flat(left)[[0, -1]] == pytest.approx([0.9936625, 0.9973678], rel=1e-6)
    assert flat(api.run(strategy, model(), nodes, 6)) == pytest.approx(1, abs=0.02)
    last = strategy.coordinator.reporter.record
    assert (last.nodes["site 0"].status, [*last.alerts]) == ("banned", ["site 6"])
    assert ledger(folder)[: len(ledger(stored))] == ledger(stored)
    strategy.rollback(2)
    assert strategy.rounds_done == 2


def test_the_app_is_stored_once_a_full_disk_has_room_again(api, tmp_path, monkeypatch):
    def full(self, about):
        raise StorageError(tmp_path, OSError(errno.ENOSPC, "No space left on device"))

    strategy = api.ours.CWTM(2, folder=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(DeploymentFolder, "write_about", full)
        strategy.coordinator.check_app("me/heart")
    api.run(strategy, model(), federation(), 1)
    assert DeploymentFolder(tmp_path).read_about().app == "me/heart"


def test_a_run_that_is_refused_for_its_app_counts_as_stopped(api, tmp_path):
    strategy = api.ours.CWTM(2, folder=tmp_path)
    strategy.coordinator.check_app("me/heart")
    api.run(strategy, model(), federation(), 2)
    strategy.coordinator.begin_run(2, 1, None)
    with pytest.raises(UsageError, match="belongs to the app"):
        strategy.coordinator.check_app("me/lung")
    strategy.rollback(1)
    assert strategy.rounds_done == 1
