"""The division of the work in the kernels that pool boxes, and the choice of a box's map.

A program pools a tile of one box's bins for a share of the channels. All boxes are done for one share before the next
is begun, so that its planes stay in the L2 cache however much the boxes overlap. The maps are read in one of two ways:

- In place, if the boxes are few. A bin has TAPS lanes, for neighbouring columns, so that a warp reads a short run of
  one row. That costs one or two cache lines, where a lane for each bin would cost a line for each row.
- From a packed copy, in which each pixel holds a cache line of channels. Every load is then a whole vector, and every
  byte that is fetched is used, which with enough boxes repays the copying.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, is_static, kernel, known_divisor, tl

from ._gather import gather, scatter
from ._shapes import require_same, tile_length, work_share

TAPS = 4
CACHE_LINE = 128
PACKED_PIXELS = 128
LAUNCH_COST = 2_000_000
"""The bytes that could be packed in the time that it takes to launch a kernel."""
LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class Levels:
    """How a box chooses among the maps."""

    scales: tuple[float, ...]
    finest: float = 56.0
    margin: float = 0.0
    """Added to the width and the height when the level is chosen."""
    growth: float = 0.0
    """The share of its size by which each edge then moves outwards."""
    strict: bool = False
    """Whether a box of negative area has no map, and not the first."""


@dataclass(frozen=True)
class Tile:
    """The `rows` x `columns` of a box's `height` x `width` bins that a program takes, `channels` at a time."""

    height: int
    width: int
    rows: int
    columns: int
    channels: int
    taps: int
    """The lanes of a bin: 1 if the maps are packed."""
    ragged: bool
    """Whether the last channels may be too few. The very last is then pooled again, which spares accesses a mask."""


