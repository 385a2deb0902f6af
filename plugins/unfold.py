"""torch.nn.Unfold, also known as im2col."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    INDICES,
    Buffer,
    Dim,
    Field,
    Launcher,
    Plugin,
    Spec,
    cdiv,
    helper,
    int8,
    is_static,
    kernel,
    known_divisor,
    maximum,
    minimum,
    product,
    require,
    static,
    tl,
)

from ._division import divide, divisor_of
from ._shapes import Pair, tile_length, work_share


@dataclass(frozen=True)
class Window:
    size: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[int, int]
    stride: tuple[int, int]


@kernel
def locate_line(line: tl.tensor, sizes: Any, WINDOW: tl.constexpr) -> Any:
    """For a line of windows at one tap: where its row of `x` starts, the tap's column, and whether the row is there."""
    height, width, down, _ = sizes
    TAPS: tl.constexpr = WINDOW.size[0] * WINDOW.size[1]
    matrix_row, window_row = divide(line, down)
    plane, tap = matrix_row // TAPS, (matrix_row % TAPS).to(tl.uint32)
    row = window_row.to(tl.uint32) * WINDOW.stride[0] + tap // WINDOW.size[1] * WINDOW.dilation[0] - WINDOW.padding[0]
    start = (plane * tl.cast(height, line.dtype) + row) * tl.cast(width, line.dtype)
    # As unsigned numbers, the rows before the first lie beyond the last.
    there = row < tl.cast(height, tl.uint32)
    return start, (tap % WINDOW.size[1]).to(tl.int32) * WINDOW.dilation[1] - WINDOW.padding[1], there


