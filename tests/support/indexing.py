"""Data and oracles for the plugins that sort and index."""

import numpy as np
import torch

from onnx2trtplug.sdk import bfloat16


def normal(shape, dtype=np.float32, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) * 30).astype(dtype)


def integers(shape, low, high, dtype=np.int64, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape, dtype)


def tensor(array):
    """bfloat16 is widened, which changes no value."""
    return torch.from_numpy(array.astype(np.float32) if array.dtype == bfloat16 else array)


def kernel_and_reference(run, plugin, *arrays, **options):
    """The outputs of both, as tensors."""
    results = run(plugin, *arrays, **options), plugin.reference_outputs(arrays)
    return [[tensor(output) for output in outputs] for outputs in results]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
