"""Running products and running log-sum-exps along one axis."""

import math
from typing import Literal

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    INDICES,
    Buffer,
    Dim,
    Field,
    Launcher,
    Plugin,
    Spec,
    cdiv,
    float32,
    is_static,
    kernel,
    known_divisor,
    maximum,
    minimum,
    product,
    require,
    tl,
)

from ..common.shapes import tile_length

_PROGRAMS = 4096  # enough to fill a large GPU


@kernel
def multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@kernel
def add_exponentials(a: tl.tensor, a_factor: tl.tensor, b: tl.tensor, b_factor: tl.tensor) -> tuple:
    """Add `a_factor * exp(a)` and `b_factor * exp(b)`, and return the sum in the same form.

    Equal infinities would give NaN as their difference. A NaN in either operand reaches the factor through `ratio`.
    """
    ratio = tl.exp(tl.where(a == b, 0.0, -tl.abs(a - b)))
    return tl.where(a > b, a, b), tl.where(a > b, a_factor + b_factor * ratio, b_factor + a_factor * ratio)


@kernel
def scan_tile(values: tl.tensor, total: tl.tensor, IS_PRODUCT: tl.constexpr) -> tuple:
    """Accumulate a tile along its middle axis, starting from `total`. Return the results, and the last of them."""
    if IS_PRODUCT:
        results = total * tl.associative_scan(values, 1, multiply)
    else:
        greatest, factor = tl.associative_scan((values, tl.full(values.shape, 1, tl.float32)), 1, add_exponentials)
        greatest, factor = add_exponentials(total, 1.0, greatest, factor)
        results = greatest + tl.log(factor)
    is_last = tl.arange(0, values.shape[1])[None, :, None] == values.shape[1] - 1
    return results, tl.sum(tl.where(is_last, results, -0.0 if total.dtype.is_floating() else 0), 1, keep_dims=True)


@kernel
def add_tile(values: tl.tensor, total: tl.tensor, IS_PRODUCT: tl.constexpr) -> tl.tensor:
    """Return only the last result of `scan_tile`."""
    if IS_PRODUCT:  # a reduction would multiply factors that are not neighbours, which might overflow
        _, total = scan_tile(values, total, IS_PRODUCT)
    else:
        greatest = tl.max(values, 1, keep_dims=True)
        factor = tl.sum(tl.exp(tl.where(values == greatest, 0.0, values - greatest)), 1, keep_dims=True)
        greatest, factor = add_exponentials(total, 1.0, greatest, factor)
        total = greatest + tl.log(factor)
    return total


