"""Table 3 of "Trade-off in Estimating the Number of Byzantine Clients in Federated Learning"."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from fedro_flwr._util.words import show
from fedro_flwr.reporting.labels import UNSET, rank
from fedro_flwr.store.identity import BASELINE

KEYS = ("f", "alpha", "fhat")

# Top-1 accuracy in percent, by (f, α), for f̂ = 0 to 7.
TABLE_3 = {
    (0, 0.1): (65.61, 62.28, 53.01, 51.87, 48.47, 47.25, 45.27, 43.38),
    (0, 1.0): (78.76, 77.31, 77.13, 76.76, 76.80, 76.93, 75.32, 75.01),
    (0, 10.0): (80.24, 79.45, 79.63, 78.28, 77.93, 77.67, 77.91, 77.87),
    (4, 0.1): (10.01, 12.85, 9.17, 11.46, 54.58, 49.83, 47.65, 43.69),
    (4, 1.0): (10.11, 10.04, 10.00, 23.98, 74.19, 73.53, 72.62, 72.45),
    (4, 10.0): (10.01, 10.00, 9.85, 25.70, 75.80, 75.77, 74.35, 74.02),
}
STEP_SIZES = {0.5, 0.2, 0.1, 0.05}
_BY_TEXT = {
    (show(f), show(alpha), show(fhat)): value
    for (f, alpha), column in TABLE_3.items()
    for fhat, value in enumerate(column)
}


def accuracy(settings: Mapping[str, Any]) -> float | None:
    """The paper's figure for this f, α and f̂, if it has one."""
    f, alpha, fhat = (show(settings.get(key)) for key in KEYS)
    return _BY_TEXT.get((f, alpha, fhat))


def change(settings: Mapping[str, str]) -> float | None:
    """The paper's figure for these settings minus its figure at f̂ = f, if f̂ is above f."""
    value, exact = accuracy(settings), accuracy({**settings, "fhat": settings["f"]})
    return value - exact if value and exact and int(settings["fhat"]) > int(settings["f"]) else None


def comparison(cells: pd.DataFrame) -> str:
    """A note on the settings in which these cells' runs differ from the paper's runs."""
    cells = cells[[bool(accuracy(run.settings)) for run in cells.run]]
    runs = [*cells.tried.explode()]
    if not (shared := [run.settings for run in runs]):
        return "The paper's Table 3 has none of these cells."
    pairs = [(ours, _settings(ours["f"], ours["alpha"])) for ours in shared]
    parts = []
    # The paper says nothing of missing replies, and its clients always send one.
    aside = *KEYS, "seed", "lr", "missing"
    for key in dict.fromkeys(k for each in shared for k in each if k not in aside):
        both = [(ours.get(key, UNSET), theirs.get(key, UNSET)) for ours, theirs in pairs]
        if differing := [(a, b) for a, b in both if a != b]:
            here, there = zip(*differing, strict=True)
            parts.append(f"{key} = {_either(here)} (paper: {_either(there)})")
    ways = [*dict.fromkeys(map(str, cells.choice.dropna()))]
    swept = [{run.settings["lr"] for run in each} for each in cells.tried[cells.choice.isna()]]
    if others := [tried for tried in swept if tried != STEP_SIZES]:
        some = f" in {len(others)} of {len(cells)} cells" if len(others) < len(cells) else ""
        ways.append(_either(set().union(*others)) + some)
    if ways:
        tuned = f"tuned for each cell over {_either(STEP_SIZES).replace(' or ', ' and ')}"
        parts.append(f"lr = {', or '.join(ways)} (paper: {tuned})")
    if any(run.measured("jpeg") for run in runs):
        parts.append("the images were read from JPEG files (paper: the originals)")
    verdict = f"These runs differ: {'; '.join(parts)}" if parts else "These runs have its settings"
    return f"The paper's figures are its Table 3, for ResNet-20 on CIFAR-10. {verdict}."


def _settings(f: int, alpha: float) -> dict[str, Any]:
    return BASELINE | {
        "attack": "gaussian" if f else "none",
        "data": "cifar10",
        "model": "resnet20",
        "rounds": 800 if alpha == 0.1 else 400,
        "local_steps": 49 if alpha == 0.1 else 98,
        "batch_size": 64,
        "schedule": "paper",
        "weight_decay": 5e-4,
    }


def _either(values: Iterable[Any]) -> str:
    *others, last = dict.fromkeys(map(show, sorted(values, key=rank)))
    return f"{', '.join(others)} or {last}" if others else last
