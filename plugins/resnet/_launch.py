"""Chooses the kernels and the tiles for ResNet's bottleneck blocks, and launches them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, float32, int8, int32, int64, known_divisor, minimum

from ..common.division import divisor_of
from ..common.fused_layers import Layer, Packed
from ..common.shapes import fills_vectors
from ._kernels import NARROW, Shapes, Tiling, bottleneck, to_channels_last
from ._nchw_kernel import PlanarTiling, planar_block
from ._nhwc_kernel import PairTiling, paired_block, reordered

PAIRED = 8192
"""The least number of pixels for `paired_block`, each of whose programs first loads all the weights."""


class Maps(NamedTuple):
    """Feature maps. Those in the workspace are always NHWC, which keeps 3x3 windows aligned."""

    buffer: Buffer
    channels_last: bool

    @property
    def form(self) -> tuple[Dim, bool]:
        return self.buffer.shape[1], self.channels_last


class Block(NamedTuple):
    """The layers of one bottleneck block that a plugin computes."""

    br2c: Layer
    br1: Layer | None = None
    br2a: Layer | None = None
    br2b: Layer | None = None
    skip_scale: float = 1.0
    """In INT8, the scale of the skip connection divided by the scale of the block's result."""


class Tile(NamedTuple):
    pixels: int
    step: int
    """The channels of `y` that are computed at a time."""
    warps: int
    stages: int
    wide_stages: int
    """The depth of the pipeline in the loop over those channels."""
    is_planar: bool = False


def suits_planar(run: Launcher, dtype: np.dtype, block: Block) -> bool:
    return run.shared_memory > 200 * 1024 and dtype != float32 and not block.br2a


def convolves_planes(run: Launcher, dtype: np.dtype, width: Dim, block: Block) -> bool:
    """Return whether the 3x3 convolution can read NCHW directly, which saves a pass over its input."""
    return suits_planar(run, dtype, block) and dtype != int8 and known_divisor(width) % 8 == 0


def is_unaligned(dtype: np.dtype, area: Dim) -> bool:
    """Return whether NCHW maps must be read in pieces that are too small for Triton to prefetch."""
    return known_divisor(area) * dtype.itemsize % 4 != 0


def tiles(run: Launcher, maps: Buffer, block: Block, is_last: bool) -> list[tuple[Dim, Tile]]:
    """Return each tile with the condition under which it is used. Small inputs get small tiles, to fill the GPU."""
    (batch, _, height, width), dtype = maps.shape, maps.dtype
    area, pixels = height * width, batch * height * width
    if dtype == float32:
        return [(1, Tile(64, 32, 4, 2, 1))]
    few = Tile(32, 256, 4, 4, 1) if is_last else Tile(32, 128, 4, 5, 2)
    if dtype == int8:
        many = Tile(64, 64, 4, 4, 3 if block.br2b else 2)
    else:
        many = Tile(64, 64, 4, 3, 4 if is_last and block.br2b and not is_unaligned(dtype, area) else 2)
    if run.shared_memory < 160 * 1024:
        return [(1, many)]
    if suits_planar(run, dtype, block) and not maps.channels_last:
        if not block.br2b:
            few = Tile(32, 256, 4, 2, 1, True)
            many = Tile(64, 64, 4, 2, 3, True) if dtype == int8 else Tile(128, 64, 4, 2, 2, True)
        elif convolves_planes(run, dtype, width, block):
            return [
                (pixels <= 4096, Tile(32, 256, 4, 3, 1, True)),
                ((pixels > 4096) & (pixels <= 16384), Tile(64, 64, 4, 2, 4, True)),
                (pixels > 16384, Tile(128, 64, 4, 2, 4, True)),
            ]
        elif is_unaligned(dtype, area):
            many = Tile(128, 64, 8, 4, 2, True)
        elif dtype == int8:
            many = Tile(128, 64, 4, 4, 5, True)
    return [(pixels <= 4096, few), (pixels > 4096, many)]


def planar_tiling(tile: Tile, dtype: np.dtype, area: Dim, block: Block) -> PlanarTiling:
    length = 16 // dtype.itemsize
    has_runs = known_divisor(area) % length == 0 and tile.pixels >= 4 * length and tile.step >= 16 * tile.warps
    loads_ahead = not block.br1 and (tile.wide_stages == 1 or is_unaligned(dtype, area))
    return PlanarTiling(tile.pixels, tile.step, tile.wide_stages, tile.warps, length if has_runs else 0, loads_ahead)


def suits_pairs(run: Launcher, maps: list[Buffer], block: Block) -> bool:
    is_aligned = all(each.channels_last and fills_vectors(each.shape[1], each.dtype.itemsize) for each in maps)
    return is_aligned and suits_planar(run, maps[0].dtype, block) and block.br2c.outputs <= 256


