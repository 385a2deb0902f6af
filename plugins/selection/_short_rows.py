"""Suppression among up to 1024 boxes in two launches, with no sort.

`compare_pairs` spreads over the GPU. For each box it finds the rank, and a bit mask of the better boxes that overlap
it. `resolve_masks` then holds all the masks of a row in the registers of one block, with a thread for each box.
"""

from typing import Any

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, int32, kernel, minimum, tl
from onnx2trtplug.sdk.shared_memory import shared_array, shared_load, shared_store

from ..sort._packed_keys import pack
from ._boxes import Boxes
from ._candidates import Criteria, Kept, iou_threshold, limit_of, load_candidates, overlaps, passes

WIDTHS = (256, 1024)
"""A row is padded to the first of these that holds it."""
MOST_BOXES = 1 << 13
"""With more boxes than this in all rows, it is quicker to sort them than to compare all pairs."""


@kernel
def _words(flags: tl.tensor) -> tl.tensor:
    """Pack a vector of flags into words of 32."""
    bits = flags.to(tl.int32) << (tl.arange(0, flags.numel) % 32)
    return tl.sum(tl.reshape(bits, (flags.numel // 32, 32)), 1)


@kernel
def compare_pairs(
    source: Any, scores: tl.tensor, criteria: Any, work: Any, count: tl.tensor, WIDTH: tl.constexpr, OWN: tl.constexpr
) -> None:
    """Store the masks, as [rows, WIDTH / 32, count], and twice the rank of each box, plus 1 if its score passes."""
    row, count = tl.program_id(1).to(tl.int64), tl.cast(count, tl.int32)
    scores, masks, ranks = scores + row * count, work[0] + row * count * (WIDTH // 32), work[1] + row * count
    threshold = iou_threshold(criteria)
    # The hint rules out vector loads, so that the 32 flags of a word are in the 32 threads of a warp.
    column = tl.max_contiguous(tl.arange(0, WIDTH), 1)
    keys = pack(tl.load(scores + column, column < count, other=float("-inf")), column, 1)
    others = load_candidates(source, criteria, row, column, column < count)
    # Everything is loaded before the first store, which the compiler would not move a load across.
    loaded: Any = ()
    for step in tl.static_range(OWN):
        own = tl.minimum(tl.program_id(0) * OWN + step, count - 1)
        loaded += ((own, tl.load(scores + own), load_candidates(source, criteria, row, own, own < count)),)
    for step in tl.static_range(OWN):
        own, score, box = loaded[step]
        better = keys < pack(score, own, 1)
        beaten_by = _words(better & overlaps(box, others, threshold, criteria))
        tl.store(masks + tl.arange(0, WIDTH // 32) * count + own, beaten_by)
        tl.store(ranks + own, 2 * tl.sum(better.to(tl.int32), 0) + passes(score, criteria).to(tl.int32))


@kernel
def resolve_masks(work: Any, criteria: Any, kept: Any, sizes: Any, WIDTH: tl.constexpr) -> None:
    WORDS: tl.constexpr = WIDTH // 32
    shared = shared_array(4 * (WORDS + WIDTH))
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    count, length, most = tl.cast(sizes[0], tl.int32), sizes[1], sizes[2]
    limit = limit_of(criteria, most)
    entry = tl.where(column < count, tl.load(work[1] + row * count + column, column < count), 2 * column)
    masks: Any = ()
    for word in tl.static_range(WORDS):
        masks += (tl.load(work[0] + row * count * WORDS + (word * count + column), column < count),)
    rank = entry >> 1
    alive = tl.where(rank < length, entry & 1, 0)

    # Each pass settles at least one more box, and the greedy result is the only one that a pass leaves as it is.
    keeps, unsettled = alive, count
    while unsettled > 0:
        shared_store((shared, 4 * tl.arange(0, WORDS)), _words(keeps))
        tl.debug_barrier()
        beaten = tl.zeros((WIDTH,), tl.int32)
        for word in tl.static_range(WORDS):
            beaten |= masks[word] & shared_load((shared, 4 * word), 32).to(tl.int32, bitcast=True)
        now = tl.where(beaten == 0, alive, 0)
        keeps, unsettled = now, (unsettled - 1) * tl.max(keeps ^ now, 0)
        tl.debug_barrier()

    shared_store((shared, 4 * (WORDS + rank)), 2 * column + keeps)
    tl.debug_barrier()
    ordered = shared_load((shared, 4 * (WORDS + column)), 32).to(tl.int32, bitcast=True)
    slot = tl.cumsum(ordered & 1, 0)
    tl.store(kept[0] + row * most + slot - 1, ordered >> 1, ((ordered & 1) == 1) & (slot <= limit))
    tl.store(kept[1] + row + 0 * column, tl.minimum(slot, limit), column == WIDTH - 1)


def is_short(rows: Dim, count: Dim) -> Dim:
    """Return 1 if `launch_short_rows` takes rows of `count` scores, and 0 otherwise."""
    return minimum((count <= WIDTHS[-1]) * 1, (rows * (count + 1) <= MOST_BOXES) * 1)


def launch_short_rows(run: Launcher, boxes: Boxes, scores: Buffer, criteria: Criteria, length: Dim, kept: Kept) -> None:
    (rows, most), count = kept.columns.shape, scores.shape[-1]
    total = minimum(rows * count, MOST_BOXES)
    work = run.workspace(int32, total, WIDTHS[-1] // 32), run.workspace(int32, total)
    for narrower, width in zip((-1, *WIDTHS), WIDTHS, strict=False):
        when = is_short(rows, count) * (count > narrower) * (count <= width)
        own = 2 if width == WIDTHS[0] else 4  # This many boxes are compared with all the others by one program.
        grid = (cdiv(count, own), rows)
        run(compare_pairs, grid, boxes, scores, criteria, work, count, width, own, when=when, num_warps=8)
        sizes = (count, length, run.variable(most))
        run(resolve_masks, rows, work, criteria, kept, sizes, width, when=when, num_warps=width // 32)
