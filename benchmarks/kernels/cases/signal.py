from dataclasses import replace

import torch

from .. import Between, Case, Data, benchmark, plugin_class, tuned


def fourier(x: torch.Tensor, in_pytorch: object, **fields: object) -> Case:
    """Inductor has no transform of its own, so cuFFT is timed only eagerly."""
    plugin = plugin_class("FourierTransform")(**fields)
    variants = tuned(plugin, warps=[2]) | tuned(plugin, per_thread=[8])
    return Case(plugin, [x], in_pytorch, compile=None, variants=variants)


@benchmark(
    small={"signals": 100, "length": 400},
    usual={"signals": 24_000, "length": 400},
    usual_power={"signals": 16_384, "length": 1024},
    large={"signals": 8192, "length": 4096},
    awkward={"signals": 5001, "length": Between(600, 4000, step=40)},
    awkward_odd={"signals": 5001, "length": Between(501, 2501, step=2)},
    awkward_long={"signals": 200, "length": Between(17_000, 50_000, step=2)},
)
def real_dft(data: Data, signals: int, length: int) -> Case:
    x = data.normal(signals, length, 1, dtype=torch.float32)
    return fourier(x, lambda x: torch.view_as_real(torch.fft.rfft(x[..., 0])), onesided=True)


@benchmark(
    small={"signals": 100, "length": 64},
    **{name: size for name, size in real_dft.sizes.items() if name != "small"},
)
def real_dft_of_any_length(data: Data, signals: int, length: int) -> Case:
    """With dynamic shapes the length is dynamic too, and not only the number of signals."""
    return replace(real_dft.make(data, signals, length), dynamic={0: [0, 1]})


@benchmark(small={"signals": 100, "length": 64}, usual={"signals": 24_000, "length": 512})
def inverse_real_dft(data: Data, signals: int, length: int) -> Case:
    x = torch.view_as_real(torch.fft.rfft(data.normal(signals, length, dtype=torch.float32))).contiguous()
    return fourier(x, lambda x: torch.fft.irfft(torch.view_as_complex(x))[..., None], onesided=True, inverse=True)


@benchmark(
    small={"shape": (100, 64)},
    usual_short={"shape": (500_000, Between(5, 16))},
    usual_columns={"shape": (192, 256, 129)},
    large={"shape": (4096, 4096)},
    large_long={"shape": (64, 160_000)},
)
def complex_dft(data: Data, shape: tuple[int, ...]) -> Case:
    x = data.normal(*shape, 2, dtype=torch.float32)
    return fourier(x, lambda x: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x), dim=1)), axis=1)
