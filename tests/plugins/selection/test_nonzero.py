import numpy as np
import pytest

from onnx2trtplug.sdk import bfloat16, bool_, float16, float32, int8, int32, int64
from tests.support.kernels import compile_plugin, plugin_class

NonZero = plugin_class("NonZeroPlugin")


def sparse(shape, density, dtype=bool_):
    return (np.random.default_rng(0).random(shape) < density).astype(dtype)


def assert_lists_nonzeros(run, x):
    np.testing.assert_array_equal(run(x)[0], np.argwhere(x != 0).T, strict=True)


@pytest.mark.parametrize("density", [0, 0.02, 0.6, 1])
def test_sparse_and_dense_tensors_of_several_tiles(run_plugin, density):
    x = sparse((3, 61, 101), density)
    assert_lists_nonzeros(run_plugin.prepare(NonZero(), x, dynamic={0: [0, 1, 2]}), x)


@pytest.mark.parametrize("dtype", [float32, float16, bfloat16])
def test_nan_is_not_zero_and_negative_zero_is(run_plugin, dtype):
    x = np.array([0, np.nan, -0.0, -2, 6e-8, np.inf], dtype)
    assert run_plugin(NonZero(), x)[0].tolist() == [[1, 3, 4, 5]]


@pytest.mark.parametrize("dtype", [int8, int32, int64])
def test_every_bit_of_an_integer_counts(run_plugin, dtype):
    x = np.array([[0, np.iinfo(dtype).min], [1, 0]], dtype)
    assert run_plugin(NonZero(), x)[0].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("length", [8192, 8225])
def test_every_bit_of_a_byte_counts_in_whole_words_and_in_the_last(run_plugin, length):
    x = np.random.default_rng(0).choice(np.uint8([0, 0, 0, 1, 2, 64, 127, 128, 255]), length).view(int8)
    x[-1] = 1
    assert_lists_nonzeros(run_plugin.prepare(NonZero(), x), x)


def test_an_empty_input_after_a_full_one(run_plugin):
    run = run_plugin.prepare(NonZero(), sparse((4, 5), 1), dynamic={0: [0, 1]})
    for shape in (4, 5), (0, 5), (4, 0):
        assert_lists_nonzeros(run, sparse(shape, 1))


@pytest.mark.parametrize(("shape", "density"), [((2**24 + 77,), 0.02), ((3001, 3003), 0.5), ((8192,), 0.3)])
def test_large_tensors(run_on_gpu, shape, density):
    x = sparse(shape, density)
    assert_lists_nonzeros(run_on_gpu.prepare(NonZero(), x, dynamic=True), x)


def test_it_compiles():
    assert len(compile_plugin(NonZero(), sparse((4, 5), 1, bfloat16), dynamic={0: [0, 1]}).kernels) == 3
