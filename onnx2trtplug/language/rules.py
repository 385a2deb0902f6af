"""A rule, and how its sections are put together."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from ..errors import InputError, Unsupported, suggest
from ..graph import Node, Tensor
from ..plugin_api.registry import Registry
from ..tensors.dtypes import is_float
from ..tensors.sizes import Size, is_static
from . import fields, syntax
from .expressions import READ_ELSEWHERE, Expression, Run, Scope, Vocabulary
from .helpers import HELPERS
from .pattern_reader import PatternReader, read_sub_pattern
from .patterns import Name, Operator, bound_names, first_operators, walk
from .regions import RegionSource, read_region
from .schema import RuleFile, VariantSection
from .screening import may_match
from .source import Place, Text
from .templates import Line, Template, TemplateReader, calls

DEFAULT_BACKEND = "tensorrt-rtx"


@dataclass(frozen=True, eq=False)
class Variant:
    """One spelling of a rule."""

    rule: Rule
    roots: tuple[Name, ...]
    lets: Mapping[str, Expression]
    conditions: tuple[Expression, ...]
    replacements: tuple[Line, ...]
    matched: frozenset[str]
    """The names that the pattern binds."""
    backends: Sequence[str]
    """The backends that need this variant; empty for all."""
    is_fallback: bool
    reasons_to_leave: tuple[tuple[Expression, str], ...]
    check_ranges: tuple[tuple[Expression, Expression], ...]
    """An input or a list of inputs, and its range."""
    check_within: tuple[tuple[Expression, Expression], ...]
    """A replaced tensor, and the difference that is allowed in each of its elements."""
    region: RegionSource | None = None
    """What a variant with no pattern, and so no `roots`, replaces."""

    @property
    def is_needed(self) -> bool:
        return not self.backends or self.rule.backend in self.backends

    @cached_property
    def cost(self) -> int:
        """Rank a fallback: 0 for ONNX's own function body, 1 for other operators, and 2 for a plugin."""
        made = [call for line in self.replacements for call in calls(line.template)]
        return max((2 if call.target else 0 if call.is_expanded else 1 for call in made), default=0)

    def input_ranges(self, scope: Scope) -> dict[Tensor, tuple[Any, Any]]:
        ranges: dict[Tensor, tuple[Any, Any]] = {}
        for inputs, bounds in self.check_ranges:
            match bounds(scope):
                case [int() | float() | Size() as low, int() | float() | Size() as high] if (
                    not is_static(low, high) or low <= high  # type: ignore[arg-type, operator]
                ):
                    listed = found if isinstance(found := inputs(scope), list) else [found]
                    ranges.update({tensor: (low, high) for tensor in listed if isinstance(tensor, Tensor)})
                case [np.ndarray() as lows, np.ndarray() as highs] if _are_ranges_for(inputs(scope), lows, highs):
                    ranges[inputs(scope)] = lows, highs
                case _:
                    raise bounds.text.place.error("write a range as two numbers in order, as in '[0, 255]'.")
        return ranges

    def allowed_differences(self, scope: Scope) -> dict[Tensor, np.ndarray]:
        allowed = {}
        for name, amount in self.check_within:
            value = np.asarray(amount(scope))
            if value.dtype.kind not in "iuf" or not ((value >= 0) & (value < np.inf)).all():
                raise amount.text.place.error("write the allowed difference as a number from 0 up.")
            if not isinstance(tensor := name(scope), Tensor):
                raise name.text.place.error(f"`{name.text}` must be one of the tensors that are replaced.")
            allowed[tensor] = value
        return allowed

    def reason_to_leave(self, scope: Scope) -> str | None:
        """Return why TensorRT does better with this match as it is. A condition that is in doubt does not hold."""
        if not self.is_needed:
            return f"only {' and '.join(self.backends)} needs this rule"
        for condition, reason in self.reasons_to_leave:
            with suppress(Unsupported):
                if condition(scope):
                    return reason
        return None

    @cached_property
    def early_conditions(self) -> dict[str, list[Expression]]:
        """By name, the conditions to try as soon as the last of their names is bound, which prunes the search."""
        early = [c for c in self.conditions if READ_ELSEWHERE not in c.names and c.names.isdisjoint(self.lets)]
        return {name: found for name in self.matched if (found := [c for c in early if name in c.names])}

    @cached_property
    def all_early(self) -> set[Expression]:
        return {condition for conditions in self.early_conditions.values() for condition in conditions}

    @cached_property
    def operators(self) -> list[Operator]:
        return [pattern for pattern in walk(*self.roots) if isinstance(pattern, Operator)]


