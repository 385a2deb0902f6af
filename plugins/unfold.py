"""torch.nn.Unfold, also known as im2col."""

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
    maximum,
    require,
    static,
    tl,
)

from ._gather import gather, scatter
from ._shapes import Pair


@kernel
def unfold(
    x: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    KERNEL: tl.constexpr,
    DILATION: tl.constexpr,
    PADDING: tl.constexpr,
    STRIDE: tl.constexpr,
    INDEX: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SPREAD: tl.constexpr,
) -> None:
    """The output is a matrix with a row for each plane and tap, and a column for each window.

    The source of an element is the sum of a part that its row decides and one that its column does.
    """
    across = tl.cast(across, INDEX)
    columns = tl.cast(down, INDEX) * across
    blocks = tl.cdiv(columns, COLUMNS).to(tl.int32)
    row = (tl.program_id(0) // blocks).to(INDEX) * ROWS + tl.arange(0, ROWS)[:, None]
    column = (tl.program_id(0) % blocks).to(INDEX) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    exists = (row < rows) & (column < columns)

    plane = row // (KERNEL[0] * KERNEL[1])
    tap_y = (row // KERNEL[1] % KERNEL[0]).to(tl.int32) * DILATION[0] - PADDING[0]
    tap_x = (row % KERNEL[1]).to(tl.int32) * DILATION[1] - PADDING[1]
    top, left = (column // across).to(tl.int32) * STRIDE[0], (column % across).to(tl.int32) * STRIDE[1]
    # As unsigned numbers, those before the start lie beyond the end.
    inside = (top + tap_y).to(tl.uint32) < tl.cast(height, tl.uint32)
    inside &= (left + tap_x).to(tl.uint32) < tl.cast(width, tl.uint32)
    source = x + ((plane * height + tap_y) * width + tap_x) + (top.to(INDEX) * width + left)
    if SPREAD == 2:
        scatter(y + row * columns + column, gather(source, exists & inside), exists)
    elif SPREAD == 1:
        tl.store(y + row * columns + column, gather(source, exists & inside), exists)
    else:
        tl.store(y + row * columns + column, tl.load(source, exists & inside, 0), exists)


class Unfold(Plugin):
    """Copies every sliding window of an image into a column, as `torch.nn.Unfold` does.

    Input: `x` [N, C, H, W], of any float or integer type. Output: [N, C*kh*kw, Ho*Wo], of the same type, where
    `Ho = (H + 2*ph - dh*(kh - 1) - 1) // sh + 1`, and Wo likewise.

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
        (y,) = run.outputs
        rows, columns = y.shape[0] * y.shape[1], y.shape[2]
        tile_rows, tile_columns = 8, 256
        programs = cdiv(rows, tile_rows) * cdiv(columns, tile_columns)
        index = INDICES[not (is_static(x.size, y.size) and x.size + y.size < 2**30)]
        sizes = (rows, *x.shape[2:], *self._windows(x.shape))
        window = (self.kernel_size, self.dilation, self.padding, self.stride)
        run(unfold, programs, x, y, *sizes, *window, index, tile_rows, tile_columns, 0, num_warps=4)

    def reference(self, x: np.ndarray) -> np.ndarray:
        padded = np.pad(x, [(0, 0), (0, 0), *((each, each) for each in self.padding)])
        rows, columns = (
            np.arange(size)[:, None] * dilation + np.arange(count) * stride
            for size, dilation, stride, count in zip(
                self.kernel_size, self.dilation, self.stride, self._windows(x.shape), strict=True
            )
        )
        return padded[:, :, rows[:, None, :, None], columns[:, None, :]].reshape(
            self.outputs(Spec(x.dtype, x.shape)).shape
        )

    def _windows(self, shape: Any) -> list[Dim]:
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
