"""Decides which tensors are INT8. It reads the graph and changes nothing.

1. A layer's activation and weights are INT8. Its output is left alone: TensorRT fuses in the next layer's Q.
2. A plugin that multiplies in INT8 counts as such a layer.
3. Where a convolution's result is added to a skip connection, the skip is INT8, so that the two fuse.
4. An average pool or a light plugin is INT8 if all that reads its result would round it to INT8 anyway.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..dtypes import FLOATS, int8
from ..errors import Unsupported
from ..graph import Model, Node, Tensor
from ..graph.operators import RESHAPING, op_of, reach
from ..graph.schemas import READS_ONLY_SHAPE
from ..sdk import Int8Form, Scales, Spec, quantize_weights
from ..sdk.registry import plugin_code
from .layers import Layer, find_layers
from .scales import find_scale, usable_scale

_POOLS = {"AveragePool", "GlobalAveragePool"}
# TensorRT moves Q and DQ nodes across these.
_COMMUTING = RESHAPING | {"MaxPool", "GlobalMaxPool", "Concat", "Slice", "Split"}
# TensorRT computes these in the kernel of the layer before them.
_EPILOGUE = {"BatchNormalization", "Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish"}


@dataclass(frozen=True)
class Step:
    """A scale, rounded to its tensor's type, and the name that it has in the binding."""

    value: float
    name: str


@dataclass(frozen=True)
class PluginChoice:
    form: Int8Form
    inputs: Mapping[int, Step]
    outputs: Mapping[int, Step]
    inner: Iterable[str]


