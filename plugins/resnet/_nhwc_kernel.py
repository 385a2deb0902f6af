"""The end of a bottleneck block from NHWC to NHWC, in 16 or 8 bits, arranged for Hopper's matrix instructions.

Programs are persistent and keep all the weights in shared memory. The maps never pass through it: the weights' rows and
columns are reordered so that each 16-byte load is a thread's part of an operand, and its part of a result is a 16-byte
store. A thread has two rows of each product. They are a pixel and the one below it, whose windows share six pixels.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx2trtplug.sdk import cdiv, kernel, tl

from ..common.coalescing import prefetch
from ..common.division import divide
from ..common.fused_layers import Layer, activate, affine, dot, rounded, zero_sums
from ..common.int8 import ROUNDER
from ._kernels import NARROW, widen


@dataclass(frozen=True)
class PairTiling:
    warps: int
    run: int
    """The channels in 16 bytes."""


def reordered(layer: Layer, itemsize: int, inputs: bool, outputs: bool) -> Layer:
    """Pad a layer to multiples of NARROW, and put its inputs, its outputs or both into the order of the registers."""
    rows, columns = np.arange(cdiv(layer.outputs, NARROW) * NARROW), np.arange(NARROW)
    if inputs:
        columns = columns.reshape(-1, 4, 4, 4 // itemsize).swapaxes(1, 2).ravel()
    if outputs:
        rows = rows.reshape(-1, 4, 8 // itemsize, 2).swapaxes(1, 2).ravel()
    padding = 0, len(rows) - layer.outputs
    weight = np.pad(layer.weight, [padding, (0, NARROW - layer.weight.shape[1]), (0, 0), (0, 0)])
    bias, multiplier = (
        np.pad(np.broadcast_to(each, layer.outputs), padding) for each in (layer.bias, layer.multiplier)
    )
    return replace(layer, weight=weight[rows][:, columns], bias=bias[rows], multiplier=multiplier[rows])


@kernel
def locate_pairs(first: tl.tensor, sizes: Any, TILE: tl.constexpr) -> Any:
    """Describe the pairs of pixels from number `first` on, as a tile in which four threads share each line."""
    pairs, height, by_width, by_pairs = sizes
    PAIRS: tl.constexpr = 8 * TILE.warps
    SPAN: tl.constexpr = 4 * TILE.run
    line = tl.arange(0, PAIRS * NARROW // SPAN)[:, None]
    pair, width = (first + line % PAIRS).to(tl.uint32), tl.cast(by_width[0], tl.int32)
    rest, column = divide(pair, by_width)
    image, row = divide(rest, by_pairs)
    row, column, height = 2 * row.to(tl.int32), column.to(tl.int32), tl.cast(height, tl.int32)
    pixel, channel = (
        (image.to(tl.int32) * height + row) * width + column,
        line // PAIRS * SPAN + tl.arange(0, SPAN)[None, :],
    )
    return pixel, channel, row, column, tl.where(pair < tl.cast(pairs, tl.uint32), height, 0), width


@kernel
def offset_pixels(
    maps: tl.tensor, pairs: Any, DOWN: tl.constexpr, RIGHT: tl.constexpr, FIRST: tl.constexpr, COUNT: tl.constexpr
) -> Any:
    """Return the pointers and mask of the pixels at an offset from each upper one, from channel FIRST of COUNT on."""
    pixel, channel, row, column, height, width = pairs
    inside = (row + DOWN).to(tl.uint32) < height
    if RIGHT != 0:
        inside &= (column + RIGHT).to(tl.uint32) < width
    pointers = maps + (pixel + DOWN * width).to(tl.int64) * COUNT + channel + (RIGHT * COUNT + FIRST)
    return pointers, inside & (channel + FIRST < COUNT)


@kernel
def load_window(maps: tl.tensor, pairs: Any, REACH: tl.constexpr, FIRST: tl.constexpr, COUNT: tl.constexpr) -> Any:
    """Load each pair and the pixels within REACH of it, row by row."""
    values: Any = ()
    for down in tl.static_range(2 + 2 * REACH):
        for right in tl.static_range(1 + 2 * REACH):
            pointers, mask = offset_pixels(maps, pairs, down - REACH, right - REACH, FIRST, COUNT)
            values += (tl.load(pointers, mask, 0),)
    return values


@kernel
def prefetch_pairs(maps: tl.tensor, first: tl.tensor, sizes: Any, COUNT: tl.constexpr, TILE: tl.constexpr) -> None:
    """Start to bring a tile of 16-bit narrow maps into the L2 cache. A pair has two lines, one for each pixel."""
    pixel, _, row, _, height, width = locate_pairs(first, sizes, TILE)
    down = tl.arange(0, pixel.shape[0])[:, None] // (8 * TILE.warps)
    pixel = tl.where(row + down < height, pixel + down * width, 0).to(tl.int64)
    prefetch(maps + pixel * COUNT)


@kernel
def as_operand(upper: tl.tensor, lower: tl.tensor, WARPS: tl.constexpr) -> tl.tensor:
    """Reshape loaded pixels to the left operand of a product, in which each thread has what it already holds."""
    SPAN: tl.constexpr = upper.shape[1]
    bits = tl.join(upper, lower).reshape(NARROW // SPAN, WARPS, 8, 4, 4, SPAN // 16, 2)
    values = bits.permute(1, 6, 2, 0, 4, 3, 5).reshape(16 * WARPS, NARROW)
    # The condition always holds. Without it, Triton would send an operand that comes from a load to shared memory.
    return tl.where(tl.arange(0, NARROW)[None, :] < NARROW, values, tl.zeros_like(values))


@kernel
def as_pixels(values: tl.tensor, RUN: tl.constexpr, WARPS: tl.constexpr) -> Any:
    """Split a product into its upper and lower pixels, of which each thread stores what it already holds."""
    bits = values.reshape(WARPS, 2, 8, NARROW // (4 * RUN), RUN // 2, 4, 2)
    return bits.permute(3, 0, 2, 5, 4, 6, 1).reshape(values.numel // (8 * RUN), 4 * RUN, 2).split()


@kernel
def load_weights(weights: tl.tensor, COUNT: tl.constexpr, STRIDE: tl.constexpr, DEPTH: tl.constexpr) -> Any:
    """Load COUNT squares that start STRIDE apart in a matrix whose rows are DEPTH long."""
    narrow = tl.arange(0, NARROW)
    squares: Any = ()
    for index in tl.static_range(COUNT):
        squares += (tl.load(weights + index * STRIDE + narrow[None, :] * DEPTH + narrow[:, None]),)
    return squares


@kernel
def paired_block(
    maps: tuple, br1: tl.tensor, br2b: tl.tensor, br2c: tl.tensor, sizes: Any, SHAPES: tl.constexpr, TILE: tl.constexpr
) -> None:
    """Compute `y = relu(br1(x) + br2c(u))` or `y = relu(x + br2c(relu(br2b(u))))`."""
    x, u, y = maps
    X: tl.constexpr = SHAPES.x[0]
    U: tl.constexpr = SHAPES.u[0]
    Y: tl.constexpr = SHAPES.y[0]
    WARPS: tl.constexpr = TILE.warps
    RUN: tl.constexpr = TILE.run
    STEPS: tl.constexpr = (Y + NARROW - 1) // NARROW
    REACH: tl.constexpr = 0 if br2b is None else 1
    dtype: tl.constexpr = x.dtype.element_ty
    begin, stride, narrow = tl.program_id(0) * (8 * WARPS), tl.num_programs(0) * (8 * WARPS), tl.arange(0, NARROW)
    last = load_weights(br2c[0], STEPS, NARROW * NARROW, NARROW)
    if br2b is None:
        projection = load_weights(br1[0], STEPS, NARROW * NARROW, NARROW)
    else:
        taps = load_weights(br2b[0], 9, NARROW, 9 * NARROW)

    for first in tl.range(begin, tl.cast(sizes[0], tl.int32), stride, num_stages=1):
        pairs = locate_pairs(first, sizes, TILE)
        window = load_window(u, pairs, REACH, 0, U)
        skips: Any = ()
        for step in tl.static_range(1 if br2b is None else STEPS):
            skips += (load_window(x, pairs, 0, step * NARROW, X),)
        if br2b is None:
            inner, outer = as_operand(window[0], window[1], WARPS), as_operand(skips[0][0], skips[0][1], WARPS)
        else:
            sums = zero_sums(u, 16 * WARPS, NARROW)
            for tap in tl.static_range(9):
                sums = dot(as_operand(window[tap], window[tap + 3], WARPS), taps[tap], sums)
            inner = activate(affine(sums, br2b, narrow), dtype)
        # The 3x3 convolution hides the wait for x, and nothing else would hide the wait for u.
        if br2b is not None and dtype != tl.int8:
            prefetch_pairs(u, first + stride, sizes, U, TILE)
        for step in tl.static_range(STEPS):
            channel, zeros = step * NARROW + narrow, zero_sums(u, 16 * WARPS, NARROW)
            values = affine(dot(inner, last[step], zeros), br2c, channel)
            if br1 is not None and dtype != tl.int8:  # In floats, br2c's bias includes br1's.
                values = dot(outer, projection[step], values)
            elif br1 is not None:
                projected = affine(dot(outer, projection[step], zeros), br1, channel)
                values += (rounded(projected, -128) - ROUNDER) * SHAPES.skip_scale
            # Floats are rounded before the addition, as a Conv of their type would round them.
            halves = as_pixels(values if dtype == tl.int8 else values.to(dtype), RUN, WARPS)
            for down in tl.static_range(2):
                half = halves[down]
                if br1 is None:
                    half += widen(skips[step][down]) * SHAPES.skip_scale if dtype == tl.int8 else skips[step][down]
                if dtype == tl.int8:
                    result = activate(half, dtype)
                else:
                    result = tl.maximum(half, tl.zeros_like(half), propagate_nan=tl.PropagateNan.ALL).to(dtype)
                pointers, mask = offset_pixels(y, pairs, down, 0, step * NARROW, Y)
                tl.store(pointers, result, mask)
