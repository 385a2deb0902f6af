"""Transforms that are too long for shared memory: two or three passes, between the two halves of a workspace.

This is Stockham's algorithm with radices in the hundreds. A pass sees a signal as a matrix with a row for each input of
the butterfly, and a program transforms some neighbouring columns of it in shared memory. In Bluestein's algorithm, the
last pass forward and the first pass back take the same columns, so they are one launch.

A `stage` holds the length of the complex signal without and with its padding, the pass's radix, the product of the
earlier radices, the columns of a program, and where in the workspace the pass reads and writes.
A `place` holds a program's signal and its first column.
"""

import math
from functools import reduce
from typing import Any

from onnx2trtplug.sdk import Dim, Launcher, cdiv, float32, is_static, kernel, maximum, minimum, tl
from onnx2trtplug.sdk.shared_memory import shared_array

from ..common.coalescing import flat
from ..common.pairs import load_pair, store_pair
from ._butterflies import chirp, conjugate, root_of_unity, times
from ._dynamic_fft import LOADS, programs_for
from ._dynamic_passes import BUTTERFLIES, ROOTS, get, put, room_for, run_direct_pass, run_passes, split, store_roots
from ._factoring import dynamic_smooth_length, long_radices_of, rough_part
from ._signals import Form, locate, read, write, write_untangled

LONGEST_BITS = 26
PLAIN, FILTER, FINISH = range(3)
"""What a pass does with its results: store them, multiply them by the filter and transform again, or finish."""
SHORTEST = 2048
"""Any shorter signal fits in shared memory."""
MOST_COLUMNS = 64
PADDED_BUTTERFLIES = [each for each in BUTTERFLIES if each.radix not in (9, 11, 13)]
"""The butterflies for a dynamic length, which is padded to 1, 3, 5 or 7 times a power of two."""
BLOCK = 256


