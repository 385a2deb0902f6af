"""Each match of one rule, and why the nearest misses missed."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ..control_flow import simplify_control_flow
from ..definitions import Definitions
from ..graph import Model, Node, Tensor, infer, load
from ..graph.infer import Inference
from ..graph.modules import module_calls
from ..language import Rule, Variant
from ..language.patterns import fewest_operators, first_operators
from ..language.syntax import ITEM
from ..language.values import describe
from ..options import Options
from ..plugin_api.registry import Registry
from ..profiles.requests import apply_shape_options
from ..report import describe_left
from ..rewriting import Declined, rewrite_graph
from ..rewriting.finding import Match, find
from ..rewriting.index import features
from ..rewriting.matcher import Miss
from ..rewriting.neighbours import Neighbours
from .listing import named_rules
from .modules import advice_on_modules


@dataclass(frozen=True)
class Step:
    """A node as it was when the rule matched."""

    op: str
    inputs: list[str]
    outputs: list[str]
    settings: dict[str, str]

    def __str__(self) -> str:
        arguments = [*self.inputs, *(f"{name}={value}" for name, value in self.settings.items())]
        return f"{', '.join(self.outputs)} = {self.op}({', '.join(arguments)})"


@dataclass(frozen=True)
class ExplainedMatch:
    node: str
    names: dict[str, str]
    before: list[Step]
    after: list[Step]
    left_because: str | None = None
    """Why the match is left to TensorRT unless the rule is named."""


@dataclass(frozen=True)
class NearMiss:
    node: str
    matched: int
    """How many nodes had matched by then."""
    place: str
    reason: str
    count: int
    """How many searches ended at this line after as many nodes."""


@dataclass
class Explanation:
    rule: str
    matches: list[ExplainedMatch] = field(default_factory=list)
    declined: list[Declined] = field(default_factory=list)
    misses: list[NearMiss] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    """For each reason, a sentence on the matches that are left to TensorRT unless the rule is named."""
    starts: list[str] = field(default_factory=list)
    """The operators at which the rule's search starts."""
    no_region: str | None = None
    """For a rule with no pattern, why it found nothing."""


def explain_model(path: Path, options: Options, misses: int) -> list[Explanation]:
    registry, named, everything = named_rules(options)
    definitions = Definitions(options, registry, named or _worth_explaining(path, everything))
    explanations, model = [], None
    for rule in definitions.rules:
        if model is None:
            model = definitions.load_model(path)
            simplify_control_flow(model, options, apply_shape_options(model, options))
        before = _state(model)
        explanations.append(explain_rule(model, rule, registry, misses))
        if _state(model) != before:  # Each rule must see the model as it was loaded.
            model = None
    return explanations


def _state(model: Model) -> tuple[int, list[tuple[Node, bool]]]:
    """Return a value that differs once a rule, or the rewriting around it, has changed the model."""
    return model.opset, [(node, node.plugin is None) for node in model.nodes()]


def _worth_explaining(path: Path, rules: list[Rule]) -> list[Rule]:
    """Return the default rules, but of the many fallbacks only those for the model's operators and types."""
    infer(model := load(path))
    present = features(model.nodes(), with_types=True)
    return [
        rule
        for rule in rules
        if (rule.is_on_by_default and not rule.file.fallback)
        or (rule.may_apply(present, fallback=True) and not rule.file.last_resort)
    ]


def explain_rule(model: Model, rule: Rule, registry: Registry, misses: int = 5) -> Explanation:
    """Run the rule alone, which rewrites the model."""
    result = Explanation(rule.name)
    record = rewrite_graph(model, [rule], registry, False, lambda match: result.matches.append(_describe(match)))
    result.declined = record.declined
    reasons = Counter(match.left_because for match in result.matches if match.left_because)
    result.left = [describe_left(rule.name, count, reason) for reason, count in reasons.items()]
    starts = {
        variant: {first.op for first in first_operators(variant.roots[0])} for variant in rule.variants if variant.roots
    }
    if rule.file.module and not result.matches and not result.declined:
        result.no_region = _no_module(model, rule.file.module)
    elif not starts and not result.matches and not result.declined:
        result.no_region = "The model has none of the tensors or subgraphs that the rule names."
    result.starts = sorted(set().union(*starts.values()))
    inference = Inference(model)
    groups: dict[tuple[int, int], list[Miss]] = {}
    for graph in model.graph.walk():
        neighbours = Neighbours(graph)
        for node in (node for node in graph.sorted_nodes() if node.origin is None):
            variants = [variant for variant, ops in starts.items() if node.op in ops and rule.suits_types(node)]
            outcomes = {variant: find(variant, node, neighbours, inference, explain=True) for variant in variants}
            found = [o.miss for v, o in outcomes.items() if o.miss and (not result.matches or _is_near(o.miss, v))]
            if found and not any(outcome.declined or outcome.match for outcome in outcomes.values()):
                miss = max(found, key=lambda miss: miss.progress)
                groups.setdefault((-miss.progress[0], miss.place.line), []).append(miss)
    for _, group in sorted(groups.items())[:misses]:
        first, count = max(group, key=lambda miss: miss.progress), len({miss.node for miss in group})
        result.misses.append(NearMiss(first.node.label, first.progress[0], str(first.place), first.reason, count))
    return result


def _no_module(model: Model, name: str) -> str:
    modules = [call.module for graph in model.graph.walk() for call in module_calls(graph)]
    return f"The model has no module {name}. {advice_on_modules(name, modules)}"


def _is_near(miss: Miss, variant: Variant) -> bool:
    """Return whether most of the pattern was there. Once a rule has matches, its other misses are only noise."""
    matched, needed = miss.progress[0], len(frozenset().union(*map(fewest_operators, variant.roots)))
    return 2 * matched > needed and (matched > 1 or not miss.is_wrong_operator)


def _describe(match: Match) -> ExplainedMatch:
    def name(tensor: Tensor | None) -> str:
        if tensor is None:
            return "None"
        return describe(tensor).strip('"') if tensor.constant else match.draft.replaces.get(tensor, tensor).name

    def step(node: Node) -> Step:
        settings = {key: describe(value) for key, value in node.attributes.items() if key != "plugin_version"}
        outputs = [match.draft.replaces.get(tensor, tensor).name for tensor in node.outputs if tensor]
        return Step(node.op, list(map(name, node.inputs)), outputs, settings)

    names = {key: describe(value) for key, value in match.values.items() if not key.endswith(ITEM)}
    before = sorted(match.nodes, key=lambda node: node.level)
    steps = list(map(step, before)), list(map(step, match.draft.nodes))
    return ExplainedMatch(match.anchor.label, names, *steps, match.reason_to_leave)
