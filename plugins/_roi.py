"""What the plugins that pool boxes share: the choice of a box's map, and the division of the work.

A program pools one box for a few channels, a row of bins at a time. Its lanes are TAPS neighbouring columns of each
bin, so one load reads a short run of one row of the map, and costs one or two cache lines where a lane for each bin
would cost a line for each row. All boxes are done for some channels before the next channels are begun, so that those
planes stay in the L2 cache, and are read from memory once however much the boxes overlap.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    Buffer,
    Field,
    Launcher,
    Plugin,
    Spec,
    cdiv,
    kernel,
    known_divisor,
    require,
    tl,
)

from ._gather import gather, scatter
from ._shapes import Pair, Positive, differ, require_same, tile_length

TAPS = 4
LOWEST = float(np.finfo(np.float32).min)


@kernel
def locate(tensors: Any, sizes: Any, LEVELS: tl.constexpr, TILE: tl.constexpr) -> Any:
    """This program's box on its map, the planes that it reads, and the bins that it writes."""
    rois, maps, y = tensors
    boxes, batch, channels, share, heights, widths = sizes
    SCALES: tl.constexpr = LEVELS[0]
    FINEST: tl.constexpr = LEVELS[1]
    MARGIN: tl.constexpr = LEVELS[2]
    GROWTH: tl.constexpr = LEVELS[3]
    ROWS: tl.constexpr = TILE[0]
    COLUMNS: tl.constexpr = TILE[1]
    TILE_ROWS: tl.constexpr = TILE[3]
    TILE_COLUMNS: tl.constexpr = TILE[4]
    ACROSS: tl.constexpr = (COLUMNS + TILE_COLUMNS - 1) // TILE_COLUMNS
    PARTS: tl.constexpr = ACROSS * ((ROWS + TILE_ROWS - 1) // TILE_ROWS)

    part, rest, boxes = tl.program_id(0) % PARTS, tl.program_id(0) // PARTS, tl.cast(boxes, tl.int32)
    box, first_channel = (rest % boxes).to(tl.int64), (rest // boxes).to(tl.int64) * share
    count = tl.minimum(channels - first_channel, share).to(tl.int32)

    image = tl.load(rois + box * 5).to(tl.float32)
    left, top = tl.load(rois + box * 5 + 1).to(tl.float32), tl.load(rois + box * 5 + 2).to(tl.float32)
    right, bottom = tl.load(rois + box * 5 + 3).to(tl.float32), tl.load(rois + box * 5 + 4).to(tl.float32)

    x, scale, height, width = maps[0], SCALES[0], tl.cast(heights[0], tl.int32), tl.cast(widths[0], tl.int32)
    side = tl.div_rn(tl.sqrt_rn((right - left + MARGIN) * (bottom - top + MARGIN)), FINEST) + 1e-6
    for level in tl.static_range(1, len(maps)):
        reached = side >= 2.0**level
        x, scale = tl.where(reached, maps[level], x), tl.where(reached, SCALES[level], scale)
        height = tl.where(reached, tl.cast(heights[level], tl.int32), height)
        width = tl.where(reached, tl.cast(widths[level], tl.int32), width)
    if GROWTH != 0:
        wider, taller = (right - left + 1) * GROWTH, (bottom - top + 1) * GROWTH
        left, top, right, bottom = left - wider, top - taller, right + wider, bottom + taller

    area = height.to(tl.int64) * width
    finite = (tl.abs(left) + tl.abs(top) + tl.abs(right) + tl.abs(bottom)) * scale <= -LOWEST
    if LEVELS[4] and len(maps) > 1:
        finite &= side >= 0
    readable = finite & (image > -1) & (image < batch) & (area > 0)
    x += (tl.where(readable, image, 0.0).to(tl.int64) * channels + first_channel) * area
    y += (box * channels + first_channel) * (ROWS * COLUMNS)
    bins = (box, y, count, part // ACROSS * TILE_ROWS, part % ACROSS * TILE_COLUMNS)
    return (left, top, right, bottom, scale), (x, area, height, width, readable), bins


@kernel
def bins_of(bins: Any, TILE: tl.constexpr, LANES: tl.constexpr) -> Any:
    """For LANES lanes to a bin: each lane's number, row and column, and whether there is such a bin."""
    lane = tl.arange(0, TILE[3] * TILE[4] * LANES)[None, :]
    row, column = bins[3] + lane // LANES // TILE[4], bins[4] + lane // LANES % TILE[4]
    return lane, row, column, (row < TILE[0]) & (column < TILE[1])


@kernel
def channels_from(first: tl.tensor, bins: Any, TILE: tl.constexpr) -> tl.tensor:
    channel = first.to(tl.int64) + tl.arange(0, TILE[2])[:, None]
    if TILE[5]:  # to pool the last channel several times spares every access a mask
        channel = tl.minimum(channel, bins[2] - 1)
    return channel


@kernel
def read(planes: Any, channel: tl.tensor, row: tl.tensor, column: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return gather(planes[0] + (row.to(tl.int64) * planes[3] + column) + channel * planes[1], mask).to(tl.float32)


@kernel
def fold_taps(lanes: tl.tensor, LARGEST: tl.constexpr, SPLIT: tl.constexpr) -> tl.tensor:
    if SPLIT:
        even, odd = tl.split(tl.reshape(lanes, (lanes.shape[0], lanes.shape[1] // TAPS, 2, 2)))
        first, second = tl.split(tl.maximum(even, odd) if LARGEST else even + odd)
        return tl.maximum(first, second) if LARGEST else first + second
    taps = tl.reshape(lanes, (lanes.shape[0], lanes.shape[1] // TAPS, TAPS))
    return tl.max(taps, 2) if LARGEST else tl.sum(taps, 2)


@kernel
def write(bins: Any, channel: tl.tensor, values: tl.tensor, TILE: tl.constexpr) -> None:
    _, row, column, exists = bins_of(bins, TILE, 1)
    scatter(bins[1] + (row * TILE[1] + column) + channel * (TILE[0] * TILE[1]), values, exists)


class Levels(NamedTuple):
    """How a box chooses among the maps."""

    scales: tuple[float, ...]
    finest: float = 56.0
    margin: float = 0.0
    """Added to the width and the height when the level is chosen."""
    growth: float = 0.0
    """The share of its size by which each edge then moves outwards."""
    strict: bool = False
    """Whether a box of negative area has no map, and not the first."""


class PyramidPooling(Plugin):
    """The fields and inputs of the plugins that take boxes and then any number of maps."""

    out_size: Pair = Field((7, 7), description="The height and width of the output; one number stands for both.")
    featmap_strides: tuple[Positive, ...] = Field((), description="The image pixels per pixel of each map.")
    spatial_scale: Positive = Field(1.0, description="For a single map without `featmap_strides`: 1 / its stride.")
    roi_scale_factor: float = Field(-1.0, description="If positive, scales each box about its centre.")
    finest_scale: Positive = Field(56, description="Boxes with sides under twice this use the first map.")

    def outputs(self, rois: Spec, *maps: Spec) -> Spec:
        count = len(self.featmap_strides) or 1
        require(len(maps) == count, f"featmap_strides is for {count} maps, and there are {len(maps)}")
        return pooled_spec(rois, maps, self.out_size)

    def sample(self, random: np.random.Generator, rois: np.ndarray, *maps: np.ndarray) -> list[np.ndarray]:
        return [sample_boxes(random, rois, maps[0], self.levels().scales[0]), *maps]

    def exact_inputs(self, rois: Spec, *maps: Spec) -> list[int]:
        return [0]

    def levels(self, margin: float = 0, strict: bool = False) -> Levels:
        scales = tuple(1 / stride for stride in self.featmap_strides) or (self.spatial_scale,)
        growth = (self.roi_scale_factor - 1) / 2 if self.roi_scale_factor > 0 else 0.0
        return Levels(scales, float(self.finest_scale), float(margin), growth, strict)


def pooled_spec(rois: Spec, maps: Sequence[Spec], size: tuple[int, int]) -> Spec:
    rois.expect("rois", FLOATS, rank=2)
    require(not differ(rois.shape[1:], [5]), f"rois is {rois}, and must have 5 columns")
    maps[0].expect("the feature map", FLOATS)
    for features in maps:
        features.expect("a feature map", [maps[0].dtype], rank=4)
        require(not differ(features.shape[:2], maps[0].shape[:2]), "the maps differ in batch size or channels")
    return Spec(maps[0].dtype, (rois.shape[0], maps[0].shape[1], *size))


def launch_pooling(
    run: Launcher, pool: Any, rois: Buffer, maps: Sequence[Buffer], levels: Levels, *arguments: Any
) -> None:
    (y,) = run.outputs
    boxes, channels, rows, columns = y.shape
    batch = maps[0].shape[0]
    for x in maps[1:]:
        require_same(run, x.shape[:2], maps[0].shape[:2], "the maps must agree in batch size and channels")
    tile_rows, tile_columns = tile_length(rows, 8), tile_length(columns, 8)
    warps = max(tile_rows * tile_columns * TAPS // 32, 1)
    tile_channels = 8
    share = tile_channels * 4
    ragged = known_divisor(channels) % tile_channels != 0
    tile = (rows, columns, tile_channels, tile_rows, tile_columns, ragged, 1)
    sizes = (boxes, batch, channels, share, [x.shape[2] for x in maps], [x.shape[3] for x in maps])
    programs = boxes * cdiv(channels, share) * cdiv(rows, tile_rows) * cdiv(columns, tile_columns)
    run(pool, programs, (rois, tuple(maps), y), sizes, levels, tile, *arguments, num_warps=warps)


def placed_boxes(rois: np.ndarray, maps: Sequence[np.ndarray], levels: Levels) -> Iterator[tuple[Any, ...]]:
    """`locate` in NumPy: for each box that names an image, its index, that image, its corners as (x, y), and the scale."""
    for index, roi in enumerate(rois.astype(np.float32)):
        low, high = roi[1:3], roi[3:]
        side = np.sqrt(np.prod(high - low + levels.margin)) / levels.finest + 1e-6
        level = sum(side >= 2**level for level in range(1, len(maps)))
        if levels.growth:
            low, high = low - (high - low + 1) * levels.growth, high + (high - low + 1) * levels.growth
        x, scale = maps[level], np.float32(levels.scales[level])
        if levels.strict and len(maps) > 1 and np.isnan(side):
            continue
        if np.isfinite(np.abs([low, high]).sum() * scale) and -1 < roi[0] < len(x) and x.size:
            yield index, x[int(roi[0])], low, high, scale


def sample_boxes(random: np.random.Generator, rois: np.ndarray, x: np.ndarray, scale: float) -> np.ndarray:
    """Ordered boxes of all sizes, some of which cross the edge of the image."""
    extent = np.array([x.shape[3], x.shape[2]]) / scale
    centres = random.uniform(0, 1, (len(rois), 2)) * extent
    halves = 2 ** random.uniform(-5, -1, (len(rois), 2)) * extent
    images = random.integers(max(len(x), 1), size=(len(rois), 1))
    return np.hstack([images, centres - halves, centres + halves]).astype(rois.dtype)
