"""Lowers plugins: from the launches that they record to launch plans with compiled kernels."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import Error, InputError, Unsupported
from ..plugin_api.launch import MOST_PROCESSORS, PROCESSORS, Buffer, Descriptor, FileBuffer, Given, Launch, Variable
from ..plugin_api.plugin import Plugin, data_bounds, form_of, spec_of
from ..plugin_api.registry import describe_failure
from ..tensors.dtypes import TENSORRT_TYPES, int8, int32, uint8
from ..tensors.layouts import FROM_MEMORY, LINEAR, ChannelsLast, memory_order, tensorrt_format
from ..tensors.sizes import Dim, Size, cdiv, maximum, product, substitute
from ..tensors.spec import Spec, require
from .data_file import DEFAULT_NAME, DataFile
from .kernel_cache import Progress, obtain
from .plan import Image, Plan, Source, Step
from .recording import Axis, record
from .shape_inputs import Carrier
from .specialization import Compiled, Specialization, specialize
from .targets import KNOWN, Build, builds, shared_memory

_GRID_LIMITS = (2**31 - 1, 65535, 65535)
_MOST_ARGUMENTS = 4096 // 8 - 2
_ANY_NEWER = 9999
_NULL = Variable(0, 1)

Results = Mapping[tuple[str, int], Compiled | Error]


@dataclass(frozen=True)
class LoweredPlugin:
    """The node of the native library's creator that stands for a plugin."""

    plan: bytes
    inputs: list[int]
    """The positions, among the plugin's inputs, of those that the node keeps. The `constants` follow them."""
    constants: list[np.ndarray]
    outputs: list[Spec]
    """The plugin's outputs, then its size tensors, then any that stand in for workspace."""
    data: DataFile
    kernels: list[Compiled]
    """For each distinct kernel, its code for the newest target."""
    carriers: dict[int, Carrier]
    """By position, for the shape inputs among `inputs`: what the node takes in their place."""
    size_tensors: int
    runs_on: set[int]
    """The known GPU architectures that can run all of its kernels."""
    transposed: ChannelsLast
    """The plugin's inputs and outputs that the node has with the shape [N, H, W, C], in place of [N, C, H, W]."""
    has_workspace: bool


@dataclass(frozen=True)
class Request:
    plugin: Plugin
    specs: Sequence[Spec | None]
    label: str
    in_body: bool = False
    as_formats: bool = False
    """Channels-last tensors keep their shape and have TensorRT's format for that. Otherwise they are transposed."""


def lower_plugin(
    plugin: Plugin,
    specs: Sequence[Spec | None],
    targets: Sequence[int],
    portable: bool = False,
    as_formats: bool = False,
) -> LoweredPlugin:
    """Lower one plugin for `targets`. With `portable`, its plan also holds PTX for newer GPUs."""
    request = Request(plugin, specs, f"the plugin {plugin.name}", as_formats=as_formats)
    return lower_plugins([request], targets, DataFile(DEFAULT_NAME), portable)[0]


def lower_plugins(
    requests: Iterable[Request],
    targets: Sequence[int],
    data: DataFile,
    portable: bool,
    progress: Progress | None = None,
) -> list[LoweredPlugin]:
    """Lower several, compiling their kernels in parallel. With `portable`, plans also hold PTX for newer GPUs."""
    drafts = []
    for request in requests:
        with _blaming(request):
            drafts.append((request, _Draft(request, targets, data)))
    compiles = builds(targets, portable) if drafts else []
    kernels = [kernel for _, draft in drafts for kernel in draft.kernels.values()]
    results = obtain([(kernel, build.architecture) for kernel in kernels for build in compiles], progress)
    lowered = []
    for request, draft in drafts:
        with _blaming(request):
            lowered.append(draft.finish(compiles, results, portable))
    return lowered


@contextmanager
def _blaming(request: Request) -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        raise InputError(f"Cannot compile {request.label}: {error}.") from error
    except Error:
        raise
    except Exception as error:  # the plugin's own code
        failure = describe_failure(error, Path(inspect.getfile(type(request.plugin).launch)))
        raise InputError(f"Cannot compile {request.label}: {failure}") from error


