"""PyTorch's EmbeddingBag, for the bags that no DLRM interaction absorbs."""

from typing import Any, Literal

import numpy as np

from onnx2trtplug.sdk import Buffer, Field, Launcher, Plugin, Spec, require, static

from ._arguments import Stack, StoredTable
from ._pooling import launch_pooling
from ._sources import Part, Row, Source, specs_of, with_valid_ids
from ._tables import Table


class EmbeddingBag(Plugin):
    """Sums or averages a bag of a table's rows for each sample.

    The inputs are a `table` [V, D] of float32, float16 or bfloat16, int32 or int64 `ids`, and optionally `offsets` [B]
    and `weights`, one for each id. The output is [B, D]. Bag b has the ids from `offsets[b]` up to the next offset, or
    the end; with no offsets it has the next `members` ids. Sums accumulate in float32, and an empty bag gives zeros.
    A negative id counts from the end of the table, and one that is out of range stands for a row of zeros.
    """

    name = "EmbeddingBag"

    mode: Literal["sum", "mean"] = Field("sum", description="How the rows of a bag are pooled.")
    members: int | None = Field(None, ge=1, description="The size of a bag. By default that of the last axis of `ids`.")
    last_offset: bool = Field(False, description="`offsets` is [B + 1], and also says where the last bag ends.")

    def outputs(self, table: Spec, ids: Spec, offsets: Spec | None = None, weights: Spec | None = None) -> Spec:
        require(table.rank == 2 and table.shape[1] != 0, f"the table is {table}, not [V, D]")
        width = Table.of(table, static(table.shape[1], "the embedding size")).width
        return Spec(table.dtype, (self._row(table, ids, offsets, weights).samples, width))

    def launch(self, run: Launcher, table: Buffer, *others: Buffer | None) -> None:
        row, width = self._row(table, *others), static(table.shape[1], "the embedding size")
        stack = Stack([row], width, table, {0: StoredTable(table, 0, table.shape[0])})
        stack.require_countable(run)
        launch_pooling(run, run.outputs[0], stack, row.samples)

    def reference(self, *arrays: Any) -> np.ndarray:
        specs = specs_of(arrays)
        table, bags = Table.of(specs[0], arrays[0].shape[1]), static(self._row(*specs).samples, "the number of bags")
        return self._source(*arrays).vectors(arrays, lambda _, ids: table.look_up(ids), bags, table.width)[:, 0]

    def sample(self, random: np.random.Generator, *arrays: Any) -> list[np.ndarray | None]:
        return with_valid_ids(random, arrays, [self._source(*arrays)], {0: len(arrays[0])})

    def _source(self, _table: object, _ids: object, offsets: object = None, weights: object = None) -> Source:
        bounds, factors = None if offsets is None else Part(2), None if weights is None else Part(3)
        return Source(0, 1, Part(1), self.mode, self.members, bounds, self.last_offset, factors)

    def _row(self, *inputs: Any) -> Row:
        return self._source(*inputs).rows(inputs, inputs[0].shape[1])[0]
