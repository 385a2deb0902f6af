"""The suppression nodes that exports for TensorRT hold. Their outputs have fixed sizes, so the host never waits."""

import math
from typing import Any

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    Buffer,
    Dim,
    Field,
    Launcher,
    Plugin,
    Spec,
    cdiv,
    float32,
    int32,
    kernel,
    minimum,
    product,
    tl,
)

from ..sort._launch import launch_sort
from ._boxes import (
    best_first,
    boxes_of,
    check_boxes_and_scores,
    corners_of,
    load_corners,
    require_boxes_for,
    suppress,
    upright_array,
)
from ._candidates import Criteria
from ._suppression import launch_suppression

BLOCK = 256
REJECTED = -math.inf
CANDIDATES = 4096
"""How many of an image's best scores NVIDIA's EfficientNMS_TRT considers on most GPUs."""


@kernel
def reject_scores(
    scores: tl.tensor, y: tl.tensor, sizes: Any, threshold: tl.constexpr, background: tl.constexpr,
    BY_CLASS: tl.constexpr,
) -> None:  # fmt: skip
    """Copy [images, boxes, classes], with REJECTED for the background and for scores that do not pass the threshold.

    With BY_CLASS, the copy is [images, classes, boxes].
    """
    total, boxes, classes = sizes
    index = tl.program_id(0).to(tl.int64) * (4 * BLOCK) + tl.arange(0, 4 * BLOCK)
    source, label = index, index % max(classes, 1)
    if BY_CLASS:
        row = index // max(boxes, 1)
        label = row % max(classes, 1)
        source = (row - label) * boxes + (index - row * boxes) * classes + label
    score = tl.load(scores + source, index < total, other=0).to(tl.float32)
    passes = score > threshold
    if background >= 0:
        passes &= label != background
    tl.store(y + index, tl.where(passes, score, REJECTED), index < total)


@kernel
def write_efficient(source: Any, scores: tl.tensor, kept: Any, outputs: Any, sizes: Any, SIGMOID: tl.constexpr) -> None:
    boxes, classes, most, slots = sizes
    image = tl.program_id(0).to(tl.int64)
    count = tl.load(kept[1] + image)
    tl.store(outputs[0] + image, count)
    for first in range(0, slots, BLOCK):
        slot = first + tl.arange(0, BLOCK)
        found, place = slot < count, image * slots + slot
        column = tl.load(kept[0] + image * most + slot, found, other=0)
        box, label = column // max(classes, 1), column % max(classes, 1)
        corners = load_corners(source, image, box, label, found)
        score = tl.load(scores + image * boxes * classes + column, found, other=0).to(tl.float32)
        for side in tl.static_range(4):
            tl.store(outputs[1] + 4 * place + side, corners[side], slot < slots)
        tl.store(outputs[2] + place, tl.where(found, tl.sigmoid(score) if SIGMOID else score, 0.0), slot < slots)
        tl.store(outputs[3] + place, label, slot < slots)


