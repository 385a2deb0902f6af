"""Gives two models the same random numbers, so that a model which draws noise can be compared end to end."""

from __future__ import annotations

import numpy as np

from ..control_flow.new_nodes import NewNodes
from ..graph import Model, Node
from ..graph.infer import Inference
from ..graph.operators import op_of

_DISTRIBUTIONS = {
    "RandomNormal": ("normal", {"mean": 0.0, "scale": 1.0}),
    "RandomUniform": ("uniform", {"low": 0.0, "high": 1.0}),
}
"""For each operator, NumPy's name for its distribution, and its attributes with their defaults."""
_PERIOD = 65_537
"""The numbers repeat after this many elements. It is a prime, so that they do not repeat along an axis."""
_FIRST_OPSET_WITH_RANGE = 11


def fix_draws(original: Model, converted: Model) -> None:
    """Replace each node that draws noise in both models with seeded numbers of the shape that the node would give."""
    if min(original.opset, converted.opset) < _FIRST_OPSET_WITH_RANGE:
        return
    counterparts = _drawing_nodes(converted)
    for seed, (name, node) in enumerate(_drawing_nodes(original).items()):
        if name in counterparts:
            _fix(original, node, seed)
            _fix(converted, counterparts[name], seed)


def _drawing_nodes(model: Model) -> dict[str, Node]:
    drawing = (node for node in model.nodes() if op_of(node).removesuffix("Like") in _DISTRIBUTIONS)
    return {node.name or node.output.name: node for node in drawing if node.output.dtype is not None}


def _fix(model: Model, node: Node, seed: int) -> None:
    graph, output = node.graph, node.output
    assert graph is not None
    distribution, defaults = _DISTRIBUTIONS[node.op.removesuffix("Like")]
    parameters = [node.attributes.get(name, default) for name, default in defaults.items()]
    numbers = getattr(np.random.default_rng(seed), distribution)(*parameters, _PERIOD).astype(output.dtype)
    new = NewNodes(graph, Inference(model), output.name)
    shape = new.add("Shape", node.inputs[0]) if node.inputs else new.tensor(list(node.attributes["shape"]))
    positions = new.add("Range", 0, new.add("ReduceProd", shape, keepdims=0), 1)
    noise = new.add("Reshape", new.add("Gather", numbers, new.add("Mod", positions, _PERIOD)), shape)
    graph.add(Node("Identity", [noise], [output], name=node.name))
    graph.remove(node)
