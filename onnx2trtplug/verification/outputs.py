"""Compares the outputs of the converted model with the original's, and says where a difference comes from."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..graph import Model, Node, Tensor
from ..graph.evaluate import RunPlugin, evaluate, run_reference
from ..graph.operators import MOVING, op_of, reach
from ..graph.widening import results_of
from ..precision.baseline import Baseline, around_replaced_decisions, regions_of_interest
from ..precision.tracing import find_sources
from ..quantization.steps import Steps, is_quantized
from ..tensors.comparison import END_TO_END_TOLERANCES, Comparison, compare, compare_end_to_end
from ..tensors.dtypes import NARROW_FLOATS, float32, int8, is_float
from .records import Difference, Level

Arrays = Mapping[str, np.ndarray]

_CLOSE_DECISION = "rounding changed a close decision, such as an order; given the original's decisions, it agrees"


def run_model(model: Model, wanted: list[Tensor], run_plugin: RunPlugin, arrays: Arrays) -> list[np.ndarray]:
    with np.errstate(over="ignore"):
        feeds = {t: arrays[t.name].astype(t.dtype, copy=False) for t in model.graph.inputs if t.name in arrays}
    return evaluate(model, model.graph.sorted_nodes(), feeds, wanted, run_plugin, rounded=True)


class OutputCheck:
    def __init__(
        self,
        original: Model,
        converted: Model,
        feeds: Arrays,
        expected: Arrays,
        tolerance: float | None,
        is_calibrated: bool = False,
    ) -> None:
        """`expected` holds the original's outputs on `feeds`. A `tolerance` applies to every element."""
        self._original, self._converted, self._feeds, self._tolerance = original, converted, feeds, tolerance
        outputs = {tensor.name: expected[tensor.name] for tensor in original.graph.outputs}
        self._expected = {name: value for name, value in outputs.items() if isinstance(value, np.ndarray)}
        types = {tensor.dtype for model in (original, converted) for tensor in results_of(model.graph.nodes)}
        self._steps: Steps | None = None
        if is_quantized(original) and not is_calibrated:  # INT8's wide tolerance is for quantising a float model.
            types.discard(int8)
            self._steps = Steps(original, feeds, self._expected) if tolerance is None else None
        self._narrowest = next((dtype for dtype in END_TO_END_TOLERANCES if dtype in types), float32)
        self._wrong: dict[RunPlugin, set[str]] = {}

    def add_to(self, level: Level, outputs: Arrays, run_plugin: RunPlugin | None) -> None:
        """Record how `outputs` compare. `run_plugin` is how they were computed, or None if an engine did that."""
        for name, expected in self._expected.items():
            result = self._compare(expected, outputs[name])
            if result.difference and self._steps:
                rest = self._compare(expected, self._steps.discount(name, outputs[name]))
                result = rest if rest.difference else replace(result, difference=None)
            if why := self._why_unchecked(name, result, run_plugin):
                level.unchecked.append(f'the output "{name}": {why}')
                if why == _CLOSE_DECISION:  # the values before and after the decision were compared
                    level.outputs += 1
                continue
            level.outputs += 1
            level.largest_error = max(level.largest_error, result.error)
            if result.difference:
                difference = Difference(name, result.difference)
                if run_plugin is not None and not level.differences:
                    difference = self._traced(difference, run_plugin)
                level.differences.append(difference)

    def _compare(self, expected: np.ndarray, actual: np.ndarray, strict: bool = True) -> Comparison:
        if self._tolerance is None:
            return compare_end_to_end(expected, actual, self._narrowest, strict)
        return compare(expected, actual, self._tolerance, strict)

    def _why_unchecked(self, name: str, result: Comparison, run_plugin: RunPlugin | None) -> str | None:
        expected = self._expected[name]
        if not result.difference:
            is_void = is_float(expected.dtype) and np.isnan(expected).all()
            return f"it is {'NaN throughout' if expected.size else 'empty'} on these inputs" if is_void else None
        if not self._steps and name in self._unstable_outputs:
            return "the original's own result changes as much when its inputs move by one rounding step"
        if self._narrowest in NARROW_FLOATS and self._follows_close_decisions(name, run_plugin or run_reference):
            return _CLOSE_DECISION
        return None

    @cached_property
    def _unstable_outputs(self) -> set[str]:
        """The outputs that rounding alone decides, as it does the phase of a faint signal."""
        outputs = self._original.graph.outputs
        nudged = {name: _nudged(array) for name, array in self._feeds.items()}
        again = dict(
            zip([t.name for t in outputs], run_model(self._original, outputs, run_reference, nudged), strict=True)
        )
        return {name for name, value in self._expected.items() if self._compare(value, again[name], False).difference}

    @cached_property
    def _baseline(self) -> Baseline:
        regions = regions_of_interest(self._converted)
        results, inputs = around_replaced_decisions(self._original, self._converted)
        baseline = Baseline(self._feeds, also_decided=regions | results, also_compared=regions | inputs)
        for _ in baseline.record(self._original):
            pass
        return baseline

    def _follows_close_decisions(self, name: str, run_plugin: RunPlugin) -> bool:
        """Whether the output depends on a decision, and everything agrees once the original's decisions are used."""
        output = next(tensor for tensor in self._original.graph.outputs if tensor.name == name)
        before = reach([output], lambda tensor: tensor.producer.needs() if tensor.producer else ())
        names = {tensor.name for tensor in before}
        counterparts = {tensor.name: tensor for tensor in results_of(self._converted.graph.nodes)}
        decisions = [t for t in before if t.name in self._baseline.decisions and t.name in counterparts]
        by_operators = [tensor for tensor in decisions if tensor.name not in self._baseline.also_decided]
        return (
            bool(decisions)
            and all(_decides_alike(tensor.producer, counterparts[tensor.name].producer) for tensor in by_operators)
            and not (names & counterparts.keys()).isdisjoint(self._baseline.checkpoints)
            and names.isdisjoint(self._wrong_checkpoints(run_plugin))
        )

    def _wrong_checkpoints(self, run_plugin: RunPlugin) -> set[str]:
        if run_plugin not in self._wrong:
            checkpoints = self._baseline.checkpoints
            wrong = checkpoints.keys() & {tensor.name for tensor in results_of(self._converted.graph.nodes)}
            for name, value in self._baseline.replay(self._converted, run_plugin):
                if name in wrong and not self._compare(checkpoints[name], value).difference:
                    wrong.remove(name)
            self._wrong[run_plugin] = wrong
        return self._wrong[run_plugin]

    def _traced(self, difference: Difference, run_plugin: RunPlugin) -> Difference:
        """Add the node at which the difference arises."""
        wrong = self._wrong_checkpoints(run_plugin)
        names = [difference.tensor] if difference.tensor in wrong else wrong
        if not (sources := find_sources(self._original, self._converted, self._baseline, names, run_plugin)):
            return difference
        source = sources[0]
        if math.isinf(source.error):
            what = "whose result is the first that is not finite"
        else:
            what = f"where the relative error grows from {source.error_before:.1e} to {source.error:.1e}"
        detail = f"{difference.detail}. The difference arises at {source.node.label}, {what}"
        if self._narrowest in NARROW_FLOATS:
            detail += ". To keep what these inputs need in float32, give them with --range-samples"
        return replace(difference, detail=detail, node=source.node.label)


def _decides_alike(original: Node | None, converted: Node | None) -> bool:
    """Whether the converted node is the same operator, or a replacement, which is compared by itself."""
    if original is None or converted is None:
        return False
    shared = original.attributes.keys() & converted.attributes.keys()
    is_same = all(np.array_equal(original.attributes[name], converted.attributes[name]) for name in shared)
    if converted.op != original.op and op_of(converted) in MOVING:  # It only passes on what the replacement decided.
        return True
    return converted.plugin is not None or bool(original.bodies) or (original.op == converted.op and is_same)


def _nudged(array: np.ndarray) -> np.ndarray:
    """Move each float by one rounding step. Whole numbers, such as masks and indices, are exact and stay."""
    if not is_float(array.dtype):
        return array
    return np.where(array == np.round(array), array, np.nextafter(array, np.zeros_like(array)))
