"""A layer of BERT, and the decoder of RT-DETR."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import nn

from ..baselines.deformable import deformable_attention
from ..kernels import Data, benchmark, plugin_class
from .layers import ActivatedLinear, linear, mlp
from .network import Function, Network, Operator, prepared
from .opaque import plugin_layer

WIDTH, HEADS, POINTS = 256, 8, 4
"""The sizes of RT-DETR's decoder."""


class ProjectAndNormalize(Operator):
    """The end of each half of a transformer's layer. The plugin adds the bias, which the peers leave to cuBLAS."""

    rule = "layernorm"
    plugin = plugin_class("LayerNorm")()

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.project, self.norm = linear(inputs, width), nn.LayerNorm(width)
        nn.init.normal_(self.norm.weight, mean=1, std=0.1)
        nn.init.normal_(self.norm.bias, std=0.1)

    def plain(self, x: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
        return self.norm(self.project(x) + residual)

    def with_plugin(self) -> Function:
        layer = plugin_layer(self.plugin, [self.norm.weight, self.norm.bias, self.project.bias])
        return lambda x, residual: layer(F.linear(x, self.project.weight), residual)


def attend(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, heads: int) -> torch.Tensor:
    by_head = (each.unflatten(2, (heads, -1)).transpose(1, 2) for each in (queries, keys, values))
    return F.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)


class BertLayer(nn.Module):
    def __init__(self, width: int = 768, heads: int = 12) -> None:
        super().__init__()
        self.heads, self.packed = heads, linear(width, 3 * width)
        self.after_attention = ProjectAndNormalize(width, width)
        self.widen = ActivatedLinear(width, 4 * width, gelu=True)
        self.narrow = ProjectAndNormalize(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.after_attention(attend(*self.packed(x).chunk(3, -1), self.heads), x)
        return self.narrow(self.widen(x), x)


@benchmark(tiny={"batch": 1, "tokens": 4}, small={"batch": 1, "tokens": 128}, large={"batch": 32, "tokens": 384})
def bert(data: Data, batch: int, tokens: int, dtype: torch.dtype = torch.float16) -> Network:
    return Network(
        f"A layer of BERT-base, {batch} x {tokens} tokens",
        prepared(BertLayer(), data.device, dtype),
        [data.normal(batch, tokens, 768, dtype=dtype)],
        {"default": [ProjectAndNormalize.rule]},
    )


class DeformableSampling(Operator):
    rule = "deformable-attention"
    plugin = plugin_class("DeformableAttention")()

    def __init__(self, levels: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.levels = levels

    def plain(self, value: torch.Tensor, locations: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return deformable_attention(value, locations, weights, self.levels)

    def with_plugin(self) -> Function:
        return plugin_layer(self.plugin, list(torch.tensor(self.levels)), first_weight=3)


class DecoderLayer(nn.Module):
    def __init__(self, levels: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        samples = HEADS * len(levels) * POINTS
        self.queries_and_keys, self.values = linear(WIDTH, 2 * WIDTH), linear(WIDTH, WIDTH)
        self.after_attention = ProjectAndNormalize(WIDTH, WIDTH)
        self.pixels, self.weights = linear(WIDTH, WIDTH), linear(WIDTH, samples)
        self.offsets, self.sample = linear(WIDTH, 2 * samples, gain=0.1), DeformableSampling(levels)
        nn.init.uniform_(self.offsets.bias, -POINTS, POINTS)  # the points then spread over the query's box
        self.after_sampling = ProjectAndNormalize(WIDTH, WIDTH)
        self.widen, self.narrow = ActivatedLinear(WIDTH, 4 * WIDTH), ProjectAndNormalize(4 * WIDTH, WIDTH)
        self.refine = nn.Sequential(mlp(WIDTH, WIDTH, WIDTH), linear(WIDTH, 4, gain=0.02))

    def forward(self, x: torch.Tensor, position: torch.Tensor, boxes: torch.Tensor, memory: torch.Tensor):
        x = self.after_attention(attend(*self.queries_and_keys(x + position).chunk(2, -1), self.values(x), HEADS), x)
        placed = x + position
        offsets = self.offsets(placed).unflatten(2, (HEADS, -1, POINTS, 2))
        weights = self.weights(placed).unflatten(2, (HEADS, -1)).softmax(-1).unflatten(3, (-1, POINTS))
        centres, extents = boxes[:, :, None, None, None].chunk(2, -1)
        locations = centres + offsets / POINTS * extents * 0.5
        x = self.after_sampling(self.sample(self.pixels(memory).unflatten(2, (HEADS, -1)), locations, weights), x)
        x = self.narrow(self.widen(x), x)
        return x, (self.refine(x) + (boxes / (1 - boxes)).log()).sigmoid()


class Decoder(nn.Module):
    def __init__(self, levels: Sequence[tuple[int, int]], layers: int) -> None:
        super().__init__()
        self.position = nn.Sequential(mlp(4, 2 * WIDTH), linear(2 * WIDTH, WIDTH))
        self.layers = nn.ModuleList(DecoderLayer(levels) for _ in range(layers))
        self.classify = linear(WIDTH, 80)

    def forward(self, x: torch.Tensor, boxes: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x, boxes = layer(x, self.position(boxes), boxes, memory)
        return torch.cat([self.classify(x), boxes], -1)


@benchmark(tiny={"batch": 1, "side": 64, "queries": 5, "layers": 2}, small={"batch": 1}, large={"batch": 16})
def rt_detr(
    data: Data, batch: int, side: int = 640, queries: int = 300, layers: int = 6, dtype: torch.dtype = torch.float16
) -> Network:
    levels = [(side // stride, side // stride) for stride in (8, 16, 32)]
    return Network(
        f"RT-DETR's decoder, batch {batch}",
        prepared(Decoder(levels, layers), data.device, dtype),
        [
            data.normal(batch, queries, WIDTH, dtype=dtype),
            data.uniform(batch, queries, 4, dtype=dtype, low=0.1, high=0.9),
            data.normal(batch, sum(rows * columns for rows, columns in levels), WIDTH, dtype=dtype),
        ],
        {"default": [ProjectAndNormalize.rule, DeformableSampling.rule]},
    )
