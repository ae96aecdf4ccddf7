import math
import subprocess
import sys

import pytest

from fedro_flwr.commands.advise import main
from fedro_flwr.errors import UsageError
from fedro_flwr.reporting.advice_figure import advice_figure
from fedro_flwr.theory import advise


def printed(capsys, words):
    assert main(words.split()) == 0
    return capsys.readouterr().out


def rows(text):
    return {int(w[0]): w[1:] for w in map(str.split, text.splitlines()) if w and w[0].isdigit()}


def test_recommends_the_largest_f_and_the_least_proven_kappa():
    assert advise(n=100, f=range(5, 11)).code == 'FedRo("cwtm", fhat=10)'
    assert advise(n=100, f=45).rule == "krum"  # 33, against 149 for CWTM and 121 for the medians
    assert advise(n=100, f=10, rules=["Krum-NNM", "mean", "caf"]).rule == "krum_nnm"


def test_floors_are_relative_to_the_exact_estimate():
    advice = advise(n=16, f=range(5))
    assert [advice.relative_floor(fhat) for fhat in (3, 4, 6, 7)] == [math.inf, 1, 2, 2.8]
    assert [advice.relative_floor(fhat, f=0) for fhat in (0, 1)] == [1, math.inf]


def test_a_sample_that_is_too_small_is_replaced():
    advice = advise(n=100, f=20, sample=10, rounds=500)
    assert (advice.sampling.works, advice.n, advice.fhat) == (False, 27, 13)
    assert advise(n=100, f=20, sample=27, rounds=500).sampling.works


@pytest.mark.parametrize(("n", "sample"), [(100, 29), (30, 20), (21, 21)])
def test_the_line_of_code_runs_and_draws_that_sample(n, sample):
    from fedro_flwr.strategies import FedRo

    strategy = eval(advise(n=n, f=5, sample=sample, rounds=50).code, {"FedRo": FedRo})
    assert strategy.num_fit_clients(n) == (sample, n)


@pytest.mark.parametrize("options", [{"f": []}, {"f": 1.5}, {"f": 1, "rules": [min]}])
def test_bad_arguments(options):
    with pytest.raises(UsageError):
        advise(n=16, **options)


def test_the_table(capsys):
    text = printed(capsys, "n=16 f=4 rules=krum,krum_nnm,gm,mean")
    table = {fhat: " ".join(cells) for fhat, cells in rows(text).items()}
    assert table[2] == "no - - unsafe unsafe"
    assert table[3] == "no - - unknown unsafe"
    assert table[4] == "yes 0.5 1× 0.5 to 9 0.5 to 26.7 <-"
    assert table[5] == "yes 0.714 1.43× 0.714 to 10.3 0.714 to 43.6"
    assert "gm takes no fhat: safe, κ 1.4 to 9" in text
    assert "mean takes no fhat: unsafe" in text
    assert text.endswith('strategy = FedRo("krum", fhat=4)\n')


@pytest.mark.parametrize("f", ["0..4", "0-4", "0:4"])
def test_a_range_of_f(capsys, f):
    assert rows(printed(capsys, f"n=16 f={f}"))[2][:5] == ["f", "≤", "2", "0.143", "∞"]


def test_a_long_table_is_thinned_but_keeps_the_advice(capsys):
    table = rows(printed(capsys, "n=1000000 f=1234"))
    assert len(table) < 60
    assert table[1234][-1] == "<-"


def test_sampling_is_explained(capsys):
    enough = " ".join(printed(capsys, "n=100 f=10 sample=20 rounds=500 confidence=0.99").split())
    assert "with probability at least 0.99 is 8." in enough
    too_few = " ".join(printed(capsys, "n=100 f=20 sample=10 rounds=500").split())
    assert "The smallest sample that works is 27, with fhat=13." in too_few


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("n=16", "give f"),
        ("n=16 f=8", "f can be 0 to 7"),
        ("n=16 f=1..99999999999", "f can be 0 to 7"),
        ("n=16 f=-1", "at least 0"),
        ("n=16 f=4..2", "empty"),
        ("n=many f=1", "n must be a whole number"),
        ("n=16 f=1 f=2", "twice"),
        ("16 4", "expected key=value"),
        ("n=16 f=1 smaple=5", "did you mean 'sample'"),
        ("n=16 f=1 fhat=2", "what this command chooses"),
        ("n=16 f=1 sample=5", "sample needs rounds"),
        ("n=16 f=1 rounds=5", "only with sample"),
        ("n=16 f=1 sample=17 rounds=5", "sample can be 1 to n=16"),
        ("n=16 f=1 sample=5 rounds=5 confidence=99", "at most 1"),
        ("n=16 f=1 rules=krun", "did you mean 'krum'"),
        ("n=16 f=1 rules=mean", "proves none of mean"),
        ("n=16 f=1 plot=advice.txt", ".png, .svg or .pdf"),
    ],
)
def test_errors_take_one_line(capsys, words, message):
    assert main(words.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_the_plot(capsys, tmp_path):
    printed(capsys, f"n=1 f=0 plot={tmp_path}/new/advice.png")
    assert (tmp_path / "new/advice.png").read_bytes().startswith(b"\x89PNG")
    floors = advice_figure(advise(n=16, f=4)).axes[1].lines[0]
    assert floors.get_xydata().tolist() == [[4, 4 / 8], [5, 5 / 7], [6, 6 / 6], [7, 7 / 5]]


def test_the_command_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "fedro_flwr.advise", "n=100", "f=10"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"torch", "ray", "hydra", "flwr", "matplotlib"}
    assert len(rows(done.stdout)) == 51  # the setting, and every fhat
