"""From image files to bytes of one size, whatever their depth and transparency."""

from collections.abc import Callable, Mapping
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageStat

from fedro_flwr.errors import UsageError

_NO_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}  # Pillow only knows of them

Ranges = dict[str, tuple[float, float]]
"""For deep images of whole numbers, "i", and of others, "f": the lowest value and the scale."""


@cache
def suffixes() -> tuple[str, ...]:
    """Of the files that Pillow reads."""
    known = Image.registered_extensions().items()
    return tuple(suffix for suffix, kind in known if kind in Image.OPEN.keys() - _NO_PICTURES)


def decode_all(files: Mapping[str, Callable[[], bytes]], size: int) -> tuple[np.ndarray, Ranges]:
    """(N, size, size, C) bytes. They are all grey, or else all colour."""
    decoded = {name: decode(BytesIO(read()), name, size) for name, read in files.items()}
    ranges = {}
    for kind in "if":  # one scale for all deep images, so that they stay comparable
        if deep := {name: image for name, image in decoded.items() if image.dtype.kind == kind}:
            ranges[kind] = _range(deep, whole=kind == "i")
    x = np.stack([as_bytes(image, ranges) for image in decoded.values()])
    if all(np.array_equal(image, x[0]) for image in x):
        raise UsageError(f"all {len(x):,} images look the same, so there is nothing to learn")
    is_grey = all((image == image[..., :1]).all() for image in x)
    return x[..., :1].copy() if is_grey else x, ranges


def as_bytes(image: np.ndarray, ranges: Ranges) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    low, scale = ranges[image.dtype.kind]
    return ((image - low) * scale).clip(0, 255).astype(np.uint8)[..., None].repeat(3, -1)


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
    """RGB bytes, or one channel of a deep image's own numbers."""
    try:
        image = ImageOps.exif_transpose(
            source if isinstance(source, Image.Image) else Image.open(source)
        )
        if image.mode[0] in "IF":  # which Pillow would clip, not scale
            dtype = np.int64 if image.mode[0] == "I" else np.float32
            if not np.isfinite(values := np.asarray(image, np.float32)).all():
                raise ValueError("NaN")
            small = np.asarray(_fit(Image.fromarray(values), size))
            return small.clip(values.min(), values.max()).astype(dtype)
        opaque = _on_contrast(image) if image.has_transparency_data else image
        return np.asarray(_fit(opaque.convert("RGB"), size))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{name} is not a readable image; repair or remove it") from error


def _on_contrast(image: Image.Image) -> Image.Image:
    """Over white, or over black if what can be seen is nearly white itself."""
    image = image.convert("RGBA")
    seen = ImageStat.Stat(image.convert("L"), image.getchannel("A"))
    ground = "black" if seen.count[0] and seen.mean[0] > 220 else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, ground), image)


def _fit(image: Image.Image, size: int) -> Image.Image:
    return image if image.size == (size, size) else ImageOps.fit(image, (size, size))
