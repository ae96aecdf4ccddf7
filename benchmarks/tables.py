"""Tables under one attacker against a central linear model.

    python -m benchmarks.tables FOLDER

FOLDER holds the files that are named below.
"""

import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from fedro_flwr import lab
from fedro_flwr.data.options import TableOptions
from fedro_flwr.data.table.read import read_table
from fedro_flwr.training.examples import Examples

HOUSING = {"label": "median_house_value"}
TABLES = [
    ("heart_disease_uci.csv", {"label": "num", "client": "dataset"}),
    ("processed.cleveland.data", {"label": "14", "header": False}),
    ("winequality-red.csv", {"label": "quality"}),
    ("penguins.csv", {"label": "species"}),
    ("housing.csv", HOUSING),
    ("housing.csv", HOUSING | {"client": "ocean_proximity"}),
]


def compare(file: Path, options: dict) -> str:
    r = read_table(file, TableOptions(**options))

    x = Examples(torch.tensor(r.x), torch.tensor(r.y), widths=r.inputs.widths).spelt_out().x.numpy()

    def linear(without: str | None) -> float:
        rows = ~r.test & (r.owners != (r.clients.index(without) if without else -1))
        model = LogisticRegression(max_iter=2000) if r.classes else Ridge()
        return model.fit(x[rows], r.y[rows]).score(x[r.test], r.y[r.test])

    keys = {f"data.{name}": value for name, value in (options | {"root": file}).items()}
    with redirect_stdout(StringIO()):
        runs = [lab.run(data="table", f=1, fhat=1, seed=seed, **keys).metrics for seed in range(3)]
    ours = [run["accuracy" if r.classes else "r2"] for run in runs]
    honest = fmean(linear(run["clients"][-1]) for run in runs) if r.clients else np.nan
    return (
        f"{file.name}, {len(runs[0]['clients'])} clients, {r.test.sum()} test rows: "
        f"ours {fmean(ours):.3f} ± {np.std(ours, ddof=1):.3f}, linear {linear(None):.3f}, "
        f"linear without the attacker's rows {honest:.3f}"
    )


if __name__ == "__main__":
    for name, options in TABLES:
        print(compare(Path(sys.argv[1], name), options), flush=True)
