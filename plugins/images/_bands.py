"""A filter's weights as a banded matrix, cut into dense blocks that tensor cores can multiply by.

The outputs of an axis are taken in groups. Each group has a first input, and each of its outputs has a row of weights
for the `span` inputs from there on. The weights of inputs outside the axis are added to that of the nearest edge.
"""

from typing import Any, NamedTuple

import numpy as np

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, int32, is_static, kernel, maximum, tl

from ._resampling import Filter, locate_outputs, weight_at

ROWS, LANES = 4, 128
"""The block of weights that a program computes."""


class Band(NamedTuple):
    length: Dim
    resized: Dim
    taps: Dim
    scale: tuple[Dim, Dim]
    group: Dim
    span: Dim
    alignment: int
    """A group's first input is a multiple of this."""
    most_weights: Dim
    """A bound on `resized * span` that holds no quotient of sizes, whose range is too wide to reserve memory by."""


@kernel
def fill_band(program: tl.tensor, tables: Any, band: Any, F: tl.constexpr) -> None:
    length, resized, taps, scale, group, span = band[0], band[1], band[2], band[3], band[4], band[5]
    last, group = tl.cast(length - 1, tl.int32), tl.cast(group, tl.int32)
    row, lane = program * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, 32)[None, :]
    first, centre, shrink = locate_outputs(row, band, scale, F)
    start = tl.minimum(tl.maximum(locate_outputs(row - row % group, band, scale, F)[0], 0), last) & -band[6]
    tl.store(tables[0] + row // group, start, (row < resized) & (row % group == 0))
    total = tl.zeros((ROWS, 32), tl.float32)
    before, after = total, total
    for tap in range(0, tl.cast(taps, tl.int32), 32):
        position = first + tap + lane
        weight = weight_at(position, centre, shrink, length, F)
        total += weight
        before += tl.where(position < 0, weight, 0.0)
        after += tl.where(position > last, weight, 0.0)
    whole, low, high = tl.sum(total, 1)[:, None], tl.sum(before, 1)[:, None], tl.sum(after, 1)[:, None]
    factor = 1 / tl.where(whole == 0, 1.0, whole)
    for part in tl.static_range(0, LANES, 32):
        at = tl.program_id(2) * LANES + part + lane
        weight = tl.where(start + at <= last, weight_at(start + at, centre, shrink, length, F), 0.0)
        weight += tl.where(start + at == 0, low, 0.0) + tl.where(start + at == last, high, 0.0)
        tl.store(tables[1] + row.to(tl.int64) * span + at, weight * factor, (row < resized) & (at < span))


@kernel
def make_bands(tables: Any, bands: Any, F: tl.constexpr) -> None:
    """Compute what `_dense_band` does for both axes, when their sizes are known only at run time."""
    if tl.program_id(1) == 0:
        fill_band(tl.program_id(0), tables[0], bands[0], F)
    else:
        fill_band(tl.program_id(0), tables[1], bands[1], F)


def band_tables(run: Launcher, bands: list[Band], kind: Filter, dtype: np.dtype, when: Dim) -> list[tuple[Buffer, ...]]:
    """Return, for each of two axes, its groups' first inputs and its weights [resized, span]."""
    if all(is_static(band.length, band.resized) for band in bands):
        return [tuple(map(run.constant, _dense_band(band, kind, dtype))) for band in bands]
    tables: list[Any] = [(run.workspace(int32, b.resized), run.workspace(dtype, b.most_weights)) for b in bands]
    rows, span = maximum(bands[0].resized, bands[1].resized), maximum(bands[0].span, bands[1].span)
    grid = (cdiv(rows, ROWS), 2, cdiv(span, LANES))
    run(make_bands, grid, tables, [band[:-1] for band in bands], kind, when=when)
    return tables


def _dense_band(band: Any, kind: Filter, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    first, weights = kind.tables(band.length, band.resized, band.scale)
    inputs = (first + np.arange(band.taps)[:, None]).clip(0, band.length - 1)
    starts, outputs = inputs[0, :: band.group] & -band.alignment, np.arange(band.resized)
    dense = np.zeros((band.resized, band.span), np.float32)
    np.add.at(dense, (outputs, inputs - starts[outputs // band.group]), weights)
    return starts.astype(np.int32), dense.astype(dtype)
