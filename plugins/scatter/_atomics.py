"""Scatters with atomic operations, which works for any number of updates to one place."""

from typing import Any

from onnx2trtplug.sdk import kernel, tl

from ._routes import follow


@kernel
def with_winning_nan(values: tl.tensor, REDUCTION: tl.constexpr) -> tl.tensor:
    """Give NaN the bits that win when `combine_atomically` compares floats as integers, so that NaN spreads."""
    if values.dtype == tl.float32 and (REDUCTION == "max" or REDUCTION == "min"):
        bits = tl.where(values != values, 0x7FFFFFFF if REDUCTION == "max" else -1, values.to(tl.int32, bitcast=True))
        values = bits.to(tl.float32, bitcast=True)
    return values


@kernel
def multiply_atomically(places: tl.tensor, factors: tl.tensor, mask: tl.tensor) -> None:
    """The GPU has no such instruction. Take the value out, leaving a 1, and put the product back.

    Whatever another thread has left there in the meantime comes back as the next factor.
    """
    BITS: tl.constexpr = tl.int64 if factors.dtype == tl.int64 else tl.int32
    places = places.to(tl.pointer_type(BITS))
    ones = tl.full(factors.shape, 1, factors.dtype).to(BITS, bitcast=True)
    pending = tl.broadcast_to(mask, factors.shape)
    while tl.max(pending.to(tl.int32)) > 0:
        products = factors * tl.atomic_xchg(places, ones, pending, sem="relaxed").to(factors.dtype, bitcast=True)
        displaced = tl.atomic_xchg(places, products.to(BITS, bitcast=True), pending, sem="relaxed")
        factors = displaced.to(factors.dtype, bitcast=True)
        pending &= displaced != ones


@kernel
def combine_atomically(places: tl.tensor, values: tl.tensor, mask: tl.tensor, REDUCTION: tl.constexpr) -> None:
    if REDUCTION == "add" or REDUCTION == "mean":
        tl.atomic_add(places, values, mask, sem="relaxed")
    elif REDUCTION == "mul":
        multiply_atomically(places, values, mask)
    elif values.dtype == tl.float32:
        # Positive floats are ordered as signed integers are, and negative ones in reverse as unsigned integers.
        bits = with_winning_nan(values, REDUCTION).to(tl.int32, bitcast=True)
        signed, unsigned = places.to(tl.pointer_type(tl.int32)), places.to(tl.pointer_type(tl.uint32))
        if REDUCTION == "max":
            tl.atomic_max(signed, bits, mask & (bits >= 0), sem="relaxed")
            tl.atomic_min(unsigned, bits.to(tl.uint32, bitcast=True), mask & (bits < 0), sem="relaxed")
        else:
            tl.atomic_min(signed, bits, mask & (bits >= 0), sem="relaxed")
            tl.atomic_max(unsigned, bits.to(tl.uint32, bitcast=True), mask & (bits < 0), sem="relaxed")
    elif REDUCTION == "max":
        tl.atomic_max(places, values, mask, sem="relaxed")
    else:
        tl.atomic_min(places, values, mask, sem="relaxed")


@kernel
def starting_values(
    data: tl.tensor, at: tl.tensor, mask: tl.tensor, DTYPE: tl.constexpr, REDUCTION: tl.constexpr
) -> tl.tensor:
    """Return elements of the data, or zeros if there is none, as totals for `combine_atomically`."""
    if data is None:
        values = tl.zeros(at.shape, DTYPE)
    else:
        values = with_winning_nan(tl.load(data + at, mask).to(DTYPE), REDUCTION)
    return values


@kernel
def start_totals(
    data: tl.tensor, totals: tl.tensor, counts: tl.tensor, size: tl.tensor, REDUCTION: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Copy the data, or zeros if there is none, to the totals. A mean also counts the values of each element."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(totals + at, starting_values(data, at, at < size, totals.dtype.element_ty, REDUCTION), at < size)
    if counts is not None:
        tl.store(counts + at, 1, at < size)


@kernel
def scatter_atomically(
    updates: tl.tensor, totals: tl.tensor, counts: tl.tensor, overflows: Any, routes: Any, sizes: Any,
    REDUCTION: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Combine the edges into the totals: all of them, or only the `overflows`, which are a list and its length."""
    edges, width = sizes
    if overflows is not None:
        edges = tl.load(overflows[1])
    for first in range(tl.program_id(0).to(tl.int64) * ROWS, edges, tl.num_programs(0).to(tl.int64) * ROWS):
        edge = first + tl.arange(0, ROWS)[:, None]
        exists = edge < edges
        if overflows is not None:
            edge = tl.load(overflows[0] + edge, exists, 0).to(tl.int64)
        target, source, valid = follow(edge, exists, routes)
        # Without sources, an update can be loaded before its index has arrived.
        readable = valid if len(routes[3]) > 0 else exists
        for left in range(tl.program_id(1) * COLUMNS, width, tl.num_programs(1) * COLUMNS):
            column = left + tl.arange(0, COLUMNS)[None, :]
            values = tl.load(updates + source * width + column, readable & (column < width))
            at, mask = target * width + column, valid & (column < width)
            combine_atomically(totals + at, values.to(totals.dtype.element_ty), mask, REDUCTION)
            if counts is not None:
                tl.atomic_add(counts + at, 1, mask, sem="relaxed")


@kernel
def copy_targets(
    source: tl.tensor, copy: tl.tensor, routes: Any, sizes: Any,
    REDUCTION: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Copy just the rows that edges lead to: from the data to the totals, or from those to the output."""
    edges, width = sizes
    edge = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    target, _, valid = follow(edge, edge < edges, routes)
    for left in range(tl.program_id(1) * COLUMNS, width, tl.num_programs(1) * COLUMNS):
        column = left + tl.arange(0, COLUMNS)[None, :]
        at, mask = target * width + column, valid & (column < width)
        tl.store(copy + at, starting_values(source, at, mask, copy.dtype.element_ty, REDUCTION), mask)


@kernel
def finish_totals(totals: tl.tensor, counts: tl.tensor, y: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Round the totals to the output's type. A mean is divided first, and for integers rounded down."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(totals + at, at < size, 0)
    if counts is not None:
        count = tl.load(counts + at, at < size, 1)
        if values.dtype == tl.float32:
            values = values / count
        else:
            values = tl.where(values < 0, (values + 1) // count - 1, values // count)
    tl.store(y + at, values, at < size)
