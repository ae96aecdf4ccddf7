"""The fused normalisation, against torch's own layers in float64."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from fedro_flwr.tasks.models import resnet20
from fedro_flwr.tasks.norm import norm_and_relu

LAST = torch.channels_last


@pytest.mark.parametrize("with_shortcut", [False, True])
@pytest.mark.parametrize(("groups", "shape"), [(4, (3, 16, 32, 32)), (8, (2, 64, 3, 5))])
@pytest.mark.parametrize("offset", [0, 50])
def test_values_and_gradients(groups, shape, with_shortcut, offset):
    rng, norm = torch.Generator().manual_seed(0), nn.GroupNorm(groups, shape[1])
    for parameter in norm.parameters():
        parameter.data.normal_(generator=rng)
    x, shortcut, pull = (torch.randn(shape, generator=rng) for _ in range(3))
    x = (x + offset).contiguous(memory_format=LAST)  # the other two have the channels first

    def results(function, norm, dtype):
        inputs = [each.to(dtype).requires_grad_() for each in [x, shortcut][: 1 + with_shortcut]]
        y = function(norm, inputs[0], inputs[1] if with_shortcut else None)
        return y, *torch.autograd.grad(y, [*inputs, *norm.parameters()], pull.to(dtype))

    def plain(norm, x, shortcut):
        return (norm(x) + (0 if shortcut is None else shortcut)).relu()

    ours = results(norm_and_relu, norm, torch.float32)
    assert "Fused" in ours[0].grad_fn.name()
    for a, b in zip(ours, results(plain, deepcopy(norm).double(), torch.float64), strict=True):
        assert (a - b).norm() < 1e-6 * (1 + offset) * b.norm()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_an_overflow_stays_visible_and_in_its_own_image(value):
    x = torch.ones(2, 16, 4, 4).contiguous(memory_format=LAST)
    x[1, 3, 2, 1] = value
    y = norm_and_relu(nn.GroupNorm(4, 16), x, None)
    assert y[0].isfinite().all() and y[1, :4].isnan().all()


def test_resnet20_is_the_same_in_either_layout():
    torch.manual_seed(0)
    model, x = resnet20((3, 12, 12), 10), torch.randn(4, 3, 12, 12)
    fused = deepcopy(model).to(memory_format=LAST)
    for each, inputs in ((model, x), (fused, x.contiguous(memory_format=LAST))):
        each(inputs).square().sum().backward()
    for ours, plain in zip(fused.parameters(), model.parameters(), strict=True):
        assert (ours.grad - plain.grad).norm() < 1e-4 * plain.grad.norm()
