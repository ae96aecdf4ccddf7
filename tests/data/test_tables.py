import csv
import re
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fedro_flwr.data import limits, own
from fedro_flwr.data.arrays import read_arrays
from fedro_flwr.data.columns.column import read_column
from fedro_flwr.data.columns.reading import Reading
from fedro_flwr.data.options import ArrayOptions, TableOptions
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part
from tests.data.tables import SIZES, as_csv, inputs, patients, read

FRAME = patients()
CLEAN = FRAME.to_csv(index=False)
HEADER, *ROWS = csv.reader(StringIO(CLEAN))
EUROPEAN = FRAME.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")

SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "windows": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "unicode text": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "a title": "Patients, by outcome\nOutcome\n\n" + CLEAN,
    "a padded title": "Patients;;;;;;\n;;;;;;\n" + EUROPEAN,
    "a separator hint": "sep=;\n" + EUROPEAN,
    "empty rows": as_csv([HEADER, [], *ROWS[:9], [""] * 7, *ROWS[9:], [""] * 7]),
    "margins": as_csv(["", *row, "", ""] for row in [HEADER, *ROWS]),
    "a saved index": FRAME.to_csv(),
    "the header again": as_csv([HEADER, *ROWS[:50], HEADER, *ROWS[50:]]),
    "capitals and spaces": as_csv([[f" {name.upper()} " for name in HEADER], *ROWS]),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": as_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "question marks": FRAME.to_csv(index=False, na_rep="?"),
    "money": FRAME.assign(Cost=FRAME.Cost.map("${:,.2f}".format)).to_csv(index=False),
    "american dates": FRAME.to_csv(index=False, date_format="%m/%d/%Y"),
    "loose categories": CLEAN.replace("yes", "yes ", 30),
    "accents typed in two ways": CLEAN.replace("ü", "u\u0308", 9),
    "short years": FRAME.to_csv(index=False, date_format="%d-%b-%y"),
    "euros in windows": FRAME.assign(Cost=FRAME.Cost.map("{} €".format))
    .to_csv(index=False)
    .encode("cp1252"),
    "pounds in windows": FRAME.assign(Cost=FRAME.Cost.map("£{}".format))
    .to_csv(index=False)
    .encode("cp1252"),
    "a comment with commas": "# exported on the 3rd, 2024, for Outcome, by hand\n" + CLEAN,
    "codes above the names": as_csv([[f"X{k}" for k in range(7)], HEADER, *ROWS]),
    "questions under the names": as_csv([HEADER, [f"Your {name}?" for name in HEADER], *ROWS]),
    "units under the names": as_csv([HEADER, ["years", "mg", "EUR", "", "", "", ""], *ROWS]),
    "the names of R's rows": as_csv([HEADER, *([k, *row] for k, row in enumerate(ROWS))]),
    "a total": as_csv([HEADER, *ROWS, ["1", "2", "3", "", "", "Total", ""]]),
    "sums": as_csv([HEADER, *ROWS, [FRAME.Age.sum(), "", FRAME.Cost.sum(), *ROWS[0][3:]]]),
    "gaps as a code": FRAME.to_csv(index=False, na_rep="-999"),
    "gaps as nines": FRAME.to_csv(index=False, na_rep="99"),
    "gaps as a word": FRAME.to_csv(index=False, na_rep="Unknown"),
    "units": FRAME.assign(Age=FRAME.Age.map("{} y".format)).to_csv(index=False),
    "stray full stops": CLEAN.replace("Oslo", "Oslo.", 3).replace(",ill", ",ill.", 5),
    "an id": FRAME.assign(patientID=FRAME.index * 7 % 241).to_csv(index=False),
    "a counter": FRAME.assign(Obs=FRAME.index + 1).to_csv(index=False),
    "dates as SAS writes them": FRAME.to_csv(index=False, date_format="%d%b%Y"),
    "dates with a time": FRAME.to_csv(index=False, date_format="%m/%d/%y %H:%M"),
    "a title that names the label": "Label:,Outcome\n" + CLEAN,
}


