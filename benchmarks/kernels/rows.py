"""Compiles, checks and times one case at one size."""

from __future__ import annotations

import importlib
import pkgutil
import traceback
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from onnx2trtplug.host import gpu_architecture
from onnx2trtplug.lowering import LoweredPlugin, lower_plugin
from onnx2trtplug.sdk import Plugin

from . import cases
from .calls import lowered_call, specs, to_numpy, to_torch
from .case import Benchmark, Case, Data
from .timing import (
    FULL,
    Effort,
    Timing,
    bytes_per_microsecond,
    copies_to_leave_cache,
    copy_microseconds,
    measure,
    operations_per_microsecond,
    release_memory,
    stream,
)

_TOLERANCES = {torch.float32: 1e-4, torch.float16: 3e-3, torch.bfloat16: 2e-2}
_COMPILERS = {"compile": None, "compile-overlap": {"triton.enable_pdl": True}}
_KEPT_BYTES = 8 << 30
_MOST_INTERPRETED_BYTES = 1 << 19


@dataclass(frozen=True)
class Row:
    topic: str
    name: str
    size: str
    seed: int
    shapes: tuple[str, ...]
    peers: bool
    variants: bool
    interleaved: bool = False
    from_ptx: bool = False
    compiled_peers: bool = True
    effort: Effort = FULL

    @property
    def benchmark(self) -> Benchmark:
        return benchmarks_in(self.topic)[self.name]

    @property
    def arguments(self) -> dict[str, Any]:
        return self.benchmark.arguments(self.size, self.seed)

    def case(self, device: str) -> Case:
        return self.benchmark.make(Data(device, self.seed), **self.arguments)

    def forms(self, case: Case) -> Iterator[tuple[str, Plugin, bool]]:
        """Yield a label, the plugin and whether its shapes are dynamic, for each of our own entries in the row."""
        for shapes in [each for each in self.shapes if each == "static" or case.dynamic] or ["static"]:
            for variant, plugin in {"": case.plugin, **(case.variants if self.variants else {})}.items():
                yield f"{shapes} {variant}".strip(), plugin, shapes == "dynamic"

    def rivals(self, case: Case, compiled: bool = True) -> dict[str, Callable[..., Any]]:
        if not self.peers:
            return {}
        found = {"eager": case.torch}
        if compiled and self.compiled_peers and case.compile is not None:
            for name, options in _COMPILERS.items():
                found[name] = torch.compile(case.torch, **{"dynamic": False, **case.compile}, options=options)
        others = {name: peer for name, peer in case.peers.items() if peer is not None}
        return found | {name: peer for name, peer in others.items() if self.compiled_peers or "compile" not in name}


def topics() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(cases.__path__) if not module.name.startswith("_")]


def benchmarks_in(topic: str) -> dict[str, Benchmark]:
    module = importlib.import_module(f"{cases.__name__}.{topic}")
    return {name: member for name, member in vars(module).items() if isinstance(member, Benchmark)}


def run(action: Callable[[Row], dict[str, Any]], row: Row) -> dict[str, Any]:
    torch.backends.cudnn.benchmark = row.effort == FULL
    if row.peers and row.compiled_peers:
        importlib.import_module("torch._dynamo")  # it takes seconds, which other rows need not spend
        # Rows share functions, so each counts as a recompile. Past the limit, a peer would run eagerly and look slow.
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
        torch._dynamo.config.fail_on_recompile_limit_hit = True
    result = {"topic": row.topic, "name": row.name, "size": row.size, "arguments": row.arguments}
    try:
        with torch.no_grad(), nullcontext() if action is dry_run else torch.cuda.stream(stream()):
            return result | action(row)
    except Exception:
        return result | {"failures": {"case": traceback.format_exc(-3)}}
    finally:
        release_memory(_KEPT_BYTES if action is time else 0)  # the other actions share the GPU among processes


def prepare(row: Row) -> dict[str, Any]:
    """Compile everything that the row will time, to fill this project's kernel cache and that of torch.compile."""
    case, failures = row.case("cuda"), {}
    for label, plugin, dynamic in row.forms(case):
        _attempt(failures, label, _lower, row, case, plugin, dynamic)
    for name, peer in row.rivals(case).items():
        _attempt(failures, name, peer, *case.inputs)
    torch.cuda.synchronize()
    return {"failures": failures}


def verify(row: Row) -> dict[str, Any]:
    """Compile the plugin and check its result on the GPU, without timing it."""
    case, failures = row.case("cuda"), {}
    expected = _expected(case)
    for label, plugin, dynamic in row.forms(case):
        _attempt(failures, label, _checked, row, case, plugin, dynamic, expected)
    return {"failures": failures}


