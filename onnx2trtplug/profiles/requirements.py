"""What each operator requires of the sizes of its inputs. ONNX's own shape inference checks little of this."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple

from ..errors import Unsupported
from ..graph.schemas import BROADCASTING
from .known import Call


class Violation(NamedTuple):
    text: str
    """A clause that follows the node's label."""
    gap: int | None = None
    """How far the sizes are from fitting. It is None where that is no distance, as for a remainder."""


Checks = Iterator[Violation | None]
"""One entry for each requirement of a node, always in the same order. None is one that is met."""


def first_violation(call: Call) -> tuple[int, Violation] | None:
    """Return the first requirement that the node's inputs do not meet, with its number."""
    op = f"{call.node.domain}::{call.node.op}" if call.node.domain else call.node.op
    checks = _broadcast if op in BROADCASTING else _CHECKS.get(op)
    if checks is None:
        return None
    # A rank or a value that is not known ends the checks: nothing can be said against such a node.
    with suppress(Unsupported, TypeError, IndexError, ValueError, ZeroDivisionError):
        for number, violation in enumerate(checks(call, *(known.shape for known in call.inputs if known))):
            if violation is not None:
                return number, violation
    return None


def _equal(left: int | None, right: int | None, what: str) -> Violation | None:
    if left is None or right is None or left == right:
        return None
    return Violation(f"needs {what} to be equal, and gets {left} and {right}", left - right)


def _at_most(needed: int | None, present: int | None, what: str) -> Violation | None:
    if needed is None or present is None or needed <= present:
        return None
    return Violation(f"needs {needed} {what}, and gets {present}", needed - present)


def _multiple(size: int | None, divisor: int, what: str) -> Violation | None:
    if size is None or size % divisor == 0:
        return None
    return Violation(f"needs {what} to be a multiple of {divisor}, and gets {size}")


def _broadcast(call: Call, *shapes: Any) -> Checks:
    for axis, column in enumerate(zip_longest(*map(reversed, shapes))):
        ignored = [None] if axis in call.strict_axes else [None, 1]
        first, second, *_ = *dict.fromkeys(size for size in column if size not in ignored), None, None
        yield _equal(first, second, "the sizes that it broadcasts")


def _expand(call: Call, data: Any, _: Any) -> Checks:
    yield from _not_negative(call.setting("shape"))
    yield from _broadcast(call, data, call.setting("shape"))


def _constant_of_shape(call: Call, _: Any) -> Checks:
    yield from _not_negative(call.setting("input"))


def _not_negative(sizes: Any) -> Checks:
    for axis, size in enumerate(sizes):
        yield Violation(f"gives axis {axis} the size {size}", -size) if size < 0 else None


def _matmul(call: Call, left: Any, right: Any, *_: Any) -> Checks:
    yield _equal(left[-1], right[-2:][0], "the inner sizes")
    yield from _broadcast(call, left[:-2], right[:-2])


def _gemm(call: Call, left: Any, right: Any, bias: Any = ()) -> Checks:
    rows, inner = left[::-1] if call.setting("transA") else left
    depth, columns = right[::-1] if call.setting("transB") else right
    yield _equal(inner, depth, "the inner sizes")
    yield from _broadcast(call, (rows, columns), bias)


def _concat(call: Call, first: Any, *others: Any) -> Checks:
    joined = call.setting("axis") % len(first)
    for other in others:
        for axis, pair in enumerate(zip(first, other, strict=True)):
            yield None if axis == joined else _equal(*pair, f"the sizes of axis {axis}")


def _reshape(call: Call, data: Any, _: Any) -> Checks:
    copies = not call.setting("allowzero")
    target = [data[axis] if size == 0 and copies else size for axis, size in enumerate(call.setting("shape"))]
    if -1 in target:
        rest = math.prod(size for size in target if size != -1)
        yield _multiple(math.prod(data), rest, "the number of elements") if rest else Violation("gets an empty tensor")
    elif violation := _equal(math.prod(data), math.prod(target), "the numbers of elements before and after"):
        # Without the sizes that both sides have, the gap depends only on the dimensions that matter.
        before, after = Counter(data) - Counter(target), Counter(target) - Counter(data)
        yield violation._replace(gap=math.prod(before.elements()) - math.prod(after.elements()))


