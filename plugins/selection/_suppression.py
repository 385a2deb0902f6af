"""Greedy non-maximum suppression, for many independent rows of candidates, in memory that grows with their number.

A box is kept unless a better box that is kept overlaps it. That is serial, but most boxes can be settled at once.
A few short rows are left to `_short_rows`. Other rows are sorted, and then take these steps:

1. `arrange` copies the boxes into a list in the order of their scores.
2. In a round, `find_leaders` keeps every box that no better one overlaps, and `drop_covered` drops every box that a
   leader overlaps. What remains is a smaller problem of the same kind, which the next round takes.
3. `finish` goes through the remaining boxes in order, with one program for each row, and lists all that were kept.

With many rows step 2 is left out, because step 3 alone then fills the GPU, and stops when it has enough boxes.

A list is float32 [rows, FIELDS, length]. Its fields are four coordinates, the area, the class and the rank.
"""

from typing import Any

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, float32, int32, kernel, minimum, tl

from ..sort._launch import launch_sort
from ._boxes import Boxes
from ._candidates import (
    BY_CLASS,
    Criteria,
    Kept,
    intersect,
    iou_threshold,
    limit_of,
    load_candidates,
    overlaps,
    passes,
    spread,
)
from ._short_rows import is_short, launch_short_rows

FIELDS = 7
DROPPED, OPEN, KEPT = 0, 1, 2
ROUNDS = (128, 128, 1536)
"""A row gets as many rounds as there are numbers here that its length exceeds."""
COUNTERS = 8
"""Each row has two counters for each round: the leaders that it found, and the boxes that remain after it."""
HEAD = 4
"""The first round looks for leaders in only the best 1 / HEAD of a row. Where boxes crowd, nearly all are there."""
FEW, MANY, WARPS = 8, 256, 4
"""A step compares FEW boxes, which every thread holds, with MANY, which the threads of WARPS warps share out."""
TILE, RUN, FINISH_WARPS = 32, 10, 8
"""`finish` settles TILE boxes in a step. When it lists boxes, each thread reads the states of RUN in a step."""


@kernel
def _load_list(boxes: tl.tensor, length: tl.tensor, index: tl.tensor, inside: tl.tensor) -> Any:
    """Return the fields of the entries at `index`. One that is not `inside` is an empty box."""
    return (
        tl.load(boxes + index, inside, other=0),
        tl.load(boxes + length + index, inside, other=0),
        tl.load(boxes + 2 * length + index, inside, other=0),
        tl.load(boxes + 3 * length + index, inside, other=0),
        tl.load(boxes + 4 * length + index, inside, other=0),
        tl.load(boxes + 5 * length + index, inside, other=0).to(tl.int32, bitcast=True),
        tl.load(boxes + 6 * length + index, inside, other=0).to(tl.int32, bitcast=True),
    )


@kernel
def _store_list(boxes: tl.tensor, length: tl.tensor, index: tl.tensor, box: Any, chosen: tl.tensor) -> None:
    for field in tl.static_range(FIELDS):
        tl.store(boxes + field * length + index, box[field].to(tl.float32, bitcast=True), chosen)


@kernel
def _append(boxes: tl.tensor, length: tl.tensor, counter: tl.tensor, box: Any, chosen: tl.tensor) -> None:
    """Add the chosen entries of a column to a list that other programs add to as well."""
    slot = tl.atomic_add(counter + tl.zeros(chosen.shape, tl.int32), 1, chosen, sem="relaxed")
    _store_list(boxes, length, slot, box, chosen)


