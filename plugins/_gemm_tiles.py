"""Chooses how a matrix product is cut into tiles, from its sizes and with no GPU to time it on."""

from typing import NamedTuple

import numpy as np

from onnx2trtplug.sdk import Dim, Launcher, float32


class Tile(NamedTuple):
    rows: int
    columns: int
    step: int
    warps: int
    stages: int
    splits: int = 1
    """The shares into which K is cut, when the tiles alone are too few to fill the GPU."""
    persistent: bool = False


class Cost(NamedTuple):
    """Nanoseconds on an H100: for each element of K in a tile, for each tile, and for the launch."""

    depth: float
    tile: float
    launch: float


COSTS_16_BITS = {
    Tile(128, 256, 64, 8, 4, persistent=True): Cost(11.0, 1300, 4300),
    Tile(128, 128, 64, 4, 5, persistent=True): Cost(5.7, 600, 4500),
    Tile(128, 256, 64, 8, 4): Cost(11.4, 1700, 900),
    Tile(128, 128, 64, 4, 3): Cost(6.2, 700, 1700),
    Tile(128, 64, 64, 4, 3): Cost(4.3, 400, 1700),
    Tile(64, 128, 128, 4, 4): Cost(3.1, 1800, 1200),
    Tile(64, 64, 128, 4, 6): Cost(2.3, 1300, 1200),
    Tile(64, 32, 128, 4, 8): Cost(1.7, 1200, 1200),
    Tile(16, 32, 128, 4, 4): Cost(1.8, 300, 1900),
}
COSTS_32_BITS = {
    Tile(64, 64, 32, 4, 3): Cost(12.8, 400, 1500),
    Tile(64, 32, 64, 4, 3): Cost(7.8, 400, 1500),
    Tile(16, 32, 64, 4, 3): Cost(5.0, 300, 1500),
}
PROCESSORS = {80: 108, 90: 132, 100: 148, 103: 148}
"""The multiprocessors of the best-known GPU of an architecture; the others vary around 80."""
ROW_COUNTS = [16 << power for power in range(13)]
"""What a dynamic number of rows is planned for."""


def fitted(run: Launcher, tile: Tile, k: int, itemsize: int) -> Tile:
    """`tile` with a pipeline that is no longer than K, and fits the shared memory."""
    stage = (tile.rows + tile.columns) * tile.step * itemsize
    if 3 * stage > run.shared_memory or tile.step >= max(2 * k, 32):
        return fitted(run, tile._replace(step=tile.step // 2), k, itemsize)
    useful = tile.stages if tile.persistent else -(-k // tile.step) + 1
    return tile._replace(stages=min(tile.stages, useful, run.shared_memory // stage))


def estimates(run: Launcher, dtype: np.dtype, rows: np.ndarray, n: int, k: int) -> dict[Tile, np.ndarray]:
    """For each tile that the targets can run, its time for each number of `rows`."""
    processors = max(PROCESSORS.get(target, 80) for target in run.targets)
    times = {}
    for tile, cost in (COSTS_32_BITS if dtype == float32 else COSTS_16_BITS).items():
        if tile.persistent and run.targets != (90,):
            continue
        for splits in [1] + [count for count in (2, 4, 8, 16, 32) if k >= 128 * count and not tile.persistent]:
            waves = np.ceil(np.ceil(rows / tile.rows) * -(-n // tile.columns) * splits / processors)
            waves += dtype == float32  # these tiles reach their rate only with several on each multiprocessor
            adding = (1700 + splits * rows * (n / 250)) * (splits > 1)
            time = waves * (k / splits * cost.depth + cost.tile) + cost.launch + adding
            times[fitted(run, tile._replace(splits=splits), k, dtype.itemsize)] = time
    return times


def tiles(run: Launcher, dtype: np.dtype, rows: Dim, n: int, k: int) -> list[tuple[Dim, Tile]]:
    """Each tile with the condition under which it is used.

    Each is a compile, so with dynamic rows a tile serves on through their doublings for as long as it is near the best.
    """
    counts = [rows] if isinstance(rows, int) else ROW_COUNTS
    times = estimates(run, dtype, np.array(counts), n, k)
    best = np.min(list(times.values()), 0)
    near_best = best + np.minimum(0.08 * best, 3000)
    found, start = [], 0
    while start < len(counts):
        reach = {tile: start + int(np.cumprod(time[start:] <= near_best[start:]).sum()) for tile, time in times.items()}
        end = max(reach.values())
        _, tile = min((times[tile][start], tile) for tile in reach if reach[tile] == end)
        above, below = rows > counts[start - 1] if start else 1, rows <= counts[end - 1] if end < len(counts) else 1
        found.append((above * below, tile))
        start = end
    return found
