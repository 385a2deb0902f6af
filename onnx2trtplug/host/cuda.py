"""The few calls of the CUDA driver that the host needs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint64, c_ulonglong, c_void_p
from functools import cache
from typing import Any

import numpy as np

from ..errors import BackendError

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76
_CAPTURE_MODE_GLOBAL = 0


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise BackendError(f"Running a plugin needs an NVIDIA GPU and its driver: {error}") from None


def call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        text = c_char_p()
        _driver().cuGetErrorString(status, byref(text))
        raise BackendError(f"CUDA failed in {name}: {(text.value or b'').decode()} (error {status}).")


def _result(kind: Any, name: str, *arguments: Any) -> Any:
    """Call a function whose first parameter receives its result."""
    result = kind()
    call(name, byref(result), *arguments)
    return result


@cache
def gpu_architecture() -> int | None:
    """The first GPU's compute capability, as 90 for 9.0; None if there is no GPU that works."""
    try:
        call("cuInit", 0)
        device = _result(c_int, "cuDeviceGet", 0)
        major = _result(c_int, "cuDeviceGetAttribute", _COMPUTE_CAPABILITY_MAJOR, device)
        minor = _result(c_int, "cuDeviceGetAttribute", _COMPUTE_CAPABILITY_MINOR, device)
    except BackendError:
        return None
    return major.value * 10 + minor.value


def ensure_context() -> None:
    """Give this thread the first GPU's primary context, which the CUDA runtime shares, unless it has a context."""
    call("cuInit", 0)
    if not _result(c_void_p, "cuCtxGetCurrent").value:
        call("cuCtxSetCurrent", _result(c_void_p, "cuDevicePrimaryCtxRetain", _result(c_int, "cuDeviceGet", 0)))


def synchronize() -> None:
    call("cuCtxSynchronize")


class Resources(ExitStack):
    """Device memory, streams and graphs, as plain addresses and handles that last until the `with` block ends."""

    def __init__(self) -> None:
        super().__init__()
        ensure_context()

    def _release_later(self, name: str, handle: Any) -> None:
        # Unchecked: after a failed kernel every call fails, and would hide the first error.
        self.callback(getattr(_driver(), name), handle)

    def allocate(self, size: int, fill: int | None = None) -> int:
        address = _result(c_uint64, "cuMemAlloc_v2", c_size_t(max(size, 1)))
        self._release_later("cuMemFree_v2", address)
        if fill is not None:
            call("cuMemsetD8_v2", address, c_ubyte(fill), c_size_t(max(size, 1)))
            synchronize()
        return address.value

    def upload(self, array: np.ndarray) -> int:
        address = self.allocate(array.nbytes)
        write(address, array)
        return address

    def stream(self) -> int:
        stream = _result(c_void_p, "cuStreamCreate", 0)
        self._release_later("cuStreamDestroy_v2", stream)
        return stream.value

    @contextmanager
    def capture(self, stream: int) -> Iterator[Callable[[], None]]:
        """Record what the block enqueues on `stream` as a CUDA graph. Gives a function that launches it afterwards."""
        graph, executable = c_void_p(), c_void_p()
        call("cuStreamBeginCapture_v2", c_void_p(stream), _CAPTURE_MODE_GLOBAL)
        try:
            yield lambda: call("cuGraphLaunch", executable, c_void_p(stream))
        finally:
            call("cuStreamEndCapture", c_void_p(stream), byref(graph))
            self._release_later("cuGraphDestroy", graph)
        call("cuGraphInstantiateWithFlags", byref(executable), graph, c_ulonglong(0))
        self._release_later("cuGraphExecDestroy", executable)


def write(address: int, array: np.ndarray) -> None:
    if array.size:
        array = np.ascontiguousarray(array)
        call("cuMemcpyHtoD_v2", c_uint64(address), c_void_p(array.ctypes.data), c_size_t(array.nbytes))
        synchronize()  # a copy from pageable memory may return before it reaches the device


def read(address: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """Wait for all streams, then copy an array from the device."""
    synchronize()
    array = np.empty(shape, dtype)
    if array.size:
        call("cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), c_uint64(address), c_size_t(array.nbytes))
    return array
