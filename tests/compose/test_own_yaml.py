"""Keys from a user's file, and text that Hydra's grammar has no place for."""

import shlex
from pathlib import Path

import pytest

from fedro_flwr.commands import run, sweep
from fedro_flwr.compose.app import compose
from fedro_flwr.lab import sweeping
from fedro_flwr.settings import Part

PLAIN = "data: mnist\nstrategy: Krum-NNM\nFhat: 5\nlr: 1e-3\nattack:\n  name: alie\n  z: 1\n"
TYPED = "data=mnist strategy=krum_nnm fhat=5 lr=1e-3 attack=alie attack.z=1"


@pytest.fixture
def ask(command, monkeypatch):
    """The request that a command line comes to, or else its one line of error."""

    def ask(line):
        requests = []
        with monkeypatch.context() as patch:
            patch.setattr(run, "_job", requests.append)
            status, _, error = command(line)
        assert (status, error.count("\n")) == ((0, 0) if requests else (2, 1)), error
        return requests[0] if requests else error

    return ask


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("mine.yaml", "experiment=mine"),
        ("my runs/it's.yml", '"experiment=my runs/it\'s.yml"'),
        ("conf/experiment/mine.yaml", "--config-dir conf experiment=mine"),
        ("mine.yaml", "--config-name mine"),
        ("conf/mine.yaml", "-cd conf -cn mine"),
        ("conf/mine.yaml", "--config-path=conf --config-name=mine.yaml"),
        ("conf/config.yaml", "-cd conf -cn config"),
    ],
)
def test_a_plain_file_is_its_keys_on_the_command_line(ask, file, line):
    write(file, PLAIN)
    assert ask(line).settings == compose(TYPED.split())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "# @package _global_\n" + PLAIN,
        PLAIN.replace(":\n  name: alie\n  z: 1", ": alie\nattack.z: 1"),
        "# @package _global_\ndefaults:\n  - override /data: mnist\n" + PLAIN.split("\n", 1)[1],
    ],
)
def test_other_ways_to_write_it(ask, text):
    write("mine.yaml", text)
    assert ask("experiment=mine").settings == ask("-cn mine").settings == compose(TYPED.split())


@pytest.mark.parametrize("line", ["experiment=mine", "-cn mine"])
def test_the_command_line_wins(ask, line):
    write("mine.yaml", PLAIN.replace("Krum-NNM", "{_target_: tests.release.own.midrange}"))
    given = "attack=ipm strategy=gm fhat=6"
    assert ask(f"{line} {given}").settings == compose(f"data=mnist lr=1e-3 {given}".split())


@pytest.mark.parametrize("line", ["experiment=mine", "-cn mine"])
def test_a_file_may_build_on_one_of_our_experiments(ask, line):
    write("mine.yaml", "experiment: paper\nrounds: 3\nmodel: cnn\n")
    assert ask(line).settings == compose(["experiment=paper", "rounds=3", "model=cnn"])


def test_a_file_may_sweep(command, monkeypatch):
    plans = []
    monkeypatch.setattr(sweeping, "_run", lambda plan, *rest: plans.append(plan))
    swept = "{strategy: 'gm_arc,krum', fhat: '4,5', attack.variance: '1,2'}"
    write("mine.yaml", f"hydra:\n  mode: MULTIRUN\n  sweeper:\n    params: {swept}\n")
    command("experiment=mine fhat=6 attack.variance=3")
    assert [cell.label for cell in plans[0].cells] == ["strategy=gm_arc", "strategy=krum"]
    assert plans[0].out == Path("sweeps/mine")


