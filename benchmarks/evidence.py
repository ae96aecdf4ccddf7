"""What each kind of evidence is worth to `trust`: its accuracy with no data, and without that kind.

It resumes from `--out`. Further words, such as data.root=PATH, are keys for every run.
"""

import argparse
from pathlib import Path
from typing import get_args

import pandas as pd

from fedro_flwr import lab
from fedro_flwr.aggregators.rules.trust import Evidence

ONLY_TRUST = "strategy=trust validation_size=0 hydra.sweeper.cases=null hydra.sweeper.beside=null"
COMPOSED = "experiment=quick attack=composed attack.direction"
CASES = {
    "One of five shrinks the weights": f"{COMPOSED}=shrink attack.where=normalised attack.reach=2 "
    "alpha=1 n=5 f=1",
    "Four of 16 climb the loss": f"{COMPOSED}=ascent attack.disguise=fixed attack_noise=0",
    "One of three is stale": "experiment=faults n=3 attack=stale",
    "Four of 16 attack one class": f"{COMPOSED}=one_class attack.target=3 attack.reach=1.3",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("sweeps/evidence"))
    parser.add_argument("keys", nargs="*")
    args = parser.parse_args()

    kinds, columns = [None, *get_args(Evidence)], {}
    for k, (case, keys) in enumerate(CASES.items()):
        words = *f"{keys} {ONLY_TRUST}".split(), *args.keys
        swept = {"strategy.without": kinds, "seed": [0, 1, 2]}
        runs = lab.sweep(*words, **swept, out=args.out / str(k))
        columns[case] = (
            100 * runs.groupby(runs["strategy.without"].fillna("nothing")).accuracy.mean()
        )
    table = pd.DataFrame(columns).reindex(["nothing", *kinds[1:]])
    print("| Without |", " | ".join(table), "|\n|---" + "|--:" * len(CASES) + "|")
    for kind, line in table.iterrows():
        print(f"| {kind} |", " | ".join(map("{:.1f}".format, line)), "|")


if __name__ == "__main__":
    main()
