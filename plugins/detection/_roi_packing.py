"""A copy of a feature map in which each pixel holds a cache line of channels: [N, lines, H*W, channels of a line].

With `squares`, each plane is followed by another that holds, for each pixel, the maximum of the 2 x 2 pixels from it.
A channels-last map needs no copy, so `squares_of` computes only those maxima.
"""

from typing import Any

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, kernel, tl

from ..common.coalescing import gather
from ..common.division import divide, divisor_of

CACHE_LINE = 128
PIXELS = 64
ELEMENTS = 2048


@kernel
def is_stored(channel: tl.tensor, channels: tl.tensor, LINE: tl.constexpr) -> tl.tensor:
    """Return whether `channel` is in the packed copy, whose last line has only the sectors that hold a channel."""
    return channel < (channels + LINE // 4 - 1) // (LINE // 4) * (LINE // 4)


@kernel
def pack(
    x: tl.tensor, packed: tl.tensor, sizes: Any, area: tl.tensor, LINE: tl.constexpr, SQUARES: tl.constexpr
) -> None:
    if area % 8 == 0:  # shows the compiler that a dynamic size allows vector loads
        pack_block(x, packed, sizes, area // 8 * 8, LINE, SQUARES)
    else:
        pack_block(x, packed, sizes, area, LINE, SQUARES)


@kernel
def pack_block(
    x: tl.tensor, packed: tl.tensor, sizes: Any, area: tl.tensor, LINE: tl.constexpr, SQUARES: tl.constexpr
) -> None:
    blocks, channels, width = sizes
    channels, width, area = tl.cast(channels, tl.int32), tl.cast(width, tl.int32), tl.cast(area, tl.int32)
    plane, block = divide(tl.program_id(0).to(tl.uint32), blocks)
    plane, start, lines = plane.to(tl.int32), block.to(tl.int32) * PIXELS, tl.cdiv(channels, LINE)
    first, channel, pixel = plane % lines * LINE, tl.arange(0, LINE)[:, None], tl.arange(0, PIXELS)[None, :]
    x += ((plane // lines).to(tl.int64) * channels + first) * area + start
    x += tl.minimum(channel, channels - first - 1).to(tl.int64) * area
    packed += (plane.to(tl.int64) * (1 + SQUARES) * area + start) * LINE + pixel * LINE + channel
    exists = pixel < area - start
    stored = exists & is_stored(channel, channels - first, LINE)
    values = tl.load(x + pixel, exists)
    if SQUARES and area > width + 1:
        corner = x + tl.minimum(pixel, area - start - width - 2)  # squares that leave the map are never read
        upper = tl.maximum(gather(corner, None), gather(corner + 1, None))
        lower = tl.maximum(gather(corner + width, None), gather(corner + width + 1, None))
        tl.store(packed + area.to(tl.int64) * LINE, tl.maximum(upper, lower), stored)
    tl.store(packed, values, stored)


@kernel
def square_maxima(x: tl.tensor, squares: tl.tensor, size: tl.tensor, channels: tl.tensor, row: tl.tensor) -> None:
    """Give each pixel of a channels-last map the maximum of the 2 x 2 pixels from it. `row` is the stride of a row."""
    at = tl.program_id(0).to(tl.int64) * ELEMENTS + tl.arange(0, ELEMENTS)
    exists = at < size - row - channels  # squares that leave the map are never read
    upper = tl.maximum(tl.load(x + at, exists), tl.load(x + at + channels, exists))
    lower = tl.maximum(tl.load(x + at + row, exists), tl.load(x + at + row + channels, exists))
    tl.store(squares + at, tl.maximum(upper, lower), exists)


def squares_of(run: Launcher, x: Buffer, when: Dim) -> Buffer:
    squares, (_, channels, _, width) = run.workspace(x.dtype, x.size), x.shape
    run(square_maxima, cdiv(x.size, ELEMENTS), x, squares, x.size, channels, width * channels, when=when)
    return squares


def packed_copy(run: Launcher, x: Buffer, squares: bool, when: Dim) -> Buffer:
    batch, channels, height, width = x.shape
    line, area = CACHE_LINE // x.dtype.itemsize, height * width
    planes, blocks = batch * cdiv(channels, line), cdiv(area, PIXELS)
    packed = run.workspace(x.dtype, planes, 1 + squares, area, line)
    sizes = (divisor_of(blocks), channels, width)
    run(pack, planes * blocks, x, packed, sizes, area, line, squares, when=when, num_warps=8)
    return packed
