"""A deployment in one process: real training, and a strategy that is called as Flower calls it."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays

Arrays = list[np.ndarray]


def play_round(
    strategy: Any, t: int, models: Mapping[str, Arrays], sizes: Sequence[int] | None = None
) -> Arrays:
    """The next model. The strategy must have been given `initial_parameters`."""
    results = [
        (SimpleNamespace(cid=site), FitRes(Status(Code.OK, ""), ndarrays_to_parameters(w), k, {}))
        for (site, w), k in zip(models.items(), sizes or [1] * len(models), strict=True)
    ]
    parameters, _ = strategy.aggregate_fit(t, results, [])
    return parameters_to_ndarrays(parameters)
