import pytest
import torch
from torch import nn

from fedro_flwr.errors import UsageError
from fedro_flwr.models.builtin import MODELS, cnn, resnet20


@pytest.mark.parametrize(("build", "size"), [(resnet20, 269_722), (cnn, 33_834)])
def test_size_on_cifar10(build, size):
    assert sum(p.numel() for p in build((3, 32, 32), 10).parameters()) == size


def test_resnet20_has_the_papers_group_norms():
    norms = [m for m in resnet20((3, 32, 32), 10).modules() if isinstance(m, nn.GroupNorm)]
    expected = [(4, 16)] * 7 + [(8, 32)] * 6 + [(8, 64)] * 6
    assert [(m.num_groups, m.num_channels) for m in norms] == expected


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 28, 28), (3, 13, 21)])
def test_any_image_gives_logits(name, shape):
    assert MODELS[name](shape, 7)(torch.zeros(2, *shape)).shape == (2, 7)


def test_convolutions_refuse_flat_data():
    with pytest.raises(UsageError, match="model=mlp"):
        cnn((20,), 3)
