"""Helpers for the rules in rules/operators."""

import string

from onnx2trtplug.sdk import helper, require
from onnx2trtplug.sdk.graph import Tensor


@helper
def is_computed(constant: Tensor) -> bool:
    """Return whether nodes compute this constant, so that the file does not hold its value."""
    return constant.producer is not None and constant.producer.op != "Constant"


@helper
def is_in_a_branch(tensor: Tensor) -> bool:
    """Return whether `tensor` is computed in the body of an If."""
    return tensor.graph.owner is not None and tensor.graph.owner.op == "If"


@helper
def in_lower_case(equation: str) -> str:
    """Return an Einsum equation that means the same and has no capitals.

    The letters keep their order, since that decides the axes of an output which the equation leaves out.
    """
    letters = sorted(set(equation) & set(string.ascii_letters))
    require(len(letters) <= len(string.ascii_lowercase), "the equation has more than 26 different letters")
    renamed = str.maketrans(dict(zip(letters, string.ascii_lowercase, strict=False)))
    return equation if equation.lower() == equation else equation.translate(renamed)
