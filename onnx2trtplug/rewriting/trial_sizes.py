"""Adjusts the sizes at which a replacement is checked, where the small ones that are tried first cannot run."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from ..errors import Unsupported
from ..graph import Node, Tensor
from ..graph.folding import elements
from ..graph.operators import op_of
from ..graph.schemas import setting, setting_value
from ..tensors.sizes import Size, substitute, symbols

_MOST_DOUBLINGS = 16


def long_enough(chosen: dict[str, int], lengths: Iterable[Size]) -> dict[str, int]:
    """Enlarge a size that leaves an axis empty, as a few samples leave no whole frame of a sound."""
    for length in lengths:
        if len(names := symbols(length)) == 1 and (name := min(names)) in chosen:
            larger = (chosen[name] << doublings for doublings in range(_MOST_DOUBLINGS))
            with suppress(StopIteration, ZeroDivisionError):
                chosen[name] = next(size for size in larger if substitute(length, {name: size}) > 0)
    return chosen


def as_long_as_their_parts(chosen: dict[str, int], nodes: Iterable[Node], opset: int) -> dict[str, int]:
    """Give an axis that `nodes` cut into dynamic parts, such as the levels of a pyramid, their total length."""
    totals: dict[str, int] = {}
    for node in (node for node in nodes if op_of(node) in ("Slice", "Split") and node.inputs[0]):
        with suppress(Unsupported, TypeError, ValueError, IndexError):
            is_slice = node.op == "Slice"
            bounds = setting(node, "ends" if is_slice else "split", opset)
            (axis,) = setting_value(node, "axes", opset) if is_slice else [setting(node, "axis", opset)]
            length = node.inputs[0].spec.shape[axis] if node.inputs[0] else None
            end = sum(elements(bounds).flat) if isinstance(bounds, Tensor) else None
            if not isinstance(end, Size) or str(length) not in chosen.keys() - symbols(end):
                continue
            if isinstance(total := substitute(end, chosen), int):
                totals[str(length)] = max(totals.get(str(length), 0), total)
    return chosen | totals
