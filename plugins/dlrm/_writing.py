"""The parts of the DLRM kernels that write a sample's output."""

from dataclasses import dataclass
from typing import Any

from onnx2trtplug.sdk import kernel, tl

from ..common.int8 import store_real


@dataclass(frozen=True)
class Products:
    """Which dot products a sample has, and where they go.

    The kernels compute the lower triangle, row by row. The upper triangle is the same products of the reversed stack,
    in reverse order.
    """

    count: int
    """The vectors in a sample's stack."""
    width: int
    """The length of a vector."""
    diagonal: int
    start: int
    """The position of the first product in a sample's output."""
    step: int
    """The distance to the next product: 1, or -1 for the upper triangle."""
    precision: str

    def among(self, rows: int) -> int:
        """Return the number of products of the first `rows` vectors."""
        return rows * (rows - 1) // 2 + rows * self.diagonal


@kernel
def write(output: Any, sample: tl.tensor, position: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """Store `values` at `position` in the output of `sample`.

    `output` is a pointer, the length of a sample, the number of samples, how many samples are interleaved, and the INT8
    scale.
    """
    if output[4] is not None:
        values = tl.maximum(values, -127 * output[4])  # MLPerf's range is symmetric
    first = output[0] + (sample // output[3] * output[3] * output[1] + sample % output[3])
    store_real(first + position * output[3], values, mask & (sample < output[2]), output[4])


@kernel
def write_dense(output: Any, dense: Any, sample: tl.tensor, samples: Any, WIDTH: tl.constexpr) -> None:
    """Copy the dense vector to the output, and fill the output's padding with zeros.

    `dense` is a pointer, its INT8 scale, its position in the output, the start of the padding, and a block size.
    """
    sample = sample[:, None]
    for start in range(0, WIDTH, dense[4]):
        column = start + tl.arange(0, dense[4])[None, :]
        values = tl.load(dense[0] + sample * WIDTH + column, (sample < samples) & (column < WIDTH), 0)
        if dense[1] is not None:
            values = values.to(tl.float32) * dense[1]
        write(output, sample, dense[2] + column, values, column < WIDTH)
    for start in range(dense[3], output[1], 32):
        position = start + tl.arange(0, 32)[None, :]
        write(output, sample, position, tl.zeros((sample.shape[0], 32), tl.float32), position < output[1])


@kernel
def in_triangle(i: tl.tensor, j: tl.tensor, PRODUCTS: tl.constexpr) -> Any:
    """Return the index in the triangle of the product of rows `i` and `j`, and a mask of the pairs that it has."""
    DIAGONAL: tl.constexpr = PRODUCTS.diagonal
    COUNT: tl.constexpr = PRODUCTS.count
    return i * (i + (2 * DIAGONAL - 1)) // 2 + j, (j < i + DIAGONAL) & (i < COUNT) & (j < COUNT)


@kernel
def dequantized(products: tl.tensor, scales: Any, i: tl.tensor, j: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    """Return the products in float32. Those of INT8 vectors are multiplied by the scales of their rows."""
    COUNT: tl.constexpr = PRODUCTS.count
    if products.dtype == tl.int32:
        products = products * tl.load(scales + i, i < COUNT, 0) * tl.load(scales + j, j < COUNT, 0)
    return products
