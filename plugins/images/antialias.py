"""Resizing with antialiasing."""

from fractions import Fraction
from typing import Any, ClassVar, Literal

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    Buffer,
    Dim,
    Field,
    Launcher,
    Plugin,
    Spec,
    cdiv,
    float32,
    int32,
    is_static,
    product,
    require,
    static,
)

from ..common.shapes import Positive, fills_vectors, tile_length
from ._banded_resize import launch_banded
from ._resampling import Filter, filter_axis, make_tables

Coordinates = Literal["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


class ResizeAntialiased(Plugin):
    """ONNX's Resize with `antialias=1`: where an axis shrinks, the filter is stretched to cover every input.

    Inputs: `x`, float32, float16 or bfloat16, of any rank; and the shape input `sizes`, unless the field `scales` is
    given. The axes are filtered one after another, each with float32 sums and with its result in the type of `x`. When
    just the last two axes of a 16-bit tensor change, the weights are rounded to its type too.
    """

    name = "ResizeAntialiased"
    shape_inputs: ClassVar[tuple[int, ...]] = (1,)

    mode: Literal["linear", "cubic"] = Field("linear", description="The filter.")
    scales: tuple[Positive, ...] = Field((), description="The factor for each of `axes`.")
    axes: tuple[int, ...] = Field((), description="The axes that `sizes` or `scales` is for; by default all.")
    coordinate_transformation_mode: Coordinates = Field("half_pixel", description="As in ONNX.")
    cubic_coeff_a: float = Field(-0.75, description="The slope of the cubic filter. PyTorch and Pillow use -0.5.")
    exclude_outside: bool = Field(False, description="Leave out what lies outside the image, and not repeat the edge.")
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = Field(
        "stretch", description="As in ONNX. The last two need static sizes."
    )

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        """The checks run a Resize by scales in ONNX Runtime, whose float32 positions are inexact in a wide image."""
        return 100.0 if self.scales else 1.0

    def outputs(self, x: Spec, sizes: Spec | None = None) -> Spec:
        x.expect("x", FLOATS)
        changes = self._changes(x.shape, sizes and sizes.elements)
        return Spec(x.dtype, [changes[axis][0] if axis in changes else size for axis, size in enumerate(x.shape)])

    def launch(self, run: Launcher, x: Buffer, sizes: Buffer | None = None) -> None:
        (y,) = run.outputs
        run.require((x.size > 0) | (y.size < 1), "x has no pixels to interpolate")
        changes = self._changes(x.shape, sizes and sizes.elements) or {0: (x.shape[0], (1, 1))}
        for axis in changes:
            run.require((x.shape[axis] < 2**28) & (y.shape[axis] < 2**28), "a resized axis has 2^28 elements or more")
        remaining: Dim = 1
        # Tensor cores are too slow for float32, and Triton does not use those of SM 7.5.
        if changes.keys() == {x.rank - 2, x.rank - 1} and x.dtype != float32 and min(run.targets) >= 80:
            remaining = 1 - launch_banded(run, x, self._filter(), [scale for _, scale in changes.values()])
        if remaining != 0 and y.size != 0:
            with run.only_when(remaining):
                self._launch_by_axis(run, x, changes)

    def _launch_by_axis(self, run: Launcher, x: Buffer, changes: dict[int, tuple[Any, Any]]) -> None:
        (y,), shape = run.outputs, list(x.shape)
        # Filtering is quickest across rows. So the last axis but one is written transposed, and the last turns it back.
        turned = {x.rank - 2, x.rank - 1} <= changes.keys()
        for axis, (resized, scale) in changes.items():
            length, shape[axis] = shape[axis], resized
            outer, inner = product(shape[:axis]), product(shape[axis + 1 :])
            if turned and axis == x.rank - 1:
                outer, inner = product(shape[:-2]), shape[-2]
            target = y if axis == max(changes) else run.workspace(x.dtype, *shape)
            counts = (length, resized, self._filter().taps(scale))
            arguments = (x, target, self._tables(run, counts, scale), counts)
            self._launch_filter(run, arguments, outer, inner, turned and axis >= x.rank - 2)
            x = target

    def reference(self, x: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
        y: Any = x.astype(float32)
        for axis, (resized, scale) in self._changes(x.shape, None if sizes is None else sizes.tolist()).items():
            first, weights = self._filter().tables(x.shape[axis], resized, scale if resized else (1, 1))
            weights = weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
            y = sum(y.take(first + tap, axis, mode="clip") * row for tap, row in enumerate(weights))
        return y

    def _filter(self) -> Filter:
        radius = 1 if self.mode == "linear" else 2
        return Filter(radius, self.cubic_coeff_a, self.coordinate_transformation_mode, self.exclude_outside)

    def _changes(self, shape: Any, sizes: Any) -> dict[int, tuple[Any, Any]]:
        """Return, for each axis that changes, its new size and its scale as a numerator and a denominator."""
        require(all(-len(shape) <= axis < len(shape) for axis in self.axes), "an axis is out of range")
        axes = [axis % len(shape) for axis in self.axes or range(len(shape))]
        require(len(self.scales or sizes or ()) == len(set(axes)) == len(axes), "each axis needs a size or a scale")
        changes: dict[int, tuple[Any, Any]]
        if self.scales:
            changes = {axis: _scaled(shape[axis], scale) for axis, scale in zip(axes, self.scales, strict=True)}
        elif self.keep_aspect_ratio_policy == "stretch":
            changes = {axis: (size, (size, shape[axis])) for axis, size in zip(axes, sizes, strict=True)}
        else:
            lengths = [static(shape[axis], "with an aspect ratio policy, a size of x") for axis in axes]
            require(is_static(*sizes) and all(lengths), "an aspect ratio policy needs static sizes and some pixels")
            ratio = (min if self.keep_aspect_ratio_policy == "not_larger" else max)(map(Fraction, sizes, lengths))
            changes = {axis: (int(shape[axis] * ratio + Fraction(1, 2)), ratio.as_integer_ratio()) for axis in axes}
        return {axis: change for axis, change in sorted(changes.items()) if change[1][0] != change[1][1]}

    def _tables(self, run: Launcher, counts: tuple[Any, ...], scale: tuple[Any, Any]) -> tuple[Buffer, ...]:
        length, resized, taps = counts
        if is_static(length, resized):
            return tuple(map(run.constant, self._filter().tables(length, resized, scale)))
        # The range of a quotient of sizes is far too wide to reserve memory by.
        weights = resized * taps if is_static(taps) else 4 * length + 5 * resized
        tables = run.workspace(int32, resized), run.workspace(float32, weights)
        sizes = [run.variable(count) for count in counts]
        run(make_tables, cdiv(resized, 4), tables, sizes, scale, self._filter(), 4)
        return tables

    def _launch_filter(
        self, run: Launcher, arguments: tuple[Any, ...], outer: Dim, inner: Dim, transpose: bool
    ) -> None:
        resized, itemsize = arguments[3][1], arguments[0].dtype.itemsize
        # The compiler loads whole vectors only where it can see that the rows are aligned.
        if fills_vectors(inner, itemsize):
            forms: list[tuple[Dim, Dim, bool]] = [(inner, 1, True)]
        elif is_static(inner):
            forms = [(inner, 1, False)]
        else:
            forms = [(inner // 8 * 8, inner % 8 < 1, True), (inner, inner % 8 > 0, False)]
        for width, fits, is_aligned in forms:
            rows, widest, together = (16, 128 // itemsize, 8) if is_aligned else (8, 128, 4)
            columns = tile_length(inner, widest)
            rows = max(rows, 128 // columns)
            grid = outer * cdiv(resized, rows) * cdiv(inner, columns)
            tile = (rows, columns, together)
            run(filter_axis, grid, *arguments, width, transpose, tile, when=fits, max_registers=80)


def _scaled(length: Dim, scale: float) -> tuple[Dim, tuple[int, int]]:
    """Return the new length, and the scale as a fraction.

    As in ONNX Runtime, the product is taken in float32, where 10 x 0.7 is 7. For a dynamic length, the simplest
    fraction that rounds to the scale has the same effect.
    """
    if isinstance(length, int):
        return int(np.float32(length) * np.float32(scale)), float(np.float32(scale)).as_integer_ratio()
    exact = Fraction(float(np.float32(scale)))
    near = exact.limit_denominator(10_000)
    meant = near if np.float32(near) == np.float32(scale) else exact
    return length * meant.numerator // meant.denominator, exact.as_integer_ratio()
