"""Operators on the bits of numbers."""

from typing import Literal

import numpy as np

from onnx2trtplug.sdk import Buffer, Field, Launcher, Plugin, Spec, cdiv, kernel, require, tl

_BLOCK = 1024
_INTEGERS = (np.dtype(np.int32), np.dtype(np.int64))


@kernel
def combine_block(
    tensors: tuple, at: tl.tensor, inside: tl.tensor, IS_SCALAR: tl.constexpr, OPERATION: tl.constexpr
) -> None:
    a = tl.load(tensors[0]) if IS_SCALAR[0] else tl.load(tensors[0] + at, inside)
    b = tl.load(tensors[1]) if IS_SCALAR[1] else tl.load(tensors[1] + at, inside)
    BITS: tl.constexpr = a.dtype.primitive_bitwidth
    is_short = (b >= 0) & (b < BITS)  # the hardware's result for a longer shift is not ONNX's
    shift = tl.where(is_short, b, BITS - 1)
    if OPERATION == "and":
        y = a & b
    elif OPERATION == "or":
        y = a | b
    elif OPERATION == "xor":
        y = a ^ b
    elif OPERATION == "left":
        y = tl.where(is_short, a << shift, 0)
    elif OPERATION == "right":
        y = a >> shift
    else:
        sign_copies = (a >> (BITS - 1)) << (BITS - 1 - shift) << 1
        y = tl.where(is_short, (a >> shift) ^ sign_copies, 0)
    tl.store(tensors[2] + at, y, inside)


@kernel
def combine_bits(
    tensors: tuple, count: tl.tensor, IS_SCALAR: tl.constexpr, OPERATION: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    start = tl.program_id(0).to(tl.int64) * BLOCK
    at = start + tl.arange(0, BLOCK)
    if start + BLOCK <= count:  # a mask would rule out 16-byte accesses
        combine_block(tensors, at, None, IS_SCALAR, OPERATION)
    else:
        combine_block(tensors, at, at < count, IS_SCALAR, OPERATION)


class Bitwise(Plugin):
    """Combines two tensors of integers bit by bit, or shifts the first by the second.

    `a` and `b` are both int32 or both int64. Each has the shape of `y`, or one element. A shift by a negative count, or
    by the type's width or more, leaves only what fills in: the sign for `right`, and else zero.
    """

    name = "BitwisePlugin"

    operation: Literal["and", "or", "xor", "left", "right", "logical_right"] = Field(description="What to compute.")

    def outputs(self, a: Spec, b: Spec) -> Spec:
        a.expect("a", _INTEGERS)
        b.expect("b", [a.dtype])
        whole = max(a, b, key=lambda operand: (operand.size != 1, operand.rank))
        require(whole.rank >= max(a.rank, b.rank), "an operand of one element must not have the higher rank")
        require(1 in (a.size, b.size) or a.rank == b.rank, "a and b must have one shape, unless one is a single number")
        return Spec(a.dtype, whole.shape)

    def launch(self, run: Launcher, a: Buffer, b: Buffer) -> None:
        (y,) = run.outputs
        is_scalar = int(a.size == 1), int(b.size == 1)
        if not any(is_scalar):
            for first, second in zip(a.shape, b.shape, strict=True):
                run.require((first <= second) & (second <= first), "a and b must have one shape")
        run(combine_bits, cdiv(y.size, _BLOCK), (a, b, y), y.size, is_scalar, self.operation, _BLOCK)

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        logic = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
        if self.operation in logic:
            return np.asarray(logic[self.operation](a, b))
        is_short = (b >= 0) & (b < 8 * a.itemsize)
        shift = np.where(is_short, b, 8 * a.itemsize - 1).astype(a.dtype)
        if self.operation == "right":
            return np.asarray(a >> shift)
        unsigned, shift = a.astype(f"u{a.itemsize}"), shift.astype(f"u{a.itemsize}")
        return np.where(is_short, unsigned << shift if self.operation == "left" else unsigned >> shift, 0).astype(
            a.dtype
        )


@kernel
def reinterpret(x: tl.tensor, y: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < count).to(y.dtype.element_ty, bitcast=True), at < count)


class BitCast(Plugin):
    """Reads the bits of a float32 as an int32, or the other way round.

    `x` has any shape, and `y` has the same.
    """

    name = "BitCastPlugin"

    to: Literal["float32", "int32"] = Field(description="The type of `y`.")

    def outputs(self, x: Spec) -> Spec:
        x.expect("x", [np.dtype(np.float32), np.dtype(np.int32)])
        return Spec(np.dtype(self.to), x.shape)

    def exact_inputs(self, x: Spec) -> list[int]:
        return [0]

    def launch(self, run: Launcher, x: Buffer) -> None:
        run(reinterpret, cdiv(x.size, _BLOCK), x, run.outputs[0], x.size, _BLOCK)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.view(self.to)
