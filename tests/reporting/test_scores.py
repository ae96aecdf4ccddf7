"""The tables' layout and arithmetic, against values worked out by hand."""

import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from fedro_flwr.reporting.frame import cells_frame, runs_frame
from fedro_flwr.reporting.layout import arrange, choose_axes
from fedro_flwr.reporting.scores import Scores
from fedro_flwr.reporting.table import Entry, with_best
from fedro_flwr.settings.metrics import ACCURACY, LOSS
from tests.reporting.folders import grid, outcome


def tabulate(runs, rows=None, columns=None, paper=False, metric=ACCURACY, plus_minus="std"):
    cells = cells_frame(runs_frame(runs), metric, axes=(rows or ()) + (columns or ()))
    return Scores(arrange(cells, *choose_axes(cells, rows, columns)), metric, paper, plus_minus)


def body(table):
    return [[*labels, *map(str, entries)] for labels, entries in table.lines]


def notes(accuracies):
    return " ".join(accuracies.notes())


def test_the_papers_grid_has_the_shape_of_table_3():
    cells = grid(fhat=[5, 3, 4], f=[4, 0], alpha=[10.0, 0.1])
    runs = [outcome(rounds=800 if cell["alpha"] == 0.1 else 400, **cell) for cell in cells]
    (table,) = tabulate(runs).tables
    assert table.labels == [("3",), ("4",), ("5",)]
    assert table.levels == [[("f = 0", 2), ("f = 4", 2)], [("α = 0.1", 1), ("α = 10", 1)] * 2]
    assert table.notes == [
        "attack = none where f = 0; otherwise gaussian.",
        "rounds = 800 where α = 0.1; otherwise 400.",
    ]


def test_drops_are_against_the_exact_estimate_and_only_above_it():
    runs = [outcome(accuracy, fhat=fhat) for fhat, accuracy in {3: 0.1, 4: 0.7, 5: 0.6525}.items()]
    runs += [outcome(0.71, fhat=6), outcome(0.69, fhat="auto", strategy="auto")]
    (table,) = tabulate(runs).tables
    assert body(table) == [
        ["3", "10.00"],
        ["4", "70.00"],
        ["5", "65.25 (−4.75)"],
        ["6", "71.00 (+1.00)"],
        ["auto", "69.00 (−1.00)"],
    ]
    assert [entry.bold for entry in table.entries[0]] == [False, True, False, False, False]


def test_a_drop_is_never_taken_from_another_setting():
    runs = [outcome(0.9, fhat=4), outcome(0.8, fhat=5), outcome(0.5, fhat=5, momentum=0.9)]
    (table,) = tabulate(runs).tables
    assert body(table) == [["4", "90.00", "–"], ["5", "80.00 (−10.00)", "50.00"]]


def test_drops_reach_across_tables():
    runs = [outcome(0.9, fhat=4), outcome(0.8, fhat=5)]
    assert [body(t) for t in tabulate(runs, (), ()).tables] == [[["90.00"]], [["80.00 (−10.00)"]]]


@pytest.mark.parametrize(
    ("kind", "shown", "said"),
    # Student's t is 4.303 for two degrees of freedom.
    [("std", "10.00", "their standard deviation"), ("ci", "24.84", "its 95% confidence interval")],
)
def test_seeds_give_the_mean_and_its_spread(kind, shown, said):
    runs = [outcome(0.5 + seed / 10, seed=seed) for seed in range(3)]
    (table,) = tabulate(runs, plus_minus=kind).tables
    assert body(table) == [[f"60.00 ± {shown}"]]
    assert table.plain_notes == [f"Each entry is the mean of 3 seeds ± {said}."]
    assert table.sheet.iloc[0].tolist() == [60, 10, 24.8414]


@given(st.lists(st.tuples(st.integers(40, 60), st.integers(40, 70)), min_size=2, max_size=6))
def test_bold_follows_a_paired_test_over_the_seeds(pairs):
    a, b = np.transpose(pairs) / 100
    hypothesis.assume(np.ptp(a - b) > 1e-9 and abs(a.mean() - b.mean()) > 1e-9)
    runs = [
        outcome(x[k], strategy=r, seed=k) for r, x in (("a", a), ("b", b)) for k in range(len(a))
    ]
    (table,) = tabulate(runs).tables
    tied = ttest_rel(a, b).pvalue >= 0.05
    expected = [not tied and a.mean() > b.mean(), not tied and b.mean() > a.mean()]
    assert [table.is_strong(entry) for entry in table.entries[0]] == expected
    assert "paired t-test" in table.plain_notes[0]


