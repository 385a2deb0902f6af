"""Says what to do about nodes that TensorRT refused. An option is offered only after it was tried on the model."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..control_flow import simplify_control_flow
from ..control_flow.inlining import outputs_of_two_ranks
from ..control_flow.sequences import MAKERS, READERS
from ..errors import Error, InputError
from ..graph import Model, Node, Tensor
from ..graph.operators import op_of
from ..language import Rule, load_rules, read_rules
from ..options import Options
from ..profiles.defaults import dimension_ranges, ranges_text
from ..profiles.dry_run import dimensions_behind
from ..profiles.requests import Range, Ranges, Requests, apply_shape_options
from ..rewriting import Rewrite, rewrite_graph
from .loading import Definitions

_MOST_DIMENSIONS_TRIED = 3
_CONTROL_FLOW = frozenset({"If", *MAKERS, *READERS})
_SAVED_FOR_ONE_CPU = (
    "ONNX Runtime's optimiser laid this out for one CPU, which the file does not name. Convert the original model, "
    "or save it with graph_optimization_level = ORT_ENABLE_EXTENDED."
)
Key = tuple[str, str]


class Adviser:
    def __init__(self, path: Path, definitions: Definitions, profiles: Sequence[Requests], backend: str) -> None:
        self._path, self._definitions, self._profiles, self._backend = path, definitions, profiles, backend
        self._options = definitions.options
        self._rewrites: dict[tuple[str, ...], tuple[Model, Rewrite] | None] = {}
        self._left: dict[str, set[str | Key] | None] = {}

    def advise(self, nodes: Sequence[Node]) -> list[str]:
        first = nodes[0]
        if first.origin is not None:
            return [f"The rule {first.origin.rule} made it. --skip-rule {first.origin.rule} keeps what it replaced."]
        if first.domain == "com.microsoft.nchwc":
            return [_SAVED_FOR_ONE_CPU]
        if op_of(first) in _CONTROL_FLOW:
            return self._for_control_flow(first)
        covering = [rule for rule in self._all_rules if _covers(rule, first)]
        off = tuple(rule.name for rule in covering if not rule.is_on_by_default)
        for named in dict.fromkeys([(), off] if covering else []):
            if advice := self._for_rules(nodes, named):
                return [advice]
        return [*self._why_left_alone(first, covering), self._for_own_rule(first)]

    @cached_property
    def _all_rules(self) -> list[Rule]:
        return list(read_rules(self._options.rules, self._definitions.registry).values())

    def _for_rules(self, nodes: Sequence[Node], named: tuple[str, ...]) -> str | None:
        if (rewritten := self._rewrite(named)) is None:
            return None
        model, record = rewritten
        replacing = {_key(node): each for each in record.replaced for node in each.removed}
        steps = [replacing[key] for node in nodes if (key := _key(node)) in replacing]
        count = len({*map(_key, nodes)} - {*map(_key, model.nodes())})
        by_node = {node: each for each in record.replaced for node in each.removed}
        for step in steps:  # A fallback may make nodes that need another.
            steps += [by_node[node] for node in step.added if node in by_node and by_node[node] is not step]
        rules = list(dict.fromkeys(step.rule for step in steps))
        skipped = [name for name in rules if name in self._options.skip_rule]
        is_used = {rule.name: rule.is_on for rule in self._definitions.rules}
        missing = [name for name in rules if name not in skipped and not is_used.get(name)]
        changes = [f"drop {_flags('--skip-rule', skipped)}"] * bool(skipped)
        changes += [f"add {_flags('--rule', missing)}"] * bool(missing)
        if not changes or not count:
            return None
        them = "it" if len(nodes) == 1 else "them" if count == len(nodes) else f"{count} of them"
        return f"{'A rule replaces' if len(rules) == 1 else 'Rules replace'} {them}: {' and '.join(changes)}."

    def _rewrite(self, named: tuple[str, ...]) -> tuple[Model, Rewrite] | None:
        """Rewrite the original model with every default rule, and with the `named` ones."""
        if named not in self._rewrites:
            options, registry = self._options, self._definitions.registry
            self._rewrites[named] = None
            with suppress(Error):
                on, parameters = [*options.rule, *named], options.rule_parameters()
                rules = load_rules(options.rules, registry, on=on, parameters=parameters, backend=self._backend)
                model = replace(self._definitions, rules=rules).load_model(self._path)
                apply_shape_options(model, options)
                simplifier = simplify_control_flow(model, options, self._profiles)
                record = rewrite_graph(model, rules, registry, False, after_fusing=simplifier.run)
                self._rewrites[named] = model, record
        return self._rewrites[named]

    def _why_left_alone(self, node: Node, covering: Sequence[Rule]) -> list[str]:
        for _, record in filter(None, self._rewrites.values()):
            for declined in record.declined:
                if declined.node == node.label:
                    return [f"The rule {declined.rule} left it alone, because {declined.reason.removesuffix('.')}."]
        suiting = [rule for rule in covering if rule.suits_types(node)]
        nearest = [rule for rule in suiting if any([o.op for o in v.operators] == [node.op] for v in rule.variants)]
        command = shlex.join(["onnx2trtplug", "explain", str(self._path), "--rule"])
        return [f"The rule {rule.name} does not match it: `{command} {rule.name}` says why." for rule in nearest[:1]]

    def _for_own_rule(self, node: Node) -> str:
        library = "" if op_of(node) else ", or load its plugin library with --plugin"
        if (original := self._originals.get(_key(node))) is None or original.bodies:
            return f"A rule of your own can replace it{library}."
        inputs = [tensor for tensor in original.inputs if tensor and tensor.data is None and not _is_stored(tensor)]
        words = [f"--from={tensor.name}" for tensor in inputs] + [f"--to={t.name}" for t in original.outputs if t]
        command = shlex.join(["onnx2trtplug", "rules", "new", str(self._path), *words])
        return f"Draft a rule for it with `{command}`{library}."

    @cached_property
    def _originals(self) -> dict[Key, Node]:
        return {_key(node): node for node in self._definitions.load_unedited(self._path).nodes()}

    def _for_control_flow(self, node: Node) -> list[str]:
        changes = [] if self._options.default_rules else ["drop --no-default-rules"]
        if changes and self._is_removed(node, None):
            return [f"It is removed if you {changes[0]}."]
        if len(self._profiles) > 1:
            changes.append("drop --profile")
        working = [ranges for ranges in self._narrower_ranges(node) if self._is_removed(node, ranges)]
        if working:
            others = [ranges for ranges in working[1:] if not _overlap(ranges, working[0])]
            options = " or ".join(f"--dim {shlex.quote(ranges_text(each))}" for each in [working[0], *others[:1]])
            return [f"It depends on the sizes of the inputs. To settle it, {' and '.join([*changes, 'use'])} {options}"]
        if op_of(node) == "If":
            return ["Change the model so that both branches give one shape, or so that it takes only one of them."]
        return [
            "A sequence is removed only if its length and positions are constants, or a counted loop appends to it."
        ]

    def _narrower_ranges(self, node: Node) -> Iterator[Ranges]:
        """Yield the first profile's ranges with one dimension narrowed, the widest first, and then with all fixed."""
        (ranges,) = dimension_ranges(node.output.graph.model, self._profiles[:1])
        behind = dimensions_behind(node)
        names = [name for name, sizes in ranges.items() if name in behind and sizes.min < sizes.max]
        for name in names[:_MOST_DIMENSIONS_TRIED]:
            low, usual, high = ranges[name]
            ends = [(low + 1, high), (usual, high), (low, usual), (usual, usual), (low, low)]
            for first, last in dict.fromkeys(ends):
                yield ranges | {name: Range(first, min(max(usual, first), last), last)}
        if len(names) > 1:
            yield ranges | {name: Range(*[ranges[name].opt] * 3) for name in names}

    def _is_removed(self, node: Node, ranges: Ranges | None) -> bool:
        """Whether no such node is left when the default rules are on, with `ranges` or else with the present ones."""
        dim = "" if ranges is None else ranges_text(ranges)
        if dim not in self._left:
            self._left[dim] = None
            options = replace(self._options, default_rules=True, verify=False)
            with suppress(Error):
                self._left[dim] = self._refused_control_flow(options, dim)
        return (left := self._left[dim]) is not None and left.isdisjoint([node.op, _key(node)])

    def _refused_control_flow(self, options: Options, dim: str) -> set[str | Key]:
        """Return the operators that are left. An If whose branches agree in rank counts only for itself."""
        model = self._definitions.load_model(self._path)
        profiles = apply_shape_options(model, replace(options, dim=(*options.dim, dim), profile=()) if dim else options)
        simplify_control_flow(model, options, profiles if dim else self._profiles).run()
        return {_key(node) if node.op == "If" and not outputs_of_two_ranks(node) else node.op for node in model.nodes()}


def _key(node: Node) -> Key:
    """What identifies a node in another copy of the model. A node that was replaced may have lost its outputs."""
    outputs = node.proto.output[:] if node.proto is not None else [tensor.name for tensor in node.outputs if tensor]
    return node.op, node.name or "".join(outputs[:1])


def _covers(rule: Rule, node: Node) -> bool:
    with suppress(InputError):  # a rule that is off may name a plugin that is not loaded
        operators = (
            [found for variant in rule.variants for found in variant.operators] if rule.may_mention(node.op) else []
        )
        return any((found.domain, found.op) == (node.domain, node.op) for found in operators)
    return False


def _is_stored(tensor: Tensor) -> bool:
    return op_of(tensor.producer) == "Constant"


def _overlap(first: Ranges, second: Ranges) -> bool:
    return all(sizes.min <= second[name].max and second[name].min <= sizes.max for name, sizes in first.items())


def _flags(option: str, names: Sequence[str]) -> str:
    return " ".join(f"{option} {name}" for name in names)
