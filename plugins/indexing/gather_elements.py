"""Picks elements along one axis, as torch.gather does."""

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
    is_static,
    kernel,
    minimum,
    product,
    require,
    tl,
)

from ..common.rows import divide_block, store_block, wrap

FEW = 1 << 17
SLAB_BYTES = 65536
CACHED_BYTES = 1 << 23
"""Random reads from up to this much of the data mostly find it in the L2 cache."""
STRIP = 32


@kernel
def gather_elements(
    tensors: tuple, count: tl.tensor, sizes: tuple, strides: tuple, axis: tuple, BLOCK: tl.constexpr
) -> None:
    """Gather from global memory.

    `sizes` and `strides` map a position in the index to a position in the data. `axis` is the length and the stride of
    the gathered axis, and the size of the data.
    """
    start, lanes = tl.program_id(0).to(tl.int64) * BLOCK, tl.arange(0, BLOCK)
    inside = start + lanes < count
    index, valid = wrap(tl.load(tensors[1] + start + lanes, inside), axis[0])
    offsets = index * axis[1]
    first, rows = start, lanes
    for part in tl.static_range(len(sizes) - 1, 0, -1):
        first, rows, columns = divide_block(first, rows, sizes[part])
        offsets += columns.to(tl.int64) * strides[part]
    offsets += (first + rows) * strides[0]
    valid &= offsets < axis[2]  # dynamic sizes may make the index larger than the data on another axis
    store_block(tensors[2], start, tl.load(tensors[0] + offsets, inside & valid, other=0), count)


