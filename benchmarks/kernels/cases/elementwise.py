"""The other plugins that use Clip's kernel."""

import torch
import torch.nn.functional as F

from .. import Between, Case, Data, benchmark, plugin_class
from .clip import IMAGES


@benchmark(**IMAGES)
def clip_int8(data: Data, shape: tuple[int, ...]) -> Case:
    before, after = 0.0713, 6 / 127
    return Case(
        plugin_class("CustomClipPlugin")(input_scale=before, output_scale=after),
        [data.integers(*shape, low=-128, high=128, dtype=torch.int8)],
        lambda x: (F.relu6(x * before) / after).round().clamp(-128, 127).to(torch.int8),
        tolerance=3e-3,
    )


@benchmark(**IMAGES)
def add_scalar(data: Data, shape: tuple[int, ...]) -> Case:
    return Case(plugin_class("AddScalar")(scalar=1.5), [data.normal(*shape)], lambda x: x + 1.5)


@benchmark(**IMAGES)
def identity_conv(data: Data, shape: tuple[int, ...]) -> Case:
    return Case(plugin_class("IdentityConv")(group=shape[1]), [data.normal(*shape)], torch.clone)


@benchmark(
    small={"rows": 128, "length": 1536},
    usual={"rows": 4096, "length": 3072},
    large={"rows": 65536, "length": 3072},
    large_tanh={"rows": 65536, "length": 3072, "approximate": "tanh"},
    awkward={"rows": Between(5000, 9000), "length": Between(1001, 3001, step=2)},
)
def gelu(data: Data, rows: int, length: int, approximate: str = "none") -> Case:
    return Case(
        plugin_class("GeluPlugin")(approximate=approximate),
        [data.normal(rows, length, scale=2), data.normal(length)],
        lambda x, bias: F.gelu(x + bias, approximate=approximate),
        constants=[1],
    )