@kernel
def pack(x: tl.tensor, packed: tl.tensor, channels: tl.tensor, area: tl.tensor, TILE: tl.constexpr) -> None:
    """From [N, C, H*W] to [N, C / TILE.channels, H*W, TILE.channels]."""
    if area % 8 == 0:  # shows the compiler that a dynamic size allows vector loads
        pack_block(x, packed, channels, area // 8 * 8, TILE)
    else:
        pack_block(x, packed, channels, area, TILE)


@kernel
def pack_block(x: tl.tensor, packed: tl.tensor, channels: tl.tensor, area: tl.tensor, TILE: tl.constexpr) -> None:
    channels, area = tl.cast(channels, tl.int32), tl.cast(area, tl.int64)
    blocks, groups = tl.cdiv(area, PACKED_PIXELS).to(tl.int32), tl.cdiv(channels, TILE.channels)
    group, start = tl.program_id(0) // blocks, (tl.program_id(0) % blocks).to(tl.int64) * PACKED_PIXELS
    first = group % groups * TILE.channels
    x += ((group // groups).to(tl.int64) * channels + first) * area + start
    packed += (group * area + start) * TILE.channels
    pixel = tl.arange(0, PACKED_PIXELS)[None, :]
    exists = pixel < (area - start).to(tl.int32)
    values = tl.load(x + pixel + channel_steps(channels - first, TILE) * area, exists)
    tl.store(packed + pixel * TILE.channels + tl.arange(0, TILE.channels)[:, None], values, exists)


@kernel
def locate(tensors: Any, sizes: Any, LEVELS: tl.constexpr, TILE: tl.constexpr) -> Any:
    """This program's box and its scale, the planes that it reads, and the bins that it writes."""
    rois, maps, y = tensors
    boxes, batch, channels, share, heights, widths = sizes
    ACROSS: tl.constexpr = (TILE.width + TILE.columns - 1) // TILE.columns
    PARTS: tl.constexpr = ACROSS * ((TILE.height + TILE.rows - 1) // TILE.rows)
    part, rest, boxes = tl.program_id(0) % PARTS, tl.program_id(0) // PARTS, tl.cast(boxes, tl.int32)
    box, first_channel = (rest % boxes).to(tl.int64), (rest // boxes).to(tl.int64) * share

    image = tl.load(rois + box * 5).to(tl.float32)
    left, top = tl.load(rois + box * 5 + 1).to(tl.float32), tl.load(rois + box * 5 + 2).to(tl.float32)
    right, bottom = tl.load(rois + box * 5 + 3).to(tl.float32), tl.load(rois + box * 5 + 4).to(tl.float32)
    readable = (image > -1) & (image < batch)

    x, scale, height, width = maps[0], LEVELS.scales[0], tl.cast(heights[0], tl.int32), tl.cast(widths[0], tl.int32)
    side = tl.div_rn(tl.sqrt_rn((right - left + LEVELS.margin) * (bottom - top + LEVELS.margin)), LEVELS.finest) + 1e-6
    for level in tl.static_range(1, len(maps)):
        reached = side >= 2.0**level
        x, scale = tl.where(reached, maps[level], x), tl.where(reached, LEVELS.scales[level], scale)
        height = tl.where(reached, tl.cast(heights[level], tl.int32), height)
        width = tl.where(reached, tl.cast(widths[level], tl.int32), width)
    if LEVELS.strict:
        readable &= side >= 0
    if LEVELS.growth != 0:
        wider, taller = (right - left + 1) * LEVELS.growth, (bottom - top + 1) * LEVELS.growth
        left, top, right, bottom = left - wider, top - taller, right + wider, bottom + taller

    area = height.to(tl.int64) * width
    readable &= (area > 0) & ((tl.abs(left) + tl.abs(top) + tl.abs(right) + tl.abs(bottom)) * scale <= -LOWEST)
    stored = tl.cdiv(channels, TILE.channels) * TILE.channels if TILE.taps == 1 else channels
    x += (tl.where(readable, image, 0.0).to(tl.int64) * stored + first_channel) * area
    y += (box * channels + first_channel) * (TILE.height * TILE.width)
    count = tl.minimum(channels - first_channel, share).to(tl.int32)
    bins = (y, part // ACROSS * TILE.rows, part % ACROSS * TILE.columns)
    return (box, left, top, right, bottom, scale), (x, count, height, width, readable), bins


@kernel
def lanes_of(bins: Any, TILE: tl.constexpr, LANES: tl.constexpr) -> Any:
    """For LANES lanes to a bin: each one's place in its bin, the bin's row and column, and whether it exists."""
    _, top, left = bins
    lane = tl.arange(0, TILE.rows * TILE.columns * LANES)[None, :]
    row, column = top + lane // LANES // TILE.columns, left + lane // LANES % TILE.columns
    return lane % LANES, row, column, (row < TILE.height) & (column < TILE.width)


@kernel
def channel_steps(left: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    steps = tl.arange(0, TILE.channels)[:, None]
    return (tl.minimum(steps, left - 1) if TILE.ragged else steps).to(tl.int64)


@kernel
def read(planes: Any, first: tl.tensor, row: tl.tensor, column: tl.tensor, mask: tl.tensor, TILE: tl.constexpr) -> Any:
    """Each lane's pixel, in the tile of channels from `first`."""
    x, count, height, width, _ = planes
    area, pixel = (height * width).to(tl.int64), row * width + column
    if TILE.taps > 1:
        values = gather(x + (first + channel_steps(count - first, TILE)) * area + pixel, mask)
    else:
        pointers = x + first * area + pixel.to(tl.int64) * TILE.channels + tl.arange(0, TILE.channels)[:, None]
        values = tl.load(pointers) if mask is None else tl.load(pointers, mask, 0)
    return values.to(tl.float32)


@kernel
def fold_taps(lanes: tl.tensor, LARGEST: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """The sum or the maximum of each bin's lanes. Splitting costs fewer shuffles than a reduction."""
    if TILE.taps > 1:
        even, odd = tl.split(tl.reshape(lanes, (lanes.shape[0], lanes.shape[1] // TAPS, 2, 2)))
        first, second = tl.split(tl.maximum(even, odd) if LARGEST else even + odd)
        lanes = tl.maximum(first, second) if LARGEST else first + second
    return lanes


@kernel
def write(planes: Any, bins: Any, first: tl.tensor, values: tl.tensor, TILE: tl.constexpr) -> None:
    _, row, column, exists = lanes_of(bins, TILE, 1)
    channel = first + channel_steps(planes[1] - first, TILE)
    scatter(bins[0] + (row * TILE.width + column) + channel * (TILE.height * TILE.width), values, exists)


def launch_pooling(
    run: Launcher, pool: Any, rois: Buffer, maps: Sequence[Buffer], levels: Levels, *arguments: Any, worth: int
) -> None:
    """The maps are packed if they have fewer than `worth` bytes for each element of the output."""
    (y,) = run.outputs
    boxes, channels, height, width = y.shape
    assert isinstance(height, int) and isinstance(width, int)
    batch, heights, widths = maps[0].shape[0], [x.shape[2] for x in maps], [x.shape[3] for x in maps]
    pixels = sum(x.shape[2] * x.shape[3] for x in maps)
    run.require(pixels < 2**31, "one channel of the maps must have fewer than 2**31 pixels")
    require_same(run, rois.shape[1:], [5], "rois must have 5 columns")
    for x in maps[1:]:
        require_same(run, x.shape[:2], (batch, channels), "the maps must agree in batch size and channels")

    rows, columns = tile_length(height, 2), tile_length(width, 8)
    parts = boxes * cdiv(height, rows) * cdiv(width, columns)

    def tile_of(together: int, taps: int) -> Tile:
        return Tile(height, width, rows, columns, together, taps, known_divisor(channels) % together != 0)

    def launch(sources: Sequence[Buffer], tile: Tile, share: Dim, threads_to_a_bin: int, **options: Any) -> None:
        # Given a constant share, the compiler would hold a pyramid's every address in a register.
        given = run.variable(share) if tile.taps > 1 and len(maps) > 1 else share
        tensors, sizes = (rois, tuple(sources), y), (boxes, batch, channels, given, heights, widths)
        warps = max(rows * columns * threads_to_a_bin // 32, 1)
        run(pool, parts * cdiv(channels, share), tensors, sizes, levels, tile, *arguments, num_warps=warps, **options)

    packs = batch * channels * pixels * y.dtype.itemsize + LAUNCH_COST < y.size * worth if worth else 0
    share = 8 * work_share(parts * cdiv(channels, 8), 4000, least=1, most=4)
    # Left to itself, the assembler saves registers by waiting for each load before it issues the next.
    launch(maps, tile_of(8, TAPS), share, TAPS, when=1 - packs, max_registers=80)
    if packs != 0:
        tile = tile_of(CACHE_LINE // y.dtype.itemsize, 1)
        copies, registers = [_packed(run, x, tile, packs) for x in maps], None if is_static(pixels) else 96
        launch(copies, tile, tile.channels, CACHE_LINE // 16, when=packs, max_registers=registers)


def _packed(run: Launcher, x: Buffer, tile: Tile, when: Dim) -> Buffer:
    batch, channels, height, width = x.shape
    groups, area = batch * cdiv(channels, tile.channels), height * width
    packed = run.workspace(x.dtype, groups, area, tile.channels)
    run(pack, groups * cdiv(area, PACKED_PIXELS), x, packed, channels, area, tile, when=when, num_warps=8)
    return packed


def placed_boxes(rois: np.ndarray, maps: Sequence[np.ndarray], levels: Levels) -> Iterator[tuple[Any, ...]]:
    """`locate` in NumPy: for each box that can be read, its index, its image, its corners as (x, y), and the scale."""
    for index, roi in enumerate(rois.astype(np.float32)):
        low, high = roi[1:3], roi[3:]
        side = np.sqrt(np.prod(high - low + levels.margin)) / levels.finest + 1e-6
        level = sum(side >= 2**level for level in range(1, len(maps)))
        if levels.growth:
            low, high = low - (high - low + 1) * levels.growth, high + (high - low + 1) * levels.growth
        x, scale = maps[level], np.float32(levels.scales[level])
        is_finite = np.isfinite(np.abs([low, high]).sum() * scale) and not (levels.strict and np.isnan(side))
        if is_finite and -1 < roi[0] < len(x) and x.size:
            yield index, x[int(roi[0])], low, high, scale
