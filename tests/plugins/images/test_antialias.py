import numpy as np
import pytest
from onnxruntime import InferenceSession
from torch.nn import functional

from onnx2trtplug.sdk import bfloat16, float16, float32
from tests.support.conversions import model_proto
from tests.support.detection import assert_computes, features, tensor
from tests.support.kernels import compile_plugin, plugin_class

Resize = plugin_class("ResizeAntialiased")


def check(run, shape, size, mode, dtype, dynamic):
    x = features(*shape, dtype=dtype)
    expected = functional.interpolate(tensor(x).double(), size, mode=f"bi{mode}", antialias=True).float()
    plugin = Resize(mode=mode, axes=(2, 3), cubic_coeff_a=-0.5, exclude_outside=True)
    options = {"dynamic": {0: [0, 2, 3]}} if dynamic else {"constants": [1]}
    assert_computes(run, plugin, [x, np.array(size)], expected, **options)


@pytest.mark.parametrize(
    ("size", "mode", "dtype", "dynamic"),
    [
        ((5, 7), "cubic", float32, False),
        ((1, 30), "cubic", float16, True),
        ((19, 9), "linear", bfloat16, False),
        ((19, 24), "linear", float32, False),
        ((8, 5), "linear", float32, True),
    ],
)
def test_agrees_with_pytorch(run_plugin, size, mode, dtype, dynamic):
    check(run_plugin, (1, 2, 19, 24), size, mode, dtype, dynamic)


@pytest.mark.parametrize("coordinates", ["half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_scales_agree_with_onnx_runtime(run_plugin, coordinates):
    x = features(1, 2, 9, 4)
    text = f"""g (float[1, 2, 9, 4] x) => (float[1, 2, H, W] y) <float[4] scales = {{1, 1, 0.6, 0.3}}> {{
        y = Resize <antialias = 1, mode = "cubic", coordinate_transformation_mode = "{coordinates}"> (x, , scales) }}"""
    (expected,) = InferenceSession(model_proto(text, 19).SerializeToString()).run(None, {"x": x})
    plugin = Resize(mode="cubic", scales=(1, 1, 0.6, 0.3), coordinate_transformation_mode=coordinates)
    assert_computes(run_plugin, plugin, [x], expected, dynamic={0: [2, 3]})


def test_the_kernels_compile():
    plugin = Resize(mode="cubic", axes=(0,), coordinate_transformation_mode="half_pixel_symmetric")
    assert compile_plugin(plugin, features(9, 8), np.array([3]), dynamic={0: [0]})


@pytest.mark.parametrize(
    ("width", "dtype", "dynamic"), [(640, float16, True), (333, float32, True), (512, bfloat16, False)]
)
def test_photographs(run_on_gpu, width, dtype, dynamic):
    check(run_on_gpu, (2, 3, 479, width), (224, 201), "cubic", dtype, dynamic)


@pytest.mark.parametrize(
    ("shape", "size", "dtype", "dynamic"),
    [((1, 3, 150, 136), (70, 72), float16, True), ((1, 1, 141, 501), (9, 67), bfloat16, False),
     ((2, 1, 200, 10), (2, 7), float16, True)],
)  # fmt: skip
def test_several_tiles_and_filters_too_long_for_one(run_plugin, shape, size, dtype, dynamic):
    check(run_plugin, shape, size, "cubic", dtype, dynamic)


@pytest.mark.parametrize("seed", range(10))
def test_tiles_agree_with_the_reference_in_every_mode(run_plugin, seed):
    random = np.random.default_rng(seed)
    coordinates = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"][seed % 5]
    x, size = features(2, *random.integers(1, 300, 2), dtype=float16), random.integers(1, 140, 2)
    plugin = Resize(mode=["linear", "cubic"][seed % 2], axes=(1, 2), coordinate_transformation_mode=coordinates)
    options = {"dynamic": {0: [1, 2]}} if seed % 3 else {"constants": [1]}
    assert_computes(run_plugin, plugin, [x, size], plugin.reference(x, size), **options)


@pytest.mark.parametrize("width", [24, 21])
def test_nan_and_infinity_reach_only_their_neighbours(run_plugin, width):
    x = features(1, 3, 20, width, dtype=float16)
    x[0, 0, 3, 4], x[0, 1, -1, -1] = np.nan, -np.inf
    expected = functional.interpolate(tensor(x).float(), (7, 11), mode="bilinear", antialias=True)
    assert 0 < expected.isnan().sum() <= 4 and expected.isinf().any()
    plugin = Resize(axes=(2, 3), exclude_outside=True)
    (y,) = run_plugin(plugin, x, np.array([7, 11]), constants=[1])
    np.testing.assert_allclose(y.astype(float32), expected, 3e-3, 3e-3)