class _Draft:
    """A plan that lacks only what the compiler decides."""

    def __init__(self, request: Request, targets: Sequence[int], data: DataFile) -> None:
        recording = record(request.plugin, request.specs, targets)
        self.data, self.in_body = data, request.in_body
        self.transposed = ChannelsLast() if request.as_formats else form_of(request.plugin)
        size_tensors, self.carriers = recording.run.size_tensors, recording.carriers
        self.outputs: list[Spec] = [*recording.outputs, *size_tensors.values()]
        for at in self.transposed.outputs:
            self.outputs[at] = _transposed(self.outputs[at])
        self.launches = [(launch, *specialize(launch)) for launch in recording.run.launches if _has_blocks(launch)]
        self.kernels = {kernel.key: kernel for _, kernel, _ in self.launches}

        given = [each for _, _, arguments in self.launches for each in arguments]
        used = {each.buffer if isinstance(each, Descriptor) else each for each in given}
        described = [each.buffer for each in given if isinstance(each, Descriptor)]
        require(not any(each.channels_last for each in described), "a channels-last buffer cannot have a descriptor")
        for name, buffer in size_tensors.items():
            require(buffer in used, f"no kernel is given the size tensor of {name}")
        for at in self.carriers:
            require(recording.inputs[at] not in used, f"a kernel is given the shape input {at}; pass its `elements`")
        present = [buffer for buffer in recording.inputs if buffer is not None]
        needed = [buffer for buffer in (*present, *recording.run.buffers) if buffer in used and buffer.size != 0]
        self.inputs = [each for each in present if not each.is_constant or (each in needed and _parses(each.dtype))]
        constants = {each: _storable(each.value) for each in needed if each.is_constant and each not in self.inputs}
        self.constants = list(constants.values())

        position = {buffer.index: at for at, buffer in enumerate(self.inputs)}
        symbols = {
            name: Axis(position[at], FROM_MEMORY[axis] if at in self.transposed.inputs else axis, divisor)
            for name, (at, axis, divisor) in recording.symbols.items()
        }
        bounds = {name: (size_tensors[name].index, bound) for name, bound in data_bounds(recording.outputs).items()}
        plan = self.plan = Plan(request.plugin.name, symbols, bounds)
        plan.requirements = [(plan.value(condition), reason) for condition, reason in recording.run.requirements]
        self.sources: dict[Buffer, tuple[Source, int]] = {}
        for buffer in (*self.inputs, *constants):
            spec = spec_of(constants[buffer]) if buffer in constants else buffer
            if buffer.kind == "input" and buffer.index in self.carriers:
                spec = self.carriers[buffer.index].spec
            if buffer.channels_last and not request.as_formats:
                spec = _transposed(spec)
            self.sources[buffer] = Source.INPUT, _append(plan.inputs, plan.tensor(spec))
        for buffer, spec in zip((*recording.run.outputs, *size_tensors.values()), self.outputs, strict=True):
            self.sources[buffer] = Source.OUTPUT, _append(plan.outputs, plan.tensor(spec))
        self.formatted = [buffer for buffer in self.sources if buffer.channels_last and request.as_formats]
        for buffer in needed:
            size = buffer.size * buffer.dtype.itemsize
            if isinstance(buffer, FileBuffer):
                self.sources[buffer] = Source.SECTION, _append(plan.sections, data.add(buffer))
            elif buffer.kind == "state":
                self.sources[buffer] = Source.STATE, _append(plan.states, size)
            elif buffer.kind == "workspace":
                self.sources[buffer] = self._workspace(size)

    def finish(self, compiles: list[Build], results: Results, portable: bool) -> LoweredPlugin:
        plan = self.plan
        compiled = {key: _usable(kernel, compiles, results) for key, kernel in self.kernels.items()}
        plan.kernels = [_images(each, portable) for each in compiled.values()]
        for launch, kernel, given in self.launches:
            arguments = list(self._arguments(given, list(compiled[kernel.key].values())))
            if len(arguments) > _MOST_ARGUMENTS:
                raise Unsupported(f"a kernel takes {len(arguments)} arguments, and CUDA allows {_MOST_ARGUMENTS}")
            scratch = max(each.scratch for each in compiled[kernel.key].values())
            # After its own arguments a Triton kernel takes scratch memory for descriptors, and for a profiler.
            null = self._source(_NULL)
            blocks = product(maximum(size, 0) for size in launch.grid) * launch.when
            arguments += [self._workspace(scratch * blocks) if scratch else null, null]
            grid = tuple(map(plan.value, (*launch.grid, 1, 1)[:3]))
            plan.launches.append(Step(list(compiled).index(kernel.key), plan.value(launch.when), grid, arguments))
        formats = {self.sources[buffer]: _format(buffer) for buffer in self.formatted}
        if formats:
            sides = (Source.INPUT, plan.inputs), (Source.OUTPUT, plan.outputs)
            plan.formats = [formats.get((source, at), LINEAR) for source, side in sides for at in range(len(side))]
        return LoweredPlugin(
            plan.serialize(),
            [buffer.index for buffer in self.inputs],
            self.constants,
            self.outputs,
            self.data,
            [next(iter(each.values())) for each in compiled.values()],
            self.carriers,
            len(plan.size_tensors),
            {gpu for gpu in KNOWN if all(_runs_on(gpu, each, portable) for each in compiled.values())},
            self.transposed,
            bool(plan.workspaces or plan.size_tensors),  # With size tensors, further outputs stand in for a workspace.
        )

    def _arguments(self, given: list[Given], images: list[Compiled]) -> Iterator[tuple[Source, int]]:
        if any(image.encodings != images[0].encodings for image in images):
            raise Unsupported(f"the targets need different descriptors for its kernel {images[0].entry}")
        encodings = iter(images[0].encodings)
        for each in given:
            if not isinstance(each, Descriptor):
                yield self._source(each)
                continue
            pitch = each.columns * each.buffer.dtype.itemsize
            record = self._source(each.buffer), self.plan.value(each.rows), each.columns, pitch, *next(encodings)
            yield Source.DESCRIPTOR, _append(self.plan.descriptors, record)
            # The sizes and the strides follow it.
            yield from ((Source.VALUE, self.plan.value(size)) for size in (each.rows, each.columns, each.columns, 1))

    def _source(self, given: Buffer | Variable) -> tuple[Source, int]:
        if isinstance(given, Buffer):
            return self._source(_NULL) if given.size == 0 else self.sources[given]
        return Source.VALUE, self.plan.value(given.size)

    def _workspace(self, size: Dim) -> tuple[Source, int]:
        if self.in_body:  # TensorRT-RTX fails to build a layer that asks for workspace there
            bound = substitute(size, {PROCESSORS: MOST_PROCESSORS})
            if bound != size:
                self.plan.requirements.append(
                    (self.plan.value(size <= bound), "its workspace is too small on this GPU")
                )
            self.outputs.append(Spec(int32, [maximum(cdiv(bound, int32.itemsize), 1)]))
            return Source.OUTPUT, _append(self.plan.outputs, self.plan.tensor(self.outputs[-1]))
        return Source.WORKSPACE, _append(self.plan.workspaces, self.plan.value(size))


