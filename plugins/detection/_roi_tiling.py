"""The division of the work in the kernels that pool boxes, and the choice of a box's map.

A program pools some of one box's bins for a share of the channels. All boxes are done for one share before the next is
begun, so that its planes stay in the L2 cache however much the boxes overlap. The maps are read in one of three ways:

- Channels-last maps are read where they are, a whole vector at a time.
- Row-major maps are read in place if the boxes are few. A bin has TAPS lanes, for neighbouring columns, so that a warp
  reads a short run of one row. That costs one or two cache lines, where a lane for each bin costs one for each row.
- Otherwise they are read from a packed copy. Every load is then a whole vector, and every byte that is fetched is used,
  which with enough boxes repays the copying.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, kernel, known_divisor, tl
from onnx2trtplug.sdk.shared_memory import shared_array, shared_load, shared_store

from ..common.coalescing import gather, scatter
from ..common.division import divide, divisor_of
from ..common.shapes import require_same, tile_length
from ._roi_packing import CACHE_LINE, is_stored, packed_copy, squares_of

TAPS = 4
SECTOR = 32
LARGEST_STAGE = 32768
"""The most bytes of output that a program collects in shared memory before it writes them."""
LAUNCH_COST = 2_500_000
"""The bytes that could be packed in the time that it takes to launch a kernel."""
MANY = 8_000_000
"""From this many output elements on, there is enough work for programs that each do a whole box."""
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
    """Whether a box of negative area gets no map. Otherwise it gets the first."""
    sides: tuple[float, ...] = ()
    """The smallest side that uses each map after the first. If given, this takes the place of `finest`."""


@dataclass(frozen=True)
class Walk:
    """How a program goes through a box: `bins` at once, and in each `rows` x `columns` pixels at once."""

    bins: int
    rows: int
    columns: int
    registers: int
    """The register limit. Without one, ptxas saves registers by waiting for each load before it issues the next."""
    taps: int = 1
    """The number of lanes that share a bin, each reading different columns."""
    lines: int = 1
    """The cache lines of packed channels that share a thread's coordinates and weights."""
    staged: bool = False
    """Whether a program collects all bins in shared memory and writes them together, as partial sectors are slow."""
    whole: bool = False
    """Whether a program also does all the bins of its box for a channels-last output, which is never staged."""
    paired: int = 0
    """The taps of float16 maps that are added up in float16, two channels at a time, before they join a float32 sum."""


@dataclass(frozen=True)
class Method:
    """The walks that a kernel uses: for row-major maps that are read in place, and else for few or many outputs."""

    in_place: Walk
    few: Walk
    many: Walk
    worth: int
    """The maps are packed if they have fewer bytes than this for each element of the output."""
    squares: bool = False
    """Whether the kernel can use the maxima of 2 x 2 pixels, which a pass before it then computes."""


@dataclass(frozen=True)
class Tile:
    """The `height` x `width` bins of a box are numbered `pitch` to a row, and a program takes `part` of them."""

    height: int
    width: int
    pitch: int
    part: int
    channels: int
    copies: int
    """0 for row-major maps that are read in place. Otherwise 2 if the maxima of squares are there too, and else 1."""
    ragged: bool
    """Whether the last program may have fewer channels than the others."""
    threads: int
    word: int
    """The bytes that a thread writes at once, if staged."""
    vector: int
    """For channels-last maps, a power of two that divides the number of channels. For row-major maps, 0."""
    writes_channels_last: bool


