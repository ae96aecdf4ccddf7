import itertools

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset
from torchvision.transforms import functional

from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part
from fedro_flwr.tasks.loading import load_data
from fedro_flwr.training.examples import as_examples, crop_and_flip


def test_each_image_gets_its_own_crop_and_flip_as_torchvision_does_them():
    jitter = torch.tensor(list(itertools.product(range(9), range(9), range(2))))
    seeded = torch.Generator().manual_seed(0)
    images = torch.randint(256, (len(jitter), 6, 7, 3), dtype=torch.uint8, generator=seeded)
    for ours, image, (top, left, flip) in zip(
        crop_and_flip(images, jitter), images, jitter.tolist(), strict=True
    ):
        theirs = functional.crop(functional.pad(image.permute(2, 0, 1), [4]), top, left, 6, 7)
        assert torch.equal(ours.permute(2, 0, 1), functional.hflip(theirs) if flip else theirs)


def test_batches_are_standardised_and_leave_the_data_alone():
    train = load_data(Part("digits"), None, torch.device("cpu")).train
    before = train.x.clone()
    x, _ = train.batch(slice(None))
    assert x.shape[1:] == (1, 8, 8)
    assert (float(x.mean()), float(x.std())) == pytest.approx((0, 1), abs=1e-4)
    assert torch.equal(train.x, before)


def test_arrays_and_datasets_give_the_same_examples():
    x, y = np.arange(6.0).reshape(3, 2), np.array([0, 1, 0], np.int32)
    for data in ((x, y), TensorDataset(torch.tensor(x), torch.tensor(y))):
        examples = as_examples(data)
        assert (examples.x.dtype, examples.y.dtype) == (torch.float32, torch.int64)
        assert (examples.x.tolist(), examples.y.tolist()) == (x.tolist(), y.tolist())


@pytest.mark.parametrize("data", [np.zeros(3), (np.zeros(3), np.zeros(2)), ([], [])])
def test_bad_data_is_refused(data):
    with pytest.raises(UsageError, match="data must"):
        as_examples(data)
