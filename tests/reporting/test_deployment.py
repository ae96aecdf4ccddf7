"""The report on a strategy's folder."""

import html
import json
import re
import shlex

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


def add(folder, kind, t, time=2e9, **more):
    line = {"format": 4, "kind": kind, "round": t, "time": time, **more}
    with (folder / "ledger.jsonl").open("a") as ledger:
        print(json.dumps(line), file=ledger)


def roll_back(folder, last, to, time=2e9, **more):
    add(folder, "rollback", to, time, last=last, **more)


def commands(page):
    found = re.findall('"command">(.*?) </code>', re.sub("</?span>", "", page))
    return [*map(html.unescape, found)]


def drawn(page, site, kind):
    """The points of one path in a site's chart, from its top left corner to (1000, 1000)."""
    chart = page.partition(f'<figcaption title="{site}">')[2].partition("</figure>")[0]
    outline = re.search(f'<path class="{kind}" d="(.*?)"', chart)[1]
    return [(int(x), int(y)) for x, y in re.findall(r"(\d+),(\d+)", outline)]


def reported(folder, capsys):
    assert main([str(folder)]) == 0
    return " ".join(capsys.readouterr().out.split()), (folder / "report.html").read_text()


def test_the_report_has_the_servers_alerts_and_the_way_back(tmp_path, capsys):
    write(tmp_path, lambda t: {"alert": f"Odd in {t}."} if t in (12, 13) or t > 17 else {})
    save(tmp_path, 1, 6, 10, 16, 20)
    out, page = reported(tmp_path, capsys)
    assert (
        "odd: Since round 18 (round 16 is saved before it): Odd in 18. "
        "- odd: In rounds 12 to 13 (round 10 is saved before it): Odd in 12."
    ) in out
    for command in ("ban odd", "vouch odd", "rollback 16"):
        line = f"python -m fedro_flwr.admin {shlex.quote(str(tmp_path))} {command} --why REASON"
        assert line in out and line in commands(page)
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
    page = reported(tmp_path, capsys)[1]
    assert page.count("<b>loss</b> <span>worst: odd") == page.count('<path class="marked"') == 1
    assert "wild" not in page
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


def test_shares_are_drawn_over_the_rounds_with_what_was_undone(tmp_path, capsys):
    def odd(t):
        return lost("banned") if t == 5 else {"share": 0.5 if t < 3 else 0.05, "fedavg_share": 0.25}

    write(tmp_path, odd, range(1, 5), sites=2)
    roll_back(tmp_path, 4, 3, why="a bad export")
    add(tmp_path, "evaluate", 3, kept=None, nodes=[])
    write(tmp_path, odd, [4], sites=2)
    add(tmp_path, "evaluate", 4, kept=None, nodes=[], undone="the loss rose")
    write(tmp_path, odd, [5], sites=2)
    roll_back(tmp_path, 5, 1, time=3e9)
    write(tmp_path, odd, range(2, 4), sites=2)
    add(tmp_path, "evaluate", 3, kept=None, nodes=[], undone="the loss rose")
    write(tmp_path, odd, range(4, 6), sites=2)
    out, page = reported(tmp_path, capsys)
    assert drawn(page, "odd", "share") == [(0, 0), (250, 0), (500, 900), (750, 900), (1000, 1000)]
    assert [y for _, y in drawn(page, "odd", "fedavg")] == [500] * 4 + [1000]
    assert drawn(page, "odd", "check") == [(500, 1000)]
    assert drawn(page, "odd", "rollback") == [(250, 1000), (750, 1000)]
    assert "odd ++vv_" in out and "(undone) .rcr." in out
    for text in (out, html.unescape(page)):
        assert re.search("Round 3.*By the sites' check: the loss rose", text)
        assert re.search("Round 4.*from round 4 to 3 .* Reason: a bad export", text)
        assert "Rounds 2 to 5" in text


def test_the_fractions_that_survive_trimming_become_parts_of_the_result(tmp_path):
    write(tmp_path, lambda t: {"share": 1.0}, [1], sites=15)
    assert [*read_history(tmp_path).training.share] == pytest.approx([0.05] * 15 + [0.25])


