"""What every method of suppression shares: the criteria, the reading of candidates, and the test for overlap."""

from typing import Any, NamedTuple

from onnx2trtplug.sdk import Buffer, Dim, kernel, tl

from ._boxes import load_corners, upright


class Criteria(NamedTuple):
    """What decides which boxes are kept. The thresholds and the limit may be numbers or buffers of one element."""

    score_threshold: Any
    """A candidate's score must be greater than this. With None, any score but NaN will do."""
    iou_threshold: Any
    limit: Any
    classes: Dim
    joint: int
    """0 if there is a row for each image and class. 1 if a row holds the scores of a whole image, as [box, class]."""
    by_class: int
    """1 if boxes in one row suppress only those of their own class."""
    reorder: int
    """1 if a box may have its corners either way round. Otherwise an inverted box overlaps nothing."""


SCORE_THRESHOLD, IOU_THRESHOLD, LIMIT, CLASSES, JOINT, BY_CLASS, REORDER = range(7)
"""The positions in Criteria, which a kernel receives as a plain tuple."""


class Kept(NamedTuple):
    columns: Buffer
    """[rows, most]: where the kept boxes are in their row of the scores, best first. The rest is not written."""
    counts: Buffer


@kernel
def _value(given: Any) -> tl.tensor:
    """Return, in float32, a number that is given as itself or as a buffer."""
    if isinstance(given, tl.tensor):
        return tl.load(given).to(tl.float32)
    else:  # noqa: RET505  (Triton would compile what follows a return)
        return tl.cast(given, tl.float32)


@kernel
def iou_threshold(criteria: Any) -> tl.tensor:
    return tl.maximum(_value(criteria[IOU_THRESHOLD]), 0.0)


@kernel
def limit_of(criteria: Any, most: tl.tensor) -> tl.tensor:
    """Return how many boxes a row may keep. A limit that is a plain number is part of `most` already."""
    if isinstance(criteria[LIMIT], tl.tensor):
        most = tl.maximum(tl.minimum(tl.load(criteria[LIMIT]), most), 0)
    return most.to(tl.int32)


@kernel
def passes(score: tl.tensor, criteria: Any) -> tl.tensor:
    """Return whether a box with this score may be kept."""
    score = score.to(tl.float32)
    if criteria[SCORE_THRESHOLD] is None:
        return score == score
    else:  # noqa: RET505
        return score > _value(criteria[SCORE_THRESHOLD])


@kernel
def load_candidates(source: Any, criteria: Any, row: tl.tensor, column: tl.tensor, inside: tl.tensor) -> Any:
    """Return the four coordinates, the area and the class of the boxes that belong to these columns of the scores.

    A box that is inverted, has a NaN or is not `inside` becomes an empty one.
    """
    classes = tl.cast(criteria[CLASSES], tl.int32)
    if criteria[JOINT]:
        image, box, label = row, column // classes, column % classes
    else:
        image, box, label = (row.to(tl.int32) // classes).to(tl.int64), column, row.to(tl.int32) % classes + 0 * column
    a, b, c, d = load_corners(source, image, box, label, inside)
    if criteria[REORDER]:
        a, b, c, d = upright(a, b, c, d)
    proper = (a < c) & (b < d)
    a, b, c, d = tl.where(proper, a, 0.0), tl.where(proper, b, 0.0), tl.where(proper, c, 0.0), tl.where(proper, d, 0.0)
    return a, b, c, d, _product(c - a, d - b), label


@kernel
def _product(width: tl.tensor, height: tl.tensor) -> tl.tensor:
    """Return an area that is never negative. The maximum also keeps the compiler from fusing it into a later sum."""
    return tl.maximum(width * height, 0.0)


@kernel
def spread(box: Any, AXIS: tl.constexpr) -> Any:
    """Return the fields that overlaps depend on, as rows (AXIS 0) or as columns (AXIS 1)."""
    corners = tl.expand_dims(box[0], AXIS), tl.expand_dims(box[1], AXIS), tl.expand_dims(box[2], AXIS)
    rest = tl.expand_dims(box[3], AXIS), tl.expand_dims(box[4], AXIS), tl.expand_dims(box[5], AXIS)
    return corners[0], corners[1], corners[2], rest[0], rest[1], rest[2]


@kernel
def intersect(one: Any, other: Any) -> Any:
    """Return the width, which is never negative, and the height of the intersection."""
    width = tl.maximum(tl.minimum(one[2], other[2]) - tl.maximum(one[0], other[0]), 0.0)
    return width, tl.minimum(one[3], other[3]) - tl.maximum(one[1], other[1])


@kernel
def overlaps(one: Any, other: Any, threshold: tl.tensor, criteria: Any) -> tl.tensor:
    """Return whether the IoU, rounded to float32 as ONNX Runtime rounds it, is greater than the threshold.

    That is so if the exact quotient exceeds the threshold by more than half the step to the next float32. The test
    needs no division, because a fused multiply-add gives the remainder exactly wherever the quotient is that close.
    """
    half_step = (threshold.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True) * (0.5**24)
    width, height = intersect(one, other)
    shared = _product(width, height)
    union = one[4] + other[4] - shared
    hit = tl.fma(union, -threshold, shared) > union * half_step
    return hit & (one[5] == other[5]) if criteria[BY_CLASS] else hit
