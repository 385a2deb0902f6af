"""Chooses which tensors of each plugin node are channels-last, the layout in which TensorRT runs convolutions.

The choice is made here, and a plan has kernels for that layout alone. TensorRT-RTX cannot be left to choose: of the
formats that a plugin offers it takes the linear one, and transposes on both sides.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..errors import Unsupported
from ..graph.model import Model, Node, Tensor
from ..plugin_api.plugin import in_form
from ..plugin_api.registry import plugin_code
from ..tensors.dtypes import FLOATS, int8
from ..tensors.layouts import FROM_MEMORY, TO_MEMORY, ChannelsLast, tensorrt_format

_TYPES = (*FLOATS, int8)
_CONVOLUTIONS = {"Conv", "ConvTranspose"}
_POOLING_WHOLE_MAPS = {"GlobalAveragePool", "GlobalMaxPool", "ReduceMean"}
"""The builder fuses a Transpose into these, so they read a channels-last map at no cost."""
_KEEPING_THE_LAYOUT = {
    *("Add", "Sub", "Mul", "Div", "Sum", "Max", "Min", "Pow", "Neg", "Abs", "Sqrt", "Exp", "Erf", "Cast", "Identity"),
    *("Relu", "LeakyRelu", "PRelu", "Clip", "Elu", "Selu", "Gelu", "Mish", "Swish", "Softplus", "Tanh", "Sigmoid"),
    *("HardSigmoid", "HardSwish", "BatchNormalization", "MaxPool", "AveragePool", "Resize", "Pad", "Concat"),
    *("QuantizeLinear", "DequantizeLinear"),
}


def choose_layouts(model: Model, as_formats: bool = False) -> None:
    """Put each plugin node in the form that spares the most changes of layout, if any form spares one.

    With `as_formats`, a tensor can be channels-last only if TensorRT has a format for that.
    """
    if not any(node.plugin is not None for node in model.nodes()):
        return
    for graph in model.graph.walk():
        nodes = graph.sorted_nodes()
        forms = {node: _usable_forms(node, as_formats) for node in nodes if node.plugin is not None}
        if not any(forms.values()):
            continue
        made, wanted = _beside_convolutions(nodes, forms, True), _beside_convolutions(nodes[::-1], forms, False)
        for node, choices in forms.items():
            gains = [
                _gain(node.inputs, form.inputs, made) + _gain(node.outputs, form.outputs, wanted) for form in choices
            ]
            if node.plugin is not None and max(gains, default=0) > 0:
                node.plugin = in_form(node.plugin, choices[gains.index(max(gains))])


def _usable_forms(node: Node, as_formats: bool) -> list[ChannelsLast]:
    assert node.plugin is not None

    def is_usable(tensor: Tensor | None) -> bool:
        if tensor is None or tensor.constant or tensor.dtype not in _TYPES or len(tensor.shape or ()) != len(TO_MEMORY):
            return False
        return not as_formats or tensorrt_format(tensor.spec.dtype, tensor.spec.shape) is not None

    try:
        with plugin_code(node.plugin):
            forms = list(node.plugin.channels_last_forms(*node.input_specs()))
    except Unsupported:  # lowering says why, if the node cannot be compiled at all
        return []
    return [
        form
        for form in forms
        if all(map(is_usable, [*_at(node.inputs, form.inputs), *_at(node.outputs, form.outputs)]))
    ]


def _beside_convolutions(nodes: Iterable[Node], forms: dict[Node, list[ChannelsLast]], forwards: bool) -> set[Tensor]:
    """Return the tensors that come from a convolution, or going backwards those that lead to one, in its layout."""
    found: set[Tensor | None] = set()
    for node in nodes:
        sides = [(node.inputs, node.outputs)] if not node.domain and node.op in _KEEPING_THE_LAYOUT else []
        sides += [(_at(node.inputs, form.inputs), _at(node.outputs, form.outputs)) for form in forms.get(node, ())]
        for inputs, outputs in sides:
            near, far = (inputs, outputs) if forwards else (outputs, inputs)
            if not found.isdisjoint(filter(None, near)):
                found.update(far)
        is_transposed = node.op == "Transpose" and (
            tuple(node.attributes.get("perm", ())) == (FROM_MEMORY if forwards else TO_MEMORY)
        )
        if node.op in _CONVOLUTIONS or is_transposed or (node.op in _POOLING_WHOLE_MAPS and not forwards):
            found.add(node.outputs[0] if forwards else node.inputs[0])
    return set(filter(None, found))


def _gain(tensors: Sequence[Tensor | None], positions: Sequence[int], channels_last: set[Tensor]) -> int:
    """Return the changes of layout that go if these positions are channels-last, less those that are added."""
    return sum(1 if tensor in channels_last else -1 for tensor in _at(tensors, positions))


def _at(tensors: Sequence[Tensor | None], positions: Sequence[int]) -> list[Tensor | None]:
    return [tensors[at] if 0 <= at < len(tensors) else None for at in positions]
