"""Completes the requested ranges with defaults that suit the model, and turns them into optimisation profiles."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..errors import InputError
from ..graph import Model, Node, Tensor
from ..sizes import Dim, Size, fold, is_static, substitute
from .messages import Bounds, Port
from .shapes import Range, Request, Requests, dynamic_dimensions, element_names, fed_inputs

BATCH = Range(1, 8, 32)
IMAGE_SIDE = Range(64, 256, 1024)
LENGTH = Range(1, 128, 512)

Ranges = dict[str, Range]

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def complete_ranges(model: Model, requests: Sequence[Requests], ports: Sequence[Port]) -> list[Ranges]:
    """For each profile, a range for every dynamic dimension and for every element of an input that holds a shape."""
    defaults = default_ranges(model)
    for tensor in _shape_holders(model, ports):
        defaults |= dict.fromkeys(element_names(tensor), LENGTH)
    if stray := {name for profile in requests for name in profile} - defaults.keys():
        raise InputError(f"{min(stray)} is static, and its input holds no shape. Drop it from the shape options.")
    profiles = []
    for requested in requests:
        ranges = {name: _complete(requested.get(name, Request()), default) for name, default in defaults.items()}
        profiles.append(ranges | {n: r for n in ranges if n not in requested and (r := _from_formula(n, ranges))})
    return profiles if defaults else []


def input_bounds(model: Model, ranges: Ranges, ports: Sequence[Port]) -> dict[str, Bounds]:
    sizes = {tensor.name: tensor.shape or () for tensor in fed_inputs(model) if not is_static(*tensor.shape or ())}
    sizes |= {tensor.name: tuple(map(Size.named, element_names(tensor))) for tensor in _shape_holders(model, ports)}

    def bound(shape: Sequence[Dim], which: int) -> tuple[int, ...]:
        return tuple(size if isinstance(size, int) else ranges[str(size)][which] for size in shape)

    return {name: (bound(shape, 0), bound(shape, 1), bound(shape, 2)) for name, shape in sizes.items()}


def default_ranges(model: Model) -> Ranges:
    """By the dimension's place in its input, narrowed to the sizes that the graph's own shapes allow."""
    nodes = model.graph.sorted_nodes()
    required = {str(size): value for node in nodes for size, value in _equalities(node) if isinstance(size, Size)}
    inner = {size for node in nodes for t in node.outputs if t for size in t.shape or () if isinstance(size, Size)}
    ceilings = _table_lengths(inner)
    ranges = {}
    for name, (tensor, axis) in dynamic_dimensions(model).items():
        if isinstance(size := required.get(name), int):
            ranges[name] = Range(size, size, size)
            continue
        usual = _by_place(name, tensor, axis)
        largest = min(usual.max, ceilings.get(name, usual.max))
        smallest = min(_smallest_that_leaves_something(name, usual, inner), largest)
        ranges[name] = Range(smallest, min(max(usual.opt, smallest), largest), largest)
    return ranges


def _by_place(name: str, tensor: Tensor, axis: int) -> Range:
    words = name.lower() if not name.endswith("]") else ""
    if "seq" in words or "length" in words:
        return LENGTH
    if axis == 0 or "batch" in words:
        return BATCH
    rank = len(tensor.shape or ())
    # The sides of a volume are many voxels sooner than those of an image.
    return LENGTH if rank < 4 else IMAGE_SIDE if rank == 4 else Range(16, 64, 128)


def _equalities(node: Node) -> Iterator[tuple[Dim, Dim]]:
    """Pairs of an input's size and the size that the node's weights give it."""
    shapes = [tensor.shape for tensor in node.inputs[:2] if tensor and tensor.shape]
    if node.domain or len(shapes) < 2 or min(map(len, shapes)) < 2:
        return
    data, weights = shapes
    if node.op == "Conv":
        yield data[1], weights[1] * node.attributes.get("group", 1)
    elif node.op == "MatMul":
        yield data[-1], weights[-2]
    elif node.op == "Gemm":
        yield data[0 if node.attributes.get("transA") else 1], weights[1 if node.attributes.get("transB") else 0]


def _table_lengths(sizes: set[Size]) -> dict[str, int]:
    """`table[:n]` has the size min(n, rows). A model that slices its positions so works only up to that many rows."""
    lengths: dict[str, int] = {}

    def visit(operation: str, left: Any, right: Any) -> None:
        for name, rows in ((left, right), (right, left)):
            if operation == "min" and isinstance(name, str) and isinstance(rows, int) and rows >= LENGTH.opt // 4:
                lengths[name] = min(rows, lengths.get(name, rows))

    for size in sizes:
        fold(size, lambda number: number, lambda name: name, visit)  # type: ignore[misc]
    return lengths


def _smallest_that_leaves_something(name: str, usual: Range, sizes: set[Size]) -> int:
    """Convolutions and pools without padding shrink a small input to nothing."""
    smallest = usual.min
    with suppress(ZeroDivisionError):
        for size in sizes:
            while smallest < usual.max and isinstance(left := substitute(size, {name: smallest}), int) and left < 1:
                smallest *= 2
    return smallest if smallest < usual.max else usual.min


def _complete(request: Request, default: Range) -> Range:
    given = [size for size in request if size is not None]
    low = min([default.min, *given]) if request.min is None else request.min
    high = max([default.max, *given]) if request.max is None else request.max
    return Range(low, min(max(default.opt, low), high) if request.opt is None else request.opt, high)


def _from_formula(name: str, ranges: Ranges) -> Range | None:
    """Exporters name a dimension that follows from others by its formula, such as `2*batch` or `past + 1`."""

    def value(node: ast.expr, sizes: Mapping[str, int]) -> int:
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](value(node.left, sizes), value(node.right, sizes))
        return node.value if isinstance(node, ast.Constant) and type(node.value) is int else sizes[ast.unparse(node)]

    with suppress(SyntaxError, ValueError, KeyError, ZeroDivisionError, RecursionError):
        formula = ast.parse(name, mode="eval").body
        if isinstance(formula, ast.BinOp):
            sizes = [value(formula, {other: known[which] for other, known in ranges.items()}) for which in range(3)]
            return Range(*sorted(max(size, 0) for size in sizes))
    return None


def _shape_holders(model: Model, ports: Sequence[Port]) -> list[Tensor]:
    names = {port.name for port in ports if port.holds_shape}
    return [tensor for tensor in fed_inputs(model) if tensor.name in names]
