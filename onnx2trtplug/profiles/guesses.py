"""Guesses what each dynamic dimension counts, from its name and its place, and so which sizes would be useful."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from ..graph import Model, Node, Tensor
from ..tensors.dtypes import is_float
from ..tensors.sizes import Size
from .requests import Range, dynamic_dimensions, fed_inputs


class Kind(NamedTuple):
    range: Range
    trial: int
    """The size at which relations between dimensions are looked for."""
    step: int
    """A change of size that most models allow."""
    is_batch: bool = False
    is_side: bool = False


BATCH = Kind(Range(1, 8, 32), 2, 1, is_batch=True)
LENGTH = Kind(Range(1, 128, 512), 16, 4)
PAST = LENGTH._replace(range=Range(0, 128, 512))
"""The length of a KV cache, which is empty when the prompt is read."""
ENCODED = LENGTH._replace(range=Range(1, 128, 1500))
"""The length of an encoder's output. Whisper's always has 1500 positions."""
IMAGE_SIDE = Kind(Range(64, 256, 1024), 256, 64, is_side=True)
VOLUME_SIDE = Kind(Range(16, 64, 128), 64, 32, is_side=True)
FRAMES = LENGTH._replace(range=Range(1, 16, 64))
VIDEO_SIDE = IMAGE_SIDE._replace(range=Range(64, 256, 512))
ITEMS = LENGTH._replace(range=Range(1, 1024, 16_384))
"""The nodes of a graph, the points of a cloud, or the boxes that a detector chooses among."""
EDGES = LENGTH._replace(range=Range(1, 8192, 131_072))
AUDIO = Kind(Range(400, 80_000, 480_000), 81_920, 2560)
"""25 ms, 5 s and 30 s at 16 kHz."""
AUDIO_BATCH = BATCH._replace(range=Range(1, 1, 8))

_AUDIO_NAME = re.compile(r"audio|waveform|(?<![a-z])(wavs?|pcm)(?![a-z])")
_ITEMS_NAME = re.compile(r"(?<![a-z])(nodes?|points?|vertices|atoms?|boxes|anchors|priors|proposals|rois)(?![a-z])")
_EDGES_NAME = re.compile(r"(?<![a-z])edges?(?![a-z])")
_LENGTH_NAME = re.compile(r"seq|length|^time(_?steps)?$")
_LEAST_AUDIO_STRIDE = 64


def guess_kinds(model: Model) -> dict[str, Kind]:
    places = dynamic_dimensions(model)
    kinds = {name: _by_name_and_place(name, *place) for name, place in places.items()}
    inputs = [tensor for tensor in fed_inputs(model) if tensor.shape]
    has_image = any(kind is IMAGE_SIDE for kind in kinds.values())
    for tensor in inputs:
        assert tensor.shape is not None
        # Beside an image, an input such as DETR's pixel_mask is an image without channels.
        sides = [str(size) for size in tensor.shape[1:] if isinstance(size, Size) and kinds[str(size)] is LENGTH]
        if has_image and len(tensor.shape) == 3 and len(set(sides)) == 2 and not _LENGTH_NAME.search("".join(sides)):
            kinds |= dict.fromkeys(sides, IMAGE_SIDE)
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, Size) and _is_cache(tensor, axis):
                kinds[str(size)] = PAST
        if isinstance(samples := tensor.shape[-1], Size) and _is_waveform(tensor):
            kinds = {name: AUDIO_BATCH if kind is BATCH else kind for name, kind in kinds.items()}
            kinds[str(samples)] = AUDIO
    return kinds | _graph_dimensions(model, inputs) | _box_dimensions(model, inputs)


def _graph_dimensions(model: Model, inputs: list[Tensor]) -> dict[str, Kind]:
    """A graph network takes its edges as integers of shape [2, edges], and scatters messages along them."""
    shapes = [(tensor, tensor.shape) for tensor in inputs if tensor.shape and tensor.dtype is not None]
    edges = {shape[1] for t, shape in shapes if t.spec.dtype.kind == "i" and len(shape) == 2 and shape[0] == 2}
    if not edges or not any(node.op.startswith("Scatter") for node in model.nodes()):
        return {}
    rows = {shape[0] for _, shape in shapes if "batch" not in str(shape[0]).lower()}
    return {str(size): EDGES if size in edges else ITEMS for size in rows | edges if isinstance(size, Size)}


def _box_dimensions(model: Model, inputs: list[Tensor]) -> dict[str, Kind]:
    """In a model with NMS, a float input of shape [boxes, 4] or [batch, boxes, 4] is taken to hold the boxes."""
    shapes = [t.shape for t in inputs if t.shape and len(t.shape) in (2, 3) and t.shape[-1] == 4 and is_float(t.dtype)]
    if not shapes or not any(node.op == "NonMaxSuppression" for node in model.nodes()):
        return {}
    return {str(shape[-2]): ITEMS for shape in shapes if isinstance(shape[-2], Size)}


def _by_name_and_place(name: str, tensor: Tensor, axis: int) -> Kind:
    words, rank = "" if name.endswith("]") else name.lower(), len(tensor.shape or ())
    if "batch" in words:
        return BATCH
    if _EDGES_NAME.search(words):
        return EDGES
    if _ITEMS_NAME.search(words):
        return ITEMS
    if "past" in words and words.isidentifier():
        return PAST
    if rank == 3 and _is_side_of_one_image(words, tensor):
        return IMAGE_SIDE
    is_length = bool(_LENGTH_NAME.search(words))
    if rank == 3 and axis < 2 and not is_length and any(_reads_time_first(node, tensor) for node in tensor.readers):
        return BATCH if axis else LENGTH
    if axis == 0 and not is_length:
        return BATCH
    if axis and _is_video(tensor):
        return VIDEO_SIDE if axis in ((2, 3) if (tensor.shape or ())[4] == 3 else (3, 4)) else FRAMES
    is_length |= rank == 4 and axis == 2 and bool(re.search("past|cache", tensor.name.lower()))
    if "encoder" in tensor.name.lower() and rank > 2 and axis == rank - 2 and (is_length or rank == 3):
        return ENCODED
    if is_length or rank < 4:
        return LENGTH
    return IMAGE_SIDE if rank == 4 else VOLUME_SIDE


def _is_side_of_one_image(words: str, tensor: Tensor) -> bool:
    """torchvision's detectors, among others, take one picture with no batch axis."""
    channels, *sides = tensor.shape or ()
    is_rgb = channels == 3 and all(isinstance(side, Size) for side in sides)
    return is_rgb or ("height" in str(tensor.shape).lower() and bool(re.search("height|width", words)))


