"""The kernels of LayerNorm and RMSNorm.

The tensor is seen as [outer, length, inner], and a line is the `length` elements that are normalised together: a row
if `inner` is 1, and otherwise a run with that stride. A program takes several neighbouring lines. Short lines are held
in registers and read once. Long ones are read twice, and if they are too few to fill the GPU, shared out in parts.

The kernels take `tensors` as (x, scale, shift, bias, residual, y, total), with None for those that are absent,
`STEPS` as the INT8 scales of (x, residual, y), and None for an `inner` of 1. `VECTOR` divides `length`.
Of a program's `LINES` lines, `ABREAST` have the same place in `outer`.
"""

# ruff: noqa: RET505  (Triton compiles what follows a return, unless it is under an else)
from typing import Any

from onnx2trtplug.sdk import kernel, tl

from ..common.int8 import load_real, store_real

PROGRAMS_TO_FILL_GPU = 512
X, SCALE, SHIFT, BIAS, RESIDUAL, Y, TOTAL = range(7)
"""The positions in `tensors`."""


@kernel
def locate(outer: tl.tensor, length: tl.tensor, inner: tl.tensor, LINES: tl.constexpr, ABREAST: tl.constexpr) -> tuple:
    """Return where each of this program's lines starts, whether it exists, and the distance between its elements."""
    group, line = tl.program_id(0), tl.arange(0, LINES)[:, None]
    if inner is None:
        line = line + group.to(tl.int64) * LINES
        return line * length, line < outer, 1
    elif ABREAST < LINES:
        sample, place = group.to(tl.int64) * (LINES // ABREAST) + line // ABREAST, line % ABREAST
        return sample * length * inner + place, (sample < outer) & (place < inner), inner
    else:
        across = tl.cast((inner + LINES - 1) // LINES, tl.int32)
        line = line + (group % across).to(tl.int64) * LINES
        return (group // across).to(tl.int64) * length * inner + line, line < inner, inner


@kernel
def locate_block(start: tl.tensor, stride: tl.tensor, length: tl.tensor, at: tl.tensor, BLOCK: tl.constexpr) -> tuple:
    """Return the offsets of the elements from column `at` on, and a mask of the columns that exist."""
    lane = tl.arange(0, BLOCK)[None, :]
    return start + at * stride + lane.to(tl.int64) * stride, lane < tl.minimum(length - at, BLOCK).to(tl.int32)


@kernel
def load_weight(
    weight: tl.tensor, column: tl.tensor, mask: tl.tensor, VECTOR: tl.constexpr, ABSENT: tl.constexpr
) -> tl.tensor:
    if weight is None:
        return ABSENT
    else:
        # If the weights looked better aligned than the rows, Triton would lay both out for loads that rows cannot use.
        ALIGNMENT: tl.constexpr = min(16, VECTOR * weight.dtype.element_ty.primitive_bitwidth // 8)
        return tl.load(tl.multiple_of(weight + column, (1, ALIGNMENT)), mask).to(tl.float32)


@kernel
def load_tile(
    tensors: tuple,
    offset: tl.tensor,
    exists: tl.tensor,
    column: tl.tensor,
    inside: tl.tensor,
    STEPS: tl.constexpr,
    VECTOR: tl.constexpr,
    EVICT: tl.constexpr = False,
) -> tuple:
    """Load `x + bias + residual`, the scale and the shift. Triton favours the last load's layout, so x comes late."""
    scale = load_weight(tensors[SCALE], column, inside, VECTOR, 1.0)
    shift = load_weight(tensors[SHIFT], column, inside, VECTOR, -0.0)
    bias = load_weight(tensors[BIAS], column, inside, VECTOR, -0.0)
    values = load_real(tensors[X] + offset, exists & inside, STEPS[0], EVICT) + bias
    if tensors[RESIDUAL] is not None:
        values += load_real(tensors[RESIDUAL] + offset, exists & inside, STEPS[1], EVICT)
    return values, scale, shift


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
    VECTOR: tl.constexpr,
    LINES: tl.constexpr,
    ABREAST: tl.constexpr,
    BLOCK: tl.constexpr,
    PIECES: tl.constexpr,
) -> None:
    """Normalise lines that fit in registers. A line is held in PIECES blocks, to avoid padding to a power of two."""
    start, exists, stride = locate(outer, length, inner, LINES, ABREAST)
    pieces: Any = ()
    total = -0.0
    for piece in tl.static_range(PIECES):
        column = piece * BLOCK + tl.arange(0, BLOCK)[None, :]
        offset, inside = start + column.to(tl.int64) * stride, column < length
        values, scale, shift = load_tile(tensors, offset, exists, column, inside, STEPS, VECTOR)
        pieces += ((values, scale, shift, offset, inside),)
        total += tl.where(inside, values, 0.0)
    mean = tl.sum(total, 1, keep_dims=True) * (1 / length) if CENTER else 0.0

    rest, squares = -0.0, -0.0
    for piece in tl.static_range(PIECES):
        values, _, _, offset, inside = pieces[piece]
        if tensors[TOTAL] is not None:
            store_real(tensors[TOTAL] + offset, values, exists & inside, None)
        values = tl.where(inside, values - mean, 0.0)
        rest, squares = rest + values, squares + values * values
    if CENTER:
        # The mean of the centred values is the first mean's rounding error. It matters when the mean is far larger than
        # the deviation.
        rest, squares = tl.reduce((rest, squares), 1, add_pairs, keep_dims=True)
        rest *= 1 / length
        variance = tl.maximum(squares * (1 / length) - rest * rest, 0.0, tl.PropagateNan.ALL)
    else:
        rest, variance = 0.0, tl.sum(squares, 1, keep_dims=True) * (1 / length)

    factor = tl.rsqrt(variance + EPSILON)
    for piece in tl.static_range(PIECES):
        values, scale, shift, offset, inside = pieces[piece]
        values = (tl.where(inside, values - mean, 0.0) - rest) * factor
        store_real(tensors[Y] + offset, values * scale + shift, exists & inside, STEPS[2])


@kernel
def merge(counts: tl.tensor, means: tl.tensor, squares: tl.tensor, count: tl.tensor) -> tuple:
    """Return each line's mean and its sum of squared deviations, given the same for each of its pieces."""
    rough = tl.sum(means * counts, 1, keep_dims=True) / count
    mean = rough + tl.sum((means - rough) * counts, 1, keep_dims=True) / count
    return mean, tl.sum(squares + (means - mean) * (means - mean) * counts, 1, keep_dims=True)


@kernel
def normalize_streamed(
    tensors: tuple,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    EPSILON: tl.constexpr,
    CENTER: tl.constexpr,
    STEPS: tl.constexpr,
    VECTOR: tl.constexpr,
    LINES: tl.constexpr,
    ABREAST: tl.constexpr,
    BLOCK: tl.constexpr,
    span: tl.tensor,
    moments: tl.tensor,
    MEASURE: tl.constexpr,
    APPLY: tl.constexpr,
) -> None:
    """Normalise `span` elements of each line, reading them twice.

    MEASURE finds the moments and APPLY stores the result. One launch does both, unless a line is split among programs.
    Then `merge_parts` runs between a launch that measures and one that applies.
    """
    start, exists, stride = locate(outer, length, inner, LINES, ABREAST)
    lane = tl.arange(0, BLOCK)[None, :]
    first = tl.program_id(1).to(tl.int64) * span
    count = tl.minimum(span, length - first)
    blocks = tl.cdiv(count, BLOCK).to(tl.int32)
    stored = moments + 2 * (tl.program_id(0) * LINES + tl.arange(0, LINES)[:, None]) * tl.num_programs(1)

    if MEASURE:  # Welford's update, in each lane
        means = tl.zeros((LINES, BLOCK), tl.float32)
        squares = tl.zeros((LINES, BLOCK), tl.float32)
        for block in range(blocks):
            at = first + tl.cast(block, tl.int64) * BLOCK
            offset, inside = locate_block(start, stride, length, at, BLOCK)
            values = tl.where(inside, load_tile(tensors, offset, exists, at + lane, inside, STEPS, VECTOR)[0], means)
            change = values - means
            if CENTER:
                means += change * (1 / tl.cast(block + 1, tl.float32))
            squares += change * (values - means)
        if CENTER:
            counts = tl.where(lane <= ((count - 1) % BLOCK).to(tl.int32), blocks, blocks - 1)
            mean, spread = merge(counts.to(tl.float32), means, squares, count.to(tl.float32))
        else:
            mean, spread = 0.0, tl.sum(squares, 1, keep_dims=True)
    else:
        mean, spread = tl.load(stored), tl.load(stored + 1)

    if APPLY:
        factor = tl.rsqrt(spread / length + EPSILON)
        # Go backwards, to begin with what is still in the cache. Finished blocks are marked for eviction, so that they
        # do not push out the rest.
        for block in range(blocks):
            at = first + (blocks - 1 - block).to(tl.int64) * BLOCK
            offset, inside = locate_block(start, stride, length, at, BLOCK)
            values, scale, shift = load_tile(tensors, offset, exists, at + lane, inside, STEPS, VECTOR, True)
            if tensors[TOTAL] is not None:
                store_real(tensors[TOTAL] + offset, values, exists & inside, None, True)
            store_real(tensors[Y] + offset, (values - mean) * factor * scale + shift, exists & inside, STEPS[2], True)
    else:
        tl.store(stored + 2 * tl.program_id(1), mean)
        tl.store(stored + 2 * tl.program_id(1) + 1, spread)


@kernel
def merge_parts(moments: tl.tensor, length: tl.tensor, span: tl.tensor, parts: tl.tensor) -> None:
    """Combine the moments of a line's parts, and store them in place of the first part's."""
    stored = moments + 2 * tl.program_id(0) * parts + tl.zeros((1, 1), tl.int32)
    part = tl.arange(0, PROGRAMS_TO_FILL_GPU)[None, :]
    counts = tl.maximum(tl.minimum(span, length - part.to(tl.int64) * span), 0).to(tl.float32)
    means, squares = tl.load(stored + 2 * part, part < parts, 0.0), tl.load(stored + 2 * part + 1, part < parts, 0.0)
    mean, spread = merge(counts, means, squares, tl.cast(length, tl.float32))
    tl.store(stored, mean)
    tl.store(stored + 1, spread)
