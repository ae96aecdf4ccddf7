"""From image files to bytes of one size, whatever their depth and transparency."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageStat

from fedro_flwr.errors import UsageError

_NO_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}  # Pillow cannot decode these.

Ranges = dict[str, tuple[float, float]]
"""The lowest value and the scale of images of over 8 bits, under "i" (integers) or "f" (floats)."""


@cache
def suffixes() -> tuple[str, ...]:
    """Return the suffixes of the image files that Pillow can read."""
    known = Image.registered_extensions().items()
    return tuple(suffix for suffix, kind in known if kind in Image.OPEN.keys() - _NO_PICTURES)


def decode_all(files: Iterable[tuple[str, bytes]], size: int) -> tuple[np.ndarray, Ranges]:
    """Decode named files into bytes of shape (N, size, size, C). C is 1 if all are grey."""
    decoded = {name: _narrowed(decode(BytesIO(data), name, size)) for name, data in files}
    ranges = {}
    for kind in "if":  # All images of over 8 bits share one scale, so that they stay comparable.
        if deep := {name: image for name, image in decoded.items() if image.dtype.kind == kind}:
            ranges[kind] = _range(deep, whole=kind == "i")
    is_grey = all(image.shape[2:] != (3,) for image in decoded.values())
    x = np.empty((len(decoded), size, size, 1 if is_grey else 3), np.uint8)
    for k, image in enumerate(decoded.values()):
        x[k] = as_bytes(image, ranges)
    if all(np.array_equal(image, x[0]) for image in x):
        raise UsageError(f"all {len(x):,} images look the same, so there is nothing to learn")
    return x, ranges


def _narrowed(image: np.ndarray) -> np.ndarray:
    """Keep one channel of a grey image, which saves two thirds of the memory."""
    is_grey = image.shape[2:] == (3,) and (image == image[..., :1]).all()
    return image[..., :1].copy() if is_grey else image


def shorter_side(source: BytesIO, name: str) -> int:
    with _readable(name):
        return min(Image.open(source).size)


@contextmanager
def _readable(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{name} is not a readable image; repair or remove it") from error


def as_bytes(image: np.ndarray, ranges: Ranges) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    low, scale = ranges[image.dtype.kind]
    return ((image - low) * scale).clip(0, 255).astype(np.uint8)[..., None]


def _range(images: dict[str, np.ndarray], whole: bool) -> tuple[float, float]:
    low = min(0, *(float(image.min()) for image in images.values()))
    span = max(float(image.max()) for image in images.values()) - low
    scale = 256 / 2 ** int(span).bit_length() if whole else 255 / (span or 1)
    if 0 < scale * np.median([np.ptp(image) for image in images.values()]) < 4:
        name = max(images, key=lambda name: abs(images[name]).max())
        raise UsageError(
            f"{name} has values so far from the rest that most images would be blank on one scale "
            "with it; mend its extreme pixels, or remove it"
        )
    return low, scale


def decode(source: BytesIO | Path | str | Image.Image, name: str, size: int) -> np.ndarray:
    """Return bytes in one or three channels, or the original numbers if they have over 8 bits."""
    with _readable(name):
        if isinstance(source, Image.Image):
            image = ImageOps.exif_transpose(source)
        else:
            ImageOps.exif_transpose(image := Image.open(source), in_place=True)
        if image.mode[0] in "IF":  # Pillow would clip these deep images, and not scale them.
            dtype = np.int64 if image.mode[0] == "I" else np.float32
            if not np.isfinite(values := np.asarray(image, np.float32)).all():
                raise ValueError("NaN")
            small = np.asarray(_fit(Image.fromarray(values), size))
            return small.clip(values.min(), values.max()).astype(dtype)
        opaque = _on_contrast(image) if image.has_transparency_data else image
        plain = opaque if opaque.mode in ("L", "RGB") else opaque.convert("RGB")
        return np.atleast_3d(np.asarray(_fit(plain, size)))


def _on_contrast(image: Image.Image) -> Image.Image:
    """Lay a transparent image over white, or over black if its visible part is nearly white."""
    image = image.convert("RGBA")
    seen = ImageStat.Stat(image.convert("L"), image.getchannel("A"))
    ground = "black" if seen.count[0] and seen.mean[0] > 220 else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, ground), image)


def _fit(image: Image.Image, size: int) -> Image.Image:
    return image if image.size == (size, size) else ImageOps.fit(image, (size, size))