def _is_video(tensor: Tensor) -> bool:
    """A batch of clips, or of views from several cameras, has three colours before, after or between its other axes."""
    shape = tensor.shape or ()
    return len(shape) == 5 and 3 in (shape[1], shape[2], shape[4]) and not re.search("past|cache", tensor.name.lower())


def _reads_time_first(node: Node, tensor: Tensor) -> bool:
    return node.op in ("LSTM", "GRU", "RNN") and node.inputs[0] is tensor and not node.attributes.get("layout")


def _is_cache(tensor: Tensor, axis: int) -> bool:
    """A KV cache is an input that the model extends along one axis and returns."""
    rank, is_named = len(tensor.shape or ()), re.search("past|cache", tensor.name.lower())
    return rank > 2 and any(
        node.op == "Concat"
        and node.inputs[0] is tensor
        and node.attributes.get("axis") in (axis, axis - rank)
        and (is_named or (rank > 3 and axis == rank - 2 and node.output.is_output))
        for node in tensor.readers
    )


def _is_waveform(tensor: Tensor) -> bool:
    """Audio is a channel of floats that is named so, or that goes into an STFT or convolutions of large stride.

    A DFT of frames that are cut from it counts as an STFT.
    """
    shape = tensor.shape or ()
    if tensor.dtype is None or tensor.dtype.kind not in "fV" or len(shape) > 3:
        return False
    if len(shape) == 3 and isinstance(shape[1], int) and shape[1] > 2:
        return False
    if _AUDIO_NAME.search(f"{tensor.name} {shape[-1]}".lower()) and not re.search("feat|embed|mask", tensor.name):
        return True
    readers = _nodes_after(tensor)
    first = next((node for node in readers if node.op in ("Conv", "DFT", "STFT", "MatMul", "Gemm")), None)
    if first is None or first.op != "Conv":
        return first is not None and (first.op == "STFT" or (first.op == "DFT" and _is_cut_into_frames(tensor)))
    weights = first.inputs[1] and first.inputs[1].shape
    if weights and weights[1] not in (1, 2):
        return False
    strides = [node.attributes.get("strides", ()) for node in readers if node.op in ("Conv", "MaxPool", "AveragePool")]
    return math.prod(stride[0] for stride in strides if len(stride) == 1) >= _LEAST_AUDIO_STRIDE


def _is_cut_into_frames(tensor: Tensor) -> bool:
    """PyTorch exports `x.unfold(-1, ...)` as a Gather along the last axis."""
    last_axis = (-1, len(tensor.shape or ()) - 1)
    return any(node.op == "Gather" and node.attributes.get("axis", 0) in last_axis for node in tensor.readers)


def _nodes_after(tensor: Tensor) -> list[Node]:
    reached: set[Tensor | None] = {tensor}
    nodes = []
    for node in tensor.graph.model.nodes():
        if not reached.isdisjoint(node.inputs):
            reached.update(filter(None, node.outputs))
            nodes.append(node)
    return nodes
