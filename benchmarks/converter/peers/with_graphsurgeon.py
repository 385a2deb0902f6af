"""Replaces one spelling of LayerNorm with onnx-graphsurgeon: a walk from each Div, and one clean-up at the end."""

import sys
from collections.abc import Iterator
from typing import Any

import onnx
import onnx_graphsurgeon as gs


def _maker(tensor: Any, op: str) -> Any:
    return tensor.inputs[0] if tensor.inputs and tensor.inputs[0].op == op else None


def _only_reader(node: Any, op: str) -> Any:
    readers = node.outputs[0].outputs
    return readers[0] if len(readers) == 1 and readers[0].op == op else None


def _scalar(tensor: Any) -> float:
    return float((tensor if isinstance(tensor, gs.Constant) else tensor.inputs[0].attrs["value"]).values)


def layernorms(graph: Any) -> Iterator[tuple[list[Any], Any, float]]:
    """The inputs, the output and the epsilon of each."""
    for div in [node for node in graph.nodes if node.op == "Div"]:
        sub, root = _maker(div.inputs[0], "Sub"), _maker(div.inputs[1], "Sqrt")
        add = root and _maker(root.inputs[0], "Add")
        variance = add and _maker(add.inputs[0], "ReduceMean")
        square = variance and _maker(variance.inputs[0], "Pow")
        scale = square and sub and _maker(sub.inputs[1], "ReduceMean") and _only_reader(div, "Mul")
        shift = scale and _only_reader(scale, "Add")
        if shift and square.inputs[0] is sub.outputs[0] and _scalar(square.inputs[1]) == 2:
            yield [sub.inputs[0], scale.inputs[1], shift.inputs[1]], shift.outputs[0], _scalar(add.inputs[1])


def replace(graph: Any, inputs: list[Any], output: Any, epsilon: float) -> None:
    output.inputs.clear()
    graph.nodes.append(gs.Node("LayerNorm", attrs={"epsilon": epsilon}, inputs=inputs, outputs=[output]))


if __name__ == "__main__":
    model = gs.import_onnx(onnx.load(sys.argv[1]))
    for found in list(layernorms(model)):
        replace(model, *found)
    onnx.save(gs.export_onnx(model.cleanup().toposort()), sys.argv[2])