class Rule:
    """A built-in rule's file is parsed, and its variants compiled, only when a model may need them."""

    def __init__(
        self, name: str, read: Callable[[], tuple[RuleFile, Place]], registry: Registry, words: Set[str] | None = None
    ) -> None:
        """`words` are the keys and the operators in a built-in rule's text. A user's rule has none."""
        self.name = name
        self.is_builtin = words is not None
        self.is_on = True
        """Of a rule that is off, only the fallbacks are used."""
        self.is_named = True
        """A rule that is run by itself, or that --rule or --expect names, replaces every match."""
        self.backend = DEFAULT_BACKEND
        self.pattern_file: RegionSource | None = None
        """For a rule that stands for one of Polygraphy's patterns."""
        self.precision = "fp32"
        """What the model will be cast to after the rule has run."""
        self.is_after_failure = False
        """Whether the builder has failed on the model, which is when a rule of last resort runs."""
        self._read = cache(read)
        self._registry = registry
        self._words = words

    @property
    def file(self) -> RuleFile:
        return self._read()[0]

    @property
    def place(self) -> Place:
        return self._read()[1]

    def may_mention(self, word: str) -> bool:
        """Return False, without parsing the file, only if the rule has no such key and matches no such operator."""
        return self._words is None or word in self._words

    @property
    def is_on_by_default(self) -> bool:
        return not self.is_builtin or not self.may_mention("off_by_default")

    def may_apply(self, present: Set[str], fallback: bool) -> bool:
        """Return False only if the variants of this kind cannot match a graph with these operators and types."""
        if self._words is None:
            return any(variant.is_fallback == fallback for variant in self.variants)
        if self._words.isdisjoint(present) or not (self.may_mention("fallback") if fallback else self.is_on):
            return False
        if fallback and self.file.types and present.isdisjoint(self.file.types):
            return False
        return may_match(self.file, present, fallback)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        given = self.file.parameters if self.may_mention("parameters") else {}
        return {str(name): _parameter(text) for name, text in given.items()}

    @cached_property
    def types(self) -> frozenset[np.dtype]:
        try:
            return frozenset(map(np.dtype, self.file.types))
        except TypeError as error:
            raise self.place.error(f"`types` must list types such as uint8 or float16, but {error}.") from error

    def suits_types(self, node: Node) -> bool:
        return not self.types or any(t and t.dtype in self.types for t in (*node.inputs, *node.outputs))

    def set_parameter(self, name: str, value: Any) -> None:
        """Text is read as the kind of value that the parameter's default is."""
        if name not in self.parameters:
            remedy = suggest(name, self.parameters) or " It has none."
            raise InputError(f"The rule {self.name} has no parameter {name}.{remedy}")
        default = self.parameters[name]
        if isinstance(value, str) and not isinstance(default, str):
            value = _parameter(Text(value, self.place))
            if default is not None and isinstance(value, str):
                raise InputError(f"{self.name}.{name} cannot be {value!r}. Give a value like its default, {default}.")
        self.parameters[name] = value

    @cached_property
    def variants(self) -> list[Variant]:
        return [self._variant(section) for section in self.file.variants or [VariantSection()]]

    def compile(self) -> None:
        """Report any mistake in the rule now, whether or not the model needs the rule."""
        _ = self.variants, self.types
        if self.file.last_resort and (self.plugins or not all(variant.is_fallback for variant in self.variants)):
            raise self.place.error(
                "a `last_resort` rule runs after the kernels are compiled. Give it `fallback: true` and no plugin."
            )

    def active_variants(self, fallback: bool) -> list[Variant]:
        """Return the fallbacks that this run uses, or the other variants."""
        if self.file.last_resort and not self.is_named and not self.is_after_failure:
            return []
        usable = self.variants if fallback or self.is_on else []
        return [v for v in usable if v.is_fallback == fallback and (self.is_named or v.is_needed)]

    @property
    def plugins(self) -> list[str]:
        made = (call for variant in self.variants for line in variant.replacements for call in calls(line.template))
        return list(dict.fromkeys(call.op for call in made if call.target))

    @cached_property
    def _names_of_variants(self) -> set[str]:
        """A name that only another variant binds is None, so that shared sections can serve every variant."""
        sections = (self.file, *self.file.variants) if self.file.variants else ()
        lines = [line for section in sections for line in section.match.items()]
        names = [name for key, text in lines for name in (*syntax.targets(key), *syntax.variables(syntax.parse(text)))]
        for key, text in self.file.patterns.items() if sections else ():
            parameters, body = read_sub_pattern(key, text)[1]
            names += [name for name in syntax.variables(body) if name not in parameters]
        return {name.removesuffix(syntax.ITEM) for name in names}

    def _variant(self, own: VariantSection) -> Variant:
        shared = self.file
        match, lets, where = shared.match | own.match, shared.let | own.let, [*own.where, *shared.where]
        replace, leave = own.replace or shared.replace, [*own.leave_to_tensorrt, *shared.leave_to_tensorrt]
        region = self.pattern_file or read_region(shared, self.place)
        if not (match or region) or not replace:
            missing = "replace" if match or region else "match"
            raise self.place.error(f"the rule {self.name} needs a `{missing}` section.")
        keys = [syntax.targets(key) for key in replace]
        replaced = [name for names in keys for name in names]
        later = [*lets.values(), *where, *replace.values(), *shared.functions.values(), *(each.when for each in leave)]
        used_later = {*replaced, *(name for text in later for name in syntax.variables(syntax.parse(text)))}
        reader = PatternReader(match, shared, used_later, self.is_builtin)
        results = set(map(_target, region.outputs)) if region else set(reader.lines)
        if results.isdisjoint(replaced):
            key = next(iter(replace))
            where_from = "among the `outputs`" if region else "defined under `match`"
            raise key.place.error(f"`{key}` is not {where_from}.{suggest(key, results)}")
        own_names = [name for key in (own.match if shared.variants else match) for name in syntax.targets(key)]
        roots = _roots(reader, [*(name for names in reversed(keys) for name in names), *own_names])

        matched = {*region.names, "attributes"} if region else bound_names(*roots)
        for name in (*lets, *shared.parameters):
            if name in matched or not name.isidentifier():
                raise name.place.error(f"`{name}` is already a name under `match`, or is not a name. Choose another.")
        names = {*matched, *self._names_of_variants, *lets, *self.parameters}
        facts = {name: fact for name, fact in self._facts().items() if name not in names}
        names.update(facts)
        vocabulary = Vocabulary(names, self._registry.helpers.over(HELPERS))
        computed = facts | {str(name): vocabulary.expression(text) for name, text in lets.items()}
        _refuse_cycle(computed)
        conditions = tuple(map(vocabulary.expression, where))
        reasons = tuple((vocabulary.expression(each.when), str(each.because)) for each in leave)
        bounds = shared.check_ranges | own.check_ranges
        ranges = tuple((vocabulary.expression(name), vocabulary.expression(text)) for name, text in bounds.items())
        amounts = shared.check_within | own.check_within
        within = tuple((vocabulary.expression(name), vocabulary.expression(text)) for name, text in amounts.items())
        templates = TemplateReader(vocabulary, self._registry, shared.functions, shared.operators, self.is_builtin)
        lines = []
        for key, text in replace.items():
            lines.append(line := templates.line(key, text))
            names.update(name.removesuffix(syntax.ITEM) for name in line.names)
            self._check_parameters(line.template)
            if inputs := matched.intersection(line.names) - results:
                raise key.place.error(
                    f"`{min(inputs)}` is an input of the pattern, so it cannot be replaced. Rename it."
                )
        return Variant(
            self,
            roots,
            computed,
            conditions,
            tuple(lines),
            frozenset(matched),
            backends=own.backends or shared.backends,
            is_fallback=own.fallback or shared.fallback,
            reasons_to_leave=reasons,
            check_ranges=ranges,
            check_within=within,
            region=region,
        )

    def _facts(self) -> dict[str, Expression]:
        """Return the names that every rule can read, unless it uses them for something else."""
        facts: dict[str, Run] = {
            "backend": lambda scope: self.backend,
            "precision": lambda scope: self.precision,
            "opset": lambda scope: next(node.graph.model.opset for node in scope.nodes if node.graph),
        }
        return {name: Expression(Text(name, self.place), run, frozenset()) for name, run in facts.items()}

    def _check_parameters(self, template: Template) -> None:
        """A value that a plugin's field cannot take would otherwise only make the rule decline its matches."""
        for call in calls(template):
            for field, given in call.settings:
                if call.target and isinstance(given, Expression) and set() < given.names <= self.parameters.keys():
                    try:
                        fields.check_values(call.target, {field: given(Scope(self.parameters, {}, ()))})
                    except (fields.FieldError, Unsupported) as error:
                        raise InputError(f"Change --set {self.name}.{min(given.names)}: {error}") from error


