"""Goes through the graph once, in order, and removes settled Ifs and sequences.

It ends, because each change removes a node that reads a sequence, a sequence that a Loop or an If gives, or a level of
nesting. Unrolling stops at a limit for the whole model.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from ..errors import Unsupported
from ..graph import Graph, Model, Node, Tensor
from ..graph.data_sizes import has_data_dependent_size
from ..graph.infer import Inference
from ..graph.model import prune
from ..graph.operators import op_of, reach
from ..options import Options
from ..profiles.requests import Requests
from ..report import RuleResult
from .bodies import grows, stack_appended, unpack_results, unroll
from .checking import check_condition, check_results
from .inlining import branch_of, count_names, inline_branch, outputs_of_two_ranks
from .intervals import bounds_of, decide
from .new_nodes import NewNodes
from .sequences import READERS, edits_of, is_sequence, read_sequence
from .tensor_split import repair_split
from .windows import windowed_bounds

SETTLED_IF = "If replaced by the branch that it always takes"
READ = "sequence read without making it"
UNROLLED = "Loop over a sequence unrolled"
UNROLLED_FOR_SIZES = "Loop with changing sizes unrolled"
STACKED = "Loop that fills a sequence made to stack tensors"
UNPACKED = "If that gives a sequence made to give its tensors"
REPAIRED = "invalid export of torch.tensor_split read as PyTorch means it"

_MOST_NEW_NODES = 200_000
_MOST_EDITS_CHECKED = 20_000
"""Checking a read runs all the edits before it, which takes quadratic time if a sequence is read as it grows."""
Change = Callable[[Node, NewNodes], list[Tensor]]
"""Adds nodes, and returns the tensors that equal the node's outputs. Raises Unsupported if it does not apply."""


def simplify_control_flow(model: Model, options: Options, profiles: Sequence[Requests] = ({},)) -> Simplifier:
    """Do what comes before the rules. The model stays right for every size that one of `profiles` allows."""
    simplifier = Simplifier(model, options, profiles)
    simplifier.run(with_loops=False)
    return simplifier


