"""The kernel for stacks of too many vectors for one warp, which are multiplied from the workspace."""

from typing import Any

from onnx2trtplug.sdk import kernel, tl

from ._reading import read
from ._writing import dequantized, in_triangle, write, write_dense

SIDE = 64


@kernel
def interact_staged(
    output: Any, dense: Any, staged: tl.tensor, scales: Any, samples: Any, PRODUCTS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    """A program multiplies two tiles of SIDE vectors of one sample."""
    COUNT: tl.constexpr = PRODUCTS.count
    WIDTH: tl.constexpr = PRODUCTS.width
    PRECISION: tl.constexpr = PRODUCTS.precision
    TILES: tl.constexpr = (COUNT + SIDE - 1) // SIDE
    program = tl.program_id(0)
    sample, down, across = (program // (TILES * TILES)).to(tl.int64), program // TILES % TILES, program % TILES
    if across <= down:
        left, right = down * SIDE + tl.arange(0, SIDE), across * SIDE + tl.arange(0, SIDE)
        left_rows = staged + (sample * COUNT + left) * WIDTH, (left < COUNT) & (sample < samples)
        right_rows = staged + (sample * COUNT + right) * WIDTH, (right < COUNT) & (sample < samples)
        products = tl.zeros((SIDE, SIDE), tl.int32 if staged.dtype.element_ty == tl.int8 else tl.float32)
        for start in range(0, WIDTH, COLUMNS):
            column = start + tl.arange(0, COLUMNS)[None, :]
            first, other = read(left_rows, column, WIDTH), read(right_rows, column, WIDTH)
            products = tl.dot(first, other.T, products, PRECISION, out_dtype=products.dtype)
        i, j = left[:, None], right[None, :]
        index, kept = in_triangle(i, j, PRODUCTS)
        write(
            output, sample, PRODUCTS.start + PRODUCTS.step * index, dequantized(products, scales, i, j, PRODUCTS), kept
        )
    elif (down == 0) & (across == 1):
        write_dense(output, dense, sample + tl.arange(0, 1), samples, WIDTH)
