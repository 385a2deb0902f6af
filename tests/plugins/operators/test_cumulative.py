import numpy as np
import pytest
import torch

from onnx2trtplug.sdk import bfloat16, float16, float32
from tests.support.kernels import compile_plugin, plugin_class

Cumulative = plugin_class("CumulativePlugin")


def in_pytorch(x, operation, axis, exclusive, reverse):
    values = torch.from_numpy(x.astype(np.float64)).flip([axis] if reverse else [])
    results = (torch.cumprod if operation == "product" else torch.logcumsumexp)(values, axis)
    if exclusive:
        results = results.roll(1, axis)
        results.select(axis, 0).fill_(1 if operation == "product" else -torch.inf)
    return results.flip([axis] if reverse else []).numpy()


@pytest.mark.parametrize("operation", ["product", "log_sum_exp"])
@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "exclusive", "reverse", "dynamic"),
    [
        ((3, 300), -1, float32, False, False, {0: [0, 1]}),
        ((2, 19, 5), 1, float16, True, True, True),
        ((3, 70), 0, bfloat16, True, False, False),
        ((1,), 0, float32, False, True, False),
        ((2, 85, 17), 1, float32, True, True, {0: [0, 1, 2]}),
    ],
)
def test_against_pytorch(run_plugin, operation, shape, axis, dtype, exclusive, reverse, dynamic):
    x = np.random.default_rng(0).normal(1, 0.1 if operation == "product" else 30, shape).astype(dtype)
    plugin = Cumulative(operation=operation, axis=axis, exclusive=exclusive, reverse=reverse)
    expected = in_pytorch(x, operation, axis, exclusive, reverse)
    tolerance = {float32: 1e-5, float16: 1e-3, bfloat16: 8e-3}[dtype]
    for y in (*run_plugin(plugin, x, dynamic=dynamic), plugin.reference(x)):
        np.testing.assert_allclose(y.astype(np.float64), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("operation", "shape"), [("product", (2, 300_001, 1)), ("log_sum_exp", (3, 9001, 37))])
def test_a_few_long_lines_are_split(run_on_gpu, operation, shape):
    x = np.random.default_rng(0).normal(1, 0.002 if operation == "product" else 3, shape).astype(float32)
    (y,) = run_on_gpu(Cumulative(operation=operation, axis=1), x, dynamic={0: [0, 1]})
    np.testing.assert_allclose(y, in_pytorch(x, operation, 1, False, False), rtol=1e-3, atol=1e-5)


def test_special_values_reach_the_later_parts_of_a_split_line(run_plugin):
    x = np.full((3, 1300), -np.inf, float32)
    x[:, 5] = np.nan, np.inf, 2
    (y,) = run_plugin(Cumulative(operation="log_sum_exp", axis=1), x)
    np.testing.assert_array_equal(y, np.maximum.accumulate(x, 1))


def test_infinities_and_nan_in_a_log_sum_exp(run_plugin):
    x = np.float32([[-np.inf, -np.inf, 0, 0], [np.inf, np.inf, -np.inf, 1], [1, np.nan, np.inf, 1]])
    (y,) = run_plugin(Cumulative(operation="log_sum_exp", axis=1), x)
    np.testing.assert_allclose(y, [[-np.inf, -np.inf, 0, np.log(2)], [np.inf] * 4, [1, *[np.nan] * 3]], rtol=1e-6)


def test_a_product_of_integers_is_exact(run_plugin):
    x = np.full(39, -3, np.int64)
    assert run_plugin(Cumulative(), x)[0].tolist() == [(-3) ** power for power in range(1, 40)]


@pytest.mark.parametrize(("operation", "dtype"), [("product", np.int32), ("log_sum_exp", bfloat16)])
def test_the_kernel_compiles(operation, dtype):
    assert compile_plugin(Cumulative(operation=operation, exclusive=True), np.zeros((4, 9), dtype), dynamic=True)
