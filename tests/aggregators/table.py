"""The rules under test, from the registry: a new one fails here until it has a definition."""

import numpy as np
import torch

from fedro_flwr import aggregate
from fedro_flwr._util.draws import generator
from fedro_flwr.aggregators.contract import Context
from fedro_flwr.aggregators.engine.cpu import array_source
from fedro_flwr.aggregators.engine.gpu import TensorSource
from fedro_flwr.aggregators.registry import RULES, STEPS, make_rule
from fedro_flwr.aggregators.rows import Rows
from tests.aggregators import definitions

# The defences against backdoors promise less than the other rules, and `test_defences` has them.
DEFENCES = ["flame", "foolsgold", "alignins", "lasa", "rlr"]
# A rule that needs more than the rows has a file of tests to itself. Each chain is a rule,
# then its steps from the last applied to the first, as in its name.
PLAIN = [
    name
    for name, rule in RULES.items()
    if not (make_rule(name).uses_server_data or rule.needs_truth or name in DEFENCES)
]
CHAINS = [
    *((rule,) for rule in PLAIN),
    *((rule, "nnm") for rule in PLAIN),
    *((rule, step) for step in STEPS if step != "nnm" for rule in ("mean", "cwtm", "krum")),
    ("cwtm", "nnm", "arc"),
    ("gm", "clip", "bucketing"),
]
TABLE = {"_".join(chain): chain for chain in CHAINS}
ROBUST = [name for name in TABLE if name not in ("mean", "mean_nnm", "mean_bucketing")]


def defined(name, x, fhat, w=0):
    rule, *steps = TABLE[name]
    x = np.array(sorted(x, key=np.ndarray.tobytes), np.float64) - w  # the order that settles ties
    for step in reversed(steps):
        x = getattr(definitions, step)(x, fhat)
    return getattr(definitions, rule)(x, fhat)


def outcome(rule, source, fhat, **context):
    source = array_source(source) if isinstance(source, np.ndarray) else source
    return make_rule(rule)(Rows.of(source), Context(fhat, generator(0, "rule"), **context))[0]


def by_torch(x, name, fhat):
    """The path that GPUs take, on the CPU."""
    return outcome(name, TensorSource(torch.from_numpy(x)), fhat).model.numpy()


def assert_defined(name, x, fhat, spread=1.0, backend=aggregate):
    """Right to the rounding of the result, plus a millionth of the honest rows' spread."""
    expected = defined(name, x, fhat)
    rounding = np.finfo(x.dtype).eps * (2 if x.dtype != np.float64 else 1000)
    slack = 1e-6 * spread + rounding * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(backend(x, name, fhat), expected, rtol=0, atol=slack)


def cloud(n, d, seed=0, dtype=np.float32):
    """Rows of unequal spread, so that no choice among them is a close call."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(n, d)) * rng.uniform(0.5, 2, (n, 1)) + 0.5).astype(dtype)
