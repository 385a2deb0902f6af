"""CARAFE's reassembly of 16-bit channels-last maps as a matrix product on tensor cores.

A square of 8 x 8 outputs reads at most 8 x 8 pixels of `x`. It is therefore the product of weights [64, 64], which are
zero outside each output's window, and those pixels' channels. As in the other kernels, the sums are in float32.
"""

from typing import Any

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, kernel, tl

from ..common.coalescing import gather
from ..common.division import divide, divisor_of
from ..common.shapes import tile_length

SQUARE = 8


@kernel
def load_weights(
    masks: tl.tensor, square: Any, inside: tl.tensor, SIDE: tl.constexpr, SCALE: tl.constexpr
) -> tl.tensor:
    """Return the weights [outputs, pixels] of a square. `inside` says which of the pixels are in the map.

    Two neighbouring outputs have the same window, so their weights for a pixel are loaded as one word.
    """
    top, left, height, width = square
    pixel, first = tl.arange(0, SQUARE * SQUARE)[:, None], 2 * tl.arange(0, SQUARE * SQUARE // 2)[None, :]
    below, beside = first // SQUARE, first % SQUARE
    exists, words = (top + below < height) & (left + beside < width), (height * (width // 2)).to(tl.int64)
    down, right = pixel // SQUARE - below // SCALE, pixel % SQUARE - beside // SCALE
    counts = (down.to(tl.uint32) < SIDE) & (right.to(tl.uint32) < SIDE) & inside[:, None]
    places = masks.to(tl.pointer_type(tl.uint32)) + (top + below) * (width // 2) + (left + beside) // 2
    corners = places - (below // SCALE * SIDE + beside // SCALE) * words
    pairs = gather(corners + (pixel // SQUARE * SIDE + pixel % SQUARE) * words, counts & exists)
    halves = tl.join(pairs.to(tl.uint16), (pairs >> 16).to(tl.uint16))
    return halves.reshape(SQUARE * SQUARE, SQUARE * SQUARE).to(masks.dtype.element_ty, bitcast=True).T


@kernel
def reassemble_squares(
    tensors: Any, sizes: Any, divisors: Any, WINDOW: tl.constexpr, GROUPS: tl.constexpr, TILE: tl.constexpr
) -> None:
    """WINDOW holds the window's side and the scale. TILE holds the channels of a program, and those of one step."""
    x, masks, y = tensors
    channels, group_size, height, width = sizes[0], sizes[1], tl.cast(sizes[2], tl.int32), tl.cast(sizes[3], tl.int32)
    SIDE: tl.constexpr = WINDOW[0]
    SCALE: tl.constexpr = WINDOW[1]
    SHARE: tl.constexpr = TILE[0]
    STEP: tl.constexpr = TILE[1]
    rest, share = divide(tl.program_id(0).to(tl.uint32), divisors[0])
    rest, left = divide(rest, divisors[1])
    rest, top = divide(rest, divisors[2])
    image, group = (rest // GROUPS).to(tl.int64), (rest % GROUPS).to(tl.int32)
    top, left, first = top.to(tl.int32) * SQUARE, left.to(tl.int32) * SQUARE, share.to(tl.int32) * SHARE
    area, first_channel = (height * width).to(tl.int64) * (SCALE * SCALE), group * group_size + first
    # The count is a multiple of 8 already. Rounding it shows the compiler that it splits no vector.
    count = tl.minimum(tl.minimum(group_size - first, channels - first_channel), SHARE).to(tl.int32) // 8 * 8
    x += image * height * width * channels + first_channel
    y += image * area * channels + first_channel
    masks += rest.to(tl.int64) * (SIDE * SIDE) * area

    index = tl.arange(0, SQUARE * SQUARE)
    below, beside = index // SQUARE, index % SQUARE
    output = (top + below) * (width * SCALE) + left + beside
    exists = (top + below < height * SCALE) & (left + beside < width * SCALE)
    north, west = top // SCALE - SIDE // 2, left // SCALE - SIDE // 2
    inside = ((north + below).to(tl.uint32) < height) & ((west + beside).to(tl.uint32) < width)
    inside &= tl.maximum(below, beside) < SQUARE // SCALE + SIDE - 1
    pixels = x + ((north + below) * width + west + beside).to(tl.int64)[:, None] * channels
    outputs = y + output.to(tl.int64)[:, None] * channels

    weights = load_weights(masks, (top, left, height * SCALE, width * SCALE), inside, SIDE, SCALE)

    sums = tl.zeros((SQUARE * SQUARE,), tl.float32)
    for start in range(0, SHARE, STEP):
        channel = start + tl.arange(0, STEP)[None, :]
        total = tl.dot(weights, tl.load(pixels + channel, inside[:, None] & (channel < count), 0.0))
        sums += tl.sum(total, 1)
        tl.store(outputs + channel, total, exists[:, None] & (channel < count))

    # A weight of zero spreads an infinite pixel or a NaN over the square. That is rare, and is then done again by taps.
    for start in range(0, tl.where(tl.abs(tl.sum(sums)) < float("inf"), 0, count), 16):
        channel = start + tl.arange(0, 16)[None, :]
        total = tl.zeros((SQUARE * SQUARE, 16), tl.float32)
        for tap in tl.range(SIDE * SIDE, num_stages=1):
            row, column = north + below // SCALE + tap // SIDE, west + beside // SCALE + tap % SIDE
            wanted = exists & (row.to(tl.uint32) < height) & (column.to(tl.uint32) < width)
            weight = tl.load(masks + tap * area + output, wanted, 0.0).to(tl.float32)
            place = (row * width + column).to(tl.int64)[:, None] * channels + channel
            total += weight[:, None] * tl.load(x + place, wanted[:, None] & (channel < count), 0.0).to(tl.float32)
        tl.store(outputs + channel, total, exists[:, None] & (channel < count))


def suits_product(run: Launcher, x: Buffer, masks: Buffer, side: int, scale: int) -> bool:
    fits = scale in (2, 4, 8) and SQUARE // scale + side - 1 <= SQUARE
    return fits and x.dtype == masks.dtype and x.dtype.itemsize == 2 and min(run.targets) >= 80


def launch_product(
    run: Launcher, x: Buffer, masks: Buffer, window: tuple[int, int], groups: int, most: int, when: Dim
) -> None:
    """`window` holds the window's side and the scale. A program does at most `most` channels."""
    batch, channels, height, width = x.shape
    (y,), group_size = run.outputs, cdiv(channels, groups)
    step, scale = max(tile_length(group_size, 64), 16), window[1]
    share = min(cdiv(group_size, step) * step, most) if isinstance(group_size, int) else most
    counts = cdiv(group_size, share), cdiv(width * scale, SQUARE), cdiv(height * scale, SQUARE)
    sizes, divisors = (channels, group_size, height, width), [divisor_of(each) for each in counts]
    arguments = (x, masks, y), sizes, divisors, window, groups, (share, step)
    run(
        reassemble_squares,
        batch * groups * counts[0] * counts[1] * counts[2],
        *arguments,
        when=when,
        num_stages=4 if share > step else 1,
    )
