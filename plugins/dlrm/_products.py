"""The kernel that looks up a sample's vectors and multiplies them, in the registers of one warp.

Only the pairs of blocks that touch the triangle are multiplied. The products pass through shared memory, which puts
them in order for coalesced stores.
"""

from typing import Any

from onnx2trtplug.sdk import kernel, tl
from onnx2trtplug.sdk.shared_memory import shared_array, shared_load, shared_store

from ._operands import by_load, multiply, operands, read_piece
from ._reading import TABLES, locate, locate_given, mean_factor, member_id, member_weight, open_bags
from ._tiles import BLOCK
from ._writing import dequantized, in_triangle, write, write_dense


@kernel
def locate_rows(sources: Any, row: tl.tensor, sample: tl.tensor, live: tl.tensor, WIDTH: tl.constexpr) -> Any:
    """Return the places whose sum is a block: one, or two if given vectors and tables differ in type."""
    vector, is_given = locate_given(sources, row, sample, live, WIDTH)
    places: Any = ((vector, is_given),)
    if sources[TABLES] is not None:
        lookups = open_bags(sources, row, sample, live)
        entry, found = locate(sources, row, member_id(lookups, 0), lookups[0] > 0, WIDTH)
        if vector.dtype == entry.dtype:
            places = ((tl.where(is_given, vector, entry), is_given | found),)
        else:
            places += ((entry, found),)
    return places


