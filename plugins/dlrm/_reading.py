"""The parts of the DLRM kernels that find and read a sample's vectors.

A sample's stack has one vector to a row. Settings that differ from row to row, such as the table or the column of ids,
are run-length encoded: *runs* are pairs of a first row and the value from that row on. A *view* says where a sample's
items lie in a tensor. It is five such runs: the pointer, the start, the stride between samples, the step between items,
and the number of items. A sixth entry is a number by which the start grows with each row.

`sources` says where some rows come from. It holds the view of the vectors that are given as inputs, the runs of the
tables, the placement of rows in host memory, the views of the ids, offsets and weights, and the runs of a flag for bags
that are averaged. Any but the first and the last may be None.
"""

from typing import Any

from onnx2trtplug.sdk import kernel, tl

# Index `sources` with these, and never unpack it. An assignment turns its constants into tensors, and Triton 3.6 then
# takes two views with equally many numbers for the same type, however those are nested, and reuses the wrong code.
GIVEN, TABLES, PLACEMENT, IDS, OFFSETS, WEIGHTS, MEANS = range(7)


@kernel
def by_row(runs: Any, row: tl.tensor) -> tl.tensor:
    """Decode `runs`: return the value that each row has."""
    values = runs[0][1] + tl.zeros(row.shape, tl.int32)
    for index in tl.static_range(1, len(runs)):
        values = tl.where(row >= runs[index][0], runs[index][1], values)
    return values


@kernel
def open_view(view: Any, row: tl.tensor, sample: tl.tensor, live: tl.tensor, UNIT: tl.constexpr = 1) -> Any:
    """Return a pointer to each row's first item, the step between its items, and their number."""
    first = (
        by_row(view[0], row)
        + (by_row(view[1], row) + row.to(tl.int64) * view[5] + sample * by_row(view[2], row)) * UNIT
    )
    return first, by_row(view[3], row).to(tl.int64), tl.where(live, by_row(view[4], row), 0)


@kernel
def bag_bounds(offsets: Any, row: tl.tensor, sample: tl.tensor, live: tl.tensor, items: tl.tensor) -> Any:
    """Return the first item of each row's bag and the one after its last, clamped as ONNX's Slice clamps them."""
    first, step, count = open_view(offsets, row, sample, live)
    begin = tl.load(first + sample * step, sample < count, 0).to(tl.int64)
    end = tl.where(sample + 1 < count, tl.load(first + (sample + 1) * step, sample + 1 < count, 0), items)
    begin, end = tl.where(begin < 0, begin + items, begin), tl.where(end < 0, end + items, end)
    return tl.minimum(tl.maximum(begin, 0), items), tl.minimum(tl.maximum(end, 0), items)


@kernel
def count_bits(bits: tl.tensor) -> tl.tensor:
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return (((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24


@kernel
def locate(sources: Any, row: tl.tensor, ids: tl.tensor, wanted: tl.tensor, WIDTH: tl.constexpr) -> Any:
    """Return pointers to the table rows that `ids` name, and a mask of the ids that are in range."""
    rows = by_row(sources[TABLES][2], row)
    index = ids.to(tl.int64)
    index = tl.where(index < 0, index + rows, index)
    found = wanted & (index >= 0) & (index < rows)
    base = by_row(sources[TABLES][0], row)
    index += by_row(sources[TABLES][1], row)
    if sources[PLACEMENT] is not None:
        # The directory has one entry for each 32 rows: a bit for each row that is on the GPU, and the number of such
        # rows before them. It is small enough to stay in the L2 cache.
        entry = tl.load(sources[PLACEMENT][0] + (index >> 5), found, 0)
        bits, place = entry.to(tl.uint32), (index & 31).to(tl.uint32)
        before = (entry >> 32) + count_bits(bits ^ (bits >> place << place)).to(tl.int64)
        on_gpu = ((bits >> place) & 1) != 0
        base, index = tl.where(on_gpu, base, sources[PLACEMENT][1]), tl.where(on_gpu, before, index - before)
    return base + index * WIDTH, found


@kernel
def locate_given(sources: Any, row: tl.tensor, sample: tl.tensor, live: tl.tensor, WIDTH: tl.constexpr) -> Any:
    """Return pointers to the vectors that are given as inputs, and a mask of the rows that have one."""
    vector, _, length = open_view(sources[GIVEN], row, sample, live, WIDTH)
    return vector, length > 0


@kernel
def read(place: Any, column: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Load a tile. `place` is a pointer and a mask for each of its rows, and `column` broadcasts to its shape."""
    rows, present = place
    # Triton 3.8 forgets the alignment of pointers that were chosen by `where`, and would load single elements.
    BYTES: tl.constexpr = WIDTH * rows.dtype.element_ty.primitive_bitwidth // 8
    pointers = tl.multiple_of(rows[:, None] + column, (1, min(BYTES & -BYTES, 16)))
    return tl.load(pointers, present[:, None] & (column < WIDTH), 0)


@kernel
def open_bags(sources: Any, row: tl.tensor, sample: tl.tensor, live: tl.tensor) -> Any:
    """Return the size of each row's bag, then its ids, and then its weights if there are any.

    Each of those two is a pointer to the first and the step between them, and the weights also have a count. A plain
    lookup is a bag of one member, and a given vector is an empty bag.
    """
    first, step, end = open_view(sources[IDS], row, sample, live)
    begin = tl.zeros_like(end)
    if sources[OFFSETS] is not None:
        begin, end = bag_bounds(sources[OFFSETS], row, sample, live, end)
    size = tl.maximum(end - begin, 0).to(tl.int32)
    bags: Any = (size, (first + begin * step, step))
    if sources[WEIGHTS] is not None:
        weights, weight_step, count = open_view(sources[WEIGHTS], row, sample, live)
        weighted = tl.maximum(tl.minimum(count, end) - begin, 0).to(tl.int32)
        bags += ((weights + begin * weight_step, weight_step, weighted),)
    return bags


@kernel
def member_id(bags: Any, member: Any) -> tl.tensor:
    first, step = bags[1]
    return tl.load(first + member * step, member < bags[0], 0)


@kernel
def member_weight(bags: Any, member: Any) -> tl.tensor:
    """Return the weight of one member of each bag, which is 1 in a bag that has no weights."""
    first, step, count = bags[2]
    return tl.load(first + member * step, (member < count) & (member < bags[0]), 1).to(tl.float32)


@kernel
def mean_factor(sources: Any, row: tl.tensor, bags: Any) -> tl.tensor:
    """Return 1 over the size of each bag that is averaged, and 1 for the other rows."""
    return 1 / tl.where(by_row(sources[MEANS], row) != 0, tl.maximum(bags[0], 1), 1).to(tl.float32)
