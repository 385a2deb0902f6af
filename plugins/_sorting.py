"""Sorts rows of any length: tiles by a network, then ever longer runs by merging.

A key and its position are packed into one unsigned word, key first, so ordering the words is a stable sort. Zeros of
either sign share a key, and so the sign has the word's last bit to itself.
"""

from typing import NamedTuple

import numpy as np

from onnx2trtplug.sdk import Buffer, Dim, Launcher, Size, cdiv, kernel, minimum, product, tl

from ._network import fill, merge_tile, new_tile, read, sort_runs

LONGEST = 1 << 31
LITTLE = 1 << 18


@kernel
def _encode(x: tl.tensor, DESCENDING: tl.constexpr) -> tl.tensor:
    """An unsigned key that rises with `x` and is greatest for NaN, and the sign bit."""
    BITS: tl.constexpr = x.dtype.primitive_bitwidth
    HALF: tl.constexpr = 1 << (BITS - 1)
    bits = x.to(tl.uint16 if BITS == 16 else tl.uint32, bitcast=True).to(tl.uint32)
    sign = bits >> (BITS - 1)
    if x.dtype.is_floating():
        INFINITY: tl.constexpr = HALF - (1 << x.dtype.fp_mantissa_width)
        magnitude = bits & (HALF - 1)
        key = tl.where(magnitude > INFINITY, 2 * HALF - 1, tl.where(sign == 1, HALF - magnitude, HALF + magnitude))
    else:
        key = bits ^ HALF
    return key ^ (2 * HALF - 1) * DESCENDING, sign


@kernel
def _decode(words: tl.tensor, TYPE: tl.constexpr, DESCENDING: tl.constexpr) -> tl.tensor:
    BITS: tl.constexpr = TYPE.primitive_bitwidth
    HALF: tl.constexpr = 1 << (BITS - 1)
    SHIFT: tl.constexpr = 0 if words.dtype.primitive_bitwidth == BITS else words.dtype.primitive_bitwidth // 2
    key = (words >> SHIFT).to(tl.uint32) ^ (2 * HALF - 1) * DESCENDING
    if TYPE.is_floating():
        sign = (words & 1).to(tl.uint32) if SHIFT else (key < HALF).to(tl.uint32)
        bits = tl.where(key < HALF, HALF - key, key - HALF) | (sign << (BITS - 1))
    else:
        bits = key ^ HALF
    return bits.to(tl.uint16 if BITS == 16 else tl.uint32).to(TYPE, bitcast=True)


