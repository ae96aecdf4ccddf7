"""Table 3 of "Trade-off in Estimating the Number of Byzantine Clients in Federated Learning"."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fedro_flwr.reporting.cells import Cell, plain
from fedro_flwr.reporting.words import UNSET, rank, show
from fedro_flwr.store.identity import DEFAULTS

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


def accuracy(settings: Mapping[str, Any]) -> float | None:
    """The paper's figure for this f, α and f̂, if it has one."""
    column = TABLE_3.get((settings.get("f", -1), settings.get("alpha", -1)), ())
    return dict(enumerate(column)).get(settings.get("fhat", -1))


def comparison(cells: Sequence[Cell]) -> str:
    """Says how far the two sets of figures can be compared."""
    shared = [cell for cell in cells if accuracy(cell.settings) is not None]
    if not shared:
        return "The paper's Table 3 has none of these cells."
    differing: dict[str, set[tuple[Any, Any]]] = {}
    for cell in shared:
        theirs = _settings(cell.settings["f"], cell.settings["alpha"])
        for key, ours in cell.settings.items():
            value = plain(theirs.get(key, UNSET))
            if key not in ("f", "fhat", "alpha", "seed", "lr") and ours != value:
                differing.setdefault(key, set()).add((ours, value))
    parts = [
        f"{key} = {_either(o for o, _ in pairs)} (paper: {_either(t for _, t in pairs)})"
        for key, pairs in differing.items()
    ]
    if (tried := {run.settings["lr"] for cell in shared for run in cell.tried}) != STEP_SIZES:
        parts.append(f"lr = {_either(tried)} (paper: the best of {_either(STEP_SIZES)})")
    verdict = f"These runs differ: {'; '.join(parts)}" if parts else "These runs have its settings"
    return f"The paper's figures are its Table 3, for ResNet-20 on CIFAR-10. {verdict}."


def _settings(f: int, alpha: float) -> dict[str, Any]:
    return DEFAULTS | {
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
    *others, last = map(show, sorted(set(values), key=lambda value: rank([value])))
    return f"{', '.join(others)} or {last}" if others else last