WRITERS = {
    "t.parquet": FRAME.to_parquet,
    "t.csv.gz": FRAME.to_csv,
    "t.xlsx": lambda file: FRAME.to_excel(file, startrow=2, startcol=1, index=False),
}


@pytest.mark.parametrize("form", [*SAVED, *WRITERS])
def test_a_table_means_the_same_however_it_is_saved(form, tmp_path):
    if form in WRITERS:
        WRITERS[form](tmp_path / form)
    found, wanted = (
        read(each, tmp_path, client="site") for each in (SAVED.get(form, tmp_path / form), FRAME)
    )
    assert_allclose(found.x, wanted.x, atol=1e-6)
    assert (found.classes, found.clients) == (("ill", "well"), tuple(sorted(SIZES)))
    for field in ("y", "test", "owners"):
        assert np.array_equal(getattr(found, field), getattr(wanted, field))


def test_the_inputs_are_fitted_on_the_training_rows_alone():
    records = read(FRAME, client="Site")
    train, dose = ~records.test, FRAME.Dose.fillna(FRAME.Dose[~records.test].median())
    assert_allclose(
        records.x[:, 1], (dose - dose[train].mean()) / dose[train].std(ddof=0), atol=1e-6
    )
    assert np.array_equal(
        inputs(records)[:, 4:],
        np.c_[FRAME.Dose.isna(), FRAME.Smoker == "no", FRAME.Smoker == "yes"],
    )
    changed = FRAME.assign(Age=FRAME.Age.where(train, 1e9), Smoker=FRAME.Smoker.where(train, "x"))
    assert np.array_equal(read(changed, client="Site").x[train], records.x[train])


def test_each_client_gives_a_part_and_the_notes_say_what_was_read():
    frame = FRAME.assign(Id=range(240), Name=[f"p{k}" for k in range(240)], Unit="mg")
    records = read(frame, client="Site", drop=["cost"])
    tested = dict(zip(records.clients, np.bincount(records.owners[records.test]), strict=True))
    assert tested == {name: max(1, round(size / 5)) for name, size in SIZES.items()}
    assert records.notes == (
        "Read 240 rows: 192 to train on, and 48 to test on.",
        "Numbers: Age, Dose.",
        "Dates: Seen.",
        "Categories: Smoker.",
        "Dropped: Cost (as asked), Id (an id), Name (text that differs in most rows), "
        "Unit (constant).",
        "Task: classification of 'Outcome' into ill, well.",
        "5 clients, with training rows: Graz 48, Malmö 32, Oslo 13, Tromsø 3, Zürich 96.",
    )


