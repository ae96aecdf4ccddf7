"""relu(GroupNorm(x) + shortcut) and its gradient, for float32 images with the channels last.

They take an image at a time, which then stays in the cache from its first pass to its last. Images
are flat, and their channels a multiple of LANES.
"""

import numpy as np
from numba.extending import register_jitable

from fedro_flwr.aggregators.kernels.jit import kernel
from fedro_flwr.aggregators.kernels.lanes import LANES, fma, if_less, load, splat, store


@kernel
def forward(
    x: np.ndarray,
    shortcut: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    groups: int,
    eps: float,
    y: np.ndarray,
    moments: np.ndarray,
) -> None:
    """`shortcut` may be empty. `moments` gets, by image and channel, the mean and 1 / deviation."""
    size, channels, zero = x.shape[1], len(weight), splat(np.float32(0))
    for i in range(len(x)):
        image, out, mean, scale = x[i], y[i], moments[i, 0], moments[i, 1]
        for c in range(0, channels, LANES):
            sums = zero
            for at in range(c, size, channels):
                sums = sums + load(image, at, LANES)
            store(mean, c, sums, LANES)
        _pool(mean, groups, size)
        for c in range(0, channels, LANES):
            sums, centre = zero, load(mean, c, LANES)
            for at in range(c, size, channels):
                centred = load(image, at, LANES) - centre
                sums = fma(centred, centred, sums)
            store(scale, c, sums, LANES)
        _pool(scale, groups, size)
        for c in range(channels):
            scale[c] = 1 / np.sqrt(scale[c] + eps)
        for first in range(0, size, channels):
            for c in range(0, channels, LANES):
                centred = load(image, first + c, LANES) - load(mean, c, LANES)
                value = centred * load(scale, c, LANES)
                value = fma(value, load(weight, c, LANES), load(bias, c, LANES))
                if len(shortcut):
                    value = value + load(shortcut, i * size + first + c, LANES)
                store(out, first + c, if_less(value, zero, zero, value), LANES)  # NaN stays


@kernel
def backward(
    x: np.ndarray,
    y: np.ndarray,
    dy: np.ndarray,
    weight: np.ndarray,
    groups: int,
    moments: np.ndarray,
    dx: np.ndarray,
    dshortcut: np.ndarray,
    dparameters: np.ndarray,
) -> None:
    """`dshortcut` may be empty. The gradients of weight and bias are added to `dparameters`."""
    size, channels, zero = x.shape[1], len(weight), splat(np.float32(0))
    along, level = np.empty(channels, np.float32), np.empty(channels, np.float32)
    for i in range(len(x)):
        image, out, mean, scale = x[i], dx[i], moments[i, 0], moments[i, 1]
        passed = dshortcut[i] if len(dshortcut) else out  # the gradient behind the ReLU
        for first in range(i * size, (i + 1) * size, LANES):
            g = if_less(zero, load(y, first, LANES), load(dy, first, LANES), zero)
            store(passed, first - i * size, g, LANES)
        for c in range(0, channels, LANES):
            sums, products, centre = zero, zero, load(mean, c, LANES)
            for at in range(c, size, channels):
                g = load(passed, at, LANES)
                sums, products = sums + g, fma(g, load(image, at, LANES) - centre, products)
            store(level, c, sums, LANES)
            store(along, c, products * load(scale, c, LANES), LANES)
        for c in range(channels):
            dparameters[0, c] += along[c]
            dparameters[1, c] += level[c]
            along[c], level[c] = along[c] * weight[c], level[c] * weight[c]
        _pool(along, groups, size)
        _pool(level, groups, size)
        for first in range(0, size, channels):
            for c in range(0, channels, LANES):
                factor = load(scale, c, LANES)
                normed = (load(image, first + c, LANES) - load(mean, c, LANES)) * factor
                g = load(passed, first + c, LANES) * load(weight, c, LANES)
                g = g - fma(normed, load(along, c, LANES), load(level, c, LANES))
                store(out, first + c, g * factor, LANES)


@register_jitable
def _pool(sums: np.ndarray, groups: int, size: int) -> None:
    """From each channel's sum to the mean of its group, in an image of so many values."""
    width = len(sums) // groups
    for first in range(0, len(sums), width):
        sums[first : first + width] = sums[first : first + width].sum() * groups / size
