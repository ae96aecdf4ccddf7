"""Examples that stay on one device, and batches made from them without per-image Python."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data import DataLoader, Dataset

from fedro_flwr.data.given import NamedInputs
from fedro_flwr.errors import UsageError
from fedro_flwr.training.augmentation import Transform
from fedro_flwr.training.generators import generator_states

PADDING = 4  # A crop moves an image by up to this many pixels each way.


@dataclass(frozen=True)
class Pixels:
    """How to turn (..., H, W, C) bytes into a model's (..., C, H, W) input."""

    scale: Tensor  # For each channel, 1 / standard deviation.
    shift: Tensor  # For each channel, -mean / standard deviation.
    augment: bool
    channels_last: bool = False  # This is faster, but a user's model may call .view on its input.

    def to(self, target: torch.device | torch.dtype) -> "Pixels":
        return replace(self, scale=self.scale.to(target), shift=self.shift.to(target))


@dataclass(frozen=True)
class Examples:
    x: Tensor
    y: Tensor
    pixels: Pixels | None = None  # Without `pixels` or `widths`, x goes to the model as it is.
    widths: tuple[int, ...] = ()  # x ends in categories' codes. Each becomes this many inputs.
    named: NamedInputs | None = None  # Each row of x holds these arrays. `unpacked` parts them.
    transform: Transform | None = None  # The user's augmentation.

    def __len__(self) -> int:
        return len(self.y)

    @property
    def augmented(self) -> bool:
        return self.transform is not None or (self.pixels is not None and self.pixels.augment)

    def jitter(self, rng: np.random.Generator, steps: int, batch: int) -> np.ndarray:
        """Draw three numbers for each example of each step: a crop and a flip, or a step's seed."""
        if self.transform:
            return rng.integers(2**63, size=(steps, 1)).repeat(batch, 0).repeat(3, 1)
        corners = rng.integers(2 * PADDING + 1, size=(steps * batch, 2))
        return np.column_stack([corners, rng.integers(2, size=steps * batch)])

    @property
    def values(self) -> int:
        """The number of values that the model gets for each example."""
        return self.x[0].numel() + sum(self.widths) - len(self.widths)

    def spelt_out(self) -> "Examples":
        """Replace the codes by their one-hot inputs, which can take a hundred times the memory."""
        return replace(self, x=_one_hot(self.x, self.widths), widths=())

    def to(self, device: torch.device) -> "Examples":
        pixels = self.pixels and self.pixels.to(device)
        return replace(self, x=self.x.to(device), y=self.y.to(device), pixels=pixels)

    def as_dtype(self, dtype: torch.dtype) -> "Examples":
        """Convert the inputs for a model of `dtype`. Whole numbers, such as tokens, stay."""
        if self.pixels:
            return replace(self, pixels=self.pixels.to(dtype))
        return replace(self, x=self.x.to(dtype)) if self._is_real else self

    @property
    def _is_real(self) -> bool:
        return self.x.is_floating_point() and not self.named

    def take(self, index: Tensor | slice) -> "Examples":
        return replace(self, x=_rows(self.x, index), y=_rows(self.y, index))

    def rescaled(self, factor: float, shift: float) -> "Examples":
        """Return examples that give the model factor · x + shift in place of x."""
        if p := self.pixels:
            pixels = replace(p, scale=factor * p.scale, shift=factor * p.shift + shift)
            return replace(self, pixels=pixels)
        if not self._is_real:
            raise UsageError("this attack scales the inputs, and those of these data are tokens")
        return replace(self, x=factor * self.x + shift)

    def relabelled(self, labels: np.ndarray) -> "Examples":
        return replace(self, y=torch.as_tensor(labels).to(self.y))

    def batch(self, index: Tensor | slice, jitter: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return a model's inputs and targets. They are augmented only if `jitter` is given."""
        x, y = _rows(self.x, index), _rows(self.y, index)
        x = _one_hot(x, self.widths)
        if jitter is not None and self.transform:
            x, y = self._transformed(self.transform, x, y, jitter[:, 0])
        elif jitter is not None and self.pixels:
            x = crop_and_flip(x, jitter)
        if self.pixels is None:
            return x, y
        # With whole lines of pixels as the last axis, the scaling and shifting run vectorised.
        scale, shift = (v.repeat(x.shape[2]) for v in (self.pixels.scale, self.pixels.shift))
        x = x.flatten(2).to(scale.dtype).mul_(scale).add_(shift).view(x.shape).permute(0, 3, 1, 2)
        return x if self.pixels.channels_last else x.contiguous(), y

    def _transformed(
        self, transform: Transform, x: Tensor, y: Tensor, seeds: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Transform each batch by itself and on the host, so that all engines draw alike."""

        def one(x: Tensor, y: Tensor, seed: int) -> tuple[Tensor, Tensor]:
            if self.named:
                arrays, y = transform(unpacked(x, self.named), y, seed)
                return torch.from_numpy(self.named.packed(arrays)), y
            x, y = transform(x.permute(0, 3, 1, 2).contiguous() if self.pixels else x, y, seed)
            return x.permute(0, 2, 3, 1) if self.pixels else x, y

        distinct, sizes = (each.tolist() for each in seeds.cpu().unique_consecutive(False, True))
        # The copies protect the pool from a transform that works in place.
        batches = (each.to("cpu", copy=True).split(sizes) for each in (x, y))
        xs, ys = zip(*map(one, *batches, distinct), strict=True)
        return torch.cat(xs).contiguous().to(x.device), torch.cat(ys).to(y.device)


def unpacked(x: Tensor, named: NamedInputs) -> dict[str, Tensor]:
    pieces = zip(named.arrays.items(), x.split(named.sizes, 1), strict=True)
    return {
        name: piece.reshape(len(x), *like.shape).to(getattr(torch, like.dtype)).contiguous()
        for (name, like), piece in pieces
    }


class Shard(NamedTuple):
    """One client's part of a pool of examples."""

    pool: Examples
    indices: np.ndarray

    def examples(self) -> Examples:
        return self.pool.take(torch.as_tensor(self.indices, device=self.pool.y.device))


def _rows(tensor: Tensor, index: Tensor | slice) -> Tensor:
    return tensor[index] if isinstance(index, slice) else tensor.index_select(0, index)


def _one_hot(x: Tensor, widths: tuple[int, ...]) -> Tensor:
    """Replace the codes in the last columns by one-hot inputs. A code of -1 gives zeros."""
    if not widths:
        return x
    numbers, *codes = x.split([x.shape[1] - len(widths), *[1] * len(widths)], 1)
    places = torch.arange(max(widths), device=x.device)
    return torch.cat([numbers, *(k == places[:n] for k, n in zip(codes, widths, strict=True))], 1)


def crop_and_flip(images: Tensor, jitter: Tensor) -> Tensor:
    """Crop each (H, W, C) image from its zero-padded self at (top, left), and mirror it if (flip).

    `jitter` holds those three numbers for each image.
    """
    count, height, width, channels = images.shape
    top, left, flip = jitter.unbind(1)
    padded = pad(images, (0, 0, PADDING, PADDING, PADDING, PADDING))
    both = torch.stack([padded, padded.flip(2)]).flatten(3)
    crops = both.unfold(2, height, 1).unfold(3, width * channels, channels)
    left = torch.where(flip > 0, 2 * PADDING - left, left)
    return crops[flip, torch.arange(count, device=images.device), top, left].view(images.shape)


def cropped_and_flipped(batch: Tensor) -> Tensor:
    """The same augmentation as a `Transform`, for images of shape (C, H, W) and of any dtype."""
    corners = torch.randint(2 * PADDING + 1, (len(batch), 2))
    jitter = torch.column_stack([corners, torch.randint(2, (len(batch),))])
    return crop_and_flip(batch.permute(0, 2, 3, 1), jitter).permute(0, 3, 1, 2)


def as_columns(data: Any) -> Any:
    """Read a torch Dataset once, into columns such as (x, y). Leave all else as it is."""
    if not isinstance(data, Dataset):
        return data
    before = generator_states()
    batches = list(DataLoader(data, batch_size=1024, generator=torch.Generator()))
    if generator_states() != before:
        logging.getLogger(__name__).warning(
            "warning: this Dataset draws random numbers, but is read only once; in a simulation, "
            "move its random transforms to data.augment, which draws anew for each batch"
        )
    if not batches or not isinstance(batches[0], tuple | list):
        return ()
    return [*map(_joined, zip(*batches, strict=True))]


def _joined(batches: Any) -> Any:
    if isinstance(batches[0], Mapping):
        return {name: _joined([each[name] for each in batches]) for name in batches[0]}
    return torch.cat(batches) if isinstance(batches[0], Tensor) else [*chain(*batches)]


def as_pair(data: Any) -> tuple[Any, Any]:
    if not isinstance(data := as_columns(data), tuple | list) or len(data) != 2:
        raise UsageError("data must be a pair (x, y) of arrays or tensors, or a Dataset of pairs")
    return data[0], data[1]


def as_examples(data: Any, dtype: torch.dtype = torch.float32) -> Examples:
    x, y = map(_as_tensor, as_pair(data), ("inputs", "targets"))
    if len(x) != len(y) or not len(y):
        raise UsageError(f"data must have as many inputs as targets, not {len(x)} and {len(y)}")
    x = x.to(dtype) if x.is_floating_point() else x
    return Examples(x, y.to(dtype) if y.is_floating_point() else y.long())


def _as_tensor(values: Any, what: str) -> Tensor:
    try:
        return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"the data's {what} must be numbers, all of one shape; data=table takes text and gaps"
        ) from error
