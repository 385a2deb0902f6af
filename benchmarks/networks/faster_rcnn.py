"""The head of Faster R-CNN: the pyramid's last convolutions, RoiAlign, and the layers that score each box."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import nn
from torchvision import ops

from onnx2trtplug.plugin_api.plugin import in_form
from onnx2trtplug.sdk import ChannelsLast

from ..baselines import detection
from ..kernels import Data, benchmark, library_peer, nvidia_plugins, plugin_class
from .layers import initialized, linear, mlp
from .network import Function, Network, Operator, channels_last, prepared
from .opaque import Opaque, plugin_layer

STRIDES, SIZE, RATIO, CLASSES = (4, 8, 16, 32), 7, 2, 91


class PyramidRoiAlign(Operator):
    """The boxes come sorted by level, and the peers know how many each level has. The plugin finds that out itself."""

    rule = "multi-scale-roi-align"
    plugin = in_form(
        plugin_class("RoiExtractorPluginDynamic")(
            out_size=SIZE, sample_num=RATIO, featmap_strides=STRIDES, aligned=0, keep_inverted=1
        ),
        ChannelsLast((1, 2, 3, 4), ()),
    )

    def __init__(self, image: tuple[int, int], counts: Sequence[int]) -> None:
        super().__init__()
        self.image, self.counts = image, counts
        self.pool = ops.MultiScaleRoIAlign(list(map(str, STRIDES)), SIZE, RATIO)

    def plain(self, rois: torch.Tensor, *maps: torch.Tensor) -> torch.Tensor:
        return self.pool(dict(zip(map(str, STRIDES), maps, strict=True)), [rois[:, 1:]], [self.image])

    def peers(self) -> dict[str, Function]:
        def in_torchvision(stride: int) -> Function:
            return lambda x, rois: ops.roi_align(x, rois, SIZE, 1 / stride, RATIO)

        def in_nvidias_plugin(stride: int) -> Function:
            fields = {"output_height": SIZE, "output_width": SIZE, "sampling_ratio": RATIO, "mode": 1}
            fields |= {"spatial_scale": 1 / stride, "coordinate_transformation_mode": 0}
            layer = Opaque(library_peer(nvidia_plugins(), "ROIAlign_TRT", "2", fields))
            return lambda x, rois: layer(x, rois[:, 1:].contiguous(), rois[:, 0].int())

        kinds = {"torchvision": in_torchvision}
        if nvidia_plugins() and torch.cuda.is_available():
            kinds["ROIAlign_TRT"] = in_nvidias_plugin
        return {name: self._by_level(list(map(kind, STRIDES))) for name, kind in kinds.items()}

    def _by_level(self, pools: Sequence[Function]) -> Function:
        def pooled(rois: torch.Tensor, *maps: torch.Tensor) -> torch.Tensor:
            parts = zip(pools, maps, rois.to(maps[0].dtype).split(self.counts), strict=True)
            return torch.cat([pool(x.contiguous(), boxes) for pool, x, boxes in parts])

        return pooled

    def with_plugin(self) -> Function:
        return plugin_layer(self.plugin)


class Head(nn.Module):
    def __init__(self, pool: PyramidRoiAlign, channels: int) -> None:
        super().__init__()
        # The convolutions have no biases, which PyTorch would add in kernels of their own.
        self.smooth = nn.ModuleList(initialized(nn.Conv2d(channels, channels, 3, 1, 1, bias=False)) for _ in STRIDES)
        self.pool = pool
        self.predict = nn.Sequential(nn.Flatten(), mlp(channels * SIZE**2, 1024, 1024), linear(1024, 5 * CLASSES + 1))

    def forward(self, rois: torch.Tensor, *maps: torch.Tensor) -> torch.Tensor:
        return self.predict(self.pool(rois, *(smooth(x) for smooth, x in zip(self.smooth, maps, strict=True))))


@benchmark(tiny={"count": 12, "channels": 4}, small={"count": 300}, large={"count": 1000})
def faster_rcnn(
    data: Data,
    count: int,
    image: tuple[int, int] = (800, 1088),
    channels: int = 256,
    dtype: torch.dtype = torch.float16,
) -> Network:
    # The peers take boxes only in the maps' type, so the boxes are rounded to float16 for everyone.
    rois = torch.from_numpy(detection.boxes(count, 1, *image, (16, 800), seed=torch.initial_seed())).half().float()
    levels, order = detection.pyramid_levels(rois, len(STRIDES)).sort(stable=True)
    head = Head(PyramidRoiAlign(image, levels.bincount(minlength=len(STRIDES)).tolist()), channels)
    maps = [data.normal(1, channels, image[0] // stride, image[1] // stride, dtype=dtype) for stride in STRIDES]
    return Network(
        f"Faster R-CNN's head, {count} boxes",
        prepared(head, data.device, dtype),
        [rois[order].to(data.device), *map(channels_last, maps)],
        {"default": [PyramidRoiAlign.rule]},
    )
