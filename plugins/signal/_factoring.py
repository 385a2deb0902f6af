"""Chooses the radices of a transform, and the length to pad to where it has none."""

import itertools
from functools import cache, reduce

from onnx2trtplug.sdk import Dim, cdiv, maximum, product

SMALL_PRIMES = (2, 3, 5, 7, 11, 13)
"""The factors that have butterflies even where the length is known only at run time."""
PRIMES = (*SMALL_PRIMES, 17, 19, 23, 29, 31)


@cache
def radices_of(length: int, largest: int = 16) -> tuple[int, ...] | None:
    """Return the fewest and most equal factors that are primes or up to `largest`, or None if a prime is too large.

    Odd ones come first, because the first pass stores with a stride of its radix.
    """
    allowed = sorted({*range(2, largest + 1), *PRIMES})
    if length == 1 or length in allowed:
        return (length,)
    rests = [(radix, radices_of(length // radix, largest)) for radix in allowed if length % radix == 0]
    choices = [(radix, *rest) for radix, rest in rests if rest]
    if not choices:
        return None
    best = min(choices, key=lambda radices: (len(radices), sum(radices)))
    return tuple(sorted(best, key=lambda radix: (radix & -radix, -radix)))


def smooth_length(least: int) -> int:
    """Return a length of at least `least` that is quick to transform: a power of two times a small odd number."""
    return min(next(odd << bits for bits in itertools.count() if odd << bits >= least) for odd in (1, 3, 5, 9))


def dynamic_smooth_length(least: Dim, longest: int) -> Dim:
    """Round `least` up to 5, 6, 7 or 8 times a power of two. The result is that smooth only up to `longest`."""
    unit = reduce(maximum, [1, *((least > 4 << bit) * (1 << bit) for bit in range(longest.bit_length() - 2))])
    return cdiv(least, unit) * unit


def rough_part(length: Dim, longest: int) -> Dim:
    """Return what is left of a length of at most `longest` without its small prime factors."""

    def part(prime: int) -> Dim:
        powers = itertools.takewhile(lambda power: power <= longest, (prime**at for at in itertools.count()))
        return reduce(maximum, ((length % power < 1) * power for power in powers))

    return length // product(map(part, SMALL_PRIMES))
