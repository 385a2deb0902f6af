"""DLRM with MLPerf's layers: 26 tables of width 128, between a bottom and a top MLP."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import nn

from ..baselines.dlrm import DENSE_FEATURES, interaction_plugin, lookups
from ..kernels import Data, benchmark
from ..kernels.cases.dlrm import interaction
from .layers import ActivatedLinear, linear, mlp
from .network import Function, Network, Operator, prepared
from .opaque import plugin_layer

TABLES, WIDTH = 26, 128
FEATURES = WIDTH + TABLES * (TABLES + 1) // 2


class LookUpAndInteract(Operator):
    """TensorRT pads the 479 features to 480 for the next layer. The plugin and the peers write them padded."""

    rule = "dlrm-interaction"
    plugin = interaction_plugin(lookups(TABLES), outputPaddingGranularity=8)

    def __init__(self, data: Data, rows: int) -> None:
        super().__init__()
        self.rows, self.interact = rows, interaction(TABLES + 1, data.device)
        tables = (data.normal(rows, WIDTH, dtype=torch.float32, scale=WIDTH**-0.5) for _ in range(TABLES))
        self.tables = nn.ParameterList(tables)

    def plain(self, dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        return self.interact(dense, [F.embedding(ids[:, at], table) for at, table in enumerate(self.tables)])

    def peers(self) -> dict[str, Function]:
        joined = torch.cat(list(self.tables))
        firsts = torch.arange(TABLES, device=joined.device) * self.rows

        def one_table(dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
            return F.pad(self.interact(dense, [F.embedding(ids + firsts, joined).flatten(1)]), (0, 1))

        return {"PyTorch": lambda *inputs: F.pad(self.plain(*inputs), (0, 1)), "one joined table": one_table}

    def with_plugin(self) -> Function:
        return plugin_layer(self.plugin, list(self.tables), first_weight=2)


class Model(nn.Module):
    def __init__(self, data: Data, rows: int) -> None:
        super().__init__()
        # cuBLAS is slow on rows of 13 values, so they are padded to 16.
        self.bottom, self.features = mlp(DENSE_FEATURES + 3, 512, 256, WIDTH), LookUpAndInteract(data, rows)
        self.first = ActivatedLinear(FEATURES + 1, 1024)
        self.top = nn.Sequential(mlp(1024, 1024, 512, 256), linear(256, 1))

    def forward(self, dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        x = self.features(self.bottom(F.pad(dense, (0, 3))), ids)
        if x.shape[1] == FEATURES:  # The model as it is exported has no padding.
            return self.top(F.linear(x, self.first.weight[:, :FEATURES], self.first.bias).relu())
        return self.top(self.first(x))


@benchmark(
    tiny={"batch": 3, "rows": 5},
    small_float32={"batch": 2048, "dtype": torch.float32},
    large_float32={"batch": 65536, "dtype": torch.float32},
    large={"batch": 65536},
)
def dlrm(data: Data, batch: int, rows: int = 100_000, dtype: torch.dtype = torch.float16) -> Network:
    return Network(
        f"DLRM, batch {batch}{', float32' if dtype == torch.float32 else ''}",
        prepared(Model(data, rows), data.device, dtype),
        [data.normal(batch, DENSE_FEATURES, dtype=dtype), data.integers(batch, TABLES, high=rows)],
        {"default": [LookUpAndInteract.rule]},
    )
