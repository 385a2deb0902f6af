"""ONNX's NonMaxSuppression."""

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
    data_dependent,
    int64,
    kernel,
    maximum,
    minimum,
    require,
    tl,
)

from ..common.shapes import differ
from ._boxes import best_first, boxes_of, corners_of, require_boxes_for, suppress, upright_array
from ._candidates import Criteria
from ._suppression import launch_suppression

BLOCK = 512


@kernel
def write_selected(
    kept: Any, y: tl.tensor, size: tl.tensor, rows: tl.tensor, classes: tl.tensor, most: tl.tensor
) -> None:
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    before = tl.zeros((BLOCK,), tl.int32)
    for first in range(0, row, BLOCK):
        before += tl.load(kept[1] + first + lanes, first + lanes < row, other=0)
    start, count = tl.sum(before, 0), tl.load(kept[1] + row, row < rows, other=0)
    for first in range(tl.program_id(1) * BLOCK, count, tl.num_programs(1) * BLOCK):
        inside, triple = first + lanes < count, y + 3 * (start + first + lanes).to(tl.int64)
        tl.store(triple, row // tl.cast(max(classes, 1), tl.int32), inside)
        tl.store(triple + 1, row % tl.cast(max(classes, 1), tl.int32), inside)
        tl.store(triple + 2, tl.load(kept[0] + row.to(tl.int64) * most + first + lanes, inside), inside)
    if row == tl.num_programs(0) - 1:
        tl.store(size, start + count)


class NonMaxSuppression(Plugin):
    """Keeps, for each image and class, the boxes that no better box overlaps by more than a threshold.

    The inputs are ONNX's: `boxes` [images, n, 4] and `scores` [images, classes, n] in float32, float16 or bfloat16, and
    optionally one number each for the `limit` on boxes of one class (by default 0), `iou_threshold` (0) and
    `score_threshold` (none). `y` is int64 [count, 3], with an image, a class and a box in each row. It is ordered by
    image, by class and by falling score, and of equal scores the earlier box comes first. A NaN score is never chosen.
    """

    name = "NonMaxSuppressionPlugin"

    center_point_box: int = Field(0, ge=0, le=1, description="0 for two opposite corners, 1 for a centre and a size.")
    top_k: int | None = Field(None, ge=0, description="Consider only this many of the best boxes of each class.")

    def outputs(
        self, boxes: Spec, scores: Spec, limit: Spec | None = None, iou_threshold: Spec | None = None,
        score_threshold: Spec | None = None,
    ) -> Spec:  # fmt: skip
        boxes.expect("boxes", FLOATS, 3)
        scores.expect("scores", FLOATS, 3)
        images, classes, count = scores.shape
        require(not differ(boxes.shape, (images, count, 4)), f"boxes ({boxes}) do not match scores ({scores})")
        for number, types in (limit, [int64]), (iou_threshold, FLOATS), (score_threshold, FLOATS):
            if number:
                number.expect("a limit or threshold", types)
                require(number.size == 1, f"a limit or threshold ({number}) is not one number")
        most = self._candidates(count)
        if limit is None or limit.is_constant:
            most = minimum(most, _limit(limit))
        return Spec(int64, (data_dependent("count", at_most=images * classes * most), 3))

    def launch(
        self, run: Launcher, boxes: Buffer, scores: Buffer, limit: Buffer | None = None,
        iou_threshold: Buffer | None = None, score_threshold: Buffer | None = None,
    ) -> None:  # fmt: skip
        images, classes, count = scores.shape
        source = boxes_of(boxes, self.center_point_box)
        require_boxes_for(run, source, images, count, classes)
        # The thresholds stay tensors, so that nodes which differ only in them share their compiled kernels.
        criteria = Criteria(
            score_threshold,
            iou_threshold or 0.0,
            limit if limit and not limit.is_constant else _limit(limit),
            classes,
            joint=0,
            by_class=0,
            reorder=1 - self.center_point_box,
        )
        kept = launch_suppression(run, source, scores, criteria, self._candidates(count))
        rows, most = kept.columns.shape
        grid = (maximum(rows, 1), minimum(most // BLOCK + 1, 16))
        run(write_selected, grid, kept, run.outputs[0], run.size_tensor("count"), rows, classes, most)

    def reference(
        self, boxes: np.ndarray, scores: np.ndarray, limit: np.ndarray | None = None,
        iou_threshold: np.ndarray | None = None, score_threshold: np.ndarray | None = None,
    ) -> np.ndarray:  # fmt: skip
        corners = corners_of(boxes, self.center_point_box)[:, :, 0]
        corners = corners if self.center_point_box else upright_array(corners)
        most, overlap = (0 if number is None else number.item() for number in (limit, iou_threshold))
        selected = []
        for image, label in np.ndindex(scores.shape[:2]):
            row = scores[image, label].astype(np.float32)
            chosen = ~np.isnan(row) if score_threshold is None else row > score_threshold.item()
            # A NaN sorts before every number, and so takes up one of the `top_k` places.
            places = None if self.top_k is None else max(self.top_k - np.isnan(row).sum(), 0)
            order = best_first(row, chosen)[:places]
            selected += [(image, label, box) for box in order[suppress(corners[image, order], overlap, most)]]
        return np.array(selected, np.int64).reshape(-1, 3)

    def sample(
        self, random: np.random.Generator, boxes: np.ndarray, scores: np.ndarray, *numbers: np.ndarray | None
    ) -> list[np.ndarray | None]:
        limit, iou_threshold, score_threshold = (*numbers, None, None, None)[:3]
        if limit is not None:
            limit = np.full_like(limit, 5)
        if iou_threshold is not None:
            iou_threshold = np.full_like(iou_threshold, 0.3)
        return [boxes, scores, limit, iou_threshold, score_threshold]

    def exact_inputs(self, *inputs: Spec | None) -> range:
        return range(len(inputs))  # Rounding would move the corners, and turn close scores into ties.

    def _candidates(self, count: Dim) -> Dim:
        return count if self.top_k is None else minimum(count, self.top_k)


def _limit(limit: Spec | None) -> int:
    return 0 if limit is None else min(max(limit.value.item(), 0), 2**31 - 1)
