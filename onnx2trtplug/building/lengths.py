"""Has TensorRT take lists of lengths or ids as data on the GPU, where it would take them as a shape on the host.

TensorRT does that with any short list of integers from which a size follows, as in `arange(lengths.max())`. It then
needs a range for every value, and no default range fits if the values must agree with the sizes of other inputs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..control_flow.new_nodes import NewNodes
from ..graph import Model, Tensor
from ..graph.data_sizes import is_like_a_shape
from ..graph.folding import is_few
from ..graph.infer import Inference
from ..graph.model import discard
from ..graph.operators import op_of, reach
from ..graph.schemas import READS_ONLY_SHAPE
from ..profiles.ports import Port
from ..profiles.requests import Requests, element_names, fed_inputs

_OPSET_OF_CUMSUM = 11
_LONGEST_PADS = 16
"""A Pad takes two numbers for each of up to eight axes. No other list that describes a shape is as long."""
_READING_LENGTHS = ("ReduceMax", "ReduceMin", "ReduceSum", "Range")


def data_input_sets(model: Model, requests: Sequence[Requests], ports: Sequence[Port]) -> list[tuple[Tensor, ...]]:
    """Return the sets of inputs to take as data, in the order in which to try them.

    An input whose values the user gave a range is in no set. A short list is first tried as a shape, which saves a
    wait. A long list, such as each node's graph id, is first tried as data, since the engine would refuse the values
    that the default range leaves out.
    """
    names, given = {port.name for port in ports if port.holds_shape}, {name for each in requests for name in each}
    guessed = [t for t in fed_inputs(model) if t.name in names and given.isdisjoint(element_names(t))]
    lengths = tuple(filter(_may_be_data, guessed)) if model.opset >= _OPSET_OF_CUMSUM else ()
    long_lists = tuple(tensor for tensor in lengths if not is_like_a_shape(tensor))
    return list(dict.fromkeys([long_lists, lengths, ()]))


@contextmanager
def taken_as_data(lengths: Sequence[Tensor]) -> Iterator[None]:
    """Change the model so that TensorRT takes these inputs as data. An error in the block undoes that."""
    copies = {tensor: _pass_through_the_gpu(tensor) for tensor in lengths}
    try:
        yield
    except Exception:
        for tensor, same in copies.items():
            for node in list(same.readers):
                node.replace_input(same, tensor)
            discard(same)
        raise


def _may_be_data(tensor: Tensor) -> bool:
    return len(element_names(tensor)) > _LONGEST_PADS or _holds_lengths(tensor)


def _holds_lengths(tensor: Tensor) -> bool:
    following = reach([tensor], lambda t: [out for node in t.readers for out in node.outputs if out and is_few(out)])
    return any(op_of(node) in _READING_LENGTHS for each in following for node in each.readers)


def _pass_through_the_gpu(tensor: Tensor) -> Tensor:
    """The host does not compute a CumSum, which changes nothing along an axis of one element."""
    readers = [node for node in tensor.readers if node.op not in READS_ONLY_SHAPE]
    new = NewNodes(tensor.graph, Inference(tensor.graph.model), tensor.name)
    same = new.add("Reshape", new.add("CumSum", new.add("Reshape", tensor, [-1, 1]), 1), list(tensor.spec.shape))
    for node in readers:
        node.replace_input(tensor, same)
    return same
