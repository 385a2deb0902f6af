"""Makes up inputs for a whole model, for `verify` and for the choice of precision."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from ..errors import Unsupported
from ..graph import Model, Node, Tensor
from ..graph.operators import MOVING, op_of, reach
from ..profiles.requests import element_names, fed_inputs
from ..tensors.dtypes import float32
from ..tensors.sizes import is_static, substitute
from .random_arrays import make_valid
from .sizes import Sizes

_INDEXING = frozenset({"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"})
_FEW = 8
_SHARE_OF_ONES = 0.8


def made_up_inputs(
    model: Model, sizes: Sizes, positive: bool = False, original: Model | None = None
) -> dict[str, np.ndarray]:
    """Return a seeded random array for each input. Raises Unsupported if an input has no type or no rank.

    With `positive`, floats are between 0 and 1, which suits a model that takes their root or logarithm.
    `original` is the model before the rules ran, which still shows what a plugin's indices choose from.
    """
    random = np.random.default_rng(0)
    before = {tensor.name: tensor for tensor in fed_inputs(original or model)}
    feeds = {
        tensor: _made_up(tensor, before.get(tensor.name, tensor), sizes, positive, random)
        for tensor in fed_inputs(model)
    }
    with suppress(Unsupported):
        make_valid(model, model.graph.sorted_nodes(), feeds, random)
    return {tensor.name: array for tensor, array in feeds.items()}


def _made_up(tensor: Tensor, before: Tensor, sizes: Sizes, positive: bool, random: np.random.Generator) -> np.ndarray:
    dtype, shape = tensor.spec.dtype, sizes.shape_of(tensor)
    if dtype.kind in "fV":
        is_setting = _is_few(tensor) and not all(map(_is_few, fed_inputs(tensor.graph.model)))
        if positive or is_setting:  # such as a temperature or a speed, beside the real data
            return np.asarray(random.uniform(0.5 if is_setting else 0.01, 1, shape), dtype)
        return np.asarray(random.standard_normal(shape, float32), dtype)
    if any(name in sizes.dimensions for name in element_names(tensor)) and tensor.spec.shape == tuple(shape):
        return np.array([sizes.dimensions.get(name, 1) for name in element_names(tensor)], dtype).reshape(shape)
    if rows := _rows_indexed_by(tensor):
        # Tables begin with their special tokens, which cause the largest activations of language models.
        return np.asarray(np.minimum(rows ** random.random(shape), rows) - 1, dtype)
    if images := _images_chosen_by(before):
        return np.asarray(random.integers(0, images, shape), dtype)
    if len(shape) < 2 and "len" in tensor.name.lower():
        return np.full(shape, _shortest_sequence(tensor.graph.model, sizes), dtype)
    if np.prod(shape) > _FEW and (positions := _positions_indexed_by(before, sizes)):
        return np.asarray(random.integers(0, positions, shape), dtype)
    if dtype.itemsize == 1 and dtype.kind in "iu":
        return np.asarray(random.integers(0, 128 if dtype.kind == "i" else 256, shape), dtype)
    # A few integers are likely to be sizes or flags, for which 1 is safe. More are likely to be a mask.
    values = np.ones(shape, dtype)
    if values.size > _FEW:
        values[..., 1:] = (random.random(shape) < _SHARE_OF_ONES)[..., 1:]
    return values


def _is_few(tensor: Tensor) -> bool:
    return tensor.spec.rank < 2 and isinstance(size := tensor.spec.size, int) and size <= _FEW


def _shortest_sequence(model: Model, sizes: Sizes) -> int:
    """Return a value for an input that gives the lengths of sequences: the smallest dynamic size after the batch."""
    axes = [list(zip(tensor.spec.shape, sizes.shape_of(tensor), strict=True))[1:] for tensor in fed_inputs(model)]
    return min((size for each in axes for declared, size in each if size and not is_static(declared)), default=1)


def _lookups(indices: Tensor) -> list[Node]:
    """Return the nodes that take these integers, or some of them, as positions in their first input."""

    def moved(tensor: Tensor) -> list[Tensor | None]:
        moving = [node for node in tensor.readers if op_of(node) in {*MOVING, "Cast"} and node.inputs[0] is tensor]
        return [output for node in moving for output in node.outputs]

    readers = [(node, tensor) for tensor in reach([indices], moved) for node in tensor.readers]
    return [node for node, tensor in readers if op_of(node) in _INDEXING and node.inputs[1] is tensor]


def _images_chosen_by(indices: Tensor) -> int | None:
    """If these integers say which image of a batch each box of a RoiAlign lies in, return how many there must be."""
    maps = [node.inputs[0] for node in indices.readers if op_of(node) == "RoiAlign" and node.inputs[2] is indices]
    batches = [each.shape[0] if each and each.shape else 1 for each in maps]
    return min((size if isinstance(size, int) else 1 for size in batches), default=None)


def _rows_indexed_by(indices: Tensor) -> int | None:
    """Return the length of the shortest stored table in which these integers are looked up, if there is one."""
    tables = [(node.inputs[0], node.attributes.get("axis", 0)) for node in _lookups(indices) if node.op == "Gather"]
    lengths = [table.shape[axis] for table, axis in tables if table and table.constant and table.shape]
    return min((length for length in lengths if isinstance(length, int)), default=None)


def _positions_indexed_by(indices: Tensor, sizes: Sizes) -> int | None:
    """Return how many positions these integers can choose from in any tensor, as edges choose a graph's nodes."""
    lengths = []
    for node in _lookups(indices):
        if (data := node.inputs[0]) and data.shape:
            is_nd, first = node.op.endswith("ND"), node.attributes.get("batch_dims", 0)
            depth = node.inputs[1].shape[-1] if is_nd and node.inputs[1] and node.inputs[1].shape else None
            last = first + depth if isinstance(depth, int) else None
            axes = data.shape[first:last] if is_nd else [data.shape[node.attributes.get("axis", 0)]]
            lengths += [1 if size == sizes.batch else substitute(size, sizes.dimensions) for size in axes]
    return min((length for length in lengths if isinstance(length, int)), default=None)
