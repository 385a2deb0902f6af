"""RoI max pooling, with the bins of ONNX or those of mmcv."""

from typing import Any

import numpy as np

from onnx2trtplug.sdk import Buffer, Field, Launcher, kernel, tl

from ..common.bilinear import clamp_index
from ._roi_inputs import PyramidPooling
from ._roi_tiling import (
    LOWEST,
    TAPS,
    Method,
    Walk,
    flush,
    fold_taps,
    lanes_of,
    launch_pooling,
    locate,
    placed_boxes,
    read,
    write,
)

METHOD = Method(
    Walk(16, 3, 4, 128, TAPS),
    Walk(8, 2, 4, 64),
    Walk(16, 2, 2, 64, lines=2, staged=True, whole=True),
    worth=14,
    squares=True,
)


@kernel
def extent(low: tl.tensor, high: tl.tensor, scale: tl.tensor, ROUNDED: tl.constexpr) -> Any:
    """Return where a box starts along one axis of its map, and its size."""
    if ROUNDED:
        start = tl.extra.cuda.libdevice.round(low * scale)
        size = tl.extra.cuda.libdevice.round(high * scale) - start + 1
    else:
        start = low * scale
        size = (high + 1) * scale - start
    return start, tl.where(size < ROUNDED * 1.0, ROUNDED * 1.0, size)


@kernel
def bin_edges(
    index: tl.tensor, start: tl.tensor, size: tl.tensor, length: tl.tensor, BINS: tl.constexpr, ROUNDED: tl.constexpr
) -> Any:
    """Return a bin's first pixel and the one after its last. The order of operations matters for their rounding."""
    if ROUNDED:
        pitch = tl.div_rn(size, BINS * 1.0)
        first, end = start + tl.floor(index * pitch), start + tl.ceil((index + 1) * pitch)
    else:
        first = start + tl.div_rn(index * size, BINS * 1.0)
        end = tl.ceil(start + tl.div_rn((index + 1) * size, BINS * 1.0))
    return clamp_index(first, length), clamp_index(end, length)


@kernel
def bin_lengths(start: tl.tensor, size: tl.tensor, length: tl.tensor, BINS: tl.constexpr, ROUNDED: tl.constexpr) -> Any:
    """Return whether any bin is one pixel long, and the length of the longest. Each warp finds these for itself."""
    single, longest = 0, 0
    for index in tl.static_range(0, BINS, 32):
        first, end = bin_edges(tl.minimum(index + tl.arange(0, 32), BINS - 1), start, size, length, BINS, ROUNDED)
        single, longest = single | tl.max((end - first == 1).to(tl.int32)), tl.maximum(longest, tl.max(end - first))
    return single, longest


