"""Puts into the graph the Q and DQ nodes and the INT8 plugins that a placement asks for."""

from __future__ import annotations

import numpy as np

from ..dtypes import float32, int8
from ..graph import Model, Node, Tensor
from ..graph.model import discard, prune
from ..graph.upgrade import replace
from .placement import Placement, PluginChoice

PER_CHANNEL_OPSET = 13
NARROW_SCALE_OPSET = 19


def needed_opset(placement: Placement) -> int:
    tensors = [node.inputs[index] for node, steps in placement.inputs.items() for index in steps]
    tensors += [node.outputs[index] for node, choice in placement.plugins.items() for index in choice.outputs]
    if any(tensor and tensor.dtype != float32 for tensor in tensors):
        return NARROW_SCALE_OPSET
    return PER_CHANNEL_OPSET if tensors else 0


class Wiring:
    """All the readers of a tensor share one Q/DQ pair for each scale."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._settings: dict[tuple[Tensor, float], list[Tensor]] = {}
        self._integers: dict[tuple[Tensor, float], Tensor] = {}
        self._rounded: dict[tuple[Tensor, float], Tensor] = {}
        self._weights: dict[tuple[Tensor, int | None], Tensor] = {}
        self._after_plugins: list[Node] = []

    def apply(self, model: Model) -> None:
        placement = self._placement
        for node in model.nodes():
            if choice := placement.plugins.get(node):
                self._swap_plugin(node, choice)
                continue
            for index, step in placement.inputs.get(node, {}).items():
                tensor = node.inputs[index]
                assert tensor is not None
                node.set_input(index, self._round(tensor, step.value))
            if layer := placement.layers.get(node):
                node.set_input(node.inputs.index(layer.weights), self._round_weights(layer.weights, layer.axis))
                discard(layer.weights)
        # From one INT8 plugin to the next, nothing reads the DQ in between.
        prune(self._after_plugins)

    def _swap_plugin(self, node: Node, choice: PluginChoice) -> None:
        inputs, outputs = list(node.inputs), list(filter(None, node.outputs))
        for index, step in choice.inputs.items():
            tensor = inputs[index]
            assert tensor is not None
            inputs[index] = self._quantize(tensor, step.value)
        floats = {index: outputs[index] for index in choice.outputs}
        for index, tensor in floats.items():
            outputs[index] = tensor.graph.tensor(f"{tensor.name}_int8", int8, tensor.shape)
        for index, tensor in floats.items():
            key = (tensor, choice.outputs[index].value)
            self._integers[key], self._rounded[key] = outputs[index], tensor
        replace(node, Node.for_plugin(choice.form.plugin, inputs, outputs, node.name))
        for index, tensor in floats.items():
            settings = self._scale_and_zero(tensor, choice.outputs[index].value)
            self._after_plugins.append(_add("DequantizeLinear", [outputs[index], *settings], tensor))
        prune([node])

    def _scale_and_zero(self, tensor: Tensor, scale: float) -> list[Tensor]:
        if (tensor, scale) not in self._settings:
            self._settings[tensor, scale] = _settings(tensor, np.array(scale, tensor.dtype))
        return self._settings[tensor, scale]

    def _quantize(self, tensor: Tensor, scale: float) -> Tensor:
        if (tensor, scale) not in self._integers:
            integers = self._integers[tensor, scale] = tensor.graph.tensor(f"{tensor.name}_int8", int8, tensor.shape)
            _add("QuantizeLinear", [tensor, *self._scale_and_zero(tensor, scale)], integers)
        return self._integers[tensor, scale]

    def _round(self, tensor: Tensor, scale: float) -> Tensor:
        if (tensor, scale) not in self._rounded:
            rounded = self._rounded[tensor, scale] = _like(tensor)
            _add("DequantizeLinear", [self._quantize(tensor, scale), *self._scale_and_zero(tensor, scale)], rounded)
        return self._rounded[tensor, scale]

    def _round_weights(self, weights: Tensor, axis: int | None) -> Tensor:
        if (weights, axis) not in self._weights:
            integers, scales = self._placement.weights[weights, axis]
            inputs = [weights.graph.constant(f"{weights.name}_int8", integers), *_settings(weights, scales)]
            self._weights[weights, axis] = _like(weights)
            _add("DequantizeLinear", inputs, self._weights[weights, axis], {} if axis is None else {"axis": axis})
        return self._weights[weights, axis]


def _settings(tensor: Tensor, scales: np.ndarray) -> list[Tensor]:
    """ONNX takes a missing zero point to mean uint8, so it is written out."""
    return [
        tensor.graph.constant(f"{tensor.name}_scale", scales),
        tensor.graph.constant(f"{tensor.name}_zero_point", np.zeros(scales.shape, int8)),
    ]


def _like(tensor: Tensor) -> Tensor:
    return tensor.graph.tensor(f"{tensor.name}_dequantized", tensor.dtype, tensor.shape)


def _add(op: str, inputs: list[Tensor], output: Tensor, attributes: dict[str, int] | None = None) -> Node:
    name = output.graph.model.unique_name(f"{output.name}/{op}")
    return output.graph.add(Node(op, inputs, [output], attributes, name=name))
