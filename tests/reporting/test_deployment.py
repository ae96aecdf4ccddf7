"""The report on a strategy's folder."""

import json
import re
from itertools import product

import pytest

from benchmarks import detection
from fedro_flwr.commands.report import main
from fedro_flwr.reporting.deployment import history
from fedro_flwr.reporting.deployment.evidence import suspects
from fedro_flwr.reporting.deployment.history import read_history

HEALTHY = {"status": "used", "reason": None, "share": 0.2, "norm": 1.0, "agreement": 0.5}


def write(folder, odd=lambda t: {}, rounds=range(1, 21), name="odd", sites=4):
    """A ledger in which one site differs from the healthy by `odd(round)`."""
    with (folder / "ledger.jsonl").open("a") as ledger:
        for t in rounds:
            nodes = [HEALTHY | {"name": f"site {k}", "id": str(k)} for k in range(sites)]
            nodes.append(HEALTHY | {"name": name, "id": "99"} | odd(t))
            entry = {"format": 1, "kind": "train", "round": t, "time": 1e9, "kept": None}
            print(json.dumps(entry | {"nodes": nodes}), file=ledger)


def lost(status, reason=None):
    return {"status": status, "reason": reason, "share": None, "norm": None, "agreement": None}


def test_the_broken_site_of_a_real_training_comes_first_and_a_clean_run_flags_nobody():
    runs = [
        detection.flagged(fault, 0.5, seed) for seed, fault in product([0, 1], detection.FAULTS)
    ]
    assert sum(flagged[:1] == ["site 7"] for flagged in runs) >= 0.9 * len(runs)
    assert not any(detection.flagged(None, 0.5, seed) for seed in (0, 1))


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (lambda t: {"norm": 10.0}, "10 times as long as a typical one in 20 of its 20 rounds"),
        (lambda t: {"norm": 10.0} if t > 17 else {}, "3 of its 20 rounds, from round 18 to 20"),
        (lambda t: {"norm": 1e308} if t == 5 else {}, "1 of its 20 rounds, in round 5"),
        (lambda t: {"norm": 0.0, "agreement": None}, "sent the model back unchanged"),
        (lambda t: {"norm": 0.01}, "only 0.01 times"),
        (lambda t: {"agreement": -0.3}, "agreement is -0.30, and a typical site's is 0.50"),
        (lambda t: lost("rejected", "NaN") if t == 2 else {}, "in round 2. The last reason: NaN"),
        (lambda t: lost("failed", "OOM") if t % 2 else {}, "10 of its 20 rounds of training"),
        (lambda t: lost("silent") if t == 7 else {}, None),
        (lambda t: {"norm": 5.0} if t == 7 else {}, None),
        (lambda t: lost("banned"), None),
    ],
)
def test_the_evidence_is_put_in_words(tmp_path, capsys, odd, words):
    write(tmp_path, odd)
    assert main([str(tmp_path)]) == 0
    out, page = capsys.readouterr().out, (tmp_path / "report.html").read_text()
    assert (words or "No site stands out") in out
    assert re.findall("<dt>(.*)</dt>", page) == ["odd"] * bool(words)
    assert page.count('title="round ') == 5 * 20


def test_a_vote_that_swings_is_shown_as_the_mean_of_the_last_ten(tmp_path, capsys):
    write(tmp_path, lambda t: {"trust": 0.98}, range(1, 11))
    write(tmp_path, lambda t: {"trust": 0.1 if t % 5 else 0.9}, range(11, 21))
    write(tmp_path, lambda t: lost("silent"), [21])
    assert main([str(tmp_path)]) == 0
    out = capsys.readouterr().out
    assert re.search(r"^odd .* 0\.26 +\.{20}s$", out, re.MULTILINE)
    assert "last 10 votes" in out


def test_names_and_errors_stay_text(tmp_path, capsys):
    name, error = "<script>[bold]x", "\x1b[2J<img src=x>\nPage forged \ud800"
    write(tmp_path, lambda t: lost("failed", error), name=name)
    assert main([str(tmp_path)]) == 0
    out, page = capsys.readouterr().out, (tmp_path / "report.html").read_text()
    assert f"- {name}: " in out
    assert "\x1b" not in out and "\nPage forged" not in out
    assert "<script>" not in page and "<img" not in page and "&lt;img src=x&gt;" in page


def test_rounds_that_were_played_again_count_once(tmp_path):
    write(tmp_path, lambda t: {"norm": 10.0})
    write(tmp_path, rounds=range(1, 13))
    assert [entry.round for entry in read_history(tmp_path).rounds] == [*range(1, 13)]
    assert not suspects(read_history(tmp_path))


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
    write(tmp_path, lambda t: {"norm": 0.0}, range(1, 301), name="zzz", sites=40)
    assert main([str(tmp_path)]) == 0
    out = capsys.readouterr().out
    assert re.search(r"^zzz .* v{40}$", out, re.MULTILINE)
    for note in ("before 101 are left out", "gravest of 5 rounds", "first 30 of 41 sites"):
        assert note in out


@pytest.mark.parametrize(
    ("words", "message"), [([], "no round of training yet"), (["rows=f"], "has no options")]
)
def test_what_cannot_be_reported(tmp_path, capsys, words, message):
    (tmp_path / "banned.txt").touch()
    assert main([str(tmp_path), *words]) == 2
    assert message in capsys.readouterr().err
