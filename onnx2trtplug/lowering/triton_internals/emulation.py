"""Switches Triton to its interpreter for a while, and brings that closer to what compiled kernels do.

Triton's own switch is an environment variable that is read on import, so a process could only interpret or only
compile. Its interpreter also treats bfloat16 as integers, and lets a stray pointer corrupt the process.
"""

from __future__ import annotations

import ast
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache, reduce
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.language import core
from triton.language.extra import libdevice as portable_libdevice
from triton.language.extra.cuda import libdevice
from triton.runtime import interpreter

from ...tensors.dtypes import bfloat16
from ..sources import definition
from .assembly import SharedMemory
from .defaults import default_settings

builder = interpreter.interpreter_builder
_semantic = interpreter.interpreter_semantic
_stock_numpy_type = interpreter._get_np_dtype
_stock_load, _stock_store = interpreter._interpreter.load, interpreter._interpreter.store

AccessCheck = Callable[[np.ndarray, int, bool], None]
"""Takes the addresses that an instruction touches, the number of bytes at each, and whether it writes them."""


@contextmanager
def emulating(check: AccessCheck) -> Iterator[None]:
    """Make calls of Triton functions run on NumPy arrays inside the block. No other thread may compile meanwhile."""
    # Triton patches the language modules that it finds among a function's globals.
    with default_settings(), ExitStack() as stack:
        scope = interpreter._patch_lang(FunctionType((lambda: None).__code__, {"tl": tl, "core": core}))
        stack.callback(scope.restore)
        interpreter._patch_builtin(libdevice, builder, scope)
        for name, value in vars(libdevice).items():  # The portable module has only stubs, which the compiler replaces.
            if callable(value) and hasattr(portable_libdevice, name):
                scope.set_attr(portable_libdevice, name, value)
        for owner, name, value in _patches(check):
            scope.set_attr(owner, name, value)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            yield


def run_program(kernel: Any, grid: tuple[int, ...], index: tuple[int, ...], arguments: dict[str, Any]) -> None:
    """Run the program at `index` of a launch with this grid. Call this inside `emulating`."""
    builder.set_grid_dim(*grid)
    builder.set_grid_idx(*index)
    kernel(**arguments)


def scalar(value: int, dtype: tl.dtype) -> tl.tensor:
    return tl.tensor(interpreter.TensorHandle(np.array([value], _numpy_type(dtype)), dtype), dtype)


def _patches(check: AccessCheck) -> list[tuple[Any, str, Any]]:
    """Return each object to patch, with the name of the attribute and its new value."""

    def checked(name: str, pointer_at: int, mask_at: int | None, reads: bool, writes: bool) -> tuple[Any, str, Any]:
        access = getattr(builder, name)

        def guarded(*arguments: Any, **named: Any) -> Any:
            pointer = arguments[pointer_at]
            addresses = pointer.data if mask_at is None else pointer.data[np.asarray(arguments[mask_at].data, bool)]
            width = _numpy_type(pointer.get_element_ty()).itemsize
            if writes:
                check(addresses, width, True)
            if reads:
                check(addresses, width, False)
            return access(*arguments, **named)

        return builder, name, guarded

    shared = SharedMemory()

    def assembly(code: str, _constraints: str, operands: list[Any], types: list[tl.dtype], *_: Any) -> Any:
        result = _handle(shared.execute(code, [operand.data for operand in operands]), types[0])
        return SimpleNamespace(get_result=lambda _: result)

    return [
        (triton.JITFunction, "__call__", lambda self, *values, **named: _emulated(self.fn)(*values, **named)),
        (triton.JITFunction, "__get__", lambda self, tensor, _: self if tensor is None else MethodType(self, tensor)),
        (tl.tensor, "__index__", lambda self: int(self.handle.data.item())),
        (tl.tensor, "__bool__", lambda self: self.handle.data.size != 1 or bool(self.handle.data.item())),
        *map(_reflected, ("mod", "pow", "and", "or", "xor", "lshift", "rshift")),
        (tl, "range", _range),
        (interpreter, "_get_np_dtype", _numpy_type),
        (interpreter._interpreter, "load", _load),
        (interpreter._interpreter, "store", lambda places, values, mask: _stock_store(places, _bits(values), mask)),
        (interpreter.ReduceOps, "generic_reduce", _reduce),
        (interpreter.ScanOps, "generic_scan", _scan),
        (builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False)),
        (builder, "get_bf16", lambda value: scalar(value, tl.bfloat16).handle),
        (builder, "cast_impl", lambda source, dtype: _handle(source.data, dtype)),
        (builder, "create_splat", _splat),
        (builder, "create_fma", lambda x, y, z: _handle(x.data.astype(np.float64) * y.data + z.data, z.dtype)),
        (builder, "create_extern_elementwise", _call_libdevice),
        (builder, "create_inline_asm", assembly),
        checked("create_masked_load", 0, 1, reads=True, writes=False),
        checked("create_masked_store", 0, 2, reads=False, writes=True),
        checked("create_atomic_rmw", 1, 3, reads=True, writes=True),
        checked("create_atomic_cas", 0, None, reads=True, writes=True),
    ]


def _reflected(operation: str) -> tuple[Any, str, Any]:
    """Return a patch that lets a plain number, which is what a constant argument is here, precede a constexpr."""
    return tl.constexpr, f"__r{operation}__", lambda self, left: getattr(tl.constexpr(left), f"__{operation}__")(self)


def _numpy_type(dtype: tl.dtype) -> np.dtype:
    return np.dtype(np.uint64) if dtype.scalar.is_ptr() else _named_numpy_type(dtype.scalar.name)


