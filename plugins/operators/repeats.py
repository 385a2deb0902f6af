"""Recognises what PyTorch's older exporter makes of `torch.repeat_interleave` with a count for each row."""

from typing import Any

from onnx2trtplug.sdk import Unsupported, helper, require
from onnx2trtplug.sdk.graph import Node, Tensor, first_input, made_by, numbers, origin, setting

_MISMATCH = "the pieces are not those of torch.repeat_interleave"


@helper
def repeated_in_pieces(y: Tensor) -> list[Tensor]:
    """Return the data and the counts, if the Concat that computes `y` joins one repeated piece for each row."""
    concat = _node(y, "Concat")
    axis = setting(concat, "axis")
    splits = []
    for parts, along in zip(
        zip(*(_row_and_count(t, axis) for t in concat.inputs), strict=True), (axis, 0), strict=True
    ):
        split = _node(parts[0], "Split")
        require(list(parts) == list(split.outputs) and setting(split, "axis") == along, _MISMATCH)
        require(all(part.spec.shape[along] == 1 for part in parts), _MISMATCH)
        splits.append(first_input(split))
    return splits


@helper
def repeated_in_loop(sequence: Tensor, axis: int) -> list[Tensor]:
    """Return the data and the counts, if the Loop that fills `sequence` appends one repeated piece for each row."""
    loop = _node(sequence, "Loop")
    body = loop.bodies["body"]
    require(len(body.inputs) == 3 and len(body.outputs) == 2, _MISMATCH)
    step, going, earlier = body.inputs
    for condition in loop.inputs[1], body.outputs[0]:
        require(condition is None or origin(condition) is going or numbers(condition) == [True], _MISMATCH)
    append = _node(body.outputs[1], "SequenceInsert")
    require(len(append.inputs) == 2 and append.inputs[0] is earlier, _MISMATCH)
    wholes = []
    for part, along in zip(_row_and_count(append.inputs[1], axis), (axis, 0), strict=True):
        read = _node(part, "Gather")  # The export has a SequenceAt, which is removed before the rules run.
        require(origin(setting(read, "indices")) is step and setting(read, "axis") == along, _MISMATCH)
        require(first_input(read).graph is not body, _MISMATCH)
        wholes.append(first_input(read))
    require(numbers(loop.inputs[0]) == [wholes[0].spec.shape[axis]], _MISMATCH)
    return wholes


def _row_and_count(piece: Any, axis: int) -> tuple[Tensor, Tensor]:
    """A piece is one row that is given a new axis, expanded along that, and reshaped so that the two axes are one."""
    reshape = _node(piece, "Reshape")
    expand = _node(first_input(reshape), "Expand")
    unsqueeze = _node(first_input(expand), "Unsqueeze")
    row, target = first_input(unsqueeze), numbers(setting(reshape, "shape"))
    require(axis >= 0 and numbers(setting(unsqueeze, "axes")) == [axis + 1], _MISMATCH)
    # The Where turns the -1 that stands for a dynamic size into 1.
    sizes = _node(_node(setting(expand, "shape"), "Where").inputs[2], "Concat")
    require(len(sizes.inputs) == 3, _MISMATCH)
    before, count, after = filter(None, sizes.inputs)
    require(before.constant and after.constant and before.spec.size == axis + 1, _MISMATCH)
    expanded = [*numbers(before), *numbers(after)]
    require(target is not None and len(target) == len(expanded) == row.spec.rank, _MISMATCH)
    for at, (size, wanted, final) in enumerate(zip(row.spec.shape, expanded, target, strict=True)):
        kept = [-1] if at == axis else [size, 0] if at < axis else [size]
        require(wanted in (size, 1, -1) and final in kept, _MISMATCH)
    return row, count


def _node(tensor: Any, op: str) -> Node:
    if (node := made_by(tensor, op) or made_by(origin(tensor, reshapes=False), op)) is None:
        raise Unsupported(_MISMATCH)
    return node