def _target(output: str) -> str:
    """Return the name that a key under `replace` has for one of a region's outputs."""
    return output[1:] + syntax.ITEM if output.startswith("*") else output


def _roots(reader: PatternReader, names: list[str]) -> tuple[Name, ...]:
    """Return the lines that no other line refers to. The search starts from the first of them."""
    names = [name for name in dict.fromkeys(names) if name in reader.lines]
    lines = [reader.named(name, reader.lines[name][1].place) for name in names]
    reached = reader.reached_from(names)
    roots: list[Name] = []
    for line in lines:
        if reached.isdisjoint(outputs := reader.lines[line.name][0]):
            roots.append(line)
            reached.update(set(outputs) - {"_"})
    for root in roots:
        if not first_operators(root):
            raise root.place.error(f"`{root.name}` must be computed by an operator, as in `{root.name}: Relu(x)`.")
    return tuple(roots)


def _refuse_cycle(lets: Mapping[str, Expression]) -> None:
    try:
        TopologicalSorter({name: let.names & lets.keys() for name, let in lets.items()}).prepare()
    except CycleError as error:
        name = error.args[1][0]
        raise lets[name].text.place.error(f"`{name}` is defined in terms of itself. Rename one.") from error


def _parameter(text: Text) -> Any:
    """Read a parameter as a number, a truth value, a list or None, and failing that as text."""
    try:
        tree = syntax.parse(Text(text.lower(), text.place) if text.lower() in syntax.CONSTANTS else text)
        if isinstance(tree, ast.Tuple) and not tree.elts:
            return str(text)
        return Vocabulary((), {}).expression(text, tree)(Scope({}, {}, ()))
    except (InputError, Unsupported):
        return str(text)


def _are_ranges_for(tensor: object, lows: np.ndarray, highs: np.ndarray) -> bool:
    """Return whether the arrays give a range for each place on the last axes of a floating-point tensor."""
    if not isinstance(tensor, Tensor) or not is_float(tensor.spec.dtype):
        return False
    return lows.shape == highs.shape == tensor.spec.shape[-lows.ndim :] and bool((lows <= highs).all())
