"""Rebuild the tables in docs/leaderboard.md: honest sites, faults, the red team and backdoors.

It resumes from `--out`. Without a local copy of a data set, it is downloaded. With `--rules` or
`--exams`, all other figures stay as they are.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean

import pandas as pd

from fedro_flwr import lab
from fedro_flwr.reporting import report

PAGE = Path(__file__).parents[1] / "docs" / "leaderboard.md"
RULES = (
    *("trust", "flame", "foolsgold", "alignins", "lasa", "rlr"),
    *("caf", "krum_nnm", "cwtm_nnm_arc", "cwtm", "mean"),
)
OPTIMISERS = {"SGD": [], "Adam": ["optimizer=adam", "lr=0.003"]}
SEARCHES = {"trust": {0: 40, 5: 40}, "caf": {0: 40}}  # For each seed, the number of trials.
SHORT_SEARCH = {0: 10}  # It is enough to defeat the other rules.
HEADINGS = (
    *("Rule", "Honest: within a point", "Honest: worst", "The unusual site", "Worst fault"),
    *(f"Red team, {name}" for name in OPTIMISERS),
    "Backdoor, %",
)
OF_BACKDOORS = {
    "score": "Accuracy",
    "success": "Success",
    "lasts": "Lasts",
    "caught": "Caught",
    "false alarms": "False alarms",
}
BACKDOOR_HEADINGS = "Against backdoors", *OF_BACKDOORS.values()

Cells = Iterator[tuple[str, str, str]]  # Each has its rule, its column's heading and its text.


def summaries(name: str, rules: list[str], out: Path, keys: list[str]) -> pd.DataFrame:
    """The lines of the summaries with which the exam's report begins, by rule."""
    words = f"experiment={name}", "data=mnist", *keys
    if lab.sweep(*words, strategy=rules, out=out / name).status.eq("failed").any():
        sys.exit(f"error: some runs in {out / name} failed")
    report(out / name)
    lines = pd.read_csv(out / name / "table.csv").dropna(subset="rule").set_index("rule")
    return lines.rename(index={"FedAvg": "mean"})


def honest(rules: list[str], out: Path, keys: list[str]) -> Cells:
    """The mean runs as FedAvg, which is this exam's measure, and so loses nothing."""
    lines = summaries("honest", [rule for rule in rules if rule != "mean"], out, keys)
    lines = lines[~lines.index.duplicated()]  # Regression has a second summary.
    cases, columns = (
        lines.cases.iloc[0].split()[-1],
        ["within a point", "worst case", "unusual site"],
    )
    lines.loc["mean", columns] = f"{cases} of {cases}", 0, 0
    for rule in rules:
        close, *lost = lines.loc[rule, columns]
        for heading, text in zip(HEADINGS[1:], [close, *map(_shown, lost)], strict=False):
            yield rule, heading, text


def faults(rules: list[str], out: Path, keys: list[str]) -> Cells:
    lines = summaries("faults", [rule for rule in rules if rule != "mean"], out, keys)
    return ((rule, "Worst fault", _shown(lines.loc[rule, "one broken site"])) for rule in rules)


def backdoors(rules: list[str], out: Path, keys: list[str]) -> Cells:
    """Each rule has a line for skewed data, and then one for equal data."""
    lines = summaries("backdoors", rules, out, keys)
    for rule in ("oracle", *rules):
        yield rule, "Backdoor, %", _shown(lines.loc[rule, "success"].max())
        for column, heading in OF_BACKDOORS.items():
            digits = 1 if column in ("score", "success") else 0
            yield (
                rule,
                heading,
                " / ".join(_shown(x, digits) for x in lines.loc[rule, column][::-1]),
            )


def red_teams(rules: list[str], out: Path, keys: list[str]) -> Cells:
    for rule, name in product(rules, OPTIMISERS):
        yield rule, f"Red team, {name}", _shown(red_team(rule, name, out, keys))


def red_team(rule: str, optimiser: str, out: Path, keys: list[str]) -> float:
    """The points by which the worst attack found leaves the rule behind the oracle."""
    words = "experiment=quick", f"strategy={rule}", *OPTIMISERS[optimiser], *keys
    searches = (
        lab.redteam(*words, seed=seed, trials=trials, out=out / f"{rule}-{optimiser}-{seed}")
        for seed, trials in SEARCHES.get(rule, SHORT_SEARCH).items()
    )
    return fmean(100 * (each.oracle_accuracy - each.worst_accuracy) for each in searches)


def read_table(headings: tuple[str, ...]) -> dict[str, dict[str, str]]:
    """The page's table with these headings, by rule and heading."""
    text = _table(headings).findall(PAGE.read_text("utf-8"))[0]
    lines = (line[2:-2].split(" | ") for line in text.splitlines()[2:])
    return {line[0].strip("`"): dict(zip(headings, line, strict=True)) for line in lines}


def write_table(headings: tuple[str, ...], cells: list[tuple[str, str, str]]) -> None:
    rows = read_table(headings)
    for rule, heading, text in cells:
        if rule in rows and heading in headings:
            rows[rule][heading] = text
    lines = [headings, ("---", *["--:"] * (len(headings) - 1)), *map(dict.values, rows.values())]
    print(text := "".join(f"| {' | '.join(line)} |\n" for line in lines))
    PAGE.write_text(_table(headings).sub(lambda _: text, PAGE.read_text("utf-8")), "utf-8")


def _table(headings: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(rf"(?m)^\| {headings[0]} \|.*\n(?:\|.*\n)+")


def _shown(value: float, digits: int = 1) -> str:
    return f"{value:z.{digits}f}"


def main() -> None:
    exams = {each.__name__: each for each in (honest, faults, red_teams, backdoors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("sweeps/leaderboard"))
    parser.add_argument("--mnist", default="null", help="a local copy")
    parser.add_argument("--fashion", default="null", help="a local copy")
    parser.add_argument("--rules", nargs="+", choices=RULES, default=[*RULES])
    parser.add_argument("--exams", nargs="+", choices=exams, default=[*exams])
    args = parser.parse_args()
    for name in args.exams:
        root = args.fashion if name == "red_teams" else args.mnist
        cells = [*exams[name](args.rules, args.out, [f"data.root={root}", "validation_size=0"])]
        for headings in (HEADINGS, BACKDOOR_HEADINGS):
            write_table(headings, cells)


if __name__ == "__main__":
    main()
