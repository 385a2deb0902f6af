"""Records what a plugin's `launch` asks for. Lowering turns the record into a launch plan."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ..tensors.dtypes import int32, int64
from ..tensors.sizes import Dim, Size, data_symbol, known_divisor, product
from ..tensors.spec import Spec, require, static
from .plugin import data_bounds, with_sizes
from .triton_calls import Call, expand, is_decorated

BufferKind = Literal["input", "output", "workspace", "constant", "state", "file"]
PROCESSORS = "processors"
MOST_PROCESSORS = 256


class Buffer(Spec):
    """Contiguous, row-major device memory, aligned to 16 bytes. A kernel receives it as a pointer."""

    def __init__(
        self,
        kind: BufferKind,
        index: int,
        dtype: DTypeLike,
        shape: Iterable[Dim],
        load: Callable[[], np.ndarray] | None = None,
        elements: Iterable[Dim] | None = None,
    ) -> None:
        super().__init__(dtype, shape, load, elements)
        self.kind = kind
        self.index = index


class FileBuffer(Buffer):
    """A read-only buffer whose contents lie in the data file beside the engine."""

    def __init__(
        self, index: int, dtype: DTypeLike, shape: Iterable[int], chunks: Callable[[], Iterable[np.ndarray]], host: bool
    ) -> None:
        super().__init__("file", index, dtype, shape)
        self.host = host
        self._chunks = chunks

    def chunks(self) -> Iterator[np.ndarray]:
        """The contents, as flat arrays of bytes."""
        count = 0
        for chunk in self._chunks():
            if chunk.dtype != self.dtype:
                raise ValueError(f"a chunk of the file buffer {self} is {chunk.dtype}")
            count += chunk.size
            yield np.ascontiguousarray(chunk).reshape(-1).view(np.uint8)
        if count != self.size:
            raise ValueError(f"the chunks of the file buffer {self} hold {count} elements")


@dataclass(frozen=True)
class Variable:
    """A number that a kernel is given at run time, and a number that always divides it."""

    size: Dim
    """The runtime library passes this as an int64, of which the kernel reads as many bytes as `dtype` has."""
    divisor: int
    dtype: np.dtype = int64

    @staticmethod
    def of(number: float, dtype: np.dtype) -> Variable:
        """Return the Variable whose bytes are those of `number` in the type `dtype`."""
        return Variable(int.from_bytes(np.array(number, dtype).tobytes(), "little", signed=True), 1, dtype)

    def number(self, size: int) -> Any:
        """Return what the kernel reads in a call for which `self.size` comes to `size`."""
        return np.array([size], int64).view(self.dtype)[0]


@dataclass(frozen=True)
class Descriptor:
    """A matrix that a kernel loads and stores by blocks, with the copy engine."""

    buffer: Buffer
    rows: Dim
    columns: int
    block: tuple[int, int]


Given = Buffer | Descriptor | Variable
"""What a kernel is given at run time. Its other arguments are compiled in."""


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[Dim, ...]
    arguments: tuple[Any, ...]
    named: dict[str, Any]
    num_warps: int
    num_stages: int
    max_registers: int | None
    when: Dim
    place: str = ""
    """The file and line that asked for it."""
    has_typed_numbers: bool = False
    """Numbers for parameters that are not `tl.constexpr` arrive as int32 and float32, as they do in Triton itself."""
    enable_fp_fusion: bool = True
    configuration: str = ""
    alternatives: tuple[Launch, ...] = ()
    """If the kernel is autotuned, the launch in each of its configurations."""


class Launcher:
    """The `run` that `Plugin.launch` is given."""

    def __init__(self, outputs: Sequence[Spec], targets: Sequence[int], shared_memory: int) -> None:
        bounds = data_bounds(outputs)
        largest = [with_sizes(spec, bounds) for spec in outputs] if bounds else outputs
        self.outputs = [Buffer("output", index, spec.dtype, spec.shape) for index, spec in enumerate(largest)]
        """The output buffers. An axis whose size depends on data has its upper bound here."""
        self.size_tensors = {name: Buffer("output", at, int32, ()) for at, name in enumerate(bounds, len(outputs))}
        self.targets = tuple(targets)
        """The architectures that the kernels are compiled for, as 80, 89, 90, 120."""
        self.shared_memory = shared_memory
        """The bytes of shared memory that one block may use on every target."""
        self.processors = Size.named(PROCESSORS)
        """The number of multiprocessors of the GPU that runs the engine, for the grid of a persistent kernel."""
        self.launches: list[Launch] = []
        self.buffers: list[Buffer] = [*self.size_tensors.values()]
        self.requirements: list[tuple[Size, str]] = []
        for bound in bounds.values():
            self.require(bound < 2**31, "a size that depends on data could be 2^31 or more")

    def __call__(
        self,
        kernel: Any,
        grid: Dim | tuple[Dim, ...] | Callable[[dict[str, Any]], Any],
        /,
        *arguments: Any,
        when: Dim = 1,
        num_warps: int = 4,
        num_stages: int = 2,
        max_registers: int | None = None,
        **named: Any,
    ) -> None:
        """Launch `kernel`, unless the grid is empty or `when` is 0 for the sizes of the call.

        A Buffer arrives as a pointer and a dynamic Size as an int64. Everything else (ints, floats, strings, None,
        NumPy dtypes, other kernels) is a compile-time constant. Tuples of all these arrive as tuples.

        A `cuda_kernel` takes the arguments that its signature has, and the keywords `block` and `shared_memory`.
        """
        if callable(grid) or is_decorated(kernel):
            options = {"num_warps": num_warps, "num_stages": num_stages, "maxnreg": max_registers}
            self.launch_one_of(expand(Call(kernel, grid, arguments, named | options)), when, has_typed_numbers=False)
        elif when != 0:
            grid, caller = grid if isinstance(grid, tuple) else (grid,), sys._getframe(1)
            settings = num_warps, num_stages, max_registers, when * 1
            place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
            self.launches.append(Launch(kernel, grid, arguments, named, *settings, place))

    def launch_one_of(self, calls: Sequence[Call], when: Dim = 1, has_typed_numbers: bool = True) -> None:
        """Record a launch in Triton's own style, given its call in each configuration. Lowering chooses one."""
        launches = []
        for call in calls:
            named, options = call.split_options()
            require(options.get("num_ctas", 1) == 1, "num_ctas must be 1")
            settings = options.get("num_warps", 4), options.get("num_stages", 3), options.get("maxnreg"), when * 1
            fuses = options.get("enable_fp_fusion", True)
            launch = Launch(call.kernel, call.grid, call.arguments, named, *settings, enable_fp_fusion=fuses)
            launches.append(replace(launch, has_typed_numbers=has_typed_numbers, configuration=call.configuration))
        if when != 0:
            self.launches.append(replace(launches[0], alternatives=tuple(launches) if len(launches) > 1 else ()))

    @contextmanager
    def only_when(self, condition: Dim) -> Iterator[None]:
        """Skip every launch that is made inside the block if `condition` is 0 for the sizes of the call."""
        first = len(self.launches)
        yield

        def restricted(launch: Launch) -> Launch:
            alternatives = tuple(map(restricted, launch.alternatives))
            return replace(launch, when=launch.when * condition, alternatives=alternatives)

        self.launches[first:] = [launch for launch in map(restricted, self.launches[first:]) if launch.when != 0]

    def require(self, condition: Dim, reason: str) -> None:
        """Fail, with `reason`, any call for whose sizes `condition` is 0. For equality, write `(a <= b) & (b <= a)`."""
        if isinstance(condition, Size):
            self.requirements.append((condition, reason))
        else:
            require(condition, reason)

    def variable(self, size: Dim, multiple_of: int = 1) -> Variable:
        """`size` as an int64 argument even if it is static, so that launches that differ in it share one compile."""
        if known_divisor(size) % multiple_of:
            raise ValueError(f"{size} is not always a multiple of {multiple_of}")
        return Variable(size, multiple_of)

    def descriptor(self, buffer: Buffer, block: tuple[int, int]) -> Descriptor:
        """A tensor descriptor of `buffer` as a matrix with rows along its last axis, for SM 90 and later.

        It is made on the host, where `tl.make_tensor_descriptor` would hold up every program by a microsecond.
        """
        rows, columns = product(buffer.shape[:-1]), static(buffer.shape[-1], "the last axis")
        if columns * buffer.dtype.itemsize % 16:
            raise ValueError(f"a row of {buffer} is not a multiple of 16 bytes")
        self.require(rows < 2**31, "a tensor has 2^31 rows or more, which the copy engine cannot address")
        return Descriptor(buffer, rows, columns, block)

    def size_tensor(self, name: str) -> Buffer:
        """The one int32 in which a kernel stores the size that `outputs` declared with `data_dependent(name, ...)`."""
        if data_symbol(name) not in self.size_tensors:
            raise ValueError(f"no output has a size from data_dependent({name!r}, ...)")
        return self.size_tensors[data_symbol(name)]

    def workspace(self, dtype: DTypeLike, *shape: Dim) -> Buffer:
        """Scratch memory for one call, not initialised."""
        return self._add("workspace", dtype, shape)

    def constant(self, values: np.ndarray) -> Buffer:
        """Data that is stored in the engine, such as weights in the layout that the kernel wants."""
        return self._add("constant", values.dtype, values.shape, lambda: values)

    def state(self, dtype: DTypeLike, count: int) -> Buffer:
        """Memory of one execution context that starts as zeros and lasts from call to call."""
        return self._add("state", dtype, (count,))

    def file(
        self, dtype: DTypeLike, shape: Iterable[int], chunks: Callable[[], Iterable[np.ndarray]], host: bool = False
    ) -> Buffer:
        """Read-only data that is stored in a file beside the engine, and loaded once for all contexts.

        `chunks()` yields the contents in order, in pieces small enough to hold, and must yield the same each time it
        is called. With `host`, the data stays in pinned host memory, which kernels read across the bus.
        """
        self.buffers.append(FileBuffer(len(self.buffers), dtype, shape, chunks, host))
        return self.buffers[-1]

    def _add(
        self, kind: BufferKind, dtype: DTypeLike, shape: Iterable[Dim], load: Callable[[], np.ndarray] | None = None
    ) -> Buffer:
        self.buffers.append(Buffer(kind, len(self.buffers), dtype, shape, load))
        return self.buffers[-1]
