"""Layers with the bias and activation fused, as TensorRT would fuse them. On the CPU they are plain, for export."""

from __future__ import annotations

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from ..baselines.layers import convolve, convolve_fused


def initialized(layer: nn.Linear | nn.Conv2d, gain: float = 1.0) -> nn.Linear | nn.Conv2d:
    """Draw weights that keep the activations near 1, where float16 neither overflows nor rounds them to zero."""
    nn.init.normal_(layer.weight, std=gain * layer.weight[0].numel() ** -0.5)
    return layer


def linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    return initialized(nn.Linear(inputs, outputs), gain)


class ConvRelu(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, side: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, side, stride)
        initialized(self)

    def forward(self, x: torch.Tensor, skip: torch.Tensor | None = None) -> torch.Tensor:
        return (convolve_fused if x.is_cuda else convolve)(x, self.weight, self.bias, skip, self.stride[0])


class ActivatedLinear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, gelu: bool = False) -> None:
        super().__init__(inputs, outputs)
        initialized(self, gain=2**0.5)
        self.gelu = gelu

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.is_cuda:
            return _with_epilogue(x.flatten(0, -2), self.weight, self.bias, self.gelu).unflatten(0, x.shape[:-1])
        return F.gelu(super().forward(x), approximate="tanh") if self.gelu else super().forward(x).relu()


def mlp(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(ActivatedLinear(*pair) for pair in pairwise(widths)))


# This is an operator of its own, because torch.compile would split it into a product and a second kernel.
@torch.library.custom_op("benchmarks::with_epilogue", mutates_args=())
def _with_epilogue(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, gelu: bool) -> torch.Tensor:
    return torch._addmm_activation(bias, x, weight.T, use_gelu=gelu)


@_with_epilogue.register_fake
def _product_shape(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, gelu: bool) -> torch.Tensor:
    return x.new_empty(x.shape[0], weight.shape[0])
