"""Changes inputs that ONNX Runtime refuses into ones that it takes, and that give the result which is meant."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx.helper import make_node

from ..tensors.dtypes import int32
from .model import Node
from .operators import op_of


def repair_inputs(graph: onnx.GraphProto, nodes: Sequence[Node], opset: int) -> None:
    """In the exported form of `nodes`, pass the second input of such a node through the nodes that repair it."""
    repairs = {node.output.name: steps for node in nodes if (steps := _repair(node, opset))}
    if not repairs:
        return
    ordered: list[onnx.NodeProto] = []
    for proto in graph.node:
        if steps := repairs.get(proto.output[0], []):
            proto.input[1] = steps[-1].output[0]
            ordered += steps
        ordered.append(proto)
    reordered = onnx.GraphProto(node=ordered)
    del graph.node[:]
    graph.MergeFrom(reordered)


def _repair(node: Node, opset: int) -> list[onnx.NodeProto]:
    op = op_of(node)
    if op not in ("GatherND", "ScatterND", "RoiAlign") or len(node.inputs) < 2 or (given := node.inputs[1]) is None:
        return []
    repaired = f"{node.output.name} (repaired input)"
    if given.dtype == int32:  # ONNX allows only int64 indices, but PyTorch exports these for torch.istft.
        return [make_node("Cast", [given.name], [repaired], to=onnx.TensorProto.INT64)]
    if op == "RoiAlign" and _counts_samples_by_size(node, opset):
        # A box that ends before it starts has no samples. Nor has an empty one, on which ONNX Runtime does not fail.
        columns, starts = f"{repaired} columns", f"{repaired} starts"
        return [
            make_node("Constant", [], [columns], value_ints=[0, 1, 0, 1]),
            make_node("Gather", [given.name, columns], [starts], axis=1),
            make_node("Max", [given.name, starts], [repaired]),
        ]
    return []


def _counts_samples_by_size(node: Node, opset: int) -> bool:
    """In the other coordinate mode, which is the only one before opset 16, every box is at least one pixel wide."""
    mode = node.attributes.get("coordinate_transformation_mode", "half_pixel")
    return opset >= 16 and mode == "half_pixel" and not node.attributes.get("sampling_ratio")
