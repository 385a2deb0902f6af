"""Runs a graph on the CPU and shows every tensor's value, while holding only a few of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import Unsupported
from .evaluate import evaluate
from .model import Graph, Node, Tensor

OnFailure = Callable[[Node, Unsupported], None]

_NODES_AT_ONCE = 32


def observe(
    graph: Graph, feeds: Mapping[Tensor, Any], on_failure: OnFailure | None = None, skip: Container[Node] = ()
) -> Iterator[tuple[Tensor, Any]]:
    """The graph's feeds and computed tensors in order, with their values, and those of the first run of each body.

    A node that cannot be run raises Unsupported; or it is passed to `on_failure`, and what depends on it is left out,
    as is what depends on the nodes in `skip`.
    """
    values = dict(feeds)
    yield from [(tensor, value) for tensor, value in feeds.items() if tensor.graph is graph]
    nodes = [node for node in graph.sorted_nodes() if node.op != "Constant" or node.output.data is None]
    nodes = [node for node in nodes if node not in skip]
    last_read = {tensor: index for index, node in enumerate(nodes) for tensor in node.needs()}
    for start in range(0, len(nodes), _NODES_AT_ONCE):
        run = nodes[start : start + _NODES_AT_ONCE]
        for tensor, value in _run(graph, run, values, on_failure):
            values[tensor] = value
            yield tensor, value
        for node in run:
            if node.bodies and _is_ready(node, values):
                yield from _observe_body(node, values, on_failure)
        values = {t: value for t, value in values.items() if last_read.get(t, -1) >= start + _NODES_AT_ONCE}


def magnitude(values: np.ndarray) -> float:
    """The largest absolute value that is finite."""
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return largest if math.isfinite(largest) else magnitude(values[np.isfinite(values)])


def _run(
    graph: Graph, nodes: Sequence[Node], values: dict[Tensor, Any], on_failure: OnFailure | None
) -> Iterator[tuple[Tensor, Any]]:
    known = dict(values)
    ready = []
    for node in nodes:
        if _is_ready(node, known):
            ready.append(node)
            known.update(dict.fromkeys(filter(None, node.outputs)))
    made = [tensor for node in ready for tensor in node.outputs if tensor]
    try:
        yield from zip(made, evaluate(graph.model, ready, values, made), strict=True)
    except Unsupported as error:
        if on_failure is None:
            raise
        if len(ready) == 1:
            on_failure(ready[0], error)
            return
        for node in ready:
            yield from _run(graph, [node], values, on_failure)


def _is_ready(node: Node, values: Mapping[Tensor, Any]) -> bool:
    return all(tensor in values or tensor.data is not None for tensor in node.needs())


def _observe_body(node: Node, values: dict[Tensor, Any], on_failure: OnFailure | None) -> Iterator[tuple[Tensor, Any]]:
    assert node.graph is not None
    given = list(filter(None, node.inputs))
    arrays = dict(zip(given, evaluate(node.graph.model, [], values, given), strict=True))
    inputs: list[Any] = [arrays[tensor] if tensor else None for tensor in node.inputs]
    if node.op == "If":
        yield from observe(node.bodies["then_branch" if inputs[0] else "else_branch"], values, on_failure)
    elif node.op == "Loop" and all(setting is None or setting for setting in inputs[:2]):
        body = node.bodies["body"]
        first = zip(body.inputs, [np.array(0, np.int64), np.array(True), *inputs[2:]], strict=True)
        yield from observe(body, values | dict(first), on_failure)
