"""Transforms that fit in shared memory: Stockham's algorithm in one kernel, with a pass for each radix."""

from dataclasses import dataclass
from typing import Any

from onnx2trtplug.sdk import kernel, tl
from onnx2trtplug.sdk.shared_memory import shared_array, shared_load, shared_store

from ..common.pairs import load_pair, pack_pair, unpack_pair
from ._butterflies import Butterfly, apply_butterfly, conjugate, times
from ._signals import locate, read, write, write_untangled


@dataclass(frozen=True)
class Block:
    """The signals that one program holds in shared memory."""

    length: int
    signals: int
    threads: int
    interleaved: bool
    """Neighbouring threads take neighbouring signals, because those are neighbours in memory."""
    padded: bool
    """A gap follows every 16 elements, which keeps the strides of a power of two out of one bank."""


@dataclass(frozen=True)
class Pass:
    butterfly: Butterfly
    done: int
    """The product of the earlier radices."""
    first_twiddle: int
    reads_input: bool
    writes_output: bool
    bluestein: str
    """What follows the pass in Bluestein's algorithm: "filter" after one transform and "chirp" after the other."""


@kernel
def share_out(turn: tl.constexpr, COUNT: tl.constexpr, BLOCK: tl.constexpr) -> Any:
    """Return each thread's slot, and which of a signal's COUNT items it takes. Spare threads repeat the last item."""
    lane = tl.minimum(turn * BLOCK.threads + tl.arange(0, BLOCK.threads), COUNT * BLOCK.signals - 1).to(tl.uint32)
    if BLOCK.interleaved:
        slot, item = lane % BLOCK.signals, lane // BLOCK.signals
    else:
        slot, item = lane // COUNT, lane % COUNT
    return slot.to(tl.int32), item.to(tl.int32)


@kernel
def starts_of(job: Any, slot: tl.tensor, BLOCK: tl.constexpr) -> Any:
    return locate(job, tl.minimum(tl.program_id(0) * BLOCK.signals + slot, tl.cast(job[2] - 1, tl.int32)))


@kernel
def address(slot: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Return a byte offset. Those of two indices add up, provided that the indices have no bit in common."""
    index = n * BLOCK.signals + slot if BLOCK.interleaved else slot * BLOCK.length + n
    return 8 * (index + (index >> 4) if BLOCK.padded else index)


@kernel
def run_pass(
    job: Any, tables: Any, memory: tl.tensor, F: tl.constexpr, BLOCK: tl.constexpr, PASSES: tl.constexpr,
    NUMBER: tl.constexpr,
) -> None:  # fmt: skip
    """`tables` holds the twiddle factors, the roots for halved signals, and Bluestein's chirp and filter."""
    P: tl.constexpr = PASSES[NUMBER]
    BUTTERFLY: tl.constexpr = P.butterfly
    RADIX: tl.constexpr = BUTTERFLY.radix
    COUNT: tl.constexpr = BLOCK.length // RADIX
    TURNS: tl.constexpr = (COUNT * BLOCK.signals + BLOCK.threads - 1) // BLOCK.threads
    used = tl.cast(job[5] // 2 if F.halved else job[5], tl.int32)
    results: Any = ()
    for turn in tl.static_range(TURNS):
        slot, item = share_out(turn, COUNT, BLOCK)
        phase = (item.to(tl.uint32) % P.done).to(tl.int32)
        start, base = starts_of(job, slot, BLOCK)[0], memory + address(slot, item, BLOCK)
        values: Any = ()
        for at in tl.static_range(RADIX):
            if P.reads_input:
                z = read(job, start, item + at * COUNT, tables[1], F)
                if len(tables) > 2:
                    z = times(z, load_pair(tables[2], item + at * COUNT, item + at * COUNT < used))
            else:
                z = unpack_pair(shared_load((base, address(0, at * COUNT, BLOCK)), 64), tl.float32)
            if at > 0 and P.done > 1:
                z = times(z, load_pair(tables[0], phase + (P.first_twiddle + (at - 1) * P.done), True))
            values += (z,)
        results += ((slot, (item - phase) * RADIX + phase, apply_butterfly(values, BUTTERFLY)),)
    if not P.reads_input and not P.writes_output:
        tl.debug_barrier()
    for turn in tl.static_range(TURNS):
        slot, first, values = results[turn]
        start, base = starts_of(job, slot, BLOCK)[1], memory + address(slot, first, BLOCK)
        for at in tl.static_range(RADIX):
            z, k = values[at], first + at * P.done
            if P.bluestein == "filter":
                z = conjugate(times(z, load_pair(tables[3], k, True)))
            elif P.bluestein == "chirp":
                z = times(conjugate(z), load_pair(tables[2], k, k < used))
            if P.writes_output:
                write(job, start, k, z, F)
            else:
                shared_store((base, address(0, at * P.done, BLOCK)), pack_pair(z, tl.float32))
    if not P.writes_output:
        tl.debug_barrier()


@kernel
def write_halved(job: Any, roots: tl.tensor, memory: tl.tensor, F: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """Turn the spectra of halved signals into those of the real ones, two opposite bins at a time."""
    HALF: tl.constexpr = job[5] // 2
    for turn in tl.static_range(((HALF // 2 + 1) * BLOCK.signals + BLOCK.threads - 1) // BLOCK.threads):
        slot, k = share_out(turn, HALF // 2 + 1, BLOCK)
        z = unpack_pair(shared_load((memory + address(slot, k, BLOCK), 0), 64), tl.float32)
        mirrored = shared_load((memory + address(slot, tl.where(k > 0, HALF - k, 0), BLOCK), 0), 64)
        tangled = z, unpack_pair(mirrored, tl.float32), load_pair(roots, k, True)
        write_untangled(job, starts_of(job, slot, BLOCK)[1], k, tangled, F)


@kernel
def shared_fft(job: Any, tables: Any, F: tl.constexpr, BLOCK: tl.constexpr, PASSES: tl.constexpr) -> None:
    memory = shared_array(BLOCK.length * BLOCK.signals * (17 if BLOCK.padded else 16) // 2)
    for at in tl.static_range(len(PASSES)):
        run_pass(job, tables, memory, F, BLOCK, PASSES, at)
    if F.halved and not F.inverse:
        write_halved(job, tables[1], memory, F, BLOCK)
