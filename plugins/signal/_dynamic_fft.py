"""Transforms in shared memory by a kernel that serves every length, with loops where `_shared_fft` has plain code.

The length's small factors have butterflies, and one direct pass takes what remains. If that is too much,
the signals are padded for Bluestein's algorithm.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from onnx2trtplug.sdk import Dim, Launcher, cdiv, float32, is_static, kernel, maximum, minimum, tl
from onnx2trtplug.sdk.shared_memory import shared_array

from ..common.pairs import load_pair, store_pair
from ._butterflies import butterfly_of, chirp, conjugate, times, unit_vector
from ._dynamic_passes import BUTTERFLIES, ROOTS, get, put, room_for, run_direct_pass, run_passes, split, store_roots
from ._factoring import MOST_DIRECT, dynamic_smooth_length, rough_part
from ._signals import Form, locate, read, write, write_untangled


@dataclass(frozen=True)
class Program:
    room: int
    """The complex numbers that each of its two arrays holds."""
    threads: int
    registers: int

    def launch_options(self) -> dict[str, Any]:
        return {"num_warps": self.threads // 32, "max_registers": self.registers}


PROGRAMS = (Program(4352, 256, 80), Program(8704, 512, 128))
"""Three of the first fit on a processor of an H100, and one of the second."""
LOADS = 8
"""The elements that a thread reads at once."""
FILTER_BUTTERFLIES = tuple(map(butterfly_of, (16, 7, 5, 3, 2)))
"""One program transforms Bluestein's filter, so short code matters more than speed. `room_for` needs the 16."""


@kernel
def share_out(
    first: tl.tensor, signals: tl.tensor, length: tl.tensor, COUNT: tl.constexpr, INTERLEAVED: tl.constexpr
) -> Any:
    """Return the signal and the element of COUNT lanes, in the order of memory. Spare lanes repeat the last."""
    lane = tl.minimum(first + tl.arange(0, COUNT), signals * length - 1)
    if INTERLEAVED:
        n, slot = split(lane, signals)
    else:
        slot, n = split(lane, length)
    return slot, n


@kernel
def load_lanes(
    job: Any, block: Any, array: tl.tensor, chirps: tl.tensor, first: tl.tensor, F: tl.constexpr,
    COUNT: tl.constexpr, INTERLEAVED: tl.constexpr,
) -> None:  # fmt: skip
    first_signal, signals, used, padded = block
    slot, n = share_out(first, signals, padded, COUNT, INTERLEAVED)
    z = read(job, locate(job, first_signal + slot)[0], n, None, F)
    if used < padded:
        z = times(z, load_pair(chirps, n, n < used))
    put(array, n * signals + slot, z)


@kernel
def load_signals(
    job: Any, block: Any, array: tl.tensor, chirps: tl.tensor, F: tl.constexpr, P: tl.constexpr,
    INTERLEAVED: tl.constexpr,
) -> None:  # fmt: skip
    count = block[1] * block[3]
    if count <= P.threads:  # So small a job would spend much of its time on the spare lanes of a full load.
        load_lanes(job, block, array, chirps, 0, F, P.threads, INTERLEAVED)
    else:
        for first in range(0, count, LOADS * P.threads):
            load_lanes(job, block, array, chirps, first, F, LOADS * P.threads, INTERLEAVED)


@kernel
def bin_at(block: Any, array: tl.tensor, chirps: tl.tensor, slot: tl.tensor, k: tl.tensor) -> Any:
    z = get(array, slot * (block[3] | 1) + k)
    if block[2] < block[3]:
        z = times(conjugate(z), load_pair(chirps, k, True))
    return z


@kernel
def store_spectra(
    job: Any, block: Any, array: tl.tensor, chirps: tl.tensor, F: tl.constexpr, P: tl.constexpr,
    INTERLEAVED: tl.constexpr,
) -> None:  # fmt: skip
    first_signal, signals, used = block[0], block[1], block[2]
    count = used // 2 + 1 if F.onesided and not F.inverse else used
    for first in range(0, signals * count, P.threads):
        slot, k = share_out(first, signals, count, P.threads, INTERLEAVED)
        z, start = bin_at(block, array, chirps, slot, k), locate(job, first_signal + slot)[1]
        if F.halved and not F.inverse:
            mirrored = bin_at(block, array, chirps, slot, tl.where(k > 0, used - k, 0))
            root = unit_vector(k.to(tl.float32) * (-math.pi / used.to(tl.float32)))
            write_untangled(job, start, k, (z, mirrored, root), F)
        else:
            write(job, start, k, z, F)


@kernel
def apply_filter(block: Any, arrays: Any, spectrum: tl.tensor, P: tl.constexpr) -> None:
    """Multiply the spectra by the filter's, and interleave them for the transform back."""
    signals, padded = block[1], block[3]
    for first in range(0, signals * padded, LOADS * P.threads):
        slot, k = share_out(first, signals, padded, LOADS * P.threads, False)
        weight = load_pair(spectrum, k, True)
        put(arrays[1], k * signals + slot, conjugate(times(get(arrays[0], slot * (padded | 1) + k), weight)))
    tl.debug_barrier()


