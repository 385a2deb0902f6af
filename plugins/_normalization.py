"""The kernels of LayerNorm and RMSNorm.

The tensor is seen as [outer, length, inner], and a line is the `length` elements that are normalised together: a row
if `inner` is 1, and otherwise a run with that stride. A program takes several neighbouring lines. Short lines are held
in registers and read once. Long ones are read twice, and if they are too few to fill the GPU, shared out in parts.

The kernels take `tensors` as (x, scale, shift, bias, residual, y, total), with None for those that are absent,
`STEPS` as the INT8 scales of (x, residual, y), and None for an `inner` of 1.
"""

# ruff: noqa: RET505  (Triton compiles what follows a return, unless it is under an else)
from typing import NamedTuple

from onnx2trtplug.sdk import Buffer, Dim, Launcher, Size, cdiv, float32, kernel, maximum, minimum, tl

from ._int8 import load_real, store_real

MOST_PARTS = 256
PROGRAMS_TO_FILL_GPU = 512


@kernel
def locate(outer: tl.tensor, length: tl.tensor, inner: tl.tensor, LINES: tl.constexpr) -> tuple:
    """Where each of this program's lines starts, whether it exists, and the distance between its elements."""
    group, line = tl.program_id(0), tl.arange(0, LINES)[:, None]
    if inner is None:
        line = line + group.to(tl.int64) * LINES
        return line * length, line < outer, 1
    else:
        across = tl.cast((inner + LINES - 1) // LINES, tl.int32)
        line = line + (group % across).to(tl.int64) * LINES
        return (group // across).to(tl.int64) * length * inner + line, line < inner, inner


@kernel
def load_weights(weights: tl.tensor, column: tl.tensor, length: tl.tensor, ABSENT: tl.constexpr) -> tl.tensor:
    if weights is None:
        return ABSENT
    else:
        return tl.load(weights + column, column < length).to(tl.float32)


@kernel
def load_sum(
    tensors: tuple, offset: tl.tensor, mask: tl.tensor, column: tl.tensor, length: tl.tensor, STEPS: tl.constexpr
) -> tl.tensor:
    values = load_real(tensors[0] + offset, mask, STEPS[0]) + load_weights(tensors[3], column, length, -0.0)
    if tensors[4] is not None:
        values += load_real(tensors[4] + offset, mask, STEPS[1])
    return values


@kernel
def add_pairs(first: tl.tensor, second: tl.tensor, other_first: tl.tensor, other_second: tl.tensor) -> tuple:
    return first + other_first, second + other_second


@kernel
def normalize_held(
    tensors: tuple,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    EPSILON: tl.constexpr,
    CENTER: tl.constexpr,
    STEPS: tl.constexpr,
    LINES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    start, exists, stride = locate(outer, length, inner, LINES)
    column = tl.arange(0, BLOCK)[None, :]
    offset, mask = start + column.to(tl.int64) * stride, exists & (column < length)
    values = load_sum(tensors, offset, mask, column, length, STEPS)
    # Asked for before the reductions, these arrive in their shadow.
    scale, shift = load_weights(tensors[1], column, length, 1.0), load_weights(tensors[2], column, length, -0.0)
    if tensors[6] is not None:
        store_real(tensors[6] + offset, values, mask, None)
    values = tl.where(column < length, values, 0.0)
    if CENTER:
        values = tl.where(column < length, values - tl.sum(values, 1, keep_dims=True) * (1 / length), 0.0)
        # What is left of the mean is its rounding error, which matters where the mean dwarfs the deviation.
        rest, squares = tl.reduce((values, values * values), 1, add_pairs, keep_dims=True)
        rest *= 1 / length
        values -= rest
        variance = tl.maximum(squares * (1 / length) - rest * rest, 0.0, tl.PropagateNan.ALL)
    else:
        variance = tl.sum(values * values, 1, keep_dims=True) * (1 / length)
    store_real(tensors[5] + offset, values * tl.rsqrt(variance + EPSILON) * scale + shift, mask, STEPS[2])


@kernel
def merge(counts: tl.tensor, means: tl.tensor, squares: tl.tensor) -> tuple:
    """The mean of each line, and its sum of squared deviations, from those of its pieces."""
    count = tl.maximum(tl.sum(counts, 1, keep_dims=True), 1.0)
    rough = tl.sum(counts * means, 1, keep_dims=True) / count
    mean = rough + tl.sum(counts * (means - rough), 1, keep_dims=True) / count
    return mean, tl.sum(squares + counts * (means - mean) * (means - mean), 1, keep_dims=True)


@kernel
def normalize_streamed(
    tensors: tuple,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    EPSILON: tl.constexpr,
    CENTER: tl.constexpr,
    STEPS: tl.constexpr,
    LINES: tl.constexpr,
    BLOCK: tl.constexpr,
    blocks_per_part: tl.tensor,
    moments: tl.tensor,
    MEASURE: tl.constexpr,
    APPLY: tl.constexpr,
) -> None:
    """Launched once to do both halves, or once for each, with the parts' means and squares passed in `moments`."""
    start, exists, stride = locate(outer, length, inner, LINES)
    lane = tl.arange(0, BLOCK)[None, :]
    parts, span = tl.num_programs(1), blocks_per_part * BLOCK
    first = tl.program_id(1).to(tl.int64) * span
    blocks = tl.cdiv(tl.minimum(span, length - first), BLOCK).to(tl.int32)
    slot = (tl.program_id(0) * LINES + tl.arange(0, LINES)[:, None]) * parts

    if MEASURE:  # Welford's update, in each lane
        means = tl.zeros((LINES, BLOCK), tl.float32)
        squares = tl.zeros((LINES, BLOCK), tl.float32)
        for block in range(blocks):
            column = first + tl.cast(block, tl.int64) * BLOCK + lane
            values = load_sum(tensors, start + column * stride, exists & (column < length), column, length, STEPS)
            values = tl.where(column < length, values, means)
            change = values - means
            if CENTER:
                means += change * (1 / tl.cast(block + 1, tl.float32))
            squares += change * (values - means)
        counts = tl.where(first + (blocks - 1).to(tl.int64) * BLOCK + lane < length, blocks, blocks - 1)
        mean, spread = merge(counts.to(tl.float32), means, squares)
    else:
        part = tl.arange(0, MOST_PARTS)[None, :]
        sizes = tl.maximum(tl.minimum(span, length - part.to(tl.int64) * span), 0).to(tl.float32)
        stored = moments + 2 * (slot + part)
        mean, spread = merge(sizes, tl.load(stored, part < parts, 0.0), tl.load(stored + 1, part < parts, 0.0))

    if APPLY:
        factor = tl.rsqrt(spread / length + EPSILON)
        for block in range(blocks):  # backwards, to begin with what is still in the cache
            column = first + (blocks - 1 - block).to(tl.int64) * BLOCK + lane
            offset, mask = start + column * stride, exists & (column < length)
            values = load_sum(tensors, offset, mask, column, length, STEPS)
            scale, shift = load_weights(tensors[1], column, length, 1.0), load_weights(tensors[2], column, length, -0.0)
            if tensors[6] is not None:
                store_real(tensors[6] + offset, values, mask, None)
            store_real(tensors[5] + offset, (values - mean) * factor * scale + shift, mask, STEPS[2])
    else:
        tl.store(moments + 2 * (slot + tl.program_id(1)), mean)
        tl.store(moments + 2 * (slot + tl.program_id(1)) + 1, spread)


class Tile(NamedTuple):
    lines: int
    block: int
    warps: int


def launch_normalization(
    run: Launcher,
    tensors: tuple[Buffer | None, ...],
    sizes: tuple[Dim, Dim, Dim],
    epsilon: float,
    center: bool,
    steps: tuple[float | None, ...],
) -> None:
    outer, length, inner = sizes
    if 0 in sizes:
        return

    def arrange(tile: Tile) -> tuple[Dim, tuple]:
        groups = cdiv(outer, tile.lines) if inner == 1 else outer * cdiv(inner, tile.lines)
        shape = outer, length, None if inner == 1 else inner
        return groups, (tensors, *shape, epsilon, center, steps, tile.lines, tile.block)

    held, streamed = _tiles(outer, length, inner, min(each.dtype.itemsize for each in tensors if each))
    groups, arguments = arrange(held)
    run(normalize_held, groups, *arguments, when=(length > 0) & (length <= held.block), num_warps=held.warps)
    too_long = length > held.block
    if too_long == 0:
        return

    groups, arguments = arrange(streamed)
    blocks = cdiv(length, streamed.block)
    wanted = minimum(maximum(PROGRAMS_TO_FILL_GPU // maximum(groups, 1), 1), MOST_PARTS)
    blocks_per_part = maximum(cdiv(blocks, wanted), 1)
    parts = cdiv(blocks, blocks_per_part)
    arguments += blocks_per_part, run.workspace(float32, PROGRAMS_TO_FILL_GPU, streamed.lines, 2)
    for *halves, when in (True, True, parts < 2), (True, False, parts > 1), (False, True, parts > 1):
        run(normalize_streamed, (groups, parts), *arguments, *halves, when=too_long & when, num_warps=streamed.warps)


def _tiles(outer: Dim, length: Dim, inner: Dim, itemsize: int) -> tuple[Tile, Tile]:
    """The tile for holding lines, if they fit in its block, and the tile for streaming them."""
    block = 1024 if isinstance(length, Size) else 1 << (length - 1).bit_length()
    if inner == 1:
        block = min(block, 16384)
        return Tile(max(1, 2048 // block), block, min(16, max(4, block // 1024))), Tile(1, 4096, 8)
    block = min(block, 1024)
    together = max(16, 4096 // block)
    return Tile(together, block, max(4, together * block // 2048)), Tile(32, 64, 8)