@kernel
def read_runs(
    sources: Any, insides: Any, shift: tl.tensor, exist: tl.tensor, STRIDE: tl.constexpr, RUN: tl.constexpr
) -> tl.tensor:
    runs = tl.zeros((sources[0].shape[0], RUN), sources[0].dtype.element_ty)
    for at in tl.static_range(RUN):
        value = tl.load(sources[0] + shift + at * STRIDE, insides[0] & exist & (1 << at) != 0, 0)
        if len(sources) > 1 and at > 0:
            value = tl.load(sources[1] + shift + at * STRIDE, insides[1] & exist & (1 << at) != 0, value)
        runs = tl.where(tl.arange(0, RUN)[None, :] == at, value[:, None], runs)
    return tl.reshape(runs, (runs.numel // 8, 8))


@kernel
def unfold(
    x: tl.tensor,
    y: tl.tensor,
    count: tl.tensor,
    period: Any,
    sizes: Any,
    WINDOW: tl.constexpr,
    WIDE: tl.constexpr,
    LINES: tl.constexpr,
    RUN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A thread writes aligned runs of the output, whatever the sizes, each of which touches up to LINES lines.

    To find a run's sources costs more than to copy it. So the thread goes on to the same run of later planes, which is
    `period[0]` further in the output and `period[1]` in the input. A bit in `insides` marks each element to be read.
    """
    INDEX: tl.constexpr = tl.uint64 if WIDE else tl.uint32
    STRIDE: tl.constexpr = WINDOW.stride[1]
    start = tl.program_id(0).to(tl.int64) * (BLOCK * RUN)
    width, across = tl.cast(sizes[1], tl.int32), tl.cast(sizes[3][0], tl.int32)
    line, window = divide(start.to(INDEX) + (tl.arange(0, BLOCK) * RUN).to(INDEX), sizes[3])
    window = window.to(tl.int32)

    sources = ()  # type: Any
    insides = ()  # type: Any
    for part in tl.static_range(LINES):
        offset, column, there = locate_line(line + part, sizes, WINDOW)
        column += (window - part * across) * STRIDE
        sources += (x + offset.to(tl.int64) + column,)
        if RUN == 1:
            insides += ((there & (column >= 0) & (column < width)).to(tl.int32),)
        else:
            low = tl.maximum(tl.maximum(STRIDE - 1 - column, 0) // STRIDE, part * across - window)
            high = tl.minimum(tl.maximum(STRIDE - 1 + width - column, 0) // STRIDE, (part + 1) * across - window)
            insides += (tl.where(there, (1 << tl.minimum(high, RUN)) - 1, 0) & (-1 << tl.minimum(low, RUN)),)

    # In a shape of its own, the store does not force its layout on the loads.
    index = tl.arange(0, BLOCK * RUN // 8)[:, None] * 8 + tl.arange(0, 8)[None, :]
    shift = tl.zeros((), tl.int64)
    while start + BLOCK * RUN <= count:
        tl.store(y + start + index, read_runs(sources, insides, shift, -1, STRIDE, RUN))
        start, shift = start + period[0], shift + period[1]
    # A mask that may end anywhere rules out 16-byte stores, so only the last block has one.
    if start < count:
        left = (count - start).to(tl.int32)
        exist = (1 << tl.minimum(tl.maximum(left - tl.arange(0, BLOCK) * RUN, 0), RUN)) - 1
        tl.store(y + start + index, read_runs(sources, insides, shift, exist, STRIDE, RUN), index < left)


class Unfold(Plugin):
    """Copies every sliding window of an image into a column, as `torch.nn.Unfold` does.

    Input: `x` [N, C, H, W], float32, float16, bfloat16, int8, int32 or int64. Output: [N, C*kh*kw, Ho*Wo], of the same
    type, where `Ho = (H + 2*ph - dh*(kh - 1) - 1) // sh + 1`, and Wo likewise.

    `y[n, (c*kh + i)*kw + j, a*Wo + b]` is `x[n, c, a*sh - ph + i*dh, b*sw - pw + j*dw]`, or 0 outside the image.
    """

    name = "TorchUnfoldPluginDynamic"

    kernel_size: Pair = Field(description="(kh, kw), the size of a window.")
    dilation: Pair = Field((1, 1), description="(dh, dw), the distance between the elements of a window.")
    padding: tuple[int, int] = Field((0, 0), description="(ph, pw), the zeros around the image.")
    stride: Pair = Field((1, 1), description="(sh, sw), the distance between windows.")

    def outputs(self, x: Spec) -> Spec:
        x.expect("x", (*FLOATS, *INDICES, int8), rank=4)
        require(min(self.padding) >= 0, "padding is negative")
        down, across = self._windows(x.shape)
        return Spec(x.dtype, (x.shape[0], x.shape[1] * self.kernel_size[0] * self.kernel_size[1], down * across))

    def launch(self, run: Launcher, x: Buffer) -> None:
        (y,), across = run.outputs, self._windows(x.shape)[1]
        # With a stride, runs would scatter a warp's loads over too many cache lines. A run spans two lines at most.
        length = 16 // x.dtype.itemsize if self.stride[1] == 1 else 1
        length = min(length, tile_length(across + 2, 32) // 2)
        usual = (maximum(x.size, y.size) < 2**31) & (across + 1 >= length)
        self._launch(run, x, length, wide=False, when=usual)
        self._launch(run, x, 1, wide=True, when=1 - usual)

    def reference(self, x: np.ndarray) -> np.ndarray:
        padded = np.pad(x, [(0, 0), (0, 0), *((each, each) for each in self.padding)])
        rows, columns = (
            np.arange(size)[:, None] * dilation + np.arange(count) * stride
            for size, dilation, stride, count in zip(
                self.kernel_size, self.dilation, self.stride, self._windows(x.shape), strict=True
            )
        )
        windows = padded[:, :, rows[:, None, :, None], columns[:, None, :]]
        return windows.reshape(len(x), math.prod(windows.shape[1:4]), math.prod(windows.shape[4:]))

    def _launch(self, run: Launcher, x: Buffer, length: int, wide: bool, when: Dim) -> None:
        (y,), (batch, channels, height, width), (down, across) = run.outputs, x.shape, self._windows(x.shape)
        is_small = is_static(y.size) and y.size < 2**20
        block, programs = (1024, 4000) if length == 1 else (128 if is_small else 256, 500)
        steps = work_share(y.size // (block * length), programs, least=1, most=8)
        together = 16 // x.dtype.itemsize  # so that every step is aligned like the first
        planes = cdiv(batch * channels, together * steps) * together
        period = (planes * product(self.kernel_size) * down * across, planes * height * width)
        divisors = [(size,) if wide else divisor_of(size) for size in (down, across)]
        sizes = (y.size, period, (height, width, *divisors))
        window = Window(self.kernel_size, self.dilation, self.padding, self.stride)
        tile = (wide, 2 if known_divisor(across) % length else 1, length, block)
        run(unfold, cdiv(minimum(y.size, period[0]), block * length), x, y, *sizes, window, *tile, when=when)

    def _windows(self, shape: Any) -> list[Any]:
        settings = zip(shape[2:], self.kernel_size, self.dilation, self.padding, self.stride, strict=True)
        return [
            cdiv(maximum(length + 2 * padding - dilation * (size - 1), 0), stride)
            for length, size, dilation, padding, stride in settings
        ]


@helper
def sliding_window(length: Dim, table: Any, taps: Any, limit: Any, step: Any) -> list[int]:
    """The size, dilation and stride of the windows whose indices cover an axis of `length`.

    The indices, with a row for each tap, are either the constant `table` or `Range(0, limit, step) + taps`.
    """
    indices = (table or taps).value
    require(indices.ndim == 2 and indices.size, "the indices are not a table of taps by windows")
    size, count = indices.shape
    dilation = int(indices[1, 0]) if size > 1 else 1
    starts = length - dilation * (size - 1)
    if table is None:
        stride = int(step.value)
        ends_there = count == 1 and (limit.value if limit.constant else limit.elements) == starts
    else:
        stride = int(indices[0, 1]) if count > 1 else static(starts, "the length of the axis")
        ends_there = stride > 0 and cdiv(starts, stride) == count
    regular = np.array_equal(indices, np.arange(size)[:, None] * dilation + np.arange(count) * stride)
    require(regular and min(dilation, stride) > 0, "the indices are not those of a sliding window")
    require(ends_there, "the windows do not run to the end of the axis")
    return [size, dilation, stride]
