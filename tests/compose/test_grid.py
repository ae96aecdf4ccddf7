"""Which cells a sweep has."""

import shutil

import pytest

from fedro_flwr.compose.app import compose, requests_of
from fedro_flwr.store.identity import cell_name
from tests.data.tables import patients


def patient(updates, fhat, memory=0.9):
    return updates[0]


def cells(*words, **keys):
    requests, invalid = requests_of(words, keys)
    return [*{cell_name(r.settings.identity()): r.settings for r in requests}.values()], invalid


@pytest.mark.parametrize(
    ("group", "parts", "option"),
    [
        ("strategy", f"{__name__}.patient,cwtm", "memory=0.5,0.9"),
        ("attack", "ipm,alie", "factor=0.5,3"),
        ("model", "mlp,cnn", "hidden=8,16"),
        ("data", "mnist,digits", "size=7,14"),
    ],
)
def test_a_part_that_does_not_take_a_swept_option_runs_once(group, parts, option):
    found, invalid = cells(f"{group}={parts}", f"{group}.{option}")
    first, second = parts.split(",")
    options = [(getattr(s, group).name, len(getattr(s, group).options)) for s in found]
    assert (options, invalid) == ([(first, 1), (first, 1), (second, 0)], {})


def test_an_option_that_no_part_takes_and_a_bad_value_stay_mistakes():
    found, invalid = cells("attack=none,ipm,alie", "attack.factr=3")
    assert [s.attack.name for s in found] == ["none"]
    assert "did you mean 'factor'" in next(iter(invalid))
    found, invalid = cells("attack=ipm,negated", "attack.factor=-1,3")
    assert (len(found), [*map(len, invalid.values())]) == (2, [2])


def test_a_sweep_can_go_over_tables():
    tables = [patients(), patients()[:200]]
    found, invalid = cells("data.label=Outcome", data=[*tables, tables[0]])
    assert [(s.data.name, s.lr, len(s.data.instance.value)) for s in found] == [
        ("table", 0.015, 240),
        ("table", 0.015, 200),
    ]
    assert not invalid


def test_a_table_of_test_rows_is_known_by_its_contents_and_not_by_its_place(tmp_path):
    def name(test):
        words = "data=table", f"data.root={tmp_path}/a.csv", "data.label=Outcome"
        return cell_name(compose([*words, f"data.test={tmp_path}/{test}.csv"]).identity())

    for file, rows in {"a": slice(200), "b": slice(200, 240), "other": slice(210, 240)}.items():
        patients()[rows].to_csv(tmp_path / f"{file}.csv", index=False)
    shutil.copy(tmp_path / "b.csv", tmp_path / "moved.csv")
    assert name("b") == name("moved") != name("other")