@kernel
def add_members(pieces: Any, sources: Any, bags: Any, start: Any, WIDTH: tl.constexpr, TILE: tl.constexpr) -> Any:
    """Add the members of each row's bag to the pieces. The next member's id is loaded while a member is read."""
    BLOCKS: tl.constexpr = len(bags)
    ids: Any = ()
    sizes = bags[0][1][0]
    for block in tl.static_range(BLOCKS):
        ids += (member_id(bags[block][1], 0),)
        sizes = tl.maximum(sizes, bags[block][1][0])
    for member in range(tl.max(sizes)):
        places: Any = ()
        next_ids: Any = ()
        for block in tl.static_range(BLOCKS):
            row, bag = bags[block]
            places += (locate(sources[block % TILE.blocks], row, ids[block], member < bag[0], WIDTH),)
            next_ids += (member_id(bag, member + 1),)
        terms: Any = ()
        for index in tl.static_range(len(pieces)):
            terms += (read_piece(places[index % BLOCKS], start + index // BLOCKS * TILE.depth, WIDTH, TILE),)
        sums: Any = ()
        for index in tl.static_range(len(pieces)):
            term = terms[index].to(tl.float32)
            if len(bags[index % BLOCKS][1]) == 3:
                term *= by_load(member_weight(bags[index % BLOCKS][1], member), TILE)[:, None]
            sums += (pieces[index] + term,)
        pieces, ids = sums, next_ids
    return pieces


@kernel
def accumulate(
    totals: Any, sources: Any, stack: Any, start: Any, COLUMNS: tl.constexpr, BAND: tl.constexpr,
    PRODUCTS: tl.constexpr, TILE: tl.constexpr, TYPE: tl.constexpr,
) -> Any:  # fmt: skip
    """Add the products of COLUMNS columns to `totals`, which has an accumulator for each pair of blocks."""
    WIDTH: tl.constexpr = PRODUCTS.width
    PRECISION: tl.constexpr = PRODUCTS.precision
    READ_AS: tl.constexpr = tl.float32 if TILE.pooled else TYPE
    places, factors, bags = stack
    pieces: Any = ()
    for offset in tl.static_range(0, COLUMNS, tl.constexpr(TILE.depth)):
        for block in tl.static_range(tl.constexpr(BAND.end)):
            piece = read_piece(places[block][0], start + offset, WIDTH, TILE).to(READ_AS)
            if len(places[block]) == 2:
                piece += read_piece(places[block][1], start + offset, WIDTH, TILE).to(READ_AS)
            pieces += (piece,)
    if TILE.pooled:
        pieces = add_members(pieces, sources, bags, start, WIDTH, TILE)
    for first in tl.static_range(0, len(pieces), tl.constexpr(BAND.end)):
        sides: Any = ()
        for block in tl.static_range(tl.constexpr(BAND.end)):
            piece = pieces[first + block]
            if len(factors) > 0:
                piece = piece * by_load(factors[block], TILE)[:, None]
            sides += (operands(piece.to(TYPE), PRECISION),)
        sums: Any = ()
        for down in tl.static_range(tl.constexpr(BAND.first), tl.constexpr(BAND.end)):
            for across in tl.static_range(down - down % TILE.blocks, down + 1):
                if down == TILE.half_block:
                    sums += (multiply(totals[len(sums)], sides[across][0], sides[down][1]),)
                else:
                    sums += (multiply(totals[len(sums)], sides[down][0], sides[across][1]),)
        totals = sums
    return totals


@kernel
def open_stack(
    sources: Any, scales: Any, first: tl.tensor, samples: Any, BLOCKS: tl.constexpr, PRODUCTS: tl.constexpr,
    TILE: tl.constexpr, TYPE: tl.constexpr,
) -> Any:  # fmt: skip
    """Return the places of each block, the factors of its rows if any differs from 1, and its bags if there are any."""
    COUNT: tl.constexpr = PRODUCTS.count
    WIDTH: tl.constexpr = PRODUCTS.width
    places: Any = ()
    factors: Any = ()
    bags: Any = ()
    for block in tl.static_range(BLOCKS):
        lane = block * BLOCK + tl.arange(0, BLOCK)
        row, sample = lane % TILE.pitch, first + lane // TILE.pitch
        live = (sample < samples) & (row < COUNT)
        if TILE.pooled:
            bag = open_bags(sources[block % TILE.blocks], row, sample, live)
            places += ((locate_given(sources[block % TILE.blocks], row, sample, live, WIDTH),),)
            bags += ((row, bag),)
            factor = mean_factor(sources[block % TILE.blocks], row, bag)
            factors += (factor if scales is None else factor * tl.load(scales + row, row < COUNT, 0),)
        else:
            places += (locate_rows(sources[block % TILE.blocks], row, sample, live, WIDTH),)
            if scales is not None and tl.int8 != TYPE:
                factors += (tl.load(scales + row, row < COUNT, 0),)
    return places, factors, bags


@kernel
def write_band(
    output: Any, scales: Any, totals: Any, first: tl.tensor, memory: tl.tensor, BAND: tl.constexpr,
    PRODUCTS: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Sort the products in shared memory and store them. Those outside the triangle all go to one spare word."""
    PITCH: tl.constexpr = TILE.pitch
    EACH: tl.constexpr = BAND.products
    ALL: tl.constexpr = TILE.samples * EACH
    for down in tl.static_range(tl.constexpr(BAND.first), tl.constexpr(BAND.end)):
        for across in tl.static_range(down - down % TILE.blocks, down + 1):
            rows, columns = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
            if down == TILE.half_block:
                rows, columns = columns, rows
            left, right = down * BLOCK + rows, across * BLOCK + columns
            products = totals[0][0]
            if len(totals[0]) == 2:  # An infinite element makes the small terms NaN, so they are then left out.
                products += tl.where(totals[0][1] == totals[0][1], totals[0][1], 0)
            products = dequantized(products, scales, left % PITCH, right % PITCH, PRODUCTS)
            if down == TILE.half_block:  # This lets the compiler drop the products of the empty half.
                products = tl.where(rows < BLOCK // 2, products, 0)
            index, kept = in_triangle(left % PITCH, right % PITCH, PRODUCTS)
            word = tl.where(kept & (left // PITCH == right // PITCH), left // PITCH * EACH + index - BAND.start, ALL)
            shared_store((memory, 4 * word), products.to(tl.int32, bitcast=True))
            totals = totals[1:]
    tl.debug_barrier()
    for start in tl.static_range(0, ALL, 256):
        word = start + tl.arange(0, 256)
        products = shared_load((memory, 4 * tl.minimum(word, ALL)), 32).to(tl.float32, bitcast=True)
        sample, index = (first, word) if TILE.samples == 1 else (first + word // EACH, word % EACH)
        write(output, sample, PRODUCTS.start + PRODUCTS.step * (BAND.start + index), products, word < ALL)


@kernel
def multiply_band(
    output: Any, dense: Any, sources: Any, scales: Any, samples: Any, first: tl.tensor, memory: tl.tensor,
    INDEX: tl.constexpr, BANDS: tl.constexpr, PRODUCTS: tl.constexpr, TILE: tl.constexpr, TYPE: tl.constexpr,
) -> None:  # fmt: skip
    """Compute and store one band of the samples from `first` on. The first band also copies the dense vector."""
    BAND: tl.constexpr = BANDS.each[INDEX]
    WIDTH: tl.constexpr = PRODUCTS.width
    COLUMNS: tl.constexpr = TILE.columns
    stack = open_stack(sources, scales, first, samples, BAND.end, PRODUCTS, TILE, TYPE)
    if BAND.first == 0:
        write_dense(output, dense, first + tl.arange(0, TILE.samples), samples, WIDTH)
    ACCUMULATORS: tl.constexpr = 2 if PRODUCTS.precision == "tf32x3" else 1
    zeros = (tl.zeros((BLOCK, BLOCK), tl.int32 if tl.int8 == TYPE else tl.float32),) * ACCUMULATORS
    totals: Any = ()
    for down in tl.static_range(tl.constexpr(BAND.first), tl.constexpr(BAND.end)):
        totals += (zeros,) * (down % TILE.blocks + 1)
    WHOLE: tl.constexpr = WIDTH if TILE.stages > 1 else WIDTH - WIDTH % COLUMNS
    for start in tl.range(0, WHOLE, COLUMNS, num_stages=TILE.stages):
        totals = accumulate(totals, sources, stack, start, COLUMNS, BAND, PRODUCTS, TILE, TYPE)
    if WHOLE < WIDTH:
        totals = accumulate(totals, sources, stack, WHOLE, WIDTH - WHOLE, BAND, PRODUCTS, TILE, TYPE)
    write_band(output, scales, totals, first, memory, BAND, PRODUCTS, TILE)


@kernel
def longest_bag(sources: Any, first: tl.tensor, samples: Any, PRODUCTS: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    BLOCKS: tl.constexpr = TILE.samples * TILE.pitch // BLOCK
    bags = open_stack(sources, None, first, samples, BLOCKS, PRODUCTS, TILE, tl.float32)[2]
    sizes = bags[0][1][0]
    for block in tl.static_range(1, BLOCKS):
        sizes = tl.maximum(sizes, bags[block][1][0])
    return tl.max(sizes)


@kernel
def interact(
    output: Any, dense: Any, sources: Any, scales: Any, samples: Any, BANDS: tl.constexpr, PRODUCTS: tl.constexpr,
    TILE: tl.constexpr, BAG_TILE: tl.constexpr, TYPE: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes one band of a few samples. `sources` has an entry for each block of a sample.

    The bands of a sample are neighbours in the grid, so that the rows which they share are found in the L2 cache.
    With a BAG_TILE, TILE reads bags as plain lookups, and BAG_TILE is for samples in which one has several members.
    """
    memory = shared_array(4 * BANDS.words)
    first = (tl.program_id(0) // BANDS.count).to(tl.int64) * TILE.samples
    for band in tl.static_range(tl.constexpr(BANDS.count)):
        if tl.program_id(0) % BANDS.count == band:
            if BAG_TILE is not None and longest_bag(sources, first, samples, PRODUCTS, BAG_TILE) > 1:
                multiply_band(
                    output, dense, sources, scales, samples, first, memory, band, BANDS, PRODUCTS, BAG_TILE, TYPE
                )
            else:
                multiply_band(output, dense, sources, scales, samples, first, memory, band, BANDS, PRODUCTS, TILE, TYPE)