@pytest.mark.parametrize(
    "line",
    [
        "strategy=tests.release.own.midrange pre=[nnm] strategy.shrink=0.5 model.hidden=2",
        "strategy=trust attack=nan validation_size=5 weight_decay=1e-5 eval_every=3 stack=false",
        "data=quadratic data.G=2 f=0",
    ],
)
def test_a_saved_run_replays(command, ask, line):
    assert command(f"{line} rounds=1 out=saved")[0] == 0
    expected = ask(f"{line} rounds=1").settings
    for replay in ("experiment=saved/config.yaml", "experiment=saved", "--config-dir saved"):
        assert ask(f"{replay} allow_code=true").settings == expected
    assert ask("-cp saved -cn config seed=2 allow_code=true").settings.seed == 2


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("n: 9\nfhat: [3\nf: 1\n", "utf-8", "mine.yaml, line 3: expected ',' or ']'"),
        ("n: 9\n\tf: 1\n", "utf-8", "mine.yaml, line 2: found character"),
        ("n: 9\nn: 8\n", "utf-8", "line 2: found duplicate key n"),
        ("fhta: 3\n", "utf-8", "mine.yaml: unknown key 'fhta'; did you mean 'fhat'"),
        ("- 3\n", "utf-8", "must hold keys and their values"),
        ("fhat=3\n", "utf-8", "unknown key 'fhat=3'"),
        ("out: données\n", "cp1252", "not text in UTF-8"),
        ("format: 1\nsettings:\n  n: 9\n", "utf-8", "cut short"),
        ("#" * 2**20 + "\n", "utf-8", "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_file_gets_one_line(ask, text, encoding, message):
    write("mine.yaml", text, encoding)
    assert message in ask("experiment=mine")


def test_so_does_one_that_hydra_reads_itself(ask):
    write("conf/attack/mine.yaml", "name: alie\n z: 1\n")
    assert "attack/mine.yaml, line 2: mapping values" in ask("-cd conf attack=mine")


@pytest.mark.parametrize(
    "text",
    ["Ann's runs", 'a "b"', "'a", "a,b [1] {2}", "x=y", "a\\'b\\", "${", "é 猫", "007", "~nobody9"],
)
def test_paths_and_notes_may_hold_anything(ask, text):
    request = ask(shlex.join([f"out={text}", f"report.note={text}"]))
    assert (request.out, request.report) == (Path(text), {"note": text})


def test_so_may_an_option_of_a_user_s_part():
    options = compose(
        ["attack=tests.release.own.drift", "attack.speed=Ann's (fast)"]
    ).attack.options
    assert options == {"speed": "Ann's (fast)"}


@pytest.mark.parametrize("line", ["experiment=mine", "-cn mine"])
@pytest.mark.parametrize("header", ["", "# @package _global_\n"])
def test_the_same_choice_keeps_the_file_s_options(ask, line, header):
    write("mine.yaml", header + PLAIN)
    assert ask(f"{line} attack=ALIE strategy=krum_nnm").settings == compose(TYPED.split())
    assert ask(f"{line} attack=ipm").settings.attack == Part("ipm")


def test_in_a_sweep_they_go_to_the_cells_with_that_choice(command, monkeypatch):
    requests = []
    monkeypatch.setattr(sweep, "sweep", lambda valid, invalid: requests.extend(valid))
    write("mine.yaml", "attack: alie\nattack.z: 1\n")
    command("-m experiment=mine attack=ipm,alie")
    assert [each.settings.attack for each in requests] == [Part("ipm"), Part("alie", {"z": 1})]


@pytest.mark.parametrize(
    ("file", "start", "line"),
    [
        ("conf/experiment/mine.yaml", "# @package _global_", "-cd conf experiment=mine"),
        ("conf/mine.yaml", "defaults: [config, _self_]", "-cd conf -cn mine"),
    ],
)
def test_in_a_file_written_for_hydra_a_name_brings_no_defaults(ask, file, start, line):
    write(file, start + "\ndata: {name: mnist}\n")
    s = ask(line).settings
    assert (s.data.name, s.rounds, s.lr) == ("mnist", 60, 0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("attack:", "mine.yaml: attack needs a name"),
        ("attack: off", "mine.yaml: attack needs a name"),
        ("strategy: ''", "mine.yaml: strategy needs a name"),
        ("attack:\n  z: 1\n  name:", "mine.yaml: attack needs a name"),
        ("defaults: [1]", "mine.yaml: a default must be a name"),
        ("defaults: [{override /attack: 1}]", "mine.yaml: a default must be a name"),
        ("attack: {name: alie, 1: 2}", "an option of attack must have a name, not 1"),
        ("experiment: mine", "would build on itself"),
    ],
)
def test_a_slip_that_yaml_allows_gets_one_line(ask, text, message):
    write("mine.yaml", f"n: 9\n{text}\n")
    assert message in ask("experiment=mine")


@pytest.mark.parametrize("line", ["attack=null", "-cd . strategy=null", "experiment=null"])
def test_null_is_no_choice(ask, line):
    assert "'null'" in ask(line)


@pytest.mark.parametrize("line", ["experiment=lab/mine.yaml", "-cn lab/mine.yaml"])
def test_a_file_may_build_on_one_beside_it(ask, line):
    write("lab/e1.yaml", PLAIN)
    write("lab/mine.yaml", "experiment: e1\nfhat: 6\n")
    assert ask(line).settings == compose([*TYPED.split(), "fhat=6"])
    write("lab/mine.yaml", "experiment: e1\nattack: ipm\n")
    assert ask(line).settings.attack == Part("ipm")


def test_a_file_that_one_of_our_experiments_hides_is_named(ask):
    write("paper.yaml", "experiment: paper\nrounds: 3\n")
    assert "say experiment=paper.yaml" in ask("experiment=paper").warnings[0]
    request = ask("experiment=paper.yaml")
    assert (request.settings.rounds, request.warnings) == (3, [])


def test_a_replay_warns_of_edited_code(command, ask, monkeypatch):
    assert command("strategy=tests.release.own.midrange rounds=1 out=saved")[0] == 0
    assert ask("experiment=saved allow_code=true").warnings == []
    monkeypatch.setattr("fedro_flwr.user_code.sources.digest", lambda target: "edited")
    assert "own.midrange has changed" in ask("experiment=saved allow_code=true").warnings[0]
    assert ask("experiment=saved strategy=gm").warnings == []


def test_on_a_replay_pre_takes_the_place_of_the_saved_steps(command, ask):
    assert command("strategy=krum pre=[clip,nnm] strategy.max_norm=1 rounds=1 out=saved")[0] == 0
    assert ask("experiment=saved").settings.strategy == Part("krum_nnm_clip", {"max_norm": 1})
    assert ask("experiment=saved pre=[]").settings.strategy == Part("krum")
    assert ask("experiment=saved pre=[arc]").settings.strategy == Part("krum_arc")
