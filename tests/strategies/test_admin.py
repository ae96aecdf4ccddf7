"""`python -m fedro_flwr.admin`, the audit trail, the way back, and sites that disconnect."""

import getpass
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fedro_flwr.commands.admin import main
from fedro_flwr.server.replies import Replies
from fedro_flwr.store.deployment import DeploymentFolder
from fedro_flwr.strategies.roster import Roster
from fedro_flwr.strategies.site_lists import Bans
from fedro_flwr.strategies.sites import Sites as KnownSites
from tests.strategies.federation import APIS, FAILS, Sent, flat, flowers
from tests.strategies.test_operating import NAMES, Sites, ledger, start

MESSAGES = APIS["message"]


@pytest.fixture
def admin(tmp_path, capsys, monkeypatch):
    """Run the command on `tmp_path`, and return its exit status and all that it printed."""
    monkeypatch.setenv("SUDO_USER", "on-call")

    def run(*words):
        capsys.readouterr()
        return main([str(tmp_path), *map(str, words)]), "".join(capsys.readouterr())

    return run


def status(admin):
    return json.loads(admin("status", "--json")[1])


def orders(folder):
    entries = (entry for entry in ledger(folder) if "user" in entry)
    return [(x["kind"], x.get("site", x["round"]), x["user"], x["why"]) for x in entries]


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and "lock" not in file.name)
    return {file: file.read_bytes() for file in files}


def broken(when):
    return Sites(lambda update: 1000 * update, when)


def test_status_shows_the_round_the_shares_and_the_alerts(api, admin, tmp_path):
    (sites := broken(range(4, 9))).run(api, 3, folder=tmp_path)
    code, text = admin("status")
    assert (code, "Round 3 ended" in text, "No alert is on" in text) == (0, True, True)
    sites.run(api, 6, folder=tmp_path)
    (code, text), found, record = admin("status"), status(admin), sites.records[-1]
    assert (code, found["round"], found["alerts"]) == (1, 6, record.alerts)
    assert f"ALERT Pisa: {record.alerts['Pisa']}" in text
    assert (found["time"], found["age_seconds"] >= 0) == (record.time, True)
    for name, node in record.nodes.items():
        site = found["sites"][name]
        assert site["share"] == pytest.approx(node.share)
        assert site["fedavg_share"] == node.fedavg_share
    admin("ban", "Pisa", "--why", "scanner swapped")
    code, text = admin("status")
    assert (code, "Pisa is banned, by on-call" in text, "scanner swap" in text) == (0, True, True)


def test_status_scales_the_fractions_that_survive_trimming_to_shares(admin, tmp_path):
    Sites().run(MESSAGES, 1, "cwtm", folder=tmp_path)
    assert sum(site["share"] for site in status(admin)["sites"].values()) == pytest.approx(1)


def test_orders_reach_a_running_server_and_the_ledger_has_each_once(api, admin, tmp_path):
    script = {1: ("ban", "4"), 2: ("vouch", "Oslo"), 3: ("readmit", "Pisa"), 4: ("unvouch", "Oslo")}
    seen = []

    def on_round(record):
        seen.append((record.nodes["Pisa"].status, {*strategy.coordinator.config.vouched}))
        if words := script.get(record.round):
            assert admin(*words, "--why", f"after {record.round}")[0] == 0

    strategy = api.ours.Trust(names=NAMES, folder=tmp_path, on_round=on_round)
    api.run(strategy, start(), [*Sites()], 5)
    assert seen == [
        ("used", set()),
        ("banned", set()),
        ("banned", {"Oslo"}),
        ("used", {"Oslo"}),
        ("used", set()),
    ]
    assert orders(tmp_path) == [
        ("ban", "Pisa", "on-call", "after 1"),
        ("vouch", "Oslo", "on-call", "after 2"),
        ("readmit", "Pisa", "on-call", "after 3"),
        ("unvouch", "Oslo", "on-call", "after 4"),
    ]


