"""Chooses the upper bound of the sizes that a model computes from data, such as the length of synthesised speech.

TensorRT-RTX reserves memory for a tensor at its largest size, unless that is gigabytes: it then allocates the tensor as
the engine runs. So with a very high bound an engine reserves little. But the builder fails if a bound makes the volume
of any tensor overflow. Rules therefore write a bound that is safe, and higher ones are tried first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from ..graph import Model, Node
from ..graph.operators import op_of, reach
from ..tensors.dtypes import int64

_SAFE = 2**24
_HIGHER = (2**40, 2**34, 2**26)
"""At the first two, no tensor is small enough to be reserved. The last is about the highest that VITS builds with."""


def with_higher_bounds(model: Model, with_workspace: Collection[Node]) -> Iterator[int]:
    """Put each higher bound into the model in turn, and yield it. If none is chosen, the model ends as it was.

    A bound stays if a layer `with_workspace` follows it, since a workspace is always reserved.
    """
    limits = {node: node.inputs[1] for node in model.graph.nodes if _is_a_bound(node)}
    following = reach([node.output for node in limits], lambda t: [out for n in t.readers for out in n.outputs])
    if not limits or any(tensor.producer in with_workspace for tensor in following):
        return
    for bound in _HIGHER:
        higher = model.graph.constant("size_bound", np.array(bound, int64))
        for node in limits:
            node.set_input(1, higher)
        yield bound
    for node, safe in limits.items():
        assert safe is not None
        node.set_input(1, safe)


def _is_a_bound(node: Node) -> bool:
    if op_of(node) != "Min" or node.origin is None or len(node.inputs) != 2 or (limit := node.inputs[1]) is None:
        return False
    return limit.constant and limit.dtype == int64 and limit.shape == () and limit.value == _SAFE
