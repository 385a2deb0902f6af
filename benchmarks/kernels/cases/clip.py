import torch
import torch.nn.functional as F

from .. import Between, Case, Data, benchmark, plugin_class

IMAGES = {
    "small": {"shape": (1, 96, 14, 14)},
    "usual": {"shape": (32, 144, 56, 56)},
    "large": {"shape": (256, 96, 112, 112)},
    "awkward": {"shape": (Between(17, 47), 37, Between(101, 131, step=2), 113)},
}


@benchmark(**IMAGES, large_float32={"shape": (64, 96, 112, 112), "dtype": torch.float32})
def clip(data: Data, shape: tuple[int, ...], dtype: torch.dtype = torch.float16) -> Case:
    return Case(plugin_class("CustomClipPlugin")(), [data.normal(*shape, dtype=dtype, scale=4)], F.relu6)
