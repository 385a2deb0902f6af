import inspect

import numpy as np
import pytest
import torch

from onnx2trtplug.sdk import Spec, Unsupported, bfloat16, float16, float32, int32, int64
from tests.support.indexing import assert_equal, integers, kernel_and_reference, normal, tensor
from tests.support.kernels import plugin_class

Sort = plugin_class("SortPlugin")


def keys_with_ties(shape, dtype):
    if dtype in (int32, int64):
        limits = np.iinfo(dtype)
        keys, special = integers(shape, limits.min, limits.max, dtype), [limits.min, limits.max, 0, -1, 1, 2**31 - 1]
    else:
        keys, special = normal(shape, dtype), [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -6e-8]
    choice = integers(shape, 0, 5 * len(special), seed=1)
    return np.where(choice < len(special), np.array(special, dtype)[choice % len(special)], keys)


def check(run, shape, dtype, dynamic=False, axis=-1, k=None, descending=0):
    keys = keys_with_ties(shape, dtype)
    expected = tensor(keys).sort(dim=axis, descending=bool(descending), stable=True)
    values, indices = (each.narrow(axis, 0, min(shape[axis], k if k is not None else 2**31)) for each in expected)
    for outputs in kernel_and_reference(run, Sort(axis=axis, k=k, descending=descending), keys, dynamic=dynamic):
        assert_equal(outputs, [values, indices])
        assert_equal(outputs[0].signbit() & (values == 0), values.signbit() & (values == 0))


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((70, 5), float32, {}),
        ((3, 4, 100), bfloat16, {"descending": 1, "dynamic": True}),
        ((1, 1500), float16, {}),
        ((2, 37, 3), int32, {"axis": 1, "k": 20, "descending": 1}),
        ((3, 1), float32, {}),
        ((9, 70), float16, {"dynamic": {0: [0, 1]}, "k": 500}),
    ],
)
def test_rows_are_sorted_as_pytorch_sorts_them(run_plugin, shape, dtype, options):
    check(run_plugin, shape, dtype, **options)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((1, 2100), float32, {"descending": 1}),
        ((1030, 2), float16, {"axis": 0, "dynamic": True}),
        ((4200,), float32, {"k": 600}),
    ],
)
def test_rows_longer_than_a_tile_are_merged(run_plugin, shape, dtype, options):
    check(run_plugin, shape, dtype, **options)


@pytest.mark.parametrize(("shape", "dtype"), [((1, 4200), float32), ((1, 8000), float16)])
def test_the_tiles_for_large_tensors(run_interpreted, monkeypatch, shape, dtype):
    monkeypatch.setitem(inspect.getmodule(Sort).launch_sort.__globals__, "LITTLE", 0)
    check(run_interpreted, shape, dtype)


def test_all_64_bits_of_an_integer_count(run_plugin):
    check(run_plugin, (2, 50, 3), int64, axis=1, k=40, descending=1)


@pytest.mark.parametrize(("shape", "dynamic"), [((0, 9), True), ((4, 0), {0: [1]}), ((4, 0), False)])
def test_empty_tensors(run_plugin, shape, dynamic):
    check(run_plugin, shape, float16, dynamic)


@pytest.mark.parametrize("width", [1, 4])
def test_values_follow_their_keys(run_plugin, width):
    keys, values = integers((200, 1), 0, 20).astype(float32), normal((200, width))
    order = np.argsort(-keys[:, 0], kind="stable")
    for outputs in kernel_and_reference(run_plugin, Sort(descending=1), keys, values):
        assert_equal(outputs, [tensor(keys[order]), tensor(values[order])])


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [([(5, 2), (5, 2)], r"\[n, 1\]"), ([(5, 1), (4, 1)], "no row for each key"), ([(2**31 + 1,)], r"2\^31")],
)
def test_unfit_inputs_are_refused(shapes, reason):
    with pytest.raises(Unsupported, match=reason):
        Sort().outputs(*(Spec(float32, shape) for shape in shapes))


@pytest.mark.parametrize("dtype", [float32, float16, bfloat16, int32, int64], ids=str)
def test_one_engine_serves_every_length(run_on_gpu, dtype):
    sort = run_on_gpu.prepare(Sort(), keys_with_ties((3, 5), dtype), dynamic={0: [0, 1]})
    for length in (1, 2, 31, 33, 257, 1024, 2049, 4096, 4097, 8192, 8193, 32768, 32769, 300_001):
        keys = keys_with_ties((min(131, 10**6 // length), length), dtype)
        assert_equal(list(map(tensor, sort(keys))), list(tensor(keys).sort(stable=True)))


@pytest.mark.parametrize(
    ("shape", "dtype", "k"),
    [
        ((300, 8192), float16, None),
        ((300, 8192), float32, None),
        ((33, 32768), bfloat16, None),
        ((5, 50257), float16, 4000),
        ((1, 2_000_003), float32, 5000),
        ((10_000, 17), float16, None),
    ],
)
def test_static_sizes(run_on_gpu, shape, dtype, k):
    check(run_on_gpu, shape, dtype, k=k, descending=1)


@pytest.mark.slow
def test_more_than_two_billion_elements(run_on_gpu):
    keys = np.resize(normal(100_003, float16), (2**19 + 1, 4096))
    outputs = run_on_gpu(Sort(k=3), keys, dynamic=True)
    expected = torch.from_numpy(keys[-4:]).sort(stable=True)
    assert_equal([tensor(output[-4:]) for output in outputs], [each[:, :3] for each in expected])
