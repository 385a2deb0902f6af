"""Groups of standard operators, and walks along them, for the stages that choose types."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from .model import Node, Tensor
from .schemas import RANDOM

RESHAPING = frozenset("Identity Dropout Reshape Flatten Squeeze Unsqueeze Transpose DepthToSpace SpaceToDepth".split())
"""The output holds exactly the values of the first input."""
MOVING = RESHAPING | frozenset(
    """Expand Tile Slice Split Concat Pad Where Trilu Compress ReverseSequence Gather GatherElements GatherND
    Scatter ScatterElements ScatterND TopK""".split()
)
"""The output holds some of the values of the inputs."""
MULTIPLYING = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


def op_of(node: Node | None) -> str:
    """Return the name of a standard operator, and "" for a custom operator, a plugin or no node."""
    return "" if node is None or node.domain or node.plugin else node.op


def is_random(node: Node) -> bool:
    """Whether the node's results differ from run to run. Dropout's do only if its training mode may be on."""
    if op_of(node) == "Dropout":
        training = node.inputs[2] if len(node.inputs) > 2 else None
        return training is not None and (not training.constant or bool(training.value))
    return not node.plugin.deterministic if node.plugin else node.op in RANDOM


def fill_of(tensor: Tensor) -> float | None:
    """If a ConstantOfShape, or an Expand of one constant number, makes `tensor`, return the number that fills it."""
    node = tensor.producer
    if node is None or op_of(node) not in ("ConstantOfShape", "Expand"):
        return None
    if node.op == "ConstantOfShape":
        return node.attributes["value"].item() if "value" in node.attributes else 0
    source = node.inputs[0]
    is_number = source is not None and source.constant and source.shape is not None and source.spec.size == 1
    return source.value.item() if source is not None and is_number else None


def reach(start: Iterable[Tensor], step: Callable[[Tensor], Iterable[Tensor | None]]) -> dict[Tensor, None]:
    """Return `start`, and every tensor that repeating `step` leads to, nearest first."""
    found = dict.fromkeys(start)
    queue = list(found)
    for tensor in queue:
        for following in step(tensor):
            if following is not None and following not in found:
                found[following] = None
                queue.append(following)
    return found
