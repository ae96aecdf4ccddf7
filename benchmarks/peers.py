"""Other libraries' versions of the rules, each called the way it is fastest.

pip install --no-deps byzfl==0.0.11 byzpy==0.1.4 qora-fl==0.4.0
"""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

import numpy as np
import torch

Call = Callable[[], Any]


def load(name: str) -> ModuleType:
    """Import a peer's module without running its package's `__init__`, which needs much more."""
    package = name.partition(".")[0]
    if package not in sys.modules:
        if (spec := find_spec(package)) is None:
            raise ModuleNotFoundError(f"{package} is not installed", name=package)
        sys.modules[package] = module_from_spec(spec)
    return import_module(name)


def contenders(rule: str, x: np.ndarray, fhat: int, steps: int = 0) -> dict[str, Call]:
    """Every peer's call for a rule. `steps` is the number of Weiszfeld's iterations for `gm`."""
    tensor = torch.from_numpy(x)
    calls = {
        "ByzFL (NumPy)": _byzfl(rule, x, fhat, steps),
        "ByzFL (torch)": _byzfl(rule, tensor, fhat, steps),
        "ByzPy": _byzpy(rule, list(tensor), fhat, steps),
        "Flower": _flower(rule, x, fhat),
        "qora-fl": _qora(rule, x, fhat),
    }
    return {name: call for name, call in calls.items() if call}


def _byzfl(rule: str, x: Any, fhat: int, steps: int) -> Call:
    byzfl = load("byzfl.aggregators")
    return {
        "cwtm": lambda: byzfl.TrMean(fhat)(x),
        "cwmed": lambda: byzfl.Median()(x),
        "krum": lambda: byzfl.Krum(fhat)(x),
        "krum_nnm": lambda: byzfl.Krum(fhat)(byzfl.NNM(fhat)(x)),
        "gm": lambda: byzfl.GeometricMedian(nu=1e-12, T=steps + 1)(x),  # its first reaches the mean
    }[rule]


def _byzpy(rule: str, rows: list[torch.Tensor], fhat: int, steps: int) -> Call:
    coordinates = load("byzpy.aggregators.coordinate_wise")
    geometric = load("byzpy.aggregators.geometric_wise")
    nnm = load("byzpy.pre_aggregators").NearestNeighborMixing(fhat)
    return {
        "cwtm": lambda: coordinates.CoordinateWiseTrimmedMean(fhat).aggregate(rows),
        "cwmed": lambda: coordinates.CoordinateWiseMedian().aggregate(rows),
        "krum": lambda: geometric.Krum(fhat).aggregate(rows),
        "krum_nnm": lambda: geometric.Krum(fhat).aggregate(nnm.pre_aggregate(rows)),
        "gm": lambda: geometric.GeometricMedian(max_iter=steps, init="mean").aggregate(rows),
    }[rule]


def _flower(rule: str, x: np.ndarray, fhat: int) -> Call | None:
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    flower = import_module("flwr.server.strategy.aggregate")
    results = [([row], 1) for row in x]
    return {
        "cwtm": lambda: flower.aggregate_trimmed_avg(results, fhat / len(x)),
        "cwmed": lambda: flower.aggregate_median(results),
        "krum": lambda: flower.aggregate_krum(results, fhat, 0),
    }.get(rule)


def _qora(rule: str, x: np.ndarray, fhat: int) -> Call | None:
    if not (
        method := {"cwtm": "trimmed_mean", "cwmed": "median", "krum": f"krum:{fhat}"}.get(rule)
    ):
        return None
    fraction = (fhat - 0.5) / len(x)  # which it multiplies by n, and rounds up
    aggregator, rows = import_module("qora").ByzantineAggregator(method, fraction), list(x[:, None])
    return lambda: aggregator.aggregate(rows)[0]
