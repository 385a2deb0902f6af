"""Short transforms that a thread does in its registers. A complex number is a pair of its real and imaginary parts."""

import cmath
import math
import zlib
from dataclasses import dataclass
from functools import cache
from typing import Any

from onnx2trtplug.sdk import kernel, tl

Term = tuple[float, int]
"""A coefficient and the number of a real value."""
Complex = tuple[Term, Term]


@dataclass(frozen=True, repr=False)
class Butterfly:
    """A transform as straight-line code. The inputs' parts are the first values, and each step adds one more."""

    radix: int
    steps: tuple[tuple[Term, ...], ...]
    outputs: tuple[Complex, ...]

    def __repr__(self) -> str:
        """Triton puts this in the names of functions, so it must be short."""
        return f"Butterfly{self.radix}_{zlib.crc32(repr((self.steps, self.outputs)).encode())}"


@cache
def butterfly_of(radix: int) -> Butterfly:
    steps: list[tuple[Term, ...]] = []

    def emit(terms: list[Term]) -> Term:
        terms = sorted(((round(c, 12), at) for c, at in terms if abs(c) > 1e-9), key=lambda term: abs(term[0]) != 1)
        if len(terms) == 1:
            return terms[0]
        steps.append(tuple(terms))
        return 1.0, 2 * radix + len(steps) - 1

    def mix(*weighted: tuple[complex, Complex]) -> Complex:
        real = [term for w, (a, b) in weighted for term in ((w.real * a[0], a[1]), (-w.imag * b[0], b[1]))]
        imaginary = [term for w, (a, b) in weighted for term in ((w.imag * a[0], a[1]), (w.real * b[0], b[1]))]
        return emit(real), emit(imaginary)

    def transform(x: list[Complex]) -> list[Complex]:
        count = len(x)
        if count <= 2:
            return x if count == 1 else [mix((1, x[0]), (sign, x[1])) for sign in (1, -1)]
        root, y = cmath.exp(-2j * math.pi / count), x.copy()
        factor = next(each for each in (4, *range(2, count), count) if count % each == 0 and (each, count) != (4, 4))
        if factor < count:  # Cooley and Tukey's decomposition
            parts = [transform(x[start::factor]) for start in range(factor)]
            for k in range(count // factor):
                y[k :: count // factor] = transform([mix((root ** (k * at), parts[at][k])) for at in range(factor)])
            return y
        # For an odd prime, opposite elements share their cosines and sines.
        half = range(1, count // 2 + 1)
        sums, gaps = ([mix((1, x[at]), (sign, x[-at])) for at in half] for sign in (1, -1))
        y[0] = mix((1, x[0]), *((1, each) for each in sums))
        for k in half:
            even = mix((1, x[0]), *(((root ** (k * at)).real, sums[at - 1]) for at in half))
            odd = mix(*(((root ** (k * at)).imag, gaps[at - 1]) for at in half))
            y[k], y[-k] = mix((1, even), (1j, odd)), mix((1, even), (-1j, odd))
        return y

    outputs = transform([((1.0, 2 * at), (1.0, 2 * at + 1)) for at in range(radix)])
    return Butterfly(radix, tuple(steps), tuple(outputs))


@kernel
def apply_butterfly(inputs: Any, B: tl.constexpr) -> Any:
    values: Any = ()
    for at in tl.static_range(len(inputs)):
        values += (inputs[at][0], inputs[at][1])
    for at in tl.static_range(len(B.steps)):
        total = values[B.steps[at][0][1]] * B.steps[at][0][0]
        for term in tl.static_range(1, len(B.steps[at])):
            total += values[B.steps[at][term][1]] * B.steps[at][term][0]
        values += (total,)
    outputs: Any = ()
    for at in tl.static_range(len(inputs)):
        real = values[B.outputs[at][0][1]] * B.outputs[at][0][0]
        outputs += ((real, values[B.outputs[at][1][1]] * B.outputs[at][1][0]),)
    return outputs


@kernel
def times(left: Any, right: Any) -> Any:
    return left[0] * right[0] - left[1] * right[1], left[0] * right[1] + left[1] * right[0]


@kernel
def conjugate(z: Any) -> Any:
    return z[0], -z[1]


@kernel
def unit_vector(angle: tl.tensor) -> Any:
    """Return exp(i angle), by the fast sine, whose error grows with the angle."""
    return tl.extra.cuda.libdevice.fast_cosf(angle), tl.extra.cuda.libdevice.fast_sinf(angle)


@kernel
def root_of_unity(power: tl.tensor, order: tl.tensor) -> Any:
    """Return exp(-2 pi i power / order), for a power from 0 to the order. The angle is kept from -pi to pi."""
    angle = tl.where(2 * power > order, power - order, power).to(tl.float32) / tl.cast(order, tl.float32) * -math.tau
    return unit_vector(angle)


@kernel
def chirp(n: tl.tensor, length: tl.tensor) -> Any:
    """Return exp(-pi i n^2 / length), with which Bluestein's algorithm turns a transform into a convolution.

    The result is right for `n` up to `length`. Whole turns are subtracted from the angle in 32-bit integers, which is
    exact even if the square overflows. That is done twice, as the first estimate of their number is off by a few.
    """
    turn, inverse = (2 * length).to(tl.uint32), 0.5 / length.to(tl.float32)
    turns = (n.to(tl.float32) * n.to(tl.float32) * inverse).to(tl.uint32)
    rest = (n.to(tl.uint32) * n.to(tl.uint32) - turns * turn).to(tl.int32)
    rest -= tl.floor(rest.to(tl.float32) * inverse + 0.5).to(tl.int32) * 2 * length
    return unit_vector(rest.to(tl.float32) * inverse * -math.tau)
