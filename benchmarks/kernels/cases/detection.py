"""Boxes have log-uniform sides and lie anywhere in an 800 x 1088 image, so they overlap less than a detector's do."""

import torch
from torchvision import ops

from ...baselines import detection
from .. import Between, Case, Data, benchmark, library_peer, nvidia_plugins, plugin_class
from ..case import in_channels_last

IMAGE = 800, 1088
half, single = torch.float16, torch.float32


def _boxes(data: Data, count: int, images: int, sides: tuple[int, int]) -> torch.Tensor:
    boxes = detection.boxes(count, images, *IMAGE, sides, seed=torch.initial_seed())
    return torch.from_numpy(boxes).to(data.device)


def _features(data: Data, images: int, channels: int, stride: int, dtype: torch.dtype) -> torch.Tensor:
    return data.normal(images, channels, IMAGE[0] // stride, IMAGE[1] // stride, dtype=dtype)


def _traffic(rois: torch.Tensor, x: torch.Tensor, stride: int, size: int) -> int:
    """Return the bytes of the pixels that any box covers, plus those of the output."""
    covered = torch.zeros(len(x), *x.shape[2:], dtype=torch.bool)
    for image, *corners in rois.tolist():
        left, top, right, bottom = (int(corner / stride) for corner in corners)
        covered[int(image), top : bottom + 1, left : right + 1] = True
    return (int(covered.sum()) + len(rois) * size * size) * x.shape[1] * x.itemsize


def _nvidia(rois: torch.Tensor, size: int, ratio: int, stride: int):
    """Return NVIDIA's plugin for these boxes as a function of the case's inputs, or None where it cannot run."""
    fields = {"output_height": size, "output_width": size, "sampling_ratio": ratio, "spatial_scale": 1 / stride}
    call = library_peer(
        nvidia_plugins(), "ROIAlign_TRT", "2", fields | {"coordinate_transformation_mode": 1, "mode": 1}
    )
    corners, images = rois[:, 1:].contiguous(), rois[:, 0].int()
    return call and (lambda _, x: call(x, corners, images))


@benchmark(
    small={"images": 1, "channels": 256, "stride": 16, "count": 20, "size": 7, "ratio": 2, "dtype": half},
    usual={"images": 2, "channels": 256, "stride": 4, "count": 1000, "size": 7, "ratio": 2, "dtype": single},
    usual_half={"images": 2, "channels": 256, "stride": 4, "count": 1000, "size": 7, "ratio": 2, "dtype": half},
    large={"images": 8, "channels": 256, "stride": 8, "count": 4000, "size": 14, "ratio": 0, "dtype": half},
    awkward={
        **{"images": 3, "channels": Between(101, 199, step=2), "stride": 7, "count": Between(500, 900)},
        **{"size": 6, "ratio": 0, "dtype": single},
    },
)
def roi_align(data: Data, images, channels, stride, count, size, ratio, dtype) -> Case:
    # The peers take boxes only in the features' type, so the boxes are rounded to that type for everyone.
    x, narrow = _features(data, images, channels, stride, dtype), _boxes(data, count, images, (16, 512)).to(dtype)
    return Case(
        plugin_class("RoiExtractorPluginDynamic")(out_size=size, sample_num=ratio, spatial_scale=1 / stride, aligned=1),
        [narrow.float(), x],
        lambda _, x: ops.roi_align(x, narrow, size, 1 / stride, ratio, aligned=True),
        reference=lambda rois, x: ops.roi_align(x.float(), rois, size, 1 / stride, ratio, aligned=True),
        peers={"ROIAlign_TRT": _nvidia(narrow, size, ratio, stride)},
        compile=None,  # torchvision's kernel is one opaque call
        dynamic={0: [0], 1: [0, 2, 3]},
        bytes=_traffic(narrow, x, stride, size),
        tolerance=2e-3 if dtype == half else 1e-4,
    )


@benchmark(usual={"count": 1000, "size": 7, "ratio": 0}, usual_masks={"count": 100, "size": 14, "ratio": 2})
def roi_align_pyramid(data: Data, count, size, ratio) -> Case:
    """The peers' times leave out sorting the boxes by level and joining the results. The plugin's include both."""
    strides, rois = (4, 8, 16, 32), _boxes(data, count, 1, (16, 800)).half()
    maps, levels = (
        [_features(data, 1, 256, stride, half) for stride in strides],
        detection.pyramid_levels(rois.float(), 4),
    )
    parts = [rois[levels == level] for level in range(4)]
    nvidia = [_nvidia(part, size, ratio, stride) for part, stride in zip(parts, strides, strict=True)]

    def by_level(_, *maps):
        sources = zip(maps, parts, strides, strict=True)
        return [
            ops.roi_align(x, part.to(x.dtype), size, 1 / stride, ratio, aligned=True) for x, part, stride in sources
        ]

    return Case(
        plugin_class("RoiExtractorPluginDynamic")(out_size=size, sample_num=ratio, featmap_strides=strides, aligned=1),
        [rois.float(), *maps],
        by_level,
        reference=lambda rois, *maps: torch.cat(by_level(rois, *(x.float() for x in maps)))[
            levels.argsort(stable=True).argsort()
        ],
        peers={
            "ROIAlign_TRT": nvidia[0] and (lambda _, *maps: [call(_, x) for call, x in zip(nvidia, maps, strict=True)])
        },
        compile=None,
        dynamic={0: [0]} | {index: [2, 3] for index in range(1, 5)},
        bytes=sum(_traffic(*source, size) for source in zip(parts, maps, strides, strict=True)),
    )


@benchmark(
    small={"images": 1, "channels": 256, "stride": 16, "count": 20, "size": 7, "dtype": half},
    usual={"images": 2, "channels": 512, "stride": 16, "count": 600, "size": 7, "dtype": single},
    large={"images": 8, "channels": 256, "stride": 8, "count": 4000, "size": 7, "dtype": half},
    awkward={"images": 3, "channels": Between(101, 199, step=2), "stride": 7, "count": 777, "size": 6, "dtype": single},
)
def roi_pool(data: Data, images, channels, stride, count, size, dtype) -> Case:
    x, narrow = _features(data, images, channels, stride, dtype), _boxes(data, count, images, (16, 512)).to(dtype)
    return Case(
        plugin_class("RoiPoolPluginDynamic")(out_size=size, spatial_scale=1 / stride, round_boxes=True),
        [narrow.float(), x],
        lambda _, x: ops.roi_pool(x, narrow, size, 1 / stride),
        reference=lambda rois, x: ops.roi_pool(x.float(), rois, size, 1 / stride),
        compile=None,
        dynamic={0: [0], 1: [0, 2, 3]},
        bytes=_traffic(narrow, x, stride, size),
        tolerance=0,
    )


@benchmark(
    small={"images": 1, "channels": 256, "stride": 16, "count": 20, "size": 7},
    usual={"images": 2, "channels": 256, "stride": 8, "count": 1000, "size": 7},
    large={"images": 4, "channels": 256, "stride": 4, "count": 2000, "size": 7},
    awkward={"images": 3, "channels": Between(101, 199, step=2), "stride": 7, "count": Between(500, 900), "size": 6},
)
def deformable_pool(data: Data, images, channels, stride, count, size) -> Case:
    x, rois = _features(data, images, channels, stride, half), _boxes(data, count, images, (16, 512))
    return Case(
        plugin_class("DeformablePoolPluginDynamic")(out_size=size, spatial_scale=1 / stride, sampling_ratio=2),
        [x, rois, data.normal(count, 2, size, size, scale=0.5)],
        lambda x, rois, offset: (
            detection.bilinear_samples(x, rois, (size, size), 1 / stride, 2, offset.float()).mean(-1).to(x.dtype)
        ),
        dynamic={0: [0, 2, 3], 1: [0], 2: [0]},
        bytes=_traffic(rois, x, stride, size),
    )


@benchmark(
    small={"shape": (1, 256, 13, 17), "side": 5, "groups": 1},
    usual={"shape": (2, 256, 100, 136), "side": 5, "groups": 1},
    large={"shape": (8, 256, 100, 168), "side": 5, "groups": 1},
    awkward={"shape": (3, 90, Between(51, 91, step=2), Between(51, 91, step=2)), "side": 3, "groups": 3},
)
def carafe(data: Data, shape, side, groups) -> Case:
    batch, _, height, width = shape
    x, masks = data.normal(*shape), data.uniform(batch, groups * side**2, 2 * height, 2 * width, high=2 / side**2)
    return Case(
        plugin_class("CarafeFeatureReassemblePluginDynamic")(scale_factor=2, up_kernel=side, up_group=groups),
        [x, masks],
        lambda x, masks: detection.carafe(x, masks, side, groups, 2),
        dynamic={0: [0, 2, 3], 1: [0, 2, 3]},
        operations=2 * 4 * side**2 * x.numel(),
        unit="float32",
    )


@benchmark(
    small={"height": 25, "width": 42, "count": 3},
    usual={"height": 200, "width": 336, "count": 3},
    large={"height": 1024, "width": 1024, "count": 9},
    awkward={"height": Between(101, 299, step=2), "width": Between(101, 299, step=2), "count": 7},
)
def grid_anchor(data: Data, height, width, count) -> Case:
    return Case(
        plugin_class("GridAnchorDynamicPluginDynamic")(stride=4),
        [data.normal(1, 1, height, width), data.normal(count, 4, dtype=single, scale=50)],
        lambda x, anchors: detection.grid_anchors(anchors, *x.shape[2:], (4, 4)),
        constants=[1],
        dynamic={0: [2, 3]},
        bytes=height * width * count * 16,
    )


@benchmark(
    small=roi_align.sizes["small"],
    usual=roi_align.sizes["usual"],
    usual_half=roi_align.sizes["usual_half"],
    usual_flattened=roi_align.sizes["usual_half"] | {"flattened": True},
    large=roi_align.sizes["large"],
    awkward=roi_align.sizes["awkward"] | {"channels": Between(100, 200, step=4)},
)
def roi_align_channels_last(data: Data, flattened: bool = False, **sizes) -> Case:
    """The peers read only row-major maps, so their times include a copy. A head that flattens gets row-major boxes."""
    return in_channels_last(roi_align.make(data, **sizes), [1], [] if flattened else [0])


@benchmark(**roi_align_pyramid.sizes, usual_flattened={"count": 1000, "size": 7, "ratio": 2, "flattened": True})
def roi_align_pyramid_channels_last(data: Data, flattened: bool = False, **sizes) -> Case:
    return in_channels_last(roi_align_pyramid.make(data, **sizes), [1, 2, 3, 4], [] if flattened else [0])


@benchmark(usual=roi_pool.sizes["usual"], large=roi_pool.sizes["large"])
def roi_pool_channels_last(data: Data, **sizes) -> Case:
    return in_channels_last(roi_pool.make(data, **sizes), [1])


@benchmark(usual=deformable_pool.sizes["usual"])
def deformable_pool_channels_last(data: Data, **sizes) -> Case:
    return in_channels_last(deformable_pool.make(data, **sizes), [0])


@benchmark(**{size: carafe.sizes[size] for size in ("small", "usual", "large")})
def carafe_channels_last(data: Data, **sizes) -> Case:
    return in_channels_last(carafe.make(data, **sizes), [0])
