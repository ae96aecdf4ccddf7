"""Rebuild the table in docs/leaderboard.md: the red team against each rule, and the faults.

It resumes from `--out`. Further words, such as data.root=PATH, are keys for every run.
"""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fedro_flwr import lab
from fedro_flwr.reporting import report
from fedro_flwr.search.words import brief

PAGE = Path(__file__).parents[1] / "docs" / "leaderboard.md"
NO_DATA = "validation_size=0"
RULES = ("trust", "cwtm_nnm_arc", "mean", "cwtm", "krum_nnm", "caf", "fltrust")
HEADINGS = (
    *("Rule", "No attack, 16 clients", "No attack, few sites", "A lone class's recall"),
    *("Worst fault", "Worst known attack", "Worst found"),
)


def under_attack(rule: str, out: Path, keys: list[str]) -> dict[str, tuple[float, str]]:
    """For no attack, the worst named and the worst of all: points behind the oracle, and how."""
    found = lab.redteam("experiment=gauntlet", *keys, strategy=rule, out=out / rule).summary
    gaps = {
        kind: (100 * (each["oracle"] - each["mean"]), brief(each["attack"]))
        for kind, each in found["confirmed"].items()
    }
    return gaps | {"worst": (100 * (found["oracle"] - found["worst"]), brief(found["attack"]))}


def under_faults(rules: Sequence[str], out: Path, keys: list[str]) -> pd.DataFrame:
    """By rule, the report's summary. The mean runs as FedAvg, which the experiment has anyway."""
    robust = [rule for rule in rules if rule != "mean"]
    lab.sweep("experiment=faults", *keys, strategy=robust, seed=[0, 1], out=out)
    report(out)
    summary = pd.read_csv(out / "table.csv").dropna(subset="rule")
    if summary.cases.nunique() > 1:
        sys.exit(f"error: some rules lack cases; see {out / 'report.html'}")
    return summary.set_index("rule").rename(index={"FedAvg": "mean"})


def table(attacks: dict[str, dict[str, tuple[float, str]]], faults: pd.DataFrame) -> str:
    lines = [HEADINGS, ("---", *["--:"] * (len(HEADINGS) - 1))]
    for rule in sorted(attacks, key=lambda rule: attacks[rule]["worst"]):
        calm, named, worst = (attacks[rule][kind] for kind in ("calm", "named", "worst"))
        own = faults.loc[rule]
        gaps = calm[0], own["no fault"], own["lone class's recall"]
        fault = f"{own['one broken site']:z.1f} ({own['under']})"
        known = f"{named[0]:z.1f} (`{named[1].split()[0]}`)"
        name = rule if "`" in rule else f"`{rule}`"
        lines.append((name, *map("{:z.1f}".format, gaps), fault, known, f"**{worst[0]:z.1f}**"))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("sweeps/leaderboard"))
    parser.add_argument("keys", nargs="*")
    args = parser.parse_args()

    attacks = {rule: under_attack(rule, args.out, args.keys) for rule in RULES}
    faults = under_faults(RULES, args.out / "faults", args.keys)
    name, out, keys = "`trust`, no data", args.out / "no_data", [NO_DATA, *args.keys]
    attacks[name] = under_attack("trust", out, keys)
    own = under_faults(["trust"], out / "faults", keys).loc[["trust"]]
    faults = pd.concat([faults, own.set_axis([name])])
    text = table(attacks, faults)
    print(text)
    page = re.sub(r"(?m)^\| Rule \|.*\n(\|.*\n)+", lambda _: text, PAGE.read_text("utf-8"), count=1)
    PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