@kernel
def _covered(
    box: Any, boxes: tl.tensor, length: tl.tensor, count: tl.tensor, threshold: tl.tensor, criteria: Any,
    STEP: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return, for a column of boxes, whether any of the first `count` in a list overlaps each."""
    hits = tl.zeros((box[0].shape[0], STEP), tl.int1)
    for start in range(0, count, STEP):
        index = start + tl.arange(0, STEP)[None, :]
        hits |= overlaps(box, _load_list(boxes, length, index, index < count), threshold, criteria)
    return tl.max(hits.to(tl.int32), 1) == 1


@kernel
def arrange(source: Any, ranked: Any, criteria: Any, work: Any, length: tl.tensor) -> None:
    boxes, states, counters = work
    parts = tl.cdiv(tl.cast(length, tl.int32), MANY)
    row, rank = (tl.program_id(0) // parts).to(tl.int64), tl.program_id(0) % parts * MANY + tl.arange(0, MANY)
    inside = rank < length
    valid = inside & passes(tl.load(ranked[0] + row * length + rank, inside, other=0), criteria)
    column = tl.load(ranked[1] + row * length + rank, inside, other=0)
    a, b, c, d, area, label = load_candidates(source, criteria, row, column, valid)
    _store_list(boxes + row * FIELDS * length, length, rank, (a, b, c, d, area, label, rank), inside)
    tl.store(states + row * length + rank, tl.where(valid, OPEN, DROPPED), inside)
    tl.store(counters + row * COUNTERS + rank, 0, rank < COUNTERS)


@kernel
def _open_boxes(lists: Any, length: tl.tensor, turn: Any) -> Any:
    """Return this program's first entry, the length of its list, FEW boxes, and which of them are open.

    The first round, whose `turn` is None, reads the full list. A later round lists only boxes that are open
    when it begins.
    """
    boxes, _leaders, states, counters = lists
    row, first = tl.program_id(1).to(tl.int64), tl.program_id(0) * FEW
    index = first + tl.arange(0, FEW)[:, None]
    # Entries past the end are junk. They are loaded all the same, so that these loads need not wait for the count.
    box = _load_list(boxes + row * FIELDS * length, length, index, index < length)
    if turn is None:
        end = tl.cast(length, tl.int32)
        is_open = tl.load(states + row * length + index, index < end, other=DROPPED) == OPEN
    else:
        end = tl.load(counters + row * COUNTERS + 2 * turn - 1)
        is_open = index < end
    return first, end, box, is_open


@kernel
def find_leaders(lists: Any, criteria: Any, length: tl.tensor, turn: Any) -> None:
    boxes, leaders, states, counters = lists
    row, threshold = tl.program_id(1).to(tl.int64), iou_threshold(criteria)
    first, end, box, is_open = _open_boxes(lists, length, turn)
    if tl.max(is_open.to(tl.int32)) == 1 if turn is None else first < end:
        # IoU > t means intersection > (area + other area) * t / (1 + t), which takes fewer steps for each pair.
        # The test errs towards overlap, and a box that it wrongly denies the lead is decided exactly later.
        share = 0.9999 * threshold / (1 + threshold)
        if turn is None:  # The full list is sorted, so no later box is better.
            end = tl.minimum(end, first + FEW)
        excess = tl.zeros((FEW, MANY), tl.float32)
        for start in range(0, end, MANY):
            index = start + tl.arange(0, MANY)[None, :]
            other = _load_list(boxes + row * FIELDS * length, length, index, index < end)
            width, height = intersect(box, other)
            counts = other[6] < box[6]
            if criteria[BY_CLASS]:
                counts &= other[5] == box[5]
            excess = tl.where(counts, tl.maximum(excess, width * height - share * other[4]), excess)
        leads = is_open & ~(tl.max(excess, 1, keep_dims=True) > share * box[4])
        tl.store(states + row * length + box[6], KEPT, leads)
        counter = counters + row * COUNTERS + (0 if turn is None else 2 * turn)
        _append(leaders + row * FIELDS * length, length, counter, box, leads)


@kernel
def drop_covered(lists: Any, criteria: Any, length: tl.tensor, turn: Any, remaining: tl.tensor) -> None:
    _boxes, leaders, states, counters = lists
    row, threshold = tl.program_id(1).to(tl.int64), iou_threshold(criteria)
    counter = counters + row * COUNTERS + (0 if turn is None else 2 * turn)
    count = tl.load(counter)
    first, end, box, is_open = _open_boxes(lists, length, turn)
    if tl.max(is_open.to(tl.int32)) == 1 if turn is None else first < end:
        if turn is not None:
            is_open = tl.load(states + row * length + box[6], is_open, other=DROPPED) == OPEN
        covered = _covered(box, leaders + row * FIELDS * length, length, count, threshold, criteria, MANY)[:, None]
        tl.store(states + row * length + box[6], DROPPED, is_open & covered)
        _append(remaining + row * FIELDS * length, length, counter + 1, box, is_open & ~covered)


@kernel
def _list_ranks(
    states: tl.tensor, length: tl.tensor, names: Any, listed: tl.tensor, most: tl.tensor, STATE: tl.constexpr
) -> tl.tensor:
    """List the first `most` ranks that are in STATE, or their entries in `names`. Return how many that are."""
    count, start = tl.cast(0, tl.int32), tl.cast(0, tl.int32)
    while (start < length) & (count < most):
        # Each thread takes RUN ranks in a row, so that one scan across the threads serves them all.
        first = start + RUN * tl.arange(0, 32 * FINISH_WARPS)
        found = tl.zeros(first.shape, tl.int32)
        loaded: Any = ()
        for step in tl.static_range(RUN):
            rank = first + step
            chosen = tl.load(states + rank, rank < length, other=DROPPED) == STATE
            loaded += ((chosen, rank if names is None else tl.load(names + rank, rank < length), found),)
            found += chosen.to(tl.int32)
        before = count + tl.cumsum(found, 0) - found
        for step in tl.static_range(RUN):
            slot = before + loaded[step][2]
            tl.store(listed + slot, loaded[step][1], loaded[step][0] & (slot < most))
        count, start = count + tl.sum(found, 0), start + RUN * 32 * FINISH_WARPS
    return tl.minimum(count, most)


@kernel
def finish(work: Any, columns: tl.tensor, criteria: Any, kept: Any, length: tl.tensor, most: tl.tensor) -> None:
    row = tl.program_id(0).to(tl.int64)
    boxes, accepted = work[0] + row * FIELDS * length, work[1] + row * FIELDS * length
    states, queue = work[2] + row * length, work[3] + row * length
    threshold, limit = iou_threshold(criteria), limit_of(criteria, most)
    queued = _list_ranks(states, length, None, queue, tl.cast(length, tl.int32), OPEN)
    count, start = tl.cast(0, tl.int32), tl.cast(0, tl.int32)
    tl.debug_barrier()
    while (start < queued) & (count < limit):
        # These stay vectors until they are compared. Given columns, Triton 3.6 puts whole rows in each thread.
        place = start + tl.arange(0, TILE)
        box = _load_list(boxes, length, tl.load(queue + place, place < queued, other=0), place < queued)
        column = spread(box, 1)
        beaten_by = overlaps(column, spread(box, 0), threshold, criteria) & (place[None, :] < place[:, None])
        alive = (place < queued) & ~_covered(column, accepted, length, count, threshold, criteria, TILE)
        # Each pass settles at least one more box, and the greedy result is the only one that a pass leaves as it is.
        keeps, changed = alive.to(tl.int32), tl.cast(1, tl.int32)
        while changed == 1:
            beaten = tl.max(tl.where(beaten_by, keeps[None, :], 0), 1)
            now = tl.where(alive, 1 - beaten, 0)
            keeps, changed = now, tl.max(keeps ^ now, 0)
        tl.store(states + box[6], KEPT, keeps == 1)
        _store_list(accepted, length, count + tl.cumsum(keeps, 0) - 1, box, keeps == 1)
        count, start = count + tl.sum(keeps, 0), start + TILE
        tl.debug_barrier()
    tl.store(kept[1] + row, _list_ranks(states, length, columns + row * length, kept[0] + row * most, limit, KEPT))


def launch_suppression(run: Launcher, boxes: Boxes, scores: Buffer, criteria: Criteria, length: Dim) -> Kept:
    """Suppress among the `length` best of each row of `scores`, whose last axis holds the candidates."""
    rows = scores.shape[0] * (1 if criteria.joint else criteria.classes)
    most = length if isinstance(criteria.limit, Buffer) else minimum(length, criteria.limit)
    run.require(scores.shape[-1] < 2**31 - RUN * 32 * FINISH_WARPS, "there are too many boxes")
    kept = Kept(run.workspace(int32, rows, most), run.workspace(int32, rows))
    launch_short_rows(run, boxes, scores, criteria, length, kept)
    with run.only_when(1 - is_short(rows, scores.shape[-1])):
        _launch_long_rows(run, boxes, scores, criteria, length, kept)
    return kept


def _launch_long_rows(run: Launcher, boxes: Boxes, scores: Buffer, criteria: Criteria, length: Dim, kept: Kept) -> None:
    rows, most = kept.columns.shape
    ranked = run.workspace(scores.dtype, rows, length), run.workspace(int32, rows, length)
    launch_sort(run, scores, scores.rank - 1, *ranked, length, descending=True)

    listed, leaders = (run.workspace(float32, rows, FIELDS, length) for _ in range(2))
    states, queue = (run.workspace(int32, rows, length) for _ in range(2))
    counters = run.workspace(int32, rows, COUNTERS)
    run(arrange, rows * cdiv(length, MANY), boxes, ranked, criteria, (listed, states, counters), length, num_warps=8)

    # Comparing all pairs pays unless the rows are so many, or the limit so low, that `finish` is quick alone.
    budget = (1 << 14) + (most > 512) * (1 << 18)
    remaining = [run.workspace(float32, FIELDS, minimum(rows * length, budget)) for _ in range(2)]
    for turn, least in enumerate(ROUNDS):
        when = (length > least) & (rows * length <= budget)
        lists = (remaining[1 - turn % 2] if turn else listed, leaders, states, counters)
        shared = (lists, criteria, length, run.variable(turn) if turn else None)
        run(find_leaders, (cdiv(length, FEW * (1 if turn else HEAD)), rows), *shared, when=when, num_warps=WARPS)
        run(drop_covered, (cdiv(length, FEW), rows), *shared, remaining[turn % 2], when=when, num_warps=WARPS)

    # Triton 3.6 fails on the loops that a constant size of 0 leaves behind.
    sizes = (length if length != 0 else run.variable(0), run.variable(most))
    run(finish, rows, (listed, leaders, states, queue), ranked[1], criteria, kept, *sizes, num_warps=FINISH_WARPS)
