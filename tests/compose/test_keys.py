import re
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import yaml

from fedro_flwr import conf
from fedro_flwr.aggregators.registry import RULES
from fedro_flwr.attacks.registry import ATTACKS
from fedro_flwr.compose.app import compose, request_of, requests_of
from fedro_flwr.compose.arguments import translate
from fedro_flwr.compose.groups import GROUPS, KEYS, built_in
from fedro_flwr.data.images.catalogue import DATA
from fedro_flwr.errors import UsageError
from fedro_flwr.models.builtin import MODELS
from fedro_flwr.settings import Execution, Part, Resources, Settings
from fedro_flwr.settings.keys import keys, read
from fedro_flwr.store.identity import cell_name


def name(line):
    return cell_name(compose(line.split()).identity())


def test_the_command_has_the_declared_keys_and_defaults():
    assert replace(compose(), idle=frozenset()) == Settings(weights="equal")
    names = {field.name for field in (*fields(Settings), *fields(Execution))}
    assert names - set(KEYS) == {"execution", "data_root", "idle", "code"}


@pytest.mark.parametrize(
    ("group", "names"),
    [("strategy", RULES), ("attack", ATTACKS), ("model", MODELS), ("data", DATA)],
)
def test_everything_built_in_is_a_choice(group, names):
    assert {*names} <= {*built_in(group)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("n=4 fhat=2", "fhat can be 0 to 1"),
        ("fhat=-1", "at least 0"),
        ("fhat=2.5", "whole number"),
        ("f=8", "f can be 0 to 7"),
        ("alpha=0", "alpha must be a number, at least 1e-30, not 0"),
        ("sample=20", "sample must be 1 to n=16"),
        ("sample=8", "fhat can be 0 to 3"),
        ("strategy=bulyan", "needs at least 19 clients"),
        ("strategy=krumm", "did you mean 'krum'"),
        ("attack=gausian", "did you mean 'gaussian'"),
        ("fhta=3", "did you mean 'fhat'"),
        ("+roundz=3", "did you mean 'rounds'"),
        ("data.rot=x", "did you mean 'data.root'"),
        ("model.hiden=3", "did you mean 'model.hidden'"),
        ("resources.gpu=1", "did you mean 'resources.gpus'"),
        ("attack=alie attack.zz=1", "did you mean 'z'"),
        ("attack.variance=-1", "variance must be"),
        ("pre=[nmn]", "unknown step"),
        ("schedule=linear", "must be constant, paper, warmup, cosine, restarts, theorem5 or"),
        ("device=tpu", "auto, cpu, cuda"),
        ("data=mnist data.root=/no/such", "does not exist"),
        ("data=folder", "needs data.root"),
        ("model._target_=no.such", "cannot import"),
        ("data=quadratic strategy=trust", "no validation set.*add validation_size=0"),
        ("fhat=auto", "cwtm needs a number for fhat; strategy=trust does without"),
        ("strategy=fltrust validation_size=0", "fltrust needs examples on the server"),
        ("data=quadratic schedule=theorem5 fhat=2", "needs a finite bound"),
        ("report.rows=alpah", "did you mean 'alpha'"),
        ("report.rowz=f", "did you mean 'report.rows'"),
        ("resources=2", "a group of keys"),
        ("data.augment=no", "true or false"),
        ("n=1000000000 data=quadratic", "at most 1,000,000"),
        ("n=20000 data=quadratic", "at most 10,000 clients.*set sample="),
        ("local_steps=1000000000", "at most 100,000"),
        ("rounds=1000000000", "at most 1,000,000"),
        ("lr=1e39", r"at most 1e\+30"),
        ("weight_decay=1e39", r"at most 1e\+30"),
        ("lr=nan", "lr must be a number"),
        ("rounds=true", "rounds must be a whole number"),
        ("strategy=centered_clipping strategy.iterations=1000000000", "at most 10,000"),
        ("strategy=fedro_flwr.strategies.Krum", "Krum is a Flower strategy"),
        ("attack._target_=alie", "attack= takes both"),
        ("experiment=nowhere", "unknown experiment"),
        ("fhat=1,2", "add -m"),
        ("fhat=[", "cannot read the command line"),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_way_out(line, message):
    with pytest.raises(UsageError, match=message) as caught:
        compose(line.split())
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("strategy=Krum-NNM FHAT=5", "strategy=krum pre=[nnm] fhat=5"),
        ("strategy=cwtm_nnm_arc", "pre=[arc,nnm]"),
        ("alpha=1.0 sample=16 attack.variance=5 model.hidden=64", ""),
        ("engine=ray device=cpu stack=false eval_every=7 resources.max-cpus=2 out=x", ""),
        ("data=mnist data.root=.", "data=mnist"),
        ("f=0 attack=nan attack_start=5", "f=0"),
        ("strategy=trust fhat=2 weights=declared", "strategy=trust fhat=AUTO"),
        ("weights=equal", "weights=auto"),
        ("partition=iid alpha=0.1", "partition=iid alpha=10"),
        ("data=quadratic alpha=3 model=cnn partition=iid batch_size=2", "data=quadratic"),
        ("schedule=theorem5 lr=0.3", "schedule=theorem5"),
        ("missing=honest", ""),
        ("attack=tests.release.own.drift", "attack._target_=tests.release.own.drift"),
    ],
)
def test_one_experiment_has_one_name(a, b):
    assert name(a) == name(b)