def test_python_and_an_editor_leave_a_trail_and_restarts_add_nothing(api, tmp_path, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    (sites := Sites()).run(api, 2, folder=tmp_path)
    sites.strategy.vouch("Oslo", why="audited")
    sites.strategy.rollback(1, why="a drill")
    sites.strategy.close()
    (tmp_path / "banned.txt").write_text("Pisa\n")
    for rounds in 1, 2, 3:
        sites.run(api, rounds, folder=tmp_path)
    assert sites.strategy.coordinator.config.vouched == {"Oslo"}
    assert orders(tmp_path) == [
        ("vouch", "Oslo", getpass.getuser(), "audited"),
        ("rollback", 1, getpass.getuser(), "a drill"),
        ("ban", "Pisa", None, None),
    ]


def test_an_order_keeps_the_operators_comments(admin, tmp_path):
    Sites().run(MESSAGES, 1, folder=tmp_path)
    (file := tmp_path / "banned.txt").write_text("# Ask the lab first.\nOslo\n")
    admin("ban", "Pisa")
    assert file.read_text() == "# Ask the lab first.\nOslo\nPisa\n"


def test_orders_given_at_once_are_all_kept(tmp_path):
    Sites().run(MESSAGES, 1, folder=tmp_path)
    command = [sys.executable, "-m", "fedro_flwr.admin", tmp_path, "ban"]
    with ThreadPoolExecutor() as pool:
        assert not any(pool.map(lambda site: subprocess.call([*command, site]), NAMES.values()))
    assert {*(tmp_path / "banned.txt").read_text().splitlines()[1:]} == {*NAMES.values()}


def test_a_ban_adds_to_those_of_the_state_if_their_file_is_gone(admin, tmp_path):
    (sites := Sites()).run(MESSAGES, 1, folder=tmp_path)
    admin("ban", "Pisa")
    sites.run(MESSAGES, 2, folder=tmp_path)
    (tmp_path / "banned.txt").unlink()
    admin("ban", "Bern")
    sites.run(MESSAGES, 3, folder=tmp_path)
    assert {*sites.records[-1].used} == {"0", "1", "2"}


def test_a_rollback_is_refused_beside_a_server_and_keeps_the_bans(api, admin, tmp_path):
    answers, sites = [], broken(range(3, 9))
    second = flat(Sites().run(api, 2)).tobytes()

    def on_round(record):
        sites.records.append(record)
        answers.append(admin("rollback", 0))

    sites.run(api, 6, folder=tmp_path, on_round=on_round)
    assert all(code == 2 and "stop its run" in text for code, text in answers)
    admin("ban", "Pisa")
    assert admin("rollback", 2, "--why", "poisoned")[0] == 0
    found = status(admin)
    assert (found["round"], found["rolled_back_from"], found["alerts"]) == (2, 6, {})
    assert flat(sites.run(api, 2, folder=tmp_path)).tobytes() == second
    sites.run(api, 3, folder=tmp_path)
    assert sites.records[-1].nodes["Pisa"].status == "banned"
    assert [kind for kind, *_ in orders(tmp_path)] == ["ban", "rollback"]


@pytest.mark.parametrize("inner", ["FedAvg", "FedAdam", "FedAvgM"])
def test_round_0_is_the_starting_model_whatever_the_next_program_brings(
    api, admin, tmp_path, inner
):
    def run(w, rounds):
        given = {"server_momentum": 0.5} if inner == "FedAvgM" else {}
        strategy = api.inner(flowers(api, inner), w, **given)
        strategy = api.ours.Robust(strategy, "trust", folder=tmp_path, seed=0)
        return flat(api.run(strategy, w, [*Sites()], rounds)).tobytes()

    first = run(start(), 3)
    assert admin("rollback", 0)[0] == 0
    assert np.array_equal(
        flat(DeploymentFolder(tmp_path).load().server["model"].values()), *start()
    )
    assert (status(admin)["round"], status(admin)["sites"]) == (0, {})
    assert run([2 * start()[0]], 3) == first


def test_the_rounds_before_an_alert_outlast_restarts_and_thinning(tmp_path):
    sites = broken({8})
    for rounds in 20, 60:
        sites.run(MESSAGES, rounds, folder=tmp_path, keep=6)
    assert next(record.round for record in sites.records if record.alerts) == 8
    start_model, before_the_fault, before_the_alert, *later = sites.strategy.saved_rounds
    assert (start_model, before_the_fault, before_the_alert, len(later)) == (0, 2, 7, 6)


def test_a_site_that_raises_alerts_without_end_cannot_fill_the_disk(tmp_path):
    (sites := broken(range(8, 99, 6))).run(MESSAGES, 60, "cwtm", folder=tmp_path, keep=2)
    assert len(sites.strategy.saved_rounds) == 3 * 2 + 1
    assert sites.strategy.saved_rounds[1] < 8


@pytest.mark.parametrize("names", [NAMES, lambda node: NAMES[int(node)]], ids=["dict", "function"])
def test_a_named_site_that_disconnects_raises_an_alert_until_it_is_back(api, names, lines):
    nodes, records = api.federation(behaviours := [*Sites()]), []

    def on_round(record):
        records.append(record)
        if record.round == 2:
            nodes.leave(4)
        elif record.round == 6:
            nodes.join({4: behaviours[4]})

    api.run(api.ours.Trust(names=names, on_round=on_round), start(), nodes, 9)
    assert [record.round for record in records if "Pisa" in record.alerts] == [5, 6, 7, 8]
    assert records[5].alerts == {"Pisa": "It is not connected, and has missed 4 rounds."}
    assert (records[5].nodes["Pisa"].status, records[5].missing) == ("disconnected", 0)
    assert "trust, round 3: 4 replies used; not connected: Pisa" in lines()


def test_a_site_that_is_only_not_sampled_is_not_disconnected(api):
    fraction = "fraction_train" if api is MESSAGES else "fraction_fit"
    (sites := Sites()).run(api, 8, **{fraction: 0.2})
    assert {x.status for record in sites.records for x in record.nodes.values()} == {"used"}
    assert any(len(record.nodes) < 5 for record in sites.records)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "required: COMMAND"),
        (["bann", "Pisa"], "invalid choice: 'bann'"),
        (["ban"], "required: SITE"),
        (["ban", "Pisaa"], "Pisa"),
        (["ban", "77"], "77"),
        (["ban", "Oslo\nPisa"], "site"),
        (["ban", "Pisa", "too", "slow"], "unrecognized arguments: too slow"),
        (["ban", "Pisa", "--why", "x" * 1001], "at most 1,000 letters"),
        (["readmit", "Pisa"], "'Pisa' is not banned"),
        (["vouch", "Pisa"], "only Trust"),
        (["rollback", "last"], "invalid int value"),
        (["rollback", "-1"], "those that are: 0, 1, 2"),
        (["rollback", "9"], "those that are: 0, 1, 2"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(admin, tmp_path, words, message):
    Sites().run(MESSAGES, 2, "cwtm", folder=tmp_path)
    before = contents(tmp_path)
    code, text = admin(*words)
    assert (code, text.count("\n"), message in text) == (2, 1, True)
    assert contents(tmp_path) == before


def test_a_folder_that_is_no_servers_is_left_alone(admin, tmp_path):
    for words in ["status"], ["ban", "Pisa"], ["rollback", "0"]:
        code, text = admin(*words)
        assert (code, "is no server's folder" in text) == (2, True)
    for path in tmp_path / "none", "~nobody-here/state", "a\0b":
        assert main([str(path), "status"]) == 2
    assert not [*tmp_path.iterdir()]


def test_no_text_can_forge_a_line_or_an_order(admin, tmp_path):
    forged = {"format": 4, "kind": "rollback", "round": 1}
    nodes = [*Sites()]
    nodes[4] = lambda w: Sent([w[0][:1]], {"\x1b[2J\nALERT": 1})
    strategy = MESSAGES.ours.Trust(folder=tmp_path, names=NAMES | {4: "Pi\x1b[2Jsa"})
    MESSAGES.run(strategy, start(), nodes, 2)
    admin("ban", "Oslo", "--why", f"a\n{json.dumps(forged)}\nALERT \x1b[0m")
    with (tmp_path / "ledger.jsonl").open("a") as file:
        file.write('{"format": 4, "kind": "train", "rou')  # The server is still writing.
    code, text = admin("status")
    assert (code, text.count("\nALERT"), "\x1b" in text) == (1, 1, False)
    assert status(admin)["round"] == 2


@pytest.mark.parametrize(
    "folder",
    sorted(Path(__file__).parents[1].glob("release/*/server/*")),
    ids=lambda path: "-".join(path.parts[-3::2]),
)
def test_the_folders_of_earlier_releases_can_be_looked_after(admin, tmp_path, folder):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    found = status(admin)
    assert found["round"] == DeploymentFolder(tmp_path).load().server["round"]
    site = next(name for name, x in found["sites"].items() if x["status"] == "used")
    assert admin("ban", site)[0] == 0
    assert status(admin)["banned"].keys() == {site, *found["banned"]}


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="needs root")
def test_root_leaves_the_files_to_the_servers_user():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # Any user may pass through there.
        Sites().run(MESSAGES, 2, folder=(folder := Path(name)))
        for file in folder, *folder.rglob("*"):
            os.chown(file, 4321, 4321)
        for words, code in (["ban", "Pisaa"], 2), (["vouch", "Oslo"], 0), (["rollback", "1"], 0):
            command = [sys.executable, "-m", "fedro_flwr.admin", folder, *words]
            assert subprocess.call(command) == code
        assert {file.stat().st_uid for file in folder.rglob("*")} == {4321}


