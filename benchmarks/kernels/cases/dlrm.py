import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F

from ...baselines.dlrm import interaction_plugin, lookups, write_frequency_file
from .. import Between, Case, Data, benchmark, plugin_class

CRITEO = {"tables": 26, "rows": 400_000, "width": 128}
DRAWN = {"batch": Between(20001, 30001), "tables": Between(33, 45), "rows": 200_003}
BATCH_AXES = {0: [0], 1: [0]}
ZIPF_EXPONENT = 1.05


def interaction(count: int, device: str) -> Callable[..., torch.Tensor]:
    """Return the interaction as Meta's DLRM writes it, with the triangle's indices computed once."""
    rows, columns = torch.tril_indices(count, count, -1, device=device)

    def interact(dense: torch.Tensor, vectors: Sequence[torch.Tensor]) -> torch.Tensor:
        stack = torch.cat([dense, *vectors], 1).view(len(dense), count, -1)
        return torch.cat([dense, torch.bmm(stack, stack.transpose(1, 2))[:, rows, columns]], 1)

    return interact


def traffic(dense: torch.Tensor, ids: torch.Tensor, table_type: torch.dtype) -> int:
    """Return the least memory traffic. Every id's row counts as read, although a few ids repeat."""
    (batch, width), tables = dense.shape, ids.shape[1]
    products = batch * tables * (tables + 1) // 2 * dense.itemsize
    return 2 * dense.nbytes + ids.nbytes + ids.numel() * width * table_type.itemsize + products


