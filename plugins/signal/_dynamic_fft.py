"""Short transforms whose length is known only at run time.

One kernel serves every length, with loops where `_shared_fft` has straight-line code, so it is quick to compile.
A power of two is transformed directly, and any other length by Bluestein's algorithm.
"""

import math
from functools import reduce
from typing import Any

from onnx2trtplug.sdk import Dim, Launcher, cdiv, float32, kernel, maximum, tl
from onnx2trtplug.sdk.shared_memory import shared_array, shared_load, shared_store

from ..common.pairs import load_pair, pack_pair, store_pair, unpack_pair
from ._butterflies import apply_butterfly, butterfly_of, chirp, conjugate, root_of_unity, times, unit_vector
from ._signals import Form, locate, read, write

BITS = 12
ELEMENTS = 1 << BITS
"""The complex numbers that a program holds: one signal of the longest padded length, or several shorter ones."""
THREADS = 512


@kernel
def offset_of(element: tl.tensor) -> tl.tensor:
    """Return a byte offset. Those of two elements add up, provided that their numbers have no bit in common.

    Gaps after every 16 and every 256 elements keep the strides of a power of two out of one bank.
    """
    return 8 * (element + (element >> 4) + (element >> 8))


@kernel
def get(address: tl.tensor, offset: tl.tensor) -> Any:
    return unpack_pair(shared_load((address, offset), 64), tl.float32)


@kernel
def put(address: tl.tensor, offset: tl.tensor, z: Any) -> None:
    shared_store((address, offset), pack_pair(z, tl.float32))


@kernel
def run_passes(memory: tl.tensor, signals: tl.tensor, done: tl.tensor, CHOICES: tl.constexpr, AT: tl.constexpr) -> Any:
    """Run as many of Stockham's passes with one of the butterflies as there is room for, and return the new `done`.

    The signals are interleaved, and `done` is their number times the product of the earlier radices.
    """
    B: tl.constexpr = CHOICES[AT]
    RADIX: tl.constexpr = B.radix
    item = tl.arange(0, ELEMENTS // RADIX)
    while done * RADIX <= ELEMENTS:
        phase = item & (done - 1)
        angle = (phase & -signals).to(tl.float32) * (-math.tau / RADIX / done.to(tl.float32))
        values: Any = ()
        for at in tl.static_range(RADIX):
            z = get(memory + offset_of(item), offset_of(at * (ELEMENTS // RADIX)))
            if at > 0:
                z = times(z, unit_vector(angle * at))
            values += (z,)
        values = apply_butterfly(values, B)
        tl.debug_barrier()
        for at in tl.static_range(RADIX):
            put(memory + offset_of((item - phase) * RADIX + phase), offset_of(at * done), values[at])
        tl.debug_barrier()
        done *= RADIX
    return done


@kernel
def share_out(job: Any, lane: tl.tensor, bits: tl.tensor, INTERLEAVED: tl.constexpr) -> Any:
    """Return, for each lane, where its signal starts, its sample in that signal and its offset in shared memory."""
    if INTERLEAVED:
        slot, n = lane & ((ELEMENTS >> bits) - 1), lane >> (BITS - bits)
    else:
        slot, n = lane >> bits, lane & ((1 << bits) - 1)
    signal = tl.minimum(tl.program_id(0) * (ELEMENTS >> bits) + slot, tl.cast(job[2] - 1, tl.int32))
    return locate(job, signal), n, offset_of((n << (BITS - bits)) + slot)


@kernel
def dynamic_fft(
    job: Any, tables: Any, bits: tl.tensor, F: tl.constexpr, INTERLEAVED: tl.constexpr, BUTTERFLIES: tl.constexpr
) -> None:
    """The padded length is `2^bits`. `tables` holds Bluestein's chirp and filter, if that is not the length itself."""
    memory = shared_array(8 * (ELEMENTS + ELEMENTS // 16 + ELEMENTS // 256))
    bits, length, lane = bits.to(tl.int32), job[5].to(tl.int32), tl.arange(0, ELEMENTS)
    is_padded, signals = length < 1 << bits, ELEMENTS >> bits
    starts, n, offset = share_out(job, lane, bits, INTERLEAVED)
    z = read(job, starts[0], n, None, F)
    if is_padded:
        z = times(z, load_pair(tables[0], n, n < length))
    put(memory, offset, z)
    tl.debug_barrier()
    for turn in range(1 + is_padded.to(tl.int32)):
        if turn > 0:
            product = times(get(memory, offset_of(lane)), load_pair(tables[1], lane >> (BITS - bits), True))
            put(memory, offset_of(lane), conjugate(product))
            tl.debug_barrier()
        done = signals
        for at in tl.static_range(len(BUTTERFLIES)):
            done = run_passes(memory, signals, done, BUTTERFLIES, at)
    # A loop keeps the compiler from holding the addresses of the first stage in registers all this while.
    for first in range(0, ELEMENTS, 2 * THREADS):
        places, k, source = share_out(job, first + tl.arange(0, 2 * THREADS), bits, INTERLEAVED)
        result = get(memory, source)
        if is_padded:
            result = times(conjugate(result), load_pair(tables[0], k, k < length))
        write(job, places[1], k, result, F)


@kernel
def make_bluestein_tables(chirps: tl.tensor, spectrum: tl.tensor, length: tl.tensor, padded: tl.tensor) -> None:
    """The filter is even, so its spectrum is a sum of cosines."""
    k, padded = tl.program_id(0) * 8 + tl.arange(0, 8), padded.to(tl.int32)
    store_pair(chirps, k, chirp(k, length), k < length)
    real, imaginary = tl.zeros((8, 128), tl.float32), tl.zeros((8, 128), tl.float32)
    for first in range(0, tl.cast(length, tl.int32), 128):
        n = first + tl.arange(0, 128)[None, :]
        occurrences = tl.where(n < length, tl.where(n > 0, 2.0, 1.0), 0.0)
        cosine = root_of_unity(n * k[:, None] & (padded - 1), padded)[0] * occurrences
        z = chirp(n, length)
        real, imaginary = real + z[0] * cosine, imaginary - z[1] * cosine
    store_pair(spectrum, k, (tl.sum(real, 1) / padded, tl.sum(imaginary, 1) / padded), True)


def launch_dynamic_fft(run: Launcher, job: tuple[Any, ...], form: Form) -> Dim:
    """Launch the kernels for the lengths that fit in shared memory, and return whether that of the call does."""
    length = job[5]
    exceeds = [(length > 1 << bit) * 1 for bit in range(BITS)]
    power = reduce(maximum, [1, *(each * (2 << bit) for bit, each in enumerate(exceeds))])
    is_padded = (length < power) * 1
    bits, padded = sum(exceeds) + is_padded, power * (1 + is_padded)
    fits = (maximum(length, padded) <= ELEMENTS) * 1
    tables = run.workspace(float32, ELEMENTS), run.workspace(float32, 2 * ELEMENTS)
    run(make_bluestein_tables, padded // 8, *tables, length, padded, when=fits * is_padded)
    arguments = (job, tables, bits, form, job[3][0] != 1, tuple(map(butterfly_of, (8, 4, 2))))
    run(dynamic_fft, cdiv(job[2] * padded, ELEMENTS), *arguments, when=fits, num_warps=THREADS // 32, max_registers=64)
    return fits