def _windows(call: Call, data: Any, window: Any = None) -> Checks:
    count = len(data) - 2
    window = window or call.setting("kernel_shape")
    pads, dilations = call.setting("pads") or [0] * 2 * count, call.setting("dilations") or [1] * count
    for axis, size in enumerate(data[2:]):
        needed = dilations[axis] * (window[axis] - 1) + 1 - pads[axis] - pads[axis + count]
        if call.setting("ceil_mode"):
            needed -= (call.setting("strides") or [1] * count)[axis] - 1
        if call.setting("auto_pad").startswith("SAME"):
            needed = 1
        yield _at_most(max(needed, 1), size, f"elements on axis {axis + 2}")


def _conv(call: Call, data: Any, weights: Any, *_: Any) -> Checks:
    yield _equal(data[1], weights[1] * call.setting("group"), "the channels of its input and weights")
    yield from _windows(call, data, weights[2:])


def _per_channel(call: Call, data: Any, weights: Any, *_: Any) -> Checks:
    yield _equal(data[1], weights[0], "the channels of its input and weights")


def _recurrent(call: Call, data: Any, weights: Any, *_: Any) -> Checks:
    yield _equal(data[2], weights[2], "the features of its input and weights")
    batch = 0 if call.setting("layout") else 1
    for state in call.inputs[5:7]:
        if state is not None and state.shape:
            yield _equal(data[batch], state.shape[batch], "the batches of its input and initial state")


def _layer_norm(call: Call, data: Any, scale: Any, *_: Any) -> Checks:
    for size, weights in zip(reversed(data), reversed(scale), strict=False):
        yield None if weights == 1 else _equal(size, weights, "the sizes of its input and scale")


def _rows(indices: Any, rows: int | None) -> Violation | None:
    needed = max(int(indices.max()) + 1, -int(indices.min())) if indices.size else 0
    return _at_most(needed, rows, "rows for its indices")


def _indices(call: Call) -> Any:
    indices = call.inputs[1]
    if indices is None or indices.value is None:
        raise Unsupported("the indices depend on the model's inputs")
    return indices.value


def _indexed(call: Call, data: Any, *_: Any) -> Checks:
    yield _rows(_indices(call), data[call.setting("axis")])


def _indexed_by_tuples(call: Call, data: Any, *_: Any) -> Checks:
    indices, skipped = _indices(call), call.setting("batch_dims") or 0
    for axis in range(indices.shape[-1]):
        yield _rows(indices[..., axis], data[skipped + axis])


def _scatter_nd(call: Call, data: Any, indices: Any, updates: Any) -> Checks:
    for pair in zip((*indices[:-1], *data[indices[-1] :]), updates, strict=True):
        yield _equal(*pair, "the sizes of its updates and of the part that they replace")
    yield from _indexed_by_tuples(call, data)


def _top_k(call: Call, data: Any, *_: Any) -> Checks:
    count = call.setting("K")
    yield _at_most(count if isinstance(count, int) else count[0], data[call.setting("axis")], "elements to choose from")


def _split(call: Call, data: Any, *_: Any) -> Checks:
    size, parts = data[call.setting("axis")], len(call.node.outputs)
    if sizes := call.setting("split"):
        yield _equal(size, sum(sizes), "the axis and the sum of its parts")
    else:
        yield _at_most(parts, size, "elements") if call.opset >= 18 else _multiple(size, parts, "the axis")


def _squeeze(call: Call, data: Any, *_: Any) -> Checks:
    for axis in call.setting("axes"):
        yield _equal(data[axis], 1, f"axis {axis} and 1")