class EfficientNMS(Plugin):
    """NVIDIA's EfficientNMS_TRT: suppression over all classes of an image, with a fixed number of results.

    `boxes` is [images, n, 4] or [images, n, 1 or classes, 4], and `scores` is [images, n, classes]. With `anchors`
    [1 or images, n, 4], the boxes are offsets from those. The outputs are the int32 number of detections [images, 1],
    and their corners [images, max_output_boxes, 4], scores and int32 classes, best first and padded with zeros.

    As in NVIDIA's plugin, a score or an IoU that equals its threshold reaches it, and the best 4096 scores of an image
    are considered. Of equal scores the earlier comes first, where NVIDIA's order is not defined.
    """

    name = "EfficientNMSPlugin"

    score_threshold: float = Field(0.5, description="The lowest score of a detection.")
    iou_threshold: float = Field(0.5, gt=0, description="The overlap from which the better box suppresses the other.")
    max_output_boxes: int = Field(100, gt=0, description="The most detections in one image.")
    background_class: int = Field(-1, description="A class that is never detected, or -1.")
    score_activation: int = Field(0, ge=0, le=1, description="1 applies a sigmoid to the scores.")
    class_agnostic: int = Field(0, ge=0, le=1, description="1 lets boxes of different classes suppress one another.")
    box_coding: int = Field(0, ge=0, le=1, description="0 for two opposite corners, 1 for a centre and a size.")

    def outputs(self, boxes: Spec, scores: Spec, anchors: Spec | None = None) -> list[Spec]:
        check_boxes_and_scores(boxes, scores)
        if anchors:
            anchors.expect("anchors", FLOATS, 3)
        padded = (scores.shape[0], self.max_output_boxes)
        count = Spec(int32, (scores.shape[0], 1))
        return [count, Spec(boxes.dtype, (*padded, 4)), Spec(scores.dtype, padded), Spec(int32, padded)]

    def launch(self, run: Launcher, boxes: Buffer, scores: Buffer, anchors: Buffer | None = None) -> None:
        images, count, classes = scores.shape[:3]
        source = boxes_of(boxes, self.box_coding, anchors)
        require_boxes_for(run, source, images, count, classes)
        passed = run.workspace(scores.dtype, images, count * classes)
        _launch_rejection(run, scores, passed, self._least_score(scores.dtype), self.background_class, by_class=0)
        criteria = Criteria(
            REJECTED,
            _just_below(self.iou_threshold),
            self.max_output_boxes,
            classes,
            joint=1,
            by_class=1 - self.class_agnostic,
            reorder=1,
        )
        kept = launch_suppression(run, source, passed, criteria, minimum(count * classes, CANDIDATES))
        sizes = (count, classes, kept.columns.shape[1], self.max_output_boxes)
        run(write_efficient, images, source, scores, kept, run.outputs, sizes, self.score_activation)

    def reference(self, boxes: np.ndarray, scores: np.ndarray, anchors: np.ndarray | None = None) -> list[np.ndarray]:
        images, count, classes = scores.shape[:3]
        corners = np.broadcast_to(corners_of(boxes, self.box_coding, anchors), (images, count, classes, 4))
        labels, padded = np.tile(np.arange(classes), count), (images, self.max_output_boxes)
        results = [np.zeros((images, 1)), np.zeros((*padded, 4)), np.zeros(padded), np.zeros(padded)]
        for image in range(images):
            row, listed = scores[image].reshape(-1).astype(np.float32), corners[image].reshape(-1, 4)
            passes = (row > self._least_score(scores.dtype)) & (labels != self.background_class)
            order = best_first(row, passes)[:CANDIDATES]
            groups = None if self.class_agnostic else labels[order]
            kept = order[suppress(upright_array(listed[order]), _just_below(self.iou_threshold), padded[1], groups)]
            results[0][image] = len(kept)
            row = 1 / (1 + np.exp(-row)) if self.score_activation else row
            for result, values in zip(results[1:], (listed, row, labels), strict=True):
                result[image, : len(kept)] = values[kept]
        return results

    def exact_inputs(self, *inputs: Spec | None) -> range:
        return range(len(inputs))

    def _least_score(self, dtype: np.dtype) -> float:
        """Return what a score must exceed before any sigmoid. NVIDIA rounds the threshold to the scores' type."""
        least = self.score_threshold
        if self.score_activation:
            least = -math.inf if least <= 0 else math.inf if least >= 1 else math.log(least / (1 - least))
        return _just_below(float(np.array(least).astype(dtype)))


@kernel
def list_kept_scores(scores: tl.tensor, kept: Any, y: tl.tensor, boxes: tl.tensor, most: tl.tensor) -> None:
    row = tl.program_id(0).to(tl.int64)
    for first in range(0, tl.cast(most, tl.int32), BLOCK):
        slot = first + tl.arange(0, BLOCK)
        found = slot < tl.load(kept[1] + row)
        column = tl.load(kept[0] + row * most + slot, found, other=0)
        tl.store(y + row * most + slot, tl.load(scores + row * boxes + column, found, other=REJECTED), slot < most)


@kernel
def write_batched(source: Any, columns: tl.tensor, ranked: Any, outputs: Any, sizes: Any, CLIP: tl.constexpr) -> None:
    classes, most, listed, slots = sizes
    image = tl.program_id(0).to(tl.int64)
    for first in range(0, tl.cast(slots, tl.int32), BLOCK):
        slot = first + tl.arange(0, BLOCK)
        place = image * slots + slot
        score = tl.load(ranked[0] + image * listed + slot, slot < listed, other=REJECTED).to(tl.float32)
        found = score > REJECTED
        entry = tl.load(ranked[1] + image * listed + slot, found, other=0)
        box, label = tl.load(columns + image * classes * most + entry, found, other=0), entry // max(most, 1)
        corners = load_corners(source, image, box, label, found)
        for side in tl.static_range(4):
            corner = tl.minimum(tl.maximum(corners[side], 0.0), 1.0) if CLIP else corners[side]
            tl.store(outputs[0] + 5 * place + side, corner, slot < slots)
        tl.store(outputs[0] + 5 * place + 4, tl.where(found, score, 0.0), slot < slots)
        tl.store(outputs[1] + place, tl.where(found, label, -1), slot < slots)
        if len(outputs) == 3:
            index = tl.minimum(label, source[3] - 1) * source[2] + box
            tl.store(outputs[2] + place, tl.where(found, index, -1), slot < slots)


