"""Cases that only the sweep runs: other plugins, and other forms of those in benchmarks/kernels/cases/."""

import torch
from torch.nn import functional

from ..kernels import Case, Data, plugin_class


def unique(data: Data, length: int, distinct: int, dtype: torch.dtype) -> Case:
    x = data.integers(length, high=distinct).to(dtype)

    def check(outputs: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
        (first, inverse, counts, *_), count = outputs, len(expected[0])
        found = x[first[:count].to(x.device)], inverse, counts[:count]
        assert all(map(torch.equal, found, expected)), "an output differs"

    def in_pytorch(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return torch.unique(x, return_inverse=True, return_counts=True)

    return Case(plugin_class("UniquePlugin")(), [x], in_pytorch, compile=None, bytes=x.nbytes + 8 * length, check=check)


def top_k(data: Data, shape: tuple[int, int, int], k: int) -> Case:
    """The greatest `k` along the middle axis. Of equal keys, PyTorch's top-k may return any."""
    keys = data.normal(*shape)
    return Case(
        plugin_class("SortPlugin")(descending=1, axis=1, k=k),
        [keys],
        lambda x: x.topk(k, 1),
        compile=None,
        reference=lambda x: [each[:, :k] for each in x.sort(dim=1, descending=True, stable=True)],
        tolerance=0,
    )


def scatter_rows(data: Data, updates: int, rows: int, width: int) -> Case:
    inputs = [data.normal(rows, width), data.integers(updates, 1, high=rows), data.normal(updates, width)]
    return Case(
        plugin_class("ScatterReduceND")(reduction="add"),
        inputs,
        lambda start, index, added: start.index_add(0, index[:, 0], added),
        reference=lambda start, index, added: start.float().index_add(0, index[:, 0], added.float()),
    )


def scatter_along(data: Data, shape: tuple[int, int, int], places: int) -> Case:
    """Every update has its own index on the middle axis, as in a histogram."""
    inputs = [data.normal(shape[0], places, shape[2]), data.integers(*shape, high=places), data.normal(*shape)]
    return Case(
        plugin_class("ScatterReduceElements")(reduction="add", axis=1),
        inputs,
        lambda start, index, added: start.scatter_add(1, index, added),
        reference=lambda start, index, added: start.float().scatter_add(1, index, added.float()),
    )


def max_pool_windows(data: Data, shape: tuple[int, ...], size: int, stride: int) -> Case:
    pad = (size - 1) // 2
    fields = {"kernel_shape": (size,) * 2, "strides": (stride,) * 2, "pads": (pad,) * 4, "per_plane": True}
    return Case(
        plugin_class("MaxPoolWithIndices")(**fields),
        [data.normal(*shape)],
        lambda x: functional.max_pool2d(x, size, stride, pad, return_indices=True),
    )