def in_bold(**results):
    """The rules in bold, given each rule's results by seed. A pair also gives a run's status."""
    runs = [
        outcome(*(x if isinstance(x, tuple) else [x]), strategy=rule, seed=seed)
        for rule in results
        for seed, x in enumerate(results[rule])
    ]
    (table,) = tabulate(runs).tables
    return [rule for (rule,), (entry,) in table.lines if entry.best]


def test_a_small_steady_lead_counts_however_much_the_seeds_differ():
    assert in_bold(a=[0.3, 0.6, 0.9], b=[0.31, 0.611, 0.909]) == ["b"]


def test_a_lead_must_hold_against_every_rival():
    assert not in_bold(a=[0.3, 0.6, 0.9], b=[0.31, 0.611, 0.909], c=[0.35, 0.5, 0.9])


def test_one_seed_or_the_same_gap_by_chance_earns_no_bold():
    assert not in_bold(a=[0.9], b=[0.1])
    assert not in_bold(a=[0.91, 0.96], b=[0.9, 0.95])
    assert in_bold(a=[1.0, 1.0], b=[0.0, 0.0]) == ["a"]


def test_a_rule_that_lost_a_run_earns_no_bold():
    rivals = {"b": [0.5, 0.51, 0.5], "c": [0.1, 0.1, 0.12]}
    assert in_bold(a=[0.9, 0.91, 0.92], **rivals) == ["a"]
    assert not in_bold(a=[0.9, 0.91, (0, "failed")], **rivals)
    assert in_bold(a=[0.9, 0.91, (0.92, "diverged")], **rivals) == ["b"]


@pytest.mark.parametrize("seeds", [2, 3])
def test_equal_rules_seldom_earn_bold(seeds):
    def column(results):
        return pd.Series([Entry(str(x), merit=x.mean(), by_seed=pd.Series(x)) for x in results])

    noise = np.random.default_rng(0).normal(size=(300, 4, seeds))
    assert sum(entry.best for results in noise for entry in with_best(column(results))) <= 15


def test_a_copied_run_is_not_a_second_seed():
    assert body(tabulate([outcome(0.5), outcome(0.5)]).tables[0]) == [["50.00"]]


def test_seed_and_lr_can_be_axes():
    runs = [outcome(c["lr"] + c["seed"] / 100, **c) for c in grid(seed=[0, 1], lr=[0.1, 0.2])]
    (table,) = tabulate(runs, ("seed",), ("lr",)).tables
    assert body(table) == [["0", "10.00", "20.00"], ["1", "11.00", "21.00"]]


def test_the_best_lr_is_chosen_on_the_mean_over_seeds():
    results = {0.1: [0.9, 0.1], 0.2: [0.6, 0.6], 0.5: [0.99]}
    runs = [outcome(a, lr=lr, seed=s) for lr in results for s, a in enumerate(results[lr])]
    accuracies = tabulate(runs)
    assert body(accuracies.tables[0]) == [["60.00 ± 0.00 [0.2]"]]
    assert "best lr of 0.1, 0.2, 0.5, by its test accuracy over all its attacks" in notes(
        accuracies
    )


def test_each_rule_has_one_lr_which_is_chosen_without_attack():
    results = {("cwtm", 0.1): (0.9, 0.2), ("cwtm", 0.2): (0.8, 0.7)}
    results |= {("krum", 0.1): (0.6, 0.5), ("krum", 0.2): (0.7, 0.1)}
    runs = [
        outcome(accuracy, strategy=rule, lr=lr, attack=attack, f=f)
        for (rule, lr), row in results.items()
        for (attack, f), accuracy in zip((("none", 0), ("ipm", 4)), row, strict=True)
    ]
    accuracies = tabulate(runs)
    assert [row[:3] for row in body(accuracies.tables[0])] == [
        ["cwtm", "90.00 [0.1]", "20.00 [0.1]"],
        ["krum", "70.00 [0.2]", "10.00 [0.2]"],
    ]
    assert "by its test accuracy without attack." in notes(accuracies)


