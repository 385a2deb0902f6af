"""LayerNorm, RMSNorm and GELU as people write them in PyTorch, and formulas that only look like them."""

import math

import torch
import torch.nn.functional as F

WIDTH = 8
"""The size of every axis but the first, so that a wrong axis still broadcasts."""


def mean(x, axes=-1):
    return x.mean(axes, keepdim=True)


def variance(x, unbiased=False):
    return x.var(-1, keepdim=True, unbiased=unbiased)


def normalized(x, epsilon=1e-5, axes=-1):
    delta = x - mean(x, axes)
    return delta / torch.sqrt(mean(delta.pow(2), axes) + epsilon)


def keras(x, scale, shift):
    gain = torch.rsqrt(mean((x - mean(x)) * (x - mean(x))) + 1e-3) * scale
    return x * gain + (shift - mean(x) * gain)


def flax(x, scale, shift):
    spread = torch.clamp(mean(x * x) - mean(x) * mean(x), min=0)
    return (x - mean(x)) * (torch.rsqrt(spread + 1e-6) * scale) + shift


def var_mean(x, scale, shift):
    spread, centre = torch.var_mean(x, -1, keepdim=True, unbiased=False)
    return (x - centre) * (spread + 1e-5) ** -0.5 * scale + shift


def in_float32(x, scale, shift):
    delta = x.float() - mean(x.float())
    return (scale.float() * (delta * torch.rsqrt(mean(delta.pow(2)) + 1e-5))).to(x.dtype)


def llama(x, scale, shift):
    wide = x.float()
    return scale * (wide * torch.rsqrt(mean(wide.pow(2)) + 1e-6)).to(x.dtype)


def tanh_gelu(x, weight=0.044715):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + weight * x**3)))


TRUE = {
    "layernorm": {
        "module": lambda x, scale, shift: F.layer_norm(x, [WIDTH], scale, shift),
        "no weights": lambda x, scale, shift: F.layer_norm(x, [WIDTH]),
        "two axes": lambda x, scale, shift: F.layer_norm(x, [WIDTH, WIDTH]),
        "bert": lambda x, scale, shift: scale * normalized(x, 1e-12) + shift,
        "convnext": lambda x, scale, shift: scale[:, None, None] * normalized(x, 1e-6, 1) + shift[:, None, None],
        "deberta": lambda x, scale, shift: scale * normalized(x.float(), 1e-7).to(x.dtype) + shift,
        "scale first": lambda x, scale, shift: scale * (x - mean(x)) / torch.sqrt(variance(x) + 1e-5) + shift,
        "keras": keras,
        "flax": flax,
        "var_mean": var_mean,
        "in float32": in_float32,
    },
    "rmsnorm": {
        "llama": llama,
        "t5": lambda x, scale, shift: scale * (x * torch.rsqrt(mean(x.float().pow(2)) + 1e-6)).to(x.dtype),
        "scale first": lambda x, scale, shift: scale * x / torch.sqrt(mean(x * x) + 1e-6),
    },
    "gelu": {
        "module": lambda x, scale, shift: F.gelu(x + shift),
        "tanh module": lambda x, scale, shift: F.gelu(x, approximate="tanh"),
        "bert": lambda x, scale, shift: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))),
        "gpt2": lambda x, scale, shift: tanh_gelu(x),
        "bloom": lambda x, scale, shift: x * 0.5 * (1.0 + torch.tanh(0.79788456 * x * (1 + 0.044715 * x * x))),
    },
    "relu6": {
        "module": lambda x, scale, shift: F.relu6(x),
        "after relu": lambda x, scale, shift: F.relu(x).clamp(max=6),
    },
}

LOOK_ALIKES = {
    "unbiased": lambda x, scale, shift: (x - mean(x)) / torch.sqrt(variance(x, unbiased=True) + 1e-5),
    "epsilon outside": lambda x, scale, shift: (x - mean(x)) / (variance(x).sqrt() + 1e-3),
    "epsilon by channel": lambda x, scale, shift: (x - mean(x)) / torch.sqrt(variance(x) + scale),
    "two different axes": lambda x, scale, shift: (x - mean(x, 1)) / torch.sqrt(variance(x) + 1e-5),
    "another numerator": lambda x, scale, shift: (x.sin() - mean(x)) / torch.sqrt(variance(x) + 1e-5),
    "fourth power": lambda x, scale, shift: (x - mean(x)) / torch.sqrt(mean((x - mean(x)) ** 4) + 1e-5),
    "batch statistics": lambda x, scale, shift: normalized(x, axes=(0, 2, 3)),
    "unit length": lambda x, scale, shift: x * torch.rsqrt((x * x).sum(-1, keepdim=True) + 1e-6),
    "another width": lambda x, scale, shift: x * 0.5 * (1 + torch.erf(x / 1.5)),
    "another cubic": lambda x, scale, shift: tanh_gelu(x, weight=0.05),
    "another bound": lambda x, scale, shift: x.clamp(0, 6.1),
}


class SideBySide(torch.nn.Module):
    """Each formula on its own slice of the input, so that one export serves them all."""

    def __init__(self, formulas):
        super().__init__()
        self.formulas = list(formulas)
        generator = torch.Generator().manual_seed(0)
        self.scale, self.shift = (torch.nn.Parameter(torch.rand(WIDTH, generator=generator) + 0.5) for _ in range(2))

    def example(self):
        return torch.ones(2, len(self.formulas), WIDTH, WIDTH, WIDTH, dtype=self.scale.dtype)

    def forward(self, x):
        return tuple(formula(x[:, at], self.scale, self.shift) for at, formula in enumerate(self.formulas))
