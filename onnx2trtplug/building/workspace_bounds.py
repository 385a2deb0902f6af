"""Bounds the computed sizes that a plugin's workspace grows with, since the builder reserves it at its largest.

A size that follows from integers alone has no bound, and the builder forgets a bound at the output of a plugin, such
as the scatter in `bincount`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from ..control_flow.new_nodes import NewNodes
from ..graph import Model, Node, Tensor
from ..graph.infer import Inference
from ..profiles.requests import Ranges
from ..tensors.sizes import substitute, symbols

_FAULT = "Skip format combination, exceeding workspace limit"
_MOST_ELEMENTS = 2**24
_LEAST_BOUND = 1024
_NO_BOUND = 2**63 - 1


def bound_refused_workspaces(
    model: Model, with_workspace: Collection[Node], profiles: Sequence[Ranges], warnings: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Bound the inputs of a layer that the builder's `warnings` name, and yield that warning with one to show instead.

    The builder stops at the first such layer, so the caller builds again after each. That may add to `warnings`.
    """
    largest = {name: max(ranges[name].max for ranges in profiles) for name in (profiles[0] if profiles else ())}
    waiting = {f"{node.name}: {_FAULT}": node for node in with_workspace}
    while (fault := next((text for text in warnings if text in waiting), None)) is not None:
        node, limits = waiting.pop(fault), []
        for tensor in dict.fromkeys(filter(None, node.inputs)):
            if bounds := _choose_bounds(tensor, largest):
                node.replace_input(tensor, _bounded(model, tensor, bounds, node))
                limits += [f"{bound:,} along axis {axis} of {tensor.name}" for axis, bound in bounds.items()]
        if limits:
            yield fault, f"{node.name} takes a computed size of up to {', '.join(limits)}. A larger one is an error."


def _choose_bounds(tensor: Tensor, largest: Mapping[str, int]) -> dict[int, int]:
    """Return one bound for all the computed axes, chosen so that the whole tensor has about `_MOST_ELEMENTS`."""
    sizes = [substitute(size, largest) for size in tensor.shape or ()]
    computed = [axis for axis, size in enumerate(sizes) if symbols(size)]
    left = _MOST_ELEMENTS / max(1, math.prod(size for size in sizes if isinstance(size, int)))
    return {axis: max(_LEAST_BOUND, int(left ** (1 / len(computed)))) for axis in computed}


def _bounded(model: Model, tensor: Tensor, bounds: Mapping[int, int], reader: Node) -> Tensor:
    """The Slice gives the bounds. The Reshape is there to fail if that would cut anything off."""
    assert reader.graph is not None
    new = NewNodes(reader.graph, Inference(model), tensor.name)
    ends = [bounds.get(axis, _NO_BOUND) for axis in range(tensor.spec.rank)]
    whole = new.add("Reshape", tensor, new.add("Min", new.add("Shape", tensor), ends))
    return new.add("Slice", whole, [0] * len(bounds), list(bounds.values()), list(bounds))
