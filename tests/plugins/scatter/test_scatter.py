import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.kernels import tuned
from onnx2trtplug.errors import BackendError
from onnx2trtplug.sdk import Spec, Unsupported, bfloat16, float16, float32, int8, int32, int64
from tests.support.detection import assert_computes, features, tensor
from tests.support.indexing import integers
from tests.support.kernels import Runner, compile_plugin, plugin_class

Elements, ND = plugin_class("ScatterReduceElements"), plugin_class("ScatterReduceND")
IN_PYTORCH = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}
reductions = pytest.mark.parametrize("reduction", IN_PYTORCH)


def with_buckets(plugin):
    """Use buckets however small the job is."""
    any_size = dict.fromkeys(IN_PYTORCH, 1)
    (forced,) = tuned(plugin, least_for_buckets=[0], most_cached_bytes=[0], least_totals=[any_size]).values()
    return forced


def scattered(data, index, updates, axis, reduction):
    index = torch.from_numpy(index.astype(int64) % data.shape[axis]).expand(updates.shape)
    return tensor(data).scatter_reduce(axis, index, tensor(updates), IN_PYTORCH[reduction])


def values_for(reduction, *shape, dtype=float32, seed=1):
    """Long products stay in range if their factors are near 1 or -1."""
    values = features(*shape, seed=seed)
    return (np.sign(values) + values / 64 if reduction == "mul" else values).astype(dtype)


@reductions
def test_every_element_with_its_own_index(run_plugin, reduction):
    data, index, updates = features(3, 5, 4), integers((2, 9, 3), -5, 5), features(2, 9, 3, seed=1)
    expected = scattered(data, index, updates, 1, reduction)
    plugin, dynamic = Elements(axis=-2, reduction=reduction), {0: [0, 1], 1: [1, 2], 2: [1, 2]}
    assert_computes(run_plugin, plugin, [data, index, updates], expected, dynamic=dynamic)


@settings(max_examples=20)
@given(st.data())
def test_any_axis_and_any_broadcast_of_the_index(drawn):
    shape = drawn.draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    axis = drawn.draw(st.integers(0, len(shape) - 1))
    updated = [drawn.draw(st.sampled_from([size, 7 if at == axis else 1])) for at, size in enumerate(shape)]
    index = integers([drawn.draw(st.sampled_from([size, 1])) for size in updated], 0, shape[axis], int32)
    data, updates = features(*shape), features(*updated, seed=1)
    expected = scattered(data, index, updates, axis, "add")
    assert_computes(Runner(on_gpu=False), Elements(axis=axis), [data, index, updates], expected)


@pytest.mark.parametrize(
    ("reduction", "dtype"), [("add", float16), ("max", float32), ("min", bfloat16), ("mul", float32)]
)
def test_buckets_with_gathered_messages_and_a_hub_that_overflows(run_plugin, reduction, dtype):
    data, table = features(2, 9, 20, dtype=dtype), values_for(reduction, 2, 6, 20, dtype=dtype)
    index, sources = integers((70, 1), 0, 8), integers(70, -6, 6, seed=1)
    index[:45] = 3
    expected = scattered(data, index, table[:, sources], 1, reduction)
    plugin, dynamic = with_buckets(Elements(axis=1, reduction=reduction)), {0: [1], 1: [0], 2: [1], 3: [0]}
    assert_computes(run_plugin, plugin, [data, index, table, sources], expected, dynamic=dynamic)


@pytest.mark.parametrize(("reduction", "from_zeros"), [("add", True), ("max", False)])
def test_several_hubs_overflow_and_keep_their_nans(run_plugin, reduction, from_zeros):
    data, updates = features(40, 16) * (not from_zeros), features(150, 16, seed=1)
    index = np.tile([7, 39, 0], 50)[:, None]
    data[7, 1], updates[0, 2], updates[-1, 3] = 0 if from_zeros else -np.nan, np.nan, -np.nan
    expected = scattered(data, index, updates, 0, reduction)
    plugin = with_buckets(ND(reduction=reduction, from_zeros=from_zeros))
    assert_computes(run_plugin, plugin, [data, index, updates], expected)


