"""CARAFE's reassembly from channels-last maps to channels-last maps. The masks are row-major."""

from typing import Any

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, kernel, tl

from ..common.division import divide, divisor_of
from ..common.shapes import tile_length
from ._carafe_product import launch_product, suits_product

SMALL = 2**20
"""Up to this many outputs the time is that of one program, which therefore gets little work."""


@kernel
def reassemble_vectors(
    tensors: Any,
    sizes: Any,
    divisors: Any,
    WINDOW: tl.constexpr,
    GROUPS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A lane makes a square patch of outputs that share a window of `x`, for a cache line of one group's channels.

    WINDOW holds the window's side, the scale and the patch's side. TILE holds the program's patches, its lines of
    channels, the channels in a line, and the rows of the window that are unrolled.
    """
    x, masks, y = tensors
    channels, group_size, height, width = sizes[0], sizes[1], tl.cast(sizes[2], tl.int32), tl.cast(sizes[3], tl.int32)
    SIDE: tl.constexpr = WINDOW[0]
    SCALE: tl.constexpr = WINDOW[1]
    PATCH: tl.constexpr = WINDOW[2]
    COUNT: tl.constexpr = TILE[0]
    DEPTH: tl.constexpr = TILE[1]
    LINE: tl.constexpr = TILE[2]
    UNROLL: tl.constexpr = TILE[3]
    rest, share = divide(tl.program_id(0).to(tl.uint32), divisors[0])
    rest, block = divide(rest, divisors[1])
    image, group = (rest // GROUPS).to(tl.int64), (rest % GROUPS).to(tl.int32)

    # A thread holds the same patch in each of the lines, so that it loads a weight once for all of them.
    patch = block * COUNT + tl.arange(0, COUNT).to(tl.uint32)
    top, left = divide(patch, divisors[2])
    top, left = top.to(tl.int32) * PATCH, left.to(tl.int32) * PATCH
    exists, area = top < height * SCALE, (height * width).to(tl.int64) * (SCALE * SCALE)
    corner, row, column = top * (width * SCALE) + left, top // SCALE - SIDE // 2, left // SCALE - SIDE // 2
    within = share.to(tl.int32) * (DEPTH * LINE) + tl.arange(0, LINE)[None, :]
    channel = group * group_size + within
    x += ((image * height + row) * width + column)[:, None] * channels + channel
    masks += rest.to(tl.int64) * (SIDE * SIDE) * area + corner
    y += (image * area + corner)[:, None] * channels + channel

    totals = (tl.zeros((COUNT, LINE), tl.float32),) * (DEPTH * PATCH * PATCH)
    for down in tl.range(0, SIDE, loop_unroll_factor=UNROLL):
        for right in tl.static_range(SIDE):
            inside = exists & ((row + down).to(tl.uint32) < height) & ((column + right).to(tl.uint32) < width)
            weights: Any = ()
            for each in tl.static_range(PATCH * PATCH):
                place = masks + right * area + (each // PATCH * width * SCALE + each % PATCH)
                weights += (tl.load(place, inside, 0.0).to(tl.float32)[:, None],)
            sums: Any = ()
            for line in tl.static_range(DEPTH):
                is_channel = (within + line * LINE < group_size) & (channel + line * LINE < channels)
                values = tl.load(x + right * channels + line * LINE, inside[:, None] & is_channel, 0.0).to(tl.float32)
                for each in tl.static_range(PATCH * PATCH):
                    sums += (totals[line * PATCH * PATCH + each] + values * weights[each],)
            totals = sums
        x += width.to(tl.int64) * channels
        masks += SIDE * area
    for line in tl.static_range(DEPTH):
        is_channel = (within + line * LINE < group_size) & (channel + line * LINE < channels)
        for each in tl.static_range(PATCH * PATCH):
            place = (each // PATCH * width * SCALE + each % PATCH).to(tl.int64) * channels + line * LINE
            tl.store(y + place, totals[line * PATCH * PATCH + each], exists[:, None] & is_channel)


def launch_channels_last(run: Launcher, x: Buffer, masks: Buffer, side: int, scale: int, groups: int) -> None:
    if suits_product(run, x, masks, side, scale):
        size = run.outputs[0].size
        launch_product(run, x, masks, (side, scale), groups, 64, size <= SMALL)
        launch_product(run, x, masks, (side, scale), groups, 256, size > SMALL)
        return
    batch, channels, height, width = x.shape
    patch, group_size = 1 if scale % 2 else 2, cdiv(channels, groups)
    (y,), line = run.outputs, tile_length(group_size, 128 // x.dtype.itemsize)
    across, sizes = width * (scale // patch), (channels, group_size, height, width)

    def launch(patches: int, lines: int, unroll: int, registers: int | None, when: Dim) -> None:
        shares, blocks = cdiv(group_size, lines * line), cdiv(height * (scale // patch) * across, patches)
        divisors, tile = [divisor_of(each) for each in (shares, blocks, across)], (patches, lines, line, unroll)
        warps = max(patches * line * x.dtype.itemsize // 512, 1)  # a thread holds 16 bytes of each line
        arguments = (x, masks, y), sizes, divisors, (side, scale, patch), groups, tile
        options: dict[str, Any] = {"when": when, "num_warps": warps, "num_stages": 1, "max_registers": registers}
        run(reassemble_vectors, batch * groups * blocks * shares, *arguments, **options)

    launch(8, 1, side if side <= 5 else 1, 255, y.size <= SMALL)
    launch(32, tile_length(cdiv(group_size, line), 2), 1, None, y.size > SMALL)
