"""Computes the operators on which ONNX Runtime crashes if their input is empty, as it is when nothing was detected."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..tensors.sizes import is_static
from .model import Node, Tensor
from .operators import op_of

_CRASHING = ("GRU", "InstanceNormalization", "LSTM")
_FIRST_STATE = 5
"""The position of `initial_h` among the inputs. An LSTM's `initial_c` follows it."""


def may_be_empty(node: Node, feeds: Mapping[Tensor, Any]) -> bool:
    """Return whether `node` is one of those operators, and its input is empty or could turn out to be."""
    if op_of(node) not in _CRASHING or (x := node.inputs[0]) is None:
        return False
    if x in feeds:
        return bool(feeds[x].size == 0)
    return x.shape is None or not is_static(*x.shape) or 0 in x.shape


def empty_results(node: Node, feeds: Mapping[Tensor, Any]) -> dict[Tensor, np.ndarray]:
    """Return the node's outputs. A recurrent layer's last states are still its initial ones."""
    given: list[Any] = [feeds[tensor] if tensor else None for tensor in node.inputs]
    if node.op == "InstanceNormalization":
        return {node.output: given[0]}
    x, _, recurrence = given[:3]
    directions, _, width = recurrence.shape
    if node.attributes.get("layout"):
        batch, steps = x.shape[:2]
        all_shape, last_shape = (batch, steps, directions, width), (batch, directions, width)
    else:
        steps, batch = x.shape[:2]
        all_shape, last_shape = (steps, directions, batch, width), (directions, batch, width)
    initial = [*given[_FIRST_STATE:], None, None][:2]
    lasts = [np.zeros(last_shape, x.dtype) if state is None else state for state in initial]
    results = zip(node.outputs, [np.zeros(all_shape, x.dtype), *lasts], strict=False)
    return {tensor: values for tensor, values in results if tensor}
