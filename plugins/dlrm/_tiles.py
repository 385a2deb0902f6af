"""How the work of the kernel `interact` is cut up."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from onnx2trtplug.sdk import cdiv, float32, int8

from ..common.shapes import tile_length
from ._arguments import Stack
from ._writing import Products

BLOCK = 16
"""The rows of a tensor core's left operand."""
QUAD = 4
"""The threads that hold one row of an operand."""
_REGISTER_LIMITS = (64, 72, 80, 96, 128, 168, 255)
"""Each is the most that a thread may have if a multiprocessor is to hold a certain number of warps."""


@dataclass(frozen=True)
class Tile:
    """What one program multiplies, and in which steps."""

    samples: int
    pitch: int
    """The rows that a sample takes: whole blocks, or a power of two if several samples share a block."""
    blocks: int
    """The blocks that a sample touches."""
    half_block: int
    """The last block if it has at most 8 rows, or else -1. As the right operand, it needs only half the products."""
    span: int
    """The columns of a row that a warp loads with one instruction."""
    depth: int
    """The columns of a piece."""
    columns: int
    """The columns of a step, which are all loaded before any of them is multiplied."""
    stages: int
    """Above 1, later steps are copied to shared memory while one is multiplied."""
    pooled: bool
    """Whether rows are bags. Otherwise only the first member of a bag is read."""


@dataclass(frozen=True)
class Band:
    """The blocks from `first` up to `end`, which one program multiplies with themselves and with all earlier blocks."""

    first: int
    end: int
    start: int
    """The index in the triangle of its first product."""
    products: int


@dataclass(frozen=True)
class Bands:
    each: tuple[Band, ...]
    count: int
    words: int
    """The shared memory that the products of the largest band take, with one spare word."""


def least_depth(dtype: np.dtype) -> int:
    """Return the fewest columns that Triton multiplies."""
    return 32 if dtype == int8 else 16


def choose_tile(stack: Stack, dtype: np.dtype, pooled: bool, has_tensor_cores: bool) -> Tile:
    count = len(stack.rows)
    blocks = cdiv(count, BLOCK)
    pitch = tile_length(count, BLOCK) if blocks == 1 else blocks * BLOCK
    half_block = blocks - 1 if blocks > 1 and 0 < count % BLOCK <= BLOCK // 2 else -1
    depth = max(QUAD * stack.vector, least_depth(dtype))
    tile = Tile(max(BLOCK // pitch, 1), pitch, blocks, half_block, QUAD * stack.vector, depth, 128, 1, pooled)
    if not has_tensor_cores:
        return replace(tile, columns=depth)
    if pipelined := _pipelined(tile, stack, dtype):
        return pipelined
    while tile.columns > depth and _registers(tile, stack, dtype) > (256 if pooled or dtype == float32 else 168):
        tile = replace(tile, columns=tile.columns // 2)
    return tile


def for_large_batches(tile: Tile, stack: Stack) -> Tile:
    """Return `tile` with more samples if it is so small that it takes less time than a program takes to start."""
    size = tile.blocks**2 * BLOCK * max(tile_length(stack.width, 4096), tile.depth) * stack.itemsize
    factor = 1 if tile.pooled else min(4096 // size, 4 // tile.blocks)
    return replace(tile, samples=tile.samples * factor, half_block=-1) if factor > 1 else tile


def choose_bands(tile: Tile, products: Products, dtype: np.dtype) -> Bands:
    """Cut the blocks into the fewest bands whose accumulators fit in registers."""
    edges, pairs = [0], 0
    for block in range(tile.blocks):
        if pairs + block + 1 > _most_pairs(dtype):
            edges, pairs = [*edges, block], 0
        pairs += block + 1
    edges.append(tile.samples * tile.pitch // BLOCK)
    starts = {edge: products.among(min(edge * BLOCK, products.count)) for edge in edges}
    each = tuple(Band(first, end, starts[first], starts[end] - starts[first]) for first, end in pairwise(edges))
    return Bands(each, len(each), tile.samples * max(band.products for band in each) + 1)


def register_limit(tile: Tile, stack: Stack, dtype: np.dtype) -> int:
    """Return enough registers for all loads of a step to be in flight at once. With more, fewer warps would fit."""
    return round_registers(_registers(tile, stack, dtype))


def round_registers(needed: int) -> int:
    return next((limit for limit in _REGISTER_LIMITS if needed <= limit), _REGISTER_LIMITS[-1])


def _pipelined(tile: Tile, stack: Stack, dtype: np.dtype) -> Tile | None:
    """Return `tile` with its rows copied ahead through shared memory, at the sizes where that is faster.

    Float32 products take so long that the next columns must arrive meanwhile. Wide rows of 16-bit floats gain from
    being read in whole cache lines. Odd widths lose, because their elements would be copied one by one.
    """
    width, types = stack.width, {stack.like.dtype, *(table.buffer.dtype for table in stack.tables.values())}
    if stack.is_pooled or types != {dtype}:
        return None
    if dtype == float32 and width > 32 and width % 32 == 0:
        return replace(tile, columns=32, stages=3)
    if dtype == float32 and width > 16 and width % 2 == 0:
        return replace(tile, span=16, columns=16, stages=min(cdiv(width, 16) + 1, 5))
    if dtype.itemsize == 2 and width > 64 and width % 64 == 0 and tile.blocks <= 4:
        return replace(tile, span=64, depth=64, columns=64, stages=3)
    return None


def _most_pairs(dtype: np.dtype) -> int:
    """A pair of blocks takes 8 registers of every thread, or 16 in float32."""
    return 10 if dtype == float32 else 15


def _registers(tile: Tile, stack: Stack, dtype: np.dtype) -> int:
    """Estimate a thread's registers."""
    blocks = tile.samples * tile.pitch // BLOCK
    rows = 2 * blocks - (tile.half_block >= 0)
    elements = rows * min(tile.columns, cdiv(stack.width, tile.depth) * tile.depth) // QUAD
    loaded = elements * max(stack.itemsize, 4 // stack.vector) // 4
    if tile.stages > 1:  # only one piece of each block is in registers
        loaded = 4 * rows if dtype == float32 else loaded + 16
    halves = blocks * (tile.blocks + 1) - (tile.blocks if tile.half_block >= 0 else 0)
    sums = 4 * min(halves, 2 * _most_pairs(dtype))
    if dtype == float32:
        sums = 2 * sums + 32
    return loaded + sums + 8 + (elements + 8 * rows if tile.pooled else 0)
