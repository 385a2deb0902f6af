"""Sizes that ONNX's inference gets wrong, or on which runtimes disagree. They are left open, so that any size fits."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from ..errors import Unsupported
from ..tensors.sizes import cdiv
from .dynamic_shapes import PartialShape, input_shape, signal_axis
from .model import Node
from .schemas import setting, setting_value


def without_disputed(node: Node, shape: PartialShape, opset: int) -> PartialShape:
    """Return `shape`, which ONNX has inferred for the node's outputs, with None for each disputed size."""
    if not node.domain and (find := _DISPUTED.get(node.op)):
        with suppress(Unsupported, TypeError, ValueError, IndexError, ZeroDivisionError):
            axes = find(node, shape, opset)
            return [None if axis in axes else size for axis, size in enumerate(shape)]
    return shape


def _scaled(node: Node, shape: PartialShape, opset: int) -> list[int]:
    """10 x 0.7 is 7 in float32, but just under 7 in double. Which of the two ONNX infers depends on its version."""
    source, scales = input_shape(node), setting_value(node, "scales", opset) or ()
    return [
        axis % len(shape)
        for axis, scale in zip(node.attributes.get("axes", range(len(shape))), scales, strict=False)
        if isinstance(size := source[axis], int)
        and len({int(np.float32(size) * np.float32(scale)), int(size * float(np.float32(scale))), shape[axis]}) > 1
    ]


def _pooled(node: Node, shape: PartialShape, opset: int) -> list[int]:
    """Rounding up can add a window that starts in the padding. Some runtimes keep that window, and others drop it."""
    get, count = node.attributes.get, len(shape) - 2
    disputed = []
    for at, size in enumerate(input_shape(node)[2:] if get("ceil_mode") else ()):
        stride, dilation = (get(name, [1] * count)[at] for name in ("strides", "dilations"))
        before, after = get("pads", [0] * 2 * count)[at::count]
        room = size + before + after - dilation * (node.attributes["kernel_shape"][at] - 1) - 1
        if isinstance(size, int) and isinstance(room, int) and cdiv(room, stride) * stride >= size + before:
            disputed.append(at + 2)
    return disputed


def _transposed(node: Node, shape: PartialShape, opset: int) -> list[int]:
    """With SAME padding, ONNX's inference adds the output padding to the size, and the runtimes do not."""
    is_same = node.attributes.get("auto_pad", "").startswith("SAME")
    return [at + 2 for at, extra in enumerate(node.attributes.get("output_padding", ())) if extra and is_same]


def _counted(node: Node, shape: PartialShape, opset: int) -> list[int]:
    """Whether a fractional step reaches the limit is a matter of rounding."""
    start, limit, delta = (np.ravel(setting_value(node, name, opset))[0] for name in ("start", "limit", "delta"))
    steps = (limit - start) / delta
    return [0] * bool(any(x % 1 for x in (start, limit, delta)) and np.isclose(steps, round(steps), 1e-6))


def _of_computed_length(node: Node, shape: PartialShape, opset: int) -> list[int]:
    """If a DFT's length is computed, ONNX's inference takes it to be the signal's dynamic length."""
    length = setting(node, "dft_length", opset)
    return [] if length is None or length.constant else [signal_axis(node, opset)]


def _taken_for_zero(node: Node, shape: PartialShape, opset: int) -> list[int]:
    """ONNX's inference of Attention computes with a dynamic size as if it were 0."""
    return [axis for axis, size in enumerate(shape) if size == 0]


_DISPUTED = {
    "Attention": _taken_for_zero,
    "DFT": _of_computed_length,
    "Resize": _scaled,
    "Upsample": _scaled,
    "MaxPool": _pooled,
    "AveragePool": _pooled,
    "LpPool": _pooled,
    "ConvTranspose": _transposed,
    "Range": _counted,
}
