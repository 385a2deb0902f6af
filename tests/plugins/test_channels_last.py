"""The channels-last form of each built-in plugin that has one, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision import ops

from benchmarks.baselines import detection
from benchmarks.baselines.layers import FULL, IDENTITY, PROJECTION
from onnx2trtplug.sdk import ChannelsLast, bfloat16, float16, float32, int8
from tests.plugins.resnet.test_resnet import check as check_block
from tests.support.detection import features, tensor
from tests.support.kernels import compile_plugin, in_form, input_specs, plugin_class

TOLERANCES = {float32: 1e-4, float16: 4e-3, bfloat16: 3e-2}
IMAGE_AXES = {0: "n", 2: "h", 3: "w"}


def check(run, plugin, inputs, expected, **options):
    """Run every form that the plugin offers for these inputs."""
    forms = plugin.channels_last_forms(*input_specs(inputs))
    assert forms
    for form in forms:
        outputs = run(in_form(plugin, form), *inputs, **options)
        for output, wanted in zip(outputs, expected if isinstance(expected, list) else [expected], strict=True):
            tolerance = TOLERANCES[output.dtype]
            np.testing.assert_allclose(output.astype(float32), wanted.numpy(), rtol=tolerance, atol=tolerance)


def test_elementwise_plugins_use_the_same_kernel_in_both_layouts(run_plugin):
    x, clip = features(2, 3, 4, 5) * 9, plugin_class("CustomClipPlugin")()
    check(run_plugin, clip, [x], tensor(x).clamp(0, 6))
    moved = in_form(clip, ChannelsLast([0], [0]))
    assert compile_plugin(moved, x).kernels == compile_plugin(clip, x).kernels


def test_what_depends_on_the_order_in_memory_has_no_such_form():
    x, row = input_specs([features(2, 3, 4, 5), features(5)])
    assert plugin_class("GeluPlugin")().channels_last_forms(x)
    assert not plugin_class("GeluPlugin")().channels_last_forms(x, row)
    for axes in [-1], [1, 2, 3], [2]:
        assert not plugin_class("LayerNorm")(axes=axes).channels_last_forms(x)


def test_channels_that_do_not_fill_vectors_stay_row_major():
    rois, x = input_specs([features(2, 5), features(2, 21, 4, 5)])
    assert not plugin_class("RoiExtractorPluginDynamic")().channels_last_forms(rois, x)
    assert not plugin_class("ResizePlugin", "0")().channels_last_forms(x)
    assert not plugin_class("CarafeFeatureReassemblePluginDynamic")().channels_last_forms(x, x)


def test_layer_norm_with_a_residual_and_its_sum(run_plugin):
    x, residual = (features(2, 12, 3, 5, seed=seed) for seed in (0, 1))
    scale, shift = (features(12, 1, 1, seed=seed) for seed in (2, 3))
    total = tensor(x) + tensor(residual)
    y = functional.layer_norm(total.movedim(1, -1), [12]).movedim(-1, 1) * tensor(scale) + tensor(shift)
    plugin, dynamic = plugin_class("LayerNorm")(axes=[1], output_sum=True), {0: IMAGE_AXES, 4: IMAGE_AXES}
    check(run_plugin, plugin, [x, scale, shift, None, residual], [y, total], dynamic=dynamic)


def check_roi_align(run, dtype, channels, count, size, ratio):
    x, rois = features(2, channels, 11, 13, dtype=dtype), detection.boxes(count, 2, 33, 39, (2, 40), spill=0.5)
    plugin = plugin_class("RoiExtractorPluginDynamic")(out_size=size, sample_num=ratio, spatial_scale=1 / 3, aligned=1)
    expected = ops.roi_align(tensor(x), tensor(rois), size, 1 / 3, ratio, True)
    check(run, plugin, [rois, x], expected, dynamic={0: [0], 1: IMAGE_AXES} if ratio else False)


@pytest.mark.parametrize(("dtype", "channels", "ratio"), [(float16, 72, 2), (float32, 12, 0)])
def test_roi_align(run_plugin, dtype, channels, ratio):
    check_roi_align(run_plugin, dtype, channels, 2, (2, 3), ratio)


@pytest.mark.parametrize(("dtype", "channels", "ratio"), [(float16, 264, 2), (bfloat16, 256, 0), (float32, 196, 3)])
def test_roi_align_of_many_boxes(run_on_gpu, dtype, channels, ratio):
    check_roi_align(run_on_gpu, dtype, channels, 900, 7, ratio)


@pytest.mark.parametrize(("ratio", "many"), [(2, 2**40), (0, 2**40), (0, 0)])
def test_roi_align_in_float16_neither_overflows_nor_loses_large_bins(run_plugin, monkeypatch, ratio, many):
    plugin = plugin_class("RoiExtractorPluginDynamic")(out_size=1, sample_num=ratio, aligned=1)
    monkeypatch.setitem(plugin.launch.__globals__["launch_pooling"].__globals__, "MANY", many)
    x, rois = features(1, 8, 9, 12, dtype=float16), np.array([[0, 1.2, 1.4, 1.9, 2.1], [0, 0.3, 0, 12, 8.6]], float32)
    x[:, 0], x[:, 1] = 65000, 0.001
    (y,) = run_plugin(in_form(plugin, ChannelsLast([1], [0])), rois, x)
    expected = ops.roi_align(tensor(x), tensor(rois), 1, 1.0, ratio, True).numpy()
    np.testing.assert_allclose(y[:, :2].astype(float32), expected[:, :2], rtol=4e-3)
    np.testing.assert_allclose(y[:, 2:].astype(float32), expected[:, 2:], atol=2e-3)


def test_roi_align_of_a_pyramid(run_plugin):
    maps = [features(2, 4, 32 // stride, 40 // stride, seed=stride) for stride in (2, 4)]
    rois = np.array([[1, 3, 3, 12, 13], [1, 0, 0, 38, 30]], float32)
    plugin = plugin_class("RoiExtractorPluginDynamic")(out_size=2, featmap_strides=[2, 4], finest_scale=8, aligned=1)
    parts = [ops.roi_align(tensor(maps[at]), tensor(rois[[at]]), 2, 0.5 / (at + 1), 2, True) for at in (0, 1)]
    check(run_plugin, plugin, [rois, *maps], torch.cat(parts))


def test_roi_pool(run_plugin):
    count, channels, size = (900, 200, 7) if run_plugin.on_gpu else (2, 8, 2)
    x, rois = features(2, channels, 11, 13, dtype=float16), detection.boxes(count, 2, 44, 52, (2, 40), spill=0.3)
    plugin = plugin_class("RoiPoolPluginDynamic")(out_size=size, spatial_scale=0.25, round_boxes=True)
    check(run_plugin, plugin, [rois, x], ops.roi_pool(tensor(x), tensor(rois), size, 0.25))


def test_roi_pool_of_a_pyramid_from_the_maxima_of_squares(run_plugin, monkeypatch):
    plugin = plugin_class("RoiPoolPluginDynamic")(out_size=3, featmap_strides=[1, 2], finest_scale=4, round_boxes=True)
    monkeypatch.setitem(plugin.launch.__globals__["launch_pooling"].__globals__, "MANY", 0)
    maps = [features(2, 4, 4, 5), features(2, 4, 4, 5, seed=1)]
    rois = np.array([[1, 0, 0, 4, 3], [0, 1, 1, 2, 3], [1, 0, 0, 9, 7], [0, 0, 0, 8, 7]] * 3, float32)
    parts = [ops.roi_pool(tensor(maps[at % 4 // 2]), tensor(rois[[at]]), 3, 1 / (1 + at % 4 // 2)) for at in range(12)]
    check(run_plugin, plugin, [rois, *maps], torch.cat(parts), dynamic={0: [0]})


def test_deformable_pool(run_plugin):
    x, rois, offset = features(2, 4, 11, 13), detection.boxes(2, 2, 11, 13, (2, 9)), features(2, 2, 2, 3)
    expected = detection.bilinear_samples(tensor(x), tensor(rois), (2, 3), 1.0, 2, tensor(offset)).mean(-1)
    plugin = plugin_class("DeformablePoolPluginDynamic")(out_size=(2, 3), sampling_ratio=2)
    check(run_plugin, plugin, [x, rois, offset], expected)


@pytest.mark.parametrize(("dtype", "channels", "corners"), [(float16, 72, False), (float32, 4, True)])
def test_resize(run_plugin, dtype, channels, corners):
    x, like = features(2, channels, 4, 5, dtype=dtype), features(1, 2, 7, 9)
    expected = functional.interpolate(tensor(x), (7, 9), mode="bilinear", align_corners=corners)
    plugin = plugin_class("ResizePlugin", "0")(align_corners=corners)
    check(run_plugin, plugin, [x, like], expected, dynamic={0: IMAGE_AXES, 1: [2, 3]} if corners else False)


@pytest.mark.parametrize(
    ("dtype", "channels", "groups", "side", "scale"),
    [(float16, 136, 1, 5, 2), (float32, 24, 2, 3, 3), (float32, 4, 1, 1, 4)],
)
def test_carafe(run_plugin, dtype, channels, groups, side, scale):
    x = features(2, channels, 2, 3, dtype=dtype)
    masks = features(2, groups * side**2, 2 * scale, 3 * scale, dtype=dtype, seed=1)
    plugin = plugin_class("CarafeFeatureReassemblePluginDynamic")(scale_factor=scale, up_kernel=side, up_group=groups)
    expected = detection.carafe(tensor(x), tensor(masks), side, groups, scale)
    check(run_plugin, plugin, [x, masks], expected, dynamic={0: IMAGE_AXES, 1: [0, 2, 3]} if groups > 1 else False)


@pytest.mark.parametrize(("dtype", "channels", "groups"), [(float16, 200, 1), (float32, 72, 3)])
def test_carafe_of_large_maps(run_on_gpu, dtype, channels, groups):
    x, masks = features(2, channels, 45, 47, dtype=dtype), features(2, groups * 9, 90, 94, dtype=dtype, seed=1)
    plugin = plugin_class("CarafeFeatureReassemblePluginDynamic")(scale_factor=2, up_kernel=3, up_group=groups)
    check(run_on_gpu, plugin, [x, masks], detection.carafe(tensor(x), tensor(masks), 3, groups, 2))


@pytest.mark.parametrize(("dtype", "channels", "group"), [(float32, 6, 2), (float16, 64, 1)])
def test_deform_conv(run_plugin, dtype, channels, group):
    """The wider case is split among programs, whose parts are added up afterwards."""
    x, offset = features(2, channels, 3, 4, dtype=dtype), features(2, 18, 3, 4, dtype=dtype, seed=1)
    weight = features(10, channels // group, 3, 3, dtype=dtype, seed=2) / 16
    expected = ops.deform_conv2d(tensor(x), tensor(offset), tensor(weight), padding=1)
    plugin = plugin_class("DeformableConvolution")(pads=(1,) * 4, group=group)
    check(run_plugin, plugin, [x, weight, offset], expected, constants=[1])


@pytest.mark.parametrize("name", [PROJECTION, IDENTITY, FULL])
@pytest.mark.parametrize("dtype", [float16, int8])
def test_resnet_blocks(run_plugin, name, dtype):
    def run(plugin, *inputs, **options):
        (form,) = plugin.channels_last_forms(*input_specs(inputs))
        return run_plugin(in_form(plugin, form), *inputs, **options)

    check_block(run, name, dtype, batch=2, size=(3, 8), narrow=24, outer=40, targets=[90])
    if run_plugin.on_gpu:
        check_block(run, name, dtype, batch=3, size=(41, 56), dynamic=True)
    if run_plugin.on_gpu and dtype == float16:
        check_block(run, name, float32)
