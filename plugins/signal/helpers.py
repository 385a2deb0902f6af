"""Recognises the scatters in which PyTorch's export of `torch.istft` adds up the squares of the window."""

from typing import Any

import numpy as np

from onnx2trtplug.sdk import Unsupported, helper, require
from onnx2trtplug.sdk.graph import RESHAPES, Node, Tensor, first_input, made_by, numbers, origin, setting

_MISMATCH = "the scatters are not those of torch.istft"


@helper
def window_in_scatters(y: Tensor) -> list[Any]:
    """Follow the ScatterND nodes that lead to `y`, each of which must add one number at the start of every frame.

    Return the tensor that the first one adds to, how far the indices of each lie from the last one's, and the numbers.
    """
    steps: list[Node] = []
    while (step := made_by(y, "ScatterND")) and setting(step, "reduction") == "add":
        steps.append(step)
        y = origin(first_input(step), reshapes=False)
    require(len(steps) > 1, _MISMATCH)
    starts, offsets = zip(*(_starts_and_offset(setting(step, "indices")) for step in steps), strict=True)
    require(len(set(starts)) == 1, _MISMATCH)
    values = [_only_value(setting(step, "updates")) for step in steps]
    return [y, [offset - offsets[0] for offset in offsets], values]


def _starts_and_offset(indices: Tensor) -> tuple[Tensor | bytes, int]:
    """Split the indices into a part that all the steps must share, and a number that is added to it."""
    require(indices.spec.rank == 2 and indices.spec.shape[1] == 1, _MISMATCH)
    if indices.constant:
        require(indices.value.size > 0, _MISMATCH)
        return (indices.value - indices.value[0]).tobytes(), int(indices.value[0, 0])
    starts = origin(indices)
    if (shift := made_by(starts, "Add")) and (offset := numbers(shift.inputs[1])) and len(offset) == 1:
        require(isinstance(offset[0], int), _MISMATCH)
        return first_input(shift), offset[0]
    return starts, 0


def _only_value(updates: Tensor) -> float:
    """Return the number that all the updates equal. It is stored, or picked from a window that each frame repeats."""
    source = _before(updates, "Expand", "Identity", "Transpose", *RESHAPES)
    if source.constant:
        values = source.value
    elif (pick := made_by(source, "Gather")) and setting(pick, "axis") == -1:
        window, column = _before(first_input(pick), "Expand"), setting(pick, "indices")
        require(window.constant and column.constant and window.spec.rank > 0, _MISMATCH)
        values = np.take(window.value, column.value, -1, mode="wrap")
    else:
        raise Unsupported(_MISMATCH)
    require(np.unique(values).size == 1, _MISMATCH)
    return float(values.flat[0])


def _before(tensor: Tensor, *ops: str) -> Tensor:
    """Go back through any of these operators, but not past a constant."""
    while not tensor.constant and (node := made_by(tensor, *ops)):
        tensor = first_input(node)
    return tensor
