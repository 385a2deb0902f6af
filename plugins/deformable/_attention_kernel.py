"""Multi-scale deformable attention in one kernel."""

from typing import Any

from onnx2trtplug.sdk import kernel, tl

from ..common.division import divide
from ..common.pairs import load_pair
from ._sampling import blend, corners, fetch


@kernel
def level_from_tables(tables: Any, level: tl.constexpr, keys: tl.tensor) -> Any:
    """Read a level's height, width and first key from tensors. One that does not lie within the keys is empty."""
    height, width = tl.load(tables[0] + 2 * level).to(tl.int64), tl.load(tables[0] + 2 * level + 1).to(tl.int64)
    start = tl.load(tables[1] + level).to(tl.int64)
    fits = (min(height, width, start) >= 0) & (max(height, width, start) <= keys) & (start + height * width <= keys)
    return tl.where(fits, height, 0), tl.where(fits, width, 0), start


@kernel
def row_in_turn(turn: tl.tensor, sizes: Any) -> Any:
    """Return the image and the row. All queries go through a few heads at a time, whose values then stay cached."""
    HEADS: tl.constexpr = sizes[3]
    TOGETHER: tl.constexpr = sizes[5]
    outer, inner = divide(tl.minimum(turn, tl.cast(sizes[0] - 1, tl.int32)).to(tl.uint32), sizes[1])
    image, head = outer // (HEADS // TOGETHER), outer % (HEADS // TOGETHER) * TOGETHER + inner % TOGETHER
    return image, (image * tl.cast(sizes[1][0] // TOGETHER, tl.uint32) + inner // TOGETHER) * HEADS + head


@kernel
def attend(
    tensors: Any, levels: Any, tables: Any, sizes: Any, POINTS: Any, CENTRED: tl.constexpr,
    TILE: Any, BLEND: tl.constexpr,
) -> None:  # fmt: skip
    """A row is one head of one query, and reads that head's channels as whole vectors.

    `sizes` holds the rows, a divisor for the rows of the heads that go together, the keys, the heads, the channels, and
    the number of heads that go together.

    POINTS says where each level's points begin. TILE is the rows, the lanes that share a row, and the channels.
    """
    value, locations, weights, y = tensors
    rows, keys = sizes[0], sizes[2]
    SHARES: tl.constexpr = TILE[1]
    lane = tl.arange(0, TILE[0] * SHARES)[:, None]
    # The lanes of two heads alternate. Their pixels lie in different banks of the cache, which serves both at once.
    share = lane // 2 % SHARES
    image, row = row_in_turn(tl.program_id(0) * TILE[0] + lane // (2 * SHARES) * 2 + lane % 2, sizes)
    channel = tl.program_id(1) * TILE[2] + tl.arange(0, TILE[2])[None, :]
    is_channel = channel < sizes[4] if sizes[4] % TILE[2] else True
    value += (image.to(tl.int64) * keys * sizes[3] + row % sizes[3]) * sizes[4] + channel
    first_point = row.to(tl.int64) * POINTS[len(POINTS) - 1] + share

    total = tl.zeros((TILE[0] * SHARES, TILE[2]), tl.float32)
    for level in tl.static_range(len(POINTS) - 1):
        if len(tables) > 0:
            height, width, start = level_from_tables(tables, level, keys)
        else:
            height, width, start = levels[level]
        pixels = value + tl.cast(start, tl.int64) * (sizes[3] * sizes[4])
        for point in tl.static_range(POINTS[level], POINTS[level + 1], SHARES):
            exists = share < min(POINTS[level + 1] - point, SHARES)
            across, down = load_pair(locations, first_point + point, exists)
            if CENTRED:
                across, down = across * 0.5 + 0.5, down * 0.5 + 0.5
            position = (down * height.to(tl.float32) - 0.5, across * width.to(tl.float32) - 0.5)
            weight = tl.load(weights + first_point + point, exists, 0.0).to(tl.float32)
            around = corners(position, (height, width), weight, exists)
            total += blend(fetch(pixels, sizes[3] * sizes[4], around, is_channel), BLEND).to(tl.float32)
    total = tl.reshape(tl.sum(tl.reshape(total, TILE[0] // 2, SHARES, 2, TILE[2]), 1), TILE[0], TILE[2])
    turn = tl.program_id(0) * TILE[0] + tl.arange(0, TILE[0])[:, None]
    tl.store(y + row_in_turn(turn, sizes)[1].to(tl.int64) * sizes[4] + channel, total, (turn < rows) & is_channel)
