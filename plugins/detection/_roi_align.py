"""RoiAlign, with or without a displacement for each bin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx2trtplug.sdk import Buffer, float16, kernel, tl

from ..common.bilinear import clamp_index, interpolate, neighbours
from ..common.coalescing import gather
from ._roi_tiling import (
    LOWEST,
    TAPS,
    Levels,
    Method,
    Walk,
    flush,
    fold_taps,
    lanes_of,
    locate,
    placed_boxes,
    read,
    write,
)


@dataclass(frozen=True)
class Sampling:
    ratio: int
    shift: float
    """This is subtracted from the scaled corners."""
    least: float | None
    """A box that is smaller than this is enlarged to it."""
    largest: bool = False
    """Whether a bin is the maximum of its samples, and not their mean."""
    gamma: float = 0.0

    @property
    def method(self) -> Method:
        if self.largest:  # a step is one sample
            return Method(Walk(32, 2, 2, 80), Walk(8, 2, 2, 64), Walk(16, 2, 2, 80, lines=2), worth=14)
        if self.ratio <= 0:
            return Method(Walk(16, 2, 4, 80, TAPS), Walk(8, 2, 4, 80), Walk(16, 1, 2, 96, lines=4), worth=14)
        side = 4 if self.ratio % 2 == 0 else 2
        in_place, many = Walk(16, side, 4, 80, TAPS), Walk(16, side, side, 64, staged=True, whole=True)
        return Method(in_place, Walk(8, side, side, 64), many, worth=6 if self.ratio <= 2 else 14)

    def method_for(self, x: Buffer, y: Buffer) -> Method:
        """Return `method`, but add up a few taps at a time in float16 if that is the type of channels-last maps.

        Those are limited by the number of instructions, of which most would otherwise convert and add single values.
        """
        if self.largest or x.dtype != float16 or not x.channels_last or (self.ratio > 0 and self.ratio % 2):
            return self.method
        few, many = replace(self.method.few, paired=8), replace(self.method.many, paired=8)
        if self.ratio <= 0:
            many = Walk(8 if y.channels_last else 16, 2, 2, 128, lines=4, paired=4)
        if y.channels_last and y.shape[2] * y.shape[3] >= 14 * 14:  # Even a few boxes then make enough programs.
            few = many if self.ratio <= 0 else Walk(8, 2, 4, 96, lines=2, paired=8)
        return replace(self.method, few=few, many=many)


@kernel
def spacing(low: tl.tensor, high: tl.tensor, scale: tl.tensor, BINS: tl.constexpr, SAMPLING: tl.constexpr) -> Any:
    """Return, along one axis, where the box starts, its size, the size of a bin, and the samples in a bin."""
    start = low * scale - SAMPLING.shift
    size = (high * scale - SAMPLING.shift) - start
    if SAMPLING.least is not None:
        size = tl.where(size < SAMPLING.least, SAMPLING.least, size)
    pitch = tl.div_rn(size, BINS * 1.0)
    return start, size, pitch, SAMPLING.ratio * 1.0 if SAMPLING.ratio > 0 else tl.ceil(pitch)


@kernel
def sample_span(start: tl.tensor, step: tl.tensor, count: tl.tensor, length: tl.tensor, RATIO: tl.constexpr) -> Any:
    """Describe each bin's samples along one axis for `sample_tap`, and return the most taps that a bin has.

    A huge box can have any number of samples, so those far outside the map are skipped, except for one at each end. The
    samples of such a box lie more than half a pixel apart.
    """
    first = 0.0
    taps = 2 * RATIO
    if RATIO <= 0:
        first = tl.maximum(tl.minimum(tl.floor((-1 - start) / step - 1.5), count - 1), 0.0)
        wanted = tl.minimum(count - first, tl.maximum((length - start) / step + 2.5 - first, 1.0))
        taps = 2 * tl.max(clamp_index(wanted, 2 * length + 8))
    return (first, count, start, step, length), taps


@kernel
def sample_tap(span: Any, tap: tl.tensor) -> Any:
    """Return a tap's pixel, its weight, and whether it counts. Taps 2i and 2i + 1 are the two sides of sample i."""
    first, count, start, step, length = span
    position = start + (first + tap // 2 + 0.5) * step
    low, high, weight = neighbours(position, length)
    inside = (first + tap // 2 < count) & (position >= -1) & (position <= length)
    return tl.where(tap % 2 == 0, low, high), tl.where(tap % 2 == 0, 1 - weight, weight), inside


@kernel
def pixel_span(start: tl.tensor, step: tl.tensor, count: tl.tensor, length: tl.tensor) -> Any:
    """Describe each bin's samples inside the map for `pixel_tap`, and return the most taps that a bin has."""
    gap = tl.where(step > 0.5, tl.minimum(step, 1.0), 0.5)  # the step, wherever there are two samples
    rate = 1 / gap
    # The samples nearest to the ends of the map. Their own positions decide which side they are on.
    first = tl.maximum(tl.minimum(tl.floor((-1 - start) * rate), count - 1), 0.0)
    last = tl.minimum(tl.maximum(tl.floor((length - start) * rate), 0.0), count - 1)
    first = tl.where(start + (first + 0.5) * step < -1, first + 1, first)
    last = tl.where(start + (last + 0.5) * step > length, last - 1, last)
    low = start + (first + 0.5) * step
    inside = (first <= last) & (low >= -1) & (low <= length)
    low, more = tl.where(inside, low, 0.0), tl.where(inside, last - first, 0.0)
    origin = tl.floor(low)
    reach = tl.where(inside, low - origin + more * gap + 1, -1.0)
    taps = clamp_index(tl.ceil((count - 1) * gap), length + 1) + 2
    return (origin.to(tl.int32), low - origin, more, reach, gap, rate, length), taps


@kernel
def pixel_tap(span: Any, tap: tl.tensor) -> Any:
    """Like `sample_tap`, but each pixel is one tap, with the summed weights of the (at most three) samples near it."""
    origin, phase, more, reach, gap, rate, length = span
    distance = phase - tap
    sample = tl.maximum(tl.ceil((-1 - distance) * rate), 0.0)
    distance, left = distance + sample * gap, more - sample
    weight = tl.zeros_like(distance)
    for later in tl.static_range(3):
        weight += tl.where(left >= later, tl.maximum(1 - tl.abs(distance + later * gap), 0.0), 0.0)
    return tl.maximum(tl.minimum(origin + tap, length - 1), 0), weight, tap <= reach


@kernel
def align_boxes(
    tensors: Any,
    sizes: Any,
    LEVELS: tl.constexpr,
    TILE: tl.constexpr,
    WALK: tl.constexpr,
    SAMPLING: tl.constexpr,
    offsets: tl.tensor,
) -> None:
    roi, planes, bins = locate(tensors, sizes, LEVELS, TILE, WALK)
    box, left, top, right, bottom, scale, _ = roi
    _, _, height, width, readable = planes
    left, box_width, bin_width, across = spacing(left, right, scale, TILE.width, SAMPLING)
    top, box_height, bin_height, down = spacing(top, bottom, scale, TILE.height, SAMPLING)
    step_x, step_y = bin_width / across, bin_height / down
    share = 1.0 if SAMPLING.largest else 1 / tl.where(across * down > 1, across * down, 1.0)
    BY_PIXEL: tl.constexpr = SAMPLING.ratio <= 0 and not SAMPLING.largest
    TAP: tl.constexpr = pixel_tap if BY_PIXEL else sample_tap
    ROWS: tl.constexpr = WALK.rows
    COLUMNS: tl.constexpr = WALK.columns // WALK.taps
    PAIRED: tl.constexpr = WALK.paired
    # Float16 sums get only a part of `share`: small enough that they cannot overflow, and too large to underflow.
    early = tl.maximum(share / 2, 1 / 64) if PAIRED > 0 else share

    for start in range(0, TILE.part, WALK.bins):
        lane, row, column, is_bin = lanes_of(bins, start, TILE, WALK, WALK.taps)
        start_x, start_y = left + column * bin_width, top + row * bin_height
        if offsets is not None:
            offset = offsets + (box * 2 * TILE.height + row) * TILE.width + column
            start_x += SAMPLING.gamma * box_width * load_lanes(offset, is_bin, TILE)
            start_y += SAMPLING.gamma * box_height * load_lanes(offset + TILE.height * TILE.width, is_bin, TILE)
        if BY_PIXEL:
            span_x, taps_x = pixel_span(start_x, step_x, across, width)
            span_y, taps_y = pixel_span(start_y, step_y, down, height)
        else:
            span_x, taps_x = sample_span(start_x, step_x, across, width, SAMPLING.ratio)
            span_y, taps_y = sample_span(start_y, step_y, down, height, SAMPLING.ratio)
        if SAMPLING.ratio <= 0:
            taps_x = tl.where(readable, taps_x, 0)

        result = tl.full((TILE.channels, lane.shape[1]), LOWEST if SAMPLING.largest else 0.0, tl.float32)
        for tap_x in range(0, taps_x, WALK.columns):
            for tap_y in range(0, taps_y, ROWS):
                total = tl.zeros_like(result) if SAMPLING.largest else result
                for below in tl.static_range(ROWS):
                    line, weight_y, inside_y = TAP(span_y, tap_y + below)
                    for beside in tl.static_range(COLUMNS):
                        side, weight_x, inside_x = TAP(span_x, tap_x + beside * WALK.taps + lane)
                        values = read(planes, (line, side), inside_y & (inside_x & is_bin & readable), 0, TILE, WALK)
                        weight = weight_x * early * weight_y
                        if PAIRED == 0:
                            total += values.to(tl.float32) * weight
                        else:
                            if (below * COLUMNS + beside) % PAIRED == 0:
                                partial = values * weight.to(tl.float16)
                            else:
                                partial = tl.fma(values, weight.to(tl.float16), partial)
                            if (below * COLUMNS + beside + 1) % PAIRED == 0:
                                total += partial.to(tl.float32) * (share / early)
                if SAMPLING.largest:
                    exists = (span_x[0] + tap_x // 2 < across) & (span_y[0] + tap_y // 2 < down)
                    total = tl.where(exists & (total > result), total, result)
                result = total
        result = tl.where(result == LOWEST, 0.0, result) if SAMPLING.largest else fold_taps(result, False, WALK)
        write(bins, start, result, TILE, WALK)
    flush(bins, TILE, WALK)


@kernel
def load_lanes(pointers: tl.tensor, mask: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Load one value for each lane, in the same layout as the maps, so that none goes through shared memory."""
    return (tl.load(pointers, mask, 0) if TILE.copies > 0 else gather(pointers, mask)).to(tl.float32)


def aligned_boxes(
    rois: np.ndarray,
    maps: Sequence[np.ndarray],
    levels: Levels,
    size: tuple[int, int],
    sampling: Sampling,
    offsets: np.ndarray | None = None,
) -> np.ndarray:
    """Compute what `align_boxes` does, in NumPy."""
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
    samples = {}
    for axis, start, step, count in zip((-1, -2), corner, pitch / counts, counts, strict=True):
        length = image.shape[axis]
        first = 0 if sampling.ratio > 0 else np.clip(np.floor((-1 - start) / step - 1), 0, count)
        taken = count if sampling.ratio > 0 else min(count - first, 2 * length + 8)
        positions = start + (first + np.arange(taken, dtype=np.float32) + 0.5) * step
        positions = positions[(positions >= -1) & (positions <= length)].clip(0, length - 1)
        # Only the pixels under the bin are kept, or each bin would cost a pass over the whole map.
        low, high = int(positions.min(initial=length - 1)), int(positions.max(initial=0)) + 2
        image = image[..., low:high] if axis == -1 else image[:, low:high]
        samples[axis] = positions - low
    for axis, positions in samples.items():
        image = interpolate(image, positions, axis)
    if sampling.largest:
        return np.fmax.reduce(image, (1, 2), initial=0 if image[0].size < counts.prod() else LOWEST)
    return image.sum((1, 2)) / counts.prod()
