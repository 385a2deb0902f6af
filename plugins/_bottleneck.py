"""The kernels of ResNet's bottleneck blocks. A program takes a run of pixels of one image through several layers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, float32, int8, int32, int64, is_static, kernel, tl

from ._int8 import ROUNDER
from ._layers import Layer, accumulate, activate, affine, linear, rounded, zero_sums

NEAR = 0
SEQ = 0
ROUNDER_BITS = np.float32(ROUNDER).view(np.int32)
WIDE = 256
NARROW = 64
"""The channels inside a block, to which fewer are padded."""


@kernel
def locate(
    area: tl.tensor, PIXELS: tl.constexpr, HALO: tl.constexpr, INDEX: tl.constexpr, BACKWARDS: tl.constexpr
) -> tl.tensor:
    """This program's image, its pixels there, and which of them it owns: not the HALO at either end."""
    length: tl.constexpr = PIXELS - 2 * HALO
    runs, lane = tl.cast((area + length - 1) // length, tl.int32), tl.arange(0, PIXELS)
    program = tl.num_programs(0) - 1 - tl.program_id(0) if BACKWARDS else tl.program_id(0)
    pixel = (program % runs).to(INDEX) * length - HALO + lane
    own = pixel < area
    if HALO:
        own &= (lane >= HALO) & (lane < PIXELS - HALO)
    return (program // runs).to(tl.int64), pixel, own


@kernel
def address(
    maps: tl.tensor,
    image: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
    inside: tl.tensor,
    area: tl.tensor,
    FORM: tl.constexpr,
) -> tl.tensor:
    """The pointers and mask of a tile [pixels, channels]. FORM is the channel count, and whether channels come last."""
    maps += image * area * FORM[0]
    if FORM[1]:
        pointers = maps + (pixel[:, None] * FORM[0] + channel[None, :])
    else:
        pointers = maps + (pixel[:, None] + channel.to(pixel.dtype)[None, :] * area)
    mask = inside[:, None]
    return pointers, mask & (channel < FORM[0])[None, :]


@kernel
def load_pixels(
    maps: tl.tensor,
    image: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
    inside: tl.tensor,
    area: tl.tensor,
    FORM: tl.constexpr,
) -> tl.tensor:
    pointers, mask = address(maps, image, pixel, channel, inside, area, FORM)
    return tl.load(pointers, mask, 0)


@kernel
def store_pixels(
    maps: tl.tensor,
    values: tl.tensor,
    image: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
    own: tl.tensor,
    area: tl.tensor,
    FORM: tl.constexpr,
) -> None:
    pointers, mask = address(maps, image, pixel, channel, own, area, FORM)
    tl.store(pointers, values, mask)


@kernel
def widen(values: tl.tensor) -> tl.tensor:
    if values.dtype == tl.int8:  # the GPU's own conversion of bytes runs at an eighth of this rate
        values = (values.to(tl.int32) + ROUNDER_BITS).to(tl.float32, bitcast=True) - ROUNDER
    return values.to(tl.float32)


@kernel
def to_channels_last(
    x: tl.tensor,
    u: tl.tensor,
    br2a: tl.tensor,
    area: tl.tensor,
    X: tl.constexpr,
    PIXELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Transposes `x`, through the layer `br2a` if there is one."""
    image, pixel, own = locate(area, PIXELS, 0, INDEX, False)
    narrow = tl.arange(0, NARROW)
    values = load_pixels(x, image, pixel, narrow, own, area, X)
    if br2a is not None:
        values = activate(linear(values, br2a, narrow), values.dtype)
    store_pixels(u, values, image, pixel, narrow, own, area, (NARROW, True))


@kernel
def bottleneck(
    x: tl.tensor,
    u: tl.tensor,
    y: tl.tensor,
    next_u: tl.tensor,
    br1: tl.tensor,
    br2b: tl.tensor,
    br2c: tl.tensor,
    next_br2a: tl.tensor,
    area: tl.tensor,
    width: tl.tensor,
    SKIP_SCALE: tl.constexpr,
    X: tl.constexpr,
    U: tl.constexpr,
    Y: tl.constexpr,
    PIXELS: tl.constexpr,
    INDEX: tl.constexpr,
    STEP: tl.constexpr,
    STAGES: tl.constexpr,
    HALO: tl.constexpr,
    FLIP: tl.constexpr,
    BACKWARDS: tl.constexpr,
) -> None:
    """`y = relu(br1(x) + br2c(relu(br2b(u))))` and `next_u = relu(next_br2a(y))`. A layer that is None is left out.

    The cut between two launches lies before the 3x3 convolution, the only layer that needs other programs' pixels.
    """
    dtype: tl.constexpr = x.dtype.element_ty
    wide: tl.constexpr = (Y[0] + WIDE - 1) // WIDE * WIDE
    image, pixel, own = locate(area, PIXELS, HALO, INDEX, BACKWARDS)
    narrow = tl.arange(0, NARROW)
    if br2b is None:
        inner = load_pixels(u, image, pixel, narrow, own, area, U)
    elif HALO and SEQ:
        above = load_pixels(u, image, pixel - width, narrow, (pixel >= width) & (pixel - width < area), area, U)
        level = load_pixels(u, image, pixel, narrow, (pixel >= 0) & (pixel < area), area, U)
        below = load_pixels(u, image, pixel + width, narrow, (pixel + width >= 0) & (pixel + width < area), area, U)
        lane, column = tl.arange(0, PIXELS)[:, None].broadcast_to(PIXELS, NARROW), (pixel % width)[:, None]
        sums = zero_sums(u, PIXELS, NARROW)
        for side in tl.static_range(3):
            weights = br2b[0] + side * NARROW
            part = accumulate(zero_sums(u, PIXELS, NARROW), above, weights, narrow, 9 * NARROW, SEQ == 2)
            part = accumulate(part, level, weights + 3 * NARROW, narrow, 9 * NARROW, SEQ == 2)
            part = accumulate(part, below, weights + 6 * NARROW, narrow, 9 * NARROW, SEQ == 2)
            if side != 1:
                part = tl.where(
                    column != (width - 1) * (side // 2), tl.gather(part, (lane + side - 1) & (PIXELS - 1), 0), 0
                )
            sums += part
        inner = activate(affine(sums, br2b, narrow), dtype)
    elif HALO:
        left, middle, right = zero_sums(u, PIXELS, NARROW), zero_sums(u, PIXELS, NARROW), zero_sums(u, PIXELS, NARROW)
        for line in range(3):
            source = pixel + (line - 1) * width
            patch = load_pixels(u, image, source, narrow, (source >= 0) & (source < area), area, U)
            weights = br2b[0] + line * 3 * NARROW
            left = accumulate(left, patch, weights, narrow, 9 * NARROW)
            middle = accumulate(middle, patch, weights + NARROW, narrow, 9 * NARROW)
            right = accumulate(right, patch, weights + 2 * NARROW, narrow, 9 * NARROW)
        lane, column = tl.arange(0, PIXELS)[:, None].broadcast_to(PIXELS, NARROW), (pixel % width)[:, None]
        middle += tl.where(column > 0, tl.gather(left, (lane - 1) & (PIXELS - 1), 0), 0)
        middle += tl.where(column < width - 1, tl.gather(right, (lane + 1) & (PIXELS - 1), 0), 0)
        inner = activate(affine(middle, br2b, narrow), dtype)
    else:
        sums = zero_sums(u, PIXELS, NARROW)
        column = pixel % width
        for tap in range(9):
            source, beside = pixel + (tap // 3 - 1) * width + (tap % 3 - 1), column + (tap % 3 - 1)
            inside = (source >= 0) & (source < area) & (beside >= 0) & (beside < width)
            patch = load_pixels(tl.multiple_of(u + tap // 9, 8) if NEAR else u, image, source, narrow, inside, area, U)
            sums = accumulate(sums, patch, br2b[0] + tap * NARROW, narrow, 9 * NARROW)
        inner = activate(affine(sums, br2b, narrow), dtype)
    if br1 is not None:
        outer = load_pixels(x, image, pixel, narrow, own, area, X)

    next_sums = zero_sums(u, PIXELS, NARROW)
    for start in tl.range(0, wide, STEP, num_stages=STAGES):
        channel = start + tl.arange(0, STEP)
        products = zero_sums(u, PIXELS, STEP)
        if br1 is not None and dtype != tl.int8:  # br2c's bias includes br1's
            products = accumulate(products, outer, br1[0], channel, NARROW, FLIP)
        values = affine(accumulate(products, inner, br2c[0], channel, NARROW, FLIP), br2c, channel)
        if br1 is None:
            values += widen(load_pixels(x, image, pixel, channel, own, area, X)) * SKIP_SCALE
        elif dtype == tl.int8:
            values += (rounded(linear(outer, br1, channel, FLIP), -128) - ROUNDER) * SKIP_SCALE
        values = activate(values, dtype)
        store_pixels(y, values, image, pixel, channel, own, area, Y)
        if next_br2a is not None:
            next_sums = accumulate(next_sums, values, next_br2a[0] + start, narrow, wide)
    if next_br2a is not None:
        store_pixels(
            next_u,
            activate(affine(next_sums, next_br2a, narrow), dtype),
            image,
            pixel,
            narrow,
            own,
            area,
            (NARROW, True),
        )


class Maps(NamedTuple):
    """Feature maps. Those of the network are NCHW; those in the workspace are NHWC, where a 3x3 window is aligned."""

    buffer: Buffer
    channels_last: bool = False

    @property
    def form(self) -> tuple[Dim, bool]:
        return self.buffer.shape[3 if self.channels_last else 1], self.channels_last


class Block(NamedTuple):
    """The layers of one bottleneck block that a plugin computes."""

    br2c: Layer
    br1: Layer | None = None
    br2a: Layer | None = None
    br2b: Layer | None = None
    skip_scale: float = 1.0
    """In INT8, a step of the skip connection in steps of the block's result."""


class Tile(NamedTuple):
    pixels: int
    step: int
    warps: int
    stages: int
    wide_stages: int
    halo: int = 0


def tiles(run: Launcher, dtype: np.dtype, pixels: Dim, block: Block) -> list[tuple[Dim, Tile]]:
    if dtype == float32:
        return [(1, Tile(64, 32, 4, 2, 1))]
    return [(pixels <= 16384, Tile(32, 128, 4, 5, 2)), (pixels > 16384, Tile(64, 64, 4, 3, 2))]


TRANSPOSE = True
FLIP = False
REVERSE = True
FIRST = (64, 4)


def launch_blocks(run: Launcher, blocks: list[Block], x_buffer: Buffer, u_buffer: Buffer | None) -> None:
    """`u_buffer` is the input of the first block's br2b, or else of its br2c; None if that block has a br2a."""
    (batch, _, height, width), dtype = x_buffer.shape, x_buffer.dtype
    area, channels = height * width, blocks[0].br2c.outputs
    wide = -(-channels // WIDE) * WIDE
    index = int32 if is_static(area) and (area + 1024) * wide < 2**30 else int64

    def scratch(count: int) -> Maps:
        return Maps(run.workspace(dtype, batch, height, width, count), channels_last=True)

    def pack(layer: Layer | None, outputs: int, inputs: int = NARROW) -> tuple[Buffer, ...] | None:
        return layer.pack(run, dtype, outputs, inputs) if layer else None

    x, u = Maps(x_buffer), Maps(u_buffer or x_buffer)
    if blocks[0].br2b and (TRANSPOSE or blocks[0].br2a):
        source, u = u, scratch(NARROW)
        br2a = pack(blocks[0].br2a, NARROW)
        run(
            to_channels_last,
            batch * cdiv(area, FIRST[0]),
            source.buffer,
            u.buffer,
            br2a,
            area,
            source.form,
            FIRST[0],
            index,
            num_warps=FIRST[1],
        )
    for position, (block, following) in enumerate(zip(blocks, [*blocks[1:], None], strict=True)):
        y, next_u = (scratch(channels), scratch(NARROW)) if following else (Maps(run.outputs[0]), None)
        br2c = replace(block.br2c, bias=block.br2c.bias + block.br1.bias) if block.br1 and dtype != int8 else block.br2c
        layers = pack(block.br1, wide), pack(block.br2b, NARROW), pack(br2c, wide)
        next_br2a = pack(following and following.br2a, NARROW, wide)
        for condition, tile in tiles(run, dtype, batch * area, block):
            grid = batch * cdiv(area, tile.pixels - 2 * tile.halo)
            run(
                bottleneck, grid, x.buffer, u.buffer, y.buffer, next_u and next_u.buffer,
                *layers, next_br2a, area, width, block.skip_scale, x.form, u.form, y.form,
                PIXELS=tile.pixels, INDEX=index, STEP=tile.step, STAGES=tile.wide_stages, HALO=tile.halo,
                FLIP=FLIP and not following, BACKWARDS=REVERSE and position % 2 == 0,
                num_warps=tile.warps, num_stages=tile.stages, when=condition,
            )  # fmt: skip
        x, u = y, next_u or u
