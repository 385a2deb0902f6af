"""Deformable convolution as a matrix product whose second operand is sampled on the fly."""

from dataclasses import dataclass
from typing import Any

from onnx2trtplug.sdk import kernel, tl

from ..common.division import divide
from ..common.tf32 import truncate_to_tf32
from ._sampling import blend, corners, fetch


@dataclass(frozen=True)
class Geometry:
    window: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    dilations: tuple[int, ...]
    taps: int
    channels: int
    outputs: int
    groups: int
    offset_groups: int
    segment: int
    """The length of the runs of channels that share both their group and their offset group."""


@dataclass(frozen=True)
class Tile:
    pixels: int
    outputs: int
    depth: int
    warps: int
    registers: int | None
    """A limit that lets several programs share a processor."""
    splits: int = 1
    """The programs that share the taps of one tile, when the tiles alone are too few to fill the GPU."""


@kernel
def to_channels_last(x: tl.tensor, y: tl.tensor, area: tl.tensor, CHANNELS: Any, TILE: Any) -> None:
    """Transpose [N, channels, area], so that a sample's channels can be read as whole vectors.

    CHANNELS holds the number of segments, their length in `x`, and the length to which zeros pad them in `y`.
    """
    blocks = tl.cast(tl.cdiv(area, TILE[1]), tl.int32)
    image = (tl.program_id(0) // blocks).to(tl.int64)
    pixel = (tl.program_id(0) % blocks * TILE[1] + tl.arange(0, TILE[1])[None, :]).to(tl.int64)
    channel = tl.program_id(1) * TILE[0] + tl.arange(0, TILE[0])[:, None]
    segment, within = channel // CHANNELS[2], channel % CHANNELS[2]
    inside = (pixel < area) & (channel < CHANNELS[0] * CHANNELS[2])
    x += ((image * CHANNELS[0] + segment) * CHANNELS[1] + within) * area + pixel
    y += (image * area + pixel) * (CHANNELS[0] * CHANNELS[2]) + channel
    tl.store(y, tl.load(x, inside & (within < CHANNELS[1]), 0.0), inside)


@kernel
def channels_of(step: tl.tensor, G: tl.constexpr, DEPTH: tl.constexpr) -> Any:
    """Return the channels, within their group, that a step of the reduction multiplies, and which of them exist.

    The steps go through all taps before the next channels, because the taps sample much the same pixels.
    """
    CHUNKS: tl.constexpr = (G.segment + DEPTH - 1) // DEPTH
    within = step // G.taps % CHUNKS * DEPTH + tl.arange(0, DEPTH)[None, :]
    return step // G.taps // CHUNKS * G.segment + within, within < G.segment if G.segment % DEPTH else True


@kernel
def load_offsets(inputs: Any, place: Any, step: tl.tensor, G: tl.constexpr, DEPTH: tl.constexpr) -> Any:
    """Return the offsets, and then the mask, of the tap that a step samples."""
    image, pixel, area, group = place
    channel = group * (G.channels // G.groups) + step // G.taps // ((G.segment + DEPTH - 1) // DEPTH) * G.segment
    tap = (image * G.offset_groups + channel // (G.channels // G.offset_groups)) * G.taps + step % G.taps
    loaded: Any = ()
    for axis in tl.static_range(len(G.window)):
        loaded += (tl.load(inputs[0] + (tap * len(G.window) + axis) * area + pixel, pixel < area, 0.0),)
    if len(inputs) > 1:
        loaded += (tl.load(inputs[1] + tap * area + pixel, pixel < area, 0.0),)
    return loaded


@kernel
def fetch_step(
    x: tl.tensor, loaded: Any, pixel: tl.tensor, step: tl.tensor, sizes: Any, G: tl.constexpr, DEPTH: tl.constexpr
) -> Any:
    """Load the pixels around the samples of a step, given what `load_offsets` returned for it."""
    CHANNELS: tl.constexpr = G.channels
    RANK: tl.constexpr = len(G.window)
    positions: Any = ()
    rest, tap = pixel.to(tl.uint32), step % G.taps
    for axis in tl.static_range(RANK - 1, -1, -1):
        if axis > 0:
            rest, coordinate = divide(rest, sizes[1][axis])
        else:
            coordinate = rest
        start = coordinate.to(tl.int32) * G.strides[axis] - G.pads[axis] + tap % G.window[axis] * G.dilations[axis]
        positions = (start.to(tl.float32) + loaded[axis].to(tl.float32),) + positions  # noqa: RUF005
        tap //= G.window[axis]
    weight = loaded[RANK].to(tl.float32) if len(loaded) > RANK else 1.0
    channel, is_channel = channels_of(step, G, DEPTH)
    return fetch(x + channel, CHANNELS, corners(positions, sizes[0], weight, True), is_channel)


@kernel
def high_and_low(values: tl.tensor) -> Any:
    """Split float32 values into the digits that TF32 holds, and the rest."""
    high = truncate_to_tf32(values)
    return high, values - high


@kernel
def convolve(
    x: tl.tensor, weights: tl.tensor, bias: tl.tensor, inputs: Any, y: tl.tensor, sizes: Any,
    G: tl.constexpr, TILE: tl.constexpr, CHANNELS_LAST: tl.constexpr,
) -> None:  # fmt: skip
    """`x` is [N, pixels, channels] and `weights` is [outputs, taps, channels of a group].

    `sizes` holds the input's sizes, divisors for the output's, the input's area and the output's area. `y` is
    [N, splits, outputs, area], or with CHANNELS_LAST [N, splits, area, outputs].
    """
    INPUTS: tl.constexpr = G.channels // G.groups
    OUTPUTS: tl.constexpr = G.outputs // G.groups
    DEPTH: tl.constexpr = TILE.depth
    STEPS: tl.constexpr = INPUTS // G.segment * ((G.segment + DEPTH - 1) // DEPTH) * G.taps
    OUTPUT_TILES: tl.constexpr = (OUTPUTS + TILE.outputs - 1) // TILE.outputs
    DTYPE: tl.constexpr = x.dtype.element_ty
    PIXELS: tl.constexpr = TILE.pixels
    CHANNELS: tl.constexpr = G.channels
    area = sizes[3]
    blocks = tl.cast(tl.cdiv(area, PIXELS), tl.int32)
    image, first_pixel = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * PIXELS
    pixel = first_pixel + tl.arange(0, PIXELS)[:, None]
    group = tl.program_id(1) // OUTPUT_TILES
    output = tl.program_id(1) % OUTPUT_TILES * TILE.outputs + tl.arange(0, TILE.outputs)[:, None]
    is_output, output = output < OUTPUTS, group * OUTPUTS + output
    x += image * sizes[2] * CHANNELS + group * INPUTS
    weights += output * (G.taps * INPUTS)

    first, end = tl.program_id(2) * STEPS // TILE.splits, (tl.program_id(2) + 1) * STEPS // TILE.splits
    place = (image, pixel, area, group)
    fetched = fetch_step(x, load_offsets(inputs, place, first, G, DEPTH), pixel, first, sizes, G, DEPTH)
    loaded = load_offsets(inputs, place, tl.minimum(first + 1, end - 1), G, DEPTH)
    sums = tl.zeros((output.shape[0], PIXELS), tl.float32)
    corrections = tl.zeros(sums.shape, tl.float32)
    for step in range(first, end):
        channel, is_channel = channels_of(step, G, DEPTH)
        factors = tl.load(weights + step % G.taps * INPUTS + channel, is_output & is_channel, 0.0)
        samples = blend(fetched, DTYPE if DTYPE.is_fp16() else tl.float32)
        # The pixels of the next step, and the offsets of the one after it, arrive while this one is multiplied.
        fetched = fetch_step(x, loaded, pixel, tl.minimum(step + 1, end - 1), sizes, G, DEPTH)
        loaded = load_offsets(inputs, place, tl.minimum(step + 2, end - 1), G, DEPTH)
        if DTYPE.is_fp32():
            # Triton's "tf32x3" does the same, but waits for the small products in every step.
            factors, low = high_and_low(factors)
            samples, rest = high_and_low(samples)
            sums = tl.dot(factors, tl.trans(samples), sums, input_precision="tf32")
            corrections = tl.dot(factors, tl.trans(rest), corrections, input_precision="tf32")
            corrections = tl.dot(low, tl.trans(samples), corrections, input_precision="tf32")
        else:
            sums = tl.dot(factors, tl.trans(samples.to(DTYPE)), sums)
    if DTYPE.is_fp32():
        sums += tl.where(tl.abs(sums) < float("inf"), corrections, 0.0)  # The low part of an infinity is NaN.
    if bias is not None:
        sums += tl.load(bias + output, is_output & (tl.program_id(2) == 0), 0.0).to(tl.float32)
    column = first_pixel + tl.arange(0, PIXELS)[None, :]
    part = image * TILE.splits + tl.program_id(2)
    if CHANNELS_LAST:
        y += (part * area + column) * G.outputs + output
    else:
        y += (part * G.outputs + output) * area + column
    tl.store(y, sums, is_output & (column < area))


@kernel
def add_splits(parts: tl.tensor, y: tl.tensor, size: tl.tensor, SPLITS: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """Add up `parts` [N, SPLITS, size]."""
    image, at = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for split in tl.static_range(SPLITS):
        total += tl.load(parts + (image * SPLITS + split) * size + at, at < size)
    tl.store(y + image * size + at, total, at < size)
