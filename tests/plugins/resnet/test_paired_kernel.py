"""The kernel for channels-last blocks of many pixels on Hopper."""

import re
import sys

import numpy as np
import pytest

from benchmarks.baselines.layers import IDENTITY, PROJECTION
from onnx2trtplug.sdk import ChannelsLast, bfloat16, float16, int8
from tests.plugins.resnet.test_resnet import check, draw, expected
from tests.support.kernels import compile_plugin, in_form, plugin_class
from tests.support.layers import assert_close

FORM = ChannelsLast([0, 1], [0])


@pytest.fixture
def run_paired(run_plugin, monkeypatch):
    """Use the kernel whatever the size, as the interpreter would take minutes over the sizes that it is meant for."""
    module = sys.modules[sys.modules[plugin_class(IDENTITY).__module__].launch_blocks.__module__]
    monkeypatch.setattr(module, "PAIRED", 0)
    return lambda plugin, *inputs, **options: run_plugin(in_form(plugin, FORM), *inputs, **options)


@pytest.mark.parametrize("name", [PROJECTION, IDENTITY])
@pytest.mark.parametrize(("dtype", "narrow", "outer"), [(float16, 64, 256), (bfloat16, 24, 104), (int8, 48, 80)])
def test_agrees_with_pytorch(run_paired, name, dtype, narrow, outer):
    dynamic = {0: [0, 2, 3], 1: [0, 2, 3]} if dtype == bfloat16 else False
    check(run_paired, name, dtype, dynamic, targets=[90], size=(5, 11), narrow=narrow, outer=outer)


def test_nan_reaches_only_the_windows_that_hold_it(run_paired):
    (x, u), weights = draw(IDENTITY, float16, size=(3, 5), outer=64)
    u[0, 5, 2, -1] = u[1, 0, 0, 0] = np.nan
    (y,) = run_paired(plugin_class(IDENTITY)(), x, u, *weights, constants=range(2, 6), targets=[90])
    assert_close(y, expected(IDENTITY, [x, u], weights), float16)


@pytest.mark.parametrize("name", [PROJECTION, IDENTITY])
@pytest.mark.parametrize("dtype", [float16, int8])
def test_programs_that_take_several_tiles(run_on_gpu, name, dtype):
    def run(plugin, *inputs, **options):
        return run_on_gpu(in_form(plugin, FORM), *inputs, **options)

    check(run, name, dtype, dynamic=True, targets=[90], batch=11, size=(57, 59), narrow=16, outer=80)


def test_the_maps_never_pass_through_shared_memory():
    maps, weights = draw(IDENTITY, float16, batch=6, size=(56, 56), outer=64)
    plugin = in_form(plugin_class(IDENTITY)(), FORM)
    (kernel,) = compile_plugin(plugin, *maps, *weights, constants=range(2, 6), targets=[90]).kernels
    loop = kernel.ptx[kernel.ptx.index("Loop Header") :]
    assert "wgmma" in loop
    assert not re.search(r"st\.shared|stmatrix", loop)
