"""Matrix products and fused layers. PyTorch has hardly any INT8 layers on the GPU, so the INT8 rows' peers use fp16."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch

from ...baselines.layers import (
    FULL,
    IDENTITY,
    PROJECTION,
    convolve,
    convolve_fused,
    draw_layers,
    fusion,
    fusion_shapes,
    mlp,
)
from .. import Between, Case, Data, benchmark, plugin_class
from ..case import in_channels_last

SCALE = 1 / 32
"""The scale of every INT8 tensor."""


@benchmark(
    small={"rows": 128, "k": 768, "n": 768},
    small_batch={"rows": 16, "k": 4096, "n": 4096},
    usual={"rows": 8192, "k": 768, "n": 3072},
    usual_fp32={"rows": 4096, "k": 1024, "n": 4096, "dtype": torch.float32},
    large={"rows": 8192, "k": 4096, "n": 8192},
    awkward={"rows": Between(3001, 5001, step=2), "k": Between(901, 1101, step=2), "n": 1501},
    awkward_rows={"rows": Between(1001, 4001), "k": 768, "n": 2304, "dtype": torch.bfloat16},
)
def gemm(data: Data, rows: int, k: int, n: int, dtype: torch.dtype = torch.float16) -> Case:
    inputs = [data.normal(rows, k, dtype=dtype), data.normal(k, n, dtype=dtype, scale=k**-0.5)]
    # torch.compile calls cuBLAS too. An exact fp32 product on tensor cores takes three in TF32.
    unit, passes = ("tf32", 3) if dtype == torch.float32 else ("float16", 1)
    plugin, operations = plugin_class("CuBLASGemm")(), 2 * rows * k * n * passes
    return Case(plugin, inputs, torch.matmul, [1], compile=None, operations=operations, unit=unit)


def layered(
    data: Data, plugin: Any, maps: list[torch.Tensor], shapes: list[tuple[int, ...]], function: Callable[..., Any]
) -> Case:
    """Return a case of layers with random weights, for which `function(maps, weights)` is the operation in PyTorch."""
    weights = [torch.from_numpy(array).to(data.device, torch.float16) for array in draw_layers(shapes)]
    count, positions = len(maps), maps[0].numel() // maps[0].shape[1]
    return Case(
        plugin,
        [*maps, *weights],
        lambda *inputs: function(inputs[:count], inputs[count:]),
        constants=range(count, count + len(weights)),
        operations=2 * positions * sum(weight.numel() for weight in weights[::2]),
    )


def in_int8(case: Case, function: Callable[..., Any]) -> Case:
    """Return `case` in INT8, where `function(maps, weights)` computes what the Q/DQ graph would."""
    count = case.constants[0]
    floats, weights = case.inputs[:count], case.inputs[count:]
    steps = [(each / SCALE).round().clamp(-128, 127).to(torch.int8) for each in floats]

    def on_floats(peer: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *_: peer(*floats, *weights)

    def reference(*inputs: torch.Tensor) -> torch.Tensor:
        wide = [each.double() for each in inputs]
        return (function(wide[:count], wide[count:]) / SCALE).round()

    def check(outputs: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
        gap = (outputs[0] - expected[0]).abs()
        assert gap.max() <= len(weights) // 2 and gap.mean() < 0.05, f"off by {gap.mean()}, at worst {gap.max()}"

    peers = {name: on_floats(peer) for name, peer in case.peers.items() if peer}
    changes = {"torch": on_floats(case.torch), "peers": peers, "reference": reference, "check": check}
    return replace(case, inputs=[*steps, *weights], unit="int8", **changes)


@benchmark(
    small={"batch": 256},
    large={"batch": 65536},
    large_int8={"batch": 65536, "int8": True},
    awkward={"batch": Between(20001, 40001, step=2), "widths": (13, 512, 256, 64, 16)},
)
def bottom_mlp(data: Data, batch: int, widths: tuple[int, ...] = (13, 512, 256, 128), int8: bool = False) -> Case:
    scales = [SCALE] * len(widths)
    plugin, shapes = plugin_class("DLRM_BOTTOM_MLP_TRT")(scales=scales), [pair[::-1] for pair in pairwise(widths)]
    case = layered(data, plugin, [data.normal(batch, widths[0])], shapes, lambda x, weights: mlp(*x, weights))
    return in_int8(case, lambda x, weights: mlp(*x, weights, scales)) if int8 else case


def resnet(data: Data, name: str, batch: int, size: tuple[int, int] = (56, 56), int8: bool = False) -> Case:
    channels, shapes = fusion_shapes(name)
    ranges = [127 * SCALE] * (14 if name == FULL else 5)
    maps = [data.normal(batch, count, *size) for count in channels]
    case = layered(data, plugin_class(name)(dynamic_ranges=ranges), maps, shapes, lambda *parts: fusion(name, *parts))

    def channels_last(convolve: Callable[..., Any]) -> Callable[..., Any]:
        """The peer reads the same memory as NHWC, so it pays for no change of layout. The plugin pays for its own."""

        def peer(*inputs: torch.Tensor) -> torch.Tensor:
            views = [
                t.view(-1, *t.shape[2:], t.shape[1]).permute(0, 3, 1, 2) if t.ndim == 4 and t.is_contiguous() else t
                for t in inputs
            ]
            return fusion(name, views[: len(maps)], views[len(maps) :], convolve=convolve)

        return peer

    peers = {"cudnn-fused-nhwc": channels_last(convolve_fused)}
    if name == PROJECTION:  # With a 3x3 convolution, torch.compile is slower than cuDNN's fused calls at every size.
        peers["compile-nhwc"] = torch.compile(channels_last(convolve), dynamic=False)
    case = replace(case, peers=peers if data.device == "cuda" else {}, compile=None)
    return in_int8(case, lambda *parts: fusion(name, *parts, ranges)) if int8 else case


RESNET_SIZES = {
    "small": {"batch": 1},
    "large": {"batch": 64},
    "large_int8": {"batch": 64, "int8": True},
    "awkward": {"batch": Between(5, 11), "size": (Between(61, 91, step=2), 75)},
}
ROW_MAJOR_SIZES = {size: RESNET_SIZES[size] for size in ("large_int8", "awkward")}
"""Between convolutions the blocks are channels-last, except in INT8 and bfloat16 with full TensorRT."""


@benchmark(**ROW_MAJOR_SIZES)
def resnet_br1_br2c(data: Data, **sizes: Any) -> Case:
    return resnet(data, PROJECTION, **sizes)


@benchmark(**ROW_MAJOR_SIZES)
def resnet_br2b_br2c(data: Data, **sizes: Any) -> Case:
    return resnet(data, IDENTITY, **sizes)


@benchmark(**ROW_MAJOR_SIZES)
def resnet_full(data: Data, **sizes: Any) -> Case:
    return resnet(data, FULL, **sizes)


@benchmark(**RESNET_SIZES)
def resnet_br1_br2c_channels_last(data: Data, **sizes: Any) -> Case:
    return in_channels_last(resnet(data, PROJECTION, **sizes), [0, 1])


@benchmark(**RESNET_SIZES)
def resnet_br2b_br2c_channels_last(data: Data, **sizes: Any) -> Case:
    return in_channels_last(resnet(data, IDENTITY, **sizes), [0, 1])


@benchmark(**RESNET_SIZES)
def resnet_full_channels_last(data: Data, **sizes: Any) -> Case:
    return in_channels_last(resnet(data, FULL, **sizes), [0])