class Placement:
    def __init__(self, model: Model, scales: Mapping[str, float]) -> None:
        self._scales = scales
        self.inputs: dict[Node, dict[int, Step]] = {}
        """The inputs of each node that are INT8."""
        self.layers: dict[Node, Layer] = {}
        self.weights: dict[tuple[Tensor, int | None], tuple[np.ndarray, np.ndarray]] = {}
        self.plugins: dict[Node, PluginChoice] = {}
        self.missing: dict[str, None] = {}
        self.rejected: dict[str, str] = {}
        self.float_layers: dict[Node, str] = {}
        self.declined: dict[Node, str] = {}
        """The plugins that gave a reason to stay in float."""

        layers, self.quantized_before = find_layers(model)
        for layer in layers:
            self._place_layer(layer)
        nodes = model.nodes()
        forms = {
            node: choice for node in nodes if node.plugin and (choice := self._ask(node, node.inputs, node.outputs))
        }
        self._light = {node for node, choice in forms.items() if not choice.form.standalone}
        for node, choice in forms.items():
            if choice.form.standalone:
                self._choose(node, choice)
        for node in nodes:
            if op_of(node) == "Add":
                self._place_skip(node)
        for node in reversed(nodes):  # each of these decisions depends on those about the readers
            if node in self._light:
                self._place_light_plugin(node)
            elif op_of(node) in _POOLS and self._goes_on_in_int8(node.output) and self._comes_in_int8(node.inputs[0]):
                self._offer(node, 0)

    def _step(self, tensor: Tensor) -> Step:
        if (name := find_scale(tensor, self._scales)) is None:
            raise Unsupported(f'the cache has no scale for "{tensor.name}"')
        assert tensor.dtype is not None
        try:
            return Step(usable_scale(self._scales[name], tensor.dtype), name)
        except Unsupported as error:
            self.rejected[name] = f"its scale {error}"
            raise Unsupported(f'the scale of "{name}" {error}') from None

    def _step_if_any(self, tensor: Tensor | None) -> Step | None:
        if tensor is not None and tensor.dtype in FLOATS and not tensor.constant:
            with suppress(Unsupported):
                return self._step(tensor)
        return None

    def _output_step(self, tensor: Tensor | None) -> Step | None:
        """The scale that all the readers want, if they agree, which spares rounding twice."""
        readers = tensor.readers if tensor else ()
        wanted = {self.inputs.get(node, {}).get(node.inputs.index(tensor)) for node in readers}
        return (wanted.pop() if len(wanted) == 1 else None) or self._step_if_any(tensor)

    def _offer(self, node: Node, index: int) -> None:
        if step := self._step_if_any(node.inputs[index]):
            self.inputs[node] = {index: step}

    def _place_layer(self, layer: Layer) -> None:
        activation, dtype = layer.activation, layer.weights.spec.dtype
        if activation.dtype is None:  # it comes from a custom node, and must be of the weights' type
            activation.dtype = dtype
        try:
            step = self._step(activation)
            if (key := (layer.weights, layer.axis)) not in self.weights:
                self.weights[key] = quantize_weights(layer.weights.value, layer.axis, dtype)
        except Unsupported as error:
            self.float_layers[layer.node] = str(error)
            if find_scale(activation, self._scales) is None:
                self.missing[activation.name] = None
            return
        self.inputs[layer.node] = {layer.node.inputs.index(activation): step}
        self.layers[layer.node] = layer

    def _place_skip(self, add: Node) -> None:
        sides = list(filter(None, add.inputs))
        if any(side.constant for side in sides) or sides[0] is sides[1] or not _may_be_same_shape(*sides):
            return
        # Of two convolutions, the one at the end of the longer branch takes in the sum.
        fused = [(self._depth(conv), index) for index, side in enumerate(sides) if (conv := self._conv_ending_in(side))]
        if fused:
            self._offer(add, 1 - max(fused)[1])

    def _conv_ending_in(self, tensor: Tensor | None) -> Node | None:
        while tensor is not None and len(tensor.readers) == 1 and not tensor.is_output and (node := tensor.producer):
            if op_of(node) != "BatchNormalization":
                return node if node.op == "Conv" and node in self.layers else None
            tensor = node.inputs[0]
        return None

    def _depth(self, conv: Node) -> int:
        source = self.layers[conv].activation.producer
        return source.level if source else 0

    def _place_light_plugin(self, node: Node) -> None:
        outputs = [tensor if tensor and self._goes_on_in_int8(tensor) else None for tensor in node.outputs]
        inputs = [tensor if self._comes_in_int8(tensor) else None for tensor in node.inputs]
        if any(outputs) and (choice := self._ask(node, inputs, outputs)):
            self._choose(node, choice)

    def _choose(self, node: Node, choice: PluginChoice) -> None:
        self.plugins[node] = choice
        self.inputs[node] = dict(choice.inputs)

    def _ask(self, node: Node, inputs: list[Tensor | None], outputs: list[Tensor | None]) -> PluginChoice | None:
        """The plugin's INT8 form when it is offered the scales of these of its inputs and outputs."""
        assert node.plugin is not None
        before, after = [self._step_if_any(t) for t in inputs], [self._output_step(t) for t in outputs]
        if node.plugin.commutes_with_int8 and inputs[0] and after[0]:
            before[0] = after[0]
        matched = node.origin.tensors if node.origin else {}
        inner = _Recording()
        for key, name in matched.items():
            with suppress(Unsupported, KeyError):
                inner.scales[key] = usable_scale(self._scales[name])
        scales = Scales([s.value if s else None for s in before], [s.value if s else None for s in after], inner)
        try:
            specs = node.input_specs()
            with plugin_code(node.plugin):
                form = node.plugin.int8(scales, *specs)
            if form is None:
                return None
            steps = [
                {i: step for i in at if (step := known[i])}
                for at, known in ((form.inputs, before), (form.outputs, after))
            ]
            if len(steps[0]) < len(form.inputs) or len(steps[1]) < len(form.outputs):
                raise Unsupported("its INT8 form needs a scale that it was not given")
            form.plugin.output_specs(
                [Spec(int8, s.shape) if s and i in form.inputs else s for i, s in enumerate(specs)]
            )
        except Unsupported as error:
            self.declined[node] = str(error)
            return None
        return PluginChoice(form, steps[0], steps[1], [matched[key] for key in inner.used])

    def _goes_on_in_int8(self, start: Tensor) -> bool:
        """Whether nothing sees this tensor but through a Q node."""

        def onward(tensor: Tensor) -> list[Tensor | None]:
            return [output for node in tensor.readers if op_of(node) in _COMMUTING for output in node.outputs]

        return bool(start.readers) and not any(
            tensor.is_output or not all(self._rounds_or_passes(node, tensor) for node in tensor.readers)
            for tensor in reach([start], onward)
        )

    def _rounds_or_passes(self, node: Node, tensor: Tensor) -> bool:
        if op_of(node) in _COMMUTING or op_of(node) in READS_ONLY_SHAPE or op_of(node) == "QuantizeLinear":
            return True
        return all(index in self.inputs.get(node, ()) for index, read in enumerate(node.inputs) if read is tensor)

    def _comes_in_int8(self, tensor: Tensor | None) -> bool:
        """Whether the kernel that makes this tensor could write it as INT8."""
        while tensor is not None and (node := tensor.producer):
            if node in self.inputs or node in self._light:
                return True
            varying = [read for read in node.inputs if read and not read.from_shapes]
            adds_bias = op_of(node) == "Add" and len(varying) == 1
            if not varying or not (adds_bias or op_of(node) in _EPILOGUE or op_of(node) in _COMMUTING):
                break
            tensor = varying[0]
        return False


class _Recording(Mapping[str, float]):
    """Notes which scales a plugin looks up, as only those are applied."""

    def __init__(self) -> None:
        self.scales: dict[str, float] = {}
        self.used: dict[str, None] = {}

    def __getitem__(self, key: str) -> float:
        scale = self.scales[key]
        self.used[key] = None
        return scale

    def __iter__(self) -> Iterator[str]:
        return iter(self.scales)

    def __len__(self) -> int:
        return len(self.scales)


def _may_be_same_shape(left: Tensor, right: Tensor) -> bool:
    """False for a broadcast. Dynamic sizes can be equal without being written alike."""
    if left.shape is None or right.shape is None:
        return True
    pairs = zip(left.shape, right.shape, strict=False)
    return len(left.shape) == len(right.shape) and all((a == 1) == (b == 1) for a, b in pairs)
