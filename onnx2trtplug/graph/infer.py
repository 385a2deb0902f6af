"""Works out every tensor's type and shape, and which tensors are constants, in one pass.

Shapes are derived from the graph's inputs. What the file declares for inner tensors is often left over from before
someone changed an input, so it is believed only where nothing can be derived, and its sizes only while nothing
suggests that they are stale.
"""

from __future__ import annotations

import math
from contextlib import suppress
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np
import onnx

from ..errors import Unsupported
from ..tensors.sizes import Dim, Shape, is_static, new_size
from . import weights
from .disputed_shapes import without_disputed
from .dynamic_shapes import DynamicShapes, PartialShape
from .folding import follow, is_few
from .fused_shapes import fused_outputs
from .load import declared_type
from .model import Graph, Model, Node, Tensor
from .save import Exporter, type_proto
from .schemas import BROADCASTING, RANDOM, READS_ONLY_SHAPE

_LONGEST_EXPRESSION = 200
_DEEPEST_REPEATED_BODY = 4
_LARGEST_COMPUTED_CONSTANT = 1 << 24
# Folding these would undo the quantisation of weights.
_NEVER_CONSTANT = RANDOM | {"QuantizeLinear", "DequantizeLinear"}
_SHAPED_BY_FLOATS = {"Resize", "Upsample", "Range", "OneHot"}
_CONSTANT_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}
_serialized, _is_from_shapes = methodcaller("SerializeToString"), attrgetter("from_shapes")


class _Type(NamedTuple):
    dtype: np.dtype | None = None
    shape: PartialShape | None = None
    other: bytes | None = None


def infer(model: Model) -> None:
    """Work out every tensor's type and shape. Call this after loading, and after edits that change them."""
    Inference(model).graph(model.graph)


