"""The types from which a network is written, and the copies of it in which its operators are swapped."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from onnx2trtplug.sdk import Plugin

Function = Callable[..., torch.Tensor]


class Operator(nn.Module):
    """A part of a network that the rule named `rule` finds."""

    rule: str
    plugin: Plugin
    """The plugin that the rule puts in its place, in the layout that lowering chooses."""
    replacement: Function | None = None

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return (self.plain if self.replacement is None else self.replacement)(*inputs)

    def plain(self, *inputs: torch.Tensor) -> torch.Tensor:
        """Compute the operator as models spell it. This form is exported, and in float32 it is the oracle."""
        raise NotImplementedError

    def with_plugin(self) -> Function:
        raise NotImplementedError

    def peers(self) -> dict[str, Function]:
        """Return the ways to run the operator without our plugin, by name."""
        return {"PyTorch": self.plain}


@dataclass(frozen=True)
class Network:
    title: str
    model: nn.Module
    inputs: Sequence[torch.Tensor]
    replaced: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For "default" and for further options of `convert`, the rules that then replace their operators."""
    compile: bool = True
    """Whether each form is also timed under torch.compile."""
    unchecked: Collection[str] = ()
    """The peers that leave work out, and so give another result."""

    def operators(self) -> list[Operator]:
        return [module for module in self.model.modules() if isinstance(module, Operator)]

    def peers(self) -> dict[str, nn.Module]:
        """Return a form of the network for each name of a peer. An operator with no such peer runs as it is."""
        names = dict.fromkeys(name for operator in self.operators() for name in operator.peers())
        return {name: self._swapped(lambda operator, name=name: operator.peers().get(name)) for name in names}

    def with_plugins(self, options: str) -> nn.Module:
        rules = self.replaced[options]
        return self._swapped(lambda operator: operator.with_plugin() if operator.rule in rules else None)

    def _swapped(self, choose: Callable[[Operator], Function | None]) -> nn.Module:
        """Return a copy of the model, which shares its weights."""
        shared = {id(tensor): tensor for tensor in (*self.model.parameters(), *self.model.buffers())}
        model = copy.deepcopy(self.model, shared)
        for operator in [module for module in model.modules() if isinstance(module, Operator)]:
            operator.replacement = choose(operator)
        return model


def prepared(model: nn.Module, device: str, dtype: torch.dtype) -> nn.Module:
    """Return the model ready for inference, with the weights of its convolutions channels-last."""
    return model.to(device, dtype, memory_format=torch.channels_last).eval().requires_grad_(False)


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last)
