"""The reassembly step of CARAFE upsampling."""

from typing import Any

import numpy as np

from onnx2trtplug.sdk import FLOATS, Buffer, Dim, Field, Launcher, Plugin, Spec, cdiv, kernel, require, tl

from ._gather import prefetch
from ._shapes import differ, require_same, work_share

BLOCK = 128
LARGEST_SHARE = 32


@kernel
def load_window(plane: tl.tensor, lines: Any, inside: Any, SIDE: tl.constexpr) -> Any:
    window = ()  # type: Any
    for tap in tl.static_range(SIDE * SIDE):
        window += (tl.load(plane + lines[tap // SIDE] + tap % SIDE, inside[tap % SIDE], 0.0).to(tl.float32),)
    return window


@kernel
def reassemble(
    x: tl.tensor,
    masks: tl.tensor,
    y: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    share: tl.tensor,
    SIDE: tl.constexpr,
    SCALE: tl.constexpr,
    GROUPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A thread makes a patch of ROWS x COLUMNS outputs that share a window of `x`, for a share of a group's channels.

    Its masks are the same for all those channels and stay in registers, so each load feeds several multiplications.
    That leaves room for too few threads to hide the latency of memory, so `x` is asked for well before it is used.
    """
    channels, height, width = tl.cast(channels, tl.int32), tl.cast(height, tl.int32), tl.cast(width, tl.int32)
    plane, across = (height * width).to(tl.int64), width * (SCALE // COLUMNS)
    area, patches, group_size = plane * (SCALE * SCALE), height * (SCALE // ROWS) * across, tl.cdiv(channels, GROUPS)
    share = tl.cast(share, tl.int32)
    blocks, runs = tl.cdiv(patches, BLOCK), tl.cdiv(group_size, share)
    block, rest = tl.program_id(0) % blocks, tl.program_id(0) // blocks
    image, group = (rest // runs // GROUPS).to(tl.int64), rest // runs % GROUPS
    first = group * group_size + rest % runs * share
    count = tl.minimum(tl.minimum((group + 1) * group_size, channels) - first, share)

    patch = block * BLOCK + tl.arange(0, BLOCK)[:, None]
    exists = patch < patches
    top, left = patch // across * ROWS, patch % across * COLUMNS
    row, column = top // SCALE - SIDE // 2, left // SCALE - SIDE // 2
    outputs = top * (width * SCALE) + left + tl.arange(0, COLUMNS)[None, :]

    x += (image * channels + first) * plane
    if count > 0:
        # The block's pixels in each channel, a sector apart. The blocks beside it fetch the rest of its windows.
        spots = block * BLOCK + tl.arange(0, BLOCK // 8)[None, :] * 8
        spots = tl.minimum(spots // across * ROWS // SCALE, height - 1) * width + spots % across * COLUMNS // SCALE
        prefetch(x + spots + tl.minimum(tl.arange(0, LARGEST_SHARE)[:, None], count - 1) * plane)

    masks += (image * GROUPS + group) * (SIDE * SIDE) * area + outputs
    # There are too few predicate registers for every tap, so lines outside the image repeat its edge, with no weight.
    weights = ()  # type: Any
    lines = ()  # type: Any
    inside = ()  # type: Any
    for step in tl.static_range(SIDE):
        lines += (tl.minimum(tl.maximum(row + step, 0), height - 1) * width + column,)
        inside += ((column + step >= 0) & (column + step < width),)
    for tap in tl.static_range(SIDE * SIDE):
        counts = exists & inside[tap % SIDE] & (row + tap // SIDE >= 0) & (row + tap // SIDE < height)
        for line in tl.static_range(ROWS):
            weights += (tl.load(masks + tap * area + line * width * SCALE, counts, 0.0).to(tl.float32),)

    y += (image * channels + first) * area + outputs
    if count > 0:
        coming = load_window(x, lines, inside, SIDE)
        for channel in range(count):
            x += tl.where(channel + 1 < count, plane, 0)
            window, coming = coming, load_window(x, lines, inside, SIDE)
            for line in tl.static_range(ROWS):
                total = tl.zeros((BLOCK, COLUMNS), tl.float32)
                for tap in tl.static_range(SIDE * SIDE):
                    total += window[tap] * weights[tap * ROWS + line]
                tl.store(y + line * width * SCALE, total, exists)
            y += area


class Carafe(Plugin):
    """CARAFE upsampling: each output pixel is a weighted sum of a window of the input, with weights of its own.

    Inputs: `x` [N, C, H, W] and `masks` [N, G*k*k, H*s, W*s], for G groups, a window of side k and the scale s. Output:
    [N, C, H*s, W*s], of the type of `x`. Each input is float32, float16 or bfloat16, and the sums are in float32.

    `y[n, c, a, b]` is the sum over i and j of
    `x[n, c, a//s + i - k//2, b//s + j - k//2] * masks[n, (g*k + i)*k + j, a, b]`, where `g = c // ceil(C / G)`. Pixels
    outside the image add nothing. The masks are used as they are, with no softmax.
    """

    name = "CarafeFeatureReassemblePluginDynamic"

    scale_factor: int = Field(1, gt=0, description="s, by which the height and the width grow.")
    up_kernel: int = Field(1, gt=0, description="k, the side of the window, which is odd.")
    up_group: int = Field(1, gt=0, description="G, the number of groups of channels that have masks of their own.")
    type_id: int = Field(0, description="Not used: the inputs decide the type.")

    def outputs(self, x: Spec, masks: Spec) -> Spec:
        x.expect("x", FLOATS, rank=4)
        masks.expect("masks", FLOATS, rank=4)
        require(self.up_kernel % 2, f"up_kernel is {self.up_kernel}, and must be odd")
        shape = self._masks_shape(x)
        require(not differ(masks.shape, shape), f"masks is {masks}, not {shape}")
        return Spec(x.dtype, (*x.shape[:2], *shape[2:]))

    def launch(self, run: Launcher, x: Buffer, masks: Buffer) -> None:
        (y,) = run.outputs
        batch, channels, height, width = x.shape
        side, scale, groups = self.up_kernel, self.scale_factor, self.up_group
        require_same(run, masks.shape, self._masks_shape(x), "masks must have a window's weights for each output pixel")
        area = y.shape[2] * y.shape[3]
        run.require(area < 2**31 - BLOCK * 4, "one channel of the output must have fewer than 2**31 pixels")
        columns = 1 if scale % 2 or side > 7 else 2
        rows = columns if side <= 5 else 1
        blocks, group_size = batch * groups * cdiv(area // (rows * columns), BLOCK), cdiv(channels, groups)
        share = work_share(blocks * group_size, 800, least=2, most=LARGEST_SHARE)
        sizes, tile = (channels, height, width, share), (side, scale, groups, rows, columns)
        registers = 168 if side == 5 else None  # three blocks then fit a multiprocessor, and at 169 only two
        run(reassemble, blocks * cdiv(group_size, share), x, masks, y, *sizes, *tile, max_registers=registers)

    def reference(self, x: np.ndarray, masks: np.ndarray) -> np.ndarray:
        side, scale = self.up_kernel, self.scale_factor
        _, channels, height, width = x.shape
        group = np.arange(channels) // max(-(-channels // self.up_group), 1)
        rows, columns = np.arange(height * scale) // scale, np.arange(width * scale) // scale
        result = np.zeros((*x.shape[:2], len(rows), len(columns)), np.float32)
        for tap, (down, right) in enumerate(np.ndindex(side, side)):
            row, column = rows + down - side // 2, columns + right - side // 2
            inside = ((row >= 0) & (row < height))[:, None] & (column >= 0) & (column < width)
            window = x.take(row, 2, mode="clip").take(column, 3, mode="clip").astype(np.float32)
            result += np.where(inside, window * masks[:, group * side**2 + tap].astype(np.float32), 0)
        return result

    def _masks_shape(self, x: Spec) -> list[Dim]:
        return [x.shape[0], self.up_group * self.up_kernel**2, *(size * self.scale_factor for size in x.shape[2:])]