@kernel
def locate(tensors: Any, sizes: Any, LEVELS: tl.constexpr, TILE: tl.constexpr, WALK: tl.constexpr) -> Any:
    """Return this program's box and its scale, the planes that it reads, and the bins that it writes.

    The box comes with a pointer to the maxima of its map's 2 x 2 squares, which exist if `TILE.copies` is 2.
    """
    rois, maps, squares, y = tensors
    boxes, batch, channels, heights, widths = sizes
    PARTS: tl.constexpr = (TILE.height * TILE.pitch + TILE.part - 1) // TILE.part
    SHARE: tl.constexpr = TILE.channels * WALK.lines
    program = tl.program_id(0).to(tl.uint32)
    share, box = divide(program // PARTS, boxes)
    box, first_channel = box.to(tl.int64), share.to(tl.int64) * SHARE

    image = tl.load(rois + box * 5).to(tl.float32)
    left, top = tl.load(rois + box * 5 + 1).to(tl.float32), tl.load(rois + box * 5 + 2).to(tl.float32)
    right, bottom = tl.load(rois + box * 5 + 3).to(tl.float32), tl.load(rois + box * 5 + 4).to(tl.float32)
    readable = (image > -1) & (image < tl.cast(batch, tl.int32))

    x, scale, height, width = maps[0], LEVELS.scales[0], tl.cast(heights[0], tl.int32), tl.cast(widths[0], tl.int32)
    maxima = squares[0]
    side = tl.sqrt_rn((right - left + LEVELS.margin) * (bottom - top + LEVELS.margin))
    if len(LEVELS.sides) == 0:
        side = tl.div_rn(side, LEVELS.finest) + 1e-6
    for level in tl.static_range(1, len(maps)):
        reached = side >= (2.0**level if len(LEVELS.sides) == 0 else LEVELS.sides[level - 1])
        x, scale = tl.where(reached, maps[level], x), tl.where(reached, LEVELS.scales[level], scale)
        maxima = tl.where(reached, squares[level], maxima)
        height = tl.where(reached, tl.cast(heights[level], tl.int32), height)
        width = tl.where(reached, tl.cast(widths[level], tl.int32), width)
    if LEVELS.strict:
        readable &= side >= 0
    if LEVELS.growth != 0:
        wider, taller = (right - left + 1) * LEVELS.growth, (bottom - top + 1) * LEVELS.growth
        left, top, right, bottom = left - wider, top - taller, right + wider, bottom + taller

    area = (height * width).to(tl.uint32).to(tl.int64)
    readable &= (area > 0) & ((tl.abs(left) + tl.abs(top) + tl.abs(right) + tl.abs(bottom)) * scale <= -LOWEST)
    image = tl.where(readable, image, 0.0).to(tl.uint32).to(tl.int64)
    count = tl.minimum(channels - first_channel, SHARE).to(tl.int32)
    if TILE.vector > 0:
        x += image * area * channels + first_channel
        maxima += image * area * channels + first_channel
    else:
        stored = tl.cdiv(channels, TILE.channels) * TILE.channels if TILE.copies > 0 else channels
        x += (image * stored + first_channel) * area * max(TILE.copies, 1)
        maxima = x + area * TILE.channels
    stage = 0
    if WALK.staged:
        ITEM: tl.constexpr = y.dtype.element_ty.primitive_bitwidth // 8
        stage = shared_array(SHARE * TILE.height * TILE.width * ITEM + TILE.threads * TILE.word + 2 * SECTOR) + SECTOR
    BINS: tl.constexpr = TILE.height * TILE.width
    origin = box * channels * BINS + first_channel * (1 if TILE.writes_channels_last else BINS)
    bins = (y, origin, (count, channels), program % PARTS * TILE.part, stage)
    return (box, left, top, right, bottom, scale, maxima), (x, (count, channels), height, width, readable), bins


@kernel
def lanes_of(bins: Any, start: tl.tensor, TILE: tl.constexpr, WALK: tl.constexpr, LANES: tl.constexpr) -> Any:
    """Return each lane's place among its bin's LANES lanes, the bin's row and column, and whether the bin exists."""
    lane = tl.arange(0, WALK.lines * WALK.bins * LANES)[None, :]
    index = bins[3] + (start + lane // LANES % WALK.bins).to(tl.uint32)
    row, column = (index // TILE.pitch).to(tl.int32), (index % TILE.pitch).to(tl.int32)
    return lane % LANES, row, column, (row < TILE.height) & (column < TILE.width)


@kernel
def channels_of(TILE: tl.constexpr, WALK: tl.constexpr) -> Any:
    """Return each lane's first channel, and the offsets of its channels from that one."""
    lane = tl.arange(0, WALK.lines * WALK.bins)[None, :]
    return lane // WALK.bins * TILE.channels, tl.arange(0, TILE.channels)[:, None]


@kernel
def among(channel: tl.tensor, count: tl.tensor, mask: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Limit `mask` to the first `count` channels, in a way that shows the compiler that it splits no vector."""
    return mask & (channel < count // TILE.vector * TILE.vector) if TILE.ragged else mask


@kernel
def read(planes: Any, pixel: Any, mask: tl.tensor, OTHER: tl.constexpr, TILE: tl.constexpr, WALK: tl.constexpr) -> Any:
    """Load the channels of each lane's pixel, which is a pair of a row and a column."""
    x, counts, height, width, _ = planes
    count, channels = counts
    area, at = (height * width).to(tl.uint32).to(tl.int64), (pixel[0] * width + pixel[1]).to(tl.uint32).to(tl.int64)
    first, steps = channels_of(TILE, WALK)
    if TILE.vector > 0:
        values = tl.load(x + at * channels + first + steps, among(first + steps, count, mask, TILE), OTHER)
    elif TILE.copies > 0:
        stored = mask & is_stored(first + steps, count, TILE.channels) if TILE.ragged else mask
        values = tl.load(x + first * TILE.copies * area + steps + at * TILE.channels, stored, OTHER)
    else:
        # Channels past the end read the last channel again, which saves a mask for each.
        values = gather(x + at + (tl.minimum(steps, count - 1) if TILE.ragged else steps) * area, mask, OTHER)
    return values


@kernel
def fold_taps(lanes: tl.tensor, LARGEST: tl.constexpr, WALK: tl.constexpr) -> tl.tensor:
    """Return the sum or the maximum of each bin's lanes. Splitting costs fewer shuffles than a reduction."""
    if WALK.taps > 1:
        even, odd = tl.split(tl.reshape(lanes, (lanes.shape[0], lanes.shape[1] // TAPS, 2, 2)))
        first, second = tl.split(tl.maximum(even, odd) if LARGEST else even + odd)
        lanes = tl.maximum(first, second) if LARGEST else first + second
    return lanes


@kernel
def write(bins: Any, start: tl.tensor, values: tl.tensor, TILE: tl.constexpr, WALK: tl.constexpr) -> None:
    y, origin, counts, _, stage = bins
    count, channels = counts
    _, row, column, exists = lanes_of(bins, start, TILE, WALK, 1)
    first, steps = channels_of(TILE, WALK)
    channel, place, values = first + steps, row * TILE.width + column, values.to(y.dtype.element_ty)
    if WALK.staged:
        ITEM: tl.constexpr = y.dtype.element_ty.primitive_bitwidth // 8
        # Bins that do not exist go to the sector before the stage.
        place = tl.where(exists, place * ITEM, -SECTOR) + channel * tl.where(exists, TILE.height * TILE.width * ITEM, 0)
        shared_store((stage + place, 0), values.to(tl.uint32 if ITEM == 4 else tl.uint16, bitcast=True))
    elif TILE.writes_channels_last:
        tl.store(y + origin + place.to(tl.int64) * channels + channel, values, among(channel, count, exists, TILE))
    else:
        wanted = exists & (channel < count) if TILE.ragged else exists
        scatter(y + origin + place + channel.to(tl.int64) * (TILE.height * TILE.width), values, wanted)


@kernel
def flush(bins: Any, TILE: tl.constexpr, WALK: tl.constexpr) -> None:
    """Copy the staged bins from shared memory to the output, with each warp starting at a sector."""
    if WALK.staged:
        y, origin, counts, _, stage = bins
        THREADS: tl.constexpr = TILE.threads
        BITS: tl.constexpr = TILE.word * 8
        EACH: tl.constexpr = BITS // y.dtype.element_ty.primitive_bitwidth
        BINS: tl.constexpr = TILE.height * TILE.width
        words = (y + origin).to(tl.pointer_type(tl.uint64 if BITS == 64 else tl.uint32 if BITS == 32 else tl.uint16))
        word = tl.arange(0, THREADS) - (origin // EACH % (SECTOR // TILE.word)).to(tl.int32)
        tl.debug_barrier()
        for step in tl.static_range(0, TILE.channels * WALK.lines * BINS // EACH + SECTOR // TILE.word - 1, THREADS):
            values = shared_load((stage + word * TILE.word, step * TILE.word), BITS)
            tl.store(words + word + step, values, (word + step).to(tl.uint32) < counts[0] * BINS // EACH)


def launch_pooling(
    run: Launcher, pool: Any, method: Method, rois: Buffer, maps: Sequence[Buffer], levels: Levels, *arguments: Any
) -> None:
    (y,) = run.outputs
    boxes, channels, height, width = y.shape
    assert isinstance(height, int) and isinstance(width, int)
    batch, heights, widths = maps[0].shape[0], [x.shape[2] for x in maps], [x.shape[3] for x in maps]
    pixels, item = sum(x.shape[2] * x.shape[3] for x in maps), y.dtype.itemsize
    run.require(pixels < 2**31, "one channel of the maps must have fewer than 2**31 pixels")
    require_same(run, rois.shape[1:], [5], "rois must have 5 columns")
    for x in maps[1:]:
        require_same(run, x.shape[:2], (batch, channels), "the maps must agree in batch size and channels")

    def launch(sources: Sequence[Buffer], copies: int, walk: Walk, when: Dim, squares: Sequence[Buffer] = ()) -> None:
        together = CACHE_LINE // item if copies else SECTOR // item if walk.taps > 1 else 8
        if not copies:
            together = tile_length(channels, together)
        lanes, share = CACHE_LINE // 16 if copies else walk.taps, together * walk.lines
        pitch = width + -width % tile_length(width, 32 // TAPS if walk.taps > 1 else 1)  # a warp keeps to one row
        staged = walk.staged and share * height * width * item <= LARGEST_STAGE and not y.channels_last
        walk = replace(walk, bins=max(tile_length(height * pitch, walk.bins), 32 // lanes), staged=staged)
        part = height * pitch + -height * pitch % walk.bins if staged or (walk.whole and y.channels_last) else walk.bins
        whole = math.gcd(known_divisor(channels), share)
        word, threads = math.gcd(8, whole * height * width * item), walk.bins * lanes
        layout = whole if maps[0].channels_last else 0, y.channels_last
        tile = Tile(height, width, pitch, part, together, copies, whole < share, threads, word, *layout)
        tensors = rois, tuple(sources), tuple(squares or sources), y
        sizes = divisor_of(boxes), batch, channels, heights, widths
        grid = boxes * cdiv(height * pitch, part) * cdiv(channels, share)
        options: dict[str, Any] = {"when": when, "num_warps": threads // 32, "max_registers": walk.registers}
        run(pool, grid, tensors, sizes, levels, tile, walk, *arguments, **options)

    if maps[0].channels_last:
        lines = cdiv(channels * item, CACHE_LINE)
        few, many = (replace(walk, lines=tile_length(lines, walk.lines)) for walk in (method.few, method.many))
        # The maxima of squares repay their pass if the boxes overlap much, which a large output makes likely.
        overlaps = (y.size >= MANY) & (batch * channels * pixels < y.size) if method.squares else 0
        launch(maps, 1, few, y.size < MANY)
        launch(maps, 1, many, (y.size >= MANY) & (1 - overlaps))
        if overlaps != 0:
            launch(maps, 2, many, overlaps, [squares_of(run, x, overlaps) for x in maps])
        return
    worth = method.worth * (channels * item > 16)  # an image's few channels would leave most of a line empty
    packs = batch * channels * pixels * item + LAUNCH_COST * len(maps) < y.size * worth
    launch(maps, 0, method.in_place, 1 - packs)
    if packs != 0:
        packed = [packed_copy(run, x, method.squares, packs) for x in maps]
        launch(packed, 1 + method.squares, method.few, packs & (y.size < MANY))
        launch(packed, 1 + method.squares, method.many, packs & (y.size >= MANY))


def placed_boxes(rois: np.ndarray, maps: Sequence[np.ndarray], levels: Levels) -> Iterator[tuple[Any, ...]]:
    """Do what `locate` does, in NumPy. Yield each readable box's index, image, corners as (x, y), and scale."""
    for index, roi in enumerate(rois.astype(np.float32)):
        low, high = roi[1:3], roi[3:]
        side = np.sqrt(np.prod(high - low + levels.margin))
        if levels.sides:
            level = sum(side >= np.array(levels.sides, np.float32))
        else:
            level = sum(side / levels.finest + 1e-6 >= 2**level for level in range(1, len(maps)))
        if levels.growth:
            low, high = low - (high - low + 1) * levels.growth, high + (high - low + 1) * levels.growth
        x, scale = maps[level], np.float32(levels.scales[level])
        is_finite = np.isfinite(np.abs([low, high]).sum() * scale) and not (levels.strict and np.isnan(side))
        if is_finite and -1 < roi[0] < len(x) and x.size:
            yield index, x[int(roi[0])], low, high, scale
