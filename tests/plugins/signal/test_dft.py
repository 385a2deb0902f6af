import numpy as np
import pytest
import torch

from onnx2trtplug.sdk import bfloat16, float16, float32
from tests.support.detection import features, tensor
from tests.support.kernels import compile_plugin, plugin_class

Fourier = plugin_class("FourierTransform")
KINDS = {
    "fft": (2, {}),
    "ifft": (2, {"inverse": True}),
    "rfft": (1, {"onesided": True}),
    "irfft": (2, {"inverse": True, "onesided": True}),
}
TOLERANCE = {float32: 5e-6, float16: 2e-3, bfloat16: 2e-2}


def check(run, kind, shape, axis=-1, length=None, dtype=float32, dynamic=False):
    """Compare with PyTorch in float64. The error is relative to the largest element."""
    parts, fields = KINDS[kind]
    x, axis = features(*shape, parts, dtype=dtype), axis % len(shape)
    signal = torch.view_as_complex(tensor(x).double()) if parts == 2 else tensor(x).double()[..., 0]
    expected = getattr(torch.fft, kind)(signal, length, axis)
    expected = (expected[..., None] if kind == "irfft" else torch.view_as_real(expected)).numpy()
    plugin, inputs = Fourier(axis=axis, **fields), [x] if length is None else [x, np.array(length)]
    options = {"dynamic": {0: range(len(shape))}} if dynamic else {"constants": [1]}
    for (y,) in run(plugin, *inputs, **options), plugin.reference_outputs(inputs):
        assert (y.dtype, y.shape) == (dtype, expected.shape)
        np.testing.assert_allclose(y.astype(float), expected, 0, TOLERANCE[dtype] * np.abs(expected).max())


@pytest.mark.parametrize(
    ("kind", "shape", "axis", "length"),
    [
        ("fft", (3, 64), 1, None),
        ("fft", (2, 1), 1, None),
        ("ifft", (2, 21, 3), 1, None),
        ("fft", (2, 37), 1, None),
        ("rfft", (3, 40), 1, None),
        ("rfft", (2, 2), 1, None),
        ("rfft", (7, 3), 0, 12),
        ("rfft", (3, 20), 1, 15),
        ("rfft", (2, 74), 1, None),
        ("irfft", (3, 19), 1, None),
        ("irfft", (9, 2), 0, 10),
        ("irfft", (2, 4), 1, 9),
        ("irfft", (2, 38), 1, None),
    ],
)
def test_agrees_with_pytorch(run_plugin, kind, shape, axis, length):
    check(run_plugin, kind, shape, axis, length)


@pytest.mark.parametrize(("kind", "dtype"), [("rfft", float16), ("irfft", bfloat16)])
def test_16_bits(run_plugin, kind, dtype):
    check(run_plugin, kind, (3, 6), dtype=dtype)


@pytest.mark.parametrize(
    ("kind", "shape", "length"), [("irfft", (2, 6, 3), 11), ("rfft", (3, 32), None), ("ifft", (2, 9), 1)]
)
def test_a_length_that_is_known_only_at_run_time(run_plugin, kind, shape, length):
    check(run_plugin, kind, shape, 1, length, dynamic=True)


@pytest.mark.parametrize(
    ("kind", "length", "dynamic"),
    [("rfft", 6561, False), pytest.param("ifft", 2053, True, marks=pytest.mark.slow)],
)
def test_a_signal_that_is_too_long_for_shared_memory(run_plugin, kind, length, dynamic):
    check(run_plugin, kind, (1, length), dynamic=dynamic)


def test_nan_stays_in_its_own_signal(run_plugin):
    x = features(3, 8, 1)
    x[1, 2] = np.nan
    (y,) = run_plugin(Fourier(onesided=True), x)
    assert np.isnan(y).any((1, 2)).tolist() == [False, True, False]


def test_the_kernel_compiles():
    assert compile_plugin(Fourier(onesided=True), features(3, 40, 1), dynamic=True)


@pytest.mark.parametrize(
    ("kind", "length"),
    [("rfft", 400), ("rfft", 4096), ("irfft", 513), ("fft", 4096), ("ifft", 1009), ("fft", 899), ("rfft", 48_000),
     ("fft", 10_007)],
)  # fmt: skip
def test_many_signals(run_on_gpu, kind, length):
    check(run_on_gpu, kind, (301, length))


def test_columns_of_images(run_on_gpu):
    check(run_on_gpu, "fft", (7, 256, 129), 1)


@pytest.mark.slow
def test_one_engine_serves_every_length(run_on_gpu):
    transform = run_on_gpu.prepare(Fourier(onesided=True), features(5, 7, 1), dynamic={0: [0, 1]})
    for length in (1, 2, 128, 129, 512, 513, 2048, 2049, 4096, 8193, 160_000):
        x = features(5, length, 1)
        expected = torch.view_as_real(torch.fft.rfft(tensor(x).double()[..., 0])).numpy()
        np.testing.assert_allclose(transform(x)[0], expected, 0, 1e-5 * np.abs(expected).max())