class BatchedNMS(Plugin):
    """mmdeploy's TRTBatchedNMS: suppression within each class, and then the best detections of each image.

    `boxes` is [images, n, 1 or classes, 4], as corners, and `scores` is [images, n, classes]. The outputs are the
    detections [images, keep_topk, 5], as corners and a score and padded with zeros, and their int32 classes, padded
    with -1. With `return_index` a third gives each one's box, as `class * n + box` if every class has its own boxes.
    """

    name = "BatchedNMSPlugin"

    score_threshold: float = Field(0, description="A detection's score must be greater than this.")
    iou_threshold: float = Field(0, ge=0, description="A box suppresses those that it overlaps by more than this.")
    topk: int = Field(-1, description="How many of the best boxes of each class are considered. -1 considers all.")
    keep_topk: int = Field(gt=0, description="The most detections in one image.")
    background_label_id: int = Field(0, description="A class that is never detected, or -1.")
    clip_boxes: int = Field(1, ge=0, le=1, description="1 limits the corners of the results to between 0 and 1.")
    return_index: int = Field(0, ge=0, le=1, description="1 adds the third output.")

    def outputs(self, boxes: Spec, scores: Spec) -> list[Spec]:
        check_boxes_and_scores(boxes, scores)
        padded = (scores.shape[0], self.keep_topk)
        return [Spec(boxes.dtype, (*padded, 5)), *[Spec(int32, padded)] * (1 + self.return_index)]

    def launch(self, run: Launcher, boxes: Buffer, scores: Buffer) -> None:
        images, count, classes = scores.shape[:3]
        source = boxes_of(boxes, centred=0)
        require_boxes_for(run, source, images, count, classes)
        passed = run.workspace(scores.dtype, images, classes, count)
        _launch_rejection(run, scores, passed, self.score_threshold, self.background_label_id, by_class=1)
        criteria = Criteria(REJECTED, self.iou_threshold, self.keep_topk, classes, joint=0, by_class=0, reorder=0)
        kept = launch_suppression(run, source, passed, criteria, self._candidates(count))

        most = kept.columns.shape[1]
        survivors, listed = run.workspace(float32, images, classes * most), minimum(classes * most, self.keep_topk)
        ranked = run.workspace(float32, images, listed), run.workspace(int32, images, listed)
        run(list_kept_scores, images * classes, passed, kept, survivors, count, most)
        launch_sort(run, survivors, 1, *ranked, listed, descending=True)
        sizes = (classes, most, listed, self.keep_topk)
        run(write_batched, images, source, kept.columns, ranked, run.outputs, sizes, self.clip_boxes)

    def reference(self, boxes: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
        images, count, classes = scores.shape[:3]
        scores, corners = scores.reshape(images, count, classes).astype(np.float32), corners_of(boxes, 0)
        detections, numbers = np.zeros((images, self.keep_topk, 5)), np.full((2, images, self.keep_topk), -1)
        for image in range(images):
            found = []
            for label in (label for label in range(classes) if label != self.background_label_id):
                row, kind = scores[image, :, label], min(label, corners.shape[2] - 1)
                order = best_first(row, row > np.float32(self.score_threshold))[: self._candidates(count)]
                kept = order[suppress(corners[image, order, kind], self.iou_threshold, self.keep_topk)]
                found += [(row[box], label, kind, box) for box in kept]
            for slot, (score, label, kind, box) in enumerate(sorted(found, key=lambda x: -x[0])[: self.keep_topk]):
                corner = corners[image, box, kind]
                detections[image, slot] = *(corner.clip(0, 1) if self.clip_boxes else corner), score
                numbers[:, image, slot] = label, kind * count + box
        return [detections, *numbers[: 1 + self.return_index]]

    def exact_inputs(self, *inputs: Spec | None) -> range:
        return range(len(inputs))

    def _candidates(self, count: Any) -> Any:
        return minimum(count, self.topk) if self.topk > 0 else count


def _launch_rejection(run: Launcher, scores: Buffer, y: Buffer, least: float, background: int, by_class: int) -> None:
    total: Dim = product(scores.shape)
    run(reject_scores, cdiv(total, 4 * BLOCK), scores, y, (total, *scores.shape[1:3]), least, background, by_class)


def _just_below(threshold: float) -> float:
    """Return the float32 that a number exceeds exactly if it reaches `threshold`."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))
