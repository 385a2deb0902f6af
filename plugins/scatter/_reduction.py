"""What the two scatter plugins share: the reduction, the choice of kernels, and the NumPy reference."""

from typing import Any, ClassVar, Literal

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
    int8,
    int32,
    int64,
    maximum,
    minimum,
)

from ..common.shapes import tile_length
from ._atomics import copy_targets, finish_totals, scatter_atomically, start_totals
from ._buckets import fill_buckets, reduce_buckets
from ._routes import Routes

BLOCK = 1024
GRID_LIMIT = 65535
UFUNCS = {"add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class ScatterReduction(Plugin):
    reduction: Literal["add", "mul", "max", "min", "mean"] = Field(
        "add", description="How the updates of one place are combined with each other and with the data."
    )
    from_zeros: bool = Field(False, description="The data is known to be all zeros, so only its shape is read.")

    least_for_buckets: ClassVar[int] = 1 << 21
    """Below this many updated elements, the extra launches of buckets cost more than they save."""
    most_cached_bytes: ClassVar[int] = 8 << 20
    """Atomic addition is as fast as buckets while the totals stay in the L2 cache."""
    least_totals: ClassVar[dict[str, int]] = {"add": 1 << 19, "max": 1 << 15, "min": 1 << 15, "mul": 1}
    """With fewer elements of data, so few threads read the buckets that the reduction's atomic operation is quicker."""
    least_for_sparse: ClassVar[int] = 1 << 21
    """With fewer elements of data, widening all of them costs less than the launches that would avoid it."""
    atomic_tile: ClassVar[int] = 1024
    bucket_tile: ClassVar[tuple[int, int]] = (1, 4)
    """The warps of a program that reduces buckets, and the rows that each thread loads at once."""

    def _check_types(self, data: Spec, index: Spec, updates: Spec, sources: Spec | None) -> None:
        data.expect("data", (*FLOATS, *INDICES, int8))
        index.expect("index", INDICES)
        updates.expect("updates", [data.dtype])
        if sources is not None:
            sources.expect("sources", INDICES)

    def _launch(self, run: Launcher, data: Buffer, updates: Buffer, routes: Routes) -> None:
        (y,), start = run.outputs, None if self.from_zeros else data
        run.require(routes.edges < 2**31, "there are 2^31 indices or more")
        wide = self._total_type(data.dtype)
        totals = y if wide == y.dtype else run.workspace(wide, y.size)
        bucketed = self._suits_buckets(y, updates, routes)
        with run.only_when(1 - bucketed):
            self._launch_atomics(run, start, updates, totals, routes)
        if bucketed != 0:
            with run.only_when(bucketed):
                self._launch_buckets(run, (updates, start, totals, y), routes, bucketed)

    def _launch_atomics(
        self, run: Launcher, start: Buffer | None, updates: Buffer, totals: Buffer, routes: Routes
    ) -> None:
        (y,), (grid, tile) = run.outputs, self._edge_tiles(routes)
        counts = run.workspace(int32, y.size) if self.reduction == "mean" else None
        blocks, walk = cdiv(y.size, BLOCK), (routes.arguments(), (routes.edges, routes.width))
        # With few updates, only the places that they touch are widened to the type of the totals.
        is_sparse = 0 if totals is y or counts is not None else self._is_sparse(y, routes)

        run(start_totals, blocks, start, totals, counts, y.size, self.reduction, BLOCK, when=1 - is_sparse)
        run(start_totals, blocks, start, y, None, y.size, None, BLOCK, when=is_sparse)
        run(copy_targets, grid, start, totals, *walk, self.reduction, *tile, when=is_sparse)
        run(scatter_atomically, grid, updates, totals, counts, None, *walk, self.reduction, *tile)
        run(copy_targets, grid, totals, y, *walk, None, *tile, when=is_sparse)
        if totals is not y or counts is not None:
            run(finish_totals, blocks, totals, counts, y, y.size, BLOCK, when=1 - is_sparse)

    def _launch_buckets(self, run: Launcher, tensors: tuple[Any, ...], routes: Routes, bucketed: Dim) -> None:
        (updates, start, totals, y), edges, width = tensors, routes.edges, routes.width
        rows, walk = y.size // maximum(width, 1), (routes.arguments(), (edges, width))
        # Twice the mean degree and some more. The workspace's size is a bound that needs no division, because it is
        # worked out for the whole range of each size, and a quotient's range is far too wide.
        capacity = (edges // maximum(rows, 1) + 12) // 4 * 8
        # Atomic operations on one sector of the cache take turns, so each of a few counters gets its own.
        spacing = 1 + 7 * (rows <= 1 << 16)
        counters = run.workspace(int32, (1 + rows) * spacing * bucketed)
        buckets = (run.workspace(int32, (2 * edges + 24 * rows) * bucketed), capacity, counters, spacing)
        overflows = (run.workspace(int32, edges * bucketed), counters)
        run(start_totals, cdiv(counters.size, BLOCK), None, counters, None, counters.size, None, BLOCK)
        run(fill_buckets, cdiv(edges, 32), buckets, overflows, start, totals, *walk, self.reduction, 32, num_warps=1)

        # There are seldom any overflows, so a small grid loops over them.
        grid, tile = self._edge_tiles(routes)
        grid = (minimum(grid[0], 2 * run.processors), grid[1])
        run(scatter_atomically, grid, updates, totals, None, overflows, *walk, self.reduction, *tile)

        warps, depth = self.bucket_tile
        elements = warps * 32 * 16 // y.dtype.itemsize
        columns = tile_length(width, min(elements, 256))
        grid = (cdiv(rows, elements // columns), minimum(cdiv(width, columns), GRID_LIMIT))
        arguments = (*tensors, buckets, (rows, width), self.reduction, elements // columns, columns, depth)
        run(reduce_buckets, grid, *arguments, num_warps=warps)

    def _total_type(self, dtype: np.dtype) -> np.dtype:
        if dtype in FLOATS:
            return float32
        return int64 if dtype == int64 or self.reduction == "mean" else int32

    def _suits_buckets(self, y: Buffer, updates: Buffer, routes: Routes) -> Dim:
        """Return the condition under which buckets are used: for wide rows, with a moderate number of edges each."""
        if y.dtype not in FLOATS or self.reduction == "mean":
            return 0
        elements = routes.edges * routes.width
        suits = (routes.width >= 16) & (elements >= self.least_for_buckets) & (elements <= 256 * y.size)
        suits &= (y.size >= self.least_totals[self.reduction]) & (updates.size < 2**31 * routes.width)
        if self.reduction == "add" and y.dtype == float32:
            # With few edges for each row, a plain copy of the data is quicker than a pass over its buckets.
            suits &= (y.size * 4 > self.most_cached_bytes) & (elements >= 2 * y.size)
        return minimum(suits * 1, 1)

    def _is_sparse(self, y: Buffer, routes: Routes) -> Dim:
        """Return whether the updates are few. A narrow row costs a whole cache line, which holds 32 totals."""
        touched = routes.edges * maximum(routes.width, 32)
        return ((2 * touched < y.size) & (y.size >= self.least_for_sparse)) * 1

    def _edge_tiles(self, routes: Routes) -> tuple[tuple[Dim, Dim], tuple[int, int]]:
        """Return the grid of a kernel whose programs each take a tile of edges, and the tile's rows and columns."""
        columns = tile_length(routes.width, 128)
        rows = min(self.atomic_tile // columns, 256)
        return (cdiv(routes.edges, rows), minimum(cdiv(routes.width, columns), GRID_LIMIT)), (rows, columns)

    def _combined(self, data: np.ndarray, places: tuple[np.ndarray, ...], updates: np.ndarray) -> np.ndarray:
        """Return the reference's result, for coordinates that are all in range."""
        totals: Any = data.astype(np.float64 if data.dtype in FLOATS else int64)
        if self.from_zeros:
            totals[...] = 0
        UFUNCS[self.reduction].at(totals, places, updates.astype(totals.dtype))
        if self.reduction != "mean":
            return totals
        counts = np.ones(data.shape, int64)
        np.add.at(counts, places, 1)
        return totals / counts if data.dtype in FLOATS else totals // counts


def in_range(index: np.ndarray, length: Any) -> np.ndarray:
    return (index >= -length) & (index < length)


def random_indices(random: np.random.Generator, like: np.ndarray | None, length: Any) -> np.ndarray | None:
    """Return indices of the shape and type of `like`, for an axis of `length`."""
    length = np.maximum(length, 1)
    return None if like is None else random.integers(-length, length, like.shape).astype(like.dtype)
