"""Flattens each sample of several tensors and joins them."""

from itertools import accumulate

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    Buffer,
    Field,
    Launcher,
    Plugin,
    Spec,
    cdiv,
    kernel,
    product,
    require,
    tl,
)

from ._shapes import tile_length

INPUTS_PER_LAUNCH = 16  # each adds code and parameters to the kernel
TILE_BYTES = 4096


@kernel
def join(
    sources: tuple,
    y: tl.tensor,
    samples: tl.tensor,
    pitch: tl.tensor,
    widths: tuple,
    offsets: tuple,
    first_tiles: tuple,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    program = tl.program_id(0)
    for source in tl.static_range(len(sources)):
        if (program >= first_tiles[source]) & (program < first_tiles[source + 1]):
            tile = (program - first_tiles[source]).to(tl.int32)
            across = tl.cast((widths[source] + COLUMNS[source] - 1) // COLUMNS[source], tl.int32)
            row = (tile // across).to(tl.int64) * (TILE // COLUMNS[source]) + tl.arange(0, TILE // COLUMNS[source])
            column = (tile % across).to(tl.int64) * COLUMNS[source] + tl.arange(0, COLUMNS[source])
            mask = (row[:, None] < samples) & (column[None, :] < widths[source])
            values = tl.load(sources[source] + row[:, None] * widths[source] + column[None, :], mask)
            tl.store(y + offsets[source] + row[:, None] * pitch + column[None, :], values, mask)


class FlattenConcat(Plugin):
    """Flattens each sample of each input, and joins them in the order of the inputs.

    The inputs [N, ...] share N and a type, which is float32, float16 or bfloat16; their other axes are free. `y` is
    [N, L, 1, 1], where L is the number of elements in one sample of all inputs together.
    """

    name = "FlattenConcatCustom"

    axis: int = Field(1, ge=1, le=3, description="The axis of `y` that has length L.")
    ignoreBatch: int = Field(0, description="Has no effect: every sample is written.")

    def outputs(self, first: Spec, *others: Spec) -> Spec:
        first.expect("input 0", FLOATS)
        for index, x in enumerate((first, *others)):
            x.expect(f"input {index}", [first.dtype])
            require(x.rank and x.shape[0] == first.shape[0], f"input {index} ({x}) lacks the batch axis of {first}")
        length = sum(product(x.shape[1:]) for x in (first, *others))
        return Spec(first.dtype, [first.shape[0], *(length if axis == self.axis else 1 for axis in (1, 2, 3))])

    def launch(self, run: Launcher, *inputs: Buffer) -> None:
        (y,) = run.outputs
        samples, tile = y.shape[0], TILE_BYTES // y.dtype.itemsize
        widths = [product(x.shape[1:]) for x in inputs]
        parts = [part for part in zip(inputs, widths, accumulate(widths, initial=0), strict=False) if part[1] != 0]
        for start in range(0, len(parts), INPUTS_PER_LAUNCH):
            sources, spans, offsets = zip(*parts[start : start + INPUTS_PER_LAUNCH], strict=True)
            columns = [tile_length(span, tile) for span in spans]
            tiles = [cdiv(samples, tile // step) * cdiv(span, step) for span, step in zip(spans, columns, strict=True)]
            firsts = tuple(accumulate(tiles, initial=0))
            run(join, firsts[-1], sources, y, samples, y.shape[self.axis], spans, offsets, firsts, tuple(columns), tile)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        joined = np.concatenate([x.reshape(len(x), np.prod(x.shape[1:], dtype=int)) for x in inputs], axis=1)
        return np.moveaxis(joined[:, :, None, None], 1, self.axis)
