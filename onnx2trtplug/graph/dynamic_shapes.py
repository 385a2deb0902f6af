"""Output shapes that ONNX's own inference loses when sizes are symbolic. None stands for a size that is not known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from ..errors import Unsupported
from ..tensors.sizes import Dim, Shape, Size, cdiv, is_nonnegative, maximum, minimum, product, uncapped
from .folding import elements
from .model import Node, Tensor
from .schemas import BROADCASTING, setting, setting_value

PartialShape = Sequence[Dim | None]
_TO_THE_END = 2**31 - 1


class DynamicShapes:
    def __init__(self, opset: int, new_size: Callable[[], Size]) -> None:
        self.opset = opset
        self.new_size = new_size
        # Broadcasting different symbols gives a new one. The same set of symbols always gives the same one.
        self._joined: dict[frozenset[Dim], Size] = {}
        self._parts: dict[Dim, frozenset[Dim]] = {}

    def of(self, node: Node) -> PartialShape | None:
        rule = self._elementwise if node.op in BROADCASTING else getattr(self, f"_of_{node.op}", None)
        try:
            return None if rule is None else rule(node)
        except (Unsupported, TypeError, ValueError, IndexError, ZeroDivisionError):
            return None

    def _list(self, node: Node, name: str) -> Any:
        found = setting(node, name, self.opset)
        return elements(found).reshape(-1).tolist() if isinstance(found, Tensor) else found

    def _broadcast(self, *shapes: PartialShape) -> PartialShape:
        columns = zip_longest(*map(reversed, shapes), fillvalue=1)
        return [self._join({size for size in column if size != 1}) for column in columns][::-1]

    def _join(self, sizes: set[Any]) -> Dim | None:
        if fixed := [size for size in sizes if isinstance(size, int)]:
            return fixed[0]
        if None in sizes:
            return None
        # A table of positions cut to the sequence's length broadcasts with that length only to give it again.
        sizes = {size for size in sizes if uncapped(size) not in sizes}
        if len(sizes) < 2:
            return next(iter(sizes), 1)
        parts = frozenset(part for size in sizes for part in self._parts.get(size, [size]))
        if len(parts) > 16:
            return None
        if parts not in self._joined:
            self._joined[parts] = self.new_size()
            self._parts[self._joined[parts]] = parts
        return self._joined[parts]

    def _elementwise(self, node: Node) -> PartialShape:
        return self._broadcast(*_shapes(node))

    def _of_MatMul(self, node: Node) -> PartialShape:
        return self.matrix_product(*_shapes(node))

    def matrix_product(self, left: PartialShape, right: PartialShape) -> PartialShape:
        return [*self._broadcast(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:]]

    def _of_Conv(self, node: Node) -> PartialShape:
        """Give only the sizes that the convolution leaves unchanged, which shows that a skip connection fits."""
        (batch, _, *sizes), (channels, _, *window) = _shapes(node)[:2]
        count, is_same = len(sizes), setting(node, "auto_pad", self.opset).startswith("SAME")
        strides, dilations = (self._list(node, name) or [1] * count for name in ("strides", "dilations"))
        pads = self._list(node, "pads") or [0] * 2 * count
        padded = [is_same or pads[at] + pads[at + count] == dilations[at] * (window[at] - 1) for at in range(count)]
        return [batch, channels, *(size if padded[at] and strides[at] == 1 else None for at, size in enumerate(sizes))]

    def _of_Expand(self, node: Node) -> PartialShape:
        return self._broadcast(input_shape(node), self._list(node, "shape"))

    def _of_ConstantOfShape(self, node: Node) -> PartialShape:
        return list(self._list(node, "input"))

    def _of_Resize(self, node: Node) -> PartialShape | None:
        stretches = setting(node, "keep_aspect_ratio_policy", self.opset) in (None, "stretch")
        if not stretches or "axes" in node.attributes:
            return None
        if sizes := self._list(node, "sizes"):
            return list(sizes)
        if setting(node, "coordinate_transformation_mode", self.opset) == "tf_crop_and_resize":
            return None
        scales = zip(input_shape(node), setting(node, "scales", self.opset).value.tolist(), strict=True)
        return [size * int(scale) if scale.is_integer() else None for size, scale in scales]

    def _of_TopK(self, node: Node) -> PartialShape:
        shape = list(input_shape(node))
        (shape[setting(node, "axis", self.opset)],) = self._list(node, "K")
        return shape

    def _of_STFT(self, node: Node) -> PartialShape:
        (batch, samples, *_), (step,) = input_shape(node), self._list(node, "frame_step")
        (length,) = self._list(node, "frame_length") or _shapes(node)[2]
        bins = length // 2 + 1 if setting(node, "onesided", self.opset) else length
        return [batch, (samples - length) // step + 1, bins, 2]

    def _of_DFT(self, node: Node) -> PartialShape:
        shape, axis = list(input_shape(node)), signal_axis(node, self.opset)
        is_inverse, is_onesided = (setting(node, name, self.opset) for name in ("inverse", "onesided"))
        gives_reals = is_inverse and is_onesided
        (length,) = self._list(node, "dft_length") or [2 * (shape[axis] - 1) if gives_reals else shape[axis]]
        shape[axis] = length // 2 + 1 if is_onesided and not is_inverse else length
        shape[-1] = 1 if gives_reals else 2
        return shape

    def _of_Tile(self, node: Node) -> PartialShape:
        return [size * count for size, count in zip(input_shape(node), self._list(node, "repeats"), strict=True)]

    def _of_Range(self, node: Node) -> PartialShape | None:
        def whole(bound: Tensor) -> Any:
            is_whole_float = bound.constant and bound.value.dtype.kind == "f" and bound.value.item().is_integer()
            return int(bound.value.item()) if is_whole_float else elements(bound).item()

        start, limit, delta = map(whole, filter(None, node.inputs))
        return [cdiv(_at_least_zero(limit - start), delta)] if delta > 0 else None

    def _of_Flatten(self, node: Node) -> PartialShape:
        shape, axis = input_shape(node), setting(node, "axis", self.opset)
        return [product(shape[:axis]), product(shape[axis:])]

    def _of_Concat(self, node: Node) -> PartialShape:
        shapes, axis = _shapes(node), node.attributes["axis"]
        shape: list[Dim | None] = [
            min(sizes, key=lambda size: isinstance(size, Size)) for sizes in zip(*shapes, strict=True)
        ]
        shape[axis] = sum(other[axis] for other in shapes)
        return shape

    def _of_Pad(self, node: Node) -> PartialShape | None:
        shape, pads = input_shape(node), self._list(node, "pads")
        if setting(node, "axes", self.opset) is not None:
            return None
        margins = zip(shape, pads[: len(shape)], pads[len(shape) :], strict=True)
        return [None if None in (before, after) else size + before + after for size, before, after in margins]

    def _of_Reshape(self, node: Node) -> PartialShape:
        source = node.inputs[0].shape if node.inputs[0] else None
        shape = [
            size if size == -1 or (size is not None and is_nonnegative(size)) else None
            for size in self._list(node, "shape")
        ]
        if not node.attributes.get("allowzero"):
            shape = [size if size != 0 else source and source[axis] for axis, size in enumerate(shape)]
        if -1 in shape:
            rest: Any = [size for size in shape if size != -1]
            shape[shape.index(-1)] = None if source is None or None in rest else product(source) // product(rest)
        return shape

    def _of_Slice(self, node: Node) -> PartialShape:
        source = input_shape(node)
        shape: list[Dim | None] = list(source)
        starts, ends, axes, steps = (self._list(node, name) for name in ("starts", "ends", "axes", "steps"))
        for axis, start, end, step in zip(
            axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True
        ):
            first, last = _position(start, source[axis]), _position(end, source[axis])
            known = first is not None and last is not None and isinstance(step, int) and step > 0
            shape[axis] = cdiv(_at_least_zero(last - first), step) if known else None  # type: ignore[operator]
        return shape


def input_shape(node: Node) -> Shape:
    assert node.inputs[0] is not None
    return node.inputs[0].spec.shape


def signal_axis(transform: Node, opset: int) -> int:
    """Return the axis, counted from the front, that a DFT transforms."""
    axis = setting_value(transform, "axis", opset)
    return int(np.ravel(-2 if axis is None else axis)[0]) % len(input_shape(transform))


def _shapes(node: Node) -> list[Shape]:
    return [tensor.spec.shape for tensor in node.inputs if tensor is not None]


def _at_least_zero(size: Dim) -> Dim:
    return size if is_nonnegative(size) else maximum(size, 0)


def _position(index: Dim | None, length: Dim) -> Dim | None:
    """Return where a slice's start or end falls on an axis of this `length`."""
    if isinstance(index, int) and index < 0:
        return _at_least_zero(length + index)
    if index is None or not is_nonnegative(index):
        return None
    if isinstance(index, int) and isinstance(length, Size) and (index == 0 or index >= _TO_THE_END):
        return length if index else 0
    return index if is_nonnegative(length - index) else minimum(index, length)