def test_an_lr_that_follows_another_key_is_stated_and_not_chosen():
    accuracies = tabulate([outcome(alpha=0.1, lr=0.05), outcome(alpha=1.0, lr=0.2)])
    assert accuracies.tables[0].notes == ["lr = 0.05 where α = 0.1; otherwise 0.2."]
    assert notes(accuracies) == ""


def test_any_other_swept_key_makes_separate_tables():
    cells = grid(fhat=[4, 5], alpha=[0.1, 1.0], model=["cnn", "mlp"])
    runs = [outcome(batch_size=64 if cell["model"] == "cnn" else None, **cell) for cell in cells]
    titles = [table.title for table in tabulate(runs).tables]
    assert titles == [f"Test accuracy (%) at model = {model}" for model in ("cnn", "mlp")]


@pytest.mark.parametrize(
    ("rows", "columns", "expected"),
    [
        (("alpha",), None, (("alpha",), ("f", "fhat"))),
        (None, ("fhat",), (("f", "alpha"), ("fhat",))),
        (("attack",), None, (("attack",), ("alpha", "fhat"))),
    ],
)
def test_the_axis_that_is_not_given_takes_the_remaining_keys(rows, columns, expected):
    cells = runs_frame([outcome(**c) for c in grid(fhat=[4, 5], f=[0, 4], alpha=[0.1, 1.0])])
    assert choose_axes(cells, rows, columns) == expected


def test_rules_against_attacks_with_the_worst_case():
    results = {
        ("mean", 4): [0.9, 0.2, 0.1, 0.3],
        ("krum", 4): [0.8, 0.7, 0.6, 0.5],
        ("auto", "auto"): [0.85, 0.8, 0.75, None],
    }
    attacks = [("none", 0), ("alie", 4), ("opt_alie", 4), ("ipm", 4)]
    runs = [
        outcome(accuracy, strategy=rule, fhat=fhat, attack=attack, f=f)
        for (rule, fhat), row in results.items()
        for (attack, f), accuracy in zip(attacks, row, strict=True)
        if accuracy
    ]
    (table,) = tabulate(runs[::-1]).tables
    assert table.headings == [("none",), ("alie",), ("opt_alie",), ("ipm",), ("worst case",)]
    assert body(table) == [
        ["mean", "90.00", "20.00", "10.00", "30.00", "10.00 opt_alie"],
        ["krum", "80.00", "70.00", "60.00", "50.00", "50.00 ipm"],
        ["auto", "85.00", "80.00", "75.00", "–", "75.00* opt_alie"],
    ]


def test_where_lower_is_better_the_best_lr_and_the_worst_case_turn_round():
    losses = {("alie", 0.1): 2.0, ("alie", 0.2): 0.00125, ("ipm", 0.1): 0.5, ("ipm", 0.2): 3.0}
    runs = [outcome(attack=attack, lr=lr) for attack, lr in losses]
    for run, loss in zip(runs, losses.values(), strict=True):
        run.result["loss"] = loss
    (table,) = tabulate(runs, metric=LOSS).tables
    assert table.title == "Test loss"
    assert body(table) == [["cwtm", "2 [0.1]", "0.5 [0.1]", "2 alie"]]


def test_an_attacks_option_gets_columns_of_its_own():
    runs = [
        outcome(attack="ipm"),
        outcome(attack="alie"),
        outcome(attack="alie", **{"attack.z": 3}),
    ]
    (table,) = tabulate(runs).tables
    assert table.headings[:3] == [("alie", "attack.z = 1.5"), ("alie", "attack.z = 3"), ("ipm", "")]


