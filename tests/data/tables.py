"""A small table of patients, and ways to save it."""

import csv
from io import StringIO

import numpy as np
import pandas as pd
import torch

from fedro_flwr.data.options import TableOptions
from fedro_flwr.data.table.read import read_table
from fedro_flwr.training.examples import Examples

SIZES = {"Zürich": 120, "Graz": 60, "Malmö": 40, "Oslo": 16, "Tromsø": 4}


def patients():
    rng, rows = np.random.default_rng(0), sum(SIZES.values())
    age, smoker = rng.integers(20, 90, rows), rng.choice(["yes", "no"], rows)
    risk = (age - 55) / 10 + 2 * (smoker == "yes") - 1
    frame = pd.DataFrame(
        {
            "Age": age,
            "Dose": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(2, 1, rows).round(2)),
            "Cost": (5000 + 800 * risk + rng.normal(0, 200, rows)).round(1),
            "Smoker": smoker,
            "Seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=rows), "D"),
            "Site": np.repeat([*SIZES], [*SIZES.values()]),
            "Outcome": np.where(risk > 0, "ill", "well"),
        }
    )
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def as_csv(rows, **dialect):
    csv.writer(text := StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def read(source, tmp_path=None, **options):
    if isinstance(source, str | bytes):
        data, source = source.encode() if isinstance(source, str) else source, tmp_path / "t.csv"
        source.write_bytes(data)
    return read_table(source, TableOptions(**{"label": "Outcome"} | options))


def inputs(records):
    """As the model gets them."""
    rows = Examples(torch.tensor(records.x), torch.tensor(records.y), None, records.inputs.widths)
    return rows.batch(slice(None))[0].numpy()
