"""Deformable convolution, with or without a mask."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    Buffer,
    ChannelsLast,
    Dim,
    Field,
    Launcher,
    Plugin,
    Spec,
    cdiv,
    float32,
    is_static,
    minimum,
    product,
    require,
    static,
)

from ..common.division import divisor_of
from ..common.shapes import Count, differ, require_same, tile_length
from ._convolution_kernels import Geometry, Tile, add_splits, convolve, to_channels_last
from ._sampling import sampled

SPLIT_ELEMENTS = 132 * 64 * 256
"""The most partial sums of an output whose tiles are few enough to be split."""


class DeformConv(Plugin):
    """A convolution whose every tap is moved by a learned offset, as ONNX's DeformConv and torchvision's are.

    Inputs, float32, float16 or bfloat16: `x` [N, C, *sizes] with one to three spatial axes, `weight`
    [M, C / group, *window], `offset` [N, offset_group * taps * axes, *out], and optionally `bias` [M] and `mask`
    [N, offset_group * taps, *out]. Output: [N, M, *out].

    Samples are interpolated linearly, with zeros outside the image. A tap whose offset is NaN or infinite reads 0.
    """

    name = "DeformableConvolution"
    tolerance: ClassVar[float] = 4.0
    """A position is rounded to float32, which moves a sample of a wide image noticeably."""

    strides: tuple[Count, ...] = Field((), description="For each spatial axis; by default 1.")
    pads: tuple[int, ...] = Field((), description="Before each spatial axis and then after each; by default 0.")
    dilations: tuple[Count, ...] = Field((), description="For each spatial axis; by default 1.")
    group: Count = Field(1, description="The groups of channels that are convolved apart.")
    offset_group: Count = Field(1, description="The groups of input channels that have offsets of their own.")

    def outputs(self, x: Spec, weight: Spec, offset: Spec, bias: Spec | None = None, mask: Spec | None = None) -> Spec:
        x.expect("x", FLOATS)
        require(3 <= x.rank <= 5, f"x ({x}) must have one to three spatial axes")
        weight.expect("weight", [x.dtype], x.rank)
        geometry = self._geometry(weight)
        require(not differ(x.shape[1:2], [geometry.channels]), f"weight ({weight}) does not fit x ({x})")
        if bias is not None:
            bias.expect("bias", FLOATS, 1)
            require(bias.shape == (geometry.outputs,), f"bias ({bias}) does not fit weight ({weight})")
        for name, given, wanted in self._sampling_inputs(geometry, x, offset, mask):
            given.expect(name, FLOATS, x.rank)
            require(not differ(given.shape, wanted), f"{name} ({given}) must have the shape {list(wanted)}")
        sizes = zip(self._output_sizes(geometry, x), offset.shape[2:], strict=True)
        return Spec(
            x.dtype, (x.shape[0], geometry.outputs, *(own if is_static(own) else other for own, other in sizes))
        )

    def channels_last_forms(self, x: Spec, weight: Spec, *others: Spec | None) -> list[ChannelsLast]:
        segment = self._geometry(weight).segment
        if _padded_segment(segment, x.dtype) != segment:  # The input must be copied anyway.
            return [ChannelsLast(outputs=[0])]
        return [ChannelsLast([0], [0]), ChannelsLast(inputs=[0]), ChannelsLast(outputs=[0])]

    def launch(
        self,
        run: Launcher,
        x: Buffer,
        weight: Buffer,
        offset: Buffer,
        bias: Buffer | None = None,
        mask: Buffer | None = None,
    ) -> None:
        (y,), geometry = run.outputs, self._geometry(weight)
        require_same(run, x.shape[1:2], [geometry.channels], "the weights do not fit the channels of x")
        for name, given, wanted in self._sampling_inputs(geometry, x, offset, mask):
            require_same(run, given.shape, wanted, f"the shape of {name} does not fit that of x")
        batch, area = x.shape[0], product(y.shape[2:])
        sizes = (x.shape[2:], [divisor_of(size) for size in y.shape[2:]], product(x.shape[2:]), area)
        run.require((sizes[2] < 2**30) & (area < 2**30), "an image has 2^30 pixels or more")
        given = geometry.segment
        padded = given if x.channels_last else _padded_segment(given, x.dtype)
        geometry = replace(geometry, segment=padded, channels=geometry.channels // given * padded)
        segments = geometry.channels // padded
        pixels = x if x.channels_last else _channels_last(run, x, (segments, given, padded))
        if weight.is_constant:
            split = np.moveaxis(weight.value, 1, -1).reshape(-1, given)
            factors = run.constant(np.pad(split, [(0, 0), (0, padded - given)]))
        else:
            factors = _channels_last(run, weight, (segments // self.group, given, padded))

        inputs = (offset,) if mask is None else (offset, mask)
        for when, tile in self._tiles(run, geometry, x.dtype, batch, area):
            target = y if tile.splits == 1 else run.workspace(float32, minimum(y.size * tile.splits, SPLIT_ELEMENTS))
            columns = self.group * cdiv(geometry.outputs // self.group, tile.outputs)
            grid = (batch * cdiv(area, tile.pixels), columns, tile.splits)
            arguments = (pixels, factors, bias, inputs, target, sizes, geometry, tile, y.channels_last)
            run(convolve, grid, *arguments, when=when, **_options(run, tile, x.dtype))
            if tile.splits > 1:
                size = geometry.outputs * area
                run(add_splits, (cdiv(size, 1024), batch), target, y, size, tile.splits, 1024, when=when)

    def reference(
        self,
        x: np.ndarray,
        weight: np.ndarray,
        offset: np.ndarray,
        bias: np.ndarray | None = None,
        mask: np.ndarray | None = None,
    ) -> np.ndarray:
        geometry, out = self._geometry(weight), offset.shape[2:]
        images = np.moveaxis(x.reshape(-1, geometry.channels // self.offset_group, *x.shape[2:]), 1, -1)
        offset = offset.reshape(len(images), geometry.taps, len(out), *out).astype(float32)
        factors = weight.reshape(self.group, -1, weight.shape[1], geometry.taps).astype(float32)
        y = np.zeros((len(x), *factors.shape[:2], math.prod(out)), float32)
        for tap, within in enumerate(np.ndindex(geometry.window)):
            axes = zip(
                np.indices(out, float32), geometry.strides, geometry.pads, within, geometry.dilations, strict=False
            )
            starts = [index * stride - pad + at * dilation for index, stride, pad, at, dilation in axes]
            samples = sampled(images, [start + offset[:, tap, axis] for axis, start in enumerate(starts)])
            if mask is not None:
                samples *= mask.reshape(len(images), geometry.taps, *out, 1)[:, tap].astype(float32)
            y += factors[..., tap] @ np.moveaxis(samples, -1, 1).reshape(
                len(x), self.group, weight.shape[1], y.shape[-1]
            )
        y = y.reshape(len(x), geometry.outputs, *out)
        return y if bias is None else y + bias.astype(float32).reshape(-1, *[1] * len(out))

    def _geometry(self, weight: Any) -> Geometry:
        outputs, inputs, *window = (static(size, "a size of weight") for size in weight.shape)
        rank, channels = len(window), inputs * self.group
        strides, dilations = self.strides or (1,) * rank, self.dilations or (1,) * rank
        pads = self.pads or (0, 0) * rank
        require(2 * len(strides) == 2 * len(dilations) == len(pads) == 2 * rank, f"the fields do not fit {rank} axes")
        require(0 < math.prod(weight.shape) < 2**31, "weight is empty, or has 2^31 elements or more")
        require(outputs % self.group == channels % self.offset_group == 0, "the groups do not divide the channels")
        counts = (channels, outputs, self.group, self.offset_group, math.gcd(inputs, channels // self.offset_group))
        return Geometry(tuple(window), strides, pads, dilations, math.prod(window), *counts)

    def _output_sizes(self, geometry: Geometry, x: Spec) -> list[Dim]:
        rank = len(geometry.window)
        return [
            (size + sum(geometry.pads[at::rank]) - geometry.dilations[at] * (geometry.window[at] - 1) - 1)
            // geometry.strides[at]
            + 1
            for at, size in enumerate(x.shape[2:])
        ]

    def _sampling_inputs(self, geometry: Geometry, x: Spec, offset: Spec, mask: Spec | None) -> list[Any]:
        """Return the name of the offsets and of the mask, each with its Spec and the shape that it must have."""
        taps, sizes = self.offset_group * geometry.taps, self._output_sizes(geometry, x)
        listed = [("offset", offset, taps * len(sizes)), ("mask", mask, taps)]
        return [(name, given, (x.shape[0], count, *sizes)) for name, given, count in listed if given is not None]

    def _tiles(
        self, run: Launcher, geometry: Geometry, dtype: np.dtype, batch: Dim, area: Dim
    ) -> list[tuple[Dim, Tile]]:
        """Return each tile with the condition under which it is used."""
        is_wide = dtype == float32 or len(geometry.window) > 2
        outputs = max(tile_length(geometry.outputs // self.group, 128 if dtype == float32 else 256), 16)
        depth = max(tile_length(geometry.segment, 32 if is_wide else 64), 16)
        registers = None if dtype == float32 or outputs > 128 else 128 if outputs > 64 else 168
        if run.targets == (90,) and (outputs, depth) == (256, 64) and geometry.segment > 128 and geometry.segment % 64:
            depth, registers = 32, 128  # Less of each step is padding, and two programs fit on a processor.
        tile = Tile(64, outputs, depth, 8 if outputs > 64 else 4, registers)
        if geometry.taps < 4:
            return [(1, tile)]

        def count(tile: Tile) -> Dim:
            return batch * cdiv(area, tile.pixels) * self.group * cdiv(geometry.outputs // self.group, tile.outputs)

        # Splitting pays while all programs still run at once, which on an H100 is up to 132.
        # Each split tile is listed with the most tiles for which it is used, and the first that fits is taken.
        limits = [(replace(tile, splits=4), 33)]
        if geometry.taps * geometry.channels // self.group >= 512:  # Splitting a shorter sum saves little.
            limits += [(replace(tile, splits=2), 66)]
            if dtype == float32 and outputs == 128:
                # These programs run in two waves, but each has only a third of the work.
                limits += [(replace(tile, splits=3), 88)]
            if depth == 64 and outputs >= 128 and geometry.taps >= 8:
                limits.insert(0, (replace(tile, outputs=128, registers=128, splits=8), 16))
        chosen: list[tuple[Dim, Tile]] = []
        taken: Dim = 0
        for split, most in limits:
            fits = (count(split) <= most) * 1
            chosen.append((fits - taken, split))
            taken = fits
        return [*chosen, (1 - taken, tile)]


def _options(run: Launcher, tile: Tile, dtype: np.dtype) -> dict[str, Any]:
    """Return the settings for compiling `convolve`."""
    # Only Hopper has the shared memory for three stages of the widest weights.
    stages = 3 if dtype != float32 and (run.targets == (90,) or tile.outputs <= 128) else 2
    return {"num_warps": tile.warps, "num_stages": stages, "max_registers": tile.registers}


def _padded_segment(segment: int, dtype: np.dtype) -> int:
    """Return a number of channels that fills 16-byte vectors, unless most of them would be padding."""
    vector = 16 // dtype.itemsize
    return cdiv(segment, vector) * vector if segment > 2 else segment


def _channels_last(run: Launcher, x: Buffer, channels: tuple[int, int, int]) -> Buffer:
    area, padded = product(x.shape[2:]), channels[0] * channels[2]
    moved, tile = run.workspace(x.dtype, x.shape[0], area, padded), (tile_length(padded, 64), tile_length(area, 64))
    grid = (x.shape[0] * cdiv(area, tile[1]), cdiv(padded, tile[0]))
    # The compiler loads whole vectors only where it can see that the rows are aligned.
    forms = [(area, 1)] if is_static(area) else [(area // 8 * 8, area % 8 < 1), (area, area % 8 > 0)]
    for length, when in forms:
        run(to_channels_last, grid, x, moved, length, channels, tile, when=when)
    return moved
