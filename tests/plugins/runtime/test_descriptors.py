"""Tensor descriptors that the library makes on the host."""

import struct
from pathlib import Path

import numpy as np
import pytest

from onnx2trtplug.errors import InputError
from onnx2trtplug.host import Layer, Layout, Runner, find_creator, gpu_architecture
from onnx2trtplug.lowering.plan import CREATOR, fields
from onnx2trtplug.sdk import bfloat16, float16, float32, int8
from onnx2trtplug.system.paths import RUNTIME_LIBRARY
from tests.support.kernels import compile_plugin
from tests.support.plugins import AddByDescriptors, Everything, everything_inputs

PLAN = (Path(__file__).parent / "version2" / "descriptors.plan").read_bytes()


def layer():
    return Layer(find_creator(RUNTIME_LIBRARY, CREATOR), fields(PLAN))


@pytest.mark.parametrize("dtype", [float16, bfloat16, float32, int8])
def test_follow_the_sizes_and_addresses_of_each_call(run_plugin, dtype):
    if run_plugin.on_gpu and gpu_architecture() < 90:
        pytest.skip("needs SM 90 or later")
    x = np.random.default_rng(0).integers(-9, 9, (70, 112)).astype(dtype)
    run = run_plugin.prepare(AddByDescriptors(), x, dynamic=True, targets=[90])
    for rows in (70, 0, 3, 3, 70):
        np.testing.assert_array_equal(run(x[:rows])[0], x[:rows] + np.arange(112, dtype=dtype))


def test_only_a_plan_that_holds_them_has_version_2():
    plain = compile_plugin(Everything(), *everything_inputs(3), constants=[1])
    described = compile_plugin(AddByDescriptors(), np.ones((5, 200), float32), dynamic=True, targets=[90])
    assert [struct.unpack_from("<q", each.plan, 8) for each in (plain, described)] == [(1,), (2,)]


@pytest.mark.parametrize(("columns", "target", "reason"), [(200, 80, "needs SM 90"), (201, 90, "multiple of 16 bytes")])
def test_are_refused_where_the_copy_engine_cannot_work(columns, target, reason):
    with pytest.raises(InputError, match=reason):
        compile_plugin(AddByDescriptors(), np.ones((5, columns), float32), targets=[target])


def test_a_version_2_plan_opens():
    assert layer().shapes([Layout(float32, (37, 200)), Layout(float32, (16, 200))]).outputs == [(float32, (37, 200))]


@pytest.mark.gpu
def test_a_version_2_plan_runs():
    if gpu_architecture() != 90:
        pytest.skip("it is compiled for SM 90")
    x, steps = np.ones((37, 200), float32), np.tile(np.arange(200, dtype=float32), (16, 1))
    np.testing.assert_array_equal(Runner(layer())(x, steps)[0], x + steps[0])