def test_the_command_loads_neither_flower_nor_numba():
    probe = "import sys, fedro_flwr.admin; sys.exit(bool({'flwr', 'numba'} & {*sys.modules}))"
    assert subprocess.call([sys.executable, "-c", probe]) == 0


@pytest.mark.parametrize("is_running", [False, True], ids=["stopped", "running"])
def test_deleting_the_lists_changes_no_order(admin, tmp_path, is_running):
    (sites := Sites()).run(MESSAGES, 1, folder=tmp_path)
    admin("ban", "Lyon")
    admin("vouch", "Oslo")

    def meddle(record):
        if record.round == 2:
            admin("ban", "Pisa")
            admin("readmit", "Lyon")
            for name in "banned.txt", "vouched.txt":
                (tmp_path / name).unlink()
            admin("vouch", "Graz")
            sites.records.append(status(admin))

    if is_running:
        sites.run(MESSAGES, 3, folder=tmp_path, on_round=meddle)
    else:
        sites.run(MESSAGES, 2, folder=tmp_path)
        meddle(sites.records[-1])
    found = sites.records[-1]
    assert ({*found["banned"]}, {*found["vouched"]}) == ({"Pisa"}, {"Oslo", "Graz"})
    sites.run(MESSAGES, 4, folder=tmp_path)
    assert {*sites.records[-1].used} == {"0", "1", "2", "3"}
    assert sites.strategy.coordinator.config.vouched == {"Oslo", "Graz"}
    assert [user for _, _, user, _ in orders(tmp_path)] == 5 * ["on-call"]


