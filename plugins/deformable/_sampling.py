"""Linear interpolation with zeros outside the image, on the device and in NumPy. Pixel centres are whole numbers."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2trtplug.sdk import kernel, tl


@kernel
def corners(positions: Any, lengths: Any, weight: tl.tensor, exists: tl.tensor) -> Any:
    """Return the flat index, the weight and the validity of each pixel around a position with any number of axes.

    Only valid pixels may be read. A position that is NaN or far outside has none, and weights of 0.
    """
    found: Any = ((0, weight, exists),)
    for axis in tl.static_range(len(positions)):
        length = tl.cast(lengths[axis], tl.int32)
        position = tl.where(tl.abs(positions[axis]) < 2.0**30, positions[axis], -2.0)
        below = tl.floor(position)
        low, fraction = below.to(tl.int32), position - below
        has_low, has_high = low.to(tl.uint32) < length.to(tl.uint32), (low + 1).to(tl.uint32) < length.to(tl.uint32)
        doubled: Any = ()
        for at in tl.static_range(len(found)):
            index, high_weight = found[at][0] * length + low, found[at][1] * fraction
            doubled += (
                (index, found[at][1] - high_weight, found[at][2] & has_low),
                (index + 1, high_weight, found[at][2] & has_high),
            )
        found = doubled
    return found


@kernel
def fetch(pointers: tl.tensor, stride: tl.tensor, around: Any, mask: tl.tensor) -> Any:
    """Load the pixels from `corners`, which lie `stride` elements apart. Return each with its weight."""
    pixels: Any = ()
    for at in tl.static_range(len(around)):
        addresses = pointers + around[at][0].to(tl.int64) * stride
        pixels += ((tl.load(addresses, around[at][2] & mask, 0.0), around[at][1]),)
    return pixels


@kernel
def blend(pixels: Any, DTYPE: tl.constexpr) -> tl.tensor:
    """Return the weighted sum, in DTYPE, of the pixels from `fetch`."""
    total = pixels[0][0].to(DTYPE) * pixels[0][1].to(DTYPE)
    for at in tl.static_range(1, len(pixels)):
        total = tl.fma(pixels[at][0].to(DTYPE), tl.broadcast_to(pixels[at][1].to(DTYPE), total.shape), total)
    return total


def sampled(images: np.ndarray, positions: Sequence[np.ndarray]) -> np.ndarray:
    """Sample images [B, *sizes, C] at positions [B, ...], one array for each axis, to give [B, ..., C]."""
    batch = np.arange(len(images)).reshape(-1, *[1] * (positions[0].ndim - 1))
    sizes = images.shape[1:-1]
    padded = np.pad(images.astype(np.float32), [(0, 0), *[(1, 2)] * len(sizes), (0, 0)])
    wide = [np.nan_to_num(each.astype(np.float64), nan=-1) for each in positions]
    shifted = [each.clip(-1, size) + 1 for each, size in zip(wide, sizes, strict=True)]
    total = np.zeros((*positions[0].shape, images.shape[-1]), np.float32)
    for steps in itertools.product((0, 1), repeat=len(sizes)):
        pixel = [each.astype(np.int64) + step for each, step in zip(shifted, steps, strict=True)]
        weight = np.prod([1 - abs(each - at) for each, at in zip(shifted, pixel, strict=True)], 0)
        total += padded[(batch, *pixel)] * weight[..., None].astype(np.float32)
    return total
