import numpy as np
import pytest

from tests.support.kernels import plugin_class

BoundedSize = plugin_class("BoundedSizePlugin")


@pytest.mark.parametrize(("length", "expected"), [(0, 0), (1, 1), (7, 7), (9, 7)])
def test_the_size_is_the_length_up_to_the_bound(run_plugin, length, expected):
    x = np.zeros((2, length), bool)
    run = run_plugin.prepare(BoundedSize(axis=1, at_most=7), x, dynamic={0: [1]})
    assert run(x)[0].shape == (expected, 0)