@pytest.mark.parametrize(("order", "file"), [("ban", "banned.txt"), ("vouch", "vouched.txt")])
def test_a_line_that_is_removed_between_runs_is_in_the_ledger(admin, tmp_path, order, file):
    (sites := Sites()).run(MESSAGES, 1, folder=tmp_path)
    admin(order, "Pisa")
    (tmp_path / file).write_text("# Nobody.\n")
    sites.run(MESSAGES, 2, folder=tmp_path)
    assert [(site, user) for _, site, user, _ in orders(tmp_path)] == [
        ("Pisa", "on-call"),
        ("Pisa", None),
    ]


def test_an_order_is_recorded_once_when_its_site_gets_a_name(admin, tmp_path):
    (sites := Sites()).run(MESSAGES, 1, folder=tmp_path, names=None)
    admin("ban", "4", "--why", "broken")
    admin("vouch", "0")
    sites.run(MESSAGES, 2, folder=tmp_path, names=None)
    sites.run(MESSAGES, 3, folder=tmp_path)
    assert status(admin)["banned"]["Pisa"]["why"] == "broken"
    admin("readmit", "Pisa")
    sites.run(MESSAGES, 4, folder=tmp_path)
    assert [kind for kind, *_ in orders(tmp_path)] == ["ban", "vouch", "readmit"]
    assert len(sites.records[-1].used) == 5


