import torch
from torch.nn import functional

from .. import Between, Case, Data, benchmark, plugin_class

ODD = Between(91, 131, step=2)


@benchmark(
    small={"shape": (1, 16, 14, 14), "size": 3, "stride": 1},
    usual={"shape": (8, 64, 64, 64), "size": 3, "stride": 1},
    large={"shape": (16, 64, 224, 224), "size": 3, "stride": 2},
    awkward={"shape": (13, 37, ODD, ODD), "size": 5, "stride": 2},
)
def col2im(data: Data, shape: tuple[int, ...], size: int, stride: int) -> Case:
    settings = {"kernel_size": size, "stride": stride, "padding": size // 2}
    plugin = plugin_class("FoldColumns")(kernel_shape=(size,) * 2, strides=(stride,) * 2, pads=(size // 2,) * 4)
    x = functional.unfold(data.normal(*shape), **settings)
    return Case(
        plugin,
        [x, torch.tensor(shape[2:])],
        lambda x, _: functional.fold(x, shape[2:], **settings),
        constants=[1],
    )


@benchmark(
    small={"shape": (1, 3, 96, 128), "size": (32, 32), "mode": "linear"},
    usual={"shape": (32, 3, 480, 640), "size": (256, 256), "mode": "linear"},
    large={"shape": (16, 3, 1080, 1920), "size": (224, 224), "mode": "cubic"},
    awkward={"shape": (13, 3, Between(701, 901, 2), Between(901, 1301, 2)), "size": (ODD, ODD), "mode": "cubic"},
)
def antialias(data: Data, shape: tuple[int, ...], size: tuple[int, int], mode: str) -> Case:
    def in_pytorch(x: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        x = x if x.is_cuda else x.float()  # PyTorch has no float16 kernel for this on the CPU.
        return functional.interpolate(x, size, mode=f"bi{mode}", antialias=True)

    plugin = plugin_class("ResizeAntialiased")(mode=mode, axes=(2, 3), cubic_coeff_a=-0.5, exclude_outside=True)
    return Case(
        plugin,
        [data.normal(*shape), torch.tensor(size)],
        in_pytorch,
        constants=[1],
        dynamic={0: [0, 2, 3]},
        compile=None,  # Inductor calls the same kernel
        reference=lambda x, sizes: in_pytorch(x.float(), sizes),
    )


@benchmark(small={"shape": (1, 16, 28, 28)}, usual={"shape": (8, 64, 224, 224)})
def max_pool_indices(data: Data, shape: tuple[int, ...]) -> Case:
    plugin = plugin_class("MaxPoolWithIndices")(kernel_shape=(2, 2), strides=(2, 2), per_plane=True)
    return Case(plugin, [data.normal(*shape)], lambda x: functional.max_pool2d(x, 2, return_indices=True))


@benchmark(small={"shape": (1, 16, 28, 28)}, usual={"shape": (8, 64, 224, 224)})
def max_unpool(data: Data, shape: tuple[int, ...]) -> Case:
    x, indices = functional.max_pool2d(data.normal(*shape), 2, return_indices=True)
    starts = torch.arange(shape[0] * shape[1], device=x.device).view(*shape[:2], 1, 1) * shape[2] * shape[3]
    plugin = plugin_class("UnpoolByIndices")(kernel_shape=(2, 2), strides=(2, 2))
    return Case(plugin, [x, indices + starts], lambda x, _: functional.max_unpool2d(x, indices, 2), compile=None)