def test_the_task_is_inferred_and_can_be_overridden():
    frame = FRAME.assign(Grade=FRAME.Age // 10)
    assert read(frame, label="Grade").classes == tuple("2345678")
    assert not read(frame, label="Grade", task="regression").classes
    assert len(read(frame, label="Age", task="classification").classes) == FRAME.Age.nunique()
    ages = read(frame, label="Age")
    assert_allclose(np.diff(ages.y) * ages.label.unit, np.diff(FRAME.Age), atol=1e-4)


def test_none_is_a_class_and_a_gap_in_the_label_is_counted(tmp_path):
    records = read(CLEAN.replace("well", "None").replace(",ill", ",NA", 3), tmp_path)
    assert (records.classes, len(records.y)) == (("ill", "None"), 237)
    assert records.notes[-1] == "Left out 3 rows whose label is 'NA'."


def test_no_header_and_a_second_table_for_testing(tmp_path):
    (test := tmp_path / "test.csv").write_text(as_csv(ROWS[200:]), "utf-8")
    records = read(as_csv(ROWS[:200]), tmp_path, label=7, header=False, test=str(test))
    assert records.test.tolist() == [False] * 200 + [True] * 40
    assert np.array_equal(records.y, FRAME.Outcome == "well")


def test_letter_case_and_the_encoding_can_be_stated(tmp_path):
    text = CLEAN.replace("Graz", "GRAZ", 9)
    assert [
        len(read(text, tmp_path, client="Site", match_case=m).clients) for m in (False, True)
    ] == [5, 6]
    russian = CLEAN.replace("ill", "болен").encode("cp1251", "replace")
    assert read(russian, tmp_path, encoding="cp1251").classes == ("well", "болен")


def test_a_date_that_stands_for_never(tmp_path):
    never, blank = (read(with_cell(3, "Seen", cell), tmp_path) for cell in ("9999-12-31", ""))
    assert_allclose(never.x, blank.x)


def test_a_second_table_with_other_labels_is_refused(tmp_path):
    (test := tmp_path / "test.csv").write_text(CLEAN.replace("ill", "sick"), "utf-8")
    with pytest.raises(UsageError, match="lack: 'sick'"):
        read(CLEAN, tmp_path, test=str(test))


def with_cell(row, column, text):
    rows = [list(each) for each in ROWS]
    rows[row][HEADER.index(column)] = text
    return as_csv([HEADER, *rows])


FAULTS = [
    (with_cell(3, "Age", "4O"), {}, "line 5: '4O' in column 'Age' is no number"),
    (with_cell(3, "Dose", "1,5"), {}, "line 5: '1,5' in column 'Dose' has another mark"),
    (with_cell(3, "Dose", "inf"), {}, "line 5: 'inf'"),
    (with_cell(3, "Dose", "1e999"), {}, "line 5: '1e999' in column 'Dose' is too large"),
    (with_cell(3, "Seen", "2020-02-31"), {}, "line 5: '2020-02-31' in column 'Seen' is no date"),
    (with_cell(3, "Site", " "), {"client": "Site"}, "line 5: '' in column 'Site' names no client"),
    (with_cell(9, "Smoker", "YES"), {}, "line 11: 'YES' in column 'Smoker' differs from 'yes'"),
    (with_cell(0, "Seen", "soon"), {}, "line 2: 'soon' in column 'Seen' is no date"),
    ('a,Outcome\n"4,512",x\n"1,250",y\n', {}, "1,250 could have decimals or thousands"),
    (CLEAN.replace("yes", "y\0"), {}, "holds NUL bytes"),
    (CLEAN + "1,2\n", {}, "line 242 has 2 cells"),
    (CLEAN + "1,2,3,4,5,6,7,8\n", {}, "line 242 has 8 cells"),
    (CLEAN + '1,"2,3\n', {}, "line 242: unexpected end of data"),
    (CLEAN, {"label": "outcom"}, "did you mean 'Outcome'"),
    (CLEAN, {"drop": ["Ages"]}, "did you mean 'Age'"),
    (CLEAN, {"client": "outcome"}, "both 'Outcome'"),
    (CLEAN, {"task": "regression"}, "in column 'Outcome' is no number"),
    (CLEAN, {"label": "Cost", "task": "classification"}, "too many for classes"),
    (CLEAN, {"drop": HEADER[:-1]}, "no column is left"),
    (CLEAN.replace("well", "ill"), {}, "only one value"),
    (CLEAN.replace("Dose", "age"), {}, "2 columns are named 'age'"),
    (CLEAN.replace("Dose", ""), {}, "column 2 holds values but has no name"),
    (as_csv(ROWS), {}, "data.header=false"),
    (as_csv([HEADER]), {}, "no row has a value"),
    ("", {}, "has no columns"),
    (bytes(range(256)) * 9, {}, "t.csv"),
    ("a;Outcome\n1.250;x\n2.500;y\n3;x\n", {}, "1.250 could have decimals or thousands"),
    (
        "a,Outcome\n01/02/2024,x\n03/04/2024,y\n",
        {},
        "line 2: '01/02/2024' in column 'a' has its day",
    ),
]


@pytest.mark.parametrize(("text", "options", "words"), FAULTS, ids=[each[2] for each in FAULTS])
def test_what_cannot_be_settled_is_named(text, options, words, tmp_path):
    with pytest.raises(UsageError, match=re.escape(words)):
        read(text, tmp_path, **options)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.sampled_from(["{}", "{:,.3f}", "{:.4E}"]))
