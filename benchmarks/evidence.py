"""What each kind of evidence is worth to `trust`: a case that needs it, with and without it.

It resumes from `--out`. Further words, such as data.root=PATH, are keys for every run.
"""

import argparse
from pathlib import Path

from fedro_flwr import lab
from fedro_flwr.aggregators.rules.trust import EVIDENCE

ONLY_TRUST = "strategy=trust validation_size=0 hydra.sweeper.cases=null hydra.sweeper.beside=null"
FAULT = "experiment=faults"
COMPOSED = "experiment=quick attack=composed attack.direction"
ADAM = "optimizer=adam lr=0.003"
CASES: dict[str, tuple[str, str]] = {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("sweeps/evidence"))
    parser.add_argument("keys", nargs="*")
    args = parser.parse_args()

    lines = ["| Kind | Case | With it | Without |", "|---|---|--:|--:|"]
    for kind in EVIDENCE:
        case, keys = CASES[kind]
        words = *f"{keys} {ONLY_TRUST}".split(), *args.keys
        swept = {"strategy.without": [None, kind], "seed": [0, 1, 2]}
        runs = lab.sweep(*words, **swept, out=args.out / kind)
        means = 100 * runs.groupby(runs["strategy.without"] == kind).accuracy.mean()
        lines.append(f"| `{kind}` | {case} | {means[False]:.1f} | {means[True]:.1f} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
