import numpy as np
import pytest
import torch

from onnx2trtplug.sdk import Spec, Unsupported, bfloat16, float16, float32, int32, int64
from tests.support.indexing import assert_equal, integers, kernel_and_reference, normal, tensor
from tests.support.kernels import compile_plugin, plugin_class

GatherElements = plugin_class("GatherElementsPlugins")


@pytest.mark.parametrize(
    ("data_shape", "index_shape", "dim", "dtype", "index_type", "dynamic"),
    [
        ((9, 300), (9, 256), 1, float16, int64, True),
        ((5, 6, 7, 8), (4, 11, 7, 5), -3, float32, int32, False),
        ((5, 6, 70), (13, 6, 70), 0, bfloat16, int64, {0: [0, 1, 2], 1: [0, 1, 2]}),
        ((40,), (1100,), 0, int64, int32, False),
        ((4, 3000), (4, 33_000), 1, float16, int64, True),
        ((4, 300, 221), (3, 200, 219), 1, float32, int32, False),
        ((3, 9), (3, 44_000), 1, float16, int32, False),
        ((3, 4), (0, 2), 1, float32, int64, True),
    ],
)
def test_elements_are_picked(run_plugin, data_shape, index_shape, dim, dtype, index_type, dynamic):
    length = data_shape[dim]
    data, index = normal(data_shape, dtype), integers(index_shape, -length, length, index_type)
    for (y,) in kernel_and_reference(run_plugin, GatherElements(dim=dim), data, index, dynamic=dynamic):
        assert_equal(y, torch.gather(tensor(data), dim, tensor(index).long() % length))


@pytest.mark.parametrize(("shape", "picked"), [((20, 30000), 9000), ((3, 1000, 64), 700), ((3, 1000, 67), 700)])
def test_the_largest_slabs(run_on_gpu, shape, picked):
    data, index = normal(shape, float16), integers((shape[0], picked, *shape[2:]), 0, shape[1])
    np.testing.assert_array_equal(*run_on_gpu(GatherElements(dim=1), data, index), np.take_along_axis(data, index, 1))


@pytest.mark.parametrize("dynamic", [False, {0: [0, 1], 1: [0, 1]}], ids=["static", "dynamic"])
def test_data_that_overflows_the_cache_is_read_in_strips(run_plugin, dynamic):
    data, index = np.resize(normal(9973, float32), (1100, 2003)), integers((67, 1999), -1100, 1100)
    (y,) = run_plugin(GatherElements(dim=0), data, index, dynamic=dynamic)
    np.testing.assert_array_equal(y, np.take_along_axis(data[:, :1999], index, 0))


@pytest.mark.parametrize("width", [40000, 40001])
def test_an_axis_of_one_element_with_long_rows(run_plugin, width):
    data, index = normal((1, width), float16), integers((4, width), -1, 1)
    np.testing.assert_array_equal(*run_plugin(GatherElements(dim=0), data, index), data.repeat(4, 0))


def test_the_largest_slab_fits_the_oldest_target():
    data, index = normal((20, 30000), float16), integers((20, 9000), 0, 30000)
    (kernel,) = compile_plugin(GatherElements(dim=1), data, index, targets=[75]).kernels
    assert kernel.shared_memory == 65536


def test_an_index_out_of_range_gives_zero(run_plugin):
    data, index = np.array([[1, 2], [3, 4]], float32), np.array([[2, 1, -3], [2**62, -1, -(2**63)]])
    for (y,) in kernel_and_reference(run_plugin, GatherElements(dim=1), data, index):
        assert y.tolist() == [[0, 2, 0], [0, 4, 0]]


def test_an_index_larger_than_the_data_never_reads_past_it(run_plugin):
    data, index = np.ones((2, 3), float32), np.zeros((5, 1), int32)
    (y,) = run_plugin(GatherElements(dim=1), data, index, dynamic=True)
    assert y[:, 0].tolist() == [1, 1, 0, 0, 0]
    with pytest.raises(Unsupported, match="larger than data"):
        GatherElements(dim=1).outputs(Spec(float32, data.shape), Spec(int32, index.shape))


@pytest.mark.slow
def test_more_than_two_billion_elements(run_on_gpu):
    data, index = np.resize(normal(9973, float16), (2**15 + 1, 2**16)), integers((2**15 + 1, 3), 0, 2**16, int32)
    (y,) = run_on_gpu(GatherElements(dim=1), data, index, dynamic=True)
    np.testing.assert_array_equal(y, np.take_along_axis(data, index, 1))