@pytest.mark.parametrize("now", ["Siena", "4"])
def test_an_order_reaches_a_renamed_site_or_is_refused(admin, tmp_path, now):
    (sites := Sites()).run(MESSAGES, 1, folder=tmp_path)
    names, answers = {k: NAMES[k] for k in range(4)} | ({} if now == "4" else {4: now}), []

    def on_round(record):
        sites.records.append(record)
        if record.round == 2:
            answers.extend([admin("ban", "Pisa"), admin("ban", "4")])

    sites.run(MESSAGES, 3, folder=tmp_path, names=names, on_round=on_round)
    assert [(code, now in text) for code, text in answers] == [(2, True), (0, True)]
    assert sites.records[-1].nodes[now].status == "banned"
    assert admin("readmit", now)[0] == 0
    sites.run(MESSAGES, 4, folder=tmp_path, names=names)
    assert len(sites.records[-1].used) == 5


def test_status_shows_a_round_that_the_servers_own_loss_has_undone(api, admin, tmp_path):
    def loss(arrays):
        return 1 + 9 * float(arrays[0].mean() < 17.5)

    for rounds, is_undone in (2, False), (3, True):
        Sites().run(api, rounds, folder=tmp_path, validation_loss=loss)
        assert bool(status(admin)["undone"]) == is_undone


def test_a_skipped_round_after_a_rollback_brings_no_undone_round_back(admin, tmp_path):
    Sites().run(MESSAGES, 4, folder=tmp_path)
    admin("rollback", 2)
    with pytest.raises(RuntimeError, match="no training"):
        MESSAGES.run(MESSAGES.ours.Trust(folder=tmp_path), start(), 5 * [lambda w: FAILS], 3)
    assert DeploymentFolder(tmp_path).recover().server["round"] == 2
    admin("rollback", 3)
    assert (status(admin)["skipped"], status(admin)["sites"]["Pisa"]["status"]) == (None, "used")


def test_a_device_stops_being_missed_once_a_function_has_named_very_many():
    sites = KnownSites(lambda node: f"phone {node}", "equal", int)
    roster = Roster(sites, Bans(sites, None))
    for connected in range(5), range(4), range(5, 200), range(200):
        for node in roster.available(connected.__iter__):
            sites.name(node)  # Each round names the nodes that it has asked.
    assert not roster.identified("train", 1, Replies([], [], [])).disconnected


def test_a_comment_may_have_any_kind_of_space(admin, tmp_path):
    (tmp_path / "banned.txt").write_text("#\u00a0Since May\n#\tAsk Ann\n#7\n", "utf-8")
    assert {*status(admin)["banned"]} == {"#7"}


def test_a_subclass_may_have_its_own_attribute_configs(tmp_path):
    class Noting(APIS["legacy"].ours.Trust):
        def configure_fit(self, server_round, parameters, client_manager):
            asked = super().configure_fit(server_round, parameters, client_manager)
            self._configs.append(len(asked))
            return asked

    for rounds in 1, 2:
        (strategy := Noting(folder=tmp_path))._configs = []
        APIS["legacy"].run(strategy, start(), [*Sites()], rounds)
    assert strategy._configs == [5, 5]


def test_a_state_dict_need_not_work_before_the_first_round(tmp_path):
    class Logging(MESSAGES.flower.FedAvg):
        models = ()

        def aggregate_train(self, server_round, replies):
            arrays, metrics = super().aggregate_train(server_round, replies)
            self.models = [*self.models, *arrays.to_numpy_ndarrays()]
            return arrays, metrics

        def state_dict(self):
            return {"models": np.stack(self.models)}

        def load_state_dict(self, state):
            self.models = [*state["models"]]

    for rounds in 1, 2:
        strategy = MESSAGES.ours.Robust(inner := Logging(), "trust", folder=tmp_path)
        MESSAGES.run(strategy, start(), [*Sites()], rounds)
    assert len(inner.models) == 2
