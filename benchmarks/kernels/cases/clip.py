import torch

from .. import Between, Case, Data, benchmark, plugin_class


@benchmark(
    small={"shape": (1, 96, 14, 14)},
    usual={"shape": (32, 144, 56, 56)},
    large={"shape": (256, 96, 112, 112)},
    awkward={"shape": (Between(17, 47), 37, Between(101, 131, step=2), 113)},
)
def clip(data: Data, shape: tuple[int, ...]) -> Case:
    return Case(plugin_class("CustomClipPlugin")(), [data.normal(*shape, scale=4)], torch.nn.functional.relu6)
