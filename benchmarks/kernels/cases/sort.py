from functools import partial

import torch

from .. import Between, Case, Data, benchmark, plugin_class


@benchmark(
    small={"shape": (1, 5000), "dtype": torch.float32},
    usual={"shape": (32, 50257), "dtype": torch.float32},
    usual_rows={"shape": (4096, 4096), "dtype": torch.float32},
    large={"shape": (4096, 8192), "dtype": torch.float16},
    large_float32={"shape": (4096, 8192), "dtype": torch.float32},
    awkward={"shape": (Between(1500, 2500), Between(4101, 7001, step=2)), "dtype": torch.float16},
    awkward_short={"shape": (Between(50_000, 70_000), Between(65, 127)), "dtype": torch.float32},
    awkward_long={"shape": (1, Between(900_000, 1_100_000)), "dtype": torch.float32},
)
def sort(data: Data, shape: tuple[int, int], dtype: torch.dtype) -> Case:
    keys = data.normal(*shape, dtype=dtype)
    compile = {} if shape[1] <= 512 else None  # Inductor has a kernel for short rows, and otherwise calls torch.sort
    return Case(
        plugin_class("SortPlugin")(), [keys], partial(torch.sort, stable=True), dynamic={0: [0, 1]}, compile=compile
    )


@benchmark(
    small={"shape": (2, 10, 16, 32), "ks": (1, 3, 5)},
    usual={"shape": (64, 10, 64, 128), "ks": (1, 3, 5, 10)},
    large={"shape": (256, 10, 128, 256), "ks": (1, 3, 5, 10, 20)},
    awkward={"shape": (Between(33, 63), 7, Between(41, 79), Between(65, 127)), "ks": (2, 7)},
)
def top_k_average(data: Data, shape: tuple[int, int, int, int], ks: tuple[int, ...]) -> Case:
    batch, _, height, width = shape
    rows, cols = (data.integers(batch, low=size // 2, high=size + 1, dtype=torch.int32) for size in (height, width))
    inputs = [data.normal(*shape), rows, cols, torch.tensor(ks, dtype=torch.int32, device=data.device)]

    def average(x, rows, cols, counts):
        rank = torch.arange(width, device=x.device)
        valid = rank < cols[:, None, None, None]
        top = x.masked_fill(~valid, -torch.inf).topk(max(ks)).values.masked_fill(~valid[..., : max(ks)], 0)
        y = (top.float().cumsum(-1)[..., counts - 1] / counts).permute(0, 2, 1, 3).flatten(2)
        return (y * (torch.arange(height, device=x.device)[:, None] < rows[:, None, None])).to(x.dtype)

    plugin = plugin_class("TopKAveragePlugin")(nTopK=len(ks), maxTopK=max(ks))
    return Case(plugin, inputs, average, constants=[3], dynamic={0: {0: "batch"}, 1: {0: "batch"}, 2: {0: "batch"}})