@benchmark(
    small={"batch": 256, **CRITEO},
    large={"batch": 65536, **CRITEO},
    large_float32={"batch": 65536, **CRITEO, "dtype": torch.float32},
    awkward={**DRAWN, "width": 36},
    awkward_float32={**DRAWN, "width": Between(33, 101), "dtype": torch.float32},
)
def dlrm(data: Data, batch: int, tables: int, rows: int, width: int, dtype: torch.dtype = torch.float16) -> Case:
    dense, ids = data.normal(batch, width, dtype=dtype), data.integers(batch, tables, high=rows)
    joined, interact = data.normal(tables * rows, width, dtype=dtype), interaction(tables + 1, data.device)
    firsts = torch.arange(tables, device=data.device) * rows

    def separate(dense: torch.Tensor, ids: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        return interact(dense, [F.embedding(ids[:, at], table) for at, table in enumerate(weights)])

    def one_table(dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        return interact(dense, [F.embedding(ids + firsts, joined).flatten(1)])

    compiled = torch.compile(one_table, dynamic=False) if data.device == "cuda" else one_table
    return Case(
        interaction_plugin(lookups(tables)),
        [dense, ids, *(table.clone() for table in joined.split(rows))],
        separate,
        constants=range(2, 2 + tables),
        dynamic=BATCH_AXES,
        peers={"compile-one-table": lambda dense, ids, *_: compiled(dense, ids)},
        bytes=traffic(dense, ids, dtype),
    )


@benchmark(usual={"batch": 16384, "members": 4}, small_long={"batch": 16, "members": 100})
def dlrm_bags(data: Data, batch: int, members: int, tables: int = 26, rows: int = 400_000, width: int = 128) -> Case:
    """One EmbeddingBag with offsets for each table. A bag has `members` ids on average."""
    dense, ids = data.normal(batch, width), data.integers(tables, batch * members, high=rows)
    offsets = torch.arange(batch, device=data.device) * members + data.integers(tables, batch, high=members)
    offsets[:, 0] = 0
    interact = interaction(tables + 1, data.device)

    def bags(dense: torch.Tensor, ids: torch.Tensor, offsets: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        return interact(dense, [F.embedding_bag(*each, mode="sum") for each in zip(ids, weights, offsets, strict=True)])

    def source(at: int) -> dict[str, object]:
        ids, offsets = ({"input": position, "axis": 0, "first": at} for position in (1, 2))
        return {"input": 3 + at, "ids": ids, "pool": "sum", "offsets": offsets}

    return Case(
        interaction_plugin([{"input": 0}, *map(source, range(tables))]),
        [dense, ids, offsets, *(data.normal(rows, width) for _ in range(tables))],
        bags,
        constants=range(3, 3 + tables),
        dynamic={0: [0], 1: [1], 2: [1]},
        bytes=traffic(dense, ids.view(tables, batch, members).transpose(0, 1), dense.dtype) + offsets.nbytes,
    )


@benchmark(large={"batch": 65536, "tables": 26, "rows": 100_000, "width": 128})
def dlrm_int8(data: Data, batch: int, tables: int, rows: int, width: int) -> Case:
    """INT8 input, tables and output. PyTorch has no batched INT8 product, so it widens the rows that it reads."""
    dense, ids = (
        data.integers(batch, width, low=-127, high=128, dtype=torch.int8),
        data.integers(batch, tables, high=rows),
    )
    weights, interact = [data.normal(rows, width) for _ in range(tables)], interaction(tables + 1, data.device)
    scales = [table.abs().max().item() / 127.5 for table in weights]
    steps = [
        (table.float() / scale).round().clamp(-127, 127).char() for table, scale in zip(weights, scales, strict=True)
    ]

    def quantized(dense: torch.Tensor, ids: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        vectors = [steps[at][ids[:, at]].half() * scales[at] for at in range(tables)]
        return (interact(dense.half() / 64, vectors) * 2).round().clamp(-127, 127).char()

    return Case(
        interaction_plugin(
            lookups(tables), tableType="int8", inputScale=1 / 64, outputScale=0.5, outputPaddingGranularity=1
        ),
        [dense, ids, *weights],
        quantized,
        constants=range(2, 2 + tables),
        dynamic=False,
        bytes=traffic(dense, ids, torch.int8),
        check=lambda ours, theirs: torch.testing.assert_close(ours, theirs, rtol=0, atol=1),
    )


@benchmark(
    small={"batch": 256, "members": 4, "width": 64},
    usual={"batch": 16384, "members": 20, "width": 128},
    awkward={"batch": Between(20001, 30001), "members": 7, "width": 36},
    awkward_long={"batch": Between(5, 30), "members": Between(5001, 10001), "width": 128},
)
def embedding_bag(data: Data, batch: int, members: int, width: int, rows: int = 10_000_000) -> Case:
    """A bag has `members` ids on average."""
    rows = rows if data.device == "cuda" else 1000
    table, ids = data.normal(rows, width), data.integers(batch * members, high=rows)
    offsets = torch.arange(batch, device=data.device) * members + data.integers(batch, high=members)
    offsets[0] = 0
    return Case(
        plugin_class("EmbeddingBag")(),
        [table, ids, offsets],
        lambda table, ids, offsets: F.embedding_bag(ids, table, offsets, mode="sum"),
        constants=[0],
        bytes=(len(ids) + batch) * (width * table.itemsize + 8),
    )


@cache
def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@benchmark(large={"share": 0.1}, large_all_on_gpu={"share": 1.0})
def dlrm_host(
    data: Data, share: float, batch: int = 65536, tables: int = 26, rows: int = 100_000, width: int = 128
) -> Case:
    """Zipf-distributed ids, with `share` of the rows on the GPU, chosen by the frequencies of other samples.

    With a share below 1, PyTorch gathers on the CPU into pinned memory, and copies each table's rows meanwhile.
    """
    chances = torch.arange(1, rows + 1, device=data.device) ** -ZIPF_EXPONENT
    chances = chances[torch.rand(tables, rows, device=data.device).argsort(1)]
    ids, seen = (torch.multinomial(chances, count, replacement=True) for count in (batch, 16 * batch))
    frequencies = Path(scratch_folder().name, "frequencies.bin")
    write_frequency_file(frequencies, [each.bincount(minlength=rows).cpu().numpy() for each in seen])
    dense, interact = data.normal(batch, width), interaction(tables + 1, data.device)
    weights = [data.normal(rows, width).to("cpu" if share < 1 else data.device) for _ in range(tables)]
    gathered = torch.empty(tables, batch, width, dtype=dense.dtype, pin_memory=share < 1 and data.device == "cuda")

    def look_up(dense: torch.Tensor, ids: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        if share == 1:
            return interact(dense, [F.embedding(ids[:, at], table) for at, table in enumerate(weights)])
        found = (
            torch.index_select(table, 0, each, out=out)
            for table, each, out in zip(weights, ids.T.contiguous().cpu(), gathered, strict=True)
        )
        return interact(dense, [each.to(data.device, non_blocking=True) for each in found])

    ids = ids.T.contiguous()
    return Case(
        interaction_plugin(lookups(tables), embeddingWeightsOnGpuPart=share, rowFrequenciesFilepath=str(frequencies)),
        [dense, ids, *weights],
        look_up,
        constants=range(2, 2 + tables),
        dynamic=False,
        compile=None if share < 1 else {},
        bytes=traffic(dense, ids, dense.dtype) - (ids.numel() - sum(len(each.unique()) for each in ids.T)) * width * 2,
    )
