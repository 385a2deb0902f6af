"""Scatters wide rows without atomic operations on their elements.

The edges are first sorted into a bucket for each row of the data. Each row then reads its own updates, and is written
once. Edges that do not fit their bucket go to float32 totals with the atomic kernel, and their rows start from those.

`buckets` holds the members of all buckets, the capacity of each, the counters, and the spacing of those. The first
counter is that of the edges that did not fit, and the degrees of the rows follow it.
"""

from typing import Any

from onnx2trtplug.sdk import kernel, tl

from ._atomics import starting_values
from ._routes import follow


@kernel
def degree_of(row: tl.tensor, buckets: Any) -> tl.tensor:
    return buckets[2] + (1 + row) * buckets[3]


@kernel
def fill_buckets(
    buckets: Any, overflows: Any, data: tl.tensor, totals: tl.tensor, routes: Any, sizes: Any,
    REDUCTION: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """List the edges that do not fit in `overflows`. The first such edge of a row starts that row's totals."""
    members, capacity = buckets[0], buckets[1]
    edges, width = sizes
    edge = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    target, source, valid = follow(edge, edge < edges, routes)
    slot = tl.atomic_add(degree_of(target, buckets), 1, valid, sem="relaxed")
    tl.store(members + target * capacity + slot, source, valid & (slot < capacity))
    is_late, is_first = (valid & (slot >= capacity)).to(tl.int32), valid & (slot == capacity)
    late_count = tl.sum(is_late)
    if late_count > 0:
        listed = tl.atomic_add(overflows[1], late_count, sem="relaxed")
        tl.store(overflows[0] + listed + tl.cumsum(is_late, 0) - 1, edge, is_late > 0)
        for left in range(0, width * tl.max(is_first.to(tl.int32)), 8):
            column = left + tl.arange(0, 8)[None, :]
            at, mask = target[:, None] * width + column, is_first[:, None] & (column < width)
            tl.store(totals + at, starting_values(data, at, mask, tl.float32, REDUCTION), mask)


@kernel
def combine(total: tl.tensor, values: tl.tensor, REDUCTION: tl.constexpr) -> tl.tensor:
    if REDUCTION == "add":
        total += values
    elif REDUCTION == "mul":
        total *= values
    elif REDUCTION == "max":
        total = tl.maximum(total, values, propagate_nan=tl.PropagateNan.ALL)
    else:
        total = tl.minimum(total, values, propagate_nan=tl.PropagateNan.ALL)
    return total


@kernel
def load_members(bucket: tl.tensor, first: tl.tensor, count: tl.tensor, DEPTH: tl.constexpr) -> Any:
    sources: Any = ()
    for step in tl.static_range(DEPTH):
        sources += (tl.load(bucket + first + step, first + step < count, 0),)
    return sources


@kernel
def reduce_buckets(
    updates: tl.tensor, data: tl.tensor, totals: tl.tensor, y: tl.tensor, buckets: Any, sizes: Any,
    REDUCTION: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    members, capacity = buckets[0], buckets[1]
    rows, width = sizes
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    degree = tl.load(degree_of(row, buckets), row < rows, 0)
    held = tl.minimum(degree, tl.cast(capacity, tl.int32))
    longest = tl.max(held)
    for left in range(tl.program_id(1) * COLUMNS, width, tl.num_programs(1) * COLUMNS):
        column = left + tl.arange(0, COLUMNS)[None, :]
        at, inside = row * width + column, (row < rows) & (column < width)
        sources = load_members(members + row * capacity, 0, held, DEPTH)
        total = starting_values(data, at, inside, tl.float32, None)
        total = tl.load(totals + at, inside & (degree > held), total)
        for first in range(0, longest, DEPTH):
            # All the loads of a step, and the next step's sources, are started before the first result is needed.
            loaded: Any = ()
            for step in tl.static_range(DEPTH):
                start = updates + sources[step].to(tl.int64) * width
                loaded += (tl.load(start + column, inside & (first + step < held)),)
            sources = load_members(members + row * capacity, first + DEPTH, held, DEPTH)
            for step in tl.static_range(DEPTH):
                total = tl.where(first + step < held, combine(total, loaded[step].to(tl.float32), REDUCTION), total)
        tl.store(y + at, total, inside)
