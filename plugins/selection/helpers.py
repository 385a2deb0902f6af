"""What the rules of this family ask about the graph around a match."""

from collections.abc import Callable, Iterable, Iterator

from onnx2trtplug.sdk import FLOATS, INDICES, Dim, helper, symbols
from onnx2trtplug.sdk.graph import Tensor, has_data_dependent_size, numbers, size_inputs

_FEW = 8
_LARGEST_SHAPE_TENSOR = 64
_NEVER_ON_THE_HOST = ("ArgMax", "ArgMin", "TopK")
_LOOPS = ("GRU", "LSTM", "Loop", "RNN", "Scan")
_SLICING = ("Slice", "Split", "TopK")


@helper
def is_declared_as(tensor: Tensor, dtype: str) -> bool:
    """Return whether the model gives `tensor` this type. It need not give the output of a custom node any."""
    return str(tensor.dtype) == dtype


@helper
def is_one_of(size: Tensor, sizes: Tensor) -> bool:
    """Return whether shape arithmetic shows that the one number in `size` is among those in `sizes`."""
    wanted = numbers(size)
    return wanted is not None and len(wanted) == 1 and wanted[0] in (numbers(sizes) or ())


@helper
def is_selected_along(x: Tensor, axis: int) -> bool:
    """Return whether the size of this axis follows from a node such as NonZero, and so can be 0."""
    names = symbols(x.spec.shape[axis])

    def sources(tensor: Tensor) -> list[Tensor]:
        return [each for each in _inputs(tensor) if any(names & symbols(size) for size in each.shape or ())]

    return any(tensor.producer and has_data_dependent_size(tensor.producer) for tensor in _reach(x, sources))


@helper
def has_computed_size(x: Tensor) -> bool:
    """Return whether a size of `x` follows from a value that the model computes, as in `arange(lengths.max())`.

    The size of a slice does not count, since it cannot exceed that of the whole.
    """
    given = {name for tensor in x.graph.inputs for size in tensor.shape or () for name in symbols(size)}

    def sources(tensor: Tensor) -> list[Tensor]:
        node = tensor.producer
        is_known = tensor.shape is not None and all(symbols(size) <= given for size in tensor.shape)
        if node is None or has_data_dependent_size(node) or (is_known and not tensor.from_shapes):
            return []
        deciding = node.inputs[:1] if node.op in _SLICING else node.inputs
        return [each for each in deciding if each and not each.constant]

    nodes = (tensor.producer for tensor in _reach(x, sources) if tensor.producer and sources(tensor))
    return any(not size.from_shapes for node in nodes if node.op not in _SLICING for size in size_inputs(node))


@helper
def is_size_from_floats(y: Tensor) -> bool:
    """Return whether `y` is where data first becomes the integers that decide a size.

    That is at one integer, or else at a list of a few that is used whole, as a height and a width are.
    """
    if y.from_shapes or y.dtype not in INDICES or not _is_like_a_shape(y):
        return False
    is_one = _count(y) == 1
    is_like_y = _is_one_integer if is_one else _is_few_integers
    if all(is_like_y(source) and not _is_from_plugin(source) for source in _inputs(y)):
        return False

    def results(tensor: Tensor) -> list[Tensor]:
        readers = [node for node in tensor.readers if node.op not in ("Shape", "Size")]
        outputs = [each for node in readers for each in node.outputs if each and _is_like_a_shape(each)]
        return outputs if is_one else [each for each in outputs if _is_few_integers(each) and _count(each) != 1]

    is_size = any(tensor in size_inputs(node) for tensor in _reach(y, results) for node in tensor.readers)
    return is_size and is_size_from_data(y)


@helper
def is_size_from_data(sizes: Tensor) -> bool:
    """Return whether the GPU computes any of these sizes."""
    if sizes.from_shapes:
        return False
    wanted_on_the_host = _reach(sizes, _inputs_on_the_host)
    return any(map(_cannot_be_on_the_host, _reach(sizes, _inputs))) or any(map(_is_long_input, wanted_on_the_host))


@helper
def comes_after_a_loop(x: Tensor) -> bool:
    """Return whether `x` is computed from the result of a node that TensorRT builds as a loop."""
    return any(tensor.producer and tensor.producer.op in _LOOPS for tensor in _reach(x, _inputs))


def _inputs(tensor: Tensor) -> list[Tensor]:
    """Return the tensors whose values, and not only whose shapes, `tensor` is computed from."""
    return [each for each in (tensor.producer.inputs if tensor.producer else ()) if each and not each.from_shapes]


def _inputs_on_the_host(tensor: Tensor) -> list[Tensor]:
    """Return the tensors that TensorRT would need on the host in order to compute `tensor` there."""
    return [] if tensor.producer and tensor.producer.op in _NEVER_ON_THE_HOST else _inputs(tensor)


def _reach(start: Tensor, step: Callable[[Tensor], Iterable[Tensor]]) -> Iterator[Tensor]:
    """Yield `start` and whatever repeating `step` leads to, nearest first."""
    queue, seen = [start], {start}
    for tensor in queue:
        yield tensor
        queue += (fresh := [each for each in dict.fromkeys(step(tensor)) if each not in seen])
        seen.update(fresh)


def _count(tensor: Tensor) -> Dim | None:
    return None if tensor.shape is None or tensor.dtype is None else tensor.spec.size


def _is_one_integer(tensor: Tensor) -> bool:
    return _count(tensor) == 1 and tensor.dtype in INDICES


def _is_few_integers(tensor: Tensor) -> bool:
    return _is_like_a_shape(tensor) and tensor.dtype in INDICES


def _cannot_be_on_the_host(tensor: Tensor) -> bool:
    """TensorRT takes a small input on the host if a size follows from it, which works only for a list of integers."""
    is_small_input = tensor.producer is None and _count(tensor) in range(_LARGEST_SHAPE_TENSOR + 1)
    is_refused = is_small_input and (tensor.dtype not in INDICES or tensor.spec.rank > 1)
    return is_refused or tensor.dtype in FLOATS or _is_from_plugin(tensor)


def _is_long_input(tensor: Tensor) -> bool:
    """Return whether `tensor` is a static input that is too long for the host. TensorRT still tries it, and fails."""
    count = _count(tensor)
    return tensor in tensor.graph.inputs and isinstance(count, int) and count > _LARGEST_SHAPE_TENSOR


def _is_like_a_shape(tensor: Tensor) -> bool:
    return _count(tensor) in range(_FEW + 1)


def _is_from_plugin(tensor: Tensor) -> bool:
    return tensor.producer is not None and tensor.producer.domain != ""
