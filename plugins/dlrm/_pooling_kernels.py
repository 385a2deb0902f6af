"""The kernels that pool bags of table rows into a buffer of vectors. `_pooling.py` describes their settings."""

from typing import Any

from onnx2trtplug.sdk import kernel, tl

from ._reading import TABLES, locate, locate_given, mean_factor, member_id, member_weight, open_bags, read

MOST_PARTS = 128
"""The most programs that share the members of one bag."""
GROUP = 128
"""The bags among which one program looks for outliers."""


@kernel
def add_members(
    total: tl.tensor, sources: Any, row: tl.tensor, bags: Any, share: tl.tensor, column: tl.tensor,
    WIDTH: tl.constexpr, TILE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Add this program's members of each bag to `total`. The next turn's ids are loaded while a turn's rows are."""
    TOGETHER: tl.constexpr = TILE.together
    TURN: tl.constexpr = TILE.shares * TOGETHER
    start, stride = (tl.program_id(2) * TURN, tl.num_programs(2) * TURN) if TILE.splits else (0, TURN)
    ids: Any = ()
    for ahead in tl.static_range(TOGETHER):
        ids += (member_id(bags, start + ahead * TILE.shares + share),)
    for turn in range(start, tl.max(bags[0]), stride):
        terms: Any = ()
        next_ids: Any = ()
        for ahead in tl.static_range(TOGETHER):
            member = turn + ahead * TILE.shares + share
            terms += (read(locate(sources, row, ids[ahead], member < bags[0], WIDTH), column, WIDTH),)
            next_ids += (member_id(bags, member + stride),)
        for ahead in tl.static_range(TOGETHER):
            term = terms[ahead].to(tl.float32)
            if len(bags) == 3:
                term *= member_weight(bags, turn + ahead * TILE.shares + share)[:, None]
            total += term
        ids = next_ids
    return total


@kernel
def pool_tile(
    vectors: tl.tensor, sums: Any, sources: Any, scales: Any, samples: Any, longest: Any, first: tl.tensor,
    own_row: tl.tensor, start: tl.tensor, ROWS: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Pool the columns from `start` on of the samples from `first` on. Leave out the bags that exceed `longest`."""
    WIDTH: tl.constexpr = ROWS.width
    SAMPLES: tl.constexpr = TILE.samples
    SHARES: tl.constexpr = TILE.shares
    COLUMNS: tl.constexpr = TILE.columns
    lane = tl.arange(0, SAMPLES * SHARES)
    sample, share, row = first + lane // SHARES, lane % SHARES, own_row + tl.zeros_like(lane)
    column, live = start + tl.arange(0, COLUMNS)[None, :], sample < samples
    copies = live & (share == 0) & (tl.program_id(2) == 0)
    total = read(locate_given(sources, row, sample, copies, WIDTH), column, WIDTH).to(tl.float32)
    if sources[TABLES] is not None:
        bags = open_bags(sources, row, sample, live)
        sizes = bags[0]
        if longest is not None:
            live &= sizes <= longest
            bags = (tl.where(live, sizes, 0),) + bags[1:]  # noqa: RUF005 (Triton cannot unpack into a tuple)
        total = add_members(total, sources, row, bags, share, column, WIDTH, TILE)
        total *= mean_factor(sources, row, bags)[:, None]
    if SHARES > 1:
        total = tl.sum(total.reshape(SAMPLES, SHARES, COLUMNS), 1)
        live = first + tl.arange(0, SAMPLES) < samples
        if longest is not None:
            live &= tl.max(sizes.reshape(SAMPLES, SHARES), 1) <= longest
    if scales is not None:
        total *= tl.load(scales + own_row)
    inside = live[:, None] & (column < WIDTH)
    if sums is not None:
        parts = tl.num_programs(2)
        tl.store(sums + (tl.program_id(0) * parts + tl.program_id(2)) * WIDTH + column, total, inside & (parts > 1))
        inside &= parts == 1
    each = first + tl.arange(0, SAMPLES)[:, None]
    tl.store(vectors + (each * ROWS.count + own_row) * WIDTH + column, total, inside)


@kernel
def pool_outliers(
    vectors: tl.tensor, sources: Any, scales: Any, samples: Any, longest: Any, index: tl.tensor, own_row: tl.tensor,
    ROWS: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Look through GROUP bags, and pool a few columns of each one that exceeds `longest`.

    A group's bags are far apart, so that a run of long bags is spread over many programs.
    """
    SLICES: tl.constexpr = (ROWS.width + TILE.columns - 1) // TILE.columns
    sample = index // SLICES + tl.arange(0, GROUP).to(tl.int64) * ((samples + GROUP - 1) // GROUP)
    sizes = open_bags(sources, own_row + tl.zeros((GROUP,), tl.int32), sample, sample < samples)[0]
    waiting = tl.where(sizes > longest, sample, -1)
    found, start = tl.max(waiting), index % SLICES * TILE.columns
    while found >= 0:
        pool_tile(vectors, None, sources, scales, samples, None, found, own_row, start, ROWS, TILE)
        found = tl.max(tl.where(waiting < found, waiting, -1))


@kernel
def pool(
    vectors: tl.tensor, sums: Any, sources: Any, scales: Any, samples: Any, longest: Any, ROWS: tl.constexpr,
    TILE: tl.constexpr, OUTLIER_TILE: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is bags, columns and parts. If bags have several parts, their sums go to `sums` for `add_parts`.

    With an OUTLIER_TILE, the grid ends with programs that take the bags which exceed `longest`.
    """
    index, own_row = tl.program_id(0) // ROWS.taken, ROWS.first + tl.program_id(0) % ROWS.taken
    first, start = index.to(tl.int64) * TILE.samples, tl.program_id(1) * TILE.columns
    if OUTLIER_TILE is None or first < samples:
        pool_tile(vectors, sums, sources, scales, samples, longest, first, own_row, start, ROWS, TILE)
    elif start == 0:
        searcher = index - (samples + TILE.samples - 1) // TILE.samples
        pool_outliers(vectors, sources, scales, samples, longest, searcher, own_row, ROWS, OUTLIER_TILE)


@kernel
def add_parts(vectors: tl.tensor, sums: tl.tensor, parts: Any, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    WIDTH: tl.constexpr = ROWS.width
    bag, part = tl.program_id(0), tl.arange(0, MOST_PARTS)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.sum(read((sums + (bag * parts + part) * WIDTH, part < parts), column[None, :], WIDTH), 0)
    place = (bag // ROWS.taken * ROWS.count + ROWS.first + bag % ROWS.taken).to(tl.int64)
    tl.store(vectors + place * WIDTH + column, total, column < WIDTH)
