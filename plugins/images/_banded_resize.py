"""Resizes the last two axes in one kernel on tensor cores, as the product `down @ x @ across.T` of banded matrices.

A program computes one tile of the output, in one or several planes. The tile has as many rows as LINES rows of the
input suffice for. The program walks along those from left to right, STEP columns at a time, and filters each block
downwards and then across.
"""

from functools import reduce
from typing import Any

from onnx2trtplug.sdk import (
    Buffer,
    Dim,
    Launcher,
    cdiv,
    is_static,
    kernel,
    known_divisor,
    maximum,
    minimum,
    product,
    tl,
)

from ..common.coalescing import prefetch
from ..common.shapes import fills_vectors
from ._bands import Band, band_tables
from ._resampling import Filter

ROWS, COLUMNS = 64, 64
"""The largest tile of the output."""
LINES, STEP = 128, 64
"""The block of the input that is read at a time."""
MOST_SHORT_STEPS = 5
"""A program with no more steps than this would spend much of its time starting, so it takes several planes."""
MOST_TAPS = (96, 1024)
"""With more taps downwards, neighbouring tiles would read mostly the same lines."""


@kernel
def weigh(values: tl.tensor, weights: tl.tensor) -> tl.tensor:
    return tl.where(weights != 0, values.to(tl.float32) * weights.to(tl.float32), 0.0)


@kernel
def filter_without_zeros(x: tl.tensor, width: tl.tensor, used: Any, down: Any, across: Any) -> tl.tensor:
    """Compute a tile slowly, leaving out the weights that are 0. `down` and `across` are pointers with their masks."""
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for at in range(used[1]):
        filtered = tl.zeros((ROWS,), tl.float32)
        for first in range(0, used[0], 16):
            line = first + tl.arange(0, 16)[None, :]
            values = tl.load(x + at + line * width, line < used[0], 0.0)
            filtered += tl.sum(weigh(values, tl.load(down[0][:, None] + line, down[1][:, None], 0.0)), 1)
        sums += weigh(filtered[:, None], tl.load(across[0] + at, across[1], 0.0)[None, :])
    return sums


@kernel
def add_step(sums: tl.tensor, x: tl.tensor, width: tl.tensor, used: Any, weights: Any, step: tl.tensor) -> Any:
    """Add one block of the input to a tile. `weights` holds `down`, and the pointers and the mask of `across`."""
    line, lane = tl.arange(0, LINES)[:, None], step * STEP + tl.arange(0, STEP)[None, :]
    # The even part of a line's number is the same in all threads, which spares registers and comparisons.
    even, odd = line & -2, line & 1
    pointers = x + lane + odd.to(tl.int64) * width + even.to(tl.int64) * width
    pixels = tl.load(pointers, even < tl.where(lane < used[1], used[0] - odd, 0), 0.0)
    across = tl.load(weights[1][:, None] + lane, weights[2][:, None], 0.0)
    return tl.dot(tl.dot(weights[0], pixels).to(pixels.dtype), tl.trans(across), sums)


