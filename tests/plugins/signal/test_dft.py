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


def in_pytorch(kind, x, length, axis):
    signal = torch.view_as_complex(tensor(x).double()) if x.shape[-1] == 2 else tensor(x).double()[..., 0]
    expected = getattr(torch.fft, kind)(signal, length, axis)
    return (expected[..., None] if kind == "irfft" else torch.view_as_real(expected)).numpy()


def check(run, kind, shape, axis=-1, length=None, dtype=float32, dynamic=False):
    """Compare with PyTorch in float64. The error is relative to the largest element."""
    parts, fields = KINDS[kind]
    x, axis = features(*shape, parts, dtype=dtype), axis % len(shape)
    expected = in_pytorch(kind, x, length, axis)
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
        ("fft", (5, 24), 1, None),
        ("ifft", (3, 31), 1, None),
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
    ("kind", "shape", "length"),
    [
        ("irfft", (2, 6, 3), 11),
        ("irfft", (2, 18), None),
        ("rfft", (3, 32), None),
        ("rfft", (2, 117), None),
        ("rfft", (2, 33), 206),
        ("rfft", (2, 103, 3), None),
        ("fft", (3, 17 * 4), None),
        ("ifft", (2, 2 * 5 * 7), None),
        ("ifft", (2, 9), 1),
    ],
)
def test_a_length_that_is_known_only_at_run_time(run_plugin, kind, shape, length):
    check(run_plugin, kind, shape, 1, length, dynamic=True)


@pytest.mark.parametrize(
    ("kind", "length", "dynamic"),
    [
        ("rfft", 8505, False),
        ("fft", 37 * 256, False),
        ("rfft", 2 * 4099, True),
        ("irfft", 4437, False),
        pytest.param("ifft", 4099, True, marks=pytest.mark.slow),
    ],
)
def test_a_signal_that_is_too_long_for_shared_memory(run_plugin, kind, length, dynamic):
    check(run_plugin, kind, (1, length), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("kind", "shape"),
    [("rfft", (3, 17_742)), ("rfft", (2, 600_000)), ("fft", (2, 2**18)), ("ifft", (2, 100_003)), ("fft", (2, 9001, 3)),
     ("irfft", (2, 300_008)), ("fft", (1, 5 * 2**23)), ("rfft", (1, 3**16))],
)  # fmt: skip
def test_long_signals_in_two_and_three_passes(run_on_gpu, kind, shape, dynamic):
    check(run_on_gpu, kind, shape, 1, dynamic=dynamic)


def test_the_longest_padded_signal_fits_in_shared_memory(run_plugin):
    check(run_plugin, "fft", (1, 4093), dynamic=True)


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


@pytest.mark.parametrize("dynamic", [False, True])
def test_columns_of_images(run_on_gpu, dynamic):
    check(run_on_gpu, "fft", (7, 256, 129), 1, dynamic=dynamic)


@pytest.mark.parametrize("kind", KINDS)
def test_one_plan_serves_every_length(run_on_gpu, kind):
    """The lengths lie on both sides of each limit, and the drawn ones mix the factors."""
    parts, fields = KINDS[kind]
    transform = run_on_gpu.prepare(Fourier(**fields), features(5, 7, parts), dynamic={0: [0, 1]})
    limits = (101, 103, 4093, 4096, 4097, 4099, 8191, 8192, 8193, 16_384, 16_386, 160_000)
    for length in (*range(2, 70), *limits, *np.random.default_rng(0).integers(70, 9000, 150)):
        x = features(300 if length < 500 else 5, length, parts)
        expected = in_pytorch(kind, x, None, 1)
        np.testing.assert_allclose(transform(x)[0], expected, 0, 1e-5 * np.abs(expected).max(), err_msg=str(length))