class Inference:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._dynamic = DynamicShapes(model.opset, new_size)
        self._header = Exporter().header(model)
        # Models repeat their layers, so few nodes are new to ONNX's inference, which is slow to call.
        self._seen: dict[tuple[Any, ...], list[_Type]] = {}
        self._is_stale = False

    def graph(self, graph: Graph) -> None:
        for node in graph.sorted_nodes():
            self.node(node)

    def node(self, node: Node) -> None:
        if node.op == "Constant" and not node.domain and _store_constant(node):
            return
        if node.plugin is not None:
            types = _plugin_types(node)
        elif node.bodies:
            types = self._control_flow_types(node)
        else:
            types = self._standard_types(node)
        pure = not node.domain and not node.bodies and node.op not in _NEVER_CONSTANT
        from_shapes = pure and (node.op in READS_ONLY_SHAPE or all(map(_is_from_shapes, filter(None, node.inputs))))
        constant = from_shapes and all(t.constant for t in node.inputs if t)
        for index, tensor in enumerate(node.outputs):
            if tensor is not None:
                known = types[index] if index < len(types) else _Type()
                _assign(tensor, known if tensor.declared is None else self._without_stale_sizes(node, tensor, known))
                tensor.data = tensor.elements = None
                tensor.from_shapes = from_shapes
                tensor.constant = constant and _is_cheap_to_compute(node, tensor)
        if pure:
            follow(node, self.model.opset)

    def _without_stale_sizes(self, node: Node, tensor: Tensor, known: _Type) -> _Type:
        """Keep only the rank of a declared shape that may be out of date, so that no kernel is compiled for it."""
        assert tensor.declared is not None
        declared = [dim.dim_value or None for dim in tensor.declared.type.tensor_type.shape.dim]
        if known.shape is not None:
            for stated, size in zip(declared, known.shape, strict=False):
                self._is_stale |= stated not in (None, -1, size) and size is not None and "?" not in str(size)
            return known
        sizes = [size for read in node.inputs if read for size in read.shape or ()]
        if declared and (self._is_stale or (None not in declared and not is_static(*sizes))):
            return known._replace(shape=[None] * len(declared))
        return known

    def _standard_types(self, node: Node) -> list[_Type]:
        if node.proto is not None:
            settings: Any = tuple(map(_serialized, node.proto.attribute[:]))
        else:
            settings = repr(node.attributes)
        by_value = node.op not in BROADCASTING
        inputs = [t and (t.dtype, t.shape, t.other_type, by_value and _known_values(node, t)) for t in node.inputs]
        key = (node.op, node.domain, settings, len(node.outputs), *inputs)
        if (types := self._seen.get(key)) is None:
            types = self._seen[key] = self._ask_onnx(node)
            if types and types[0].shape is None:
                for index, output in enumerate(fused_outputs(node, self._dynamic)[: len(types)]):
                    types[index] = _Type(*output)
            for at, known in enumerate(types):
                if known.shape:
                    types[at] = known._replace(shape=without_disputed(node, known.shape, self.model.opset))
            first = types[0].shape if types else ()
            if not node.domain and (first is None or None in first) and (shape := self._dynamic.of(node)) is not None:
                if first is not None and len(first) == len(shape):
                    shape = [ours if theirs is None else theirs for theirs, ours in zip(first, shape, strict=True)]
                for at in range(len(types) if node.op == "TopK" else 1):
                    types[at] = types[at]._replace(shape=shape)
        return types

    def _ask_onnx(self, node: Node) -> list[_Type]:
        proto = onnx.ModelProto()
        proto.CopyFrom(self._header)
        graph = proto.graph
        Exporter().node(node, graph.node.add())
        sizes: dict[str, Dim] = {}
        for tensor in dict.fromkeys(filter(None, node.inputs)):
            if tensor.constant and _known_values(node, tensor):
                graph.initializer.append(onnx.numpy_helper.from_array(tensor.value, tensor.name))
            elif tensor.other_type is not None:
                graph.input.add(name=tensor.name).type.ParseFromString(tensor.other_type)
            elif tensor.dtype is not None:
                graph.input.add(name=tensor.name, type=type_proto(tensor.dtype, tensor.shape))
                sizes.update((str(size), size) for size in tensor.shape or ())
        found: dict[str, onnx.TypeProto] = {}
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
            found = {info.name: info.type for info in onnx.shape_inference.infer_shapes(proto).graph.value_info}
        return [_from_proto(found.get(tensor.name), sizes) if tensor else _Type() for tensor in node.outputs]

    def _control_flow_types(self, node: Node) -> list[_Type]:
        bodies = list(node.bodies.values())
        if node.op == "Loop" and not node.domain:
            return self._loop_types(node, bodies[0])
        for body in bodies:
            for tensor in body.inputs:
                _assign(tensor, _Type())
            if node.op == "Scan" and not node.domain and self.model.opset >= 9:
                _assign_scan_inputs(node, body)
            self.graph(body)
        if node.op == "If" and not node.domain:
            return [_common(*map(_type_of, pair)) for pair in zip(*(body.outputs for body in bodies), strict=False)]
        return self._ask_onnx(node)

    def _loop_types(self, node: Node, body: Graph) -> list[_Type]:
        for tensor, dtype in zip(body.inputs, (np.int64, np.bool_), strict=False):
            _assign(tensor, _Type(np.dtype(dtype), ()))
        # Loop-carried values keep only the sizes that the body does not change; failing that, not even their rank.
        carried = [_type_of(tensor) if tensor else _Type() for tensor in node.inputs[2:]]
        if body.depth > _DEEPEST_REPEATED_BODY:  # each attempt goes through the loops inside this one again
            carried = [known._replace(shape=None) for known in carried]
        for attempt in range(3):
            for tensor, known in zip(body.inputs[2:], carried, strict=False):
                _assign(tensor, known)
            self.graph(body)
            after = [_common(a, _type_of(b)) for a, b in zip(carried, body.outputs[1:], strict=False)]
            if after == carried:
                break
            carried = [known._replace(shape=None) for known in after] if attempt else after
        stacked = body.outputs[1 + len(carried) :]
        return carried + [_Type(t.dtype, None if t.shape is None else (None, *t.shape)) for t in stacked]


