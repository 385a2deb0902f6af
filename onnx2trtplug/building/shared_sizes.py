"""Works around two faults of TensorRT-RTX's builder, which both arise when it can tell that two dynamic sizes agree.

- The branches of an If agree on some sizes and not on others. A decoder that is merged with its first step is such a
  model: its branches share the batch, but not the cache's length.
- A size that a plugin's kernels decide must equal another size, as in `x[mask] = values`. The builder then puts that
  other size in its place, and loses track of the plugin's.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..graph import Graph, Model, Node, Tensor
from ..graph.operators import op_of
from ..lowering import CREATOR
from ..tensors.dtypes import int64, is_float
from ..tensors.sizes import symbols

_BRANCH_FAULT = "< op->input_size()) failed"
_PLUGIN_FAULT = "nodeIdxToDDSOutputIndices"


def hide_shared_sizes(model: Model, errors: Sequence[str]) -> bool:
    """If the builder's `errors` show such a fault, change the model to avoid it. Return whether anything changed."""
    if any(_BRANCH_FAULT in error for error in errors):
        return _hide_sizes_of_branches(model)
    return any(_PLUGIN_FAULT in error for error in errors) and _hide_sizes_of_plugins(model)


def _hide_sizes_of_branches(model: Model) -> bool:
    branches = [node.bodies["else_branch"] for node in model.nodes() if op_of(node) == "If"]
    # Integers may be shapes, whose lengths TensorRT has to know.
    places = [(branch, at) for branch in branches for at, t in enumerate(branch.outputs) if is_float(t.dtype)]
    for branch, at in places:
        branch.outputs[at] = _reshaped_to_its_own_shape(branch, branch.outputs[at])
        branch.outputs[at].is_output = True
    return bool(places)


def _hide_sizes_of_plugins(model: Model) -> bool:
    layers = [node for node in model.graph.nodes if node.op == CREATOR]
    results = [t for node in layers for t in node.outputs if t and t.readers and _may_have_a_new_size(t, node)]
    for tensor in results:
        readers = list(tensor.readers)
        hidden = _reshaped_to_its_own_shape(model.graph, tensor)
        for node in readers:
            node.replace_input(tensor, hidden)
    return bool(results)


def _may_have_a_new_size(output: Tensor, node: Node) -> bool:
    given = {name for tensor in node.inputs if tensor for size in tensor.shape or () for name in symbols(size)}
    return output.shape is None or any(symbols(size) - given for size in output.shape)


def _reshaped_to_its_own_shape(graph: Graph, tensor: Tensor) -> Tensor:
    """Each size n is written as (n + 1) // 2 + n // 2, which TensorRT does not simplify unless n is a constant."""

    def add(op: str, *inputs: Tensor) -> Tensor:
        dtype, shape = (tensor.dtype, tensor.shape) if op == "Reshape" else (int64, None)
        output = graph.tensor(f"{tensor.name}/{op}", dtype, shape)
        graph.add(Node(op, inputs, [output]))
        return output

    one, two = (graph.constant(f"{tensor.name}/constant", np.array([number], int64)) for number in (1, 2))
    sizes = add("Shape", tensor)
    return add("Reshape", tensor, add("Add", add("Div", add("Add", sizes, one), two), add("Div", sizes, two)))
