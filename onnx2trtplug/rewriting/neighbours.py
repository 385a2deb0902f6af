"""Finds the further roots of a pattern that has several, without trying every node of the graph."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from ..graph import Graph, Node, Tensor
from ..graph.model import by_level
from ..language.patterns import Name, Operator, bound_names, first_operators, walk

NEAREST = 64
"""How many nodes are tried for a root that shares no computed tensor with the rest of its pattern."""


class Neighbours:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cached_property
    def _by_op(self) -> dict[str, list[Node]]:
        index: dict[str, list[Node]] = {}
        for node in self.graph.sorted_nodes():
            index.setdefault(node.op, []).append(node)
        return index

    def candidates(self, root: Name, values: Mapping[str, Any], matched: Sequence[Node]) -> Iterator[Node]:
        names, root_ops, all_ops, depth = _outline(root)
        taken = set(matched)
        shared = [t for name in names if isinstance(t := values.get(name), Tensor) and not t.from_shapes]
        found: dict[Node, None] = {}
        if shared:
            layer: list[Tensor] = [min(shared, key=lambda tensor: len(tensor.readers))]
            for _ in range(depth):
                readers = [n for t in layer for n in t.readers if n.op in all_ops and n not in found]
                found.update(dict.fromkeys(readers))
                layer = [tensor for node in readers for tensor in node.outputs if tensor]
        else:
            for op in root_ops:
                nodes = self._by_op.get(op, [])
                middle = bisect(nodes, matched[0].level, key=by_level)
                found.update(dict.fromkeys(nodes[max(middle - NEAREST // 2, 0) : middle + NEAREST // 2]))
        usable = [node for node in found if node.op in root_ops and node.graph is self.graph and node not in taken]
        return iter(sorted(usable, key=lambda node: abs(node.level - matched[0].level)))


@lru_cache(1024)
def _outline(root: Name) -> tuple[list[str], list[str], set[str], int]:
    operators = [pattern.op for pattern in walk(root) if isinstance(pattern, Operator)]
    root_ops = sorted({operator.op for operator in first_operators(root)})
    return sorted(bound_names(root)), root_ops, {*operators, "Identity", "Cast"}, 2 * len(operators) + 2