@pytest.mark.parametrize(
    ("key", "parts", "shown"),
    [
        ("attack.factor", ["ipm", "ipm", "alie"], ["0.5", "2", ""]),
        ("strategy.max_norm", ["krum_clip", "krum_clip", "krum"], ["0.5", "2", ""]),
        ("strategy.memory", ["mine.rule", "mine.rule", "mine.other"], ["0.5", "default", ""]),
        ("model.hidden", ["mlp", "mlp", "cnn"], ["0.5", "64", ""]),
        ("data.test", ["table", "table", "mnist"], ["0.5", "0.2", ""]),
    ],
)
def test_an_option_that_was_not_set_shows_its_value_or_else_nothing(key, parts, shown):
    options = [{key: 0.5}, {}, {}]
    runs = [outcome(**{key.split(".")[0]: p}, **o) for p, o in zip(parts, options, strict=True)]
    assert runs_frame(runs)[key].tolist() == shown


def test_cells_without_a_full_result_are_marked():
    statuses = [
        ("finished", "diverged"),
        ("finished", "failed"),
        ("failed", "failed"),
        ("unfinished",),
    ]
    runs = [
        outcome(0.1, status, fhat=fhat, seed=seed)
        for fhat, row in enumerate(statuses)
        for seed, status in enumerate(row)
    ]
    accuracies = tabulate(runs)
    texts = [row[1] for row in body(accuracies.tables[0])]
    assert texts == ["10.00† ± 0.00", "10.00*", "failed", "unfinished"]
    assert "† A run diverged" in notes(accuracies)
    assert "* Rests on fewer runs" in notes(accuracies)


def test_the_paper_stands_beside_ours_with_what_differs():
    runs = [outcome(fhat=fhat, alpha=0.1, data="cifar10") for fhat in (4, 7)]
    accuracies = tabulate(runs, paper=True)
    assert body(accuracies.tables[0]) == [
        ["4", "50.00", "54.58"],
        ["7", "50.00 (+0.00)", "43.69 (−10.89)"],
    ]
    assert "model = mlp (paper: resnet20); rounds = 60 (paper: 800)" in notes(accuracies)
    assert "data =" not in notes(accuracies)


def test_the_differences_from_the_paper_are_its_own_words_and_include_jpeg():
    (run,) = runs = [outcome(alpha=0.1, data="cifar10", missing="honest", lr=0.1)]
    run.result["jpeg"] = True
    said = notes(tabulate(runs, paper=True))
    assert "lr = 0.1 (paper: tuned for each cell over 0.05, 0.1, 0.2 and 0.5)" in said
    assert ("JPEG" in said, "missing" in said) == (True, False)


def test_the_papers_own_settings_are_recognised():
    paper = {"data": "cifar10", "model": "resnet20", "rounds": 400, "local_steps": 98}
    paper |= {"batch_size": 64, "schedule": "paper", "weight_decay": 5e-4}
    runs = [outcome(**paper, **cell) for cell in grid(f=[0, 4], lr=[0.5, 0.2, 0.1, 0.05])]
    assert "These runs have its settings." in notes(tabulate(runs, paper=True))
    assert "none of these cells" in notes(tabulate([outcome(alpha=3.0)], paper=True))


CHOICES = {
    "strategy": ["cwtm", "krum"],
    "attack": ["none", "alie", "ipm"],
    "f": [0, 4],
    "fhat": [0, 4, 5, "auto"],
    "alpha": [0.1, 1.0],
    "sample": [None, 12],
    "pre": [[], ["nnm"]],
}
SETTINGS = st.fixed_dictionaries(
    {key: st.sampled_from(values) for key, values in CHOICES.items()},
    optional={"attack.z": st.just(2.0)},
)
AXIS = st.none() | st.lists(st.sampled_from(list(CHOICES)), unique=True, max_size=2).map(tuple)


def in_order(settings):
    return str(sorted(settings.items()))


@hypothesis.settings(max_examples=25)
@given(st.lists(SETTINGS, min_size=1, max_size=12, unique_by=in_order), AXIS, AXIS)
def test_every_setting_is_shown_once_and_alone_however_ragged_the_sweep(settings, rows, columns):
    runs = [outcome(index / 100, **each) for index, each in enumerate(settings)]
    columns = columns and tuple(key for key in columns if key not in (rows or ()))
    shown = [
        entry.fields[""]
        for table in tabulate(runs, rows, columns).tables
        for _, entries in table.lines
        for heading, entry in zip(table.headings, entries, strict=True)
        if heading[-1] != "worst case" and "" in entry.fields
    ]
    assert sorted(shown) == list(range(len(runs)))