def dry_run(row: Row) -> dict[str, Any]:
    """Check a row with no GPU: a small case in the interpreter, and a larger one with the plugin's NumPy reference."""
    from onnx2trtplug.lowering.interpreter import Interpreter

    case, failures = row.case("cpu"), {}
    expected = _expected(case)
    arrays = [None if tensor is None else to_numpy(tensor) for tensor in case.inputs]

    def run(plugin: Plugin, dynamic: bool) -> None:
        _lower(row, case, plugin, dynamic)
        if _traffic(case) <= _MOST_INTERPRETED_BYTES:
            outputs = Interpreter(plugin, specs(case, dynamic), _targets(row))(*arrays)
        else:
            outputs = plugin.reference_outputs(arrays)
        _check(case, list(map(to_torch, outputs)), expected)

    for label, plugin, dynamic in row.forms(case):
        _attempt(failures, label, run, plugin, dynamic)
    for name, peer in row.rivals(case, compiled=False).items():
        _attempt(failures, name, peer, *case.inputs)
    return {"failures": failures}


def time(row: Row) -> dict[str, Any]:
    case, failures = row.case("cuda"), {}
    expected = _expected(case)
    traffic = _traffic(case)
    # Weights are not copied, nor is a table of which a call reads only a part.
    moving = [
        each is not None and at not in case.constants and each.nbytes <= traffic for at, each in enumerate(case.inputs)
    ]
    input_sets = [case.inputs] + [
        [tensor.clone() if moves else tensor for tensor, moves in zip(case.inputs, moving, strict=True)]
        for _ in range(copies_to_leave_cache(traffic) - 1)
    ]

    ours = {
        label: _attempt(failures, label, _checked, row, case, plugin, dynamic, expected)
        for label, plugin, dynamic in row.forms(case)
    }
    entries = ours | row.rivals(case)
    if row.interleaved:
        entries = {
            label: partial(_after, torch.ones(4096, device="cuda").neg_, call) for label, call in entries.items()
        }
    best: dict[str, Timing] = {}
    # Time the entries in turns, so that a slow spell of the GPU (as after a large case) does not fall on just one.
    for label in [*entries] * row.effort.turns:
        if label in failures:
            continue
        if timing := _attempt(failures, label, measure, entries[label], input_sets, row.effort):
            best[label] = min(timing, best.get(label, timing))
    peers = {name: timing for name, timing in best.items() if name not in ours}
    arithmetic = case.operations and case.operations / operations_per_microsecond(case.unit)
    return {
        "plugin": case.plugin.name,
        "ours": {label: best[label].microseconds for label in ours if label in best},
        "peers": {name: timing.microseconds for name, timing in peers.items()},
        "not_graphed": [name for name, timing in peers.items() if not timing.graphed],
        "floor": max(traffic / bytes_per_microsecond(), arithmetic),
        "copy": copy_microseconds(traffic, row.effort),
        "bytes": traffic,
        "operations": case.operations,
        "failures": failures,
    }


def _checked(row: Row, case: Case, plugin: Plugin, dynamic: bool, expected: list[torch.Tensor]) -> Callable[..., Any]:
    call = lowered_call(_lower(row, case, plugin, dynamic))
    _check(case, call(*case.inputs, poison=True), expected)
    return call


def _after(earlier: Callable[[], Any], call: Callable[..., Any], *inputs: Any) -> Any:
    earlier()
    return call(*inputs)


def _attempt(failures: dict[str, str], label: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # one failure must not cost the other figures
        failures[label] = " ".join(f"{type(error).__name__}: {error}".split())[:500]
        return None


def _targets(row: Row) -> list[int]:
    return [80, 86, 89] if row.from_ptx else [gpu_architecture() or 90]


def _lower(row: Row, case: Case, plugin: Plugin, dynamic: bool) -> LoweredPlugin:
    return lower_plugin(plugin, specs(case, dynamic), _targets(row), portable=row.from_ptx)


def _expected(case: Case) -> list[torch.Tensor]:
    results = (case.reference or case.torch)(*case.inputs)
    return [results] if isinstance(results, torch.Tensor) else list(results)


def _traffic(case: Case) -> int:
    if case.bytes is not None:
        return case.bytes
    written = sum(spec.size * spec.dtype.itemsize for spec in case.plugin.output_specs(specs(case, dynamic=False)))
    return written + sum(tensor.nbytes for tensor in case.inputs if tensor is not None)


def _check(case: Case, outputs: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    if case.check is not None:
        return case.check(outputs, expected)
    for index, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
        assert output.shape == wanted.shape, f"output {index} has the shape {output.shape}, not {wanted.shape}"
        tolerance = _TOLERANCES.get(output.dtype, 0) if case.tolerance is None else case.tolerance
        if tolerance == 0 or output.dtype in (torch.int32, torch.int64):
            assert torch.equal(output, wanted.to(output.dtype)), f"output {index} differs"
            continue
        difference, wanted = output.float() - wanted.float(), wanted.float()
        overall, worst = (difference.norm(order) / wanted.norm(order).clamp(min=1e-30) for order in (2, torch.inf))
        assert overall <= tolerance and worst <= 10 * tolerance, (
            f"output {index} is off by {overall:.2g}, at worst {worst:.2g}"
        )
    return None
