"""How soon the server's alerts name a site that breaks in round 21, and how often they are wrong.

It runs the cases of `experiment=faults`, and resumes from `--out`. Further words, such as
data.root=PATH or strategy=cwtm, are keys for every run.
"""

import argparse
from pathlib import Path

import pandas as pd

from fedro_flwr import lab

START, WITHIN = 21, 5
FAULTS = "unscaled", "big_step", "negated", "stale", "silent", "wrong_labels"
CASES = [
    f"n=3,4,5,8 attack={','.join(FAULTS)} attack_start={START} rounds={START + WITHIN - 1}",
    "n=3,4,5,8 attack=none",
    "lone_class=1 sizes=equal attack=none",
    "sizes=giant attack=none",
    "availability=0.7 attack=none",
]
KEYS = "experiment=faults strategy=trust validation_size=0 alerts=true hydra.sweeper.beside=null"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("sweeps/detection"))
    parser.add_argument("keys", nargs="*")
    args = parser.parse_args()

    given = {word.partition("=")[0]: word for word in [*KEYS.split(), *args.keys]}
    runs = lab.sweep(*given.values(), f"hydra.sweeper.cases={CASES}", out=args.out)
    rounds = [pd.read_csv(args.out / cell / "rounds.csv").set_index("round") for cell in runs.cell]
    runs["named"] = [each.byzantine_alerts.loc[START:].any() for each in rounds]
    runs["wrong"] = [
        each.honest_alerts.any() or each.byzantine_alerts.loc[: START - 1].any() for each in rounds
    ]

    def part(hits: pd.Series) -> str:
        return f"{hits.sum()} of {len(hits)}"

    print("| Fault | Named within five rounds | A sound site is named |\n|---|--:|--:|")
    for fault in FAULTS:
        own = runs[runs.attack == fault]
        print(f"| `{fault}` | {part(own.named)} | {part(own.wrong)} |")
    clean = runs[runs.attack == "none"]
    print(f"| None | | {part(clean.named | clean.wrong)} |")


if __name__ == "__main__":
    main()
