"""Helpers for the scatter rules."""

from onnx2trtplug.sdk import helper
from onnx2trtplug.sdk.graph import Tensor, fill_of, is_filled_to_a_computed_size


@helper
def is_all_zeros(tensor: Tensor) -> bool:
    """Return whether `tensor` is known to hold only zeros, whatever its shape."""
    return not tensor.value.any() if tensor.constant else fill_of(tensor) == 0


@helper
def has_no_upper_bound(data: Tensor) -> bool:
    """Return whether TensorRT knows no limit to the size of `data`, and so cannot reserve a workspace for each row."""
    return is_filled_to_a_computed_size(data)
