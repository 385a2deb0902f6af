"""Draws from categorical distributions."""

import zlib
from typing import Any, Literal

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    Buffer,
    Dim,
    Field,
    Launcher,
    Plugin,
    Size,
    Spec,
    cdiv,
    float32,
    helper,
    int64,
    kernel,
    product,
    require,
    tl,
)
from onnx2trtplug.sdk.shared_memory import shared_array, shared_load, shared_store

CHUNK = 1024
SHORT = 64
MASSES = 128
NOTHING = float("-inf")


@kernel
def _weights(values: tl.tensor, LOGITS: tl.constexpr) -> tl.tensor:
    """Return the weights in each column of a block, and the logarithm of the factor that they were divided by."""
    if LOGITS:
        values = tl.where(values > NOTHING, values, NOTHING)
        scale = tl.max(values, 0)
        weights = tl.where(values == scale, (values > NOTHING).to(tl.float32), tl.exp(values - scale))
    else:
        values = tl.where(values > 0, tl.minimum(values, 3e38), 0.0)
        factor = tl.where(tl.max(values, 0) > 1e30, 1e-10, 1.0)  # or their sum could overflow
        weights, scale = values * factor, -tl.log(factor)
    return weights, scale


@kernel
def _column_per_thread(values: tl.tensor) -> tl.tensor:
    """Move a block through shared memory so that each thread holds a column, and can sum it without shuffles."""
    PITCH: tl.constexpr = 4 * (values.shape[0] + 1)
    columns = shared_array(PITCH * values.shape[1]) + PITCH * tl.arange(0, values.shape[1])
    place = columns[None, :], 4 * tl.arange(0, values.shape[0])[:, None]
    shared_store(place, values.to(tl.uint32, bitcast=True))
    tl.debug_barrier()
    return shared_load(place, 32).to(tl.float32, bitcast=True)


@kernel
def advance(calls: tl.tensor) -> None:
    """Count a call. This runs in the launch before the draws, so that all their programs read the same count."""
    tl.atomic_add(calls, 1, sem="relaxed")


