"""One kernel for every plugin that maps each element by itself."""

from typing import Any

from onnx2trtplug.sdk import Buffer, Launcher, cdiv, kernel, tl

from ._int8 import load_real, store_real


@kernel
def map_block(
    tensors: tuple,
    start: tl.tensor,
    lanes: tl.tensor,
    mask: tl.tensor,
    PERIOD: tl.constexpr,
    FUNCTION: tl.constexpr,
    PARAMETERS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    if FUNCTION is None:
        tl.store(tensors[1] + start + lanes, tl.load(tensors[0] + start + lanes, mask), mask)
    else:
        values = load_real(tensors[0] + start + lanes, mask, STEPS[0])
        if PERIOD is not None:
            phase = (start - start // PERIOD * PERIOD).to(tl.int32)  # with %, Triton loses sight of its alignment
            values += tl.load(tensors[2] + (phase + lanes) % PERIOD).to(tl.float32)
        store_real(tensors[1] + start + lanes, FUNCTION(values, PARAMETERS), mask, STEPS[1])


@kernel
def map_elements(
    tensors: tuple,
    count: tl.tensor,
    PERIOD: tl.constexpr,
    FUNCTION: tl.constexpr,
    PARAMETERS: tl.constexpr,
    STEPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    start = tl.program_id(0).to(tl.int64) * BLOCK
    lanes = tl.arange(0, BLOCK)
    # A mask that may end anywhere rules out 16-byte accesses, so only the last block has one.
    if start + BLOCK <= count:
        map_block(tensors, start, lanes, None, PERIOD, FUNCTION, PARAMETERS, STEPS)
    else:
        map_block(tensors, start, lanes, start + lanes < count, PERIOD, FUNCTION, PARAMETERS, STEPS)


def launch_elementwise(
    run: Launcher,
    x: Buffer,
    function: Any,
    *parameters: float,
    bias: Buffer | None = None,
    steps: tuple[float | None, float | None] = (None, None),
) -> None:
    """Store `function(x + bias, parameters)`, computed in float32; with None for `function`, copy the bits."""
    block, warps = _block(x, run.outputs[0])
    tensors = (x, run.outputs[0], bias) if bias else (x, run.outputs[0])
    period = bias.size if bias else None
    run(map_elements, cdiv(x.size, block), tensors, x.size, period, function, parameters, steps, block, num_warps=warps)


def _block(x: Buffer, y: Buffer) -> tuple[int, int]:
    return 2048 // min(x.dtype.itemsize, y.dtype.itemsize), 4
