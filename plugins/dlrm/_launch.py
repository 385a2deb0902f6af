"""Chooses and launches the kernels of a DLRM's interaction."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, float16, float32, int8, maximum, minimum

from ..common.shapes import tile_length
from ._arguments import Stack
from ._long_stacks import SIDE, interact_staged
from ._pooling import MOST_ROWS, launch_pooling
from ._products import interact
from ._sources import Row, View
from ._tiles import BLOCK, Tile, choose_bands, choose_tile, for_large_batches, least_depth, register_limit
from ._writing import Products

MOST_VECTORS = 128
"""The longest stack that `interact` takes. Its code grows with the square of this."""
MOST_STAGED_BYTES = 64 << 20
"""The workspace that pooling long bags ahead of the products may take."""


class Output(NamedTuple):
    """The layout of one sample's output, and the INT8 scales of the dense input and the output."""

    dense_at: int
    products_at: int
    padding_at: int
    length: int
    upper: bool
    diagonal: bool
    interleave: int
    input_scale: float | None
    output_scale: float | None


def launch_interaction(run: Launcher, stack: Stack, scales: np.ndarray, layout: Output) -> None:
    """`stack.like` is the dense input, and `scales` says what one step of each row's type is worth."""
    dense, count, samples = stack.like, len(stack.rows), stack.like.shape[0]
    for other in dict.fromkeys(row.samples for row in stack.rows):
        run.require((samples <= other) & (other <= samples), "the ids, offsets and vectors must have one batch size")
    stack.require_countable(run)
    if layout.upper:
        stack, scales = replace(stack, rows=stack.rows[::-1]), scales[::-1].copy()
    dtype = _operand_type(run, stack)
    written = cdiv(samples, layout.interleave) * layout.interleave
    job = _Job(
        run,
        (run.outputs[0], layout.length, written, layout.interleave, layout.output_scale),
        (dense, layout.input_scale, layout.dense_at, layout.padding_at, tile_length(stack.width, 128)),
        samples,
        written,
        _products(run, stack, layout, dtype),
        dtype,
    )
    factors = run.constant(scales) if dtype == int8 or (scales != 1).any() else None
    if count > (MOST_ROWS if stack.is_pooled else MOST_VECTORS):
        job.stage(stack, factors, samples)
    elif stack.is_pooled:
        job.multiply_bags(stack, factors)
    else:
        job.multiply(stack, factors)


@dataclass(frozen=True)
class _Job:
    """The ways to compute an interaction, and the kernels' arguments that they have in common."""

    run: Launcher
    output: tuple[Any, ...]
    dense: tuple[Any, ...]
    samples: Dim
    written: Dim
    """The samples of the output, which has one more if it interleaves an odd number."""
    products: Products
    dtype: np.dtype

    def multiply(self, stack: Stack, factors: Buffer | None) -> None:
        """Multiply a stack that has no bags."""
        tile = self._tile(stack, pooled=False)
        larger = for_large_batches(tile, stack)
        is_large = 0 if larger == tile else self.samples >= 2048 * larger.samples
        self._launch(stack, factors, tile, 1 - is_large)
        self._launch(stack, factors, larger, is_large)

    def multiply_bags(self, stack: Stack, factors: Buffer | None) -> None:
        """Choose by the number of ids between pooling the bags first, pooling them as they are read, and lookups.

        The warp of a sample reads one member of all its bags at a time, which is slow if bags are long or samples few.
        """
        samples, most = self.samples, reduce(maximum, dict.fromkeys(row.members for row in stack.rows))
        room = MOST_STAGED_BYTES // (len(stack.rows) * stack.width * self.dtype.itemsize)
        are_long = (most > 2 * samples) & ((most >= 16 * samples) | (samples <= 256)) & (samples <= room)
        are_single = 0 if any(row.weights for row in stack.rows) else (most <= samples) & (samples <= most)
        tile = self._tile(stack, pooled=True)
        self._launch(stack, factors, tile, (1 - are_long) & (1 - are_single))
        plain = self._tile(stack, pooled=False)
        self._launch(stack, factors, plain, are_single, replace(tile, columns=tile.depth))
        self.stage(stack, factors, minimum(samples, room), are_long, are_few=True)

    def stage(self, stack: Stack, factors: Buffer | None, room: Dim, when: Dim = 1, are_few: bool = False) -> None:
        """Store the stacks in a workspace with `room` for so many samples, and multiply them from there."""
        if when == 0:
            return
        run, count = self.run, len(stack.rows)
        staged = run.workspace(self.dtype, room, count, stack.width)
        # INT8 vectors stay as they are, and their products are scaled.
        before, after = (None, factors) if self.dtype == int8 else (factors, None)
        launch_pooling(run, staged, stack, self.samples, before, when, are_few)
        if count <= MOST_VECTORS:
            rows = [Row(self.samples, View(staged, at, count, 1, 1)) for at in range(count)]
            stored = Stack(rows, stack.width, staged, {})
            self._launch(stored, after, self._tile(stored, pooled=False), when)
        else:
            columns = max(tile_length(stack.width, 256 // max(self.dtype.itemsize, 2)), least_depth(self.dtype))
            arguments = self.output, self.dense, staged, after, self.samples, self.products, columns
            run(interact_staged, self.written * cdiv(count, SIDE) ** 2, *arguments, when=when, num_stages=1)

    @property
    def _has_tensor_cores(self) -> bool:
        """Before SM 8.0 Triton multiplies without them, which takes far more registers."""
        return min(self.run.targets) >= 80

    def _tile(self, stack: Stack, pooled: bool) -> Tile:
        return choose_tile(stack, self.dtype, pooled, self._has_tensor_cores)

    def _launch(
        self, stack: Stack, factors: Buffer | None, tile: Tile, when: Dim, bag_tile: Tile | None = None
    ) -> None:
        bands = choose_bands(tile, self.products, self.dtype)
        sources = [stack.sources(first, BLOCK) for first in range(0, len(stack.rows), BLOCK)]
        self.run(
            interact,
            cdiv(self.written, tile.samples) * bands.count,
            *(self.output, self.dense, sources, factors, self.samples),
            *(bands, self.products, tile, bag_tile, self.dtype),
            when=when,
            num_warps=1,
            num_stages=1,
            max_registers=register_limit(tile, stack, self.dtype) if self._has_tensor_cores else None,
        )


def _operand_type(run: Launcher, stack: Stack) -> np.dtype:
    types = [stack.like.dtype, *(table.buffer.dtype for table in stack.tables.values())]
    has_int8_products = not stack.is_pooled and min(run.targets) >= 80  # Triton has them from SM 8.0 on.
    return next((dtype for dtype in types if dtype != int8), int8 if has_int8_products else float16)


def _products(run: Launcher, stack: Stack, layout: Output, dtype: np.dtype) -> Products:
    # Three TF32 products, of the operands' high and low halves, are as accurate as one in float32.
    precision = "tf32x3" if dtype == float32 and min(run.targets) >= 80 else "ieee"
    lower = Products(len(stack.rows), stack.width, int(layout.diagonal), layout.products_at, 1, precision)
    return replace(lower, start=lower.start + lower.among(lower.count) - 1, step=-1) if layout.upper else lower
