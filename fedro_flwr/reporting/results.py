"""results.csv, with one line for each run, and CSV that a spreadsheet opens without running it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fedro_flwr._util.words import printable, show
from fedro_flwr.reporting.labels import rank
from fedro_flwr.reporting.output import publish
from fedro_flwr.settings.metrics import OF_A_WHOLE_RUN
from fedro_flwr.store.layout import RESULTS
from fedro_flwr.store.reading import Run

_SETTINGS = ("strategy", "attack", "n", "f", "fhat", "alpha", "seed")
_NUMBER = re.compile(r"[+-]?[\d.]+(e[+-]?\d+)?")
# Where the list separator is a semicolon, a spreadsheet starts a new field after one.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[ "]*[=+\-@])""")


def write_results(folder: Path, runs: Sequence[Run]) -> Path:
    return publish(folder, RESULTS, to_csv(results_frame(runs)))


def results_frame(runs: Sequence[Run], further: Sequence[str] = ()) -> pd.DataFrame:
    """`further` names metrics that get a column although no task or attack declares them."""

    def line(run: Run) -> dict[str, Any]:
        measures = {key: run.measured(key) for key in ("accuracy", "loss", "train_loss", "seconds")}
        about = {"rounds_done": run.measured("rounds"), "cell": run.path.resolve().name}
        first = dict.fromkeys(_SETTINGS) | {"status": run.status} | measures | about
        metrics = {metric.name: run.measured(metric.name) for metric in run.metrics}
        metrics |= {m.name: x for m in OF_A_WHOLE_RUN if (x := run.measured(m.name)) is not None}
        # A measure such as lr must not replace the setting of that name.
        metrics |= {f"last_{x}" if x in run.settings else x: run.measured(x) for x in further}
        more = {
            "skipped_rounds": run.measured("skipped_rounds"),
            "warnings": "; ".join(run.caveats) or None,
        }
        return first | {"error": run.measured("error")} | run.settings | metrics | more

    ordered = sorted(runs, key=lambda run: [rank(run.settings[key]) for key in _SETTINGS])
    return pd.DataFrame(map(line, ordered), dtype=object)


def to_csv(frame: pd.DataFrame) -> str:
    fields = [[*map(inert, line)] for line in frame.astype(object).to_numpy()]
    safe = pd.DataFrame(fields, columns=[*map(inert, frame)], dtype=object)
    return str(safe.to_csv(index=False, lineterminator="\n"))


def inert(value: Any) -> Any:
    text = show(value) if isinstance(value, list | dict) else value
    if not isinstance(text, str) or _NUMBER.fullmatch(text):
        return text
    return _FORMULA.sub("'", printable(text))
