"""Lists the positions of the nonzero elements of a tensor, in order.

The first kernel packs the elements into words of 32 flags and counts them. The second adds up the counts of the
programs before it, which tells it where its own positions go, and reads only the words. A tensor of one tile
takes a single kernel.
"""

from typing import Any

from onnx2trtplug.sdk import Buffer, Launcher, Shape, cdiv, int32, kernel, maximum, tl
from onnx2trtplug.sdk.shared_memory import shared_array, shared_load, shared_store

from ..common.division import divide, divisor_of

WORDS = 256
TILE = 32 * WORDS
PART = 512
LIST_BYTES = 2 * TILE + 16
"""The shared memory for 16-bit offsets of all the elements of a tile, and for one more entry that is never used."""
MOST_PROGRAMS = 1024
"""Every program reads all the counts, so beyond this number each takes several tiles."""


@kernel
def count_bits(words: tl.tensor) -> tl.tensor:
    """Return how many bits are set in each uint32. The compiler turns this into one instruction."""
    words = words - ((words >> 1) & 0x55555555)
    words = (words & 0x33333333) + ((words >> 2) & 0x33333333)
    return ((((words + (words >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@kernel
def _flags(values: tl.tensor, bit: tl.tensor) -> tl.tensor:
    """Return a word with the given bit set for each value that is not zero. NaN is not zero."""
    if values.dtype.is_floating():
        values = ~(values.to(tl.float32) == 0)
    return tl.where(values != 0, tl.cast(1, tl.uint32) << bit.to(tl.uint32), 0)


@kernel
def _flags_of_bytes(four: tl.tensor) -> tl.tensor:
    """Return four bits that tell which bytes of a uint32 are not zero."""
    highest = (((four & 0x7F7F7F7F) + 0x7F7F7F7F) | four) & 0x80808080
    return (highest * 0x00204081) >> 28  # The product brings the highest bits of the bytes together.


@kernel
def _pack_tile(x: tl.tensor, length: tl.tensor, tile: tl.tensor) -> tl.tensor:
    """Return the flags of a tile's elements, as WORDS words."""
    x, left = x + tile * TILE, tl.cast(tl.minimum(tl.maximum(length - tile * TILE, 0), TILE), tl.int32)
    word, bit = tl.arange(0, WORDS), tl.arange(0, 32)
    # A mask that could end inside a word would rule out wide loads, so an incomplete word is read by itself.
    whole = word < left // 32
    rest = tl.load(x + left // 32 * 32 + bit, bit < left % 32, other=0)
    if x.dtype.element_ty.primitive_bitwidth <= 8:
        packed = tl.zeros((WORDS,), tl.uint32)
        for part in tl.static_range(4):
            eight = tl.load(x.to(tl.pointer_type(tl.uint64)) + word * 4 + part, whole, other=0)
            low, high = _flags_of_bytes(eight.to(tl.uint32)), _flags_of_bytes((eight >> 32).to(tl.uint32))
            packed |= (low | (high << 4)) << (8 * part)
    else:
        values = tl.load(x + word[:, None] * 32 + bit[None, :], whole[:, None], other=0)
        packed = tl.sum(_flags(values, bit[None, :]), 1)
    if left % 32 != 0:
        packed = tl.where(word == left // 32, tl.sum(_flags(rest, bit), 0), packed)
    return packed


@kernel
def pack_flags(x: tl.tensor, words: tl.tensor, counts: tl.tensor, length: tl.tensor, tiles: tl.tensor) -> None:
    found = tl.zeros((WORDS,), tl.int32)
    for turn in range(tl.cast(tiles, tl.int32)):
        tile = tl.program_id(0).to(tl.int64) * tiles + turn
        packed = _pack_tile(x, length, tile)
        tl.store(words + tile * WORDS + tl.arange(0, WORDS), packed)
        found += count_bits(packed)
    tl.store(counts + tl.program_id(0), tl.sum(found, 0))


@kernel
def _store_coordinates(
    y: tl.tensor, total: tl.tensor, divisors: Any, slot: tl.tensor, position: tl.tensor, chosen: tl.tensor
) -> None:
    """`y` has a row of `total` elements for each axis. `divisors` are the sizes of all axes but the first."""
    for step in tl.static_range(len(divisors)):
        position, coordinate = divide(position, divisors[len(divisors) - 1 - step])
        tl.store(y + total.to(tl.int64) * (len(divisors) - step) + slot, coordinate, chosen)
    tl.store(y + slot, position, chosen)


@kernel
def _write_tile(packed: tl.tensor, tile: tl.tensor, start: tl.tensor, listed: tl.tensor, output: Any) -> tl.tensor:
    """Store the coordinates of a tile's flags from the slot `start` on, and return their number."""
    y, total, divisors = output
    found = count_bits(packed)
    slot, count = tl.cumsum(found, 0) - found, tl.sum(found, 0)
    # Each thread lists the flags of its word in shared memory. When it has none left, it writes past the list.
    for step in range(tl.max(found, 0)):
        offset = tl.arange(0, WORDS) * 32 + count_bits((packed ^ (packed - 1)) >> 1)
        shared_store((listed, 2 * tl.where(step < found, slot + step, TILE)), offset.to(tl.uint16))
        packed &= packed - 1
    tl.debug_barrier()
    # Neighbouring threads then store side by side, and each warp begins at a multiple of 32.
    for first in range(-(start % 32), count, PART):
        entry = first + tl.max_contiguous(tl.arange(0, PART), 1)
        inside = (entry >= 0) & (entry < count)
        offsets = shared_load((listed, 2 * tl.where(inside, entry, TILE)), 16).to(tl.uint32)
        _store_coordinates(y, total, divisors, start + entry, (tile * TILE).to(tl.uint32) + offsets, inside)
    tl.debug_barrier()
    return count


@kernel
def write_positions(
    words: tl.tensor, counts: tl.tensor, y: tl.tensor, size: tl.tensor, tiles: tl.tensor, divisors: Any
) -> None:
    listed, program = shared_array(LIST_BYTES), tl.arange(0, MOST_PROGRAMS)
    each = tl.load(counts + program, program < tl.num_programs(0), other=0)
    first = tl.program_id(0).to(tl.int64) * tiles
    packed = tl.load(words + first * WORDS + tl.arange(0, WORDS))
    total, start = tl.sum(each, 0), tl.sum(tl.where(program < tl.program_id(0), each, 0), 0)
    if tl.program_id(0) == 0:
        tl.store(size, total)
    for turn in range(tl.cast(tiles, tl.int32)):
        following = tl.load(words + (first + tl.minimum(turn + 1, tiles - 1)) * WORDS + tl.arange(0, WORDS))
        start += _write_tile(packed, first + turn, start, listed, (y, total, divisors))
        packed = following


@kernel
def list_one_tile(x: tl.tensor, y: tl.tensor, size: tl.tensor, length: tl.tensor, divisors: Any) -> None:
    listed, zero = shared_array(LIST_BYTES), tl.cast(0, tl.int32)
    packed = _pack_tile(x, length, zero)
    tl.store(size, _write_tile(packed, zero, zero, listed, (y, tl.sum(count_bits(packed), 0), divisors)))


def launch_nonzero(run: Launcher, x: Buffer, shape: Shape, y: Buffer, size: Buffer) -> None:
    """Store in `size` how many elements of `x` are not zero, and in `y`, as [rank, size], where they are in `shape`.

    `x` must have fewer than 2^31 elements. If it has none, one program still runs, to store the size.
    """
    all_tiles = maximum(cdiv(x.size, TILE), 1)
    tiles = cdiv(all_tiles, MOST_PROGRAMS)
    programs = cdiv(all_tiles, maximum(tiles, 1))
    words, counts = run.workspace("uint32", all_tiles + tiles, WORDS), run.workspace(int32, MOST_PROGRAMS)
    divisors, several = tuple(map(divisor_of, shape[1:])), x.size > TILE
    run(list_one_tile, 1, x, y, size, x.size, divisors, when=x.size <= TILE, num_warps=8)
    run(pack_flags, programs, x, words, counts, x.size, tiles, when=several, num_warps=8, max_registers=64)
    run(write_positions, programs, words, counts, y, size, tiles, divisors, when=several, num_warps=8)
