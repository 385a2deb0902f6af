"""ResNet-50 and MobileNetV2, with their batch normalisations folded away. The defaults give neither a plugin."""

from __future__ import annotations

import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from onnx2trtplug.plugin_api.plugin import in_form
from onnx2trtplug.sdk import ChannelsLast

from ..baselines.layers import FULL
from ..kernels import Data, benchmark, plugin_class
from .layers import ConvRelu, initialized, linear
from .network import Function, Network, Operator, channels_last, prepared
from .opaque import plugin_layer

SIZES = {"tiny": {"batch": 1, "side": 32}, "small": {"batch": 1}, "large": {"batch": 32}}
FREE = "the activation taken as free"


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        super().__init__()
        # The projection has no bias, as it can be added to that of the last convolution.
        projection = initialized(nn.Conv2d(inputs, 4 * width, 1, stride, bias=False))
        self.shortcut = nn.Identity() if inputs == 4 * width else projection
        self.narrow = ConvRelu(inputs, width, 1)
        self.spatial = ConvRelu(width, width, 3, stride)
        self.widen = ConvRelu(width, 4 * width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.widen(self.spatial(self.narrow(x)), self.shortcut(x))


def stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Sequential:
    return nn.Sequential(Bottleneck(inputs, width, stride), *(Bottleneck(4 * width, width) for _ in range(blocks - 1)))


class FirstStage(Operator):
    rule = "resnet-full-fusion"
    plugin = in_form(plugin_class(FULL)(), ChannelsLast((0,), (0,)))

    def __init__(self) -> None:
        super().__init__()
        self.blocks = stage(64, 64, blocks=3, stride=1)

    def plain(self, x: torch.Tensor) -> torch.Tensor:
        return self.blocks(x)

    def peers(self) -> dict[str, Function]:
        return {"cuDNN's fused calls": self.plain}

    def with_plugin(self) -> Function:
        projection, *others = (weight.contiguous() for weight in self.blocks.parameters())
        return plugin_layer(self.plugin, [projection, projection.new_zeros(len(projection)), *others])


@benchmark(**SIZES)
def resnet50(data: Data, batch: int, side: int = 224, dtype: torch.dtype = torch.float16) -> Network:
    stem = ConvRelu(3, 64, 7, stride=2), nn.MaxPool2d(3, 2, 1)
    stages = FirstStage(), stage(256, 128, 4, 2), stage(512, 256, 6, 2), stage(1024, 512, 3, 2)
    model = nn.Sequential(*stem, *stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), linear(2048, 1000))
    return Network(
        f"ResNet-50, batch {batch}",
        prepared(model, data.device, dtype),
        [channels_last(data.normal(batch, 3, side, side, dtype=dtype))],
        {"default": (), "--rule resnet-full-fusion": [FirstStage.rule]},
        compile=False,  # it would replace cuDNN's fused calls with two kernels each
    )


class Relu6(Operator):
    rule = "relu6"
    plugin = in_form(plugin_class("CustomClipPlugin")(clipMin=0, clipMax=6), ChannelsLast((0,), (0,)))

    def plain(self, x: torch.Tensor) -> torch.Tensor:
        return F.relu6(x)

    def peers(self) -> dict[str, Function]:
        """TensorRT folds Relu6 into the convolution before it, which PyTorch cannot, so one peer leaves it out."""
        return {"PyTorch": self.plain, FREE: lambda x: x}

    def with_plugin(self) -> Function:
        return plugin_layer(self.plugin)


@benchmark(**SIZES)
def mobilenet_v2(data: Data, batch: int, side: int = 224, dtype: torch.dtype = torch.float16) -> Network:
    """The convolutions have no biases, which PyTorch would add in kernels of their own."""
    model = torchvision.models.mobilenet_v2(norm_layer=nn.Identity)
    for block in list(model.modules()):
        if isinstance(block, torchvision.ops.Conv2dNormActivation):
            initialized(block[0], gain=2**0.5)
            block[-1] = Relu6()
        elif isinstance(block, torchvision.models.mobilenetv2.InvertedResidual):
            initialized(block.conv[-2])
    return Network(
        f"MobileNetV2, batch {batch}",
        prepared(model, data.device, dtype),
        [channels_last(data.normal(batch, 3, side, side, dtype=dtype))],
        {"default": (), "--rule relu6": [Relu6.rule]},
        compile=False,  # it has nothing to fuse but the activation
        unchecked=[FREE],
    )
