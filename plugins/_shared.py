"""Shared memory that a kernel addresses itself, which Triton's language does not offer.

Left to Triton, the layout of a block that is read in several orders depends on heuristics that change from release to
release. A block that is loaded here has its last axis across the threads.

The caller keeps accesses in bounds, and puts `tl.debug_barrier()` between a store and another thread's load.
"""

from onnx2trtplug.sdk import kernel, tl


@kernel
def shared_array(BYTES: tl.constexpr) -> tl.tensor:
    """The address of new memory, at most 48 KB. Call this once in a kernel, outside its branches."""
    code: tl.constexpr = f"{{ .shared .align 16 .b8 array[{BYTES}]; mov.u32 $0, array; }}"
    return tl.inline_asm_elementwise(code, "=r", [], tl.int32, is_pure=False, pack=1)


@kernel
def shared_store(place: tl.tensor, words: tl.tensor) -> None:
    """`place` is a base and an offset. Summed in PTX, a constant offset becomes part of the instruction."""
    BITS: tl.constexpr = words.dtype.primitive_bitwidth
    code: tl.constexpr = f"{{ .reg .u32 at; add.u32 at, $1, $2; st.shared.b{BITS} [at], $3; }}"
    operands: tl.constexpr = "=r,r,r,l" if BITS == 64 else "=r,r,r,r" if BITS == 32 else "=r,r,r,h"
    tl.inline_asm_elementwise(code, operands, [place[0], place[1], words], tl.int32, is_pure=False, pack=1)


@kernel
def shared_load(place: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    code: tl.constexpr = f"{{ .reg .u32 at; add.u32 at, $1, $2; ld.shared.b{BITS} $0, [at]; }}"
    if BITS == 64:
        words = tl.inline_asm_elementwise(code, "=l,r,r", place, tl.uint64, is_pure=False, pack=1)
    elif BITS == 16:
        words = tl.inline_asm_elementwise(code, "=h,r,r", place, tl.uint16, is_pure=False, pack=1)
    else:
        words = tl.inline_asm_elementwise(code, "=r,r,r", place, tl.uint32, is_pure=False, pack=1)
    return words