@cache
def _named_numpy_type(name: str) -> np.dtype:
    return bfloat16 if name == "bf16" else _stock_numpy_type(tl.dtype(name))


def _handle(data: np.ndarray, dtype: tl.dtype) -> Any:
    return interpreter.TensorHandle(data.astype(_numpy_type(dtype)), dtype.scalar)


def _bits(values: np.ndarray) -> np.ndarray:
    """View bfloat16 as integers, because Triton's native loads and stores take only NumPy's own types."""
    return values.view(np.uint16) if values.dtype == bfloat16 else values


def _load(places: np.ndarray, mask: np.ndarray, other: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return _stock_load(places, mask, _bits(other), np.dtype(np.uint16) if dtype == bfloat16 else dtype).view(dtype)


def _splat(shaped: tl.block_type, value: Any) -> Any:
    """Broadcast a scalar without converting it. Triton would convert a comparison's result to its operands' type."""
    return interpreter.TensorHandle(np.full(shaped.shape, value.data.flat[0]), value.dtype.scalar)


@lru_cache(1024)
def _emulated(function: FunctionType) -> Callable[..., Any]:
    """Return a copy of `function` in which assignments, `range`, `min` and `max` mean what they do when compiled."""
    tree = definition(function)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            convert = "_assign_each" if isinstance(node.targets[0], ast.Tuple) else "_assign"
            node.value = ast.copy_location(ast.Call(ast.Name(convert, ast.Load()), [node.value], []), node.value)
    scope = {
        "range": _range,
        "min": _min_or_max(min, "minimum"),
        "max": _min_or_max(max, "maximum"),
        **{name: _patched(value) for name, value in function.__globals__.items()},
    }
    scope |= {"_assign": _assign, "_assign_each": lambda values: tuple(map(_assign, values))}
    defined: dict[str, Any] = {}
    module = ast.fix_missing_locations(ast.Module([tree], []))
    exec(compile(module, function.__code__.co_filename, "exec"), scope, defined)
    return defined[tree.name]


def _patched(value: Any) -> Any:
    """A function that was imported from libdevice by its name must be looked up again, as the module is patched."""
    if isinstance(value, FunctionType) and value.__module__ in (libdevice.__name__, portable_libdevice.__name__):
        return lambda *arguments, **named: getattr(libdevice, value.__name__)(*arguments, **named)
    return value


def _assign(value: Any) -> Any:
    value = value.value if isinstance(value, tl.constexpr) else value
    return _semantic.to_tensor(value) if isinstance(value, int | float) else value


def _range(*bounds: Any, step: Any = None, **_hints: Any) -> Iterator[tl.tensor]:
    bounds = tuple(map(_assign, bounds if step is None else (*(0, *bounds)[-2:], step)))
    dtype = reduce(_semantic.integer_promote_impl, [bound.dtype for bound in bounds], tl.int32)
    return (scalar(index, dtype) for index in range(*bounds))


def _min_or_max(on_constants: Callable[..., Any], name: str) -> Callable[..., Any]:
    def choose(*values: Any) -> Any:
        on_tensors = any(isinstance(value, tl.tensor) for value in values)
        return reduce(getattr(tl, name), values) if on_tensors else on_constants(*values)

    return choose


def _combine(operation: Any, like: Any, left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
    operands = [operation.to_tensor(data, tensor.dtype) for data, tensor in zip(left + right, [*like] * 2, strict=True)]
    results = operation.combine_fn(*operands)
    return [result.handle.data for result in (results if isinstance(results, tuple | tl.tuple) else [results])]


def _reduce(operation: Any, tensors: Any) -> list[tl.tensor]:
    """Reduce by combining halves of whole arrays, which is far faster than Triton's loop over the elements."""
    axis = core._unwrap_if_constexpr(operation.axis)
    parts = [each.handle.data.ravel() if axis is None else np.moveaxis(each.handle.data, axis, 0) for each in tensors]
    while len(parts[0]) > 1:
        parts = _combine(operation, tensors, [part[0::2] for part in parts], [part[1::2] for part in parts])
    shape = tensors[0].handle.data.any(axis, keepdims=bool(operation.keep_dims)).shape
    return [operation.to_tensor(part.reshape(shape), each.dtype) for part, each in zip(parts, tensors, strict=True)]


def _scan(operation: Any, tensors: Any) -> list[tl.tensor]:
    results = [tensor.handle.data.copy() for tensor in tensors]
    parts = [np.moveaxis(result, operation.axis, 0) for result in results]
    for step in (1 << power for power in range(len(parts[0]).bit_length() - 1)):
        combined = _combine(operation, tensors, [np.roll(part, step, 0) for part in parts], parts)
        for part, values in zip(parts, combined, strict=True):
            part[step:] = values[step:]
    return [operation.to_tensor(result, tensor.dtype) for result, tensor in zip(results, tensors, strict=True)]


_LIBDEVICE: dict[str, Callable[..., np.ndarray]] = {
    "round": lambda x: np.trunc(x.astype(np.float64) + np.copysign(0.5, x)),
    "nearbyint": np.rint,
    "float2int_rn": lambda x: np.clip(np.nan_to_num(np.rint(x.astype(np.float64))), -(2**31), 2**31 - 1),
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "fdivide": np.divide,
}


def _call_libdevice(_library: str, _path: str, symbol: str, operands: list[Any], dtype: tl.dtype, _pure: bool) -> Any:
    """Run a function of libdevice. Most have their C name, which NumPy shares, and the float32 ones end in f."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    for candidate in (name, name.removesuffix("f")):
        if function := _LIBDEVICE.get(candidate) or getattr(np, candidate, None):
            return _handle(function(*(operand.data for operand in operands)), dtype)
    raise NotImplementedError(f"the interpreter lacks libdevice's {name}")
