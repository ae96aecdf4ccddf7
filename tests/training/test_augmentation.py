"""A user's transform: new draws in each round, and the same draws in each run."""

import random

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset
from torchvision.transforms import v2

from fedro_flwr import lab
from fedro_flwr.errors import UsageError
from fedro_flwr.training.augmentation import Transform
from fedro_flwr.training.examples import Examples, Shard, cropped_and_flipped
from fedro_flwr.training.generators import generator_states
from fedro_flwr.training.local import LocalSGD, draw_batches

MODULE = """
import random
import numpy as np
import torch

def shaken(x, scale=0.1):
    return x + scale * (torch.randn_like(x) + np.random.rand() + random.random())
"""
QUICK = {"n": 4, "partition": "iid", "local_steps": 2, "batch_size": 4}


def shaken(x):
    return x.add_(torch.randn_like(x) + np.random.rand() + random.random())  # noqa: NPY002


def rows():
    x = torch.randn(80, 3, generator=torch.Generator().manual_seed(0))
    return x, (x[:, 0] > 0).long()


def batches(x, transform, *keys):
    """Return the inputs and the targets of three steps, for one client per key."""
    pool = Examples(x, torch.arange(len(x)), transform=Transform.of(transform))
    shards = [Shard(pool, np.arange(len(x)))] * len(keys)
    return [*map(torch.stack, zip(*draw_batches(shards, LocalSGD(3, 4), keys), strict=True))]


def same_weights(a, b):
    return all(map(torch.equal, a.model.parameters(), b.model.parameters()))


def test_the_round_and_the_client_fix_the_draws_of_all_three_generators():
    x, before = torch.zeros(8, 1), generator_states()
    first, next_round, other = (batches(x, shaken, key)[0] for key in [(1, 0), (2, 0), (1, 1)])
    assert len(torch.cat([first, next_round, other]).unique()) == 3 * 12
    assert torch.equal(batches(x, shaken, (1, 0), (1, 1))[0], torch.cat([first, other], 1))
    assert generator_states() == before
    assert not x.any()


def test_torchvision_draws_for_each_image():
    x, _ = batches(torch.arange(2.0).expand(8, 1, 1, 2), v2.RandomHorizontalFlip(), (1, 0))
    assert any(len(step[:, 0, 0, 0].unique()) == 2 for step in x)


def test_a_transform_may_ask_for_the_batch_and_the_targets():
    def reversed_order(batch, y):
        return batch.flip(0), y.flip(0)

    x = torch.arange(8.0)[:, None]
    plain, changed = (batches(x, each, (1, 0)) for each in (lambda x: x, reversed_order))
    assert all(torch.equal(a.flip(1), b) for a, b in zip(plain, changed, strict=True))


def test_the_crop_of_float_images_is_a_window_of_the_padded_image():
    images = torch.rand(20, 3, 6, 5, generator=torch.Generator().manual_seed(0))
    made, _ = Transform.of(cropped_and_flipped)(images, torch.zeros(20), 0)
    for image, crop in zip(v2.Pad(4)(images), made, strict=True):
        windows = [image[:, i : i + 6, j : j + 5] for i in range(9) for j in range(9)]
        assert any(torch.equal(crop, w) or torch.equal(crop, w.flip(2)) for w in windows)
    assert not torch.equal(made, images)


@pytest.mark.parametrize("stack", [False, True])
def test_an_augmented_run_resumes_bit_for_bit(stack, tmp_path, monkeypatch):
    (tmp_path / "shaking.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    words = "data.augment._target_=shaking.shaken", "data.augment.scale=0.5"
    keys = QUICK | {"data": tuple(each.numpy() for each in rows()), "stack": stack}
    whole = lab.run(*words, rounds=4, **keys)
    lab.run(*words, rounds=2, out=tmp_path / "run", **keys)
    assert same_weights(whole, lab.run(*words, rounds=4, out=tmp_path / "run", **keys))
    assert not same_weights(whole, lab.run(rounds=4, **keys))


def test_the_test_examples_are_not_transformed():
    plain, blanked = (
        lab.run(data=(rows(), rows(), *extra), rounds=1, **QUICK).rounds.loss
        for extra in ([], [lambda x: 0 * x])
    )
    assert plain[0] == blanked[0]
    assert plain[1] != blanked[1]


def test_a_stored_run_cannot_choose_a_transform(tmp_path):
    words = "data.augment._target_=torchvision.transforms.v2.RandomHorizontalFlip", "rounds=1"
    lab.run(*words, out=tmp_path / "run")
    with pytest.raises(UsageError, match="allow_code"):
        lab.run(f"experiment={tmp_path / 'run' / 'config.yaml'}")


@pytest.mark.parametrize(
    ("words", "extra", "message"),
    [
        (["data.augment=true"], [], r"crops and flips images of shape \(C, H, W\)"),
        (["data.augment=mine.flip"], [], "data.augment._target_="),
        (["data.augment=true"], [abs], "leave out data.augment"),
        ([], [lambda x: x[:2]], r"got float32 \(3,\), and returned float32 \(2,\)"),
    ],
)
def test_an_augmentation_that_does_not_fit_is_refused(words, extra, message):
    with pytest.raises(UsageError, match=message):
        lab.run(*words, data=(rows(), rows(), *extra), **QUICK)


def test_a_dataset_that_draws_gets_a_warning(caplog):
    class Noisy(TensorDataset):
        def __getitem__(self, k):
            x, y = super().__getitem__(k)
            return x + torch.rand(3), y

    lab.run(data=(Noisy(*rows()), rows()), rounds=1, **QUICK)
    assert "is read only once" in caplog.text