class Simplifier:
    def __init__(self, model: Model, options: Options, profiles: Sequence[Requests]) -> None:
        self.results: dict[str, RuleResult] = {}
        """What was changed, by kind."""
        self._model, self._options, self._requests = model, options, profiles
        self._changes = self._new_nodes = self._edits_checked = 0

    def narrow(self, profiles: Sequence[Requests]) -> None:
        """Go on with ranges that lie within the earlier ones, such as those that defaults have completed."""
        earlier, self._requests = self._requests, profiles
        if profiles != earlier:
            self.run(with_loops=False)

    def run(self, with_loops: bool = True) -> bool:
        """Return whether anything changed. Loops wait until the rules that fuse have run, as those may replace them."""
        nodes = (node for graph in self._model.graph.walk() for node in graph.nodes)
        if not self._options.default_rules or not any(map(self._may_change, nodes)):
            return False
        self._with_loops, self._names = with_loops, count_names(self._model)
        self._profiles = [bounds_of(profile) for profile in self._requests]
        before = self._changes
        self._visit(self._model.graph)
        return self._changes > before

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self._model)

    def _may_change(self, node: Node) -> bool:
        """Spares the inference of a large model whose only If chooses by an input, as a merged decoder's does."""
        if op_of(node) == "If":
            return any(condition and condition not in condition.graph.inputs for condition in node.inputs)
        return op_of(node) in (*READERS, "Loop")

    def _visit(self, graph: Graph) -> None:
        """Types are inferred on the way, so each node is judged with what the earlier changes revealed."""
        pending = graph.sorted_nodes()[::-1]
        while pending:
            if (node := pending.pop()).graph is not None:
                pending += self._simplify(node)[::-1]

    def _simplify(self, node: Node) -> list[Node]:
        """Return the nodes that took its place, if any did."""
        op = op_of(node)
        if op == "If" and (condition := self._condition(node)) is not None:
            self._record(SETTLED_IF, node, partial(check_condition, node, condition, self._profiles))
            return inline_branch(node, branch_of(node, condition), self._names)
        if op == "SplitToSequence" and repair_split(node, self._inference):
            self._record(REPAIRED, node, lambda: "the original is not valid ONNX")
        self._inference.node(node)
        for bounds in self._profiles:
            bounds |= windowed_bounds(node, bounds)
        if op in READERS:
            return self._change(READ, node, read_sequence)
        passes_sequences = op == "Loop" and self._with_loops and any(map(is_sequence, node.needs()))
        if passes_sequences and (added := self._change(UNROLLED, node, unroll)):
            return added
        changes_sizes = op == "Loop" and self._has_changing_sizes(node)
        if changes_sizes and (added := self._change(UNROLLED_FOR_SIZES, node, unroll)):
            return added
        if not node.bodies:
            return []
        before = self._changes
        for body in node.bodies.values():
            self._visit(body)
        if self._changes > before:
            self._inference.node(node)
        if op == "If" and (unranked := outputs_of_two_ranks(node)):
            _forget_declared_shapes(unranked)
        if op == "If" and any(map(is_sequence, node.outputs)):
            return self._change(UNPACKED, node, unpack_results)
        return self._change(STACKED, node, stack_appended) if passes_sequences else []

    def _has_changing_sizes(self, loop: Node) -> bool:
        """TensorRT builds no Loop in which a size depends on data, or in which a carried tensor changes its shape."""
        body = loop.bodies["body"]
        if any(has_data_dependent_size(node) for graph in body.walk() for node in graph.nodes):
            return True
        return self._with_loops and grows(loop)

    def _condition(self, node: Node) -> bool | None:
        values = {decide(condition, bounds) for condition in filter(None, node.inputs) for bounds in self._profiles}
        return values.pop() if len(values) == 1 else None

    def _change(self, kind: str, node: Node, change: Change) -> list[Node]:
        graph = node.graph
        if graph is None or not any(node.outputs) or self._new_nodes > _MOST_NEW_NODES:
            return []
        new = NewNodes(graph, self._inference, node.name or node.output.name)
        try:
            results = change(node, new)
        except (Unsupported, IndexError, KeyError, ValueError, ZeroDivisionError):  # the others mean an invalid node
            new.remove_unread()
            return []
        self._record(kind, node, partial(self._check_results, node, results, new.nodes))
        for output, result in zip(list(node.outputs), results, strict=False):
            if output is not None:
                output.declared = output.declared if output.is_output else None
                new.insert(Node("Identity", [result], [output]))
        prune([node])
        new.remove_unread()
        self._new_nodes += len(new.nodes)
        return new.nodes

    def _check_results(self, node: Node, results: list[Tensor], added: list[Node]) -> str | None:
        if op_of(node) == "SequenceAt" and node.inputs[0] and (count := len(edits_of(node.inputs[0])[1])):
            self._edits_checked += count
            if self._edits_checked > _MOST_EDITS_CHECKED:
                return "its sequence is read too often for every read to be checked"
        return check_results(node, results, added, self._profiles)

    def _record(self, kind: str, node: Node, check: Callable[[], str | None]) -> None:
        result = self.results.setdefault(kind, RuleResult())
        result.matches += 1
        self._changes += 1
        if unchecked := check() if self._options.verify else "checks are off":
            result.unchecked.append(f"{node.label}: {unchecked}")
        else:
            result.checked += 1


def _forget_declared_shapes(tensors: list[Tensor]) -> None:
    """What the file says about these tensors, and those that follow from them, is true of one branch at most."""
    for tensor in reach(tensors, lambda read: [output for node in read.readers for output in node.outputs]):
        if not tensor.is_output and op_of(tensor.producer):
            tensor.declared = None
    for tensor in tensors:
        tensor.shape = None
