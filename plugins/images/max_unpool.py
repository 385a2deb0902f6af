"""The partial inverse of max pooling.

Indices from a max pooling lie in their own windows, so each output can look for its value in the few windows that
cover it. Any others are scattered in three stages, which settle equal indices with atomic operations.
"""

import math
from typing import Any, ClassVar

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    INDICES,
    Buffer,
    Launcher,
    Spec,
    cdiv,
    int32,
    kernel,
    maximum,
    minimum,
    product,
    require,
    tl,
)

from ..common.division import divide, divisor_of
from ..common.shapes import differ, require_same
from ._windows import Windowed, launch_by_pixel, planes_and_pixels

BLOCK = 1024
LOADS = 8
"""The indices that a thread of `gather_windows` should load together."""
MOST_COMPARISONS = 64
"""The most comparisons that such a thread makes for one plane. They are unrolled."""


@kernel
def is_in_window(place: tl.tensor, coordinates: Any, axes: Any, WINDOW: tl.constexpr) -> tl.tensor:
    """Return whether a place in a plane lies in the window with these coordinates."""
    rest, inside = place.to(tl.uint32), place >= 0
    for axis in tl.static_range(len(axes) - 1, -1, -1):
        if axis > 0:
            rest, position = divide(rest, axes[axis][2])
        else:
            position = rest
        tap = position.to(tl.int32) + axes[axis][0] - coordinates[axis] * WINDOW.strides[axis]
        inside &= tap.to(tl.uint32) < WINDOW.size[axis]
    return inside


