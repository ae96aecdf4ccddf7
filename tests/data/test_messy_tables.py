"""Tables as hospitals export them: each gives its clean twin's result, or a key that settles it."""

import gzip
import shlex
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fedro_flwr.compose.app import compose
from fedro_flwr.data import limits, outliers, own
from fedro_flwr.data.arrays import read_arrays
from fedro_flwr.data.options import ArrayOptions, TableOptions
from fedro_flwr.errors import Ambiguous, UsageError
from fedro_flwr.simulation.predictor import table_keys
from tests.data.tables import inputs, patients, read

FRAME = patients()
SOME = FRAME.index % 30 == 7
BORN = FRAME.assign(Seen=FRAME.Seen - pd.to_timedelta(FRAME.Age * 365, "D"))
EARLY = FRAME.assign(Seen=FRAME.Seen.map(lambda day: day.replace(day=day.day % 12 + 1)))
COUNTS = FRAME.assign(Outcome=FRAME.Age % 13)
ODD_NAME = 'Dose, "${x}" [mg/dl]'


def with_cells(column, value, frame=FRAME, where=SOME):
    return frame.assign(**{column: frame[column].astype(object).mask(where, value)})


def same(a, b):
    assert (a.classes, a.clients) == (b.classes, b.clients)
    assert_allclose(inputs(a), inputs(b), atol=1e-5)
    assert_allclose(a.y, b.y, atol=1e-5)
    assert np.array_equal(a.test, b.test)


def through_the_command(*words):
    """Hydra reads the keys, as it does when a user pastes them."""
    usual = "data=table data.root=t.csv data.label=outcome data.client=site".split()  # noqa: SIM905
    return own.records_of(compose([*usual, *words]).data, Path("t.csv").absolute())


