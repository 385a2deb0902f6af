"""Computes what is read from a sequence directly from the tensors that went into it. TensorRT has no sequences."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx

from ..errors import Unsupported
from ..graph import Node, Tensor
from ..graph.folding import FEW
from ..graph.operators import fill_of, op_of
from .new_nodes import Copies, NewNodes, whole_number
from .tensor_split import even_sizes

LONGEST = 4096
"""The most tensors that a sequence is taken apart into."""
MAKERS = frozenset({"SequenceEmpty", "SequenceConstruct", "SplitToSequence", "SequenceInsert", "SequenceErase"})
READERS = frozenset({"SequenceAt", "SequenceLength", "ConcatFromSequence", "SequenceMap"})


class Pieces:
    """The sequence that a SplitToSequence makes, whose length may be dynamic."""

    def __init__(self, node: Node, new: NewNodes) -> None:
        self._new = new
        self.whole, *rest = filter(None, node.inputs)
        self.axis = node.attributes.get("axis", 0) % max(len(self.whole.spec.shape), 1)
        self._sizes = even_sizes(node, new) or (_as_int64(new, rest[0]) if rest else new.tensor(1))
        self._is_list = len(self._sizes.spec.shape) > 0
        # ONNX ignores `keepdims` if sizes are given. ONNX Runtime heeds it for one number, and PyTorch relies on that.
        self._drops_axis = not self._is_list and not node.attributes.get("keepdims", 1)
        if self._is_list and fill_of(self._sizes) == 1:
            self._sizes, self._is_list = new.tensor(1), False
        self._is_one = not self._is_list and self._sizes.constant and whole_number(self._sizes) == 1
        if self._drops_axis and not self._is_one:
            raise Unsupported(f"{node.label} has keepdims=0 and pieces that may be longer than 1")

    def length(self) -> Tensor:
        add = self._new.add
        if self._is_list:
            return add("Gather", add("Shape", self._sizes), 0)
        total = add("Gather", add("Shape", self.whole), self.axis)
        return total if self._is_one else add("Div", add("Add", total, add("Sub", self._sizes, 1)), self._sizes)

    def at(self, index: Tensor) -> Tensor:
        add, length = self._new.add, self.length()
        if _counts_iterations(index):
            # A file may declare the counter as a list of one number, and ONNX Runtime then gives it that shape.
            index = add("Reshape", index, [])
        elif not index.constant:
            index = add("Where", add("Less", index, 0), add("Add", index, length), index)
        elif length.constant:
            index = self._new.tensor(range(whole_number(length))[whole_number(index)])  # It may be out of range.
        elif whole_number(index) < 0:
            index = add("Add", index, length)
        if self._drops_axis:
            return add("Gather", self.whole, index, axis=self.axis)
        index = add("Unsqueeze", index, [0])
        if self._is_one and not index.constant:
            return add("Gather", self.whole, index, axis=self.axis)
        if self._is_list:
            start, size = self._start(index), add("Gather", self._sizes, index)
        else:
            start, size = add("Mul", index, self._sizes), self._sizes
            if not index.constant and size.constant and self._is_even():
                # Unlike a slice, this has a shape that does not depend on the index.
                return add("Gather", self.whole, add("Add", start, list(range(whole_number(size)))), axis=self.axis)
        return add("Slice", self.whole, start, add("Add", start, size), [self.axis])

    def joined(self, axis: int, new_axis: bool) -> Tensor | None:
        """Return what ConcatFromSequence makes of them, if that needs no node for each piece."""
        new, rank = self._new, len(self.whole.spec.shape) - self._drops_axis
        axis %= max(rank + new_axis, 1)
        if not self._drops_axis and not new_axis and axis == self.axis:
            return self.whole
        if not self._is_one:
            return None
        whole = self.whole if self._drops_axis else new.add("Unsqueeze", self.whole, [self.axis + 1])
        stacked = new.move_axis(whole, self.axis, axis)
        return stacked if new_axis else new.merge_axes(stacked, axis)

    def _start(self, index: Tensor) -> Tensor:
        add, start = self._new.add, self._new.tensor([0])
        if self._sizes.constant and index.constant:
            return self._new.tensor([self._sizes.value[: whole_number(index)].sum()])
        if not index.constant or whole_number(index) > FEW:
            return add("ReduceSum", add("Slice", self._sizes, start, index), [0])
        for position in range(whole_number(index)):  # Inference follows sizes through these, but not through a sum.
            start = add("Add", start, add("Gather", self._sizes, [position]))
        return start

    def _is_even(self) -> bool:
        return self.whole.spec.shape[self.axis] % whole_number(self._sizes) == 0


class _Piece(NamedTuple):
    """A piece that is cut out only if it is read."""

    pieces: Pieces
    position: int


def is_sequence(tensor: Tensor | None) -> bool:
    if tensor is None:
        return False
    if tensor.other_type is not None:
        return onnx.TypeProto.FromString(tensor.other_type).HasField("sequence_type")
    return op_of(source_of(tensor).producer) in MAKERS


def source_of(tensor: Tensor) -> Tensor:
    """Return the tensor of which this one is a copy, or itself."""
    while tensor.producer and op_of(tensor.producer) == "Identity" and tensor.producer.inputs[0]:
        tensor = tensor.producer.inputs[0]
    return tensor


def tensors_in(sequence: Tensor, new: NewNodes) -> list[Tensor]:
    """Raises Unsupported unless the length of the sequence is known."""
    return [_made(item, new) for item in _items(sequence, new)]


def read_sequence(node: Node, new: NewNodes) -> list[Tensor]:
    """Return tensors that equal the outputs of `node`, which is one of the READERS."""
    sequence, *rest = filter(None, node.inputs)
    if node.op == "SequenceMap":
        return _map(node, new)
    maker = source_of(sequence).producer
    pieces = Pieces(maker, new) if maker and op_of(maker) == "SplitToSequence" else None
    if node.op == "SequenceLength":
        return [pieces.length() if pieces else new.tensor(len(_items(sequence, new)))]
    if node.op == "SequenceAt":
        index = _as_int64(new, rest[0] if rest[0].shape == () else new.add("Reshape", rest[0], []))
        if pieces:
            return [pieces.at(index)]
        if index.constant:
            return [_made(_items(sequence, new)[whole_number(index)], new)]
        return [_choose(tensors_in(sequence, new), index, new)]
    axis, new_axis = node.attributes["axis"], bool(node.attributes.get("new_axis"))
    if pieces and (joined := pieces.joined(axis, new_axis)):
        return [joined]
    if not (tensors := tensors_in(sequence, new)):
        raise Unsupported("the sequence is empty")
    return [new.stack(tensors, axis) if new_axis else new.add("Concat", *tensors, axis=axis)]


def edits_of(sequence: Tensor) -> tuple[Node | None, list[Node]]:
    """Return the node that first made the sequence, and the insertions and erasures since, in order."""
    edits = []
    while (maker := source_of(sequence).producer) and op_of(maker) in ("SequenceInsert", "SequenceErase"):
        sequence = next(filter(None, maker.inputs))
        edits.append(maker)
    return maker, edits[::-1]


def _items(sequence: Tensor, new: NewNodes) -> list[Tensor | _Piece]:
    maker, edits = edits_of(sequence)
    items: list[Tensor | _Piece]
    if maker and op_of(maker) in ("SequenceEmpty", "SequenceConstruct"):
        items = [*filter(None, maker.inputs)]
    elif maker and op_of(maker) == "SplitToSequence":
        pieces = Pieces(maker, new)
        if (length := whole_number(pieces.length())) > LONGEST:
            raise Unsupported(f"the sequence has more than {LONGEST:,} tensors")
        items = [_Piece(pieces, position) for position in range(length)]
    else:
        raise Unsupported(f"the length of {sequence.name} is not known")
    for edit in edits:
        _, *rest = filter(None, edit.inputs)
        if edit.op == "SequenceErase":
            del items[whole_number(rest[0]) if rest else -1]
        elif abs(position := whole_number(rest[1]) if rest[1:] else len(items)) <= len(items):
            items.insert(position, rest[0])
        else:
            raise IndexError(position)
    return items


def _made(item: Tensor | _Piece, new: NewNodes) -> Tensor:
    return item if isinstance(item, Tensor) else item.pieces.at(new.tensor(item.position))


def _choose(tensors: list[Tensor], index: Tensor, new: NewNodes) -> Tensor:
    if len({tensor.spec.shape for tensor in tensors}) != 1:
        raise Unsupported("the position is not a constant, and the tensors differ in shape")
    index = new.add("Where", new.add("Less", index, 0), new.add("Add", index, len(tensors)), index)
    return new.add("Gather", new.stack(tensors), index)


def _map(node: Node, new: NewNodes) -> list[Tensor]:
    body = node.bodies["body"]
    arguments = dict(zip(body.inputs, filter(None, node.inputs), strict=True))
    columns = {inner: tensors_in(outer, new) for inner, outer in arguments.items() if is_sequence(outer)}
    if not (rows := list(zip(*columns.values(), strict=True))):
        raise Unsupported("the sequence is empty")
    copies: Copies = dict(arguments)
    results = []
    for row in rows:
        copies.update(zip(columns, row, strict=True))
        results.append(new.copy(body, copies))
    return [new.add("SequenceConstruct", *column) for column in zip(*results, strict=True)]


def _counts_iterations(tensor: Tensor) -> bool:
    return op_of(tensor.graph.owner) == "Loop" and tensor is tensor.graph.inputs[0]


def _as_int64(new: NewNodes, tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == np.int64 else new.add("Cast", tensor, to=onnx.TensorProto.INT64)