def test_other_science_has_another_name():
    lines = ["", "lr=0.3", "rounds=61", "attack.variance=1", "model.hidden=8", "momentum=0.9"]
    lines += ["attack=silent", "attack=silent missing=byzantine", "alpha=2", "partition=iid"]
    assert len({name(line) for line in lines}) == len(lines)


def test_a_users_images_are_known_by_their_contents_not_their_place(tmp_path):
    for place, size in (("a", 1), ("b", 1), ("c", 2)):
        (tmp_path / place).mkdir()
        (tmp_path / place / "1.png").write_bytes(bytes(size))
    (tmp_path / "b/notes.txt").write_text("no image")
    with pytest.raises(UsageError, match="would become a class"):
        name(f"data=folder data.root={tmp_path} out={tmp_path}/runs")
    a, b, c = (name(f"data=folder data.root={tmp_path / place}") for place in "abc")
    assert a == b != c


def test_a_path_may_hold_anything(tmp_path):
    (root := tmp_path / "My Données (1), é").mkdir()
    assert compose(["data=mnist", f"data.root={root}"]).execution.data_root == root


@pytest.mark.parametrize(
    ("alpha", "rounds", "steps"), [(0.1, 800, 49), (1, 400, 98), (10, 400, 98)]
)
def test_the_papers_experiment(alpha, rounds, steps):
    s = compose(["experiment=paper", f"alpha={alpha}"])
    assert (s.rounds, s.local_steps, s.batch_size, s.weight_decay) == (rounds, steps, 64, 5e-4)
    assert (s.n, s.schedule) == (16, "paper")
    assert [s.data, s.model, s.strategy, s.attack] == [
        *map(Part, ["cifar10", "resnet20", "cwtm", "gaussian"])
    ]


def test_data_brings_defaults_and_any_key_can_be_overridden():
    assert compose(["data=cifar10"]).model == Part("cnn")
    s = compose(["experiment=paper", "rounds=3", "model=cnn", "data=mnist"])
    assert (s.rounds, s.model.name, s.data.name) == (3, "cnn", "mnist")


@pytest.mark.parametrize(
    "file", sorted(Path(conf.__file__).parent.glob("experiment/*.yaml")), ids=lambda f: f.stem
)
def test_a_named_experiment_sweeps_only_what_exists(file):
    compose([f"experiment={file.stem}", "hydra.mode=RUN"])
    swept = yaml.safe_load(file.read_text()).get("hydra", {}).get("sweeper", {}).get("params", {})
    assert swept.keys() <= {*KEYS, "data.G", "data.w0"}
    for group in swept.keys() & set(GROUPS):
        for choice in swept[group].replace('"', "").split(","):
            assert choice in built_in(group)


