"""The scale to use for a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import ml_dtypes
import numpy as np

from ..dtypes import FLOATS, float32
from ..errors import Unsupported
from ..graph import Tensor
from ..graph.operators import RESHAPING, op_of, reach

_SMALLEST = 2.0**-63
"""TensorRT multiplies an activation's scale by a weight's, and the product must be a float32."""
_ROUNDING = 0.02
"""How far a scale may move when it is rounded. Only the smallest values of float16 are further apart than this."""


def find_scale(tensor: Tensor, scales: Mapping[str, float]) -> str | None:
    """The name of this tensor if it has a scale; else that of the nearest one that holds the same values and has."""
    if tensor.name in scales:
        return tensor.name
    same = reach([tensor], _same_values)
    made = [each.producer for each in same if each.producer]
    stand_ins = [node.origin.tensors.get(node.plugin.range_of) for node in made if node.plugin and node.origin]
    return next((name for name in (*(each.name for each in same), *stand_ins) if name in scales), None)


def usable_scale(scale: float, dtype: np.dtype = float32) -> float:
    """The scale as a tensor of `dtype` can hold it. TensorRT would accept an infinite one without a word."""
    if not 0 < scale < math.inf:
        raise Unsupported(f"is {scale:g}")
    if _SMALLEST <= scale <= float(ml_dtypes.finfo(dtype).max) / 128:
        rounded = float(np.array(scale).astype(dtype))
        if abs(rounded - scale) <= _ROUNDING * scale:
            return rounded
    raise Unsupported(f"is {scale:.3g}, out of range for {dtype}")


def _same_values(tensor: Tensor) -> Iterator[Tensor | None]:
    for node in (tensor.producer, *tensor.readers):
        if node is not None and (op_of(node) in RESHAPING or op_of(node) == "Cast"):
            ends = (node.inputs[0], node.outputs[0])
            if tensor in ends and all(end and end.dtype in FLOATS for end in ends):
                yield from ends