def test_a_long_chart_keeps_one_odd_round_and_the_farthest_site_comes_first(tmp_path, capsys):
    def odd(t):
        return {"share": 0.8 if t == 250 else 0.2, "fedavg_share": 0.1}

    write(tmp_path, odd, range(1, 501), name="zzz", sites=14)
    page = reported(tmp_path, capsys)[1]
    assert re.findall('<figcaption title="(.*?)"', page)[0] == "zzz" and "3 more" in page
    assert len(drawn(page, "zzz", "share")) == 100
    assert [x for x, y in drawn(page, "zzz", "band") if y == 0] == [495]


def test_a_second_rollback_gives_back_rounds_that_the_first_undid(tmp_path, capsys):
    write(tmp_path)
    roll_back(tmp_path, 20, 10)
    roll_back(tmp_path, 10, 18, time=3e9)
    out, _ = reported(tmp_path, capsys)
    assert re.findall(r"Rounds \d+ to \d+:", out) == ["Rounds 19 to 20:"]
    assert "rollback from round 20 to 10" in out and "rollback from round 10 to 18" in out


def test_the_audit_trail_outlasts_a_rollback_and_has_the_latest_first(tmp_path, capsys):
    write(tmp_path)
    add(tmp_path, "vouch", 18, 0, site="odd", user="ana", why="we phoned")
    add(tmp_path, "unvouch", 19, 60, site="odd", user=None, why=None)
    roll_back(tmp_path, 20, 15, 120)  # Older releases recorded no user.
    roll_back(tmp_path, 15, 10, 180, user="bo", why="to be safe")
    add(tmp_path, "ban", 10, 240, site="odd", user="bo", why="wrong units")
    add(tmp_path, "readmit", 10, 300, site="odd", user="ana", why=None)
    out, page = reported(tmp_path, capsys)
    assert "rounds 1 to 10." in out and "damaged" not in out
    assert (
        "Audit trail: - 1970-01-01 00:05 UTC, ana: readmit odd (round 10) "
        "- 1970-01-01 00:04 UTC, bo: ban odd (round 10): wrong units "
        "- 1970-01-01 00:03 UTC, bo: rollback from round 15 to 10: to be safe "
        "- 1970-01-01 00:02 UTC, (not recorded): rollback from round 20 to 15 "
        "- 1970-01-01 00:01 UTC, (edit of a file): unvouch odd (round 19) "
        "- 1970-01-01 00:00 UTC, ana: vouch odd (round 18): we phoned"
    ) in out
    assert page.count("<time>") == 6 and "wrong units" in page


def test_a_disconnected_site_has_its_own_mark(tmp_path, capsys):
    write(tmp_path, lambda t: lost("disconnected") | {"id": None} if t > 17 else {})
    out, page = reported(tmp_path, capsys)
    assert "." * 17 + "ddd" in out and page.count('"disconnected" title') == 3


@pytest.mark.parametrize(
    ("name", "word"), [("St Ann's; $(x)",) * 2, ("--json", "SITE"), ("a\nb", "SITE")]
)
def test_a_sites_name_is_one_word_of_a_command(tmp_path, capsys, name, word):
    write(tmp_path, lambda t: {"alert": "Odd."}, name=name)
    command = commands(reported(tmp_path, capsys)[1])[0]
    assert shlex.split(command)[4:] == ["ban", word, "--why", "REASON"]


def test_names_and_errors_stay_text(tmp_path, capsys):
    name, error = "<script>[bold]x", "\x1b[2J<img src=x>\nPage forged \ud800"
    write(
        tmp_path,
        lambda t: lost("failed", error) | {"alert": error, "metrics": {error: 1}},
        name=name,
    )
    write(tmp_path, lambda t: {"alert": error, "fedavg_share": 0.2}, [21, 22], name=name)
    add(tmp_path, "ban", 22, site=name, user=error, why=error)
    roll_back(tmp_path, 22, 21, user=name, why=error)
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
