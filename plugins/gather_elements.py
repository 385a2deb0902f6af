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
    product,
    require,
    tl,
)

from ._rows import divide, wrap


@kernel
def gather_elements(
    tensors: tuple, count: tl.tensor, sizes: tuple, strides: tuple, axis: tuple, BLOCK: tl.constexpr
) -> None:
    """`sizes` and `strides` place an element of the index in the data; `axis` is (length, stride, the data's size)."""
    start, lanes = tl.program_id(0).to(tl.int64) * BLOCK, tl.arange(0, BLOCK)
    inside = start + lanes < count
    index, valid = wrap(tl.load(tensors[1] + start + lanes, inside), axis[0])
    offsets = index * axis[1]
    first, rows = start, lanes
    for part in tl.static_range(len(sizes) - 1, 0, -1):
        first, rows, columns = divide(first, rows, sizes[part])
        offsets += columns.to(tl.int64) * strides[part]
    offsets += (first + rows) * strides[0]
    valid &= offsets < axis[2]  # dynamic sizes may make the index larger than the data on another axis
    tl.store(tensors[2] + start + lanes, tl.load(tensors[0] + offsets, inside & valid, other=0), inside)


def launch_gather_elements(run: Launcher, data: Buffer, index: Buffer, y: Buffer, axis: int) -> None:
    parts: list[tuple[Dim, Dim]] = []
    for at, size in enumerate(y.shape):
        stride = 0 if at == axis else product(data.shape[at + 1 :])
        if parts and parts[-1][1] == size * stride:  # each part costs a division
            size *= parts.pop()[0]
        parts.append((size, stride))
    sizes, strides = zip(*parts, strict=True)
    along = (data.shape[axis], product(data.shape[axis + 1 :]), data.size)
    run(gather_elements, cdiv(y.size, 1024), (data, index, y), y.size, sizes, strides, along, 1024)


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
