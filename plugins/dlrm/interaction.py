"""The feature interaction of DLRM, together with the embedding lookups that feed it."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from onnx2trtplug.sdk import (
    FLOATS,
    Buffer,
    Field,
    InputError,
    Int8Form,
    Launcher,
    Plugin,
    Scales,
    Spec,
    cdiv,
    int8,
    is_static,
    require,
    static,
)

from ..common.int8 import Step
from ._arguments import Stack, StoredTable
from ._launch import Output, launch_interaction
from ._sources import Part, Row, Source, input_at, parse_sources, specs_of, with_valid_ids
from ._tables import Table, read_table_file, store


class DlrmInteraction(Plugin):
    """Looks up a DLRM's embeddings and takes the dot product of every pair of them and the dense vector.

    Input 0 is the dense vector, [B, D] or [B, D, 1, 1], in float32, float16, bfloat16 or INT8. The output has that
    type. For each sample it holds the dense vector, then `dot(v[i], v[j])` in the order 10, 20, 21, 30, ..., then zeros
    up to a multiple of `outputPaddingGranularity`: P values in all. Products accumulate in float32, or int32.

    A node with MLPerf's fields has one more input, int32 or int64 ids [B, T], reads its INT8 tables from
    `embeddingWeightsFilepath`, and gives [B, P, 1, 1]. A node that the rule `dlrm-interaction` made has its tables, ids
    and other vectors as inputs, says in `sources` how they form the stack `v`, and gives [B, P].

    A negative id counts from the end of its table, and one that is out of range gives a vector of zeros.
    """

    name = "DLRM_INTERACTIONS_TRT"
    range_of = "interaction"

    embeddingSize: int | None = Field(None, ge=1, description="D, the length of a vector.")
    embeddingRows: int = Field(0, ge=0, description="The rows of all tables in the table file together.")
    tableOffsets: list[int] = Field([], description="The first row of each table in the table file.")
    embeddingWeightsFilepath: str = Field("", description="A table file in MLPerf's INT8 format, read when converting.")
    reducedPrecisionIO: Literal[0, 1, 2] = Field(0, description="Has no effect: the type of input 0 decides.")
    embeddingWeightsOnGpuPart: float = Field(
        1.0, ge=0, le=1, description="The share of table rows on the GPU. The others stay in pinned host memory."
    )
    rowFrequenciesFilepath: str = Field("", description="A frequency file, which says which rows go on the GPU.")
    interactionsOutputInterleaved: bool = Field(
        False, description="Gives [ceil(B / 2), P, 2, 1], with value c of sample b at [b // 2, c, b % 2, 0]."
    )
    outputPaddingGranularity: int = Field(32, ge=1, description="P is a multiple of this.")
    sources: str = Field("", description="JSON that says which inputs, lookups and bags make up the stack.")
    upperTriangle: bool = Field(False, description="Orders the products 01, 02, 03, ..., 12, ...")
    diagonal: bool = Field(False, description="Includes the product of each vector with itself.")
    denseLast: bool = Field(False, description="Puts the dense vector after the products.")
    tablesInFile: bool = Field(False, description="Stores the tables in the file beside the engine.")
    tableType: Literal["", "float16", "bfloat16", "int8"] = Field(
        "", description="Stores the tables in the file in this type. An INT8 step is a table's largest value / 127.5."
    )
    inputScale: Step | None = Field(None, description="The scale of an INT8 dense input.")
    outputScale: Step | None = Field(None, description="The scale of an INT8 output.")

    def outputs(self, dense: Spec, *others: Spec) -> Spec:
        dense.expect("the dense input", (*FLOATS, int8))
        require(dense.rank >= 2 and dense.shape[2:] in ((), (1, 1)), f"the dense input is {dense}, not [B, D]")
        batch, width = dense.shape[0], static(dense.shape[1], "the embedding size")
        require(width and self.embeddingSize in (None, width), f"embeddingSize does not fit the dense input, {dense}")
        scaled = {self.inputScale is not None, self.outputScale is not None}
        require(scaled == {dense.dtype == int8}, "inputScale and outputScale go with an INT8 input, and only with that")
        if 0 < self.embeddingWeightsOnGpuPart < 1 and not self.rowFrequenciesFilepath:
            raise InputError(
                "Keeping a share of the embedding rows on the GPU needs a frequency file. "
                "Make one with `onnx2trtplug frequencies`."
            )
        rows = self._rows((dense, *others))
        for row in rows:
            require(not is_static(batch, row.samples) or row.samples == batch, "the inputs differ in batch size")
        for kind in ("ids", "offsets", "weights"):
            types = {view.tensor.dtype for row in rows if (view := getattr(row, kind))}
            require(len(types) < 2, f"the {kind} differ in type")
        require({row.given.tensor.dtype for row in rows if row.given} <= {dense.dtype}, "the vectors differ in type")
        require(len({table.dtype for table in self.tables((dense, *others)).values()}) < 2, "the tables differ in type")
        length = self._layout(len(rows), width).length
        if self.interactionsOutputInterleaved:
            return Spec(dense.dtype, (cdiv(batch, 2), length, 2, 1))
        return Spec(dense.dtype, (batch, length) if self.sources else (batch, length, 1, 1))

    def launch(self, run: Launcher, *inputs: Buffer) -> None:
        rows, tables, placement = self._rows(inputs), self._rounded_tables(inputs), None
        if tables and self._uses_file():
            part = self.embeddingWeightsOnGpuPart
            buffer, placement = store(run, list(tables.values()), part, self.rowFrequenciesFilepath)
            firsts = np.cumsum([0, *(table.rows for table in tables.values())]).tolist()
            stored = {
                key: StoredTable(buffer, first, tables[key].rows) for key, first in zip(tables, firsts, strict=False)
            }
        else:
            stored = {key: StoredTable(inputs[key], 0, table.rows) for key, table in tables.items()}
        scales = [self.inputScale or 1 if row.table is None else tables[row.table].scale for row in rows]
        stack = Stack(rows, static(inputs[0].shape[1], "the embedding size"), inputs[0], stored, placement)
        launch_interaction(run, stack, np.array(scales, np.float32), self._layout(len(rows), stack.width))

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (batch, width), tables = arrays[0].shape[:2], self._rounded_tables(specs_of(arrays))
        parts = [
            source.vectors(arrays, lambda key, ids: tables[key].look_up(ids), batch, width)
            * (1 if source.ids else self.inputScale or 1)
            for source in self.stack()
        ]
        stack = np.concatenate(parts, 1)
        count, skipped = stack.shape[1], int(not self.diagonal)
        left, right = np.triu_indices(count, skipped) if self.upperTriangle else np.tril_indices(count, -skipped)
        layout = self._layout(count, width)
        result = np.zeros((batch + batch % layout.interleave, layout.length))
        dense = arrays[0].astype(np.float64).reshape(batch, width) * (self.inputScale or 1)
        result[:batch, layout.dense_at :][:, :width] = dense
        result[:batch, layout.products_at :][:, : len(left)] = (stack @ stack.swapaxes(1, 2))[:, left, right]
        if self.outputScale:
            result = np.clip(np.rint(result / self.outputScale), -127, 127)
        if self.interactionsOutputInterleaved:
            return result.reshape(-1, 2, layout.length, 1).swapaxes(1, 2)
        return result if self.sources else result[:, :, None, None]

    def sample(self, random: np.random.Generator, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        rows = {key: table.rows for key, table in self.tables(specs_of(arrays)).items()}
        return with_valid_ids(random, arrays, self.stack(), rows)

    def int8(self, scales: Scales, *inputs: Spec) -> Int8Form | None:
        if not (scales.inputs[0] and scales.outputs[0]) or any(part.input for part in self.stack() if not part.ids):
            return None
        update = {"reducedPrecisionIO": 2, "inputScale": scales.inputs[0], "outputScale": scales.outputs[0]}
        return Int8Form(self.model_copy(update=update), inputs=[0], outputs=[0], standalone=True)

    def exact_inputs(self, *inputs: Spec) -> Sequence[int]:
        """Tables for the data file keep their type here, and are narrowed piece by piece as they are written."""
        return list(self.tables(inputs)) if self.sources and self._uses_file() else []

    def in_precision(self, dtype: np.dtype) -> Plugin:
        return self.model_copy(update={"tableType": self.tableType or dtype.name}) if self._uses_file() else self

    def unrounded(self) -> Plugin:
        return self.model_copy(update={"tableType": ""})

    def stack(self) -> Sequence[Source]:
        if self.sources:
            return parse_sources(self.sources)
        return [Source(0), *(Source(table, ids=Part(1, 1, table)) for table in range(len(self.tableOffsets)))]

    def tables(self, inputs: Sequence[Spec]) -> dict[int, Table]:
        """Return the tables by the `input` of their sources, in the order in which the stack first uses them."""
        width = static(inputs[0].shape[1], "the embedding size")
        if not self.sources:
            require(self.embeddingWeightsFilepath, "the node needs embeddingWeightsFilepath")
            require(input_at(inputs, 1).shape[1:2] == (len(self.tableOffsets),), "the ids need a column for each table")
            rows = np.diff([*self.tableOffsets, self.embeddingRows]).tolist()
            require(self.tableOffsets[:1] == [0] and min(rows) > 0, "tableOffsets must rise from 0 to embeddingRows")
            return dict(enumerate(read_table_file(self.embeddingWeightsFilepath, rows, width)))
        return {source.input: Table.of(input_at(inputs, source.input), width) for source in self.stack() if source.ids}

    def _uses_file(self) -> bool:
        return self.tablesInFile or bool(self.tableType) or self.embeddingWeightsOnGpuPart < 1 or not self.sources

    def _rounded_tables(self, inputs: Sequence[Spec]) -> dict[int, Table]:
        return {
            key: each.rounded_to(np.dtype(self.tableType or each.dtype)) for key, each in self.tables(inputs).items()
        }

    def _rows(self, inputs: Sequence[Spec]) -> list[Row]:
        width = static(inputs[0].shape[1], "the embedding size")
        return [row for source in self.stack() for row in source.rows(inputs, width)]

    def _layout(self, count: int, width: Any) -> Output:
        products, granularity = count * (count - 1) // 2 + count * self.diagonal, self.outputPaddingGranularity
        return Output(
            dense_at=products if self.denseLast else 0,
            products_at=0 if self.denseLast else width,
            padding_at=width + products,
            length=cdiv(width + products, granularity) * granularity,
            upper=self.upperTriangle,
            diagonal=self.diagonal,
            interleave=1 + self.interactionsOutputInterleaved,
            input_scale=self.inputScale,
            output_scale=self.outputScale,
        )
