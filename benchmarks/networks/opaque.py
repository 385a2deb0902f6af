"""Plugin layers as PyTorch operators, so that torch.compile fuses the code around them and nothing across them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

import torch

from onnx2trtplug.host import gpu_architecture
from onnx2trtplug.lowering import lower_plugin
from onnx2trtplug.sdk import Plugin

from ..kernels.calls import lowered_call, specs, to_numpy, to_torch
from ..kernels.case import Case


class Opaque:
    """Wraps a function that returns a list of one tensor. It must be called once before it is compiled."""

    every: ClassVar[list[Opaque]] = []
    are_skipped: ClassVar[bool] = False

    def __init__(self, function: Callable[..., Sequence[torch.Tensor]]) -> None:
        self.function, self.index = function, len(self.every)
        self.first_result: torch.Tensor | None = None
        self.every.append(self)

    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        return _call(self.index, list(inputs))

    @classmethod
    @contextmanager
    def skipping(cls) -> Iterator[None]:
        """Within this block, every call launches nothing and returns its first result again."""
        cls.are_skipped = True
        try:
            yield
        finally:
            cls.are_skipped = False


@torch.library.custom_op("benchmarks::opaque", mutates_args=())
def _call(index: int, inputs: list[torch.Tensor]) -> torch.Tensor:
    wrapper = Opaque.every[index]
    if Opaque.are_skipped:
        return wrapper.first_result.detach()
    (result,) = wrapper.function(*inputs)
    if wrapper.first_result is None:
        wrapper.first_result = result.clone()
    return result


@_call.register_fake
def _like_the_first_result(index: int, inputs: list[torch.Tensor]) -> torch.Tensor:
    result = Opaque.every[index].first_result
    return torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device=result.device)


def plugin_layer(plugin: Plugin, weights: Sequence[torch.Tensor] = (), first_weight: int = 1) -> Opaque:
    """Return the plugin as a function of its other inputs, among which the `weights` stand from `first_weight` on.

    It is compiled for the shapes of its first call. On the CPU, the plugin's reference runs instead.
    """
    constants = range(first_weight, first_weight + len(weights))
    compiled: list[Callable[..., list[torch.Tensor]]] = []

    def run(*given: torch.Tensor) -> list[torch.Tensor]:
        inputs = [*given[:first_weight], *weights, *given[first_weight:]]
        if not given[0].is_cuda:
            return list(map(to_torch, plugin.reference_outputs(list(map(to_numpy, inputs)))))
        if not compiled:
            described = specs(Case(plugin, inputs, run, constants), dynamic=False)
            compiled.append(lowered_call(lower_plugin(plugin, described, [gpu_architecture()])))
        return compiled[0](*inputs)

    return Opaque(run)