@kernel
def _locate(
    position: tl.tensor, first_row: tl.tensor, start: tl.tensor, run: tl.tensor, rows: tl.tensor, end: tl.tensor,
    length: tl.tensor, inner: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """The offsets of a tile's positions in a tensor [outer, length, inner], and which lie before the column `end`."""
    row, column = (position.to(tl.uint32) // run).to(tl.int32), (position.to(tl.uint32) % run).to(tl.int32)
    inside = (row < _narrow(rows - first_row)) & (column < _narrow(end - start))
    if not isinstance(inner, tl.tensor) and inner == 1:  # a tile with several rows has short ones
        offsets = first_row * length + start + (row * _narrow(length) + column)
    else:
        offsets = ((first_row + row) // inner * length + start + column) * inner + (first_row + row) % inner
    return offsets, inside


@kernel
def _narrow(count: tl.tensor) -> tl.tensor:
    return tl.cast(min(count, 1 << 16), tl.int32)


@kernel
def _write(
    tile: tl.tensor, values: tl.tensor, indices: tl.tensor, first_row: tl.tensor, start: tl.tensor, run: tl.tensor,
    sizes: tuple, DESCENDING: tl.constexpr, FORM: tl.constexpr,
) -> None:  # fmt: skip
    """Unpack a tile into the values and the indices. Each reads the words anew, in the order that suits its stores."""
    STEP: tl.constexpr = 8 << (FORM[1] - FORM[2])
    for at in range(0, 1 << FORM[1], STEP):
        position = tl.multiple_of(at, STEP) + tl.arange(0, STEP)
        offsets, inside = _locate(position, first_row, start, run, sizes[0], sizes[3], sizes[3], sizes[2])
        if values is not None:
            decoded = _decode(read(tile, at, STEP, FORM), values.dtype.element_ty, DESCENDING)
            tl.store(values + offsets, decoded, inside)
        if indices is not None:
            tags = read(tile, at, STEP, FORM).to(tl.uint16 if FORM[0] == 32 else tl.uint32)
            tl.store(indices + offsets, tags >> 1, inside)


@kernel
def sort_tiles(
    x: tl.tensor, limits: tuple, values: tl.tensor, indices: tl.tensor, runs: tl.tensor, sizes: tuple,
    levels: tl.tensor, DESCENDING: tl.constexpr, FORM: tl.constexpr,
) -> None:  # fmt: skip
    """`sizes` is (rows, length, inner, kept). A tile holds whole rows, or else a part of one, which goes to `runs`."""
    TILE: tl.constexpr = 1 << FORM[1]
    WORD: tl.constexpr = tl.uint64 if FORM[0] == 64 else tl.uint32
    tile = new_tile(FORM)
    tiles = (sizes[1] + TILE - 1) // TILE
    first_row = tl.program_id(0).to(tl.int64) // tiles * (TILE >> levels)
    start = tl.program_id(0).to(tl.int64) % tiles * TILE
    run = tl.cast(1, tl.uint32) << tl.cast(levels, tl.uint32)

    position = tl.arange(0, TILE)
    offsets, inside = _locate(position, first_row, start, run, sizes[0], sizes[1], sizes[1], sizes[2])
    key, sign = _encode(tl.load(x + offsets, inside), DESCENDING)
    column = position.to(tl.uint32) % run
    if limits is not None:
        row = first_row + position.to(tl.uint32) // run
        inside &= start + column < tl.load(limits[0] + row // limits[1], row < sizes[0], other=0)
    if FORM[0] > x.dtype.element_ty.primitive_bitwidth:
        key = (key.to(WORD) << (FORM[0] // 2)) | (column * 2 + sign)
    fill(tile, tl.where(inside, key, (1 << FORM[0]) - 1), FORM)
    sort_runs(tile, tl.cast(levels, tl.int32), FORM)

    if sizes[1] <= TILE:
        _write(tile, values, indices, first_row, start, run, sizes, DESCENDING, FORM)
    else:
        STEP: tl.constexpr = 8 << (FORM[1] - FORM[2])
        BITS: tl.constexpr = runs.dtype.element_ty.primitive_bitwidth
        count = _narrow(min(sizes[1] - start, sizes[3]))
        for at in range(0, min(count, TILE), STEP):
            words = read(tile, at, STEP, FORM).to(runs.dtype.element_ty)
            if FORM[0] < BITS:
                words = (words >> 16 << 32) | (words & 0xFFFF)
            if x.dtype.element_ty.primitive_bitwidth < BITS:
                words += (2 * start).to(words.dtype)
            lanes = tl.multiple_of(at, STEP) + tl.arange(0, STEP)
            tl.store(runs + first_row * sizes[1] + start + lanes, words, lanes < count)


@kernel
def _split(runs: tuple, counts: tuple, taken: tl.tensor, level: tl.tensor) -> tl.tensor:
    """How many of the `taken` least words of two sorted runs are in the first. Each turn finds four bits of that."""
    found, high = tl.maximum(taken - counts[1], 0).to(tl.uint32), tl.minimum(taken, counts[0]).to(tl.uint32)
    last = (taken - 1).to(tl.uint32)[:, None]
    for turn in range((level + 3) // 4):
        shift = (((level - 1) // 4 - turn) * 4).to(tl.uint32)
        steps = tl.arange(1, 17).to(tl.uint32)[None, :]
        valid = steps <= ((high - found) >> shift)[:, None]
        probe = found[:, None] + (steps << shift) - 1
        before = tl.load(runs[0] + probe, valid, other=1) <= tl.load(runs[1] + (last - probe), valid, other=0)
        found += tl.sum(before.to(tl.uint32), 1) << shift
    return found


@kernel
def merge_runs(
    source: tl.tensor, target: tl.tensor, values: tl.tensor, indices: tl.tensor, sizes: tuple, level: tl.tensor,
    DESCENDING: tl.constexpr, FORM: tl.constexpr,
) -> None:  # fmt: skip
    """Make one tile of the merge of two runs of 2**level words. Only the first `kept` words of a run matter."""
    TILE: tl.constexpr = 1 << FORM[1]
    tile = new_tile(FORM)
    width = tl.cast(1, tl.int64) << level
    tiles = tl.cdiv(min(2 * width, sizes[3]), TILE).to(tl.int32)
    pairs = (((sizes[1] - 1) >> (level + 1)) + 1).to(tl.int32)
    row = (tl.program_id(0) // tiles // pairs).to(tl.int64)
    first = tl.program_id(0) // tiles % pairs * 2 * width
    start = (tl.program_id(0) % tiles).to(tl.int64) * TILE
    most = min(width, sizes[3])
    counts = (min(sizes[1] - first, most), min(max(sizes[1] - first - width, 0), most))
    count = min(min(counts[0] + counts[1], sizes[3]) - start, TILE).to(tl.int32)
    if count > 0:
        left = source + row * sizes[1] + first
        ends = _split((left, left + width), counts, start + tl.arange(0, 2) * count, level.to(tl.int32))
        skipped = tl.min(ends)
        from_left = (tl.max(ends) - skipped).to(tl.int32)
        # The left words rise, the padding is greatest, and the right words are read backwards.
        position = tl.arange(0, TILE)
        right = left + (width + start - skipped + (TILE - 1))
        words = tl.load(right - position, position >= TILE - count + from_left, other=(1 << FORM[0]) - 1)
        fill(tile, tl.load(left + skipped + position, position < from_left, other=words), FORM)
        merge_tile(tile, FORM)
        if pairs == 1:
            _write(tile, values, indices, row, start, TILE, sizes, DESCENDING, FORM)
        else:
            tl.store(target + row * sizes[1] + first + start + position, read(tile, 0, TILE, FORM), position < count)


def launch_sort(
    run: Launcher,
    x: Buffer,
    axis: int,
    values: Buffer | None,
    indices: Buffer | None,
    kept: Dim,
    descending: bool,
    limits: tuple[Buffer, Dim] | None = None,
) -> None:
    """Store the first `kept` sorted values along `axis`, and their indices. Without indices, -0 comes back as 0.

    `limits` is (lengths, group): row r ends at the column `lengths[r // group]`, and what is stored past that is junk.
    """
    length, inner = x.shape[axis], product(x.shape[axis + 1 :])
    rows = product(x.shape[:axis]) * inner
    sizes = (rows, length, inner, kept)
    bits = 64 if x.dtype.itemsize == 4 and indices else 32
    # Sixteen bits hold the sign and the position in a row of up to 2**15.
    wide = 64 if x.dtype.itemsize == 2 and (isinstance(length, Size) or length > 1 << 15) else bits
    tilings = _tilings(bits, rows, length)
    # Merges go back and forth between two buffers. A row of up to two tiles needs only the first.
    needs = [sum(each.when & (length > 1 << (each.tile_bits + turn)) for each in tilings) for turn in (0, 1)]
    runs = [run.workspace(np.dtype(f"uint{wide}"), rows * length * minimum(need, 1)) for need in needs]

    for tile_bits, window, merge_bits, merge_window, when in tilings:
        doubled = [length > 1 << level for level in range(window, tile_bits)]
        tile_rows = (1 << (tile_bits - window)) - sum(flag * (1 << at) for at, flag in enumerate(reversed(doubled)))
        run(
            sort_tiles,
            cdiv(rows, tile_rows) * cdiv(length, 1 << tile_bits) * minimum(kept, 1),
            *(x, limits, values, indices, runs[0], sizes, window + sum(doubled)),
            *(int(descending), (bits, tile_bits, window)),
            when=when,
            num_warps=1 << (tile_bits - window - 5),
        )
        for turn, level in enumerate(range(tile_bits, 31)):
            run(
                merge_runs,
                rows * cdiv(length, 2 << level) * cdiv(minimum(2 << level, kept), 1 << merge_bits),
                *(runs[turn % 2], runs[1 - turn % 2], values, indices, sizes, run.variable(level)),
                *(int(descending), (wide, merge_bits, merge_window)),
                when=when & (length > 1 << level),
                num_warps=1 << (merge_bits - merge_window - 5),
            )


class Tiling(NamedTuple):
    """The bits of a position and of a window, for sorting tiles and for merging, and the sizes that they serve."""

    tile_bits: int
    window: int
    merge_bits: int
    merge_window: int
    when: Dim


def _tilings(bits: int, rows: Dim, length: Dim) -> list[Tiling]:
    """Large tiles and windows do the least work, but small ones spread a little work over the whole GPU."""
    levels = 31 if isinstance(length, Size) else max((length - 1).bit_length(), 3)
    if levels <= 10:
        return [Tiling(10, min(levels, 4), 9, 3, 1)]
    largest = 13 if bits == 32 else 12  # 32 KB
    return [
        Tiling(10, 3, 9, 3, rows * length <= LITTLE),
        Tiling(min(levels, largest), 5, 10, 5, rows * length > LITTLE),
    ]
