"""A stored model answers raw rows as it answered its test rows, in the user's labels and units."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.metrics import log_loss, r2_score, roc_auc_score
from torch import nn

from fedro_flwr import lab
from fedro_flwr.commands import predict
from fedro_flwr.compose.app import compose
from fedro_flwr.data.arrays import read_arrays
from fedro_flwr.data.options import ArrayOptions
from fedro_flwr.errors import UsageError
from tests.data.tables import patients, read

FRAME = patients().assign(Ward=lambda x: np.resize(["007", "012", "100", None], len(x)))
HOSPITALS = ["data.label=outcome", "data.client=site", "rounds=15", "lr=0.1"]
QUICK = {"n": 2, "f": 0, "fhat": 0, "rounds": 10, "lr": 0.1, "partition": "iid"}
RNG = np.random.default_rng(0)
BRIGHT = np.arange(60) % 2
IMAGES = (RNG.integers(150, size=(60, 8, 8, 3)) + 100 * BRIGHT[:, None, None, None]).astype("u1")


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its table is gone."""
    FRAME.to_csv(file := (home := tmp_path_factory.mktemp("run")) / "t.csv", index=False)
    lab.run("data=table", f"data.root={file}", *HOSPITALS, out=home / "run")
    file.unlink()
    return home / "run"


@pytest.fixture(scope="module")
def result(folder):
    return lab.load_run(folder)


def printed(capsys, *words):
    capsys.readouterr()
    assert predict.main([*map(str, words)]) == 0
    return pd.read_csv(StringIO(capsys.readouterr().out))


def test_the_test_rows_get_the_scores_that_the_run_reported(result):
    rows = FRAME[read(FRAME, client="Site").test]
    chances = result.predict_proba(rows)
    assert (result.predict(rows) == rows.Outcome).mean() == result.accuracy > 0.8
    assert ([*chances], [*chances.index]) == (["ill", "well"], [*rows.index])
    assert log_loss(rows.Outcome, chances) == pytest.approx(result.metrics["loss"], rel=1e-5)
    assert roc_auc_score(rows.Outcome, chances.well) == pytest.approx(result.metrics["auroc"])
    own = rows.Site == "Graz"
    by_name = dict(zip(result.metrics["clients"], result.metrics["client_auroc"], strict=True))
    assert roc_auc_score(rows.Outcome[own], chances.well[own]) == pytest.approx(by_name["Graz"])


@pytest.mark.parametrize("seed", [0, 19, 27, 38])
def test_the_auroc_of_many_classes_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(3, size=(300, 2)).astype(float), rng.integers(4, size=300)  # with ties
    found = lab.run(data=((x, y), (x, y)), **QUICK)
    expected = roc_auc_score(y, found.predict_proba(x), multi_class="ovr")
    assert found.metrics["auroc"] == pytest.approx(expected)


def test_rows_may_come_in_any_form(result):
    expected = result.predict_proba(FRAME).to_numpy()
    bare = FRAME.drop(columns=["Outcome", "Site"]).iloc[:, ::-1].rename(columns=str.upper)
    bare.to_csv("european.csv", sep=";", decimal=",", date_format="%d.%m.%Y", encoding="utf-16")
    bare.to_excel("book.xlsx", index=False)
    bare.to_csv("plain.csv")
    loose = FRAME.assign(Smoker=FRAME.Smoker.str.upper() + ".", Dose=FRAME.Dose.fillna(-999))
    forms = bare, loose, "european.csv", Path("book.xlsx"), pd.read_csv("plain.csv")
    for rows in (*forms, FRAME.to_dict("list"), FRAME.to_dict("records")):
        assert_allclose(result.predict_proba(rows), expected, atol=1e-6)
    for k in range(5):  # a row's answer does not depend on the others
        for row in (FRAME.iloc[k], FRAME.iloc[k].to_dict()):
            assert_allclose(result.predict_proba(row), expected[[k]], atol=1e-6)


def test_an_unseen_category_is_a_gap_and_is_named(result, capsys):
    unseen, gap = (result.predict_proba(FRAME.assign(Ward=ward)) for ward in ("999", None))
    assert unseen.equals(gap)
    assert not unseen.equals(result.predict_proba(FRAME.assign(Ward="007")))
    assert "row 1: '999' in column 'Ward' is no value that the model" in capsys.readouterr().err