COSTS = FRAME.assign(Outcome=FRAME.Cost).drop(columns="Cost")
BINARY = FRAME.assign(Outcome=(FRAME.Outcome == "ill") + 0)
DOUBTS = {
    "below a limit": (with_cells("Dose", "<0.5"), with_cells("Dose", None)),
    "infinity": (with_cells("Dose", "Infinity"), with_cells("Dose", None)),
    "a word in an odd column": (
        with_cells("Dose", 'see "note", ${x}').rename(columns={"Dose": ODD_NAME}),
        with_cells("Dose", None),
    ),
    "a word among dates": (with_cells("Seen", "never"), with_cells("Seen", None)),
    "a code in the label": (with_cells("Outcome", -999, COSTS), COSTS[~SOME]),
    "a slip in the label": (with_cells("Outcome", 5e6, COSTS, FRAME.index == 3), COSTS.drop(3)),
    "a word in the label": (with_cells("Outcome", "pending", COSTS), COSTS[~SOME]),
    "a word among classes": (
        with_cells("Outcome", "pending", BINARY),
        BINARY[~SOME],
    ),
    "a misspelt client": (with_cells("Site", "Olso", where=FRAME.index == 3), FRAME.drop(3)),
    "subtotals": (with_cells("Site", "Subtotal"), FRAME[~SOME]),
    "no client": (with_cells("Site", ["NA", "?", ""] * 80), FRAME[~SOME]),
    "short forms": (with_cells("Outcome", FRAME.Outcome.str[0].str.upper()), FRAME),
    "truth values": (with_cells("Smoker", FRAME.Smoker == "yes"), FRAME),
    "a copy of the label": (FRAME.assign(**{ODD_NAME: (FRAME.Outcome == "ill") + 0}), FRAME),
    "the label in another unit": (COSTS.assign(Dollars=(1.1 * FRAME.Cost).round()), COSTS),
    "rising numbers": (FRAME.assign(Chart=FRAME.Age.cumsum()), FRAME),
    "one site's commas": (
        FRAME.assign(
            Age=[f"1{',' if odd else '.'}{age}1" for age, odd in zip(FRAME.Age, SOME, strict=True)]
        ),
        FRAME,
    ),
    "births": (BORN.assign(Seen=BORN.Seen.dt.strftime("%m/%d/%y")), BORN),
    "day or month": (EARLY.assign(Seen=EARLY.Seen.dt.strftime("%d/%m/%Y")), EARLY),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_the_first_answer_gives_the_clean_twin(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    messy, clean = DOUBTS[name]
    messy.to_csv("t.csv", index=False)
    with pytest.raises(Ambiguous) as asked:
        through_the_command()
    (question,) = asked.value.args[1]
    word = shlex.split(question.partition(", add ")[2].replace("'. ", "' ").replace(". ", " "))[0]
    same(through_the_command(word.removesuffix(".")), read(clean, client="Site"))
    assert TableOptions(**table_keys([word.removesuffix(".")])) != TableOptions()


def test_one_message_lists_all_that_is_in_doubt(command):
    messy = with_cells("Age", "n/k", with_cells("Dose", "<0.5", COUNTS))
    messy.to_csv("t.csv", index=False)
    line = "data=table data.root=t.csv data.label=outcome data.missing=x rounds=1"
    status, _, error = command(line)
    assert (status, len(error.splitlines())) == (2, 5)
    assert command(f"-m {line} seed=0,1")[2] == error
    answers = error.rpartition("add: ")[2]
    assert answers == """data.task=regression 'data.missing=[x,"n/k","<0.5"]'\n"""
    status, out, _ = command(f"{line} {answers}")
    assert (status, "Task: regression" in out) == (0, True)


def test_a_few_slips_barely_change_the_scale():
    slips = with_cells("Age", 100 * FRAME.Age + 1, where=FRAME.index < 3)
    messy, clean = read(slips), read(FRAME)
    assert_allclose(messy.x[3:, 0], clean.x[3:, 0], atol=0.05)
    assert_allclose(messy.x, read(with_cells("Age", None, where=FRAME.index < 3)).x)
    assert "In 'Age', took 3 cells far from the rest for gaps" in "".join(messy.notes)
    assert read(slips, keep="age").x[3:, 0].std() < 0.1


def test_an_extreme_value_that_may_be_real_keeps_its_side():
    high = FRAME.index < 3
    assert read(with_cells("Dose", 20 + FRAME.Age / 10, where=high)).x[high, 1].tolist() == [6] * 3
    many = pd.concat([FRAME.assign(Cost=FRAME.Cost + k) for k in range(4)], ignore_index=True)
    many = with_cells("Dose", 1000 + many.Cost, many, high := many.index % 101 == 0)
    assert {*read(many, group="seen").x[high, 1]} == {6}


@given(st.integers(0, 2**32), st.sampled_from([30, 300, 3000]), st.floats(0.1, 2.5))
def test_ordinary_numbers_have_no_codes_and_hardly_ever_a_slip(seed, size, sigma):
    rng = np.random.default_rng(seed)
    normal, skewed = rng.normal(0, 9, size), rng.lognormal(0, sigma, size)
    for values in (normal, skewed, rng.poisson(sigma, size) + 0.0, skewed * (normal > 0)):
        assert not outliers.codes(values)
        assert outliers.wild(values, *outliers.fences(values)).sum() <= (values is skewed)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([-200, -200, 647, 649, 2040], [-200]),
        ([-200, -200, -1.9, -1.4, 44.6], [-200]),
        ([-9, -9, -8, -8, 0, 1, 90], [-9, -8]),
        ([1, 2, 3, 4, 5, 99, 99], [99]),
        ([-99.9, -99.9, *range(15, 45), 888, 888], [888]),
        ([-99.9, -99.9, *range(15, 45)], [-99.9]),
        ([-1, -1, 0, 0, 1, 1], []),
        ([18, 50, 89, 90, 99, 99], []),
        ([0, 0, 0, 85, 86, 200], []),
    ],
)
def test_a_code_is_repeated_and_stands_apart(values, codes):
    assert outliers.codes(np.array(values, float)) == codes


def test_rows_of_arrays_survive_codes_and_keep_their_width():
    x = FRAME[["Age", "Cost"]].to_numpy()
    messy, blank = (np.where(SOME[:, None], gap, x) for gap in (-999, np.nan))
    a, b = (read_arrays({"x": each, "y": FRAME.Outcome}, ArrayOptions()) for each in (messy, blank))
    assert_allclose(a.x, b.x[:, :2])


