"""The last step of torchvision's Mask R-CNN, which exports as a Loop whose every size depends on a box."""

from typing import Any

import numpy as np

from onnx2trtplug.sdk import FLOATS, INDICES, Buffer, Launcher, Plugin, Spec, cdiv, float32, kernel, require, tl

from ..common.shapes import differ, require_same

ROWS, COLUMNS = 8, 128


@kernel
def _neighbours(pixel: tl.tensor, low: tl.tensor, high: tl.tensor, length: tl.tensor) -> Any:
    """Return whether each pixel of an axis is in the box, the mask's cells on either side, and the second's weight."""
    scale = tl.div_rn(tl.maximum(high - low + 1, 1).to(tl.float32), tl.cast(length, tl.float32))
    place = tl.div_rn((pixel - low).to(tl.float32) + 0.5, scale) - 0.5
    place = tl.minimum(tl.maximum(place, 0.0), tl.cast(length - 1, tl.float32))
    first = place.to(tl.int32)
    return (low <= pixel) & (pixel <= high), first, tl.minimum(first + 1, length - 1), place - first.to(tl.float32)


@kernel
def paste(masks: tl.tensor, boxes: tl.tensor, y: tl.tensor, mask_size: Any, image_size: Any) -> None:
    height, width = image_size
    number = tl.program_id(0).to(tl.int64)
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    box, mask = boxes + 4 * number, masks + number * mask_size[0] * mask_size[1]
    in_rows, top, bottom, down = _neighbours(row, tl.load(box + 1), tl.load(box + 3), mask_size[0])
    in_columns, left, right, across = _neighbours(column, tl.load(box), tl.load(box + 2), mask_size[1])
    inside, top, bottom = in_rows & in_columns, mask + top * mask_size[1], mask + bottom * mask_size[1]
    upper = _blend(top + left, top + right, across, inside)
    lower = _blend(bottom + left, bottom + right, across, inside)
    places = y + (number * height + row) * width + column
    tl.store(places, upper * (1 - down) + lower * down, (row < height) & (column < width))


@kernel
def _blend(first: tl.tensor, second: tl.tensor, weight: tl.tensor, inside: tl.tensor) -> tl.tensor:
    before, after = tl.load(first, inside, other=0).to(tl.float32), tl.load(second, inside, other=0).to(tl.float32)
    return before * (1 - weight) + after * weight


class PasteMasks(Plugin):
    """Stretches each mask over its box in an image of zeros, by bilinear interpolation.

    `masks` is [n, 1, rows, columns] in float32, float16 or bfloat16. `boxes` is int32 or int64 [n, 4], with the first
    column, first row, last column and last row that each box covers. `size` is a shape input with the image's height
    and width. `y` is [n, height, width]. A box may reach outside the image, and an inverted one covers nothing.
    """

    name = "PasteMasksPlugin"
    shape_inputs = (2,)

    def outputs(self, masks: Spec, boxes: Spec, size: Spec) -> Spec:
        masks.expect("masks", FLOATS, 4)
        boxes.expect("boxes", INDICES, 2)
        require(masks.shape[1] == 1, f"masks ({masks}) must have one channel")
        require(not differ(boxes.shape, (masks.shape[0], 4)), f"boxes ({boxes}) must have four numbers for each mask")
        require(len(size.elements) == 2, "size must hold a height and a width")
        return Spec(masks.dtype, (masks.shape[0], *size.elements))

    def launch(self, run: Launcher, masks: Buffer, boxes: Buffer, size: Buffer) -> None:
        count, _, rows, columns = masks.shape
        height, width = size.elements
        require_same(run, boxes.shape, (count, 4), "the boxes do not match the masks")
        run.require((count < 1) | (rows * columns > 0), "the masks have no cells")
        grid = (count, cdiv(height, ROWS), cdiv(width, COLUMNS))
        run(paste, grid, masks, boxes, run.outputs[0], (rows, columns), (height, width))

    def reference(self, masks: np.ndarray, boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
        y = np.zeros((len(masks), *size), float32)
        for image, (mask,), (left, top, right, bottom) in zip(y, masks.astype(float32), boxes.tolist(), strict=True):
            image[:] = _weights(size[0], top, bottom, len(mask)) @ mask @ _weights(size[1], left, right, len(mask.T)).T
        return y

    def sample(self, random: np.random.Generator, masks: np.ndarray, boxes: np.ndarray, size: np.ndarray) -> list[Any]:
        """Each box has a pixel in the image, as torchvision requires, and may reach past every edge."""
        centres = random.integers(0, np.maximum(size[::-1], 1), (len(boxes), 2))
        before, after = random.integers(0, size[::-1] // 2 + 2, (2, len(boxes), 2))
        return [masks, np.concatenate([centres - before, centres + after], 1), size]


def _weights(pixels: int, low: int, high: int, cells: int) -> np.ndarray:
    """Return the weight of each of the mask's cells in each pixel, along one axis.

    Positions are rounded as in ONNX Runtime's Resize. The checks measure errors against an image that is mostly zeros,
    so they would report any other rounding as a difference.
    """
    pixel, scale = np.arange(pixels)[:, None], np.float32(max(high - low + 1, 1)) / np.float32(cells)
    place = np.clip((pixel - low + 0.5).astype(float32) / scale - 0.5, 0, cells - 1)
    return np.maximum(1 - np.abs(place - np.arange(cells)), 0) * ((low <= pixel) & (pixel <= high))
