"""The report on a strategy's folder."""

import json
import re

import pandas as pd
import pytest

from fedro_flwr.commands.report import main
from fedro_flwr.reporting.deployment import curves, history
from fedro_flwr.reporting.deployment.events import alerts
from fedro_flwr.reporting.deployment.history import read_history

HEALTHY = {"status": "used", "reason": None, "share": 0.2, "norm": 1.0, "agreement": 0.5}


def write(folder, odd=lambda t: {}, rounds=range(1, 21), name="odd", sites=4):
    """A ledger in which one site differs from the healthy by `odd(round)`."""
    with (folder / "ledger.jsonl").open("a") as ledger:
        for t in rounds:
            nodes = [HEALTHY | {"name": f"site {k}", "id": str(k)} for k in range(sites)]
            nodes.append(HEALTHY | {"name": name, "id": "99"} | odd(t))
            entry = {"format": 3, "kind": "train", "round": t, "time": 1e9, "kept": None}
            entry["alerts"] = {name: words} if (words := nodes[-1].pop("alert", None)) else {}
            entry["shadow"] = nodes[-1].pop("shadow", None)
            print(json.dumps(entry | {"nodes": nodes}), file=ledger)


def lost(status, reason=None):
    return {"status": status, "reason": reason, "share": None, "norm": None, "agreement": None}


def save(folder, *rounds):
    (folder / "rounds").mkdir()
    for t in rounds:
        (folder / f"rounds/{t}.safetensors").touch()


def roll_back(folder, last, to, time=2e9):
    line = {"format": 3, "kind": "rollback", "round": to, "last": last, "time": time}
    with (folder / "ledger.jsonl").open("a") as ledger:
        print(json.dumps(line), file=ledger)


def reported(folder, capsys):
    assert main([str(folder)]) == 0
    return " ".join(capsys.readouterr().out.split()), (folder / "report.html").read_text()


def test_the_report_has_the_servers_alerts_and_the_way_back(tmp_path, capsys):
    write(tmp_path, lambda t: {"alert": f"Odd in {t}."} if t in (12, 13) or t > 17 else {})
    save(tmp_path, 1, 6, 10, 16, 20)
    out, page = reported(tmp_path, capsys)
    assert "odd: Since round 18: Odd in 18. - odd: In rounds 12 to 13: Odd in 12." in out
    assert "began in round 12. The last saved round before it is 10, and 6 is safer" in out
    assert "began in round 18. The last saved round before it is 16, and 10 is safer" in out
    assert re.findall("<dt>(.*)</dt>", page) == ["odd"]
    assert (page.count('title="round '), page.count('"alert" title')) == (5 * 20, 5)


def test_the_report_has_no_judgement_of_its_own(tmp_path, capsys):
    write(tmp_path, lambda t: {"norm": 1e308, "agreement": -1.0})
    out, page = reported(tmp_path, capsys)
    assert "No site has had an alert" in out and "<dt>" not in page


def test_undone_rounds_are_named_and_left_out(tmp_path, capsys):
    write(tmp_path, lambda t: {"alert": "Odd."} if t > 15 else {})
    for _ in range(2):  # as after a restart
        roll_back(tmp_path, 20, 10)
    out, _ = reported(tmp_path, capsys)
    assert "rounds 1 to 10" in out and "No site has had an alert" in out
    assert re.findall("Rolled back from round 20 to 10 .*? had alerts for odd", out)
    assert out.count("Rolled back") == 1
    roll_back(tmp_path, 10, 18, time=3e9)
    assert read_history(tmp_path).rounds[-1].round == 18
    write(tmp_path, rounds=[19, 20, 21])
    assert [entry.round for entry in read_history(tmp_path).rounds] == [*range(1, 22)]


def test_shadow_mode_is_summed_up(tmp_path, capsys):
    write(tmp_path, lambda t: {"shadow": {"turned_down": ["odd"] * (t > 5), "distance": t / 10}})
    out, _ = reported(tmp_path, capsys)
    assert "20 rounds of shadow mode" in out and "turned down odd in 15 rounds" in out
    assert "by 1.1 of FedAvg's step in a typical round, and by 2 at most" in out


