"""The discrete Fourier transform, of any length."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    Buffer,
    Dim,
    Field,
    Launcher,
    Plugin,
    Spec,
    cdiv,
    float32,
    maximum,
    product,
    require,
)

from ..common.division import divisor_of
from ._butterflies import butterfly_of
from ._dynamic_fft import launch_dynamic_fft
from ._factoring import radices_of, smooth_length
from ._global_fft import LONGEST_BITS, launch_global_fft
from ._shared_fft import Block, Pass, shared_fft
from ._signals import Form

MOST_SHARED = 8192
"""The most complex numbers that a program transforms in shared memory."""
SHORT_LENGTHS = range(4, 32)
"""`shared_fft` gives such a signal to one or two threads, whose scattered stores make it slower than `dynamic_fft`."""
SHARED_BY_SIGNALS = 5760
"""The most complex numbers for which a program takes several signals. They fit in 48 KiB."""


class Fourier(Plugin):
    """Computes the discrete Fourier transform along one axis, as ONNX's DFT does.

    `x` [..., 1 or 2] is float32, float16 or bfloat16, and its last axis holds the real and perhaps the imaginary parts.
    The optional shape input `length`, up to 2^26, cuts the signal or pads it with zeros. The output has the type of
    `x`, and is complex except for a one-sided inverse. The arithmetic is in float32.
    """

    name = "FourierTransform"
    shape_inputs: ClassVar[tuple[int, ...]] = (1,)
    tolerance: ClassVar[float] = 2.0
    """Every bin carries some of the rounding error of the largest."""

    axis: int = Field(-2, description="The axis to transform. A negative one counts from the last, that of the parts.")
    inverse: bool = Field(False, description="Transform back, and divide by the length.")
    onesided: bool = Field(False, description="The spectrum of a real signal, with `length // 2 + 1` bins.")

    largest_radix: ClassVar[int] = 16
    warps: ClassVar[int] = 4
    per_thread: ClassVar[int] = 16
    """The complex numbers that a thread should hold."""

    def outputs(self, x: Spec, length: Spec | None = None) -> Spec:
        x.expect("x", FLOATS)
        require(x.rank >= 2 and x.shape[-1] in (1, 2), f"the last axis of x ({x}) must have one or two parts")
        require(-x.rank <= self.axis < x.rank - 1 and self.axis != -1, f"x ({x}) has no signal axis {self.axis}")
        require(length is None or length.size == 1, "length must be one number")
        shape, count = list(x.shape), self._length(x, length and length.elements[0])
        require(not isinstance(count, int) or 0 < count <= 2**LONGEST_BITS, f"the length, {count}, is out of range")
        shape[self.axis] = count // 2 + 1 if self.onesided and not self.inverse else count
        shape[-1] = 1 if self.onesided and self.inverse else 2
        return Spec(x.dtype, shape)

    def launch(self, run: Launcher, x: Buffer, length: Buffer | None = None) -> None:
        (y,), axis, count = run.outputs, self.axis % x.rank, self._length(x, length and length.elements[0])
        stride = product(x.shape[axis + 1 : -1])
        signals = product(x.shape[:axis]) * stride
        run.require((count > 0) & (count <= 2**LONGEST_BITS), f"the length must be from 1 to 2^{LONGEST_BITS}")
        run.require(signals < 2**31 - MOST_SHARED, "there are too many signals")
        run.require(x.shape[axis] < 2**31, "a signal has 2^31 samples or more")
        job = (x, y, signals, divisor_of(stride), x.shape[axis], count, y.shape[axis])
        form = Form(x.shape[-1] == 1, self.inverse, self.onesided)
        if signals == 0:
            return
        if isinstance(count, int):
            self._launch_fixed_length(run, job, form)
        else:
            launch_global_fft(run, job, form, when=1 - launch_dynamic_fft(run, job, form))

    def reference(self, x: np.ndarray, length: np.ndarray | None = None) -> np.ndarray:
        axis, count = self.axis % x.ndim, self._length(x, None if length is None else length.item())
        signal = x.astype(np.float64) @ np.array([1, 1j][: x.shape[-1]])
        if self.inverse and self.onesided:
            return np.fft.irfft(signal, count, axis)[..., None]
        spectrum = (np.fft.ifft if self.inverse else np.fft.fft)(signal, count, axis)
        spectrum = spectrum.take(range(count // 2 + 1), axis) if self.onesided else spectrum
        return np.stack([spectrum.real, spectrum.imag], -1)

    def exact_inputs(self, *inputs: Any) -> list[int]:
        """A sum over a whole signal soon passes the range of float16, and its quiet bins need every bit."""
        return [0]

    def _length(self, x: Any, given: Any) -> Any:
        if given is not None:
            return given
        return maximum(2 * (x.shape[self.axis] - 1), 0) if self.inverse and self.onesided else x.shape[self.axis]

    def _launch_fixed_length(self, run: Launcher, job: tuple[Any, ...], form: Form) -> None:
        shared_form = form if job[5] % 2 else form.for_even_length(job)
        used = job[5] // 2 if shared_form.halved else job[5]
        bins = min(used, job[6])
        if job[3][0] == 1 and used in SHORT_LENGTHS:
            launch_dynamic_fft(run, job, form)
            return
        padded = used if radices_of(used) else smooth_length(used + bins - 1)
        if padded > _most_shared(run):
            launch_global_fft(run, job, form)
            return
        tables: tuple[Buffer, ...] = ()
        if padded != used:
            chirp, taps = _roots(np.arange(used) ** 2, 2 * used), np.zeros(padded, complex)
            taps[:bins], taps[-np.arange(used)] = chirp[:bins].conj(), chirp.conj()
            tables = _table(run, chirp), _table(run, np.fft.fft(taps) / padded)
        self._launch_shared(run, job, shared_form, padded, tables)

    def _launch_shared(
        self, run: Launcher, job: tuple[Any, ...], form: Form, padded: int, bluestein: tuple[Buffer, ...]
    ) -> None:
        radices, twiddles, passes = radices_of(padded, self.largest_radix) or (), [np.ones(1, complex)], []
        for at, radix in enumerate(radices):
            done = math.prod(radices[:at])
            passes.append(Pass(butterfly_of(radix), done, sum(map(len, twiddles)), False, False, ""))
            twiddles.append(_roots(np.outer(np.arange(1, radix), np.arange(done)).ravel(), done * radix))
        if bluestein:
            passes = [*passes[:-1], replace(passes[-1], bluestein="filter"), *passes]
            passes[-1] = replace(passes[-1], bluestein="chirp")
        passes[0] = replace(passes[0], reads_input=True)
        passes[-1] = replace(passes[-1], writes_output=form.inverse or not form.halved)
        factors = _table(run, np.concatenate(twiddles))
        roots = _table(run, _roots(np.arange(job[5] // 2), job[5])) if form.halved else factors
        block = self._block(run, padded, radices, job[2], interleaved=job[3][0] != 1)
        arguments = (job, (factors, roots, *bluestein), form, block, passes)
        run(shared_fft, cdiv(job[2], block.signals), *arguments, num_warps=block.threads // 32)

    def _block(self, run: Launcher, length: int, radices: tuple[int, ...], signals: Dim, interleaved: bool) -> Block:
        """Choose the threads, and as many signals as leave the fewest threads idle in the passes."""
        threads = 32 * self.warps * (2 if interleaved else 1)
        while threads * self.per_thread < length:
            threads *= 2
        most = min(threads * max(self.per_thread, *radices), max(length, SHARED_BY_SIGNALS)) // length
        if isinstance(signals, int):
            most = min(most, signals)

        def work(count: int) -> float:
            return sum(math.ceil(count * length / radix / threads) * radix for radix in radices) / count

        count = min(range(most, 0, -1), key=work)
        is_padded = not interleaved and length >= 16 and length.bit_count() == 1
        return Block(length, count, threads, interleaved, is_padded)


def _most_shared(run: Launcher) -> int:
    """Each complex number takes 8 bytes, and a sixteenth more for padding."""
    return min(MOST_SHARED, run.shared_memory * 2 // 17)


def _roots(powers: np.ndarray, order: int) -> np.ndarray:
    return np.exp(-2j * np.pi * (powers % order) / order)


def _table(run: Launcher, values: np.ndarray) -> Buffer:
    return run.constant(values.astype(np.complex64).view(float32))
