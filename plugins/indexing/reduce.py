"""The sum or the maximum over the last axis but one."""

import math
from typing import NamedTuple

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    Buffer,
    Dim,
    Field,
    Launcher,
    Plugin,
    Size,
    Spec,
    cdiv,
    float32,
    kernel,
    known_divisor,
    maximum,
    minimum,
    product,
    require,
    tl,
)

from ..common.rows import divide_block
from ..common.shapes import tile_length

PROGRAMS = 1024  # enough to fill a large GPU
MANY = 1 << 19
QUICK = 1 << 20
SMALL_BYTES = 1 << 25


class Block(NamedTuple):
    rows: int
    columns: int
    loads: int
    warps: int = 4


@kernel
def larger(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.maximum(left, right, propagate_nan=tl.PropagateNan.ALL)


@kernel
def reduce_rows(
    x: tl.tensor, y: tl.tensor, outer: tl.tensor, height: tl.tensor, width: tl.tensor, parts: tl.tensor,
    SUM: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, LOADS: tl.constexpr,
) -> None:  # fmt: skip
    """Reduce [outer, height, width] to [outer, parts, width]. The parts take LOADS blocks of ROWS rows in turn."""
    NEUTRAL: tl.constexpr = 0.0 if SUM else float("-inf")
    start, lanes, part = tl.program_id(0).to(tl.int64) * COLUMNS, tl.arange(0, COLUMNS), tl.program_id(1)
    first, samples, columns = divide_block(start, lanes, width)
    sample = first + samples
    inside = sample < outer
    lines = tl.arange(0, ROWS)[:, None]
    x += (sample * height * width + columns)[None, :] + (part.to(tl.int64) * (LOADS * ROWS) + lines) * width
    total = tl.full((ROWS, COLUMNS), NEUTRAL, tl.float32)
    for row in range(part.to(tl.int64) * (LOADS * ROWS), height, parts * (LOADS * ROWS)):
        left = tl.cast(min(height - row, LOADS * ROWS), tl.int32)
        for load in tl.static_range(LOADS):
            mask = (lines < left - load * ROWS) & inside[None, :]
            block = tl.load(x + load * ROWS * width, mask, other=NEUTRAL).to(tl.float32)
            total = total + block if SUM else larger(total, block)
        x += parts * (LOADS * ROWS) * width
    result = tl.sum(total, 0) if SUM else tl.reduce(total, 0, larger)
    tl.store(y + (sample * parts + part) * width + columns, result, inside)


class Reduce(Plugin):
    """The sum or the maximum over the last axis but one.

    `x` is [..., m, c], in float32, float16 or bfloat16, and `y` is [..., c]. Sums are made in float32. A NaN makes the
    maximum NaN. With m = 0 the sum is 0 and the maximum is minus infinity.
    """

    name = "ReducePlugin"
    version = "0"

    isSum: int = Field(0, description="1 for the sum, 0 for the maximum.")
    keepdims: int = Field(0, description="1 makes `y` [..., 1, c].")

    def outputs(self, x: Spec) -> Spec:
        x.expect("x", FLOATS)
        require(x.rank >= 2, f"x ({x}) needs at least two axes")
        return Spec(x.dtype, (*x.shape[:-2], *[1] * bool(self.keepdims), x.shape[-1]))

    def launch(self, run: Launcher, x: Buffer) -> None:
        (y,) = run.outputs
        outer, (height, width) = product(x.shape[:-2]), x.shape[-2:]

        def reduce(source: Buffer, target: Buffer, height: Dim, parts: Dim, block: Block, when: Dim) -> None:
            arguments = (source, target, outer, height, width, parts, bool(self.isSum), *block[:3])
            grid = (cdiv(y.size, block.columns), parts)
            # With no limit to aim for, ptxas may save registers by waiting for each load before it starts the next.
            run(reduce_rows, grid, *arguments, when=when, num_warps=block.warps, max_registers=128)

        # A small tensor takes the time of one block, so it gets one launch, of blocks that do not loop.
        quick = _quick_block(height)
        is_quick = (height <= quick.rows * quick.loads) & (y.size <= 512 * quick.columns) & (x.size <= QUICK)
        reduce(x, y, height, 1, quick, is_quick)

        # A dynamic number of outputs gets the best block for a moderate number, and the best for a great one.
        counts = [(MANY // 8, y.size < MANY), (MANY, y.size >= MANY)] if isinstance(y.size, Size) else [(y.size, 1)]
        for count, applies in counts:
            when, block = applies & (1 - is_quick), _block(count, height, width, x.dtype.itemsize)
            # With too few blocks to fill the GPU, the rows are split too, and a second launch reduces the parts.
            most, wanted = height // (2 * block.rows * block.loads), PROGRAMS // maximum(cdiv(y.size, block.columns), 1)
            parts = 1 if most in (0, 1) or count >= MANY else minimum(most, wanted)
            partial = run.workspace(float32, PROGRAMS * block.columns)
            reduce(x, y, height, 1, block, when & (parts <= 1))
            reduce(x, partial, height, parts, block, when & (parts > 1))
            reduce(partial, y, parts, 1, Block(1, 128, 16), when & (parts > 1) & (parts <= 32))
            reduce(partial, y, parts, 1, Block(64, 4, 8), when & (parts > 32))

    def reference(self, x: np.ndarray) -> np.ndarray:
        wide, keepdims = x.astype(np.float64), bool(self.keepdims)
        return wide.sum(-2, keepdims=keepdims) if self.isSum else wide.max(-2, initial=-np.inf, keepdims=keepdims)


def _quick_block(height: Dim) -> Block:
    """Return the block for a small tensor, in which a thread loads up to 32 single elements of one column."""
    height = 128 if isinstance(height, Size) else max(height, 1)
    if height <= 32:
        return Block(1, 128, height) if height <= 16 else Block(1, 32, height, warps=1)
    rows = tile_length(cdiv(height, 20), 64)
    warps = 4 if rows <= 16 else 8
    return Block(rows, 32 * warps // rows, min(cdiv(height, rows), 20), warps)


def _block(count: int, height: Dim, width: Dim, itemsize: int) -> Block:
    """Return a block in which each thread loads one vector at a time. Most are one warp, as warps exchange slowly."""
    vector = math.gcd(known_divisor(width), 16 // itemsize)
    is_small = isinstance(height, int) and count * height * itemsize <= SMALL_BYTES
    height, width = (64 if isinstance(size, Size) else max(size, 1) for size in (height, width))
    is_narrow, has_vectors = width * itemsize < 64, vector * itemsize == 16
    if height <= 8 and count >= MANY // 8:  # small blocks could not be started fast enough
        return Block(1, 32 * vector, height, warps=1) if has_vectors else Block(1, 512, height)
    if has_vectors and count >= MANY and not is_narrow:
        return Block(1, 32 * vector, 8, warps=1)
    if height <= 32 and (count < MANY or is_narrow):
        warps = 1 if count < MANY // 8 else 4
        return Block(1, 32 * warps * min(vector, 2), height, warps)
    if is_narrow and not has_vectors and width >= 4 and height <= 128 and count >= MANY // 8:
        return Block(1, 128 * min(vector, 2), cdiv(height, cdiv(height, 32)))
    if has_vectors and not (is_narrow and height >= 512):
        rows = 8 if is_small or is_narrow else 4  # half lines of the cache slow a long read from memory
        return Block(rows, 32 * vector // rows, min(cdiv(height, rows), 8), warps=1)
    if width <= 4 and height >= 1024:
        return Block(128, 1, min(height // 128, 16))
    # Where there are many outputs, each thread takes several rows, or the blocks would be too small again.
    rows, columns, most = 1, 128 * vector, cdiv(height, 8) if is_narrow and count >= 2 * PROGRAMS else height
    while rows < most and columns >= 2 * (width if is_narrow else 128) and (is_narrow or count < PROGRAMS * columns):
        rows, columns = rows * 2, columns // 2
    return Block(rows, columns, min(cdiv(height, rows), 64 // (vector * itemsize), 16))