def test_the_sites_metrics_are_drawn_with_the_worst_marked(tmp_path, capsys):
    write(tmp_path, lambda t: {"metrics": {"loss": 1 / t, "text": "x", "wild": 1e308, "no": None}})
    assert reported(tmp_path, capsys)[1].count("<img") == 1
    table = pd.DataFrame({"a": [9, 1, 1], "b": [2, 2, None], "c": [0, 7, 7]})
    found = [curves.worst(key, table) for key in ("train_loss", "Accuracy", "seconds")]
    assert found == [("worst", "c"), ("worst", "a"), ("farthest", "c")]


def test_a_vote_that_swings_is_shown_as_the_mean_of_the_last_ten(tmp_path, capsys):
    write(tmp_path, lambda t: {"trust": 0.98}, range(1, 11))
    write(tmp_path, lambda t: {"trust": 0.1 if t % 5 else 0.9}, range(11, 21))
    write(tmp_path, lambda t: lost("silent"), [21])
    assert main([str(tmp_path)]) == 0
    out = capsys.readouterr().out
    assert re.search(r"^odd .* 0\.26 +\.{20}s$", out, re.MULTILINE)
    assert "votes are means of a site's last 10" in " ".join(out.split())


def test_each_sites_share_stands_beside_fedavgs(tmp_path, capsys):
    write(tmp_path, lambda t: {"share": 0.5 if t <= 10 else 0.125, "fedavg_share": 0.75})
    assert main([str(tmp_path)]) == 0
    assert re.search(r"^odd .* 0\.125 +0\.75 +\.{20}$", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize(("kind", "t"), [("evaluate", 20), ("train", 21)])
def test_a_round_that_did_not_stand_is_named(tmp_path, capsys, kind, t):
    write(tmp_path)
    line = {"format": 4, "kind": kind, "round": t, "time": 1e9, "kept": None, "nodes": []}
    with (tmp_path / "ledger.jsonl").open("a") as ledger:
        print(json.dumps(line | {"undone": "the loss rose"}), file=ledger)
    assert "1 round undone, last round 20: the loss rose." in reported(tmp_path, capsys)[0]


def test_names_and_errors_stay_text(tmp_path, capsys):
    name, error = "<script>[bold]x", "\x1b[2J<img src=x>\nPage forged \ud800"
    write(
        tmp_path,
        lambda t: lost("failed", error) | {"alert": error, "metrics": {error: 1}},
        name=name,
    )
    assert main([str(tmp_path)]) == 0
    out, page = capsys.readouterr().out, (tmp_path / "report.html").read_text()
    assert f"- {name}: " in out
    assert "\x1b" not in out and "\nPage forged" not in out
    assert "<script>" not in page and "<img src=x" not in page and "&lt;img src=x&gt;" in page


def test_rounds_that_were_played_again_count_once(tmp_path):
    write(tmp_path, lambda t: {"alert": "Odd."})
    write(tmp_path, rounds=range(1, 13))
    assert [entry.round for entry in read_history(tmp_path).rounds] == [*range(1, 13)]
    assert not alerts(read_history(tmp_path))


@pytest.mark.parametrize("line", ["{", "[]", '{"format": 1}', '{"format": 1, "nodes": 3}'])
def test_a_damaged_line_is_named_and_the_rest_is_read(tmp_path, line):
    write(tmp_path, rounds=[1])
    with (tmp_path / "ledger.jsonl").open("a") as ledger:
        print(line, file=ledger)
    write(tmp_path, rounds=[2])
    found = read_history(tmp_path)
    assert len(found.rounds) == 2
    assert "line 2 of" in found.problems[0]


def test_a_large_deployment_is_cut_down_and_says_so(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(history, "MOST_RECORDS", 41 * 200)
    write(tmp_path, lambda t: {"alert": "Odd."}, range(1, 301), name="zzz", sites=40)
    assert main([str(tmp_path)]) == 0
    out = capsys.readouterr().out
    assert re.search(r"^zzz .* !{40}$", out, re.MULTILINE)
    for note in ("before 101 are left out", "gravest of 5 rounds", "first 30 of 41 sites"):
        assert note in out


@pytest.mark.parametrize(
    ("words", "message"), [([], "no round of training yet"), (["rows=f"], "has no options")]
)
def test_what_cannot_be_reported(tmp_path, capsys, words, message):
    (tmp_path / "banned.txt").touch()
    assert main([str(tmp_path), *words]) == 2
    assert message in capsys.readouterr().err
