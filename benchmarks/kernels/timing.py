"""Times functions on the GPU, and measures the card's limits."""

from __future__ import annotations

import itertools
import statistics
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from onnx2trtplug.sdk import cdiv

_HEAD_START_CYCLES = 600_000


class Effort(NamedTuple):
    """How long a measurement takes."""

    replay_microseconds: int = 3000
    most_calls: int = 100
    """The most calls in one graph."""
    replays: int = 5
    turns: int = 2
    """How often each entry of a row is measured. The best time counts."""


FULL = Effort()
QUICK = Effort(replay_microseconds=1000, most_calls=40, replays=3, turns=1)


class Timing(NamedTuple):
    microseconds: float
    graphed: bool
    """False for a function that waits for the GPU, and so cannot be captured. Its time includes its launches."""


@cache
def stream() -> torch.cuda.Stream:
    """Return the stream that everything runs on. The default stream cannot be captured in a CUDA graph."""
    return torch.cuda.Stream()


def copies_to_leave_cache(traffic: int) -> int:
    """Return how many sets of buffers to rotate through. Small cases get one, and stay in L2 as between layers."""
    cache_size = torch.cuda.get_device_properties(0).L2_cache_size
    return 1 if traffic < cache_size // 16 else cdiv(3 * cache_size, traffic)


class OnDefaultStream:
    """Wraps a function that launches kernels on the default stream, whichever stream is current.

    A CUDA graph would miss those kernels, so it is timed as the sum of its kernels' times in the profiler.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *inputs: Any) -> Any:
        if not torch.cuda.is_available():
            return self.function(*inputs)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.default_stream()):
            result = self.function(*inputs)
        torch.cuda.synchronize()
        return result

    def microseconds(self, input_sets: Sequence[Sequence[Any]]) -> float:
        self(*input_sets[0])
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for inputs in itertools.islice(itertools.cycle(input_sets), FULL.replays):
                self(*inputs)
        return sum(event.self_device_time_total for event in profile.key_averages()) / FULL.replays


def measure(function: Callable[..., Any], input_sets: Sequence[Sequence[Any]], effort: Effort = FULL) -> Timing:
    """Return the median time of a call over replays of a CUDA graph. The current stream must be `stream()`."""
    if isinstance(function, OnDefaultStream):
        return Timing(function.microseconds(input_sets), graphed=True)  # as in a graph, launches do not count
    inputs = itertools.cycle(input_sets)
    recent: deque[Any] = deque(maxlen=len(input_sets) - 1)  # while they are held, new outputs get other memory

    def call() -> None:
        recent.append(function(*next(inputs)))

    call()
    if _waits(call):
        return Timing(_median(call, effort.replays), graphed=False)
    # One slow call, as for an allocation, would make the graph hold so few calls that its own launch showed in the
    # time.
    fitting = effort.replay_microseconds / min(_on_gpu(lambda: function(*input_sets[0]), 1) for _ in range(3))
    recent.clear()
    calls = int(max(1, min(fitting, effort.most_calls), min(4 * fitting, len(input_sets))))
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(pool=_owner_of_pool().pool())
    try:
        for _ in range(calls):
            call()
    finally:
        graph.capture_end()
    graph.replay()
    return Timing(_on_gpu(graph.replay, effort.replays) / calls, graphed=True)


@cache
def _owner_of_pool() -> torch.cuda.CUDAGraph:
    """Return a graph whose memory pool the others share. With a pool each, every measurement would allocate anew."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    torch.zeros(1, device="cuda")
    graph.capture_end()
    return graph


def release_memory(kept_bytes: int = 0) -> None:
    """Give PyTorch's unused memory back to the driver, if it holds more than `kept_bytes`."""
    if torch.cuda.memory_reserved() > kept_bytes:
        _owner_of_pool.cache_clear()
        torch.cuda.empty_cache()


def _waits(call: Callable[[], None]) -> bool:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def _on_gpu(call: Callable[[], object], count: int) -> float:
    """Return the median time of a call. The GPU is kept busy at first, so that it need not wait for the launches."""
    torch.cuda._sleep(_HEAD_START_CYCLES)
    return _median(call, count)


def _median(call: Callable[[], object], count: int) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    events[0].record()
    for event in events[1:]:
        call()
        event.record()
    torch.cuda.synchronize()
    return 1000 * statistics.median(start.elapsed_time(end) for start, end in itertools.pairwise(events))


def copy_microseconds(traffic: int, effort: Effort = FULL) -> float:
    """Time PyTorch's simplest kernel that reads and writes this many bytes in all, its launch included."""
    sources = [[torch.randn(max(traffic // 8, 1), device="cuda")] for _ in range(copies_to_leave_cache(traffic))]
    return measure(torch.neg, sources, effort).microseconds


@cache
def bytes_per_microsecond() -> float:
    """Measure the memory's bandwidth on a gigabyte, as the faster of a copy and an elementwise kernel."""
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    times = [measure(call, [()]) for call in (lambda: target.copy_(source), lambda: torch.neg(source, out=target))]
    return 2 * source.nbytes / min(times).microseconds


@cache
def operations_per_microsecond(unit: str) -> float:
    """Measure the arithmetic rate of a large matrix product in cuBLAS."""
    side = 4096 if unit == "float32" else 8192
    dtype = {"float16": torch.float16, "int8": torch.int8, "tf32": torch.float32, "float32": torch.float32}[unit]
    left, right = (torch.randn(2, side, side, device="cuda") * (30 if unit == "int8" else 1)).to(dtype)
    previous, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, unit == "tf32"
    timing = measure(torch._int_mm if unit == "int8" else torch.mm, [(left, right.T)])
    torch.backends.cuda.matmul.allow_tf32 = previous
    return 2 * side**3 / timing.microseconds