@kernel
def accumulate(
    x: tl.tensor, y: tl.tensor, totals: tl.tensor, sizes: tuple, span: tl.tensor, IS_PRODUCT: tl.constexpr,
    EXCLUSIVE: tl.constexpr, REVERSE: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Accumulate one part, of `span` steps, of the middle axis of [outer, length, inner], a tile at a time.

    If there are several parts, a first launch without `y` stores their `totals`, and a second starts each part from the
    totals of those before it.
    """
    outer, length, inner = sizes
    TYPE: tl.constexpr = tl.float32 if x.dtype.element_ty.is_floating() else x.dtype.element_ty
    NEUTRAL: tl.constexpr = 1 if IS_PRODUCT else -float("inf")
    STEPS: tl.constexpr = TILE[1]
    across, part = tl.cast((inner + TILE[2] - 1) // TILE[2], tl.int32), tl.program_id(1)
    sample = (tl.program_id(0) // across).to(tl.int64) * TILE[0] + tl.arange(0, TILE[0])[:, None, None]
    column = (tl.program_id(0) % across).to(tl.int64) * TILE[2] + tl.arange(0, TILE[2])[None, None, :]
    exists, lanes = (sample < outer) & (column < inner), tl.arange(0, STEPS)[None, :, None]
    total = tl.full((TILE[0], 1, TILE[2]), NEUTRAL, TYPE)
    if totals is not None:
        totals += sample * tl.num_programs(1) * inner + column
        for start in range(0, 0 if y is None else part, STEPS):
            earlier = tl.load(totals + (start + lanes) * inner, exists & (start + lanes < part), NEUTRAL)
            total = add_tile(earlier, total, IS_PRODUCT)
    for tile in range(tl.cast((min(span, length - part.to(tl.int64) * span) + STEPS - 1) // STEPS, tl.int32)):
        step = (part.to(tl.int64) * (span // STEPS) + tile) * STEPS + lanes
        inside = exists & (step < length)
        place = (sample * length + (length - 1 - step if REVERSE else step)) * inner + column
        is_read = inside & (step >= EXCLUSIVE)
        values = tl.load(x + place + (inner if REVERSE else -inner) * EXCLUSIVE, is_read, NEUTRAL).to(TYPE)
        if y is None:
            total = add_tile(values, total, IS_PRODUCT)
        else:
            results, total = scan_tile(values, total, IS_PRODUCT)
            tl.store(y + place, results, inside)
    if y is None:
        tl.store(totals + part * inner, total, exists)


def _tile(length: Dim, inner: Dim, is_product: bool) -> tuple[tuple[int, int, int], int]:
    """Return the tile of [outer, length, inner] and its warps. Most have one, as a scan across warps is slow."""
    is_short = isinstance(length, int) and length <= 64
    # With a vector of columns for each thread, the threads exchange nothing. Long lines are too few to afford that.
    columns = tile_length(inner, 32 * math.gcd(known_divisor(inner), 4) if is_short else 32)
    size = 512 if inner != 1 else 1024 if is_product else 256
    steps = tile_length(length, size // columns if is_static(length) else min(size // columns, 256))
    size, warps = (1024, 4) if steps * columns <= 64 else (size, 1)
    return (size // (steps * columns), steps, columns), warps


class Cumulative(Plugin):
    """Computes the running product, or the logarithm of the running sum of exponentials, along an axis.

    `x` is float32, float16 or bfloat16, and is accumulated in float32; a product also takes int32 and int64. `y` has
    the type and shape of `x`.
    """

    name = "CumulativePlugin"

    operation: Literal["product", "log_sum_exp"] = Field("product", description="What to accumulate.")
    axis: int = Field(0, description="The axis to go along.")
    exclusive: bool = Field(False, description="Leave each element out of its own result.")
    reverse: bool = Field(False, description="Start from the last element.")

    def outputs(self, x: Spec) -> Spec:
        x.expect("x", (*FLOATS, *INDICES) if self.operation == "product" else FLOATS)
        require(-x.rank <= self.axis < x.rank, f"x has no axis {self.axis}")
        return Spec(x.dtype, x.shape)

    def launch(self, run: Launcher, x: Buffer) -> None:
        axis = self.axis % x.rank
        outer, length, inner = sizes = product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])
        is_product = self.operation == "product"
        tile, warps = _tile(length, inner, is_product)
        groups, tiles = cdiv(outer, tile[0]) * cdiv(inner, tile[2]), cdiv(length, tile[1])

        def launch(y: Buffer | None, totals: Buffer | None, span: Dim, parts: Dim, when: Dim) -> None:
            settings = is_product, int(self.exclusive), self.reverse, tile
            run(accumulate, (groups, parts), x, y, totals, sizes, span, *settings, when=when, num_warps=warps)

        # Lines are split where they are too few to fill the GPU, and long enough to repay a second launch. Each part
        # reads the totals of those before it, which limits their number.
        wanted = minimum(_PROGRAMS // maximum(groups, 1), max(4 * tile[1], 64))
        is_split = (wanted >= 4) & (tiles > 4)
        launch(run.outputs[0], None, length, 1, when=1 - is_split)
        if is_split != 0:
            span = maximum(cdiv(tiles, maximum(wanted, 1)), 1) * tile[1]
            totals = run.workspace(x.dtype if x.dtype in INDICES else float32, _PROGRAMS, tile[0], tile[2])
            for y in None, run.outputs[0]:
                launch(y, totals, span, cdiv(length, span), when=is_split)

    def reference(self, x: np.ndarray) -> np.ndarray:
        values = np.moveaxis(x if x.dtype.kind == "i" else x.astype(np.float64), self.axis, 0)
        values = values[::-1] if self.reverse else values
        operation, neutral = (np.multiply, 1) if self.operation == "product" else (np.logaddexp, -np.inf)
        if self.exclusive:
            values = np.concatenate([np.full_like(values[:1], neutral), values[:-1]])
        with np.errstate(all="ignore"):
            results = operation.accumulate(values, dtype=values.dtype).astype(x.dtype)
        return np.moveaxis(results[::-1] if self.reverse else results, 0, self.axis)