@kernel
def resize_planes(
    x: tl.tensor, y: tl.tensor, tables: Any, sizes: Any, tile: Any, share: Any, PREFETCH: tl.constexpr
) -> None:
    """`sizes` holds the planes, and the height and width of the input and then of the output.

    `tile` holds a tile's rows, the lines and the columns of the input that it depends on, and the span of `across`.
    `share` is the number of planes that a program takes, or None for one.
    """
    planes, height, width, new_height, new_width = sizes
    rows, tiles_across = tl.cast(tile[0], tl.int32), tl.cast(tl.cdiv(new_width, COLUMNS), tl.int32)
    tiles_down = tl.cdiv(tl.cast(new_height, tl.int32), rows)
    tile_row, tile_column = tl.program_id(0) // tiles_across % tiles_down, tl.program_id(0) % tiles_across
    first_plane, count = (tl.program_id(0) // tiles_across // tiles_down).to(tl.int64), 1
    if share is not None:
        first_plane *= share
        count = tl.minimum(planes - first_plane, share).to(tl.int32)
    top, left = tl.load(tables[0][0] + tile_row), tl.multiple_of(tl.load(tables[1][0] + tile_column), 8)
    used = tl.minimum(height - top, tile[1]).to(tl.int32), tl.minimum(width - left, tile[2]).to(tl.int32)

    row, column = tile_row * rows + tl.arange(0, ROWS), tile_column * COLUMNS + tl.arange(0, COLUMNS)
    down = tables[0][1] + row.to(tl.int64) * LINES, (tl.arange(0, ROWS) < rows) & (row < new_height)
    across = tables[1][1] + column.to(tl.int64) * tile[3], column < new_width
    x += (first_plane * height + top) * width + left
    y += (first_plane * new_height + row[:, None]) * new_width + column[None, :]
    is_output = down[1][:, None] & across[1][None, :]

    weights = tl.load(down[0][:, None] + tl.arange(0, LINES)[None, :], down[1][:, None], 0.0), across[0], across[1]
    sums, steps = tl.zeros((ROWS, COLUMNS), tl.float32), tl.cdiv(used[1], STEP)
    if share is None:
        lines = x + tl.minimum(tl.arange(0, LINES), used[0] - 1).to(tl.int64) * width
        if PREFETCH:
            prefetch(lines + tl.minimum(STEP, used[1] - 1))
        for step in range(steps):
            if PREFETCH:
                prefetch(lines + tl.minimum((step + 2) * STEP, used[1] - 1))
            sums = add_step(sums, x, width, used, weights, step)
        tl.store(y, sums, is_output)
        checks = tl.sum(sums, 1)
    else:
        # With one loop over planes and steps, the next plane is loaded while this one is finished.
        plane, step, checks = tl.zeros((), tl.int64), 0, tl.zeros((ROWS,), tl.float32)
        for _ in range(count * steps):
            sums = add_step(tl.where(step == 0, 0.0, sums), x + plane * height * width, width, used, weights, step)
            is_last = step == steps - 1
            if is_last:
                tl.store(y + plane * new_height * new_width, sums, is_output)
                checks += tl.sum(sums, 1)
            plane, step = tl.where(is_last, plane + 1, plane), tl.where(is_last, 0, step + 1)

    # An infinity or a NaN spoils a whole tile, through the weights that are 0. Such tiles are computed again.
    if tl.sum(checks) * 0 != 0:
        tl.debug_barrier()
        for again in range(count):
            exact = filter_without_zeros(x + tl.cast(again, tl.int64) * height * width, width, used, down, across)
            tl.store(y + tl.cast(again, tl.int64) * new_height * new_width, exact, is_output)


def launch_banded(run: Launcher, x: Buffer, kind: Filter, scales: list[Any]) -> Dim:
    """Launch the kernel for the sizes that it suits, and return whether those of the call do."""
    (y,), (height, width) = run.outputs, x.shape[-2:]
    planes, (new_height, new_width), taps = product(x.shape[:-2]), y.shape[-2:], [kind.taps(each) for each in scales]
    suits = ((taps[0] <= MOST_TAPS[0]) & (taps[1] <= MOST_TAPS[1]) & (width < 2**22) & (y.size > 0)) * 1
    if suits == 0:
        return 0
    spacings = kind.spacing(height, new_height, scales[0]), kind.spacing(width, new_width, scales[1])
    most_rows = minimum(maximum(LINES - 1 - taps[0], 0) * spacings[0][1] // spacings[0][0] + 1, ROWS)
    rows = maximum(cdiv(new_height, maximum(cdiv(new_height, most_rows), 1)), 1)
    # A tile begins up to 7 columns before its first input, at a multiple of 8.
    lanes = cdiv(minimum(_reach(minimum(new_width, COLUMNS), spacings[1], taps[1]) + 7, width), 8) * 8
    steps, tiles = cdiv(lanes, STEP), cdiv(new_height, rows) * cdiv(new_width, COLUMNS)
    most_weights = (COLUMNS + 4) * width + (COLUMNS + STEP + 24) * new_width
    bands = [
        Band(height, new_height, taps[0], scales[0], rows, LINES, 1, new_height * LINES),
        Band(width, new_width, taps[1], scales[1], COLUMNS, steps * STEP, 8, most_weights),
    ]
    tables = band_tables(run, bands, kind, x.dtype, suits)
    tile = (rows, _reach(rows, spacings[0], taps[0]), lanes, steps * STEP)
    share = _planes_per_program(planes, tiles, steps, 2 * run.processors)

    for old, new, when in _forms(width, new_width):
        is_aligned, arguments = fills_vectors(old, 2), (x, y, tables, (planes, height, old, new_height, new), tile)
        # Asynchronous copies are slow unless they move 16 bytes each, and Triton uses them from 4 bytes on.
        options = {"num_stages": 3 if is_aligned or known_divisor(old) % 2 else 1, "max_registers": 168}
        is_short = (steps <= MOST_SHORT_STEPS) * 1 if is_aligned else 0
        # With rows of unknown alignment, there are too few registers to have a whole step's loads under way.
        prefetches = not is_aligned and not is_static(old)
        with run.only_when(suits * when):
            run(resize_planes, tiles * cdiv(planes, share), *arguments, share, False, when=is_short, **options)
            run(resize_planes, tiles * planes, *arguments, None, prefetches, when=1 - is_short, **options)
    return suits


def _reach(outputs: Dim, spacing: tuple[Any, Any], taps: Dim) -> Dim:
    """Return how many inputs neighbouring outputs depend on, with one to spare for the rounding of their positions."""
    return cdiv((outputs - 1) * spacing[0], spacing[1]) + taps + 1


def _forms(width: Dim, new_width: Dim) -> list[tuple[Dim, Dim, Dim]]:
    """Return the widths for each compile, and when it is used. Only rows known to be aligned move as vectors."""
    if is_static(width):
        return [(width, new_width, 1)]
    whole: list[Any] = [size if is_static(size) else size // 8 * 8 for size in (width, new_width)]
    is_whole = ((whole[0] >= width) & (whole[1] >= new_width)) * 1
    return [(whole[0], whole[1], is_whole), (width, new_width, 1 - is_whole)]


def _planes_per_program(planes: Dim, tiles: Dim, steps: Dim, slots: Dim) -> Dim:
    """Return the number that ends soonest, if `slots` programs run at once and each takes two steps to start."""
    costs = {count: cdiv(tiles * cdiv(planes, count), slots) * (count * steps + 2) for count in (1, 2, 3, 4, 6, 8)}
    return maximum(reduce(minimum, (16 * cost + count for count, cost in costs.items())) % 16, 1)