def launch_pairs(run: Launcher, block: Block, maps: list[Buffer], shapes: Shapes, when: Dim) -> None:
    """Launch `paired_block` on the maps x, u and y."""
    (batch, _, height, width), dtype = maps[0].shape, maps[0].dtype

    def pack(layer: Layer | None, inputs: bool, outputs: bool) -> Packed | None:
        ordered = reordered(layer, dtype.itemsize, inputs, outputs) if layer else None
        return ordered.pack(run, dtype, ordered.outputs, NARROW) if ordered else None

    layers = pack(block.br1, True, True), pack(block.br2b, True, False), pack(block.br2c, not block.br2b, True)
    # A multiprocessor's registers are divided among `resident` programs.
    warps, resident, registers = (4, 3, 168) if dtype == int8 else (8, 1, 255) if block.br2b else (8, 2, 128)
    rows = cdiv(height, 2)
    pairs, tiling = batch * rows * width, PairTiling(warps, 16 // dtype.itemsize)
    run.require(pairs < 2**29, "the maps must have fewer than 2**29 pairs of pixels")
    grid = minimum(cdiv(pairs, 8 * tiling.warps), run.processors * resident)
    sizes = pairs, height, divisor_of(width), divisor_of(rows)
    options: dict[str, Any] = {"when": when, "num_warps": warps, "max_registers": registers}
    run(paired_block, grid, tuple(maps), *layers, sizes, shapes, tiling, **options)


def launch_blocks(run: Launcher, blocks: list[Block], x_buffer: Buffer, u_buffer: Buffer) -> None:
    """Launch the kernels of consecutive blocks. `u_buffer` is the input of the first block's main branch."""
    (batch, _, height, width), dtype = x_buffer.shape, x_buffer.dtype
    area, channels = height * width, blocks[0].br2c.outputs
    wide = cdiv(channels, 256) * 256
    index = int32 if isinstance(area, int) and (area + 1024) * wide < 2**30 else int64

    def scratch(count: int) -> Maps:
        return Maps(run.workspace(dtype, batch, count, height, width), channels_last=True)

    def pack(layer: Layer | None, outputs: int, inputs: int = NARROW) -> Packed | None:
        return layer.pack(run, dtype, outputs, inputs) if layer else None

    x, u, result = (Maps(buffer, buffer.channels_last) for buffer in (x_buffer, u_buffer, run.outputs[0]))
    reads_in_place = not blocks[0].br2a and (u.channels_last or convolves_planes(run, dtype, width, blocks[0]))
    if blocks[0].br2b and not reads_in_place:
        source, u = u, scratch(NARROW)
        br2a = pack(blocks[0].br2a, NARROW)
        run(to_channels_last, batch * cdiv(area, 64), source.buffer, u.buffer, br2a, area, source.form, 64, index)
    for position, (block, following) in enumerate(zip(blocks, [*blocks[1:], None], strict=True)):
        y, next_u = (scratch(channels), scratch(NARROW)) if following else (result, u)
        br2c = replace(block.br2c, bias=block.br2c.bias + block.br1.bias) if block.br1 and dtype != int8 else block.br2c
        shapes, buffers = Shapes(x.form, u.form, y.form, wide, block.skip_scale), [x.buffer, u.buffer, y.buffer]
        is_paired = batch * area >= PAIRED if len(blocks) == 1 and suits_pairs(run, buffers, block) else 0
        if is_paired != 0:
            launch_pairs(run, block._replace(br2c=br2c), buffers, shapes, is_paired)
        if is_paired == 1:
            return
        next_br2a = pack(following.br2a if following else None, NARROW, wide)
        layers = {"br1": pack(block.br1, wide), "br2b": pack(block.br2b, NARROW), "br2c": pack(br2c, wide)}
        for condition, tile in tiles(run, x_buffer, block, following is None):
            settings: dict[str, Any] = {**layers, "area": area, "width": width, "SHAPES": shapes, "INDEX": index}
            settings |= {"num_warps": tile.warps, "num_stages": tile.stages, "when": condition & (1 - is_paired)}
            grid, maps = batch * cdiv(area, tile.pixels), (x.buffer, u.buffer, y.buffer)
            if tile.is_planar:
                lead = run.processors if block.br2b and not u.channels_last and tile.pixels > 64 else None
                run(planar_block, grid, maps, **settings, lead=lead, TILE=planar_tiling(tile, dtype, area, block))
            else:
                # Every other launch runs backwards, to start with what the launch before it left in the L2 cache.
                settings |= {"TILE": Tiling(tile.pixels, tile.step, tile.wide_stages), "BACKWARDS": position % 2 == 0}
                run(bottleneck, grid, (*maps, next_u.buffer), **settings, next_br2a=next_br2a)
        x, u = y, next_u
