"""Reads pieces of a DLRM's stack in the layout that tensor cores take, and multiplies them.

A *block* is 16 rows of the stack, and a *piece* is at least 16 columns of a block. Nothing here is wrong if Triton
picks other layouts than those described, but it then passes each piece through shared memory.
"""

from typing import Any

from onnx2trtplug.sdk import kernel, tl

from ..common.tf32 import truncate_to_tf32
from ._reading import read
from ._tiles import BLOCK, QUAD

ROUNDING = 1 + 2**-11.5
"""Scaling by this adds about half a TF32 step."""


@kernel
def by_load(values: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Repeat the values of a block's rows for each load that a piece takes."""
    LOADS: tl.constexpr = TILE.depth // TILE.span
    return tl.broadcast_to(values[None, :], (LOADS, BLOCK)).reshape(LOADS * BLOCK)


@kernel
def read_piece(place: Any, start: Any, WIDTH: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Load a piece as [loads * BLOCK, span]. Triton gives each row to a quad of threads if a span is four vectors."""
    SPAN: tl.constexpr = TILE.span
    column = start + (tl.arange(0, TILE.depth // SPAN * BLOCK) // BLOCK * SPAN)[:, None] + tl.arange(0, SPAN)[None, :]
    return read((by_load(place[0], TILE), by_load(place[1], TILE)), column, WIDTH)


@kernel
def operand(piece: tl.tensor, LEFT: tl.constexpr) -> tl.tensor:
    """Return a piece as the left or the right operand of a product.

    A dot product does not depend on the order of its columns. They are put in the order in which each thread already
    holds the elements that the tensor cores want from it, so this costs no instruction.
    """
    LOADS: tl.constexpr = piece.shape[0] // BLOCK
    VECTOR: tl.constexpr = piece.shape[1] // QUAD
    DEPTH: tl.constexpr = LOADS * QUAD * VECTOR
    PER_WORD: tl.constexpr = 32 // piece.dtype.primitive_bitwidth
    by_thread = piece.reshape(LOADS, BLOCK, QUAD, VECTOR).permute(1, 2, 0, 3)
    words = by_thread.reshape(BLOCK, QUAD, LOADS * VECTOR // PER_WORD, PER_WORD)
    return words.permute(0, 2, 1, 3).reshape(BLOCK, DEPTH) if LEFT else words.permute(2, 1, 3, 0).reshape(DEPTH, BLOCK)


@kernel
def operands(piece: tl.tensor, PRECISION: tl.constexpr) -> Any:
    """Return a piece's left and right operands. For "tf32x3" each has two: the nearest TF32 values, and the rest."""
    if PRECISION == "tf32x3":
        # Scaling up by about half a TF32 step makes the truncation round.
        # Adding to the bits would turn some NaNs into zeros.
        high = truncate_to_tf32(piece * ROUNDING)
        low = piece - high
        # The two sides need their registers in different orders. If they were equal, ptxas would copy them before most
        # products, so they differ in bits that are too low to matter.
        left = operand(high, True), operand(low * ROUNDING, True)
        right = operand(high * (1 + 2**-23), False), operand(low, False)
    else:
        left, right = (operand(piece, True),), (operand(piece, False),)  # type: ignore[assignment]
    return left, right


@kernel
def multiply(sums: Any, left: Any, right: Any) -> Any:
    """Add the product of two pieces to `sums`. With TF32 halves, the small terms have an accumulator of their own."""
    if len(sums) == 1:
        sums = (tl.dot(left[0], right[0], sums[0], "ieee", out_dtype=sums[0].dtype),)
    else:
        small = tl.dot(left[1], right[0], tl.dot(left[0], right[1], sums[1], "tf32"), "tf32")
        # Tensor cores round their sums towards zero, so the large terms are added outside them. Triton would fold a
        # plain addition into the product.
        sums = tl.fma(tl.dot(left[0], right[0], input_precision="tf32"), 1.0, sums[0]), small
    return sums