@kernel
def gather_in_slab(
    tensors: tuple, data_sizes: tuple, index_sizes: tuple, LENGTH: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Gather from tensors [outer, length, inner] by way of shared memory, where random reads are cheap."""
    across, down = (index_sizes[2] + COLUMNS - 1) // COLUMNS, (index_sizes[1] + ROWS - 1) // ROWS
    program = tl.program_id(0).to(tl.int64)
    outer, lanes = program // (across * down), tl.arange(0, COLUMNS)[None, :]
    columns = program % across * COLUMNS + lanes
    held, rows = tl.arange(0, LENGTH)[:, None], (program // across % down * ROWS + tl.arange(0, ROWS))[:, None]
    readable = (held < data_sizes[1]) & (columns < data_sizes[2]) & (outer < data_sizes[0])
    slab = tl.load(tensors[0] + (outer * data_sizes[1] + held) * data_sizes[2] + columns, readable, other=0)
    offsets = (outer * index_sizes[1] + rows) * index_sizes[2] + columns
    inside = (rows < index_sizes[1]) & (columns < index_sizes[2])
    index, valid = wrap(tl.load(tensors[1] + offsets, inside), data_sizes[1])
    places = tl.reshape(tl.where(valid, index.to(tl.int32), 0) * COLUMNS + lanes, ROWS * COLUMNS)
    picked = tl.reshape(tl.gather(tl.reshape(slab, LENGTH * COLUMNS), places, 0), ROWS, COLUMNS)
    tl.store(tensors[2] + offsets, tl.where(valid, picked, 0), inside)


@kernel
def gather_in_strips(tensors: tuple, data_sizes: tuple, index_sizes: tuple) -> None:
    """Gather from tensors [outer, length, inner] a strip of columns at a time, so that the strip stays in the cache."""
    across, down = (index_sizes[2] + STRIP - 1) // STRIP, (index_sizes[1] + STRIP - 1) // STRIP
    program, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, STRIP * STRIP)
    outer, rows = program // (across * down), program % down * STRIP + lanes // STRIP
    columns = program // down % across * STRIP + lanes % STRIP
    offsets = (outer * index_sizes[1] + rows) * index_sizes[2] + columns
    inside = (rows < index_sizes[1]) & (columns < index_sizes[2])
    index, valid = wrap(tl.load(tensors[1] + offsets, inside, eviction_policy="evict_first"), data_sizes[1])
    valid &= inside & (columns < data_sizes[2]) & (outer < data_sizes[0])
    picked = tl.load(tensors[0] + (outer * data_sizes[1] + index) * data_sizes[2] + columns, valid, other=0)
    tl.store(tensors[2] + offsets, picked, inside, eviction_policy="evict_first")


def _slab(data: Buffer, y: Buffer, axis: int) -> tuple[int, int, int] | None:
    """Return the block for `gather_in_slab`, if it suits the shapes and at least a quarter of the data is read."""
    length, picked, inner = data.shape[axis], y.shape[axis], product(y.shape[axis + 1 :])
    if not isinstance(length, int) or not isinstance(picked, int) or not isinstance(inner, int):
        return None
    held, rows, columns = (1 << (max(size, 1) - 1).bit_length() for size in (length, picked, inner))
    room = SLAB_BYTES if inner == 1 or inner % 8 == 0 else SLAB_BYTES // 2  # single elements take more registers
    columns = min(columns, room // (held * data.dtype.itemsize), room // 4)
    if columns < min(inner, 8) or not columns or 4 * picked < length or held * columns < 2048:
        return None
    return held, min(rows, room // 4 // columns), columns


def launch_gather_elements(run: Launcher, data: Buffer, index: Buffer, y: Buffer, axis: int) -> None:
    tensors = (data, index, y)
    parts: list[tuple[Dim, Dim]] = []
    for at, size in enumerate(y.shape):
        stride = 0 if at == axis else product(data.shape[at + 1 :])
        if parts and parts[-1][1] == size * stride:  # each part costs a division
            size *= parts.pop()[0]
        parts.append((size, stride))
    places = (*zip(*parts, strict=True), (data.shape[axis], product(data.shape[axis + 1 :]), data.size))
    run(gather_elements, cdiv(y.size, 128), tensors, y.size, *places, 128, when=y.size <= FEW)
    sizes = [(product(each.shape[:axis]), each.shape[axis], product(each.shape[axis + 1 :])) for each in (data, y)]
    (_, length, width), (outer, picked, inner) = sizes
    has_three_axes = data.shape[1:axis] == y.shape[1:axis] and data.shape[axis + 2 :] == y.shape[axis + 2 :]
    is_large = y.size > FEW
    if has_three_axes and (slab := _slab(data, y, axis)):
        grid, warps = outer * cdiv(picked, slab[1]) * cdiv(inner, slab[2]), min(slab[0] * slab[2] // 512, 16)
        run(gather_in_slab, grid, tensors, *sizes, *slab, when=is_large, num_warps=warps)
        return
    overflows_cache = length * width * data.dtype.itemsize > CACHED_BYTES
    in_strips = (minimum(picked, inner) >= 2 * STRIP) & overflows_cache if has_three_axes and inner != 1 else 0
    run(gather_in_strips, outer * cdiv(picked, STRIP) * cdiv(inner, STRIP), tensors, *sizes, when=is_large & in_strips)
    run(gather_elements, cdiv(y.size, 1024), tensors, y.size, *places, 1024, when=is_large & (1 - in_strips))


class GatherElements(Plugin):
    """Picks elements along one axis, as `torch.gather` does.

    `data` is float32, float16, bfloat16, int32 or int64. `index` is int32 or int64, has the same rank, and is no larger
    on the other axes. `y` has the shape of `index`: `y[p] = data[p, with index[p] as its coordinate on dim]`. A
    negative index counts from the end, as in ONNX; one that is out of range gives 0.
    """

    name = "GatherElementsPlugins"

    dim: int = Field(0, description="The axis to pick along. A negative one counts from the last.")

    def outputs(self, data: Spec, index: Spec) -> Spec:
        data.expect("data", FLOATS + INDICES)
        index.expect("index", INDICES, data.rank)
        require(-data.rank <= self.dim < data.rank, f"data ({data}) has no axis {self.dim}")
        for axis, (wanted, held) in enumerate(zip(index.shape, data.shape, strict=True)):
            if axis != self.dim % data.rank and is_static(wanted, held):
                require(wanted <= held, f"index ({index}) is larger than data ({data}) on axis {axis}")
        return Spec(data.dtype, index.shape)

    def launch(self, run: Launcher, data: Buffer, index: Buffer) -> None:
        launch_gather_elements(run, data, index, run.outputs[0], self.dim % data.rank)

    def reference(self, data: np.ndarray, index: np.ndarray) -> np.ndarray:
        valid = (index >= -data.shape[self.dim]) & (index < data.shape[self.dim])
        coordinates = list(np.nonzero(valid))
        coordinates[self.dim] = index[valid]
        y = np.zeros(index.shape, data.dtype)
        y[valid] = data[tuple(coordinates)]
        return y

    def sample(self, random: np.random.Generator, data: np.ndarray, index: np.ndarray) -> list[np.ndarray]:
        length = max(data.shape[self.dim], 1)
        return [data, random.integers(-length, length, index.shape, index.dtype)]
