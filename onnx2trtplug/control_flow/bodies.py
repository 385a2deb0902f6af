"""Rewrites a Loop or an If that passes sequences in or out, so that it passes only tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import numpy as np

from ..errors import Unsupported
from ..graph import Node, Tensor
from ..graph.operators import op_of
from ..tensors.sizes import symbols
from .intervals import decide
from .new_nodes import Copies, NewNodes, whole_number
from .sequences import is_sequence, source_of, tensors_in

LARGEST_UNROLLED = 4096
"""The most nodes that a loop is unrolled into."""


def unroll(node: Node, new: NewNodes) -> list[Tensor]:
    """Copy the body once for each iteration. Their number must be a constant."""
    body, count = node.bodies["body"], whole_number(_trip_count(node))
    if not 0 < count * max(sum(len(graph.nodes) for graph in body.walk()), 1) <= LARGEST_UNROLLED:
        raise Unsupported(f"it has {count:,} iterations")
    state = [*filter(None, node.inputs[2:])]
    copies: Copies = {}
    steps = []
    for step in range(count):
        copies.update(zip(body.inputs, [new.tensor(step), new.tensor(np.array(True)), *state], strict=True))
        results = new.copy(body, copies)[1:]
        state = results[: len(state)]
        steps.append(results[len(state) :])
    return [*state, *map(new.stack, zip(*steps, strict=True))]


def grows(loop: Node) -> bool:
    """Return whether the Loop joins something to a tensor that it carries, as `y = torch.cat([y, row])` does."""
    body = loop.bodies["body"]
    joins = [
        (carried, source_of(result).producer)
        for carried, result in zip(body.inputs[2:], body.outputs[1:], strict=False)
    ]
    return any(
        node and op_of(node) == "Concat" and carried in [source_of(part) for part in node.inputs if part]
        for carried, node in joins
    )


def stack_appended(node: Node, new: NewNodes) -> list[Tensor]:
    """Where the body only appends to a sequence, have the loop stack those tensors, and split the stack after it."""
    body, trip_count = node.bodies["body"], _trip_count(node)
    initial = [*filter(None, node.inputs[2:])]
    filled = {at: _appended(node, at) for at, tensor in enumerate(initial) if is_sequence(tensor)}
    if not filled:
        raise Unsupported("it fills no sequence")
    earlier = {at: tensors_in(initial[at], new) for at in filled}
    for at, appended in filled.items():
        if not _is_stacked(node.outputs[at]) and not _have_one_shape(node, [*earlier[at], *appended]):
            raise Unsupported("the tensors that it appends may differ in shape")

    kept = [at for at in range(len(body.outputs) - 1) if at not in filled]
    carried = [at for at in kept if at < len(initial)]
    outputs = {at: new.graph.tensor(f"{body.outputs[1 + at].name}_looped") for at in (*kept, *filled)}
    loop = Node("Loop", [trip_count, None, *(initial[at] for at in carried)], outputs.values(), {})
    loop.name = new.unique("Loop")
    inputs = [*body.inputs[:2], *(body.inputs[2 + at] for at in carried)]
    inner, copies = new.copy_as_body(loop, "body", body, inputs, {})
    results = [copies.get(tensor, tensor) for tensor in (body.outputs[0], *(body.outputs[1 + at] for at in kept))]
    inner.set_outputs(results + [inner.stack([copies.get(t, t) for t in appended]) for appended in filled.values()])
    # TensorRT gives the body no condition if the loop has none.
    for reader in list((going := inner.graph.inputs[1]).readers):
        for index in [index for index, tensor in enumerate(reader.inputs) if tensor is going]:
            reader.set_input(index, inner.tensor(np.array(True)))
    new.insert(loop)

    for at in filled:
        stack = new.merge_axes(outputs[at], 0)
        stack = new.add("Concat", new.stack(earlier[at]), stack, axis=0) if earlier[at] else stack
        outputs[at] = new.add("SplitToSequence", stack, axis=0, keepdims=0)
    return [outputs[at] for at in sorted(outputs)]


def unpack_results(node: Node, new: NewNodes) -> list[Tensor]:
    """Have an If give the tensors of a sequence one by one. Both branches must make sequences of one known length."""
    unpacked = Node("If", node.inputs, [], {}, name=new.unique("If"))
    lengths = []
    try:
        for key, body in node.bodies.items():
            inner, copies = new.copy_as_body(unpacked, key, body, [], {})
            results = [copies.get(tensor, tensor) for tensor in body.outputs]
            groups = [tensors_in(tensor, inner) if is_sequence(tensor) else [tensor] for tensor in results]
            inner.set_outputs([tensor for group in groups for tensor in group])
            lengths.append(list(map(len, groups)))
        if lengths[0] != lengths[1] or 0 in lengths[0]:
            raise Unsupported("its branches give sequences of different lengths")
        unpacked.outputs = [new.graph.tensor(f"{unpacked.name}_output") for _ in range(sum(lengths[0]))]
    finally:
        new.insert(unpacked)  # The copies are removed with it, if it is not used.
    outputs = filter(None, unpacked.outputs)
    return [
        new.add("SequenceConstruct", *islice(outputs, length)) if is_sequence(result) else next(outputs)
        for result, length in zip(body.outputs, lengths[0], strict=True)
    ]


def _trip_count(node: Node) -> Tensor:
    """TensorRT pads what a loop stacks to the limit on its iterations, so the loop must never stop before that."""
    body = node.bodies["body"]
    limit, condition = [*node.inputs, None, None][:2]
    goes_on = source_of(body.outputs[0]) is body.inputs[1] or decide(body.outputs[0], {})
    if limit is None or not goes_on or (condition is not None and not decide(condition, {})):
        raise Unsupported("it ends on a condition")
    return limit


def _appended(node: Node, at: int) -> list[Tensor]:
    """Return the tensors that one iteration appends to the carried sequence `at`, which nothing else may read."""
    body = node.bodies["body"]
    sequence, result = body.inputs[2 + at], body.outputs[1 + at]
    appended = []
    while sequence is not result:
        reader, *others = sequence.readers or [node]
        inputs = [*filter(None, reader.inputs)]
        is_append = op_of(reader) == "SequenceInsert" and len(inputs) == 2
        if others or sequence.is_output or reader.graph is not body or not (is_append or op_of(reader) == "Identity"):
            break
        appended += inputs[1:]
        sequence = reader.output
    if sequence is not result or result.readers or not appended:
        raise Unsupported("it does more with a sequence than append to it")
    return appended


def _is_stacked(sequence: Tensor | None) -> bool:
    """Tensors that are stacked must have one shape, or the original model would fail too."""
    return sequence is None or any(
        op_of(reader) == "ConcatFromSequence" and reader.attributes.get("new_axis") and reader.graph is sequence.graph
        for reader in sequence.readers
    )


def _have_one_shape(node: Node, tensors: Sequence[Tensor]) -> bool:
    """A size is the same in every iteration if its symbols come from outside the loop."""
    shapes = {tensor.spec.shape for tensor in tensors}
    outside = [*node.needs(), *node.output.graph.model.graph.inputs]
    known = {name for tensor in outside for size in tensor.shape or () for name in symbols(size)}
    return len(shapes) == 1 and all(symbols(size) <= known for size in shapes.pop())
