"""Where each vector of a DLRM's stack comes from, in terms of the plugin node's inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from onnx2trtplug.sdk import FLOATS, INDICES, Dim, Spec, Unsupported, is_static, maximum, product, require, static

LookUp = Callable[[int, np.ndarray], np.ndarray]
"""Gives the rows that ids name in a table."""


class View(NamedTuple):
    """Item k of sample b is element `start + b * stride + k * step` of `tensor`, for k below `items`."""

    tensor: Spec
    start: Dim
    stride: Dim
    step: Dim
    items: Dim


@dataclass(frozen=True)
class Part:
    """An input, or `count` of its slices along `axis` from `first` on. Only the order of its elements matters."""

    input: int
    axis: int | None = None
    first: int = 0
    count: int = 1

    def of(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        if self.axis is None:
            return arrays[self.input]
        return arrays[self.input][(*[slice(None)] * self.axis, slice(self.first, self.first + self.count))]

    def shape(self, inputs: Sequence[Spec]) -> list[Dim]:
        shape = list(input_at(inputs, self.input).shape)
        if self.axis is not None:
            require(0 <= self.axis < len(shape), f"input {self.input} has no axis {self.axis}")
            size = static(shape[self.axis], f"axis {self.axis} of input {self.input}")
            require(0 <= self.first <= self.first + self.count <= size, f"input {self.input} has only {size} slices")
            shape[self.axis] = self.count
        return shape

    def view(self, inputs: Sequence[Spec], items: Dim | None = None) -> View:
        """Return a view with `items` elements for each sample. With None, all samples share the whole list."""
        shape, whole, axis = self.shape(inputs), inputs[self.input], self.axis or 0
        run, pitch = product(shape[axis:]), product(whole.shape[axis:])
        step: Dim = 1 if product(shape[:axis]) == 1 or run == pitch else pitch
        stride = 0 if items is None else items * step
        if step != 1 and run != 1:
            require(run == items, f"the slices of input {self.input} are not evenly spaced")
            stride, step = pitch, 1
        start = self.first * product(shape[axis + 1 :])
        return View(whole, start, stride, step, product(shape) if items is None else items)


class Row(NamedTuple):
    """The source of one vector of the stack, in each of `samples` samples. `given` counts in whole vectors."""

    samples: Dim
    given: View | None = None
    table: int | None = None
    ids: View | None = None
    offsets: View | None = None
    weights: View | None = None
    pool: str | None = None

    @property
    def members(self) -> Dim:
        """The number of ids of all samples together."""
        return 0 if self.ids is None else self.ids.items * (1 if self.offsets else self.samples)


@dataclass(frozen=True)
class Source:
    """`count` vectors for each sample: the contents of an input or, with `ids`, rows of that input.

    With `pool`, one vector that sums or averages a bag of rows, each times its entry in `weights`. A bag is the range
    of `ids` between two `offsets`, of which the last is the end of the ids unless `last_offset` is set. With no offsets
    it is the next `members` ids, by default as many as their last axis has.
    """

    input: int
    count: int = 1
    ids: Part | None = None
    pool: Literal["sum", "mean"] | None = None
    members: int | None = None
    offsets: Part | None = None
    last_offset: bool = False
    weights: Part | None = None

    def rows(self, inputs: Sequence[Spec], width: int) -> list[Row]:
        require(self.count == 1 or (self.count > 1 and not self.pool), f"a source cannot have {self.count} vectors")
        require(self.pool or not (self.offsets or self.weights), "only bags have offsets and weights")
        if self.ids is None:
            given = input_at(inputs, self.input)
            samples = _samples(given.size, self.count * width, f"input {self.input}")
            return [Row(samples, View(given, at, self.count, 1, 1)) for at in range(self.count)]
        shape = self.ids.shape(inputs)
        inputs[self.ids.input].expect("the ids", INDICES)
        if not self.pool:
            samples, ids = _samples(product(shape), self.count, "the ids"), self.ids.view(inputs, self.count)
            singles = [ids._replace(start=ids.start + at * ids.step, items=1) for at in range(self.count)]
            return [Row(samples, table=self.input, ids=single) for single in singles]
        items: Dim | None
        if self.offsets:
            offsets, items = self.offsets.view(inputs), None
            offsets.tensor.expect("the offsets", INDICES)
            samples = maximum(offsets.items - 1, 0) if self.last_offset else offsets.items
        elif self.members is not None:
            offsets, items, samples = None, self.members, _samples(product(shape), self.members, "the ids")
        else:
            require(shape, "bags without offsets need ids with an axis for their members")
            offsets, items, samples = None, shape[-1], product(shape[:-1])
        if weights := self.weights.view(inputs, items) if self.weights else None:
            weights.tensor.expect("the weights", FLOATS)
        return [Row(samples, None, self.input, self.ids.view(inputs, items), offsets, weights, self.pool)]

    def vectors(self, arrays: Sequence[np.ndarray], look_up: LookUp, batch: int, width: int) -> np.ndarray:
        """Compute the vectors in NumPy, as [batch, count, width]."""
        if self.ids is None:
            return arrays[self.input].astype(np.float64).reshape(batch, self.count, width)
        members = look_up(self.input, self.ids.of(arrays).ravel())
        if not self.pool:
            return members.reshape(batch, self.count, width)
        if self.weights:
            members = members * self.weights.of(arrays).astype(np.float64).reshape(-1, 1)
        if self.offsets:
            bounds = [*self.offsets.of(arrays).ravel().tolist(), len(members)]
        else:
            bounds = [sample * len(members) // max(batch, 1) for sample in range(batch + 1)]
        bags = [members[bounds[sample] : bounds[sample + 1]] for sample in range(batch)]
        pooled = [bag.sum(0) / (max(len(bag), 1) if self.pool == "mean" else 1) for bag in bags]
        return np.reshape(pooled, (batch, 1, width))


def with_valid_ids(
    random: np.random.Generator, arrays: Sequence[Any], sources: Sequence[Source], rows: Mapping[int, int]
) -> list[Any]:
    """Return `arrays` with random ids that lie within their tables' `rows`, and with offsets that rise."""
    valid, lookups = list(arrays), [(source, source.ids) for source in sources if source.ids]
    for position in {part.input for source, ids in lookups for part in (ids, source.offsets) if part}:
        valid[position] = arrays[position].copy()
    # Tables may share their ids. The smallest table comes last, so that the ids fit them all.
    for source, ids in sorted(lookups, key=lambda lookup: -rows[lookup[0].input]):
        chosen = ids.of(valid)
        chosen[...] = random.integers(max(rows[source.input], 1), size=chosen.shape)
        if source.offsets:
            offsets = source.offsets.of(valid)
            bounds = np.sort(random.choice(chosen.size + 1, offsets.size))
            bounds[:1], bounds[len(bounds) - source.last_offset :] = 0, chosen.size
            offsets[...] = bounds.reshape(offsets.shape)
    return valid


def specs_of(arrays: Sequence[Any]) -> list[Any]:
    return [None if array is None else Spec(array.dtype, array.shape, array.view) for array in arrays]


_SOURCES = TypeAdapter(tuple[Source, ...], config={"defer_build": True})


def format_sources(sources: Sequence[Source]) -> str:
    return _SOURCES.dump_json(tuple(sources), exclude_defaults=True).decode()


def parse_sources(text: str) -> tuple[Source, ...]:
    try:
        return _SOURCES.validate_json(text)
    except ValidationError as error:
        raise Unsupported(f"the field sources is malformed: {error.errors()[0]['msg']}") from None


def input_at(inputs: Sequence[Spec], position: int) -> Spec:
    require(0 <= position < len(inputs), f"the node has no input {position}")
    return inputs[position]


def _samples(size: Dim, each: int, name: str) -> Dim:
    require(each > 0 and (not is_static(size) or size % each == 0), f"{name} cannot be split into samples of {each}")
    return size // each
