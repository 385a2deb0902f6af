"""Chooses the shapes of made-up inputs from the profiles that the engine is built for."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..graph import Model, Tensor
from ..graph.data_sizes import computed_sizes
from ..profiles.defaults import dimension_ranges
from ..profiles.dry_run import DryRun
from ..profiles.requests import Ranges, Requests, fed_inputs
from ..tensors.sizes import Size, substitute
from .caches import cached_attentions

_CHEAP_RUN = 1 << 23
"""A run whose tensors have no more elements than this in all takes a fraction of a second."""
_LARGE_TENSOR, _LARGEST_TENSOR = 1 << 26, 1 << 27
"""Sizes that give a tensor of more elements than the first are tried last, and than the second not at all."""
_SHORT_TEXT = 16
"""The input's length for a model that computes its own output length. On random data, speech comes out very long."""
_LARGEST_BATCH = 64
"""A first axis whose usual size is larger than this is taken for a length, unless its name says "batch"."""


@dataclass(frozen=True)
class Sizes:
    """The sizes of one run."""

    dimensions: Mapping[str, int]
    """The size of each dynamic dimension, and the value of each element of an input that holds a shape."""
    batch: int | None = None
    """A static batch size that is cut to one, to save time. Not every model can run that way."""

    def shape_of(self, tensor: Tensor) -> list[int]:
        shape = [substitute(size, self.dimensions) for size in tensor.spec.shape]
        if shape and shape[0] == self.batch:
            shape[0] = 1
        return [size if isinstance(size, int) else 1 for size in shape]


def usual_sizes(model: Model, requests: Sequence[Requests]) -> Sizes:
    """Return the usual sizes of the first profile, with a small batch unless the options ask for another."""
    ranges = dimension_ranges(model, requests)[0]
    sizes = {name: usual.opt for name, usual in ranges.items()}
    batches = _batch_dimensions(model, ranges)
    if len(batches) == 1 and batches.isdisjoint(requests[0]):
        small = 1 if cached_attentions(model) else 2
        sizes |= {name: max(ranges[name].min, min(sizes[name], small)) for name in batches}
    elif batches.isdisjoint(requests[0]):  # they may depend on one another, which their smallest sizes respect
        sizes |= {name: max(ranges[name].min, 1) for name in batches}
    lengths = [name for name in ranges if name not in batches]
    if len(lengths) == 1 and lengths[0] not in requests[0] and computed_sizes(model):
        sizes[lengths[0]] = max(ranges[lengths[0]].min, min(sizes[lengths[0]], _SHORT_TEXT))
    return Sizes(_requested_values(requests[0]) | sizes)


def sizes_to_try(model: Model, requests: Sequence[Requests]) -> Iterator[Sizes]:
    """Yield sizes for a run that measures the model, best first. Each is to be tried if those before it fail.

    Errors and sums grow with lengths, so the largest sizes come first where they are cheap. Each choice takes all its
    lengths from the same end of the ranges, because dimensions can depend on one another.
    """
    profiles = zip(dimension_ranges(model, requests), requests, strict=False)
    ranges, requested = max(profiles, key=lambda profile: math.prod(each.max for each in profile[0].values()))
    values = _requested_values(requested)
    smallest, usual, largest = (values | {name: each[end] for name, each in ranges.items()} for end in range(3))
    one_batch = {name: max(ranges[name].min, 1) for name in _batch_dimensions(model, ranges)}
    volumes = _Volumes(model)
    choices = [Sizes(sizes) for sizes in (largest, largest | one_batch, usual) if volumes.are_small(Sizes(sizes))]
    if not volumes.are_small(Sizes(usual | one_batch)) and (batch := _static_batch(model)):
        choices.append(Sizes(usual | one_batch, batch))
    choices += map(Sizes, (usual | one_batch, usual, smallest))
    distinct = [sizes for index, sizes in enumerate(choices) if sizes not in choices[:index]]
    peaks = [(sizes, max(volumes.at(sizes), default=0)) for sizes in distinct]
    yield from (sizes for sizes, peak in peaks if peak <= _LARGE_TENSOR)
    yield from (sizes for sizes, peak in peaks if _LARGE_TENSOR < peak <= _LARGEST_TENSOR)


def _requested_values(requests: Requests) -> dict[str, int]:
    return {name: size for name, request in requests.items() if (size := request.opt or request.min or request.max)}


def _batch_dimensions(model: Model, ranges: Ranges) -> set[str]:
    first = {str(tensor.shape[0]) for tensor in fed_inputs(model) if tensor.shape and isinstance(tensor.shape[0], Size)}
    return {name for name, each in ranges.items() if "batch" in name or (name in first and each.opt <= _LARGEST_BATCH)}


def _static_batch(model: Model) -> int | None:
    first = {tensor.shape[0] for tensor in fed_inputs(model) if tensor.shape and len(tensor.shape) > 1}
    size = first.pop() if len(first) == 1 else None
    return size if isinstance(size, int) and size > 1 else None


class _Volumes:
    """Estimates how many elements the tensors of a run have."""

    def __init__(self, model: Model) -> None:
        self._model = model
        tensors = [*fed_inputs(model), *(tensor for node in model.nodes() for tensor in node.outputs if tensor)]
        self._tensors = [tensor for tensor in tensors if not tensor.constant]

    @cached_property
    def _dry_run(self) -> DryRun:
        return DryRun(self._model)

    def are_small(self, sizes: Sizes) -> bool:
        return sum(self.at(sizes)) <= _CHEAP_RUN

    def at(self, sizes: Sizes) -> list[int]:
        """Return the number of elements in each tensor.

        One whose size has no formula, as after a strided convolution, is taken to be as large as the largest.
        """
        counts = []
        for tensor in self._tensors:
            if tensor.shape is not None and all(isinstance(substitute(s, sizes.dimensions), int) for s in tensor.shape):
                counts.append(math.prod(sizes.shape_of(tensor)))
        largest = max(counts, default=0)
        if (unknown := len(self._tensors) - len(counts)) and sizes.dimensions and sizes.batch is None:
            self._dry_run.misfit(sizes.dimensions)
            largest = max(largest, self._dry_run.largest)
        return counts + [largest] * unknown
