"""GPU architectures, written as 80, 89, 90, 120, and which compiled images serve them."""

from collections.abc import Iterable

from ..errors import InputError

# The most that one block may ask for, in KB: CUDA C++ Programming Guide, "Compute Capabilities".
_SHARED_MEMORY = {
    **{75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 90: 227},
    **{100: 227, 103: 227, 110: 227, 120: 99, 121: 99},
}


def shared_memory(targets: Iterable[int]) -> int:
    """The bytes that one block may use on every target."""
    try:
        return 1024 * min(_SHARED_MEMORY[target] for target in targets)
    except KeyError as error:
        known = ", ".join(map(str, _SHARED_MEMORY))
        raise InputError(f"Kernels cannot be compiled for SM {error}. Choose --target from: {known}.") from None
