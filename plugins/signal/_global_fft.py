"""Transforms that are too long for shared memory: a kernel for each pass, between the two halves of a workspace."""

import math
from functools import reduce
from typing import Any

from onnx2trtplug.sdk import Dim, Launcher, cdiv, float32, kernel, maximum, tl
from onnx2trtplug.sdk.shared_memory import shared_array, shared_load, shared_store

from ..common.pairs import as_pairs, load_pair, pack_pair, store_pair
from ._butterflies import apply_butterfly, butterfly_of, chirp, conjugate, root_of_unity, times
from ._factoring import radices_of, smooth_length
from ._signals import Form, locate, read, write

BLOCK = 128
LONGEST_BITS = 26
LARGEST_RADIX = 25


@kernel
def row_and_items(count: tl.tensor) -> Any:
    """Return the row that this program works on, and its share of the row's `count` items."""
    blocks = tl.cast(tl.cdiv(count, BLOCK), tl.int32)
    return (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)


@kernel
def load_signals(job: Any, work: tl.tensor, padded: tl.tensor, F: tl.constexpr) -> None:
    """Begin Bluestein's algorithm. The row after the signals gets the filter."""
    row, n = row_and_items(padded)
    z = read(job, locate(job, tl.minimum(row, job[2] - 1))[0], n, work, F)
    distance = tl.minimum(n, tl.abs(padded - n))
    weight = chirp(distance, job[5])
    z, scale = times(z, weight), tl.where(distance < job[5], 1.0 / tl.cast(padded, tl.float32), 0.0)
    z = tl.where(row < job[2], z[0], weight[0] * scale), tl.where(row < job[2], z[1], weight[1] * -scale)
    store_pair(work, row * padded + n, z, n < padded)


