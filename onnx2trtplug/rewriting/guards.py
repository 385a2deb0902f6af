"""Takes nodes out of an If that only guards against empty tensors.

TensorRT cannot build a layer whose size depends on data inside an If. Exported code often has one there all the same,
as in `if boxes.numel() == 0: return nothing` or `if not mask.any(): return nothing`. Where the guarded branch gives
that same result in that case, the If has no effect, and the branch takes its place.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..control_flow.inlining import inline_branch
from ..errors import Unsupported
from ..graph import Graph, Model, Node, Tensor
from ..graph.data_sizes import has_data_dependent_size, merge_repeated
from ..graph.evaluate import RunFailed, evaluate
from ..graph.folding import elements
from ..graph.infer import Inference
from ..graph.operators import op_of
from ..samples.random_arrays import random_array
from ..tensors.sizes import Dim, is_nonnegative, substitute, symbols

Count = Dim | Tensor
"""A size, or a mask that stands for the number of its true elements."""

_USUAL_SIZE = 3
_MIRRORED = {"Equal": "Equal", "Greater": "Less", "Less": "Greater"}
_MIRRORED |= {"GreaterOrEqual": "LessOrEqual", "LessOrEqual": "GreaterOrEqual"}
_HOLDS_IF_EMPTY = {
    ("Equal", 0): True,
    ("Less", 1): True,
    ("LessOrEqual", 0): True,
    ("Greater", 0): False,
    ("GreaterOrEqual", 1): False,
}
"""The comparisons of a size with a number that tell whether the size is 0."""


def simplify_data_sizes(model: Model, inference: Inference) -> None:
    """Merge repeated NonZero nodes and remove guards. The model's types must be known, and are kept up to date."""
    while merge_repeated(model) or _remove_guards(model):
        inference.graph(model.graph)


def _remove_guards(model: Model) -> bool:
    """Remove each such If that holds a size that depends on data. Return whether there was any."""
    removed = False
    for node in reversed([node for graph in model.graph.walk() for node in graph.nodes if op_of(node) == "If"]):
        if node.graph is None or node.inputs[0] is None or (test := _emptiness_test(node.inputs[0])) is None:
            continue
        size, holds_if_empty = test
        shortcut, guarded = node.bodies["then_branch"], node.bodies["else_branch"]
        if not holds_if_empty:
            shortcut, guarded = guarded, shortcut
        if any(map(has_data_dependent_size, guarded.nodes)) and _agree_when_empty(node, size, shortcut, guarded):
            inline_branch(node, guarded)
            removed = True
    return removed


def _emptiness_test(condition: Tensor) -> tuple[Count, bool] | None:
    """If `condition` only tells whether a size is 0, return that size, and what the condition is when it is 0."""
    node = condition.producer
    if node is None or (source := node.inputs[0] if node.inputs else None) is None:
        return None
    op = op_of(node)
    if op == "Cast" and source.dtype != np.bool_:
        size = _size_in(source)
        return None if size is None else (size, False)
    if op in ("Cast", "Identity", "Squeeze", "Unsqueeze", "Reshape", "Not"):
        test = _emptiness_test(source)
        return test and (test[0], test[1] != (op == "Not"))
    if op in _MIRRORED and len(node.inputs) == 2:
        left, right = map(_size_in, node.inputs)
        if isinstance(left, int):
            op, left, right = _MIRRORED[op], right, left
        if left is not None and isinstance(right, int) and (op, right) in _HOLDS_IF_EMPTY:
            return left, _HOLDS_IF_EMPTY[op, right]
    return None


def _size_in(tensor: Tensor | None) -> Count | None:
    if tensor is not None and (mask := _mask_counted_by(tensor)) is not None:
        return mask
    try:
        size = None if tensor is None else elements(tensor).item()
    except (Unsupported, ValueError):
        return None
    return size if size is not None and is_nonnegative(size) else None


def _mask_counted_by(tensor: Tensor) -> Tensor | None:
    """Return the mask, if `tensor` is one number that is 0 only where the mask has no true element."""
    if op_of(tensor.producer) not in ("ReduceSum", "ReduceMax") or tensor.shape is None or tensor.spec.size != 1:
        return None
    numbers = tensor.producer.inputs[0] if tensor.producer else None
    mask = numbers.producer.inputs[0] if numbers and numbers.producer and op_of(numbers.producer) == "Cast" else None
    return mask if mask is not None and mask.dtype == np.bool_ else None


def _agree_when_empty(node: Node, count: Count, shortcut: Graph, guarded: Graph) -> bool:
    """Run both branches with `count` made 0 in each way that it can be, and compare their results."""
    mask, size = (count, 0) if isinstance(count, Tensor) else (None, count)
    captured = [tensor for tensor in dict.fromkeys(node.needs()) if not tensor.constant]
    if mask is not None and mask not in captured:
        return False
    sizes = [each for tensor in captured for each in (*(tensor.shape or ()), *_known_elements(tensor))]
    usual = dict.fromkeys(sorted(symbols(size).union(*map(symbols, sizes))), _USUAL_SIZE)
    choices = dict.fromkeys([symbols(size), *(frozenset([name]) for name in sorted(symbols(size)))])
    trials = [usual | dict.fromkeys(names, 0) for names in choices]
    trials = [trial for trial in trials if substitute(size, trial) == 0]

    def agree(trial: dict[str, int]) -> bool:
        feeds = {tensor: _sample(tensor, trial) for tensor in captured}
        if mask is not None:
            feeds[mask] = np.zeros_like(feeds[mask])
        results = [evaluate(body.model, body.sorted_nodes(), feeds, body.outputs) for body in (shortcut, guarded)]
        return all(map(np.array_equal, *results))

    def agree_if_possible(trial: dict[str, int]) -> bool:
        try:
            return agree(trial)
        except RunFailed:
            # Sizes that are always equal, such as those of boxes and their scores, may have different symbols.
            return agree(dict.fromkeys(trial, 0))

    try:
        return bool(trials) and all(map(agree_if_possible, trials))
    except Unsupported:
        return False


def _known_elements(tensor: Tensor) -> list[Any]:
    values = [] if tensor.elements is None else tensor.elements.reshape(-1).tolist()
    return [] if None in values else values


def _sample(tensor: Tensor, sizes: Mapping[str, int]) -> np.ndarray:
    shape: Any = [substitute(size, sizes) for size in tensor.spec.shape]
    if min(shape, default=0) < 0:
        raise Unsupported(f"{tensor.name} cannot have the shape {shape}")
    if values := _known_elements(tensor):
        return np.array([substitute(value, sizes) for value in values], tensor.dtype).reshape(shape)
    return random_array(np.random.default_rng(0), tensor.spec.dtype, shape, 3.0, 2)