@kernel
def gather_windows(
    tensors: Any, axes: Any, sizes: Any, LINES: tl.constexpr, WINDOW: tl.constexpr, layout: Any, TILE: Any
) -> None:
    """Each output looks for its own index in the windows that cover it, and sets a flag if one points elsewhere.

    The padded output is cut into cells of the size of the strides. A thread takes one column of a cell, which has LINES
    outputs. For each axis, `axes` holds the padding before it, the windows, a divisor for its length, and the number
    of windows that cover a cell. `sizes` holds the areas of the input and the output, and the size of the output.
    """
    x, indices, y, state = tensors
    LAST: tl.constexpr = len(axes) - 1
    planes, pixel, coordinates = planes_and_pixels(layout, TILE)
    cell: Any = ()
    for axis in tl.static_range(len(axes)):
        cell += (coordinates[axis] // WINDOW.strides[axis] if axis == LAST else coordinates[axis],)
    loaded: Any = ()
    for visit in tl.static_range(TILE[2]):
        rest, offset, exists, stride = TILE[2] - 1 - visit, 0, pixel >= 0, 1
        for axis in tl.static_range(LAST, -1, -1):
            window, rest = cell[axis] - rest % axes[axis][3], rest // axes[axis][3]
            exists &= window.to(tl.uint32) < tl.cast(axes[axis][1], tl.uint32)
            offset, stride = offset + window * stride, stride * tl.cast(axes[axis][1], tl.int32)
        for at in tl.static_range(len(planes)):
            index = tl.load(indices + planes[at] * sizes[0] + offset, exists, -1).to(tl.int64)
            loaded += ((index, tl.load(x + planes[at] * sizes[0] + offset, exists, 0.0)),)
    places: Any = ()
    for at in tl.static_range(len(loaded)):
        within = loaded[at][0] - planes[at % len(planes)] * sizes[1]
        places += (tl.where(within.to(tl.uint64) < tl.cast(sizes[1], tl.uint64), within.to(tl.int32), -1),)

    for line in tl.static_range(LINES):
        rest, place, exists, stride = line, 0, pixel >= 0, 1
        for axis in tl.static_range(LAST, -1, -1):
            position = coordinates[axis]
            if axis < LAST:
                position = position * WINDOW.strides[axis] + rest % WINDOW.strides[axis]
                rest //= WINDOW.strides[axis]
            position -= axes[axis][0]
            exists &= position.to(tl.uint32) < tl.cast(axes[axis][2][0], tl.uint32)
            place, stride = place + position * stride, stride * tl.cast(axes[axis][2][0], tl.int32)
        for at in tl.static_range(len(planes)):
            value = tl.zeros(pixel.shape, x.dtype.element_ty)
            for each in tl.static_range(at, len(loaded), len(planes)):
                value = tl.where(places[each] == place, loaded[each][1], value)
            tl.store(y + planes[at] * sizes[1] + place, value, exists)

    # The last window that was visited is the cell's own, so every index is checked by some thread.
    strays = pixel < 0
    for at in tl.static_range(len(loaded) - len(planes), len(loaded)):
        is_valid = loaded[at][0].to(tl.uint64) < tl.cast(sizes[2], tl.uint64)
        strays |= is_valid & ~is_in_window(places[at], cell, axes, WINDOW)
    tl.store(state + pixel * 0, 1, strays)


@kernel
def scatter_block(tensors: Any, sizes: Any, stage: tl.tensor, block: tl.tensor) -> None:
    """Clear the claims, make them, or fill the output. Of several claims to a place, the greatest is the last."""
    x, indices, y, claims = tensors
    count, size = sizes
    at = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    if stage == 0:
        tl.store(claims + at, -1, at < size)
    elif stage == 1:
        index = tl.load(indices + at, at < count, -1)
        tl.atomic_max(claims + index, at.to(tl.int32), (index >= 0) & (index < size), sem="relaxed")
    else:
        claim = tl.load(claims + at, at < size, -1, cache_modifier=".cg")
        tl.store(y + at, tl.load(x + claim, claim >= 0, 0.0), at < size)


@kernel
def scatter_stage(tensors: Any, sizes: Any, stage: tl.tensor) -> None:
    scatter_block(tensors, sizes, stage, tl.program_id(0))


@kernel
def scatter_strays(tensors: Any, sizes: Any, state: tl.tensor) -> None:
    """Do all three stages if `gather_windows` has set the flag. That is rare, so they share one launch.

    Each stage is cut into a task for each program, and tasks are taken in order. So a program waits only for programs
    that are already running. `state` holds the flag, and counts the tasks that were taken and those that are done.
    """
    if tl.load(state) != 0:
        tl.debug_barrier()  # Every thread must read the flag before another program can clear it.
        programs, task = tl.num_programs(0), tl.atomic_add(state + 1, 1, sem="relaxed")
        while task < 3 * programs:
            stage = task // programs
            while tl.atomic_add(state + 2, 0, sem="acquire") < stage * programs:
                pass
            for block in range(task % programs, tl.cdiv(max(sizes[0], sizes[1]), BLOCK), programs):
                scatter_block(tensors, sizes, stage, tl.cast(block, tl.int64))
            tl.debug_barrier()
            tl.atomic_add(state + 2, 1, sem="release")
            task = tl.atomic_add(state + 1, 1, sem="acq_rel")
        # Every program ends by asking for one task too many. The last to do so clears the state for the next call.
        tl.store(state + tl.arange(0, 4), 0, task == 4 * programs - 1)


class Unpool(Windowed):
    """Puts pooled values back where they came from, among zeros, as ONNX's MaxUnpool does.

    Inputs: `x` [N, C, *sizes], float32, float16 or bfloat16; `indices` of the same shape, into the flattened output;
    and optionally the output's `shape`, a shape input. Of equal indices the last wins. One out of range is skipped.
    """

    name = "UnpoolByIndices"
    shape_inputs: ClassVar[tuple[int, ...]] = (2,)

    def outputs(self, x: Spec, indices: Spec, shape: Spec | None = None) -> Spec:
        x.expect("x", FLOATS, rank=len(self.kernel_shape) + 2)
        indices.expect("indices", INDICES, x.rank)
        require(not differ(x.shape, indices.shape), f"x ({x}) and indices ({indices}) differ in shape")
        require(shape is None or shape.size == x.rank, "shape needs a size for each axis of x")
        return Spec(x.dtype, self._unpooled_shape(x) if shape is None else shape.elements)

    def launch(self, run: Launcher, x: Buffer, indices: Buffer, shape: Buffer | None = None) -> None:
        (y,) = run.outputs
        require_same(run, x.shape, indices.shape, "x and indices differ in shape")
        run.require(x.size < 2**31, "x has 2^31 elements or more")
        if y.size == 0:
            return
        arguments = (x, indices, y, run.workspace(int32, y.size)), (x.size, y.size)
        if state := self._launch_gather(run, x, indices):
            run(scatter_strays, minimum(cdiv(y.size, BLOCK), 4 * run.processors), *arguments, state)
        else:
            for stage, size in enumerate((y.size, x.size, y.size)):
                run(scatter_stage, cdiv(size, BLOCK), *arguments, stage)

    def _launch_gather(self, run: Launcher, x: Buffer, indices: Buffer) -> Buffer | None:
        """Launch the kernel for indices that lie in their own windows, if those are small, and return its state."""
        (y,), window = run.outputs, self._window()
        covering = [cdiv(size, stride) for size, stride in zip(window.size, window.strides, strict=True)]
        visits, lines = math.prod(covering), math.prod(window.strides[:-1])
        if visits * lines > MOST_COMPARISONS or x.size == 0:
            return None
        require_same(run, x.shape[:2], y.shape[:2], "x and the output differ in their batch or their channels")
        axes, cells = [], []
        for at, (count, length) in enumerate(zip(x.shape[2:], y.shape[2:], strict=True)):
            before = self._pads()[at][0]
            axes.append((before, count, divisor_of(length), covering[at]))
            cells.append(maximum(count, cdiv(length + before, window.strides[at])))
        state, sizes = run.state(int32, 4), (product(x.shape[2:]), product(y.shape[2:]), y.size)
        run.require(sizes[1] < 2**31, "a plane has 2^31 elements or more")
        threads = (*cells[:-1], cells[-1] * window.strides[-1])
        arguments = ((x, indices, y, state), axes, sizes, lines, window)
        together = max(LOADS // visits, 1)
        launch_by_pixel(run, gather_windows, product(y.shape[:2]), threads, visits, together, *arguments)
        return state

    def reference(self, x: np.ndarray, indices: np.ndarray, shape: np.ndarray | None = None) -> np.ndarray:
        y = np.zeros(self._unpooled_shape(x) if shape is None else shape, x.dtype)
        valid = (indices >= 0) & (indices < y.size)
        y.put(indices[valid], x[valid])
        return y

    def sample(self, random: np.random.Generator, x: np.ndarray, indices: np.ndarray, shape: Any = None) -> list[Any]:
        size = math.prod(self._unpooled_shape(x) if shape is None else shape.tolist())
        return [x, random.integers(0, max(size, 1), indices.shape), shape]

    def _unpooled_shape(self, x: Any) -> list[Any]:
        axes = zip(x.shape[2:], self._window().strides, self.kernel_shape, self._pads(), strict=True)
        return [*x.shape[:2], *((count - 1) * stride + size - sum(pad) for count, stride, size, pad in axes)]