@kernel
def first_pass(job: Any, work: tl.tensor, F: tl.constexpr, B: tl.constexpr) -> None:
    """Do the first pass of a transform that needs no padding, straight from the input."""
    RADIX: tl.constexpr = B.radix
    memory, lane = shared_array(8 * BLOCK * (RADIX | 1)), tl.arange(0, BLOCK)
    row, item = row_and_items(job[5] // RADIX)
    start = locate(job, row)[0]
    values: Any = ()
    for at in tl.static_range(RADIX):
        values += (read(job, start, item + at * (job[5] // RADIX), None, F),)
    values = apply_butterfly(values, B)
    # A thread's results are neighbours, so they go through shared memory to make the stores coalesced.
    for at in tl.static_range(RADIX):
        shared_store((memory + 8 * (RADIX | 1) * lane, 8 * at), pack_pair(values[at], tl.float32))
    tl.debug_barrier()
    for at in tl.static_range(RADIX):
        index = at * BLOCK + lane
        z = shared_load((memory + 8 * (index // RADIX * (RADIX | 1) + index % RADIX), 0), 64)
        k = (item - lane) * RADIX + index
        tl.store(as_pairs(work) + row * job[5] + k, z, k < job[5])


@kernel
def global_pass(work: tl.tensor, halves: Any, sizes: Any, B: tl.constexpr, job: Any, F: tl.constexpr) -> None:
    """`halves` is where the pass reads and where it writes, unless it is given the `job` and writes the output.

    `sizes` holds the padded length and the product of the earlier radices.
    """
    RADIX: tl.constexpr = B.radix
    padded, count, done = sizes[0], tl.cast(sizes[0] // RADIX, tl.int32), tl.cast(sizes[1], tl.int32)
    row, item = row_and_items(count)
    phase = item % done
    values: Any = ()
    for at in tl.static_range(RADIX):
        z = load_pair(work, halves[0] + row * padded + (item + at * count), item < count)
        if at > 0:
            z = times(z, root_of_unity(phase * at, done * RADIX))
        values += (z,)
    values = apply_butterfly(values, B)
    for at in tl.static_range(RADIX):
        k = (item - phase) * RADIX + phase + at * done
        if len(job) > 0:
            write(job, locate(job, row)[1], k, values[at], F)
        else:
            store_pair(work, halves[1] + row * padded + k, values[at], item < count)


@kernel
def apply_filter(work: tl.tensor, half: tl.tensor, signals: tl.tensor, padded: tl.tensor) -> None:
    row, k = row_and_items(padded)
    z = load_pair(work, half + row * padded + k, k < padded)
    z = times(z, load_pair(work, half + signals * padded + k, k < padded))
    store_pair(work, half + row * padded + k, conjugate(z), k < padded)


@kernel
def store_spectra(job: Any, work: tl.tensor, half: tl.tensor, padded: tl.tensor, F: tl.constexpr) -> None:
    row, k = row_and_items(job[6])
    z = load_pair(work, half + row * padded + k, k < job[6])
    z = times(conjugate(z), chirp(k, job[5]))
    write(job, locate(job, row)[1], k, z, F)


def launch_global_fft(run: Launcher, job: tuple[Any, ...], form: Form, when: Dim = 1) -> None:
    if isinstance(job[5], int) and (radices := radices_of(job[5], LARGEST_RADIX)):
        _launch_unpadded(run, job, form, radices)
    else:
        _launch_bluestein(run, job, form, when)


def _launch_unpadded(run: Launcher, job: tuple[Any, ...], form: Form, radices: tuple[int, ...]) -> None:
    signals, length = job[2], job[5]
    work = run.workspace(float32, 4 * signals * length)
    run(first_pass, signals * cdiv(length // radices[0], BLOCK), job, work, form, butterfly_of(radices[0]))
    for at, radix in enumerate(radices[1:], 1):
        halves = [run.variable(half * signals * length) for half in (1 - at % 2, at % 2)]
        sizes = (length, run.variable(math.prod(radices[:at])))
        output = (job, form) if at == len(radices) - 1 else ((), None)
        run(global_pass, signals * cdiv(length // radix, BLOCK), work, halves, sizes, butterfly_of(radix), *output)


def _launch_bluestein(run: Launcher, job: tuple[Any, ...], form: Form, when: Dim) -> None:
    signals, bins, (padded, passes) = job[2], job[6], _schedule(job[5])
    half = (signals + 1) * padded
    work, size = run.workspace(float32, 4 * half * when), run.variable(padded)

    def transform(rows: Dim, earlier: Dim) -> Dim:
        """Launch the passes, and return how many there have been in all."""
        for radix, done, position, needed in passes:
            source = (earlier + position) % 2
            halves = (run.variable(source * half), run.variable((1 - source) * half))
            arguments = (work, halves, (size, run.variable(done)), butterfly_of(radix), (), None)
            run(global_pass, rows * cdiv(padded // radix, BLOCK), *arguments, when=when * needed)
        return earlier + sum(needed for *_, needed in passes)

    run(load_signals, (signals + 1) * cdiv(padded, BLOCK), job, work, size, form, when=when)
    count = transform(signals + 1, 0)
    run(apply_filter, signals * cdiv(padded, BLOCK), work, count % 2 * half, signals, size, when=when)
    count = transform(signals, count)
    run(store_spectra, signals * cdiv(bins, BLOCK), job, work, count % 2 * half, size, form, when=when)


def _schedule(length: Dim) -> tuple[Dim, list[tuple[int, Dim, Dim, Dim]]]:
    """Return the padded length and, for each pass: its radix, its `done`, its position and whether it is needed."""
    if isinstance(length, int):
        padded, done, passes = smooth_length(2 * length - 1), 1, list[Any]()
        for radix in radices_of(padded) or ():
            passes.append((radix, done, len(passes), 1))
            done *= radix
        return padded, passes
    # A power of four keeps both the list of launches and the expressions short.
    fours = [(4**power < 2 * length - 1) * 1 for power in range(6, LONGEST_BITS // 2 + 1)]
    longest = reduce(maximum, [4**6, *(needed * 4 ** (7 + at) for at, needed in enumerate(fours))])
    sixteens = [(16, 16**at, at, 1) for at in range(3)]
    return longest, [*sixteens, *((4, 4 ** (6 + at), 3 + at, needed) for at, needed in enumerate(fours))]
