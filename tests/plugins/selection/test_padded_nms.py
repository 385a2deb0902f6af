"""The oracle is torchvision's suppression, in the steps that NVIDIA's and mmdeploy's plugins are documented to take."""

import numpy as np
import pytest

from onnx2trtplug.sdk import bfloat16, float16, float32
from tests.support.kernels import compile_plugin, plugin_class
from tests.support.selection import crowded_boxes, tied_scores

Efficient, Batched = plugin_class("EfficientNMSPlugin"), plugin_class("BatchedNMSPlugin")
IOU = 0.30001
"""No two of these boxes overlap by exactly this, so it does not matter whether an equal IoU suppresses."""


def inputs(images=2, count=50, classes=3, kinds=1):
    random = np.random.default_rng(count)
    return crowded_boxes(random, images, count, kinds, side=60), tied_scores(random, images, count, classes)


def detections(boxes, scores, chosen, most, agnostic=False):
    """The box and the class of each detection in one image. Of equal scores, the first in `chosen` comes first."""
    import torch
    import torchvision

    box, label = chosen
    corners = boxes[box, np.minimum(label, boxes.shape[1] - 1)] + 1000 * label[:, None] * (not agnostic)
    merit = -np.argsort(np.argsort(-scores[box, label], stable=True))
    kept = torchvision.ops.nms(torch.tensor(corners).double(), torch.tensor(merit).double(), IOU).numpy()[:most]
    return box[kept], label[kept]


def both(run, plugin, *arrays, **options):
    return run(plugin, *arrays, **options), plugin.reference_outputs(arrays)


def assert_efficient(run, boxes, scores, dtype=float32, most=40, **fields):
    plugin = Efficient(score_threshold=0.5, iou_threshold=IOU, max_output_boxes=most, **fields)
    for results in both(run, plugin, boxes.astype(dtype), scores.astype(dtype), dynamic=True):
        for image, (count, corners, confidences, labels) in enumerate(zip(*results, strict=True)):
            passes = (scores[image] >= 0.5) & (np.arange(scores.shape[2]) != plugin.background_class)
            chosen = np.argwhere(passes)[np.argsort(-scores[image][passes], stable=True)[:4096]].T
            box, label = detections(boxes[image], scores[image], chosen, most, plugin.class_agnostic)
            padding = (0, most - len(box))
            assert count.tolist() == [len(box)]
            np.testing.assert_array_equal(labels, np.pad(label, padding))
            np.testing.assert_array_equal(confidences, np.pad(scores[image, box, label], padding))
            wanted = boxes[image, box, np.minimum(label, boxes.shape[2] - 1)]
            np.testing.assert_array_equal(corners, np.pad(wanted, (padding, (0, 0))))


@pytest.mark.parametrize(
    ("dtype", "kinds", "fields"),
    [(float32, 1, {"background_class": 1}), (float16, 3, {}), (bfloat16, 1, {"class_agnostic": 1})],
)
def test_efficient_nms(run_plugin, dtype, kinds, fields):
    assert_efficient(run_plugin, *inputs(count=24, kinds=kinds), dtype, **fields)


def test_efficient_nms_decodes_anchors_and_applies_the_sigmoid(run_plugin, either_method):
    anchors = np.array([[[10, 20, 4, 8], [10, 20, 4, 8], [50, 50, 2, 2]]], float32)
    offsets = np.array([[[0.5, 0.25, np.log(2), 0], [0.5, 0.25, np.log(2), 0.1], [0, 0, 0, 0]]], float32)
    plugin = Efficient(score_threshold=0.4, max_output_boxes=2, box_coding=1, score_activation=1)
    logits = np.array([[[0], [-0.1], [-0.5]]], float32)
    for count, corners, scores, _ in both(run_plugin, plugin, offsets, logits, anchors):
        assert (count.tolist(), scores.tolist()) == ([[1]], [[0.5, 0]])
        np.testing.assert_allclose(corners, [[[8, 18, 16, 26], [0, 0, 0, 0]]], rtol=1e-6)


def test_efficient_nms_suppresses_at_exactly_the_threshold_and_ignores_nan(run_plugin, either_method):
    boxes = np.array([[[0, 0, 2, 2], [2, 1, 0, 0], [5, 5, 6, 6]]], float32)
    for results in both(run_plugin, Efficient(), boxes, np.array([[[0.9], [0.8], [np.nan]]], float32)):
        assert results[0].tolist() == [[1]]


def assert_batched(run, boxes, scores, dtype=float32, topk=20, most=30):
    fields = {"score_threshold": 0.5, "iou_threshold": IOU, "background_label_id": 1, "clip_boxes": 0}
    plugin = Batched(topk=topk, keep_topk=most, return_index=1, **fields)
    for results in both(run, plugin, boxes.astype(dtype), scores.astype(dtype), dynamic=True):
        for image, (rows, labels, indices) in enumerate(zip(*results, strict=True)):
            ranks = np.argsort(np.argsort(-scores[image], 0, stable=True), 0)
            passes = (scores[image] > 0.5) & (ranks < topk) & (np.arange(scores.shape[2]) != 1)
            box, label = detections(boxes[image], scores[image], np.nonzero(passes.T)[::-1], most)
            kind, padding = np.minimum(label, boxes.shape[2] - 1), (0, most - len(box))
            np.testing.assert_array_equal(labels, np.pad(label, padding, constant_values=-1))
            np.testing.assert_array_equal(indices, np.pad(kind * boxes.shape[1] + box, padding, constant_values=-1))
            wanted = np.column_stack([boxes[image, box, kind], scores[image, box, label]])
            np.testing.assert_array_equal(rows, np.pad(wanted, (padding, (0, 0))))


@pytest.mark.parametrize(("dtype", "kinds", "most"), [(float32, 1, 30), (float16, 3, 9), (bfloat16, 1, 70)])
def test_batched_nms(run_plugin, dtype, kinds, most):
    assert_batched(run_plugin, *inputs(kinds=kinds), dtype, most=most)


def test_images_with_no_boxes_give_only_padding(run_plugin):
    arrays, dynamic = inputs(count=0), {0: [1], 1: [1]}
    for results in both(run_plugin, Efficient(), *arrays, dynamic=dynamic):
        assert not any(result.any() for result in results)
    for rows, labels in both(run_plugin, Batched(keep_topk=5), *arrays, dynamic=dynamic):
        assert (rows.shape, rows.any(), set(labels.flat)) == ((2, 5, 5), False, {-1})


def test_the_sizes_of_a_real_detector(run_on_gpu):
    assert_efficient(run_on_gpu, *inputs(2, 8400, 80), most=300)
    assert_batched(run_on_gpu, *inputs(2, 3000, 20), topk=1000, most=100)


def test_they_compile():
    boxes, scores = inputs()
    assert compile_plugin(Efficient(box_coding=1), boxes, scores, boxes[:, :, 0]).size_tensors == 0
    assert compile_plugin(Batched(keep_topk=5, return_index=1), boxes, scores).size_tensors == 0
