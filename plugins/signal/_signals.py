"""Reads signals and writes spectra, so that the kernels between see only forward transforms of complex numbers.

A `job` is the input, the output, the number of signals, a divisor for the elements that lie between two samples, and
the lengths of the input, of the transform and of the output. An inverse transform is a forward one between conjugates.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from onnx2trtplug.sdk import Dim, kernel, known_divisor, tl

from ..common.division import divide
from ..common.pairs import load_pair, store_pair
from ._butterflies import conjugate, times, unit_vector


@dataclass(frozen=True)
class Form:
    is_real: bool
    """The input has no imaginary parts."""
    inverse: bool
    onesided: bool
    halved: bool = False
    """The even and odd samples of a real signal are the parts of a complex one of half the length."""
    adjacent: bool = False
    """Those two samples are an aligned pair in memory."""

    @property
    def can_be_halved(self) -> bool:
        return self.onesided and (self.inverse or self.is_real)

    def complex_length(self, length: Dim) -> Dim:
        """Return the length of the complex signal that is transformed: half of an even one, if it can be halved."""
        return length // (2 - length % 2) if self.can_be_halved else length

    def for_even_length(self, job: tuple[Any, ...]) -> "Form":
        """Return the form for a job whose transform has an even length."""
        has_even_rows = self.inverse or job[4] == job[5] or known_divisor(job[4]) % 2 == 0
        return replace(self, halved=self.can_be_halved, adjacent=job[3][0] == 1 and has_even_rows)


@kernel
def widened(number: tl.tensor) -> tl.tensor:
    """Return a number below 2^32 as an int64. The compiler then multiplies two of them with one instruction."""
    return tl.cast(number, tl.uint32).to(tl.int64)


@kernel
def locate(job: Any, signal: tl.tensor) -> Any:
    """Return where a signal starts in the input and in the output."""
    outer, inner = divide(signal.to(tl.uint32), job[3])
    before = widened(outer * tl.cast(job[3][0], tl.uint32))
    return before * widened(job[4]) + widened(inner), before * widened(job[6]) + widened(inner)


@kernel
def sample_at(job: Any, start: tl.tensor, n: tl.tensor, F: tl.constexpr) -> Any:
    """Return sample `n`, or 0 past the end of the input or of the transform."""
    at, exists = start + widened(n) * widened(job[3][0]), n.to(tl.uint32) < tl.cast(min(job[4], job[5]), tl.uint32)
    if F.is_real:
        z = tl.load(job[0] + at, exists, 0.0).to(tl.float32), tl.zeros(n.shape, tl.float32)
    else:
        z = load_pair(job[0], at, exists)
    return z


@kernel
def untangle(z: Any, mirrored: Any, root: Any) -> Any:
    """Convert between the spectrum of a real signal and that of its halved form. Return twice both bins."""
    even = z[0] + mirrored[0], z[1] - mirrored[1]
    odd = times((z[1] + mirrored[1], mirrored[0] - z[0]), root)
    return (even[0] + odd[0], even[1] + odd[1]), (even[0] - odd[0], odd[1] - even[1])


@kernel
def read(job: Any, start: tl.tensor, n: tl.tensor, roots: tl.tensor, F: tl.constexpr) -> Any:
    """Return element `n` of the complex signal to transform. Without `roots`, a halved inverse computes them."""
    length = tl.cast(job[5], tl.int32)
    if F.halved and F.inverse:
        exists = n < length // 2
        z, mirrored = sample_at(job, start, n, F), sample_at(job, start, length // 2 - n, F)
        z, mirrored = (z[0], tl.where(n > 0, -z[1], 0.0)), (mirrored[0], tl.where(n > 0, -mirrored[1], 0.0))
        if roots is None:
            root = unit_vector(n.to(tl.float32) * (-math.tau / length.to(tl.float32)))
        else:
            root = load_pair(roots, n, exists)
        z, _ = untangle(z, mirrored, root)
        z = tl.where(exists, z[0], 0.0), tl.where(exists, z[1], 0.0)
    elif F.halved and F.adjacent:
        z = load_pair(job[0] + start, widened(n), n < tl.cast(min(job[4], job[5]) // 2, tl.int32))
    elif F.halved:
        z = sample_at(job, start, 2 * n, F)[0], sample_at(job, start, 2 * n + 1, F)[0]
    elif F.inverse and F.onesided:
        z = sample_at(job, start, tl.where(n < length, tl.minimum(n, length - n), -1), F)
        z = z[0], tl.where((n == 0) | (2 * n == length), 0.0, tl.where(2 * n > length, z[1], -z[1]))
    elif F.inverse:
        z = conjugate(sample_at(job, start, n, F))
    else:
        z = sample_at(job, start, n, F)
    return z


@kernel
def write(job: Any, start: tl.tensor, k: tl.tensor, z: Any, F: tl.constexpr) -> None:
    """Store element `k` of the transform, unless the output has no place for it."""
    stride, count = widened(job[3][0]), tl.cast(job[6], tl.int32)
    if F.inverse:
        scale = 1.0 / tl.cast(job[5], tl.float32)
        z = z[0] * scale, z[1] * -scale
    if F.halved and F.inverse and F.adjacent:
        store_pair(job[1] + start, widened(k), z, k < count // 2)
    elif F.halved and F.inverse:
        for part in tl.static_range(2):
            tl.store(job[1] + start + widened(2 * k + part) * stride, z[part], k < count // 2)
    elif F.inverse and F.onesided:
        tl.store(job[1] + start + widened(k) * stride, z[0], k < count)
    else:
        store_pair(job[1], start + widened(k) * stride, z, k < count)


@kernel
def write_untangled(job: Any, start: tl.tensor, k: tl.tensor, tangled: Any, F: tl.constexpr) -> None:
    """Store two opposite bins of a real signal's spectrum. `tangled` holds the arguments of `untangle`."""
    half = tl.cast(job[5] // 2, tl.int32)
    low, high = untangle(tangled[0], tangled[1], tangled[2])
    write(job, start, k, (low[0] * 0.5, low[1] * 0.5), F)
    write(job, start, tl.where(2 * k < half, half - k, half + 1), (high[0] * 0.5, high[1] * 0.5), F)
