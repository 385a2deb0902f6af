"""Checks a replacement: the matched nodes in ONNX Runtime against the new ones, plugins by their NumPy reference."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle
from typing import Any

import ml_dtypes
import numpy as np

from ..errors import CheckError, Unsupported
from ..graph import PLUGIN_DOMAIN, Node, Tensor
from ..graph.evaluate import RunFailed, RunPlugin, evaluate, run_reference
from ..graph.folding import is_few
from ..graph.model import by_level
from ..graph.operators import fill_of, is_random, reach
from ..samples.random_arrays import make_valid, random_array
from ..tensors.comparison import FULL_PRECISION_TOLERANCE, MASK, Comparison, compare, tolerance
from ..tensors.dtypes import is_float
from ..tensors.sizes import Size, substitute, symbols
from .finding import Match
from .noise import rounding_noise
from .trial_sizes import as_long_as_their_parts, long_enough

LARGE = 1 << 20
"""Larger inputs than this are first tried with a shorter first axis, and built-in rules get fewer samples."""
ELEMENT_LIMIT = 1 << 28
# Small inputs show a wrong epsilon, and large ones a wrong bound. The largest would overflow 16-bit floats.
_SPREADS = (3.0, 0.02, 50.0)
# Sizes for the symbols, and one more than the largest integer input. Later tries suit graphs that the first does not.
_TRIES = (((3, 5, 7, 11), 2), ((8,), 1), ((32,), 1), ((1,), 1))
_LARGER_INTEGERS = (5, 100)
_LARGEST_NARROW_SPREAD = 100.0

Results = list[tuple[Tensor, Comparison]]


class _Failure(Comparison):
    """The matched nodes ran, and their replacement could not."""


class Checker:
    def __init__(self) -> None:
        self._seen: dict[Hashable, str | None] = {}

    def check(self, match: Match) -> str | None:
        """Returns why the match could not be checked, or None. Raises CheckError if its replacement is wrong."""
        key = _kind(match)
        if key not in self._seen:
            try:
                _refuse_wrong(match, Trial(match).on_samples())
                self._seen[key] = None
            except Unsupported as error:
                self._seen[key] = str(error)
        return self._seen[key]


def _refuse_wrong(match: Match, results: Results) -> None:
    for tensor, result in results:
        if result.difference:
            rule, place = match.variant.rule, match.variant.replacements[-1].place
            raise CheckError(
                f"{place}: the rule {rule.name} is wrong at {match.anchor.label}. With its replacement, "
                f'"{tensor.name}" {result.difference}. Correct the fields that it gives, or add a condition '
                f"under `where`; --skip-rule {rule.name} turns it off."
            )


class Trial:
    """The two sides of a match, ready to run on the same inputs. Raises Unsupported if they cannot be."""

    def __init__(self, match: Match, run_plugin: RunPlugin = run_reference) -> None:
        self.match = match
        self.run_plugin = run_plugin
        self.model = match.draft.graph.model
        self.old, self.new = list(match.draft.replaces.values()), list(match.draft.replaces)
        for node in match.draft.nodes:
            if node.domain not in ("", PLUGIN_DOMAIN, "com.microsoft"):  # ONNX Runtime runs its own operators
                raise Unsupported(f"{node.op} is a custom operator, and has no reference")
        self.feeds: dict[Tensor, None] = {}
        self._inner = {*match.nodes, *_outer_links(match)}
        self.before = self._upstream(self.old)
        if drawn := [node.op for node in (*match.draft.nodes, *self.before) if is_random(node)]:
            raise Unsupported(f"the outputs of {drawn[0]} are random")
        self.after = [*self._upstream(match.draft.inputs), *match.draft.nodes]
        tensors = [tensor for node in self.before for tensor in (*node.inputs, *node.outputs) if tensor]
        slack = max([1.0, *(node.plugin.tolerance for node in match.draft.nodes if node.plugin)])
        self.rounding = tolerance(tensor.dtype for tensor in tensors)
        self.allowed = slack * self.rounding

    def _upstream(self, tensors: Sequence[Tensor]) -> list[Node]:
        """The matched nodes that compute `tensors`, and the shape arithmetic that feeds them."""
        nodes: dict[Node, None] = {}
        pending = list(tensors)
        while pending:
            tensor = pending.pop()
            node = tensor.producer
            is_inner = not tensor.constant and (node in self._inner or tensor.from_shapes)
            if node is not None and (is_inner or tensor in self.old):
                pending += [] if node in nodes else node.needs()
                nodes[node] = None
            elif not tensor.constant and tensor.data is None:
                self.feeds[tensor] = None
        return sorted(nodes, key=lambda node: (node.graph is self.match.draft.graph, by_level(node)))

    def shapes(self) -> Iterator[tuple[dict[Tensor, tuple[int, ...]], int, bool]]:
        names = dict.fromkeys(name for t in self.feeds for size in t.spec.shape for name in sorted(symbols(size)))
        # One length is often the sum of two others, as that of a mask over a cache and the new tokens.
        sums = [(tuple(4 if other == name else 2 for other in names), 2) for name in names if 2 < len(names) < 7]
        made = [t for node in self.before for t in node.outputs if t]
        lengths = dict.fromkeys(size for t in (*self.feeds, *made) for size in t.shape or () if isinstance(size, Size))
        wishes = [*_TRIES[:-1], *sums, _TRIES[-1]] if names else _TRIES[:2]
        tries = [(long_enough(dict(zip(names, cycle(sizes))), lengths), largest) for sizes, largest in wishes]
        joined = [(as_long_as_their_parts(chosen, self.before, self.model.opset), most) for chosen, most in tries[:2]]
        tries[1:1] = [each for each in joined if each not in tries]
        for chosen, largest in tries:
            shapes: dict[Tensor, Any] = {
                t: tuple(substitute(size, chosen) for size in t.spec.shape) for t in self.feeds
            }
            if any(size < 0 for shape in shapes.values() for size in shape):
                continue
            count = sum(map(math.prod, shapes.values()))
            if count > LARGE:
                yield {t: (min(s[0], 2), *s[1:]) if s else s for t, s in shapes.items()}, largest, True
            inner = (
                substitute(t.spec.size, chosen) for n in self.before for t in n.outputs if t and t.dtype and t.shape
            )
            if max([count, *(2 * size for size in inner if isinstance(size, int))]) > ELEMENT_LIMIT:
                raise Unsupported(f"its tensors have more than {ELEMENT_LIMIT:,} elements")
            yield shapes, largest, False

    def spreads(self, is_quick: bool) -> list[float]:
        """Return the standard deviations to draw inputs with.

        The last may be the largest scalar in the match, which could be a bound that smaller inputs never reach.
        """
        is_narrow = self.rounding > FULL_PRECISION_TOLERANCE
        spreads = list(_SPREADS[: 1 if is_quick else 2 if is_narrow else 3])
        scalars = [t.value.item() for node in self.before for t in node.inputs if t and _is_float_scalar(t)]
        scalars += [value for node in self.before for value in node.attributes.values() if isinstance(value, float)]
        bound = max((abs(x) for x in scalars if abs(x) < (_LARGEST_NARROW_SPREAD if is_narrow else MASK)), default=0)
        return spreads + [bound] * (bound > 2 * max(spreads))

    def on(self, feeds: dict[Tensor, np.ndarray], strict: bool = False, may_overflow: bool = False) -> Results:
        expected = evaluate(self.model, self.before, feeds, self.old)
        try:
            actual = evaluate(self.model, self.after, feeds, self.new, self._run_unrounded)
        except RunFailed as error:
            return [(self.old[0], _Failure(f"cannot be computed, as {str(error).removesuffix('.')}", np.inf))]
        if any("kernel_shape" in node.attributes for node in self.before) and self.match.variant.rule.is_builtin:
            # ONNX Runtime pools once even where the window is longer than the input, so other sizes must decide.
            for tensor, wanted, got in zip(self.old, expected, actual, strict=True):
                if wanted.size and not got.size:
                    return [(tensor, _Failure(f"has the shape {list(got.shape)}, not {list(wanted.shape)}", np.inf))]

        def compared(noises: Sequence[np.ndarray | None]) -> Results:
            steps = map(self.match.allowed_differences.get, self.old)
            noises = [_at_least(noise, step) for noise, step in zip(noises, steps, strict=True)]
            rows = zip(self.old, expected, actual, noises, strict=True)
            return [(t, compare(wanted, got, self.allowed, strict, noise)) for t, wanted, got, noise in rows]

        results = compared([None] * len(expected))
        if any(result.difference for _, result in results):
            with suppress(Unsupported):
                noises = rounding_noise(self.model, self.before, feeds, self.old, expected, may_overflow)
                is_narrow = self.rounding > FULL_PRECISION_TOLERANCE
                if self.match.variant.is_fallback and (self.match.variant.cost == 0 or is_narrow):
                    # A function body is the operator's definition, so its own rounding is no mistake either.
                    # Nor is that of 16-bit tensors, which the one node that they replace kept in float32.
                    own = rounding_noise(self.model, self.after, feeds, self.new, actual, may_overflow, is_narrow)
                    noises = [np.maximum(a, b) if a.shape == b.shape else a for a, b in zip(noises, own, strict=True)]
                return compared(noises)
        return results

    def on_samples(self) -> Results:
        """Compare the two sides on generated inputs, using the first shapes that both can run."""
        problem = Unsupported("the matched nodes gave no finite result to compare")
        failed: Results = []
        is_suspect = not self.match.variant.rule.is_builtin
        for shapes, largest, is_shortened in self.shapes():
            try:
                results = self._on_shapes(shapes, largest, is_suspect)
            except Unsupported as error:
                problem = error
                continue
            is_wrong = any(result.difference for _, result in results)
            if all(isinstance(result, _Failure) for _, result in results):
                failed = failed if is_shortened else results  # the model may never have these sizes
            elif not is_shortened if is_wrong else any(result.compared for _, result in results):
                return results
            is_suspect |= is_wrong
        if failed:
            return failed
        raise problem

    def _on_shapes(self, shapes: dict[Tensor, tuple[int, ...]], largest: int, is_suspect: bool) -> Results:
        random = np.random.default_rng(0)
        sizes = {str(size): n for t, shape in shapes.items() for size, n in zip(t.spec.shape, shape, strict=True)}

        def on_sample(spread: float, largest: int) -> Results:
            feeds = {t: random_array(random, t.spec.dtype, shape, spread, largest) for t, shape in shapes.items()}
            for tensor, bounds in self.match.input_ranges.items():
                low, high = (substitute(bound, sizes) if isinstance(bound, Size) else bound for bound in bounds)
                if tensor in feeds and not isinstance(low, Size) and not isinstance(high, Size):
                    feeds[tensor] = _array_between(random, tensor.spec.dtype, shapes[tensor], low, high)
            # A rule may rely on the contents of a tensor that is filled with one number, whatever decides its size.
            feeds |= {t: np.full_like(array, fill) for t, array in feeds.items() if (fill := fill_of(t)) is not None}
            return self.on(make_valid(self.model, self.after, feeds, random), may_overflow=spread > _SPREADS[0])

        is_quick = not is_suspect and sum(map(math.prod, shapes.values())) > LARGE
        results = [result for spread in self.spreads(is_quick) for result in on_sample(spread, largest)]
        if is_suspect and any(tensor.spec.dtype.kind in "iu" for tensor in shapes):
            with suppress(Unsupported):  # they may be indices, of which the larger are out of range
                for larger in _LARGER_INTEGERS:
                    results += on_sample(_SPREADS[0], larger)
        return results

    def _run_unrounded(self, node: Node, arrays: list[np.ndarray | None]) -> Sequence[np.ndarray]:
        """Run a plugin without any approximation that the user asked for, since that is no mistake of the rule."""
        if node.plugin is not None and (exact := node.plugin.unrounded()) is not node.plugin:
            node = Node.for_plugin(exact, node.inputs, list(filter(None, node.outputs)), node.name)
        return self.run_plugin(node, arrays)


def _outer_links(match: Match) -> list[Node]:
    """A helper may find an input further up in an enclosing graph. Return the nodes from there to the matched ones."""
    read = [tensor for node in match.nodes for tensor in node.needs()]
    found = {t for t in match.draft.inputs if t.graph is not match.draft.graph and not t.constant and t not in read}
    if not found:
        return []
    above = reach(read, lambda t: t.producer.needs() if t.producer and t not in found else ())
    below = reach(found, lambda t: [output for node in t.readers for output in node.outputs if output in above])
    return [tensor.producer for tensor in below if tensor.producer and tensor not in found]


def _at_least(noise: np.ndarray | None, step: np.ndarray | None) -> np.ndarray | None:
    return noise if step is None else np.maximum(0 if noise is None else noise, step)


def _array_between(
    random: np.random.Generator, dtype: np.dtype, shape: tuple[int, ...], low: float, high: float
) -> np.ndarray:
    """Draw evenly from the part of the range that the type can hold."""
    if is_float(dtype):
        limit = float(ml_dtypes.finfo(dtype).max) / 2
        return np.asarray(random.uniform(np.maximum(low, -limit), np.minimum(high, limit), shape)).astype(dtype)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = (int(min(max(bound, least), most)) for bound in (low, high))
    return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))


def _is_float_scalar(tensor: Tensor) -> bool:
    return tensor.constant and tensor.data is not None and is_float(tensor.dtype) and tensor.spec.size == 1


def _kind(match: Match) -> Hashable:
    """Return a key that is equal for matches which need only one check between them.

    They may differ in names, and in weights that a built-in rule hands on without looking at their values.
    """
    numbers: dict[Tensor, int] = {}
    passed = set(match.draft.inputs if match.variant.rule.is_builtin else ())

    def tensor_key(tensor: Tensor | None) -> Hashable:
        if tensor is None or tensor in numbers:
            return numbers.get(tensor)  # type: ignore[arg-type]
        numbers[tensor] = len(numbers)
        contents: Hashable = None
        if tensor.constant and (tensor not in passed or tensor.spec.size == 1 or not is_float(tensor.dtype)):
            contents = tensor.value.tobytes() if is_few(tensor) else tensor
        return tensor.dtype, tensor.shape, contents, fill_of(tensor)

    def node_key(node: Node) -> Hashable:
        settings = [
            (k, id(v) if isinstance(v, np.ndarray) and v.size > 1 else repr(v)) for k, v in node.attributes.items()
        ]
        return node.op, node if node.bodies else None, *settings, *map(tensor_key, (*node.inputs, *node.outputs))

    return match.variant, *map(node_key, (*match.nodes, *match.draft.nodes))
