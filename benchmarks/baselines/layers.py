"""Fused layers in PyTorch, in floats and with the rounding of a Q/DQ graph."""

import numpy as np
import torch
import torch.nn.functional as F

from onnx2trtplug.sdk import float32

PROJECTION, IDENTITY, FULL = "RnRes2Br1Br2c_TRT", "RnRes2Br2bBr2c_TRT", "RnRes2FullFusion_TRT"


def draw_layers(shapes, dtype=float32):
    """A weight of each shape, each followed by its bias, such that activations stay near 1."""
    random = np.random.default_rng(1)
    pairs = [(random.normal(0, np.prod(shape[1:]) ** -0.5, shape), random.normal(0, 0.3, shape[0])) for shape in shapes]
    return [array.astype(dtype) for pair in pairs for array in pair]


def rounded(values, scale):
    """QuantizeLinear and then DequantizeLinear."""
    return (values / scale).round().clamp(-128, 127) * scale


def rounded_weight(weight, per_channel=True):
    """QuantizeLinear divides in float32, which decides the weights that lie near a tie."""
    scale = weight.float().abs().amax(tuple(range(per_channel, weight.ndim)), keepdim=True) / 127
    return (weight.float() / scale).round().to(weight.dtype) * scale


def mlp(x, weights, scales=None, per_channel=True):
    """With `scales`, `x` counts steps and the result is the Q/DQ graph's."""
    x = x * scales[0] if scales else x
    for index, (weight, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        x = F.linear(x, rounded_weight(weight, per_channel) if scales else weight, bias).relu()
        x = rounded(x, scales[index + 1]) if scales else x
    return x


def fusion_shapes(name, narrow=64, outer=256):
    """The channel counts of a ResNet plugin's feature maps, and the shapes of its weights."""
    expand, spatial = (outer, narrow, 1, 1), (narrow, narrow, 3, 3)
    first, reduce = (narrow, narrow, 1, 1), (narrow, outer, 1, 1)
    return {
        PROJECTION: ([narrow, narrow], [expand, expand]),
        IDENTITY: ([outer, narrow], [spatial, expand]),
        FULL: ([narrow], [expand, first, spatial, expand, *[reduce, spatial, expand] * 2]),
    }[name]


def convolve(x, weight, bias, skip=None, stride=1):
    y = F.conv2d(x, weight, bias, stride, padding=weight.shape[-1] // 2)
    return (y if skip is None else y + skip).relu()


def convolve_fused(x, weight, bias, skip=None, stride=1):
    """The same as `convolve`, in one call of cuDNN."""
    settings = (stride,) * 2, (weight.shape[-1] // 2,) * 2, (1, 1), 1
    if skip is None:
        return torch.cudnn_convolution_relu(x, weight, bias, *settings)
    return torch.cudnn_convolution_add_relu(x, weight, skip, 1, bias, *settings)


def fusion(name, maps, weights, ranges=None, convolve=convolve):
    """With `ranges`, which are in MLPerf's order, `maps` count steps and the result is the Q/DQ graph's."""
    pairs = zip(weights[::2], weights[1::2], strict=True)
    layers = iter([(rounded_weight(weight) if ranges else weight, bias) for weight, bias in pairs])

    def real(steps, at):
        return steps * (ranges[at] / 127) if ranges else steps

    def hold(values, at):
        return rounded(values, ranges[at] / 127) if ranges else values

    def layer(values, at, skip=None):
        return hold(convolve(values, *next(layers), skip), at)

    x = real(maps[0], 0)
    if name == IDENTITY:
        return layer(layer(real(maps[1], 1), 2), 4, x)
    skip = hold(F.conv2d(x, *next(layers)), 1)
    if name == PROJECTION:
        return layer(real(maps[1], 2), 4, skip)
    for at in (2, 6, 10):
        x = skip = layer(layer(layer(x, at), at + 1), at + 3, skip)
    return x
