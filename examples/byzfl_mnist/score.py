"""A sweep's cells as ByzFL scores them: python score.py FOLDER.

The seeds' curves are averaged, and the highest point counts. After it come each seed's own
highest, and the average's last point.
"""

import sys
from pathlib import Path

import pandas as pd

from fedro_flwr import lab

folder = Path(sys.argv[1])
runs = lab.load(folder).query("status in ('finished', 'diverged')")
for (rule, f, attack), cell in runs.groupby(["strategy", "f", "attack"]):
    seeds = [pd.read_csv(folder / run / "rounds.csv").accuracy for run in cell["cell"]]
    curves = 100 * pd.concat(seeds, axis=1).ffill()
    peaks = " ".join(f"{peak:.1f}" for peak in curves.max())
    average = curves.mean(axis=1)
    print(f"{rule} f={f} {attack}: {average.max():.1f} ({peaks}), last {average.iloc[-1]:.1f}")
