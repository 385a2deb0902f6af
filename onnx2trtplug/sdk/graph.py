"""What a rule helper needs to walk the graph around a match. docs/sdk.md describes it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..plugin_api.graph_view import Graph, Node, Tensor, copies_of, is_copy, is_original

__all__ = [
    "RESHAPES",
    "Graph",
    "Node",
    "Tensor",
    "fill_of",
    "first_input",
    "has_data_dependent_size",
    "is_filled_to_a_computed_size",
    "made_by",
    "numbers",
    "origin",
    "setting",
    "size_inputs",
]

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_LOSSLESS_CASTS = {("int32", "int64"), ("float16", "float32"), ("bfloat16", "float32")}


def made_by(tensor: Tensor, *ops: str) -> Node | None:
    """Return the node that computes `tensor`, if it is one of the standard operators `ops` and no rule made it."""
    node = tensor.producer
    return node if node is not None and node.op in ops and is_original(node) else None


def first_input(node: Node) -> Tensor:
    """Return the first input of an operator that cannot do without one."""
    assert node.inputs[0] is not None
    return node.inputs[0]


def setting(node: Any, name: str) -> Any:
    """Return the attribute, input or body called `name`, whichever the model's opset has, or else its default."""
    from ..graph import schemas  # This imports ONNX, which loading a plugin file must not do.

    return schemas.setting(node, name, node.graph.model.opset)


def size_inputs(node: Any) -> list[Any]:
    """Return the inputs whose values decide the sizes of the node's outputs, such as the bounds of a Range."""
    from ..graph import data_sizes

    return data_sizes.size_inputs(node)


def has_data_dependent_size(node: Any) -> bool:
    """Return whether the node, like NonZero, decides the size of an output as it runs."""
    from ..graph import data_sizes

    return data_sizes.has_data_dependent_size(node)


def is_filled_to_a_computed_size(tensor: Any) -> bool:
    """Return whether the tensor began as one like `zeros(graphs.max() + 1)`, whose size has no upper bound."""
    from ..graph import data_sizes

    return data_sizes.is_filled_to_a_computed_size(tensor)


def fill_of(tensor: Any) -> float | None:
    """If a ConstantOfShape, or an Expand of one constant number, makes `tensor`, return the number that fills it."""
    from ..graph import operators

    return operators.fill_of(tensor)


def numbers(value: Any) -> Any:
    """Return an attribute, a constant or the result of shape arithmetic as a flat list, or None if it is not known."""
    if hasattr(value, "producer"):
        value = origin(value, reshapes=False)
        value = value.value if value.constant else value.elements
    listed = np.ravel(value).tolist()
    return None if None in listed else listed


def origin(tensor: Tensor, reshapes: bool = True, widening: bool = False) -> Tensor:
    """Return the earliest tensor of known shape that holds the same elements as `tensor`, in the same order.

    With `reshapes` its shape may differ, and with `widening` its type may be narrower.
    """

    def keeps_elements(node: Node) -> bool:
        if not is_original(node):
            return False
        if node.op in ("Cast", "CastLike"):
            before, after = first_input(node).dtype, node.output.dtype
            return before == after or (widening and (str(before), str(after)) in _LOSSLESS_CASTS)
        if node.op == "Slice":
            return _takes_everything(node)
        return is_copy(node) or (reshapes and node.op in RESHAPES)

    return next((each for each in reversed(copies_of(tensor, keeps_elements)) if each.shape is not None), tensor)


def _takes_everything(node: Node) -> bool:
    """Return whether a Slice keeps its whole input. Some exporters write such a Slice for each `:` of an index."""
    steps, shape = setting(node, "steps"), first_input(node).shape
    is_forward = steps is None or set(numbers(steps) or ()) == {1}
    return is_forward and shape is not None and shape == node.output.shape