@pytest.mark.parametrize(("reduction", "dtype"), [("add", float16), ("min", bfloat16), ("max", float16)])
def test_few_updates_leave_the_other_rows_of_a_large_table_alone(run_plugin, reduction, dtype):
    data, updates = (9 * features(300, 20)).astype(dtype), (9 * features(6, 20, seed=1)).astype(dtype)
    index = np.array([[299], [4], [-296], [0], [4], [300]])
    expected = scattered(data, index[:-1], updates[:-1], 0, reduction)
    (plugin,) = tuned(ND(reduction=reduction), least_for_sparse=[0]).values()
    assert_computes(run_plugin, plugin, [data, index, updates], expected, dynamic=True)


@pytest.mark.parametrize(("reduction", "dtype"), [("add", int64), ("mul", int64), ("max", int8), ("mean", int32)])
def test_integers_are_exact(run_plugin, reduction, dtype):
    data, index, updates = integers((4, 3), -9, 9, dtype), integers((9, 1), 0, 4), integers((9, 3), -9, 9, dtype, 1)
    expected = scattered(data, index, updates, 0, reduction).floor()
    assert_computes(run_plugin, ND(reduction=reduction), [data, index, updates], expected, exact=True)


def test_slices_at_several_coordinates(run_plugin):
    data, updates = features(4, 5, 3), features(2, 11, 3, seed=1)
    index = np.stack([integers((2, 11), -4, 4), integers((2, 11), -5, 5, seed=1)], -1)
    expected = tensor(data).index_put(torch.from_numpy(index).unbind(-1), tensor(updates), accumulate=True)
    assert_computes(run_plugin, ND(), [data, index, updates], expected, dynamic={0: [0, 1], 1: [1], 2: [1]})


@pytest.mark.parametrize("buckets", [False, True])
def test_indices_and_sources_out_of_range_are_skipped(run_plugin, buckets):
    data, table = np.zeros((3, 16), float32), features(4, 16)
    index = np.array([[3], [-4], [2**40], [-(2**63)], [1], [1], [1], [2**32 + 1]])
    sources = np.array([0, 0, 0, 0, 4, -5, 2, 0])
    plugin = with_buckets(ND(from_zeros=True)) if buckets else ND(from_zeros=True)
    assert_computes(run_plugin, plugin, [data, index, table, sources], table[2] * np.float32([[0], [1], [0]]))


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_nan_spreads_whatever_its_sign(run_plugin, reduction):
    data = np.float32([np.nan, -np.nan, 0, 0, -np.inf, np.inf])
    index, updates = np.tile(np.arange(6), 3), np.float32([1, 1, np.nan, -np.nan, 2, 2] + [5] * 6 + [-5] * 6)
    expected = scattered(data, index, updates, 0, reduction)
    assert_computes(run_plugin, Elements(reduction=reduction), [data, index, updates], expected, exact=True)


def test_a_graph_without_edges_keeps_its_data(run_plugin):
    data, index, updates = features(3, 4, dtype=float16), integers((0, 1), 0, 3), features(0, 4, dtype=float16)
    assert_computes(run_plugin, ND(), [data, index, updates], tensor(data), exact=True, dynamic=True)


def test_updates_that_are_larger_than_the_data_are_refused(run_interpreted):
    arrays = features(2, 3), integers((4, 5), 0, 3), features(4, 5)
    with pytest.raises(Unsupported, match="larger than data"):
        Elements(axis=1).outputs(*(Spec(array.dtype, array.shape) for array in arrays))
    with pytest.raises(BackendError, match="larger than the data"):
        run_interpreted(Elements(axis=1), *arrays, dynamic=True)


def test_the_kernels_compile():
    arrays = features(9, 24, dtype=float16), integers((5, 1), 0, 9), features(9, 24, dtype=float16), integers(5, 0, 9)
    assert compile_plugin(Elements(reduction="max"), *arrays, dynamic=True)


@reductions
@pytest.mark.parametrize(
    ("width", "dtype", "dynamic"), [(1, float32, True), (100, float16, True), (64, float32, False)]
)
def test_a_large_graph_with_hubs(run_on_gpu, reduction, width, dtype, dynamic):
    data, updates = features(6001, width, dtype=dtype), values_for(reduction, 60_001, width, dtype=dtype)
    index = (np.random.default_rng(0).uniform(0, 1, (60_001, 1)) ** 2 * 6001).astype(int64)
    expected = scattered(data, index, updates, 0, reduction)
    assert_computes(run_on_gpu, Elements(reduction=reduction), [data, index, updates], expected, dynamic=dynamic)