@kernel
def pool_boxes(
    tensors: Any, sizes: Any, LEVELS: tl.constexpr, TILE: tl.constexpr, WALK: tl.constexpr, ROUNDED: tl.constexpr
) -> None:
    """Pool a box. If no bin is a single pixel wide or high, read the precomputed maxima of 2 x 2 squares.

    The last squares of a bin may overlap the ones before them, which does not change a maximum.
    """
    roi, planes, bins = locate(tensors, sizes, LEVELS, TILE, WALK)
    _, left, top, right, bottom, scale, squares = roi
    x, counts, height, width, readable = planes
    left, box_width = extent(left, right, scale, ROUNDED)
    top, box_height = extent(top, bottom, scale, ROUNDED)
    readable &= (box_width >= 1e-5) | (box_height >= 1e-5)
    narrow, widest = bin_lengths(left, box_width, width, TILE.width, ROUNDED)
    low, tallest = bin_lengths(top, box_height, height, TILE.height, ROUNDED)
    step = 2 - (narrow | low) if TILE.copies > 1 else 1
    planes = (tl.where(step == 2, squares, x), counts, height, width, readable)
    ROWS: tl.constexpr = WALK.rows
    COLUMNS: tl.constexpr = WALK.columns // WALK.taps

    for start in range(0, TILE.part, WALK.bins):
        lane, row, column, is_bin = lanes_of(bins, start, TILE, WALK, WALK.taps)
        west, east = bin_edges(column, left, box_width, width, TILE.width, ROUNDED)
        north, south = bin_edges(row, top, box_height, height, TILE.height, ROUNDED)
        filled = readable & is_bin & (west < east) & (north < south)
        across, down = tl.where(filled, east - west, 0), south - north
        result = tl.broadcast_to(tl.where(filled, LOWEST, 0.0).to(x.dtype.element_ty), (TILE.channels, lane.shape[1]))
        for shift in range(0, tl.where(readable, widest, 0), WALK.columns * step):
            for line in range(0, tallest, ROWS * step):
                for below in tl.static_range(ROWS):
                    for beside in tl.static_range(COLUMNS):
                        at, side = line + below * step, shift + (beside * WALK.taps + lane) * step
                        inside = (at < down) & (side < across)
                        if TILE.copies > 1:
                            at, side = tl.minimum(at, down - step), tl.minimum(side, across - step)
                        values = read(planes, (north + at, west + side), inside, float("-inf"), TILE, WALK)
                        result = tl.maximum(result, values).to(result.dtype)
        write(bins, start, fold_taps(result, True, WALK), TILE, WALK)
    flush(bins, TILE, WALK)


class RoiPool(PyramidPooling):
    """RoI pooling: divides each box into bins of whole pixels, and takes the maximum of each.

    Inputs: `rois` [R, 5], each row (image index, x1, y1, x2, y2) in image pixels, and then one map [N, C, H, W] for
    each stride. Output: [R, C, height, width], of the maps' type. The maps are float32, float16 or bfloat16, and so,
    independently, is `rois`.

    A box includes both its corners, and uses the map `floor(log2(sqrt(area) / finest_scale))`, clamped to those there
    are. NaN in a map is passed over. An empty bin is 0, and so is every bin of a box that is not finite or whose image
    does not exist.
    """

    name = "RoiPoolPluginDynamic"

    round_boxes: bool = Field(
        False, description="Round the scaled corners to whole pixels, as ONNX and torchvision do. mmcv does not."
    )

    def launch(self, run: Launcher, rois: Buffer, *maps: Buffer) -> None:
        launch_pooling(run, pool_boxes, METHOD, rois, maps, self.levels(margin=1), self.round_boxes)

    def reference(self, rois: np.ndarray, *maps: np.ndarray) -> np.ndarray:
        result = np.zeros((len(rois), maps[0].shape[1], *self.out_size), np.float32)
        for index, image, low, high, scale in placed_boxes(rois, maps, self.levels(margin=1)):
            if self.round_boxes:
                start, end = (
                    np.trunc(edge + np.copysign(0.5, edge, dtype=float)) for edge in (low * scale, high * scale)
                )
                start, size = start.astype(np.float32), np.maximum(end - start + 1, 1).astype(np.float32)
            else:
                start, size = low * scale, np.maximum((high + 1) * scale - low * scale, 0)
            if size.max() < 1e-5:
                continue
            columns = self._bins(start[0], size[0], self.out_size[1], image.shape[2])
            for row, lines in enumerate(self._bins(start[1], size[1], self.out_size[0], image.shape[1])):
                for column, span in enumerate(columns):
                    if (pixels := image[:, lines, span].astype(np.float32)).size:
                        result[index, :, row, column] = np.fmax.reduce(pixels, (1, 2), initial=LOWEST)
        return result

    def _bins(self, start: np.float32, size: np.float32, count: int, length: int) -> list[slice]:
        steps = np.arange(count + 1, dtype=np.float32)
        whole, edges = (start, steps * (size / count)) if self.round_boxes else (0, start + steps * size / count)
        first, end = np.clip([whole + np.floor(edges[:-1]), whole + np.ceil(edges[1:])], 0, length).astype(int)
        return list(map(slice, first, end))
