"""relu(GroupNorm(x) + shortcut) and its gradient, for float32 images with the channels last.

They take an image at a time, which then stays in the cache from its first pass to its last. Images
are flat. What is kept by channel is repeated to SLOTS values, so that value p goes with slot
p % SLOTS, and every pass is one straight loop.
"""

import numpy as np
from numba.extending import register_jitable

from fedro_flwr.aggregators.kernels.jit import kernel
from fedro_flwr.aggregators.kernels.lanes import LANES, fma, if_less, load, prefetch, splat, store

SLOTS = 64  # a multiple of the number of channels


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
    """`shortcut` may be empty. `moments` gets, by image and slot, the mean and 1 / deviation."""
    size, zero, channel = x.shape[1], splat(np.float32(0)), np.arange(SLOTS) % len(weight)
    group, weight, bias = channel * groups // len(weight), weight[channel], bias[channel]
    moments[:] = 0
    for i in range(len(x)):
        first, mean, scale = i * size, moments[i, 0], moments[i, 1]
        for p in range(0, size, LANES):
            k = p % SLOTS
            store(mean, k, load(mean, k, LANES) + load(x, first + p, LANES), LANES)
        _pool(mean, group, size)
        for p in range(0, size, LANES):
            prefetch(shortcut if len(shortcut) else y, first + p)
            k = p % SLOTS
            centred = load(x, first + p, LANES) - load(mean, k, LANES)
            store(scale, k, fma(centred, centred, load(scale, k, LANES)), LANES)
        _pool(scale, group, size)
        scale[:] = 1 / np.sqrt(scale + np.float32(eps))
        gain = scale * weight
        for p in range(0, size, LANES):
            k = p % SLOTS
            centred = load(x, first + p, LANES) - load(mean, k, LANES)
            value = fma(centred, load(gain, k, LANES), load(bias, k, LANES))
            if len(shortcut):
                value = value + load(shortcut, first + p, LANES)
            store(y, first + p, if_less(value, zero, zero, value), LANES)  # NaN stays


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
    size, zero, channel = x.shape[1], splat(np.float32(0)), np.arange(SLOTS) % len(weight)
    group, weight = channel * groups // len(weight), weight[channel]
    passed = dshortcut if len(dshortcut) else dx  # the gradient behind the ReLU
    for i in range(len(x)):
        first, mean, scale = i * size, moments[i, 0], moments[i, 1]
        along, level = np.zeros(SLOTS, np.float32), np.zeros(SLOTS, np.float32)
        for p in range(0, size, LANES):
            k = p % SLOTS
            g = if_less(zero, load(y, first + p, LANES), load(dy, first + p, LANES), zero)
            centred = load(x, first + p, LANES) - load(mean, k, LANES)
            store(passed, first + p, g, LANES)
            store(level, k, load(level, k, LANES) + g, LANES)
            store(along, k, fma(g, centred, load(along, k, LANES)), LANES)
        for k in range(SLOTS):
            dparameters[0, channel[k]] += along[k] * scale[k]
            dparameters[1, channel[k]] += level[k]
        gain = scale * weight
        slope, offset = along * gain * scale * scale, level * gain
        _pool(slope, group, size)
        _pool(offset, group, size)
        for p in range(0, size, LANES):
            prefetch(x, first + size + p)
            prefetch(y, first + size + p)
            k = p % SLOTS
            centred = load(x, first + p, LANES) - load(mean, k, LANES)
            common = fma(centred, load(slope, k, LANES), load(offset, k, LANES))
            own = load(passed, first + p, LANES) * load(gain, k, LANES)
            store(dx, first + p, own - common, LANES)


@register_jitable
def _pool(sums: np.ndarray, group: np.ndarray, size: int) -> None:
    """From each slot's sum to the mean of its group, in an image of so many values."""
    totals = np.zeros(group[-1] + 1)
    for k in range(SLOTS):
        totals[group[k]] += sums[k]
    for k in range(SLOTS):
        sums[k] = totals[group[k]] * (len(totals) / size)
