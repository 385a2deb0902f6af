"""The kernels of ResNet's bottleneck blocks. A program takes a run of pixels of one image through several layers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, float32, int8, int32, int64, kernel, known_divisor, tl

from ._int8 import ROUNDER
from ._layers import Layer, Packed, accumulate, activate, affine, linear, rounded, zero_sums

NARROW = 64
"""The channels inside a block, to which fewer are padded."""
ROUNDER_BITS = np.float32(ROUNDER).view(np.int32)


@kernel
def locate(area: tl.tensor, PIXELS: tl.constexpr, INDEX: tl.constexpr, BACKWARDS: tl.constexpr) -> tl.tensor:
    """This program's image, and its pixels there."""
    runs = tl.cast((area + PIXELS - 1) // PIXELS, tl.int32)
    program = tl.num_programs(0) - 1 - tl.program_id(0) if BACKWARDS else tl.program_id(0)
    return (program // runs).to(tl.int64), (program % runs).to(INDEX) * PIXELS + tl.arange(0, PIXELS)


@kernel
def address(
    maps: tl.tensor, image: tl.tensor, pixel: tl.tensor, channel: tl.tensor, area: tl.tensor, FORM: tl.constexpr
) -> tl.tensor:
    """The pointers and mask of a tile [pixels, channels]. FORM is the channel count, and whether channels come last."""
    pixel, channel = pixel[:, None], channel.to(pixel.dtype)[None, :]
    offset = pixel * FORM[0] + channel if FORM[1] else pixel + channel * area
    return maps + image * area * FORM[0] + offset, (pixel < area) & (channel < FORM[0])


@kernel
def load_pixels(
    maps: tl.tensor, image: tl.tensor, pixel: tl.tensor, channel: tl.tensor, area: tl.tensor, FORM: tl.constexpr
) -> tl.tensor:
    pointers, mask = address(maps, image, pixel, channel, area, FORM)
    return tl.load(pointers, mask, 0)


@kernel
def store_narrow(u: tl.tensor, values: tl.tensor, image: tl.tensor, pixel: tl.tensor, area: tl.tensor) -> None:
    pointers, mask = address(u, image, pixel, tl.arange(0, NARROW), area, (NARROW, True))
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
    image, pixel = locate(area, PIXELS, INDEX, False)
    narrow = tl.arange(0, NARROW)
    values = load_pixels(x, image, pixel, narrow, area, X)
    if br2a is not None:
        values = activate(linear(values, br2a, narrow), values.dtype)
    store_narrow(u, values, image, pixel, area)


@kernel
def convolve_windows(
    u: tl.tensor, br2b: tl.tensor, image: tl.tensor, pixel: tl.tensor, area: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """The 3x3 layer with its Relu, from NHWC maps."""
    sums, column, narrow = zero_sums(u, pixel.shape[0], NARROW), pixel % width, tl.arange(0, NARROW)
    for tap in range(9):
        source, beside = pixel + (tap // 3 - 1) * width + (tap % 3 - 1), column + (tap % 3 - 1)
        pointers, mask = address(u, image, source, narrow, area, (NARROW, True))
        patch = tl.load(pointers, mask & ((source >= 0) & (beside >= 0) & (beside < width))[:, None], 0)
        sums = accumulate(sums, patch, br2b[0] + tap * NARROW, narrow, 9 * NARROW)
    return activate(affine(sums, br2b, narrow), u.dtype.element_ty)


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
    WIDE: tl.constexpr,
    X: tl.constexpr,
    U: tl.constexpr,
    Y: tl.constexpr,
    PIXELS: tl.constexpr,
    INDEX: tl.constexpr,
    STEP: tl.constexpr,
    STAGES: tl.constexpr,
    FLIP: tl.constexpr,
    BACKWARDS: tl.constexpr,
) -> None:
    """`y = relu(br1(x) + br2c(relu(br2b(u))))` and `next_u = relu(next_br2a(y))`. A layer that is None is left out.

    The cut between two launches lies before the 3x3 convolution, the only layer that needs other programs' pixels.
    """
    dtype: tl.constexpr = x.dtype.element_ty
    image, pixel = locate(area, PIXELS, INDEX, BACKWARDS)
    narrow = tl.arange(0, NARROW)
    is_fetched: tl.constexpr = br1 is None and WIDE == STEP
    if is_fetched:  # now, so that the 3x3 convolution hides the wait
        skip = load_pixels(x, image, pixel, tl.arange(0, STEP), area, X)
    if br2b is None:
        inner = load_pixels(u, image, pixel, narrow, area, U)
    else:
        inner = convolve_windows(u, br2b, image, pixel, area, width)
    if br1 is not None:
        outer = load_pixels(x, image, pixel, narrow, area, X)

    next_sums = zero_sums(u, PIXELS, NARROW)
    for start in tl.range(0, WIDE, STEP, num_stages=STAGES):
        channel = start + tl.arange(0, STEP)
        products = zero_sums(u, PIXELS, STEP)
        if br1 is not None and dtype != tl.int8:  # br2c's bias includes br1's
            products = accumulate(products, outer, br1[0], channel, NARROW, FLIP)
        values = affine(accumulate(products, inner, br2c[0], channel, NARROW, FLIP), br2c, channel)
        if br1 is None:
            values += widen(skip if is_fetched else load_pixels(x, image, pixel, channel, area, X)) * SKIP_SCALE
        elif dtype == tl.int8:
            values += (rounded(linear(outer, br1, channel, FLIP), -128) - ROUNDER) * SKIP_SCALE
        values = activate(values, dtype)
        pointers, mask = address(y, image, pixel, channel, area, Y)
        # Between two blocks the L2 cache is better spent on next_u, which is read nine times.
        tl.store(pointers, values, mask, eviction_policy="" if next_br2a is None else "evict_first")
        if next_br2a is not None:
            next_sums = accumulate(next_sums, values, next_br2a[0] + start, narrow, WIDE)
    if next_br2a is not None:
        store_narrow(next_u, activate(affine(next_sums, next_br2a, narrow), dtype), image, pixel, area)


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
    """The channels of `y` that are computed at a time."""
    warps: int
    stages: int
    wide_stages: int
    """The depth of the pipeline in the loop over those channels."""
    flip: bool = False


def tiles(run: Launcher, dtype: np.dtype, batch: Dim, area: Dim, block: Block, is_last: bool) -> list[tuple[Dim, Tile]]:
    """Each tile with the condition under which it is used. A few pixels are spread over more programs."""
    if dtype == float32:
        return [(1, Tile(64, 32, 4, 2, 1))]
    if dtype == int8:  # flipping pays where both x and y are NCHW
        many = Tile(64, 64, 4, 4, 3 if block.br2b else 2, flip=not block.br2a)
    elif block.br2b and not block.br2a and known_divisor(area) % 8:  # x is read one element at a time
        many = Tile(128, 32, 4, 2, 1)
    else:
        many = Tile(64, 64, 4, 3, 4 if is_last else 2) if block.br2b else Tile(128, 64, 4, 2, 2, flip=True)
    if run.shared_memory < 160 * 1024:
        return [(1, many)]
    few = Tile(32, 256, 4, 4, 1, flip=not block.br2b) if is_last else Tile(32, 128, 4, 5, 2)
    return [(batch * area <= 4096, few), (batch * area > 4096, many)]


def launch_blocks(run: Launcher, blocks: list[Block], x_buffer: Buffer, u_buffer: Buffer) -> None:
    """`u_buffer` is what the main branch of the first block starts from."""
    (batch, _, height, width), dtype = x_buffer.shape, x_buffer.dtype
    area, channels = height * width, blocks[0].br2c.outputs
    wide = -(-channels // 256) * 256
    index = int32 if isinstance(area, int) and (area + 1024) * wide < 2**30 else int64

    def scratch(count: int) -> Maps:
        return Maps(run.workspace(dtype, batch, height, width, count), channels_last=True)

    def pack(layer: Layer | None, outputs: int, inputs: int = NARROW) -> Packed | None:
        return layer.pack(run, dtype, outputs, inputs) if layer else None

    x, u = Maps(x_buffer), Maps(u_buffer)
    if blocks[0].br2b:
        source, u = u, scratch(NARROW)
        br2a = pack(blocks[0].br2a, NARROW)
        run(to_channels_last, batch * cdiv(area, 64), source.buffer, u.buffer, br2a, area, source.form, 64, index)
    for position, (block, following) in enumerate(zip(blocks, [*blocks[1:], None], strict=True)):
        y, next_u = (scratch(channels), scratch(NARROW)) if following else (Maps(run.outputs[0]), u)
        br2c = replace(block.br2c, bias=block.br2c.bias + block.br1.bias) if block.br1 and dtype != int8 else block.br2c
        next_br2a = pack(following.br2a if following else None, NARROW, wide)
        layers = pack(block.br1, wide), pack(block.br2b, NARROW), pack(br2c, wide), next_br2a
        for condition, tile in tiles(run, dtype, batch, area, block, following is None):
            run(
                bottleneck, batch * cdiv(area, tile.pixels), x.buffer, u.buffer, y.buffer, next_u.buffer, *layers,
                area, width, SKIP_SCALE=block.skip_scale, WIDE=wide, X=x.form, U=u.form, Y=y.form, INDEX=index,
                PIXELS=tile.pixels, STEP=tile.step, STAGES=tile.wide_stages, FLIP=tile.flip,
                BACKWARDS=position % 2 == 0,  # so that it starts with what the launch before it left in the L2 cache
                num_warps=tile.warps, num_stages=tile.stages, when=condition,
            )  # fmt: skip
        x, u = y, next_u