def test_numbers_come_back_in_both_notations(numbers, form):
    text = pd.Series([form.format(x) for x in numbers])
    wanted = [float(each.replace(",", "")) for each in text]
    assert (
        read_column(
            text, Reading(TableOptions(decimal="point"), decimal="point"), "number"
        ).values.tolist()
        == wanted
    )
    swapped = text.str.translate(str.maketrans(".,", ",."))
    assert (
        read_column(
            swapped, Reading(TableOptions(decimal="comma"), decimal="comma"), "number"
        ).values.tolist()
        == wanted
    )


def test_a_file_past_the_limit_is_refused_unread_and_other_contents_are_another_run(tmp_path):
    part, file = Part("table", {"label": "Outcome"}), tmp_path / "t.csv"
    file.write_text(CLEAN, "utf-8")
    before = own.checked(part, file)
    file.write_text(EUROPEAN + "\n", "utf-8")
    assert own.checked(part, file) != before
    with pytest.raises(UsageError, match="was changed while the command ran"):
        own.records_of(before, file)
    with file.open("wb") as sparse:
        sparse.truncate(limits.MOST_TABLE_BYTES + 1)
    with pytest.raises(UsageError, match="can hold at most"):
        own.checked(part, file)


IMAGES = np.random.default_rng(0).integers(256, size=(20, 6, 5, 3), dtype="u1")
LABELS = np.array(["cat", "dog"] * 10)


def test_arrays_of_images_may_have_their_channels_first_or_last(tmp_path):
    np.savez(file := tmp_path / "a.npz", X=IMAGES, y=LABELS, client=np.arange(20) // 2 + 5)
    first = read_arrays({"x": IMAGES.transpose(0, 3, 1, 2), "y": LABELS}, ArrayOptions())
    last = read_arrays(file, ArrayOptions())
    assert np.array_equal(first.x, IMAGES)
    assert np.array_equal(last.x, IMAGES)
    assert (last.classes, last.clients) == (("cat", "dog"), tuple(map(str, range(5, 15))))
    grey = read_arrays({"x": IMAGES[..., 0] / 9, "y": LABELS}, ArrayOptions(layout="images"))
    assert grey.x.shape[1:] == (1, 6, 5)


def test_squares_are_images_unless_their_columns_have_units_of_their_own():
    squares = IMAGES[:, :5, :, 0] / 9
    assert read_arrays({"x": squares, "y": LABELS}, ArrayOptions()).x.shape[1:] == (1, 5, 5)
    with pytest.raises(UsageError, match=r"data\.layout"):
        read_arrays({"x": squares * [1, 1, 1, 1, 1000], "y": LABELS}, ArrayOptions())
    bands = read_arrays({"x": IMAGES * [0.001, 1, 1000], "y": LABELS}, ArrayOptions())
    assert bands.x[~bands.test].std(axis=(0, 2, 3)) == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": IMAGES, "labels": LABELS}, "must be named x, y"),
        ({"x": IMAGES, "y": np.eye(20)}, "one-hot"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "Python objects"),
        ({"x": IMAGES * 0, "y": LABELS}, "are the same"),
        ({"x": np.where(IMAGES == 7, np.nan, 1), "y": LABELS}, "holds nan"),
        ({"x": IMAGES, "y": np.r_[np.nan, 1:20]}, "row 1: 'nan' in column 'y' is no label"),
    ],
)
def test_faults_in_arrays_are_named(arrays, words, tmp_path):
    np.savez(file := tmp_path / "a.npz", **arrays)
    with pytest.raises(UsageError, match=words):
        read_arrays(file, ArrayOptions())
