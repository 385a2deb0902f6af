import numpy as np
import pytest
from torch.nn import functional

from onnx2trtplug.sdk import bfloat16, float16, float32
from tests.support.detection import assert_computes, features, tensor
from tests.support.kernels import compile_plugin, plugin_class

Unpool = plugin_class("UnpoolByIndices")


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 3, 9, 7), float32), ((2, 3, 10, 30), float16), ((1, 1, 4, 4), bfloat16)]
)
def test_agrees_with_pytorch(run_plugin, shape, dtype):
    pooled, indices = functional.max_pool2d(tensor(features(*shape, dtype=dtype)), 3, 2, 1, return_indices=True)
    expected = functional.max_unpool2d(pooled, indices, 3, 2, 1, shape)
    flat = indices.numpy() + np.arange(shape[0] * shape[1]).reshape(*shape[:2], 1, 1) * shape[2] * shape[3]
    inputs = [pooled.numpy().astype(dtype), flat, *([] if shape[2] % 2 else [np.array(shape)])]
    plugin = Unpool(kernel_shape=(3, 3), strides=(2, 2), pads=(1,) * 4)
    assert_computes(run_plugin, plugin, inputs, expected, exact=True, dynamic={0: [0, 2, 3], 1: [0, 2, 3]})


def test_the_last_of_equal_indices_wins_and_wild_ones_are_skipped(run_plugin):
    x, indices = np.float32([[[1, 2, 3, 4, 5]]]), np.array([[[1, 1, -1, 6, 2**32]]])
    assert_computes(run_plugin, Unpool(kernel_shape=(2,)), [x, indices], np.float32([[[0, 2, 0, 0, 0, 0]]]), exact=True)


def test_the_kernels_compile():
    assert compile_plugin(Unpool(kernel_shape=(2,)), features(1, 2, 3), np.zeros((1, 2, 3), np.int64), dynamic=True)


@pytest.mark.parametrize("seed", range(8))
def test_any_windows_agree_with_a_loop(run_plugin, seed):
    """Indices lie in their windows in the first and the last call. In between, one is anywhere."""
    random, rank = np.random.default_rng(seed), seed % 3 + 1
    size, strides, counts = (random.integers(1, 4, rank) for _ in range(3))
    before = random.integers(0, size)
    shape = np.maximum((counts - 1) * strides + size - before + random.integers(-2, 3, rank), 1)
    x = features(1, 3, *counts)
    axes = zip(np.indices(x.shape)[2:], strides, size, before, strict=True)
    places = [window * stride - pad + random.integers(0, taps, x.shape) for window, stride, taps, pad in axes]
    within = np.ravel_multi_index([np.indices(x.shape)[1], *places], (3, *shape), mode="clip")
    anywhere = within.copy()
    anywhere.flat[random.integers(x.size)] = random.integers(3 * shape.prod())
    plugin = Unpool(kernel_shape=size.tolist(), strides=strides.tolist(), pads=[*before.tolist(), *[0] * rank])
    unpool = run_plugin.prepare(plugin, x, within, np.array([1, 3, *shape]), constants=[2])
    for indices in within, anywhere, within:
        expected = np.zeros((1, 3, *shape), float32)
        for index, value in zip(indices.flat, x.flat, strict=True):
            expected.flat[index] = value
        np.testing.assert_array_equal(unpool(x, indices, np.array(expected.shape))[0], expected)


def test_a_window_that_is_too_large_to_search(run_plugin):
    x, indices = np.float32([[[1, 2]]]), np.array([[[69, 69]]])
    assert_computes(run_plugin, Unpool(kernel_shape=(70,)), [x, indices], np.float32([[[*[0] * 69, 2, 0]]]), exact=True)


def test_many_stray_indices_in_call_after_call(run_on_gpu):
    random, x = np.random.default_rng(0), features(4, 16, 200, 200)
    unpool = run_on_gpu.prepare(Unpool(kernel_shape=(2, 2), strides=(2, 2)), x, np.zeros(x.shape, np.int64))
    for places in 4 * x.size, 1000, 4 * x.size:
        indices, expected = random.integers(0, places, x.shape), np.zeros((4, 16, 400, 400), float32)
        unique, from_the_end = np.unique(indices.ravel()[::-1], return_index=True)
        expected.flat[unique] = x.ravel()[::-1][from_the_end]
        np.testing.assert_array_equal(unpool(x, indices)[0], expected)
