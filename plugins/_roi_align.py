"""RoiAlign, with or without a displacement for each bin."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2trtplug.sdk import kernel, tl

from ._bilinear import clamp_index, interpolate, neighbours
from ._gather import gather
from ._roi import LOWEST, TAPS, Levels, fold_taps, lanes_of, locate, placed_boxes, read, write


@dataclass(frozen=True)
class Sampling:
    ratio: int
    shift: float
    """Taken from the scaled corners."""
    least: float | None
    """The size to which a smaller box grows."""
    largest: bool = False
    """Whether a bin is the maximum of its samples, and not their mean."""
    gamma: float = 0.0

    @property
    def worth(self) -> int:
        """For `launch_pooling`: the more samples, the sooner packing pays. A maximum needs its sides in two lanes."""
        return 0 if self.largest else 5 if self.ratio in (1, 2) else 10


@kernel
def spacing(low: tl.tensor, high: tl.tensor, scale: tl.tensor, BINS: tl.constexpr, SAMPLING: tl.constexpr) -> Any:
    """Along one axis: where the box starts, its size, that of a bin, and the samples in a bin."""
    start = low * scale - SAMPLING.shift
    size = (high * scale - SAMPLING.shift) - start
    if SAMPLING.least is not None:
        size = tl.where(size < SAMPLING.least, SAMPLING.least, size)
    pitch = tl.div_rn(size, BINS * 1.0)
    return start, size, pitch, SAMPLING.ratio * 1.0 if SAMPLING.ratio > 0 else tl.ceil(pitch)


@kernel
def within_reach(start: tl.tensor, step: tl.tensor, count: tl.tensor, length: tl.tensor, RATIO: tl.constexpr) -> Any:
    """The first sample to take in each bin, and how many to take.

    A huge box has any number of samples, so those far outside the map are passed over, all but one at either end. The
    samples of such a box lie more than half a pixel apart.
    """
    if RATIO > 0:
        return 0.0, RATIO
    else:  # noqa: RET505  (Triton would compile what follows a return)
        first = tl.maximum(tl.minimum(tl.floor((-1 - start) / step - 1.5), count - 1), 0.0)
        wanted = tl.minimum(count - first, tl.maximum((length - start) / step + 2.5 - first, 1.0))
        return first, tl.max(clamp_index(wanted, 2 * length + 8))


@kernel
def align_boxes(
    tensors: Any, sizes: Any, LEVELS: tl.constexpr, TILE: tl.constexpr, SAMPLING: tl.constexpr, offsets: tl.tensor
) -> None:
    """Samples are taken two by two. The four taps of such a step are the two sides of two samples in a row."""
    roi, planes, bins = locate(tensors, sizes, LEVELS, TILE)
    box, left, top, right, bottom, scale = roi
    _, channels, height, width, readable = planes
    left, box_width, bin_width, across = spacing(left, right, scale, TILE.width, SAMPLING)
    top, box_height, bin_height, down = spacing(top, bottom, scale, TILE.height, SAMPLING)
    step_x, step_y = bin_width / across, bin_height / down
    share = 1.0 if SAMPLING.largest else 1 / tl.where(across * down > 1, across * down, 1.0)

    lane, row, column, is_bin = lanes_of(bins, TILE, TILE.taps)
    start_x, start_y = left + column * bin_width, top + row * bin_height
    if offsets is not None:
        offset = offsets + (box * 2 * TILE.height + row) * TILE.width + column
        start_x += SAMPLING.gamma * box_width * load_lanes(offset, is_bin, TILE)
        start_y += SAMPLING.gamma * box_height * load_lanes(offset + TILE.height * TILE.width, is_bin, TILE)
    first_x, taken_x = within_reach(start_x, step_x, across, width, SAMPLING.ratio)
    first_y, taken_y = within_reach(start_y, step_y, down, height, SAMPLING.ratio)

    for first in range(0, channels, TILE.channels):
        result = tl.full((TILE.channels, lane.shape[1]), LOWEST if SAMPLING.largest else 0.0, tl.float32)
        for pair_y in range(0, taken_y, 2):
            for pair_x in range(0, taken_x, 2):
                for step in tl.static_range(2 * TAPS // TILE.taps):
                    tap = lane + step // 2
                    sample_x, sample_y = first_x + (pair_x + tap // 2), first_y + (pair_y + step % 2)
                    x, y = start_x + (sample_x + 0.5) * step_x, start_y + (sample_y + 0.5) * step_y
                    west, east, eastward = neighbours(x, width)
                    north, south, southward = neighbours(y, height)
                    side = tl.where(tap % 2 == 0, west, east)
                    weight = tl.where(tap % 2 == 0, 1 - eastward, eastward) * share
                    exists = (sample_x < across) & (sample_y < down)
                    inside = exists & is_bin & readable & (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
                    above = read(planes, first, north, side, inside, TILE) * ((1 - southward) * weight)
                    below = read(planes, first, south, side, inside, TILE) * (southward * weight)
                    if SAMPLING.largest:
                        values = add_sides(above + below)
                        result = tl.where(exists & (values > result), values, result)
                    else:
                        result = result + above + below
        result = fold_taps(result, SAMPLING.largest, TILE)
        write(planes, bins, first, tl.where(result == LOWEST, 0.0, result) if SAMPLING.largest else result, TILE)


@kernel
def load_lanes(pointers: tl.tensor, mask: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Each thread loads its own, either way, and none has to pass through shared memory."""
    return (gather(pointers, mask) if TILE.taps > 1 else tl.load(pointers, mask, 0)).to(tl.float32)


