"""Filters one axis with a table of weights for each output position."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2trtplug.sdk import Dim, cdiv, kernel, maximum, tl


@dataclass(frozen=True)
class Filter:
    radius: int
    """1 for the linear filter, and 2 for the cubic one."""
    cubic_coeff_a: float
    coordinates: str
    exclude_outside: bool

    def taps(self, scale: tuple[Dim, Dim]) -> Any:
        """Return the most inputs that one output depends on. Shrinking stretches the filter."""
        return cdiv(2 * self.radius * maximum(*scale), maximum(scale[0], 1))

    def spacing(self, length: Dim, resized: Dim, scale: tuple[Dim, Dim]) -> tuple[Any, Any]:
        """Return the distance between the centres of neighbouring outputs, in inputs, as a fraction."""
        if self.coordinates == "align_corners":
            return maximum(length - 1, 1), maximum(resized - 1, 1)
        return maximum(scale[1], 1), maximum(scale[0], 1)

    def tables(self, length: int, resized: int, scale: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Return each output's first input, which may lie outside the axis, and the weights [taps, resized]."""
        index, factor = np.arange(resized), scale[0] / scale[1]
        centre = {
            "align_corners": index * (length - 1) / max(resized - 1, 1),
            "asymmetric": index / factor,
            "half_pixel": (index + 0.5) / factor - 0.5,
            "half_pixel_symmetric": (index + 0.5 - resized / 2) / factor - 0.5 + length / 2,
            "pytorch_half_pixel": ((index + 0.5) / factor - 0.5) * (resized > 1),
        }[self.coordinates]
        first = np.floor(centre - self.radius / min(factor, 1)) + 1
        inputs = first + np.arange(self.taps(scale))[:, None]
        distance, a = np.abs(inputs - centre) * min(factor, 1), self.cubic_coeff_a
        near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
        weights = (1 - distance if self.radius == 1 else np.where(distance <= 1, near, far)) * (distance < self.radius)
        if self.exclude_outside:
            weights *= (inputs >= 0) & (inputs < length)
        total = weights.sum(0)
        return first.astype(np.int32), (weights / np.where(total == 0, 1, total)).astype(np.float32)


@kernel
def weight_at(position: tl.tensor, centre: tl.tensor, shrink: tl.tensor, length: tl.tensor, F: tl.constexpr) -> Any:
    distance = (tl.abs(position - centre) * shrink).to(tl.float32)
    if F.radius == 1:
        weight = 1 - distance
    else:
        near = (distance * (F.cubic_coeff_a + 2) - (F.cubic_coeff_a + 3)) * distance * distance + 1
        weight = tl.where(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * F.cubic_coeff_a)
    if F.exclude_outside:
        weight = tl.where((position >= 0) & (position < length), weight, 0.0)
    return tl.where(distance < F.radius, weight, 0.0)


@kernel
def locate_outputs(output: tl.tensor, sizes: Any, scale: Any, F: tl.constexpr) -> Any:
    """Return the first input of each output, its centre among the inputs, and the factor that shrinks distances."""
    length, resized = sizes[0], sizes[1]
    index, factor = output.to(tl.float64), tl.cast(scale[0], tl.float64) / tl.cast(scale[1], tl.float64)
    if F.coordinates == "align_corners":
        centre = index * (length - 1) / max(resized - 1, 1)
    elif F.coordinates == "asymmetric":
        centre = index / factor
    elif F.coordinates == "half_pixel_symmetric":
        centre = (2 * index + 1 - resized) / (2 * factor) + tl.cast(length - 1, tl.float64) / 2
    else:
        centre = (index + 0.5) / factor - 0.5
        if F.coordinates == "pytorch_half_pixel":
            centre = tl.where(resized > 1, centre, 0.0)
    shrink = tl.minimum(factor, 1.0)
    return (tl.floor(centre - F.radius / shrink) + 1).to(tl.int32), centre, shrink


@kernel
def make_tables(tables: Any, sizes: Any, scale: Any, F: tl.constexpr, ROWS: tl.constexpr) -> None:
    """Compute what `Filter.tables` does, for sizes that are known only at run time."""
    length, resized, taps = sizes
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    first, centre, shrink = locate_outputs(row, sizes, scale, F)
    tl.store(tables[0] + row, first, row < resized)
    total, lane = tl.zeros((ROWS, 32), tl.float32), tl.arange(0, 32)[None, :]
    for tap in range(0, taps, 32):
        total += weight_at(first + tap + lane, centre, shrink, length, F)
    whole = tl.sum(total, 1, keep_dims=True)
    for tap in range(0, taps, 32):
        weight = weight_at(first + tap + lane, centre, shrink, length, F) / tl.where(whole == 0, 1.0, whole)
        tl.store(tables[1] + (tap + lane) * resized + row, weight, (row < resized) & (tap + lane < taps))


@kernel
def filter_axis(
    x: tl.tensor, y: tl.tensor, tables: Any, sizes: Any, inner: tl.tensor, TRANSPOSE: tl.constexpr, TILE: Any
) -> None:
    """Filter `x` [outer, length, inner] into `y` [outer, resized, inner] or, transposed, [outer, inner, resized].

    TILE is a program's rows and columns, and the taps whose loads are started together.
    """
    length, resized, taps = sizes
    across, down = tl.cast(tl.cdiv(inner, TILE[1]), tl.int32), tl.cast(tl.cdiv(resized, TILE[0]), tl.int32)
    outer = (tl.program_id(0) // across // down).to(tl.int64)
    row = tl.program_id(0) // across % down * TILE[0] + tl.arange(0, TILE[0])[:, None]
    column = (tl.program_id(0) % across).to(tl.int64) * TILE[1] + tl.arange(0, TILE[1])[None, :]
    inside = (row < resized) & (column < inner)
    x += outer * length * inner + column
    first = tl.load(tables[0] + row, row < resized, 0)
    total = tl.zeros((TILE[0], TILE[1]), tl.float32)
    for start in range(0, tl.cast(taps, tl.int32), TILE[2]):
        loaded: Any = ()
        for step in tl.static_range(TILE[2]):
            tap = start + step
            line = tl.minimum(tl.maximum(first + tap, 0), tl.cast(length - 1, tl.int32))
            weight = tl.load(tables[1] + tap * resized + row, (row < resized) & (tap < taps), 0.0)
            loaded += ((tl.load(x + line.to(tl.int64) * inner, inside & (tap < taps), 0.0), weight),)
        for step in tl.static_range(TILE[2]):
            total += loaded[step][0].to(tl.float32) * loaded[step][1]
    place = column * resized + row if TRANSPOSE else row.to(tl.int64) * inner + column
    tl.store(y + outer * resized * inner + place, total, inside)
