"""Which inputs and outputs of a node change type when it computes in 16 bits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx

from ..errors import Unsupported
from ..graph import Node
from ..graph.data_sizes import is_filled_to_a_computed_size
from ..graph.schemas import LATEST
from ..plugin_api.plugin import Plugin
from ..plugin_api.registry import plugin_code
from ..tensors.dtypes import bfloat16, float16, float32
from ..tensors.spec import Spec, require
from .exact import COORDINATES
from .wide import OVERFLOWING

_ONNX_TYPES = {float16: "tensor(float16)", bfloat16: "tensor(bfloat16)"}
# TensorRT computes these from squares or exponentials in the type that they are given.
_OVERFLOWING = frozenset("LpNormalization MeanVarianceNormalization LpPool GlobalLpPool LRN ReduceLogSumExp".split())
# ONNX allows 16 bits for these, but TensorRT's parser or builder does not. BitCast would give other bits.
_REFUSED = frozenset("NonMaxSuppression GridSample Upsample Celu BitCast".split())
_FLOAT32_ONLY = {
    float16: _REFUSED,
    bfloat16: _REFUSED.union(
        "ConvTranspose DeformConv GRU HardSwish Mish NonZero RandomNormalLike RandomUniformLike".split()
    ),
}


@dataclass(frozen=True)
class Signature:
    """The positions of the inputs and outputs that are 16-bit, and the plugin as it is set up for that type."""

    inputs: set[int]
    outputs: set[int]
    plugin: Plugin | None = None


def narrow_signature(node: Node, floats: set[int], dtype: np.dtype, opset: int) -> Signature:
    """Find which of the inputs `floats` can be 16-bit, and which outputs then are. Raises Unsupported if none can."""
    if node.plugin is not None:
        # TensorRT reserves a workspace for the largest size, and 16-bit sums need one as large as their result.
        require(not any(map(is_filled_to_a_computed_size, filter(None, node.inputs))), "a size with no upper bound")
        with plugin_code(node.plugin):
            return _plugin_signature(node, node.plugin.in_precision(dtype), floats, dtype)
    require(not node.domain and onnx.defs.has(node.op, min(opset, LATEST)), "a custom operator")
    require(not node.bodies, "control flow")
    require(all(tensor.dtype is not None for tensor in (*node.inputs, *node.outputs) if tensor), "an unknown type")
    require(node.op not in _OVERFLOWING, OVERFLOWING)
    has_lengths = node.op in ("GRU", "LSTM", "RNN") and any(node.inputs[4:5])  # The parser pads with float32 zeros.
    require(not has_lengths, f"an operator with no {dtype} form")
    require(floats, COORDINATES if any(t and t.dtype == float32 for t in node.inputs) else "no float input")
    inputs, outputs, allowed = _type_parameters(node.op, opset, dtype)
    narrow = {index for index in floats if _at(inputs, index) in allowed}
    require(narrow and node.op not in _FLOAT32_ONLY[dtype], f"an operator with no {dtype} form")
    parameters = {_at(inputs, index) for index in narrow}
    others = [index for index, tensor in enumerate(node.inputs) if tensor and index not in narrow]
    require(all(_at(inputs, index) not in parameters for index in others), COORDINATES)
    if node.op == "DequantizeLinear":  # its output has the type of its scale, unless it names another
        require(not node.attributes.get("output_dtype"), "a stated output type")
        parameters.update(outputs)
    elif node.op != "LayerNormalization":  # whose statistics stay float32
        # An output with a type parameter of its own follows a rule that is given only in words, as Bernoulli's does.
        results = [index for index, tensor in enumerate(node.outputs) if tensor and tensor.dtype == float32]
        require(all(_at(outputs, index) in parameters for index in results), f"an operator with no {dtype} form")
    return Signature(narrow, {index for index in range(len(node.outputs)) if _at(outputs, index) in parameters})


def _plugin_signature(node: Node, plugin: Plugin, floats: set[int], dtype: np.dtype) -> Signature:
    varying = {index for index in floats if (tensor := node.inputs[index]) and not tensor.constant}
    for narrow in (floats, varying):
        try:
            specs = [_as(spec, dtype) if spec and i in narrow else spec for i, spec in enumerate(node.input_specs())]
            outputs = plugin.output_specs(specs)
        except Unsupported:
            continue
        return Signature(narrow, {index for index, spec in enumerate(outputs) if spec.dtype == dtype}, plugin)
    raise Unsupported(f"a plugin with no {dtype} form")


def _as(spec: Spec, dtype: np.dtype) -> Spec:
    return Spec(dtype, spec.shape, (lambda: spec.value.astype(dtype)) if spec.is_constant else None)


@cache
def _type_parameters(op: str, opset: int, dtype: np.dtype) -> tuple[list[str], list[str], set[str]]:
    schema = onnx.defs.get_schema(op, min(opset, LATEST), "")
    allowed = {c.type_param_str for c in schema.type_constraints if _ONNX_TYPES[dtype] in c.allowed_type_strs}
    return [formal.type_str for formal in schema.inputs], [formal.type_str for formal in schema.outputs], allowed


def _at(parameters: Sequence[str], index: int) -> str:
    """The last parameter of a variadic operator repeats."""
    return parameters[min(index, len(parameters) - 1)]