@kernel
def add_sides(lanes: tl.tensor) -> tl.tensor:
    """Give both lanes of each sample their sum."""
    sides = tl.reshape(lanes, (lanes.shape[0], lanes.shape[1] // 2, 2))
    return tl.reshape(tl.broadcast_to(tl.sum(sides, 2, keep_dims=True), sides.shape), lanes.shape)


def aligned_boxes(
    rois: np.ndarray,
    maps: Sequence[np.ndarray],
    levels: Levels,
    size: tuple[int, int],
    sampling: Sampling,
    offsets: np.ndarray | None = None,
) -> np.ndarray:
    """`align_boxes` in NumPy."""
    result = np.zeros((len(rois), maps[0].shape[1], *size), np.float32)
    for index, image, low, high, scale in placed_boxes(rois, maps, levels):
        start = low * scale - sampling.shift
        extent = (high * scale - sampling.shift) - start
        extent = extent if sampling.least is None else np.maximum(extent, sampling.least)
        pitch = extent / np.array(size[::-1], np.float32)
        counts = np.full(2, sampling.ratio, np.float32) if sampling.ratio > 0 else np.ceil(pitch)
        for row, column in np.ndindex(size):
            corner = start + np.array([column, row], np.float32) * pitch
            if offsets is not None:
                corner += sampling.gamma * extent * offsets[index, :, row, column].astype(np.float32)
            result[index, :, row, column] = _pool_bin(image, corner, pitch, counts, sampling)
    return result


def _pool_bin(image: np.ndarray, corner: np.ndarray, pitch: np.ndarray, counts: np.ndarray, sampling: Sampling) -> Any:
    if not (np.isfinite([corner, pitch]).all() and (counts > 0).all()):
        return 0
    for axis, start, step, count in zip((-1, -2), corner, pitch / counts, counts, strict=True):
        length = image.shape[axis]
        first = 0 if sampling.ratio > 0 else np.clip(np.floor((-1 - start) / step - 1), 0, count)
        taken = count if sampling.ratio > 0 else min(count - first, 2 * length + 8)
        positions = start + (first + np.arange(taken, dtype=np.float32) + 0.5) * step
        image = interpolate(image, positions[(positions >= -1) & (positions <= length)], axis)
    if sampling.largest:
        return np.fmax.reduce(image, (1, 2), initial=0 if image[0].size < counts.prod() else LOWEST)
    return image.sum((1, 2)) / counts.prod()
