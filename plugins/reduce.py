"""The sum or the maximum over the last axis but one."""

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
    maximum,
    minimum,
    product,
    require,
    tl,
)

from ._rows import divide

PROGRAMS = 1024  # enough to fill a large GPU
WARPS = 4


@kernel
def larger(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.maximum(left, right, propagate_nan=tl.PropagateNan.ALL)


@kernel
def reduce_rows(
    x: tl.tensor, y: tl.tensor, outer: tl.tensor, height: tl.tensor, width: tl.tensor, parts: tl.tensor,
    SUM: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, LOADS: tl.constexpr,
) -> None:  # fmt: skip
    """From [outer, height, width] to [outer, parts, width]. The parts take turns at LOADS blocks of ROWS rows."""
    NEUTRAL: tl.constexpr = 0.0 if SUM else float("-inf")
    start, lanes, part = tl.program_id(0).to(tl.int64) * COLUMNS, tl.arange(0, COLUMNS), tl.program_id(1)
    first, samples, columns = divide(start, lanes, width)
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

        def reduce(
            source: Buffer, target: Buffer, height: Dim, parts: Dim, tile: tuple[int, int, int], when: Dim
        ) -> None:
            grid = (cdiv(y.size, tile[1]), parts)
            run(
                reduce_rows,
                grid,
                source,
                target,
                outer,
                height,
                width,
                parts,
                bool(self.isSum),
                *tile,
                when=when,
                num_warps=WARPS,
            )

        tile = _tile(y.size, height, width, x.dtype.itemsize)
        # Too few columns to fill the GPU: split the rows as well, and reduce the parts in a second launch.
        most = height // (2 * tile[0] * tile[2])
        parts = 1 if most in (0, 1) else minimum(most, PROGRAMS // maximum(cdiv(y.size, tile[1]), 1))
        reduce(x, y, height, 1, tile, parts <= 1)
        partial = run.workspace(float32, PROGRAMS * tile[1])
        reduce(x, partial, height, parts, tile, parts > 1)
        reduce(partial, y, parts, 1, (64, 8, 4), parts > 1)

    def reference(self, x: np.ndarray) -> np.ndarray:
        wide, keepdims = x.astype(np.float64), bool(self.keepdims)
        return wide.sum(-2, keepdims=keepdims) if self.isSum else wide.max(-2, initial=-np.inf, keepdims=keepdims)


def _tile(count: Dim, height: Dim, width: Dim, itemsize: int) -> tuple[int, int, int]:
    """The rows and columns of a block: wide, unless that leaves few programs or reads short pieces of memory."""
    count, height, width = (
        guess if isinstance(size, Size) else size
        for size, guess in zip((count, height, width), (1 << 16, 64, 64), strict=True)
    )
    rows, columns, loads = 1, 2048 // itemsize, max(min(height, 4), 1)
    while (
        rows < height
        and columns > min(width, 128 // itemsize)
        and (count < PROGRAMS * columns or width * itemsize < 64)
    ):
        rows, columns = rows * 2, columns // 2
    return rows, columns, loads