@kernel
def weigh_chunks(x: tl.tensor, masses: tl.tensor, calls: tl.tensor, length: tl.tensor, LOGITS: tl.constexpr) -> None:
    """Store the logarithm of the total weight of each chunk of each row."""
    program, chunks = tl.program_id(0).to(tl.int64), (length + CHUNK - 1) // CHUNK
    entries = program % chunks * CHUNK + tl.arange(0, CHUNK)
    values = tl.load(x + program // chunks * length + entries, entries < length, other=NOTHING)
    weights, scale = _weights(values.to(tl.float32), LOGITS)
    tl.store(masses + program, tl.log(tl.sum(weights, 0)) + scale)
    if calls is not None and program == 0:
        advance(calls)


@kernel
def _choose_chunk(
    masses: tl.tensor, chunks: tl.tensor, key: tl.tensor, draw: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    """Draw a chunk with the Gumbel-max trick. Return it, and the logarithm of the total weight of all chunks."""
    best, chosen = tl.full(draw.shape, NOTHING, tl.float32), tl.zeros(draw.shape, tl.int64)
    whole = best
    for start in range(0, chunks, MASSES):
        chunk = (start + tl.arange(0, MASSES))[None, :]
        mask = inside[:, None] & (chunk < chunks)
        mass = tl.load(masses[:, None] + chunk, mask, other=NOTHING)
        uniform = tl.maximum(tl.rand(~key, draw[:, None] * chunks + chunk), 1e-10)
        score, at = tl.max(mass - tl.log(-tl.log(uniform)), 1, return_indices=True)
        chosen, best = tl.where(score > best, start + at, chosen), tl.maximum(score, best)
        top = tl.maximum(tl.maximum(tl.max(mass, 1), whole), -3e38)
        whole = top + tl.log(tl.exp(whole - top) + tl.sum(tl.exp(mass - top[:, None]), 1))
    return chosen, whole


@kernel
def draw_indices(
    x: tl.tensor, masses: tl.tensor, calls: tl.tensor, results: tuple, count: tl.tensor, length: tl.tensor,
    SEED: tl.constexpr, FRESH: tl.constexpr, SAMPLES: tl.constexpr, LOGITS: tl.constexpr, DRAWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    key = tl.full((), SEED, tl.int64)
    if calls is not None:
        key += tl.load(calls)
        if FRESH:  # every context counts its calls from 0, but each at an address of its own
            key ^= calls.to(tl.int64) * 0x2545F4914F6CDD1D
    draw = tl.program_id(0).to(tl.int64) * DRAWS + tl.arange(0, DRAWS)
    row, inside = draw // SAMPLES, draw < count
    start = tl.zeros((DRAWS,), tl.int64)
    if masses is not None:
        chunks = (length + CHUNK - 1) // CHUNK
        chunk, whole = _choose_chunk(masses + row * chunks, chunks, key, draw, inside)
        start = chunk * CHUNK
    lanes = tl.arange(0, BLOCK)[:, None]
    mask = inside & (lanes < tl.minimum(length - start, BLOCK).to(tl.int32))
    values = tl.load(x + (row * length + start) + lanes, mask, other=NOTHING).to(tl.float32)
    weights, scale = _weights(_column_per_thread(values) if BLOCK <= SHORT else values, LOGITS)
    total = tl.sum(weights, 0)
    # Take the last entry with a positive weight that begins at or before the random target. That way, rounding can
    # never select an entry whose weight is zero.
    begun = (tl.cumsum(weights, 0) - weights <= tl.rand(key, draw) * total) & (weights > 0)
    index = tl.max(tl.where(begun, lanes, 0), 0)
    tl.store(results[0] + draw, start + index, inside)
    if len(results) > 1:
        if masses is None:
            whole = tl.log(total) + scale
        weight = tl.sum(tl.where(lanes == index, weights, 0.0), 0)
        tl.store(results[1] + draw, whole - scale - tl.log(weight), inside)


@helper
def seed_for(tensor: Any, seed: float) -> int:
    """Return a seed that differs from tensor to tensor, so that the nodes of one model draw independently."""
    return zlib.crc32(f"{float(seed)} {tensor.name}".encode(errors="replace")) >> 1


class Random(Plugin):
    """Draws an index from each row of weights, each with a chance in proportion to its weight.

    `x` is [..., n], in float32, float16 or bfloat16. The weights need not sum to 1. One that is negative or NaN counts
    as 0, and a row with no weight gives the index 0. The outputs are the `index` [...] and the float32 `loss` [...],
    which is `-ln(x[index] / sum(x))`. With `sample_size` the only output is `index` [..., sample_size].

    The generator is Philox. It counts calls on the GPU, so replaying a CUDA graph also gives new draws.
    """

    name = "RandomPlugin"
    version = "0"
    deterministic = False

    seed: int = Field(97, description="Selects the sequence of draws.")
    draws: Literal["fresh", "sequence", "repeat"] = Field(
        "fresh",
        description="`fresh`: every call of every execution context draws anew. `sequence`: calls differ, and every "
        "context goes through the same sequence. `repeat`: every call uses the same random numbers.",
    )
    logits: int = Field(0, description="1 if `x` holds the logarithms of the weights.")
    sample_size: int | None = Field(None, ge=1, description="The number of draws from each row, with replacement.")
    index_type: Literal["int32", "int64"] = Field("int32", description="The type of `index`.")

    def outputs(self, x: Spec) -> list[Spec]:
        x.expect("x", FLOATS)
        require(x.rank and x.shape[-1] != 0, f"x ({x}) has no weights to draw from")
        if self.sample_size:
            return [Spec(self.index_type, (*x.shape[:-1], self.sample_size))]
        return [Spec(self.index_type, x.shape[:-1]), Spec(float32, x.shape[:-1])]

    def launch(self, run: Launcher, x: Buffer) -> None:
        rows, length, count = product(x.shape[:-1]), x.shape[-1], run.outputs[0].size
        calls = None if self.draws == "repeat" else run.state(int64, 1)
        seed = (self.seed % 2**32 - 2**31) << 32  # calls are counted in the low half
        settings = (seed, self.draws == "fresh", self.sample_size or 1, bool(self.logits))

        def draw(masses: Buffer | None, block: int, when: Dim) -> None:
            # A program takes several rows of moderate length, as programs of one could not be started fast enough.
            several = max(512 // block, 1), 4 if masses else 1, None
            draws, warps, registers = (64, 2, 128) if block <= SHORT else several
            arguments = (x, masses, calls, tuple(run.outputs), count, length, *settings, draws, block)
            run(draw_indices, cdiv(count, draws), *arguments, when=when, num_warps=warps, max_registers=registers)

        block = SHORT if isinstance(length, Size) else min(1 << (length - 1).bit_length(), CHUNK)
        if calls:
            run(advance, 1, calls, when=length <= block, num_warps=1)
        draw(None, block, length <= block)
        masses = run.workspace(float32, rows * cdiv(length, CHUNK))
        run(weigh_chunks, masses.size, x, masses, calls, length, bool(self.logits), when=length > block, num_warps=2)
        draw(masses, CHUNK, length > block)

    def reference(self, x: np.ndarray) -> list[np.ndarray]:
        wide = x.astype(np.float64)
        logits = np.where(np.isnan(wide), -np.inf, wide) if self.logits else np.log(np.where(wide > 0, wide, 0))
        random = np.random.default_rng(self.seed % 2**32)
        draws = [np.argmax(logits + random.gumbel(size=x.shape), -1) for _ in range(self.sample_size or 1)]
        index = np.stack(draws, -1)
        if self.sample_size:
            return [index]
        return [index[..., 0], np.logaddexp.reduce(logits, -1) - np.take_along_axis(logits, index, -1)[..., 0]]

    def sample(self, random: np.random.Generator, x: np.ndarray) -> list[np.ndarray]:
        return [x if self.logits else np.abs(x)]
