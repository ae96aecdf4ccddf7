"""Rebuild the table in docs/leaderboard.md: honest sites, ordinary faults and the red team.

It resumes from `--out`. Without a local copy of a data set, it is downloaded.
"""

import argparse
import re
import sys
from pathlib import Path
from statistics import fmean

import pandas as pd

from fedro_flwr import lab
from fedro_flwr.reporting import report

PAGE = Path(__file__).parents[1] / "docs" / "leaderboard.md"
RULES = "trust", "caf", "krum_nnm", "cwtm_nnm_arc", "cwtm", "mean"
OPTIMISERS = {"SGD": [], "Adam": ["optimizer=adam", "lr=0.003"]}
SEARCHES = {"trust": {0: 40, 5: 40}, "caf": {0: 40}}  # For each seed, the number of trials.
SHORT_SEARCH = {0: 10}  # It is enough to defeat the other rules.
OF_HONEST_SITES = ["worst case", "unusual site"]  # FedAvg is their measure, so it loses nothing.
HEADINGS = (
    *("Rule", "Honest: within a point", "Honest: worst", "The unusual site", "Worst fault"),
    *(f"Red team, {name}" for name in OPTIMISERS),
)


def exam(name: str, out: Path, keys: list[str]) -> pd.DataFrame:
    """By rule, the summary of the exam's report. The mean runs as FedAvg, which is there anyway."""
    words, rules = [f"experiment={name}", "data=mnist", *keys], [x for x in RULES if x != "mean"]
    if lab.sweep(*words, strategy=rules, out=out / name).status.eq("failed").any():
        sys.exit(f"error: some runs in {out / name} failed")
    report(out / name)
    summary = pd.read_csv(out / name / "table.csv").dropna(subset="rule")
    summary = summary.drop_duplicates("rule").set_index("rule")  # Regression has a second summary.
    return summary.rename(index={"FedAvg": "mean"})


def red_team(rule: str, optimiser: str, out: Path, keys: list[str]) -> float:
    """The points by which the worst attack found leaves the rule behind the oracle."""
    words = "experiment=quick", f"strategy={rule}", *OPTIMISERS[optimiser], *keys
    searches = (
        lab.redteam(*words, seed=seed, trials=trials, out=out / f"{rule}-{optimiser}-{seed}")
        for seed, trials in SEARCHES.get(rule, SHORT_SEARCH).items()
    )
    return fmean(100 * (each.oracle_accuracy - each.worst_accuracy) for each in searches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("sweeps/leaderboard"))
    parser.add_argument("--mnist", default="null", help="a local copy")
    parser.add_argument("--fashion", default="null", help="a local copy")
    args = parser.parse_args()
    mnist, fashion = ([f"data.root={x}", "validation_size=0"] for x in (args.mnist, args.fashion))

    honest, faults = (exam(name, args.out, mnist) for name in ("honest", "faults"))
    cases = honest.loc["trust", "within a point"].split()[-1]
    honest.loc["mean", ["within a point", *OF_HONEST_SITES]] = f"{cases} of {cases}", 0, 0
    lines = [HEADINGS, ("---", *["--:"] * (len(HEADINGS) - 1))]
    for rule in RULES:
        lost = [*honest.loc[rule, OF_HONEST_SITES], faults.loc[rule, "one broken site"]]
        lost += [red_team(rule, optimiser, args.out, fashion) for optimiser in OPTIMISERS]
        close = honest.loc[rule, "within a point"]
        lines.append((f"`{rule}`", close, *map("{:z.1f}".format, lost)))
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    print(text)
    page = re.sub(r"(?m)^\| Rule \|.*\n(\|.*\n)+", lambda _: text, PAGE.read_text("utf-8"), count=1)
    PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