def test_a_missing_column_and_a_word_among_numbers_are_errors(result):
    with pytest.raises(UsageError, match="the rows lack the columns 'Age', 'Smoker'"):
        result.predict(FRAME.drop(columns=["Age", "Smoker"]))
    with pytest.raises(UsageError, match="no row to predict for"):
        result.predict(FRAME[:0])
    with pytest.raises(UsageError, match="lack the columns"):
        result.predict(np.zeros((3, 6)))
    with pytest.raises(UsageError, match="'<1' in column 'Dose' is no number"):
        result.predict(rows := FRAME[:1].assign(Dose="<1"))
    settled = result.predict_proba(rows, 'data.missing=["<1"]')
    assert settled.equals(result.predict_proba(rows.assign(Dose=None)))


def test_one_rows_date_and_number_are_read_as_the_training_tables_were():
    FRAME.to_csv("t.csv", index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    found = lab.run("data=table", "data.root=t.csv", *HOSPITALS)
    row = FRAME.iloc[0].to_dict() | {"Seen": pd.Timestamp("2021-02-11"), "Dose": 1.25}
    typed = row | {"Seen": "11/02/2021", "Dose": "1,250"}
    assert found.predict_proba(typed).equals(found.predict_proba(row))


def test_new_rows_that_contradict_the_training_table_are_asked_about():
    FRAME.to_csv("t.csv", index=False, date_format="%d/%m/%Y")
    found = lab.run("data=table", "data.root=t.csv", "data.missing=[dose:0]", *HOSPITALS)
    with pytest.raises(UsageError, match="'01/11/2021' in column 'Seen' has its day first or"):
        found.predict(FRAME[:2].assign(Seen=["01/11/2021", "12/25/2021"]))
    with pytest.raises(UsageError, match="1,004 could have decimals or thousands"):
        found.predict(FRAME[:1].assign(Dose="1,004"))
    zero = found.predict_proba(FRAME.assign(Dose=0), "data.missing=[pending]")
    assert zero.equals(found.predict_proba(FRAME.assign(Dose=None)))


def test_arrays_from_a_dataframe_go_by_its_names():
    found = lab.run(data={"x": FRAME[["Age", "Cost"]], "y": FRAME.Outcome}, **QUICK)
    assert found.predict_proba(FRAME[["Cost", "Age"]]).equals(found.predict_proba(FRAME))


def test_a_table_without_a_header_goes_by_position():
    (frame := FRAME[["Outcome", "Age", "Cost"]]).to_csv("t.csv", index=False, header=False)
    found = lab.run("data=table", "data.root=t.csv", "data.label=1", "data.header=false", **QUICK)
    expected = found.predict("t.csv")
    assert (expected == frame.Outcome).mean() > 0.8
    assert [*found.predict(frame.to_numpy()[:, 1:])] == [*expected]
    with pytest.raises(UsageError, match="its 3 columns in their order"):
        found.predict(frame[["Age"]])


@pytest.mark.parametrize("labels", [(3, 7), (False, True), ("0", "1"), (0.5, 1.5)])
def test_labels_come_back_as_they_were_given(labels):
    frame = FRAME.assign(Outcome=np.array(labels)[(FRAME.Age > 55) + 0])
    found = lab.run("data.label=outcome", "data.task=classification", data=frame, **QUICK)
    answers = found.predict(frame).tolist()
    assert {type(each) for each in answers} == {type(labels[0])}
    assert (frame.Outcome == answers).mean() > 0.8


def test_regression_answers_in_the_labels_units():
    found = lab.run("data.label=cost", data=FRAME, **QUICK | {"lr": 0.02})
    rows = FRAME[read(FRAME, label="Cost").test]
    assert r2_score(rows.Cost, found.predict(rows)) == pytest.approx(found.metrics["r2"], 1e-4)
    with pytest.raises(UsageError, match="has probabilities"):
        found.predict_proba(rows)


@pytest.mark.parametrize("x", [IMAGES, IMAGES[..., 0] / 7, IMAGES[:, 0, :, 0] + 1000.0])
def test_arrays(x, capsys):
    y = np.array(["dark", "bright"])[BRIGHT]
    found = lab.run(data=(x, y), **QUICK, out="run")
    test = read_arrays({"x": x, "y": y}, ArrayOptions()).test
    chances = found.predict_proba(x[test])
    assert log_loss(y[test], chances) == pytest.approx(found.metrics["loss"], rel=1e-3)
    np.savez("new.npz", x=x)
    assert [*printed(capsys, "run", "new.npz").prediction] == [*y]
    assert [*found.predict(x[1])] == ["bright"]
    with pytest.raises(UsageError, match="must have shape"):
        found.predict(x[:, :5])


@pytest.mark.parametrize("deep", [False, True])
def test_images(deep, capsys):
    images = IMAGES[..., 0].astype("u2") * 200 if deep else IMAGES
    names = np.array(["dark", "bright"])[BRIGHT]
    for k, (image, name) in enumerate(zip(images, names, strict=True)):
        Path("images", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"images/{name}/{k:02}.png")
    found = lab.run("data=folder", "data.root=images", "data.size=6", **QUICK, out="run")
    table = printed(capsys, "run", "images")
    assert (table.file.str.partition("/")[0] == table.prediction).all()
    assert [*found.predict(images)] == [*names]
    alone = found.predict_proba(["images/dark/00.png"])  # on the training images' scale
    assert_allclose(alone, found.predict_proba(images)[:1], atol=1e-5)
    if not deep:
        with pytest.raises(UsageError, match="trained on raw values"):
            found.predict(images / 255)


def test_a_model_from_python_is_given_again():
    x, y = IMAGES.reshape(60, -1), BRIGHT
    found = lab.run(data=((x, y), (x, y)), model=nn.Linear(192, 2), **QUICK, out="run")
    assert log_loss(y, found.predict_proba(x)) == pytest.approx(found.metrics["loss"], rel=1e-4)
    with pytest.raises(UsageError, match="give it again"):
        lab.load_run("run").predict(x)
    again = lab.load_run("run", model=nn.Linear(192, 2))
    assert again.predict_proba(x).equals(found.predict_proba(x))


def test_the_command_prints_a_row_for_each(folder, result):
    FRAME.assign(Outcome=None).to_csv("new.csv", index=False)
    words = [sys.executable, "-m", "fedro_flwr.predict", folder, "new.csv"]
    table = pd.read_csv(StringIO(subprocess.check_output(words, text=True)))
    assert [*table] == ["prediction", "probability_ill", "probability_well"]
    assert [*table.prediction] == [*result.predict(FRAME)]


def test_a_label_is_no_formula_in_the_output(capsys):
    lab.run("data.label=outcome", data=FRAME.replace({"ill": "=1+1"}), **QUICK, out="run")
    FRAME.to_csv("new.csv")
    assert {*printed(capsys, "run", "new.csv").prediction} == {"'=1+1", "well"}


def test_what_cannot_predict_says_why(folder, capsys):
    FRAME.to_csv("new.csv")
    shutil.copytree(folder, "sweep/cut")
    stored = json.loads(Path("sweep/cut/preparation.json").read_text())
    del stored["inputs"]["numbers"]
    Path("sweep/cut/preparation.json").write_text(json.dumps(stored))
    for words, error in [
        (["sweep", "new.csv"], "give one, such as sweep.cut"),
        (["sweep/cut", "new.csv"], r"preparation\.json is damaged"),
        ([str(folder), "gone.csv"], "does not exist"),
        ([str(folder), "new.csv", "data.mising=1"], "did you mean 'data.missing'"),
        ([str(folder)], "usage"),
    ]:
        assert predict.main(words) == 2
        assert re.search(error, capsys.readouterr().err)


def test_a_run_of_format_2_opens_and_says_how_to_get_a_preparation(command):
    shutil.copytree(Path(__file__).with_name("release") / "format2", ".", dirs_exist_ok=True)
    old = lab.load_run("table")
    assert (old.status, len(old.rounds)) == ("finished", 3)
    with pytest.raises(UsageError, match="stored without its preparation") as told:
        old.predict("patients.csv")
    keys = shlex.join(shlex.split(str(told.value).partition("fedro_flwr.run ")[2]))
    assert command(f"{keys} data.root=patients.csv")[0] == 0
    new = lab.load_run("NEW_FOLDER")
    assert new.metrics["loss"] == pytest.approx(old.metrics["loss"], rel=1e-5)
    assert len(new.predict("patients.csv")) == len(pd.read_csv("patients.csv"))


@pytest.mark.parametrize(
    ("sites", "words", "expected"),
    [(5, "", (1, 1)), (2, "", (0, 0)), (8, "", (2, 2)), (5, "f=2", (2, 2)), (9, "", (4, 4))],
)
def test_few_sites_get_defaults_that_fit(command, sites, words, expected):
    FRAME.assign(Site=FRAME.index % sites).to_csv("t.csv", index=False)
    line = (
        f"data=table data.root=t.csv data.label=outcome data.client=site rounds=1 {words} out=run"
        " attack=gaussian"
    )
    status, out, error = command(line)
    assert (status, "too few for the defaults" in error) == (0, sites < 9)
    assert (*lab.load("run").loc[0, ["f", "fhat"]],) == expected
    assert "auroc: 0." in out and "balanced_accuracy: " in out


def settings_of(line):
    return compose([*shlex.split(line), "rounds=1"])


def test_on_the_users_own_data_nobody_attacks_and_the_rule_is_fedavg():
    FRAME.to_csv("t.csv", index=False)
    np.savez("a.npz", x=IMAGES, y=BRIGHT)
    table = "data=table data.root=t.csv data.label=outcome data.client=site"
    own = "tests.simulation.parts.labelled"
    for line in (table, "data=arrays data.root=a.npz", f"data={own}", f"data._target_={own}"):
        s = settings_of(line)
        assert (s.f, s.attack.name, s.strategy.name, s.weights) == (0, "none", "mean", "size")
    for words in ("f=1", "attack=gaussian", "attack.variance=2", "attack_start=2"):
        s = settings_of(f"{table} {words}")
        assert (s.f, s.attack.name, s.strategy.name, s.fhat) == (1, "gaussian", "cwtm", 1)
    for words, rule in (("fhat=1", "cwtm"), ("strategy=cwtm", "cwtm"), ("strategy=trust", "trust")):
        s = settings_of(f"{table} {words}")
        assert (s.f, s.strategy.name) == (0, rule)


@pytest.mark.parametrize("file", ["t.csv", "t.xlsx"])
def test_every_prediction_keeps_the_place_of_its_row(folder, result, capsys, file):
    rows = FRAME[:40].astype(object)
    rows.iloc[7], rows.iloc[20] = None, rows.columns
    rows.to_csv(file, index=False) if file == "t.csv" else rows.to_excel(file, index=False)
    expected = result.predict(FRAME[:40])
    expected[[7, 20]] = None
    assert result.predict(file).tolist() == expected.tolist()
    assert "their predictions are empty: 9, 22." in capsys.readouterr().err
    found = printed(capsys, folder, file)
    assert found.prediction.fillna("").tolist() == [each or "" for each in expected]


@pytest.mark.parametrize(
    ("age", "problem"),
    [
        (12 * FRAME.Age, "check its unit"),
        (FRAME.Age / 12, "check its unit"),
        (None, "has no value"),
    ],
)
def test_a_column_in_another_unit_or_without_values_is_named(result, capsys, age, problem):
    rows = FRAME.assign(Age=age)
    with pytest.raises(UsageError, match=f"column 'Age' .*{problem}"):
        result.predict(rows)
    assert len(result.predict(rows, "data.keep=[Age]")) == len(rows)
    assert problem in capsys.readouterr().err
    result.predict(FRAME.assign(Seen=FRAME.Seen + pd.Timedelta(days=900)))
    assert "check its unit" not in capsys.readouterr().err


def test_the_training_file_is_read_as_in_training_and_formulas_are_explained(capsys):
    table = FRAME.assign(Outcome=FRAME.Outcome.map({"ill": "+ve", "well": "-ve"}))
    titles = "Patients of 2020\nAge,Given,Billed,Habits,Visit,Place,Result,Unit\n"
    Path("t.csv").write_text(titles + table.to_csv(index=False), "utf-8")
    found = lab.run("data=table", "data.root=t.csv", *HOSPITALS, out="run")
    assert found.predict("t.csv").tolist() == found.predict(table).tolist()
    predict.main(["run", "t.csv"])
    out, error = capsys.readouterr()
    assert ("\n'+ve," in out, "has an apostrophe added" in error) == (True, True)


@pytest.mark.parametrize("layout", ["time_first", "time_last"])
def test_series_are_asked_about_and_each_measurement_has_its_own_scale(layout):
    x = RNG.normal(size=(300, 12, 3)) + np.outer(y := np.arange(300) % 2, [1, 0, 0])[:, None]
    x = x * [0.001, 1, 1000]
    x = x if layout == "time_first" else x.transpose(0, 2, 1)
    with pytest.raises(UsageError, match=r"add data.layout=time_first"):
        lab.run(data=(x, y), **QUICK)
    found = lab.run(f"data.layout={layout}", data=(x, y), **QUICK, out="run")
    assert found.accuracy > 0.85
    assert (lab.load_run("run").predict(x) == y).mean() > 0.85
    assert read_arrays({"x": x, "y": y}, ArrayOptions(layout=layout)).x.shape == x.shape


def test_several_labels_and_complex_weights_get_advice_that_works():
    x = RNG.normal(size=(60, 4)).astype("f4")
    y = (x[:, :3] > 0).astype(int)
    for data in ((x, y), ((x, y), (x, y)), ((x, 1.0 * y), (x, 1.0 * y))):
        with pytest.raises(UsageError, match=r"several yes/no labels.* data.task=regression"):
            lab.run(data=data, **QUICK)
    assert lab.run("data.task=regression", data=((x, y), (x, y)), **QUICK).metrics["r2"] > 0.3
    with pytest.raises(UsageError, match=r"weight of notebook.Linear is complex.*view_as_real"):
        lab.run(data=(x, y[:, 0]), model=nn.Linear(4, 2, dtype=torch.cfloat), **QUICK)