def _pad(call: Call, data: Any, *_: Any) -> Checks:
    if call.setting("mode") == "reflect":
        pads, axes = call.setting("pads"), call.setting("axes") or range(len(data))
        for axis, *sides in zip(axes, pads, pads[len(axes) :], strict=False):
            yield _at_most(max(sides) + 1, data[axis], "elements to reflect") if max(sides) > 0 else None


def _stft(call: Call, signal: Any, _: Any, window: Any = (), *others: Any) -> Checks:
    yield _at_most(call.setting("frame_length") or window[0], signal[1], "samples for one frame")


def _space_to_depth(call: Call, data: Any) -> Checks:
    for side in data[2:]:
        yield _multiple(side, call.setting("blocksize"), "each side")


def _einsum(call: Call, *shapes: Any) -> Checks:
    sizes: dict[str, int | None] = {}
    terms = call.setting("equation").replace(" ", "").partition("->")[0].split(",")
    for term, shape in zip(terms, shapes, strict=True):
        before, _, after = term.partition("...")
        for letter, size in (*zip(before, shape, strict=False), *zip(after[::-1], shape[::-1], strict=False)):
            yield None if size == 1 else _equal(sizes.setdefault(letter, size), size, f"the sizes of {letter}")


def _attention(call: Call, query: Any, key: Any, value: Any, *_: Any) -> Checks:
    yield _equal(query[0], key[0], "the batches of its queries and keys")
    yield _equal(key[-2], value[-2], "the lengths of its keys and values")
    mask, past = (known and known.shape for known in [*call.inputs, None, None][3:5])
    if mask:
        yield from _broadcast(call, mask[-2:], (query[-2], key[-2] + (past[2] if past else 0)))


def _group_query_attention(call: Call, query: Any, *_: Any) -> Checks:
    key, _value, past_key, past_value, _last, total, cos = [*call.inputs, None][1:8]
    heads, key_heads = (call.node.attributes.get(name, 0) for name in ("num_heads", "kv_num_heads"))
    for cache in filter(None, (past_key, past_value)):
        batch, cached_heads, _length, width = cache.shape or ()
        yield _equal(batch, query[0], "the batches of its cache and queries")
        yield _equal(cached_heads, key_heads, "the heads of its cache and keys")
        yield _equal(width, query[2] // (heads if key else heads + 2 * key_heads), "the widths of its cache and heads")
    if cos and cos.shape and total and total.value is not None:
        yield _at_most(total.value.item(), cos.shape[0], "rows of rotary angles")


def _embed_layer_norm(call: Call, ids: Any, *_: Any) -> Checks:
    positions, position_ids = call.inputs[3], [*call.inputs, None, None][8]
    if positions and positions.shape and not position_ids:
        yield _at_most(ids[1], positions.shape[0], "rows of position embeddings")


_CHECKS: dict[str, Callable[..., Checks]] = {
    **dict.fromkeys(["MatMul", "MatMulInteger"], _matmul),
    **dict.fromkeys(["Conv", "ConvInteger"], _conv),
    **dict.fromkeys(["MaxPool", "AveragePool", "LpPool"], _windows),
    **dict.fromkeys(["ConvTranspose", "BatchNormalization", "InstanceNormalization"], _per_channel),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], _layer_norm),
    **dict.fromkeys(["LSTM", "GRU", "RNN"], _recurrent),
    **dict.fromkeys(["Gather", "GatherElements", "ScatterElements"], _indexed),
    "GatherND": _indexed_by_tuples,
    "ScatterND": _scatter_nd,
    "Attention": _attention,
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Einsum": _einsum,
    "Expand": _expand,
    "Gemm": _gemm,
    "Pad": _pad,
    "PRelu": _broadcast,
    "Reshape": _reshape,
    "STFT": _stft,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "TopK": _top_k,
    "com.microsoft::EmbedLayerNormalization": _embed_layer_norm,
    "com.microsoft::GroupQueryAttention": _group_query_attention,
}