def test_a_gap_can_be_declared_for_one_column():
    zeros = with_cells("Dose", 0).assign(Falls=FRAME.Age % 3)
    same(read(zeros, missing="dose:0"), read(with_cells("Dose", None).assign(Falls=zeros.Falls)))


VISITS = pd.concat([FRAME.assign(Cost=FRAME.Cost + k) for k in range(4)]).rename_axis("Who")


@pytest.mark.parametrize("options", [{}, {"drop": "Patient No."}, {"client": "Site"}])
def test_a_patients_rows_stay_on_one_side(options):
    records = read(VISITS.rename_axis("Patient No."), **options)
    assert pd.Series(records.test).groupby(VISITS.index).nunique().max() == 1
    assert records.test.mean() == pytest.approx(0.2, abs=0.01)
    assert "Patient No. (keeps its rows on one side of the split)" in "".join(records.notes)


@pytest.mark.parametrize("options", [{}, {"drop": "who"}])
def test_a_subject_under_another_name_is_asked_about(options):
    with pytest.raises(Ambiguous, match=r"add data\.group=Who"):
        read(VISITS, **options)
    same(read(VISITS, group="who"), read(VISITS.rename_axis("patient")))
    assert read(VISITS, keep="who").test.sum() == 192


@pytest.mark.parametrize(("name", "again"), [("NHS number", 720), ("study_id", 60)])
def test_a_subject_is_found_with_no_other_column_to_show_it(name, again):
    visits = VISITS[["Cost", "Outcome"]][: 240 + again]
    with pytest.raises(Ambiguous, match="have much the same label"):
        read(visits.set_axis(pd.Index(visits.index.map("P{}".format), name=name)))


def test_what_only_looks_odd_is_read_as_it_is():
    stages, arms = (
        np.resize(each, 240) for each in (["I", "II", "III"], ["A", "B", "C", "control"])
    )
    risk = ["low", "high"] * 119 + ["low", "average"]
    frame = FRAME.assign(Stage=stages, Arm=arms, Risk=risk, Age=["07", *FRAME.Age[1:]])
    records = read(frame)
    assert (len(records.y), records.inputs.numbers[0].name) == (240, "Age")
    assert records.inputs.widths[2:4] == (3, 4)
    rare = pd.DataFrame({"Outcome": ["x", *"ab" * 20], "Ward": ["icu", *"cdcc" * 10]})
    assert len(read(rare).y) == 41


