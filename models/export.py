"""Exports the example models in this folder. Their weights are random. Run it as `python -m models.export`."""

from pathlib import Path

import torch
from torch import nn

FOLDER = Path(__file__).parent


class Encoder(nn.Module):
    """The feed-forward half of a transformer layer, twice."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)) for _ in range(2)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        for parameter in self.norms.parameters():
            nn.init.normal_(parameter, mean=0.5, std=0.2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for block, norm in zip(self.blocks, self.norms, strict=True):
            x = norm(x + block(x))
        return x


class Recommender(nn.Module):
    """A DLRM with four small tables."""

    def __init__(self, tables: int = 4, width: int = 16) -> None:
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(13, 64), nn.ReLU(), nn.Linear(64, width), nn.ReLU())
        self.tables = nn.ModuleList(nn.Embedding(100, width) for _ in range(tables))
        self.rows, self.columns = torch.tril_indices(tables + 1, tables + 1, -1)
        self.top = nn.Sequential(nn.Linear(width + len(self.rows), 32), nn.ReLU(), nn.Linear(32, 1), nn.Sigmoid())

    def forward(self, dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        bottom = self.bottom(dense)
        vectors = [bottom, *(table(ids[:, index]) for index, table in enumerate(self.tables))]
        stacked = torch.cat(vectors, 1).view(bottom.shape[0], -1, bottom.shape[1])
        products = stacked @ stacked.transpose(1, 2)
        return self.top(torch.cat([bottom, products[:, self.rows, self.columns]], 1))


class StarRelu(nn.Module):
    """An activation that no built-in rule knows, for the guide to writing one."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 0.8944 * torch.relu(x) ** 2 - 0.4472


def export(name: str, module: nn.Module, **inputs: torch.Tensor) -> None:
    torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        FOLDER / f"{name}.onnx",
        dynamo=False,
        opset_version=14,
        input_names=list(inputs),
        output_names=["y"],
        dynamic_axes={tensor: {0: "batch"} for tensor in (*inputs, "y")},
    )


def main() -> None:
    torch.manual_seed(0)
    convolutions = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU6(), nn.Conv2d(16, 16, 3, stride=2), nn.ReLU6())
    export("relu6", convolutions, x=torch.randn(2, 3, 32, 32))
    export("layernorm", Encoder(), x=torch.randn(2, 16, 64))
    export("dlrm", Recommender(), dense=torch.randn(2, 13), ids=torch.zeros(2, 4, dtype=torch.int64))
    export("starrelu", nn.Sequential(nn.Linear(32, 64), StarRelu(), nn.Linear(64, 8)), x=torch.randn(2, 32))


if __name__ == "__main__":
    main()
