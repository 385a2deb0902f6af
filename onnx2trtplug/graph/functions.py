"""Puts the bodies of model-local functions in place of their calls, so that rules see one graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

import onnx

from ..errors import InputError
from .model import normal_domain

KeepFunction = Callable[[str, str], bool]
Key = tuple[str, str, str]

NODE_LIMIT = 5_000_000
DEPTH_LIMIT = 100


def inline(proto: onnx.ModelProto, keep: KeepFunction) -> onnx.ModelProto:
    import onnx.inliner

    _refuse_endless(proto)
    kept = [(function.domain, function.name) for function in proto.functions if keep(function.domain, function.name)]
    try:
        if not kept:
            return onnx.inliner.inline_local_functions(proto, convert_version=True)
        return onnx.inliner.inline_selected_functions(proto, kept, exclude=True)
    except (RuntimeError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InputError(f"its functions cannot be inlined: {error}. Export it without functions.") from error


def _refuse_endless(proto: onnx.ModelProto) -> None:
    """A few functions that each call the next twice stand for more nodes than memory holds."""
    main = ("", "", "the graph")
    calls = {(normal_domain(f.domain), f.name, f.overload): list(_calls(f.node)) for f in proto.functions}
    calls[main] = list(_calls(proto.graph.node))
    nodes: dict[Key, int] = {}
    depths: dict[Key, int] = {}
    try:
        for key in TopologicalSorter(calls).static_order():
            nodes[key] = min(sum(nodes[called] for called in calls.get(key, ())) or 1, NODE_LIMIT + 1)
            depths[key] = max((depths[called] + 1 for called in calls.get(key, ())), default=0)
    except CycleError as error:
        raise InputError(
            f"its function {error.args[1][0][1]} calls itself, which ONNX forbids. Export it again."
        ) from error
    if nodes[main] > NODE_LIMIT or depths[main] > DEPTH_LIMIT:
        raise InputError(
            f"its functions pass the limit of {NODE_LIMIT:,} nodes once inlined, or of {DEPTH_LIMIT} calls inside "
            "one another. Export a smaller part of it."
        )


def _calls(nodes: Iterable[onnx.NodeProto]) -> Iterator[Key]:
    for node in nodes:
        yield normal_domain(node.domain), node.op_type, node.overload
        for attribute in node.attribute:
            yield from _calls(attribute.g.node)
