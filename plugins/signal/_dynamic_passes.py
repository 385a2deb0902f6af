"""Stockham's algorithm between two arrays of shared memory, with radices that are chosen at run time.

An array holds a matrix of complex numbers, and each row is a finished transform of some samples of one signal. At first
every sample is a row, with the signals interleaved. A pass makes the rows longer and fewer, until each is a spectrum.
A row is padded to an odd length, which keeps the elements of a column in different banks.
"""

import math
from typing import Any

from onnx2trtplug.sdk import Dim, cdiv, kernel, tl
from onnx2trtplug.sdk.shared_memory import shared_load, shared_store, thread_index

from ..common.pairs import pack_pair, unpack_pair
from ._butterflies import apply_butterfly, butterfly_of, root_of_unity, times, unit_vector

BUTTERFLIES = tuple(map(butterfly_of, (16, 13, 11, 9, 7, 5, 3, 8, 4, 2)))
"""In this order, a row of even length is a multiple of 16 long or is the spectrum, so there is little padding."""
ROOTS = 256
"""The room for the roots of unity of `run_direct_pass`."""
DIRECT_BINS = 4
"""The pairs of opposite bins that a thread of `run_direct_pass` sums at once."""


def room_for(length: Dim) -> Dim:
    """Return the most elements of an array that one signal takes, with its padding."""
    return length + cdiv(length, 16)


@kernel
def get(array: tl.tensor, element: tl.tensor) -> Any:
    return unpack_pair(shared_load((array, 8 * element), 64), tl.float32)


@kernel
def put(array: tl.tensor, element: tl.tensor, z: Any) -> None:
    shared_store((array, 8 * element), pack_pair(z, tl.float32))


@kernel
def split(number: tl.tensor, divisor: tl.tensor) -> Any:
    """Return the quotient and remainder of numbers below 2^14, for which a rough reciprocal is enough."""
    reciprocal = ((2.0**31 + 2.0**15) / divisor.to(tl.float32)).to(tl.uint32) + 1
    quotient = tl.umulhi(2 * number.to(tl.uint32), reciprocal).to(tl.int32)
    return quotient, number - quotient * divisor


@kernel
def store_roots(roots: tl.tensor, radix: tl.tensor) -> None:
    power = tl.arange(0, ROOTS)
    put(roots, power, root_of_unity(power, radix))


@kernel
def run_direct_pass(arrays: Any, roots: tl.tensor, radix: tl.tensor, rows: tl.tensor, THREADS: tl.constexpr) -> None:
    """Do a first pass of any odd radix, by the definition of the transform. Opposite bins share their products."""
    source, target = arrays
    half = radix // 2
    count = (half // DIRECT_BINS + 1) * rows
    for first in range(0, count, THREADS):
        if first + thread_index() < count:
            group, row = split(tl.minimum(first + tl.arange(0, THREADS)[None, :], count - 1), rows)
            k = tl.minimum(group * DIRECT_BINS + tl.arange(0, DIRECT_BINS)[:, None], half)
            zeros, power = tl.zeros(k.shape, tl.float32), tl.zeros(k.shape, tl.uint32)
            z = get(source, row)
            even, odd = (zeros + z[0], zeros + z[1]), (zeros, zeros)
            for n in range(1, half + 1):
                z, mirrored = get(source, row + n * rows), get(source, row + (radix - n) * rows)
                power += k.to(tl.uint32)
                power = tl.minimum(power, power - radix.to(tl.uint32))
                cosine, sine = get(roots, power.to(tl.int32))
                even = even[0] + (z[0] + mirrored[0]) * cosine, even[1] + (z[1] + mirrored[1]) * cosine
                odd = odd[0] + (z[0] - mirrored[0]) * sine, odd[1] + (z[1] - mirrored[1]) * sine
            put(target, row * radix + tl.where(k > 0, radix - k, 0), (even[0] + odd[1], even[1] - odd[0]))
            put(target, row * radix + k, (even[0] - odd[1], even[1] + odd[0]))
    tl.debug_barrier()


@kernel
def twiddled(values: Any, angle: tl.tensor) -> Any:
    """Turn each value by its multiple of the angle. A product of two factors is quicker than a sine and a cosine."""
    factors: Any = (values[0],)
    results: Any = (values[0],)
    for at in tl.static_range(1, len(values)):
        if at < 4 or at % 4 == 0:
            factors += (unit_vector(angle * at),)
        else:
            factors += (times(factors[at % 4], factors[at - at % 4]),)
        results += (times(values[at], factors[at]),)
    return results


@kernel
def run_pass(
    arrays: Any, rows: tl.tensor, done: tl.tensor, CHOICES: tl.constexpr, AT: tl.constexpr, THREADS: tl.constexpr
) -> None:
    """Combine rows of the length `done` into a number of `rows` that are longer by the butterfly's radix."""
    B: tl.constexpr = CHOICES[AT]
    RADIX: tl.constexpr = B.radix
    count, step = rows * done, -math.tau / RADIX / done.to(tl.float32)
    for first in range(0, count, THREADS):
        if first + thread_index() < count:
            row, k = split(tl.minimum(first + tl.arange(0, THREADS), count - 1), done)
            values: Any = ()
            for at in tl.static_range(RADIX):
                values += (get(arrays[0] + 8 * (row * (done | 1) + k), at * rows * (done | 1)),)
            if done > 1:
                values = twiddled(values, k.to(tl.float32) * step)
            values = apply_butterfly(values, B)
            for at in tl.static_range(RADIX):
                put(arrays[1] + 8 * (row * (done * RADIX | 1) + k), at * done, values[at])
    tl.debug_barrier()


@kernel
def run_passes(
    arrays: Any, signals: tl.tensor, done: tl.tensor, left: tl.tensor, CHOICES: tl.constexpr, THREADS: tl.constexpr
) -> Any:
    """Finish transforms of the length `done * left`. Return the arrays, with the one that has the spectra first."""
    for at in tl.static_range(len(CHOICES)):
        while left % CHOICES[at].radix == 0:
            left //= CHOICES[at].radix
            run_pass(arrays, left * signals, done, CHOICES, at, THREADS)
            arrays, done = (arrays[1], arrays[0]), done * CHOICES[at].radix
    return arrays