@kernel
def lanes_of(first: tl.tensor, place: Any, stage: Any, P: tl.constexpr, STEPS: tl.constexpr) -> Any:
    """Return the slot in shared memory, the row, the column and its phase, for STEPS elements of each thread.

    A thread keeps to one column, so only its row changes from step to step. Spare lanes repeat the last element.
    """
    padded, radix, done, columns = stage[1], stage[2], stage[3], stage[4]
    lane, step = tl.arange(0, P.threads)[None, :], tl.arange(0, STEPS)[:, None]
    at = tl.minimum(first + step * (P.threads // columns) + lane // columns, radix - 1)
    column = tl.minimum(place[1] + lane % columns, padded // radix - 1)
    return flat(lane % columns, at), flat(at, at), flat(column, at), flat(column % done, at)


@kernel
def load_columns(
    job: Any, work: tl.tensor, array: tl.tensor, place: Any, stage: Any, F: tl.constexpr, P: tl.constexpr
) -> None:
    """Read the input if there is a form F, and otherwise the results of the pass before."""
    used, padded, radix, done, columns = stage[:5]
    for first in range(0, radix, LOADS * (P.threads // columns)):
        slot, at, column, phase = lanes_of(first, place, stage, P, LOADS)
        n = at * (padded // radix) + column
        if F is None:
            z = load_pair(work + 2 * (stage[5] + place[0].to(tl.int64) * padded), n, True)
            z = times(z, root_of_unity(phase * at, done * radix))
        else:
            z = read(job, locate(job, tl.minimum(place[0], job[2] - 1))[0], n, None, F)
            if used < padded:
                z = chirped(z, n, place[0] == job[2], stage, tl.minimum(used, tl.cast(job[6], tl.int32)))
        put(array, at * columns + slot, z)


@kernel
def chirped(z: Any, n: tl.tensor, is_filter: tl.tensor, stage: Any, bins: tl.tensor) -> Any:
    """Return sample `n` as Bluestein's algorithm transforms it. The filter takes the place of one more signal."""
    used, padded = stage[0], stage[1]
    distance = tl.where(is_filter & (n >= bins), padded - n, n)
    weight = chirp(tl.minimum(distance, used), used)
    z, scale = times(z, weight), tl.where(distance < used, 1 / padded.to(tl.float32), 0.0)
    return tl.where(is_filter, weight[0] * scale, z[0]), tl.where(is_filter, weight[1] * -scale, z[1])


@kernel
def apply_filter(spectrum: tl.tensor, arrays: Any, place: Any, stage: Any, P: tl.constexpr) -> None:
    """Multiply the columns by the filter's spectrum, and interleave them for the transform back."""
    radix, done, columns = stage[2:5]
    for first in range(0, radix, LOADS * (P.threads // columns)):
        slot, at, column, _ = lanes_of(first, place, stage, P, LOADS)
        weight = load_pair(spectrum, at * done + column, True)
        put(arrays[1], at * columns + slot, conjugate(times(get(arrays[0], slot * (radix | 1) + at), weight)))
    tl.debug_barrier()


@kernel
def store_rows(target: tl.tensor, array: tl.tensor, place: Any, stage: Any, P: tl.constexpr) -> None:
    """Store the results of a first pass, in which those of one column are neighbours."""
    radix = stage[2]
    count = tl.minimum(stage[4], stage[1] // radix - place[1]) * radix
    for first in range(0, count, P.threads):
        lane = tl.minimum(first + tl.arange(0, P.threads), count - 1)
        slot, at = split(lane, radix)
        store_pair(target, place[1] * radix + lane, get(array, slot * (radix | 1) + at), True)


@kernel
def store_columns(
    job: Any, target: tl.tensor, array: tl.tensor, place: Any, stage: Any, F: tl.constexpr, P: tl.constexpr
) -> None:
    """Store the results of a later pass. With a form F they are finished, and go to the output unless it is halved."""
    used, padded, radix, done, columns = stage[:5]
    end = radix if F is None else tl.cdiv(tl.minimum(used, tl.cast(job[6], tl.int32)), done)
    for first in range(0, end, P.threads // columns):
        slot, at, column, phase = lanes_of(first, place, stage, P, 1)
        z, k = get(array, slot * (radix | 1) + at), (column - phase) * radix + phase + at * done
        if F is not None:  # noqa: SIM102  (only this condition is known when compiling)
            if used < padded:
                z = times(conjugate(z), chirp(tl.minimum(k, used), used))
        if F is None or (F.halved and not F.inverse):
            store_pair(target, k, z, True)
        else:
            write(job, locate(job, place[0])[1], k, z, F)


@kernel
def global_pass(
    job: Any, work: tl.tensor, role: tl.tensor, first_signal: tl.tensor, sizes: Any, F: tl.constexpr,
    HALVED: tl.constexpr, P: tl.constexpr, DIRECT: tl.constexpr, CHOICES: tl.constexpr,
) -> None:  # fmt: skip
    """`sizes` is the stage, HALVED the form for signals of even length, and DIRECT the radix of the direct pass."""
    memory = shared_array(8 * (2 * P.room + ROOTS))
    arrays, roots = (memory, memory + 8 * P.room), memory + 16 * P.room
    used, padded, radix = tl.cast(sizes[0], tl.int32), tl.cast(sizes[1], tl.int32), tl.cast(sizes[2], tl.int32)
    done, columns, direct = tl.cast(sizes[3], tl.int32), tl.cast(sizes[4], tl.int32), tl.cast(DIRECT, tl.int32)
    stage, blocks = (used, padded, radix, done, columns, sizes[5], sizes[6]), tl.cdiv(padded // radix, columns)
    place = tl.cast(first_signal, tl.int32) + tl.program_id(0) // blocks, tl.program_id(0) % blocks * columns
    target = work + 2 * (sizes[6] + place[0].to(tl.int64) * padded)

    if sizes[3] > 1:
        load_columns(job, work, arrays[0], place, stage, None, P)
    elif HALVED.halved and sizes[0] < job[5]:
        load_columns(job, work, arrays[0], place, stage, HALVED, P)
    else:
        load_columns(job, work, arrays[0], place, stage, F, P)
    if DIRECT > 1:
        store_roots(roots, direct)
    tl.debug_barrier()
    if DIRECT > 1:
        run_direct_pass(arrays, roots, direct, radix // direct * columns, P.threads)
        arrays = arrays[1], arrays[0]
    for turn in range(1 + (role == FILTER)):
        if turn > 0:
            apply_filter(work + 2 * (sizes[6] + job[2] * padded.to(tl.int64)), arrays, place, stage, P)
            arrays = arrays[1], arrays[0]
        arrays = run_passes(arrays, columns, direct, radix // direct, CHOICES, P.threads)
    if role == FILTER or sizes[3] == 1:
        store_rows(target, arrays[0], place, stage, P)
    elif role == PLAIN:
        store_columns(job, target, arrays[0], place, stage, None, P)
    elif HALVED.halved and sizes[0] < job[5]:
        store_columns(job, target, arrays[0], place, stage, HALVED, P)
    else:
        store_columns(job, target, arrays[0], place, stage, F, P)


@kernel
def write_halved(job: Any, work: tl.tensor, source: tl.tensor, padded: tl.tensor, F: tl.constexpr) -> None:
    """Turn the spectra of halved signals into those of the real ones, two opposite bins at a time."""
    half = tl.cast(job[5] // 2, tl.int32)
    blocks = tl.cdiv(half // 2 + 1, BLOCK)
    signal = tl.program_id(0) // blocks
    k = tl.minimum(tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK), half // 2)
    work += 2 * (source + signal.to(tl.int64) * padded)
    z, mirrored = load_pair(work, k, True), load_pair(work, tl.where(k > 0, half - k, 0), True)
    write_untangled(job, locate(job, signal)[1], k, (z, mirrored, root_of_unity(k, 2 * half)), F)


def launch_global_fft(run: Launcher, job: tuple[Any, ...], form: Form, when: Dim = 1) -> None:
    signals, length, halved = job[2], job[5], form.for_even_length(job)
    used = form.complex_length(length)
    is_padded, padded, (first, middle, last) = _schedule(used, minimum(used, job[6]))
    has_middle, rows = (middle > 1) * 1, signals + is_padded
    # The range of a dynamic `padded` is far too wide to reserve memory by, as it is a product with a quotient.
    half = rows * (padded if is_static(padded) else (length + job[6]) * 5 // 4)
    work, program = run.workspace(float32, 4 * half * when), programs_for(run)[0]
    options = program.launch_options()

    def launch(role: int, position: Dim, factors: tuple[Dim, Dim, Dim], span: tuple[Dim, Dim], needed: Dim) -> None:
        """`position` counts the earlier passes, and `span` holds the first signal and the number of signals.

        `factors` holds the product of the earlier radices, the pass's own, and the product of the later ones.
        """
        (done, radix, later), halves = factors, ((position + 1) % 2 * half, position % 2 * half)
        # Four columns fill a sector of the cache. There are more only while that leaves work for every processor.
        most = minimum(program.room // room_for(radix), done * later * span[1] // run.processors)
        columns = maximum(minimum(most, MOST_COLUMNS) // 4, 1) * 4
        numbers: list[Any] = [role, span[0], used, padded, radix, done, columns, *halves]
        if isinstance(radix, int) and is_static(length):
            direct, choices = rough_part(radix, radix), [each for each in BUTTERFLIES if radix % each.radix == 0]
        else:  # One compile serves every launch.
            direct, choices, numbers = 1, PADDED_BUTTERFLIES, list(map(run.variable, numbers))
        arguments = (job, work, *numbers[:2], numbers[2:], form, halved, program, direct, choices)
        run(global_pass, span[1] * cdiv(done * later, columns), *arguments, when=when * needed, **options)

    launch(PLAIN, 0, (1, first, middle * last), (0, rows), 1)
    launch(PLAIN, 1, (first, middle, last), (0, rows), has_middle)
    launch(FINISH, 1 + has_middle, (first * middle, last, 1), (0, signals), 1 - is_padded)
    # Bluestein's algorithm: finish the filter's spectrum, apply it, and transform back with the radices reversed.
    launch(PLAIN, 1 + has_middle, (first * middle, last, 1), (signals, 1), is_padded)
    launch(FILTER, 1 + has_middle, (first * middle, last, 1), (0, signals), is_padded)
    launch(PLAIN, 3, (last, middle, first), (0, signals), is_padded * has_middle)
    launch(FINISH, 2 + 2 * has_middle, (last * middle, first, 1), (0, signals), is_padded)
    if halved.halved and not form.inverse:
        source, grid = (1 - is_padded) * (1 - has_middle) * half, signals * cdiv(used // 2 + 1, BLOCK)
        run(write_halved, grid, job, work, source, padded, halved, when=when * (1 - length % 2), num_warps=BLOCK // 32)


def _schedule(used: Dim, bins: Dim) -> tuple[Dim, Dim, tuple[Dim, Dim, Dim]]:
    """Return whether the signals are padded, their length then, and three radices. The middle one may be 1."""
    if isinstance(used, int) and (radices := long_radices_of(used)) and len(radices) <= 3:
        return 0, used, (radices[0], math.prod(radices[1:-1]), radices[-1])
    # A length needs no padding if it is 1, 3, 5 or 7 times a power of two, and so divides one of these numbers.
    is_padded = minimum(reduce(minimum, [(odd << LONGEST_BITS) % maximum(used, 1) for odd in (3, 5, 7)]), 1)
    least = maximum(used + (bins - 1) * is_padded, SHORTEST)
    padded = dynamic_smooth_length(least, 2 ** (LONGEST_BITS + 1), SHORTEST)
    # A radix of 256 takes only two steps in shared memory, so 512 is used only where it saves a pass.
    first = 256 * maximum(1 + (least > 2**25), 2 * (least > 2**17) * (least <= 2**18))
    middle = maximum(256 * (least > 2**18), maximum(512 * (least > 2**25), 1))
    return is_padded, padded, (first, middle, padded // (first * middle))