@kernel
def dynamic_fft(
    job: Any, tables: Any, sizes: Any, F: tl.constexpr, HALVED: tl.constexpr, P: tl.constexpr,
    INTERLEAVED: tl.constexpr, CHOICES: tl.constexpr,
) -> None:  # fmt: skip
    """`tables` holds Bluestein's chirp and filter, and HALVED is the form for signals of even length.

    `sizes` holds the signals of a program, the length of the complex signal without and with its padding, the radix of
    the direct pass, and the product of the other radices.
    """
    memory = shared_array(8 * (2 * P.room + ROOTS))
    arrays, roots = (memory, memory + 8 * P.room), memory + 16 * P.room
    used, padded, radix = tl.cast(sizes[1], tl.int32), tl.cast(sizes[2], tl.int32), tl.cast(sizes[3], tl.int32)
    first_signal, left = tl.program_id(0) * tl.cast(sizes[0], tl.int32), tl.cast(sizes[4], tl.int32)
    signals = tl.minimum(tl.cast(job[2], tl.int32) - first_signal, tl.cast(sizes[0], tl.int32))
    block = first_signal, signals, used, padded

    if HALVED.halved and used < tl.cast(job[5], tl.int32):
        load_signals(job, block, arrays[0], tables[0], HALVED, P, INTERLEAVED)
    else:
        load_signals(job, block, arrays[0], tables[0], F, P, INTERLEAVED)
    if radix > 1:
        store_roots(roots, radix)
    tl.debug_barrier()
    if radix > 1:
        run_direct_pass(arrays, roots, radix, left * signals, P.threads)
        arrays = arrays[1], arrays[0]
    for turn in range(1 + (used < padded).to(tl.int32)):
        if turn > 0:
            apply_filter(block, arrays, tables[1], P)
            arrays = arrays[1], arrays[0]
        arrays = run_passes(arrays, signals, radix, left, CHOICES, P.threads)
    if HALVED.halved and used < tl.cast(job[5], tl.int32):
        store_spectra(job, block, arrays[0], tables[0], HALVED, P, INTERLEAVED)
    else:
        store_spectra(job, block, arrays[0], tables[0], F, P, INTERLEAVED)


@kernel
def make_bluestein_tables(tables: Any, sizes: Any, P: tl.constexpr, CHOICES: tl.constexpr) -> None:
    """`sizes` holds the length of the signal, the bins that are wanted, and the padded length."""
    memory = shared_array(16 * P.room)
    used, bins, padded = sizes[0].to(tl.int32), sizes[1].to(tl.int32), sizes[2].to(tl.int32)
    for first in range(0, padded, P.threads):
        n = tl.minimum(first + tl.arange(0, P.threads), padded - 1)
        distance = tl.where(n < bins, n, padded - n)
        z, scale = chirp(distance, used), tl.where(distance < used, 1 / padded.to(tl.float32), 0.0)
        store_pair(tables[0], distance, z, distance < used)
        put(memory, n, (z[0] * scale, z[1] * -scale))
    tl.debug_barrier()
    one = tl.full((), 1, tl.int32)
    spectrum = run_passes((memory, memory + 8 * P.room), one, one, padded, CHOICES, P.threads)[0]
    for first in range(0, padded, P.threads):
        k = tl.minimum(first + tl.arange(0, P.threads), padded - 1)
        store_pair(tables[1], k, get(spectrum, k), True)


def programs_for(run: Launcher) -> list[Program]:
    """Return PROGRAMS, with no more room than every target has."""
    most_room = (run.shared_memory // 8 - ROOTS) // 2
    return [replace(each, room=min(each.room, most_room)) for each in PROGRAMS]


def launch_dynamic_fft(run: Launcher, job: tuple[Any, ...], form: Form) -> Dim:
    """Launch the kernels for the lengths that fit in shared memory, and return whether that of the call does."""
    programs = programs_for(run)
    longest, length = programs[-1].room, job[5]
    used = form.complex_length(length)
    rough = rough_part(used, longest)
    is_padded = (rough > MOST_DIRECT) * 1
    bins = minimum(used, job[6])
    padded = maximum(used, is_padded * dynamic_smooth_length(used + bins - 1, longest))
    radix = maximum(rough * (1 - is_padded), 1)
    fits = (room_for(padded) <= longest) * 1

    tables = run.workspace(float32, 2 * longest * is_padded), run.workspace(float32, 2 * longest * is_padded)
    counts = [run.variable(each) for each in (used, bins, padded)]
    warps = programs[-1].threads // 32
    run(
        make_bluestein_tables,
        1,
        tables,
        counts,
        programs[-1],
        FILTER_BUTTERFLIES,
        when=fits * is_padded,
        num_warps=warps,
    )

    halved, interleaved = form.for_even_length(job), job[3][0] != 1
    taken: Dim = 0
    choices = tuple(each for each in BUTTERFLIES if not is_static(padded) or padded % each.radix == 0)
    for program in programs:
        signals = maximum(minimum(program.room // room_for(padded), cdiv(job[2], 2 * run.processors)), 1)
        if not interleaved:  # Such a stride between a signal's samples would put many of them in one bank.
            signals -= signals % 4 < 1
        suits = (room_for(padded) <= program.room) * 1
        sizes = (signals, used, padded, radix, padded // radix)
        arguments = (job, tables, sizes, form, halved, program, interleaved, choices)
        run(dynamic_fft, cdiv(job[2], signals), *arguments, when=suits - taken, **program.launch_options())
        taken = suits
    return fits