def _transposed(spec: Spec) -> Spec:
    return Spec(spec.dtype, memory_order(spec.shape))


def _format(buffer: Buffer) -> int:
    if (found := tensorrt_format(buffer.dtype, buffer.shape)) is None:
        raise Unsupported(f"TensorRT has no format without padding for {buffer}")
    return found


def _parses(dtype: np.dtype) -> bool:
    """Whether a constant keeps its type in TensorRT's parser, which widens uint8."""
    return dtype in TENSORRT_TYPES and dtype != uint8


def _storable(values: np.ndarray) -> np.ndarray:
    return values if _parses(values.dtype) else np.ascontiguousarray(values).reshape(-1).view(int8)


def _append(items: list, item: object) -> int:
    items.append(item)
    return len(items) - 1


def _has_blocks(launch: Launch) -> bool:
    if len(launch.grid) > len(_GRID_LIMITS):
        raise Unsupported(f"a grid has {len(launch.grid)} axes, and CUDA allows {len(_GRID_LIMITS)}")
    fixed = [pair for pair in zip(launch.grid, _GRID_LIMITS, strict=False) if not isinstance(pair[0], Size)]
    if any(size <= 0 for size, _ in fixed):
        return False
    if any(size > limit for size, limit in fixed):
        raise Unsupported(f"the grid {launch.grid} is larger than CUDA allows, {_GRID_LIMITS}")
    return True


def _usable(kernel: Specialization, compiles: list[Build], results: Results) -> dict[Build, Compiled]:
    """A kernel that is written for its targets alone goes without the PTX for other GPUs."""
    usable = {}
    for build in compiles:
        result = results[kernel.key, build.architecture]
        if isinstance(result, Compiled):
            usable[build] = result
            for target in build.targets:
                if result.all_shared_memory > shared_memory([target]):
                    raise Unsupported(
                        f"its kernel {result.entry} needs {result.all_shared_memory} bytes of shared memory, and SM "
                        f"{target} has {shared_memory([target])}. Leave that out of --target, or use smaller blocks"
                    )
        elif build.targets:
            raise result
    return usable


def _runs_on(gpu: int, compiled: dict[Build, Compiled], portable: bool) -> bool:
    """Return whether the image that the runtime library would load on `gpu` fits in its shared memory."""
    loaded = next((image for image in _images(compiled, portable) if image.oldest <= gpu <= image.newest), None)
    needs = {build.architecture: kernel.all_shared_memory for build, kernel in compiled.items()}
    return loaded is not None and needs[loaded.oldest] <= shared_memory([gpu])


def _images(compiled: dict[Build, Compiled], portable: bool) -> list[Image]:
    def image(build: Build, newest: int, code: bytes | str) -> Image:
        kernel = compiled[build]
        return Image(build.architecture, newest, kernel.threads, kernel.shared_memory, kernel.entry, code)

    cubins = [image(build, build.newest, kernel.cubin) for build, kernel in compiled.items() if build.targets]
    texts = [image(build, _ANY_NEWER, kernel.ptx) for build, kernel in compiled.items() if build.is_portable]
    return cubins + texts[:portable]
