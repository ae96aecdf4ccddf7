"""New images, made like those that a model was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from fedro_flwr.data.files import read_tree
from fedro_flwr.data.given import CHANNELS, check_whole, given_x
from fedro_flwr.data.images.pictures import Ranges, as_bytes, decode, suffixes
from fedro_flwr.errors import UsageError


@dataclass(frozen=True)
class ImageInputs:
    size: int  # The width at which images are decoded, before pooling.
    channels: int
    pooling: int
    ranges: Ranges
    kind: Literal["images"] = "images"

    widths = ()

    def prepare(self, rows: Any, keys: Mapping[str, Any], notes: list[str]) -> np.ndarray:
        """Read a file, a folder, a list of files or Pillow images, or an array of bytes."""
        if isinstance(rows, str | PathLike) and Path(rows).suffix != ".npz":
            rows = image_files(Path(rows).expanduser())
        rows = [rows] if isinstance(rows, Image.Image) else rows
        if not isinstance(rows, list | tuple) or not all(map(_is_a_picture, rows)):
            rows = [*map(Image.fromarray, self._stacked(given_x(rows)))]
        if not rows:
            raise UsageError("there is no image to predict for")
        return pooled(np.stack([*map(self._decoded, rows)]), self.pooling)

    def _stacked(self, x: np.ndarray) -> np.ndarray:
        """Bring an array of images into the shape (N, H, W) or (N, H, W, C)."""
        if x.ndim == 2 and x.shape[1] == self.size**2 * self.channels:
            x = x.reshape(len(x), self.size, self.size, self.channels)
        x = x[None] if x.ndim == 2 or (x.ndim == 3 and x.shape[-1] in CHANNELS) else x
        if x.ndim == 4 and x.shape[-1] not in CHANNELS:
            x = x.transpose(0, 2, 3, 1)
        if x.ndim not in (3, 4) or (x.ndim == 4 and x.shape[-1] not in CHANNELS):
            raise UsageError(f"an array of shape {x.shape} holds no images")
        x = x[..., 0] if x.ndim == 4 and x.shape[-1] == 1 else x
        if x.dtype != np.uint8 and x.ndim == 3 and self.ranges:
            return x.astype(np.float32 if x.dtype.kind == "f" else np.int32)
        check_whole(x, "uint8")
        return x.astype(np.uint8)

    def _decoded(self, source: Any) -> np.ndarray:
        name = "an image" if isinstance(source, Image.Image) else str(source)
        image = decode(source, name, self.size)
        if image.dtype != np.uint8 and image.dtype.kind not in self.ranges:
            raise UsageError(f"{name} has more than 8 bits, and no training image was like that")
        colour = np.broadcast_to(as_bytes(image, self.ranges), (self.size, self.size, 3))
        if self.channels == 1:
            return np.asarray(Image.fromarray(colour).convert("L"))[..., None]
        return colour


def pooled(x: np.ndarray, factor: int) -> np.ndarray:
    """Replace each square of `factor` × `factor` pixels by its mean."""
    if factor == 1:
        return x
    size = x.shape[1] // factor
    blocks = x.reshape(len(x), size, factor, size, factor, -1)
    return blocks.mean(axis=2, dtype=np.float32).mean(axis=3).round().astype(np.uint8)


def image_files(path: Path) -> list[Path]:
    """Return the file itself, or all the images below the folder, sorted by their paths."""
    if not path.is_dir():
        return [path]
    return [path.joinpath(*p) for p in read_tree(path) if p[-1].lower().endswith(suffixes())]


def _is_a_picture(value: Any) -> bool:
    return isinstance(value, str | PathLike | Image.Image)
