"""What each kind of evidence is worth to `trust`: a case that needs it, with and without it.

It resumes from `--out`. Without a local copy of Fashion-MNIST, it is downloaded.
"""

import argparse
from pathlib import Path

from fedro_flwr import lab
from fedro_flwr.aggregators.rules.trust import EVIDENCE

ONLY_TRUST = "strategy=trust validation_size=0 hydra.sweeper.cases=null hydra.sweeper.beside=null"
FEW = "experiment=faults"
MANY = "experiment=quick"
ADAM = "optimizer=adam lr=0.003"
COMPOSED = "attack=composed attack.direction"
DISGUISED = "attack.team=apart attack.disguise=rotating attack.cover=0.7"
CASES = {
    "conflict": (
        "One of three has wrong labels, and claims 100 times its size",
        f"{FEW} n=3 attack=wrong_labels attack_claim=100",
    ),
    "reversal": (
        "One of three negates its update from round 10, with full batches",
        f"{FEW} n=3 attack=negated attack_start=10 rounds=14 batch_size=null local_epochs=5 "
        "model.norm=true",
    ),
    "agreement": ("One of three trains from an old model", f"{FEW} n=3 attack=stale"),
    "climbing": ("One of three negates its update throughout", f"{FEW} n=3 attack=negated"),
    "peaks": (
        "One of five attacks a class through the biases and gains, under Adam",
        f"{FEW} sizes=equal examples=3000 model.norm=true {ADAM} {COMPOSED}=one_class "
        "attack.where=vectors attack.reach=1.3",
    ),
    "stubbornness": ("Four of 16 climb the loss", f"{MANY} attack=ascent"),
    "weights": ("Four of 16 shrink the weights", f"{MANY} attack=shrink"),
    "lag": ("Four of 16 are sleepers, under Adam", f"{MANY} {ADAM} attack=sleeper attack_noise=0"),
    "spikes": (
        "Four of 16 shake the last layer, under Adam",
        f"{MANY} {ADAM} {COMPOSED}=fixed_noise attack.where=last {DISGUISED}",
    ),
    "blame": (
        "One of five strikes in every round from the tenth, under Adam",
        f"{FEW} sizes=equal {ADAM} attack=strike attack_start=10",
    ),
    "likeness": ("Four of 16 attack one class", f"{MANY} {COMPOSED}=one_class"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", default="null", help="a local copy")
    parser.add_argument("--out", type=Path, default=Path("sweeps/evidence"))
    args = parser.parse_args()

    lines = ["| Kind | Case | With it | Without |", "|---|---|--:|--:|"]
    for kind in EVIDENCE:
        case, keys = CASES[kind]
        words = *f"{keys} {ONLY_TRUST}".split(), f"data.root={args.fashion}"
        swept = {"strategy.without": [None, kind], "seed": range(5)}
        runs = lab.sweep(*words, **swept, out=args.out / kind)
        means = 100 * runs.groupby(runs["strategy.without"] == kind).accuracy.mean()
        lines.append(f"| `{kind}` | {case} | {means[False]:.1f} | {means[True]:.1f} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
