"""RoiAlign over one feature map or a pyramid of them."""

from bisect import bisect_left
from typing import Any, Literal

import numpy as np

from onnx2trtplug.sdk import Buffer, Field, Launcher, helper

from ._roi_align import Sampling, align_boxes, aligned_boxes
from ._roi_inputs import PyramidPooling
from ._roi_tiling import launch_pooling


@helper
def pyramid_level_sides(canonical_side: Any, canonical_level: Any, lowest: Any, count: int) -> list[float]:
    """The smallest float32 sides with which torchvision's formula reaches each of `count` levels but the `lowest`."""
    scale, offset, first = (np.float32(each.value.item()) for each in (canonical_side, canonical_level, lowest))

    def level_of(bits: int) -> Any:
        ratio = np.int32(bits).view(np.float32) / scale
        return offset + np.float32(np.log(float(ratio))) / np.float32(np.log(2)) + np.float32(1e-6)

    # Positive floats are in the order of their bits.
    floats = range(*np.array([1e-20, 1e20], np.float32).view(np.int32))
    found = [floats[bisect_left(floats, first + level, key=level_of)] for level in range(1, count)]
    return np.array(found, np.int32).view(np.float32).tolist()


class RoiExtractor(PyramidPooling):
    """RoiAlign: resamples each box to a fixed size, from the feature map that suits its area.

    Inputs: `rois` [R, 5], each row (image index, x1, y1, x2, y2) in image pixels, and then one map [N, C, H, W] for
    each stride. Output: [R, C, height, width], of the maps' type. The maps are float32, float16 or bfloat16, and so,
    independently, is `rois`.

    A box uses the map `floor(log2(sqrt(area) / finest_scale))`, clamped to those there are. Each bin is the mean, or
    the maximum, of a grid of bilinear samples, and a sample more than a pixel outside the map is 0. A box that is not
    finite, that has no samples, or whose image does not exist gives zeros. Sums are in float32, except that
    with channels-last float16 maps up to eight weighted pixels are first added in float16.
    """

    name = "RoiExtractorPluginDynamic"

    sample_num: int = Field(2, description="The samples along each side of a bin; 0 or less means one for each pixel.")
    aligned: bool = Field(False, description="Move boxes by half a pixel; if not, they are at least one pixel in size.")
    pool_mode: Literal[0, 1] = Field(1, description="1 takes the mean of a bin's samples, and 0 their maximum.")
    keep_inverted: bool = Field(
        False,
        description="Treat a box with x2 < x1 or y2 < y1 as torchvision does: if aligned it is sampled backwards, "
        "not at size 0, and if its area is negative it has no map in a pyramid, and gives zeros.",
    )

    def launch(self, run: Launcher, rois: Buffer, *maps: Buffer) -> None:
        levels, sampling = self.levels(strict=self.keep_inverted), self._sampling()
        launch_pooling(
            run, align_boxes, sampling.method_for(maps[0], run.outputs[0]), rois, maps, levels, sampling, None
        )

    def reference(self, rois: np.ndarray, *maps: np.ndarray) -> np.ndarray:
        return aligned_boxes(rois, maps, self.levels(strict=self.keep_inverted), self.out_size, self._sampling())

    def _sampling(self) -> Sampling:
        shift, least = (0.5, None if self.keep_inverted else 0.0) if self.aligned else (0.0, 1.0)
        return Sampling(self.sample_num, shift, least, largest=self.pool_mode == 0)
