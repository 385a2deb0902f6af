"""Has TensorRT take the lengths of sequences as data on the GPU, where it would take them as a shape on the host.

TensorRT does that with any short list of integers from which a size follows, as in `arange(lengths.max())`. It then
needs a range for every value, and no default range fits if the values must agree with the sizes of other inputs.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..control_flow.new_nodes import NewNodes
from ..graph import Model, Tensor
from ..graph.folding import is_few
from ..graph.infer import Inference
from ..graph.operators import op_of, reach
from ..graph.schemas import READS_ONLY_SHAPE
from ..profiles.ports import Port
from ..profiles.requests import Requests, element_names, fed_inputs

_OPSET_OF_CUMSUM = 11
_READING_LENGTHS = ("ReduceMax", "ReduceMin", "ReduceSum", "Range")


def take_lengths_as_data(model: Model, requests: Sequence[Requests], ports: Sequence[Port]) -> list[Tensor]:
    """Change each such input for whose values the user gave no range, and return those inputs."""
    names, given = {port.name for port in ports if port.holds_shape}, {name for each in requests for name in each}
    guessed = [t for t in fed_inputs(model) if t.name in names and given.isdisjoint(element_names(t))]
    lengths = list(filter(_holds_lengths, guessed)) if model.opset >= _OPSET_OF_CUMSUM else []
    for tensor in lengths:
        _pass_through_the_gpu(tensor)
    return lengths


def _holds_lengths(tensor: Tensor) -> bool:
    following = reach([tensor], lambda t: [out for node in t.readers for out in node.outputs if out and is_few(out)])
    return any(op_of(node) in _READING_LENGTHS for each in following for node in each.readers)


def _pass_through_the_gpu(tensor: Tensor) -> None:
    """The host does not compute a CumSum, which changes nothing along an axis of one element."""
    readers = [node for node in tensor.readers if node.op not in READS_ONLY_SHAPE]
    new = NewNodes(tensor.graph, Inference(tensor.graph.model), tensor.name)
    same = new.add("Reshape", new.add("CumSum", new.add("Reshape", tensor, [-1, 1]), 1), list(tensor.spec.shape))
    for node in readers:
        node.replace_input(tensor, same)
