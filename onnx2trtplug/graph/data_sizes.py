"""Finds the nodes whose output sizes depend on data. At each of them the host waits for the GPU to report a size."""

from __future__ import annotations

from contextlib import suppress

from ..errors import Unsupported
from ..plugin_api.graph_view import COPYING, copies_of
from ..plugin_api.plugin import data_bounds
from .model import Model, Node, Tensor, prune
from .operators import fill_of
from .schemas import READS_ONLY_SHAPE

DATA_DEPENDENT = frozenset({"NonZero", "NonMaxSuppression", "Compress", "Unique"})
_SIZE_INPUTS = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "Slice": (1, 2, 4),
    "Split": (1,),
    "Tile": (1,),
    "TopK": (1,),
}
"""For each standard operator, the inputs whose values decide the size of its output."""


def has_data_dependent_size(node: Node) -> bool:
    if node.plugin is None:
        return not node.domain and node.op in DATA_DEPENDENT
    with suppress(Unsupported):
        return bool(data_bounds(node.plugin.declared_outputs(node.input_specs())))
    return False


def size_inputs(node: Node) -> list[Tensor]:
    """Return the inputs whose values decide the sizes of the node's outputs."""
    positions = node.plugin.shape_inputs if node.plugin else () if node.domain else _SIZE_INPUTS.get(node.op, ())
    return [tensor for at, tensor in enumerate(node.inputs) if tensor and at in positions]


def is_filled_to_a_computed_size(tensor: Tensor) -> bool:
    """Return whether `tensor` began as one like `zeros(graphs.max() + 1)`, whose size has no upper bound.

    Scatters and other nodes that keep the shape may lie between.
    """
    while (node := tensor.producer) is not None and fill_of(tensor) is None:
        if not node.inputs or (source := node.inputs[0]) is None or source.shape != tensor.shape:
            return False
        tensor = source
    return node is not None and not all(each.from_shapes for each in size_inputs(node))


def merge_repeated(model: Model) -> bool:
    """Let NonZero nodes of one tensor share one result, and so one wait. Return whether any were merged.

    PyTorch's exporter writes a NonZero for every use of a mask.
    """
    merged = []
    for graph in model.graph.walk():
        first: dict[Tensor, Tensor] = {}
        for node in [node for node in graph.sorted_nodes() if node.op == "NonZero" and not node.domain]:
            if node.inputs[0] is None or node.outputs[0] is None:
                continue
            result = node.output
            kept = first.setdefault(copies_of(node.inputs[0], _changes_nothing)[-1], result)
            if kept is not result:
                graph.add(Node("Identity", [kept], [result]))
                merged.append(node)
    prune(merged)
    return bool(merged)


def _changes_nothing(node: Node) -> bool:
    if node.domain or node.op not in (*COPYING, "Expand", "Reshape") or (source := node.inputs[0]) is None:
        return False
    return source.shape is not None and (source.dtype, source.shape) == (node.output.dtype, node.output.shape)


def count_host_waits(model: Model) -> int:
    """Return how often, at most, an engine waits for a size. TensorRT may fetch several sizes in one wait.

    One kind of wait is a node whose kernels decide its size. The other is a computed value that is used as a size.
    """
    return len(computed_sizes(model).union(filter(has_data_dependent_size, model.nodes())))


def computed_sizes(model: Model) -> set[Node]:
    """Return the nodes that reduce data to a value which is then used as a size, such as the length of a sound."""
    pending = [tensor for node in model.nodes() for tensor in size_inputs(node)]
    # Follow each size back through the arithmetic on it, to the values that were reduced or picked from the data.
    sources, seen = set[Node](), set[Tensor]()
    while pending:
        tensor = pending.pop()
        node = tensor.producer
        if node is None or tensor.from_shapes or tensor in seen or node.op in READS_ONLY_SHAPE:
            continue
        seen.add(tensor)
        computed = [each for each in node.inputs if each and not each.from_shapes]
        is_on_gpu = node.plugin is not None or node.bodies or node.op == "CumSum"  # The host computes none of these.
        if not is_on_gpu and all(map(is_like_a_shape, computed)):
            pending += computed
        else:
            sources.add(node)
    return sources


def is_like_a_shape(tensor: Tensor) -> bool:
    return tensor.shape is not None and len(tensor.shape) <= 1 and all(size in range(9) for size in tensor.shape)