def _assign(tensor: Tensor, known: _Type) -> None:
    dtype, shape, tensor.other_type = known
    if tensor.declared is not None and (dtype is None or shape is None):
        declared_dtype, declared_shape = declared_type(tensor.declared.type, "")
        dtype = declared_dtype if dtype is None else dtype
        if shape is None and declared_shape is not None:
            shape = [size if isinstance(size, int) else None for size in declared_shape]
    tensor.dtype = dtype
    tensor.shape = None if shape is None else tuple([size if type(size) is int else _usable(size) for size in shape])


def _usable(size: Dim | None) -> Dim:
    return new_size() if size is None or len(str(size)) > _LONGEST_EXPRESSION else size


def _assign_scan_inputs(node: Node, body: Graph) -> None:
    scanned = node.attributes.get("num_scan_inputs", 0)
    axes = [None] * (len(node.inputs) - scanned) + node.attributes.get("scan_input_axes", [0] * scanned)
    for outer, inner, axis in zip(node.inputs, body.inputs, axes, strict=False):
        if outer is not None and outer.shape is not None:
            kept = [size for at, size in enumerate(outer.shape) if axis is None or at != axis % len(outer.shape)]
            _assign(inner, _Type(outer.dtype, kept))


def _type_of(tensor: Tensor) -> _Type:
    return _Type(tensor.dtype, tensor.shape, tensor.other_type)


def _common(first: _Type, second: _Type) -> _Type:
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return first._replace(shape=None)
    return first._replace(shape=tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)))


def _plugin_types(node: Node) -> list[_Type]:
    assert node.plugin is not None
    try:
        return [_Type(spec.dtype, spec.shape) for spec in node.plugin.output_specs(node.input_specs())]
    except Unsupported:
        return []


def _from_proto(found: onnx.TypeProto | None, sizes: dict[str, Dim]) -> _Type:
    if found is None:
        return _Type()
    if not found.HasField("tensor_type"):
        return _Type(other=found.SerializeToString())
    dtype, shape = declared_type(found, "")
    return _Type(dtype, shape and tuple(size if isinstance(size, int) else sizes.get(str(size)) for size in shape))


def _known_values(node: Node, tensor: Tensor) -> tuple[Any, ...] | None:
    """Return the contents of `tensor`, if they are known and are of a kind that can decide a shape."""
    if tensor.elements is not None:
        return tuple(tensor.elements.flat)
    if not tensor.constant or tensor.dtype is None:
        return None
    if tensor.dtype.kind != "i" and node.op not in _SHAPED_BY_FLOATS:
        return None
    # A Split lists one size for each of its outputs, and may have more than a few.
    if is_few(tensor) or (node.op == "Split" and tensor.shape == (len(node.outputs),)):
        with suppress(Unsupported):
            return (tensor.value.tobytes(),)
    return None


def _store_constant(node: Node) -> bool:
    if node.proto is not None and len(node.proto.attribute) == 1 and node.proto.attribute[0].name == "value":
        data: Any = node.proto.attribute[0].t
        dtype, shape = weights.dtype_of(data.data_type), tuple(data.dims)
    else:
        name, value = next(iter(node.attributes.items()), ("", None))
        if name != "value" and name not in _CONSTANT_TYPES:
            return False
        data = np.asarray(value, _CONSTANT_TYPES.get(name))
        dtype, shape = data.dtype, data.shape
    for tensor in filter(None, node.outputs):
        tensor.data, tensor.dtype, tensor.shape = data, dtype, shape
        tensor.constant = tensor.from_shapes = True
    return True


def _is_cheap_to_compute(node: Node, output: Tensor) -> bool:
    """Return whether the constant is small. A ConstantOfShape or an Expand can describe more than memory holds."""

    def size(shape: Shape | None) -> float:
        return math.prod(shape) if shape is not None and is_static(*shape) else math.inf  # type: ignore[arg-type]

    return size(output.shape) <= max([_LARGEST_COMPUTED_CONSTANT, *(size(t.shape) for t in node.inputs if t)])
