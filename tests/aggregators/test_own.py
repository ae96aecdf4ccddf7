"""A user's own rule, in each form that people write one."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from fedro_flwr import aggregate
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.engine.gpu import TensorSource
from fedro_flwr.aggregators.rules.cwtm import TrimmedMean
from fedro_flwr.errors import UsageError
from fedro_flwr.theory import audit
from tests.aggregators.table import cloud, outcome

X = cloud(9, 4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_it_may_return_a_tensor(dtype):
    def rule(updates, fhat):
        return torch.tensor(updates, dtype=dtype, requires_grad=True).mean(0)

    assert_allclose(aggregate(X, rule, 1), X.mean(axis=0), rtol=0.02, atol=0.01)


def test_on_a_device_it_gets_an_array_all_the_same():
    result = outcome(lambda x, fhat: x.astype(float).mean(0), TensorSource(torch.from_numpy(X)), 1)
    assert_allclose(result.model.numpy(), X.mean(axis=0), rtol=1e-6)


class Shrunk:
    def __init__(self, by=2):
        self.by = by

    def __call__(self, updates, fhat, shift=0):
        return updates.mean(axis=0) / self.by + shift


def test_it_may_be_a_class_whose_options_go_to_whoever_takes_them():
    assert_allclose(aggregate(X, Shrunk, 1), X.mean(axis=0) / 2, rtol=1e-6)
    assert_allclose(aggregate(X, make_rule(Shrunk, by=4, shift=1), 1), X.mean(0) / 4 + 1, rtol=1e-6)


@dataclass(frozen=True)
class TrimmedMore(TrimmedMean):
    extra: int = 1

    def __call__(self, rows, context):
        return rows.trimmed_mean(keep=rows.n - 2 * (context.fhat + self.extra))


@pytest.mark.parametrize("rule", [TrimmedMore, TrimmedMore(), make_rule(TrimmedMore, extra=1)])
def test_it_may_be_a_subclass_of_ours(rule):
    assert_allclose(aggregate(X, rule, 1), aggregate(X, "cwtm", 2))
    assert audit(rule, 9, 2, 1, trials=0).kappa == audit("cwtm", 9, 2, 2, trials=0).kappa


def test_options_may_be_numpy_s_numbers():
    given = {"tau": np.float32(0.5), "iterations": np.int64(2), "max_norm": np.float16(1.5)}
    ours, plain = (
        aggregate(X, make_rule("centered_clipping_clip", **options), np.int8(1))
        for options in (given, {key: value.item() for key, value in given.items()})
    )
    assert ours.tobytes() == plain.tobytes()


def test_on_arrays_its_context_numbers_the_rows():
    def rule(updates, fhat, context):
        assert (context.t, context.state, context.w.any()) == (1, None, False)
        return updates[context.ids.index("3")], {"unused": 1}

    x = X.copy()
    x[0] = np.nan
    assert_allclose(aggregate(x, rule, 1), X[3])


def test_a_context_is_supplied_whether_or_not_it_has_a_default():
    assert_allclose(aggregate(X, lambda x, fhat, context=None: x[0] * 0 + context.t, 1), 1)
    with pytest.raises(UsageError, match="unknown option"):
        make_rule(lambda x, fhat, context=None: x[0], context=7)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda x, fhat: (x[0], {}), "take a parameter named context"),
        (lambda x, fhat, context: (x[0], x), "must be a dict of arrays, not ndarray"),
        (lambda x, fhat, context: (x[0], {"seen": {1}}), r"state\['seen'\] is set"),
        (lambda x, fhat, context: context.loss(x[0]), "give a strategy validation_loss="),
        (lambda x, fhat, context: context.loss(x), "must give context.loss an array of shape"),
        ("fedgreed", "needs a validation loss"),
    ],
)
def test_mistakes_are_named(rule, message):
    with pytest.raises(UsageError, match=message):
        aggregate(X, rule, 1)
