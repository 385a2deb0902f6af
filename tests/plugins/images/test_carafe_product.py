"""CARAFE of 16-bit channels-last maps, which is a matrix product."""

import numpy as np
import pytest

from benchmarks.baselines.detection import carafe
from onnx2trtplug.sdk import ChannelsLast, bfloat16, float16
from tests.support.detection import assert_computes, features, tensor
from tests.support.kernels import in_form, plugin_class

Carafe = plugin_class("CarafeFeatureReassemblePluginDynamic")


@pytest.fixture(autouse=True)
def as_for_large_maps(monkeypatch):
    monkeypatch.setitem(Carafe.launch.__globals__["launch_channels_last"].__globals__, "SMALL", 0)


def check(run, x, side, scale, groups, **options):
    batch, _, height, width = x.shape
    masks = features(batch, groups * side**2, height * scale, width * scale, dtype=x.dtype, seed=1)
    plugin = in_form(Carafe(scale_factor=scale, up_kernel=side, up_group=groups), ChannelsLast([0], [0]))
    expected = carafe(tensor(x), tensor(masks), side, groups, scale)
    assert_computes(run, plugin, [x, masks], expected, **options)
    return expected


@pytest.mark.parametrize(
    ("shape", "side", "scale", "groups", "dtype"),
    [((1, 264, 5, 3), 5, 2, 1, float16), ((2, 48, 3, 5), 3, 2, 2, bfloat16), ((1, 8, 3, 2), 7, 4, 1, float16)],
)
def test_agrees_with_pytorch(run_plugin, shape, side, scale, groups, dtype):
    dynamic = {0: [0, 2, 3], 1: [0, 2, 3]} if groups > 1 else False
    check(run_plugin, features(*shape, dtype=dtype), side, scale, groups, dynamic=dynamic)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_pixel_that_is_not_finite_reaches_only_the_windows_that_hold_it(run_plugin, value):
    x = features(1, 24, 4, 6, dtype=float16)
    x[0, 17, 0, 3] = value
    assert (~check(run_plugin, x, 3, 2, 1).isfinite()).sum() == 4 * 6