@pytest.mark.parametrize("section", [Settings, Execution, Resources])
def test_each_limit_that_the_help_states_is_enforced(section):
    beyond = {"at least": -1, "above": 0, "at most": 1, "below": 0}
    pattern = rf"({'|'.join(beyond)}) ([\d,]*\d(?:e[+-]\d+)?)"
    found = [(k, *m) for k, key in keys(section).items() for m in re.findall(pattern, key.values)]
    assert found
    for name, relation, text in found:
        limit, whole = float(text.replace(",", "")), "whole" in keys(section)[name].values
        value = int(limit) + beyond[relation] if whole else limit + beyond[relation] * (limit or 1)
        with pytest.raises(UsageError, match=f"{name} must be .*{relation}"):
            read(section, {name: value})


def test_the_flag_of_a_sweep_may_stand_among_the_keys():
    assert translate(["f=1", "-m", "fhat=1,2"]) == ["-m", "f=1", "fhat=1,2"]


@pytest.mark.parametrize("text", ["${f}", "a\\${", "null", "1e3", "it's [a], b", "\\\\${x} \\"])
def test_a_keywords_text_arrives_as_it_is(text):
    keywords = {"attack": "tests.release.own.drift", "attack.speed": text, "out": text}
    request = request_of([], keywords)
    assert (request.settings.attack.options, request.out) == ({"speed": text}, Path(text))


@pytest.mark.parametrize("value", [2.0, 1e-9, True, None, [1, ["a,b"]], {"a b": {1: "${f}"}}, {}])
def test_a_keywords_value_keeps_its_type(value):
    keywords = {"attack": "tests.release.own.drift", "attack.speed": value}
    swept = keywords | {"attack.speed": [value, 7]}
    for request in (request_of([], keywords), requests_of([], swept)[0][0]):
        assert repr(request.settings.attack.options["speed"]) == repr(value)


@pytest.mark.parametrize("value", [{"1": 2}, {"null": 2}, {"a:b": 2}, [object()]])
def test_a_keyword_that_hydra_would_misread_is_refused(value):
    with pytest.raises(UsageError, match=r"attack\.speed cannot .*functools\.partial"):
        request_of([], {"attack": "tests.release.own.drift", "attack.speed": value})


def test_an_interpolation_sees_the_keywords_of_its_own_cell():
    requests, _ = requests_of(["fhat=${f}"], {"f": [1, 2]})
    assert [each.settings.fhat for each in requests] == [1, 2]
    case = "hydra.sweeper.cases=['attack_start=${fedro_last:3,${rounds}}']"
    assert requests_of([case], {"rounds": 10})[0][0].settings.attack_start == 8


def test_keywords_win_over_an_experiments_grid_but_not_over_its_baselines():
    keywords = {"strategy": "cwtm", "attack": "ipm", "F": [1, 2], "seed": np.int64(7), "n": 9}
    requests, invalid = requests_of(["experiment=gauntlet", "hydra.sweeper.cases=null"], keywords)
    cells = {(s.strategy.name, s.n, s.f, s.fhat, s.seed) for s in (r.settings for r in requests)}
    assert not invalid
    assert cells >= {("cwtm", 9, 1, 1, 7), ("cwtm", 9, 2, 2, 7), ("mean", 1, 0, 0, 7)}
    assert len(cells) == 5


def test_a_sweep_keeps_the_whole_lists_of_its_report():
    words = ["fhat=1,2", "report.rows=f,fhat", "report.names=cwtm:A,mean:B"]
    requests, _ = requests_of(words, {})
    assert [each.report for each in requests] == [{"rows": "f,fhat", "names": "cwtm:A,mean:B"}] * 2


def test_fhat_is_held_against_the_sample_and_only_where_the_rule_uses_it():
    def warnings(line):
        return " ".join(request_of(line.split(), {}).warnings)

    assert warnings("n=100 f=20 sample=20 fhat=9") == ""
    assert "the chance is 100% that a round" in warnings("n=100 f=20 sample=20 fhat=4")
    assert [compose([f"strategy={rule}", "sample=8"]).fhat for rule in ("mean", "gm")] == [3, 3]
    assert warnings("server_momentum=0.5") == "server_momentum has no effect on this run"
