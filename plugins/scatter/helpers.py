"""Helpers for the scatter rules."""

from typing import Any

from onnx2trtplug.sdk import helper
from onnx2trtplug.sdk.graph import Tensor, is_filled_to_a_computed_size


@helper
def is_all_zeros(tensor: Any) -> bool:
    """Return whether `tensor` is known to hold only zeros, whatever its shape."""
    node = tensor.producer
    if node is not None and not node.domain and node.op == "ConstantOfShape":
        return "value" not in node.attributes or not node.attributes["value"].any()
    if node is not None and not node.domain and node.op == "Expand":
        tensor = node.inputs[0]
    return bool(tensor.constant and not tensor.value.any())


@helper
def has_no_upper_bound(data: Tensor) -> bool:
    """Return whether TensorRT knows no limit to the size of `data`, and so cannot reserve a workspace for each row."""
    return is_filled_to_a_computed_size(data)