def test_a_measurement_with_its_bands_names_no_subject():
    assert read(FRAME.assign(Band=FRAME.Age // 10), drop="cost").inputs.numbers[0].name == "Age"


def test_a_test_file_with_known_patients_is_asked_about(tmp_path):
    VISITS.rename_axis("patient")[:50].to_csv(test := tmp_path / "test.csv")
    with pytest.raises(Ambiguous, match="occurs in the training rows too"):
        read(VISITS.rename_axis("patient")[50:].to_csv(), tmp_path, test=str(test))


def test_numbers_that_are_codes_become_categories():
    codes = FRAME.Age % 15 * 20
    for frame, options in [
        (FRAME.assign(Code=codes.map("{:03}".format)), {}),
        (FRAME.assign(Code=codes.map("{:03}.9".format)), {}),
        (FRAME.assign(Code=codes), {"categories": "code"}),
        (FRAME.assign(ward_id=codes), {}),
    ]:
        assert read(frame, **options).inputs.widths == (2, 5, 15)


def test_names_are_one_only_if_their_signs_mean_nothing():
    def clients(*names):
        return read(FRAME.assign(Site=np.resize(names, 240)), client="Site").clients

    assert clients("St. Olav", "St Olav", "St-Olav", "StOlav", "(St Olav)*", "1", "01", "1.0") == (
        "1",
        "St. Olav",
    )
    distinct = (
        "A+",
        "A-",
        "<5",
        ">5",
        "2.51",
        "25.1",
        ".5",
        "5",
        "038.9",
        "38.9",
        "251",
        "1-2",
        "12",
    )
    assert len(clients(*distinct)) == len(distinct)
    assert read(FRAME.replace({"ill": "+", "well": "-"})).classes == ("+", "-")


def test_the_notes_say_what_was_cut_and_which_encoding_was_taken(tmp_path):
    text = (
        pd.concat([FRAME] * 3).assign(Drug=[f"d{k % 151}" for k in range(720)]).to_csv(index=False)
    )
    notes = read(text.encode("cp1252"), tmp_path, keep="age,cost,seen").notes
    assert "Of 151 values of 'Drug', kept the 100 commonest." in notes
    assert "Read t.csv as cp1252. If names look wrong, set data.encoding." in notes


def test_a_long_cell_and_a_named_byte_order_mark_are_read(tmp_path):
    text = FRAME.assign(Letter=["a, b " * 40_000, *[""] * 239]).to_csv(index=False)
    same(read(text.encode("utf-8-sig"), tmp_path, drop="letter", encoding="utf-8-sig"), read(FRAME))


def test_a_workbooks_sheet_is_found_by_the_label_or_asked_for(tmp_path):
    def book(**sheets):
        with pd.ExcelWriter(file := tmp_path / "t.xlsx") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False)
        return file

    same(read(book(About=pd.DataFrame({"Read me": [1]}), Data=FRAME)), read(FRAME))
    with pytest.raises(
        Ambiguous, match=r"has the sheets Old, New\. For the first, add data\.sheet"
    ):
        read(file := book(Old=FRAME[:99], New=FRAME))
    same(read(file, sheet="new"), read(FRAME))
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(UsageError, match=r"t\.xlsx cannot be read"):
        read(file)


def test_the_limits_hold_before_a_row_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_TABLE_BYTES", 10_000)
    (packed := tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 10_000))
    with pytest.raises(UsageError, match="can hold at most 10,000"):
        read(packed)
    monkeypatch.undo()
    with pytest.raises(UsageError, match="at most 100,000,000 values"):
        read(b'a,Outcome\n"' + b"1,2\n" * 3000 + b"," * 100_000_000, tmp_path)


def test_a_workbooks_merged_cells_fill_their_rows_and_hidden_sheets_stay_hidden(tmp_path):
    frame = FRAME.sort_values("Smoker").assign(Stay=pd.to_timedelta(FRAME.Age, "h"))
    with pd.ExcelWriter(file := tmp_path / "t.xlsx") as book:
        FRAME[:50].to_excel(book, sheet_name="old", index=False)
        frame.to_excel(book, sheet_name="data", index=False)
        book.book.active, book.sheets["old"].sheet_state = 1, "hidden"
        sheet, no = book.sheets["data"], int((frame.Smoker == "no").sum())
        for cells in (f"D2:D{no + 1}", f"D{no + 2}:D{len(frame) + 1}"):
            sheet.merge_cells(cells)
        for cell, stay in zip(sheet["H"][1:], frame.Stay, strict=True):
            cell.value, cell.number_format = stay.to_pytimedelta(), "[h]:mm:ss"
    assert_allclose(inputs(read(file)), inputs(read(frame)), atol=1e-5)
    assert len(read(file, sheet="old").y) == 50


def test_a_table_that_was_saved_twice_with_its_index_is_read(tmp_path):
    twice = pd.read_csv(StringIO(FRAME.to_csv())).to_csv()
    assert_allclose(inputs(read(twice, tmp_path)), inputs(read(FRAME)), atol=1e-5)


def test_a_score_that_only_one_version_of_a_form_has_names_no_subject():
    rng = np.random.default_rng(7)
    version, score = rng.integers(3, size=190), rng.integers(27, size=190)
    outcome = np.where(score + rng.normal(0, 3, 190) > 10, "ill", "well")
    frame = pd.DataFrame({"form": version, "score": np.where(version == 1, score, np.nan)})
    assert len(read(frame.assign(Outcome=outcome)).y) == 190


@pytest.mark.parametrize("word", ["UNK", "Not recorded"])
def test_a_label_that_says_it_is_unknown_is_a_gap(word):
    records = read(with_cells("Outcome", word))
    assert (records.classes, len(records.y)) == (("ill", "well"), (~SOME).sum())
    assert word in read(with_cells("Outcome", word), keep=["Outcome"]).classes
