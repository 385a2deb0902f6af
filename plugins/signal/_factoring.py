"""Chooses the radices of a transform, and the length to pad to where it has none."""

import itertools
from functools import cache, reduce

from onnx2trtplug.sdk import Dim, cdiv, maximum, product

SMALL_PRIMES = (2, 3, 5, 7, 11, 13)
"""The factors that have butterflies even where the length is known only at run time."""
PRIMES = (*SMALL_PRIMES, 17, 19, 23, 29, 31)
MOST_DIRECT = 101
"""With a larger radix, the direct pass is slower than Bluestein's algorithm."""
LARGEST_LONG_RADIX = 512


def radices_of(length: int, largest: int = 16) -> tuple[int, ...] | None:
    """Return the fewest and most equal factors that are primes or up to `largest`, or None if a prime is too large.

    Odd ones come first, because the first pass stores with a stride of its radix.
    """
    factors = _fewest_factors(length, tuple(sorted({*range(2, largest + 1), *PRIMES})))
    return factors and tuple(sorted(factors, key=lambda radix: (radix & -radix, -radix)))


def long_radices_of(length: int) -> tuple[int, ...] | None:
    """Return the fewest and most equal radices of a long transform, or None. Each is a transform in shared memory."""
    divisors = [radix for radix in range(2, LARGEST_LONG_RADIX + 1) if length % radix == 0]
    return _fewest_factors(length, tuple(radix for radix in divisors if rough_part(radix, radix) <= MOST_DIRECT))


@cache
def _fewest_factors(length: int, allowed: tuple[int, ...]) -> tuple[int, ...] | None:
    if length == 1 or length in allowed:
        return (length,)
    rests = [(radix, _fewest_factors(length // radix, allowed)) for radix in allowed if length % radix == 0]
    choices = [(radix, *rest) for radix, rest in rests if rest]
    return min(choices, key=lambda radices: (len(radices), sum(radices)), default=None)


def smooth_length(least: int) -> int:
    """Return a length of at least `least` that is quick to transform: a power of two times a small odd number."""
    return min(next(odd << bits for bits in itertools.count() if odd << bits >= least) for odd in (1, 3, 5, 9))


def dynamic_smooth_length(least: Dim, longest: int, shortest: int = 4) -> Dim:
    """Round `least` up to 5, 6, 7 or 8 times a power of two, if it lies between `shortest` and `longest`."""
    bits = range(shortest.bit_length() - 3, longest.bit_length() - 2)
    unit = reduce(maximum, [shortest // 4, *((least > 4 << bit) * (1 << bit) for bit in bits)])
    return cdiv(least, unit) * unit


def rough_part(length: Dim, longest: int) -> Dim:
    """Return what is left of a length of at most `longest` without its small prime factors."""

    def part(prime: int) -> Dim:
        powers = itertools.takewhile(lambda power: power <= longest, (prime**at for at in itertools.count()))
        return reduce(maximum, ((length % power < 1) * power for power in powers))

    return length // product(map(part, SMALL_PRIMES))
