"""The two plugins that stand for torchvision's loops over detections."""

import numpy as np
import pytest

from onnx2trtplug.sdk import bfloat16, float16, float32, int32, int64
from tests.support.kernels import compile_plugin, plugin_class
from tests.support.selection import run_node

Paste, Peaks = plugin_class("PasteMasksPlugin"), plugin_class("HeatmapPeaksPlugin")


def resized(planes, height, width, mode):
    sizes = np.array([*planes.shape[:2], height, width], int64)
    return run_node("Resize", planes.astype(float32), None, None, sizes, mode=mode)[0]


@pytest.mark.parametrize(("dtype", "tolerance"), [(float32, 1e-5), (float16, 1e-3), (bfloat16, 1e-2)])
def test_masks_are_stretched_over_boxes_that_may_leave_the_image(run_plugin, dtype, tolerance):
    masks = np.random.default_rng(0).random((4, 1, 5, 6)).astype(dtype)
    boxes, size = np.array([[2, 3, 135, 9], [-7, -2, 3, 20], [4, 4, 4, 4], [9, 1, 11, 2]]), np.array([11, 140])
    canvas = np.zeros((4, 60, 200), float32)
    for image, mask, (left, top, right, bottom) in zip(canvas, masks, boxes + 10, strict=True):
        image[top : bottom + 1, left : right + 1] = resized(mask[None], bottom - top + 1, right - left + 1, "linear")
    for (y,) in run_plugin(Paste(), masks, boxes, size), Paste().reference_outputs([masks, boxes, size]):
        np.testing.assert_allclose(y.astype(float32), canvas[:, 10:21, 10:150], atol=tolerance)


@pytest.mark.parametrize("side", [19, 45, 101])
def test_the_faint_edge_of_a_mask_is_rounded_as_in_onnx_runtime(run_plugin, side):
    """The checks compare these pixels by their own size, as the image around a small box is all zeros."""
    masks = np.pad(np.ones((1, 1, 28, 28), float32), [(0, 0), (0, 0), (1, 1), (1, 1)])
    inputs = [masks, np.array([[0, 0, side - 1, side - 1]]), np.array([side, side])]
    for (y,) in run_plugin(Paste(), *inputs), Paste().reference_outputs(inputs):
        np.testing.assert_allclose(y, resized(masks, side, side, "linear")[0], rtol=1e-6)


@pytest.mark.parametrize("dtype", [int32, int64])
def test_inverted_and_distant_boxes_paste_nothing(run_plugin, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    boxes = np.array([[5, 5, 1, 1], [most, most, least, least], [most, 0, most, 3], [least, 0, -1, 3]], dtype)
    assert not run_plugin(Paste(), np.ones((4, 1, 3, 3), float32), boxes, np.array([6, 6]))[0].any()


def test_no_detections_give_no_masks(run_plugin):
    arrays = np.ones((0, 1, 3, 3), float32), np.ones((0, 4), int64), np.array([6, 7])
    assert run_plugin(Paste(), *arrays, dynamic={0: [0], 1: [0]})[0].shape == (0, 6, 7)


@pytest.mark.parametrize("dtype", [float32, float16, bfloat16])
def test_peaks_are_those_of_the_stretched_heatmaps(run_plugin, dtype):
    maps = np.random.default_rng(0).normal(size=(3, 2, 6, 5)).astype(dtype)
    sizes = np.array([[19, 1, 4], [3, 70, 1]], float32)
    for results in run_plugin(Peaks(), maps, *sizes, dynamic=True), Peaks().reference_outputs([maps, *sizes]):
        for planes, (height, width), rows, columns, values in zip(maps, sizes.T, *results, strict=True):
            pixels = resized(planes[None], height, width, "cubic").reshape(2, -1)
            np.testing.assert_array_equal(rows * width + columns, pixels.argmax(1))
            np.testing.assert_allclose(values, pixels.max(1), atol=1e-5)


def test_a_size_that_is_no_positive_number_counts_as_one_pixel(run_plugin):
    maps, sizes = np.full((2, 1, 3, 3), 4, float32), np.array([np.nan, -np.inf], float32)
    assert [each.tolist() for each in run_plugin(Peaks(), maps, sizes, sizes)] == [[[0], [0]]] * 2 + [[[4], [4]]]


def test_they_compile():
    maps, sizes = np.ones((2, 1, 3, 3), float16), np.ones(2, float32)
    assert list(compile_plugin(Paste(), maps, np.ones((2, 4), int64), np.array([6, 7])).carriers) == [2]
    assert len(compile_plugin(Peaks(), maps, sizes, sizes, dynamic=True).kernels) == 1
