"""Chooses the kernels and tiles of LayerNorm and RMSNorm from the sizes."""

from math import gcd
from typing import NamedTuple

from onnx2trtplug.sdk import Buffer, Dim, Launcher, Size, cdiv, float32, known_divisor, maximum

from ..common.shapes import fills_vectors, tile_length
from ._kernels import PROGRAMS_TO_FILL_GPU, merge_parts, normalize_held, normalize_streamed

FEW_ROWS = 1024


class Tile(NamedTuple):
    lines: int
    block: int
    warps: int
    pieces: int = 1

    @property
    def longest(self) -> int:
        return self.block * self.pieces

    def trimmed(self, length: Dim) -> "Tile":
        """Return the tile without its last quarter, if lines leave that empty and the rest keeps every thread busy."""
        is_spare = isinstance(length, int) and 4 * length <= 3 * self.block
        if is_spare and self.block >= 4 and self.lines * self.block >= 4 * 128 * self.warps:
            return self._replace(block=self.block // 4, pieces=3)
        return self


class Tiles(NamedTuple):
    few: Tile
    """For lines that fit a block and are so few that latency matters more than bandwidth."""
    many: Tile
    streamed: Tile


def launch_normalization(
    run: Launcher,
    tensors: tuple[Buffer | None, ...],
    sizes: tuple[Dim, Dim, Dim],
    epsilon: float,
    center: bool,
    steps: tuple[float | None, ...],
) -> None:
    outer, length, inner = sizes
    if 0 in sizes:
        return

    def arrange(tile: Tile) -> tuple[Dim, tuple]:
        abreast = tile_length(inner, tile.lines)
        groups = cdiv(outer, tile.lines // abreast) * cdiv(inner, abreast)
        shape, vector = (outer, length, None if inner == 1 else inner), gcd(known_divisor(length), 8)
        return groups, (tensors, *shape, epsilon, center, steps, vector, tile.lines, abreast, tile.block)

    x, _, _, _, residual, y, _ = tensors
    assert x is not None and y is not None
    few, many, streamed = _tiles(length, inner, min(x.dtype.itemsize, y.dtype.itemsize), residual is not None)
    is_few = outer * inner <= FEW_ROWS if few != many else 0
    for tile, when in (few, is_few), (many, 1 - is_few):
        groups, arguments = arrange(tile)
        fits = (length > 0) & (length <= tile.longest)
        run(normalize_held, groups, *arguments, tile.pieces, when=when & fits, num_warps=tile.warps)
    too_long = length > many.longest
    if too_long == 0:
        return

    groups, arguments = arrange(streamed)
    wanted = maximum(PROGRAMS_TO_FILL_GPU // maximum(groups, 1), 1)
    span = maximum(cdiv(cdiv(length, streamed.block), wanted), 1) * streamed.block
    parts, moments = cdiv(length, span), run.workspace(float32, PROGRAMS_TO_FILL_GPU, streamed.lines, 2)

    def stream(measure: bool, apply: bool, when: Dim) -> None:
        run(
            normalize_streamed,
            (groups, parts),
            *arguments,
            span,
            moments,
            measure,
            apply,
            when=when,
            num_warps=streamed.warps,
        )

    is_split = too_long & (parts > 1)
    stream(True, True, when=too_long & (parts < 2))
    stream(True, False, when=is_split)
    run(merge_parts, groups * streamed.lines, moments, length, span, parts, when=is_split, num_warps=1)
    stream(False, True, when=is_split)


def _tiles(length: Dim, inner: Dim, itemsize: int, has_residual: bool) -> Tiles:
    """Choose the tiles. With fewer threads to a line there is less to exchange, but each thread takes longer."""
    block = 1024 if isinstance(length, Size) else 1 << (length - 1).bit_length()
    is_aligned = fills_vectors(length if inner == 1 else inner, itemsize)

    def tile(lines: int, block: int, per_thread: int) -> Tile:
        return Tile(lines, block, min(max(lines * block // (32 * per_thread), 1), max(8, block // 1024)))

    if inner == 1:
        block, per_thread = min(block, 16384), 32 // itemsize
        few = tile(max(256 // block, 1), block, min(per_thread, 16))
        one_warp_suffices = block == 1024 and itemsize <= 2
        many = tile(max(1024 // block, 1), block, 32 if one_warp_suffices or not is_aligned else per_thread)
        # Other lines are at the speed of memory without trimming.
        many = many.trimmed(length) if itemsize == 1 or (block >= 8192 and not is_aligned) else many
        return Tiles(few.trimmed(length), many, Tile(1, 4096 if is_aligned else 2048, 8))
    block = min(block, 1024)
    if is_aligned:
        held = tile(
            max(4096 // block, 32 if block < 1024 else 16),
            block,
            64 if has_residual or itemsize > 2 or block < 256 else 128,
        )
    else:
        held = tile(max(4096 // block, 32 if block < 1024 else 8), block, 32 if block < 256 else 64)
    abreast = tile_length(inner, held.lines)
    if abreast < held.lines:  # the tile spans several samples, or is narrower
        held = tile(max(abreast, 1024 // block), block, 32)
    few = tile(min(held.lines, max(2048 // block, 16)), block, 32)
    lines = tile_length(inner, 32)
    return Tiles(few.trimmed(length), held, Tile(lines, 2048 // lines, 4))
