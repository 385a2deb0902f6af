import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torchvision.ops import deform_conv2d

from onnx2trtplug.errors import BackendError
from onnx2trtplug.sdk import bfloat16, float16, float32
from tests.support.detection import assert_computes, features, tensor
from tests.support.kernels import Runner, compile_plugin, plugin_class

DeformConv = plugin_class("DeformableConvolution")
DYNAMIC = {0: {0: "n", 2: "h", 3: "w"}, 2: {0: "n", 2: "rows", 3: "columns"}, 4: {0: "n", 2: "rows", 3: "columns"}}


def make(shape, outputs, window=(3, 3), stride=(1, 1), pad=(1, 1), dilation=(1, 1), groups=(1, 1), dtype=float32):
    """Return the plugin, its inputs and torchvision's function of them."""
    weight = features(outputs, shape[1] // groups[0], *window, seed=1)
    weight /= math.sqrt(weight[0].size)
    out = [(shape[2 + at] + 2 * pad[at] - dilation[at] * (window[at] - 1) - 1) // stride[at] + 1 for at in (0, 1)]
    taps = groups[1] * math.prod(window)
    offset, mask = 2 * features(shape[0], 2 * taps, *out, seed=2), features(shape[0], taps, *out, seed=3) / 2
    inputs = [each.astype(dtype) for each in (features(*shape), weight, offset, features(outputs, seed=4), mask)]

    def oracle(*arrays):
        x, weight, offset, bias, mask = (None if each is None else tensor(each) for each in arrays)
        return deform_conv2d(x, offset, weight, bias, stride, pad, dilation, mask)

    plugin = DeformConv(strides=stride, pads=pad * 2, dilations=dilation, group=groups[0], offset_group=groups[1])
    return plugin, inputs, oracle


@pytest.mark.parametrize(("dtype", "channels"), [(float32, 5), (float16, 128), (bfloat16, 80)])
def test_agrees_with_torchvision(run_plugin, dtype, channels):
    plugin, inputs, oracle = make((2, channels, 6, 7), 20, dtype=dtype)
    assert_computes(run_plugin, plugin, inputs, oracle(*inputs), constants=[1, 3], dynamic=DYNAMIC)


def test_a_wide_layer_whose_channels_leave_a_remainder_on_hopper(run_plugin):
    plugin, inputs, oracle = make((1, 136, 5, 6), 136, dtype=float16)
    assert_computes(run_plugin, plugin, inputs, oracle(*inputs), constants=[1, 3], targets=[90])


def test_an_infinite_pixel_stays_infinite_in_float32(run_plugin):
    x, weight = np.full((1, 1, 3, 3), np.inf, float32), np.ones((1, 1, 1, 1), float32)
    (y,) = run_plugin(plugin_class("DeformableConvolution")(), x, weight, np.full((1, 2, 3, 3), 0.25, float32))
    assert np.isposinf(y).all()


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=6)
@given(pairs(1, 2), pairs(1, 2), pairs(0, 2), pairs(1, 2), pairs(1, 3), st.booleans())
def test_any_window_and_any_groups(window, stride, pad, dilation, groups, is_masked):
    plugin, inputs, oracle = make((1, 6, 4, 5), 6, window, stride, pad, dilation, groups)
    inputs[3:] = inputs[3:] if is_masked else [None, None]
    assert_computes(Runner(on_gpu=False), plugin, inputs, oracle(*inputs))


@pytest.mark.parametrize("sizes", [(9,), (4, 5, 4)])
def test_whole_offsets_on_one_or_three_axes_shift_a_plain_convolution(run_plugin, sizes):
    rank = len(sizes)
    x, weight = features(1, 3, *sizes), features(2, 3, *[2] * rank, seed=1)
    offset = np.zeros((1, 2**rank, rank, *(size - 1 for size in sizes)), float32)
    offset[:, :, 0] = 1
    shifted = np.concatenate([x[:, :, 1:], np.zeros_like(x[:, :, :1])], 2)
    expected = getattr(functional, f"conv{rank}d")(tensor(shifted), tensor(weight))
    assert_computes(run_plugin, DeformConv(), [x, weight, offset.reshape(1, -1, *offset.shape[3:])], expected)


def test_offsets_that_are_nan_or_huge_read_nothing(run_plugin):
    plugin, inputs, _ = make((1, 4, 4, 4), 3, window=(1, 1), pad=(0, 0))
    inputs[2][0, 0].flat = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, 2.0**32, -(2.0**29)]
    inputs[2][0, 1, :2] = 0
    expected = torch.from_numpy(inputs[3]).view(1, 3, 1, 1).expand(1, 3, 4, 4)
    assert_computes(run_plugin, plugin, inputs, expected)


def test_offsets_of_another_size_fail_the_call(run_interpreted):
    plugin, inputs, _ = make((1, 4, 5, 5), 3)
    with pytest.raises(BackendError, match="shape of offset"):
        run_interpreted(plugin, inputs[0][:, :, 1:], *inputs[1:], dynamic=DYNAMIC)


def test_the_kernels_compile():
    plugin, inputs, _ = make((1, 8, 5, 5), 8, dtype=float16)
    assert compile_plugin(plugin, *inputs, dynamic=DYNAMIC)


@pytest.mark.parametrize(
    ("shape", "outputs", "groups", "dtype"),
    [
        ((1, 256, 31, 33), 256, (1, 1), float16),
        ((1, 512, 15, 17), 512, (1, 2), bfloat16),
        ((7, 256, 12, 31), 256, (1, 1), float32),
        ((5, 128, 61, 47), 300, (1, 4), bfloat16),
        ((3, 72, 61, 83), 132, (2, 3), float32),
        ((2, 12, 40, 40), 12, (12, 1), float16),
    ],
)
def test_usual_sizes(run_on_gpu, shape, outputs, groups, dtype):
    plugin, inputs, oracle = make(shape, outputs, groups=groups, dtype=dtype)
    assert_computes(run_on_gpu, plugin, inputs, oracle(*inputs), constants=[1], dynamic=DYNAMIC)


@pytest.mark.parametrize("constants", [[], [1]])
def test_channels_that_fill_neither_vectors_nor_steps(run_plugin, constants):
    plugin, inputs, oracle = make((1, 2 * 35, 3, 4), 4, (2, 2), (1, 1), (0, 0), (1, 1), (1, 2))
    assert_computes(run_plugin, plugin, inputs, oracle(*inputs), constants=constants)
