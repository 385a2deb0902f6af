"""The types and decorators from which a file in cases/ is written."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from onnx2trtplug.plugin_api.plugin import form_of, in_form
from onnx2trtplug.sdk import ChannelsLast, Plugin


@dataclass(frozen=True)
class Case:
    plugin: Plugin
    inputs: Sequence[torch.Tensor | None]
    torch: Callable[..., Any]
    """The same operation in PyTorch, on `inputs`. It is timed eagerly and compiled, and is the oracle."""
    constants: Sequence[int] = ()
    """The positions of the inputs that are weights."""
    dynamic: bool | Mapping[int, Any] = True
    """The dynamic axes for the run with dynamic shapes, as `symbolic_shape` takes them. False leaves that run out."""
    peers: Mapping[str, Callable[..., Any] | None] = field(default_factory=dict)
    """More functions of `inputs` to time. None stands for one that is not installed."""
    compile: Mapping[str, Any] | None = field(default_factory=dict)
    """Arguments for torch.compile, or None to leave it out."""
    bytes: int | None = None
    """The least memory traffic. By default each input is read once and each output is written once."""
    operations: int = 0
    unit: str = "float16"
    """The hardware that does the `operations`: float16, int8 or tf32 on tensor cores, or plain float32."""
    reference: Callable[..., Any] | None = None
    """The function that gives the expected result, if that is not `torch`."""
    tolerance: float | None = None
    """The largest relative error, by norm. By default it follows the output's type, and integers must be equal."""
    check: Callable[[list[torch.Tensor], list[torch.Tensor]], None] | None = None
    """A function that replaces the comparison. It gets the plugin's outputs and the expected ones, and raises."""
    variants: Mapping[str, Plugin] = field(default_factory=dict)
    """Other forms of the plugin, which --variants checks and times. See `tuned`."""


@dataclass(frozen=True)
class Between:
    """A size that is drawn afresh for each seed."""

    low: int
    high: int
    step: int = 1


class Data:
    """Seeded tensors on the device that the benchmark runs on. Floats have the type `dtype` unless another is given."""

    def __init__(self, device: str, seed: int, dtype: torch.dtype = torch.float16) -> None:
        self.device, self.dtype = device, dtype
        torch.manual_seed(seed)

    def normal(self, *shape: int, dtype: torch.dtype | None = None, scale: float = 1.0) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype or self.dtype, device=self.device).normal_(0, scale)

    def uniform(self, *shape: int, dtype: torch.dtype | None = None, low: float = 0, high: float = 1) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype or self.dtype, device=self.device).uniform_(low, high)

    def integers(self, *shape: int, low: int = 0, high: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
        return torch.randint(low, high, shape, dtype=dtype, device=self.device)


@dataclass(frozen=True)
class Benchmark:
    make: Callable[..., Case]
    sizes: Mapping[str, Mapping[str, Any]]

    def arguments(self, size: str, seed: int) -> dict[str, Any]:
        generator = random.Random(f"{seed} {self.make.__name__} {size}")

        def draw(value: Any) -> Any:
            if isinstance(value, Between):
                return generator.randrange(value.low, value.high + 1, value.step)
            return tuple(map(draw, value)) if isinstance(value, tuple) else value

        return {name: draw(value) for name, value in self.sizes[size].items()}


def benchmark(**sizes: Mapping[str, Any]) -> Callable[[Callable[..., Case]], Benchmark]:
    """Decorates `make(data, **arguments) -> Case`. The sizes' names begin with small, usual, large or awkward."""
    return lambda make: Benchmark(make, sizes)


def in_channels_last(case: Case, inputs: Sequence[int], outputs: Sequence[int] = (0,)) -> Case:
    """Return `case` with these tensors channels-last, for the plugin and for its peers."""
    moved = [
        each.contiguous(memory_format=torch.channels_last) if each is not None and at in inputs else each
        for at, each in enumerate(case.inputs)
    ]
    return replace(case, plugin=in_form(case.plugin, ChannelsLast(inputs, outputs)), inputs=moved)


def tuned(plugin: Plugin, **choices: Sequence[Any]) -> dict[str, Plugin]:
    """Return `plugin` with each combination of values for its class variables, as in `tuned(plugin, warps=[4, 8])`."""
    variants = {}
    for values in itertools.product(*choices.values()):
        kind = type(type(plugin).__name__, (type(plugin),), {"__module__": type(plugin).__module__})
        for name, value in zip(choices, values, strict=True):
            getattr(kind, name)  # a misspelt name would time the same kernel again and again
            setattr(kind, name, value)
        label = " ".join(f"{name}={value}" for name, value in zip(choices, values, strict=True))
        variants[label] = in_form(kind.model_construct(**vars(plugin)), form_of(plugin))
    return variants
