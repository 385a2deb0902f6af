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
from ._atomics import finish_totals, scatter_atomically, start_totals
from ._buckets import fill_buckets, finish_overflowed, reduce_buckets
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
        (y,), edges, width = run.outputs, routes.edges, routes.width
        run.require(edges < 2**31, "there are 2^31 indices or more")
        wide = self._total_type(data.dtype)
        totals = y if wide == y.dtype else run.workspace(wide, y.size)
        start = None if self.from_zeros else data
        rows, bucketed = y.size // maximum(width, 1), self._suits_buckets(y, updates, routes)

        counts = run.workspace(int32, y.size) if self.reduction == "mean" else None
        run(start_totals, cdiv(y.size, BLOCK), start, totals, counts, y.size, self.reduction, BLOCK, when=1 - bucketed)
        self._scatter(run, (updates, totals, counts, None), routes, steps=1, when=1 - bucketed)
        if totals is not y or counts is not None:
            run(finish_totals, cdiv(y.size, BLOCK), totals, counts, y, y.size, BLOCK, when=1 - bucketed)
        if bucketed == 0:
            return

        # Twice the mean degree and some more. The workspace's size is a bound that needs no division, because it is
        # worked out for the whole range of each size, and a quotient's range is far too wide.
        capacity = (edges // maximum(rows, 1) + 12) // 4 * 8
        degrees, overflows = run.workspace(int32, rows * bucketed), run.workspace(int8, edges * bucketed)
        buckets = (run.workspace(int32, (2 * edges + 24 * rows) * bucketed), degrees, capacity)
        run(start_totals, cdiv(rows, BLOCK), None, degrees, None, rows, "add", BLOCK, when=bucketed)
        run(fill_buckets, cdiv(edges, 128), buckets, overflows, routes.arguments(), edges, 128, when=bucketed)
        warps, depth = self.bucket_tile
        tile = warps * 512 // y.dtype.itemsize
        columns = tile_length(width, min(tile, 256))
        grid = (cdiv(rows, tile // columns), minimum(cdiv(width, columns), GRID_LIMIT))
        tensors = (updates, y) if start is None else (updates, y, start)
        arguments = (tensors, totals, buckets, (rows, width), self.reduction, tile // columns, columns, depth)
        run(reduce_buckets, grid, *arguments, when=bucketed, num_warps=warps)
        self._scatter(run, (updates, totals, None, overflows), routes, steps=16, when=bucketed)
        if totals is not y:
            run(finish_overflowed, cdiv(rows, 64), totals, y, buckets, (rows, width), 64, 32, when=bucketed)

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

    def _scatter(self, run: Launcher, tensors: tuple[Any, ...], routes: Routes, steps: int, when: Dim) -> None:
        columns = tile_length(routes.width, 128)
        rows = min(self.atomic_tile // columns, 256)
        grid = (cdiv(routes.edges, rows * steps), minimum(cdiv(routes.width, columns), GRID_LIMIT))
        sizes = (routes.edges, routes.width)
        run(
            scatter_atomically,
            grid,
            *tensors,
            routes.arguments(),
            sizes,
            self.reduction,
            rows,
            columns,
            steps,
            when=when,
        )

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
