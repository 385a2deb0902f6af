"""Checks and times one network at one size."""

from __future__ import annotations

import copy
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ..kernels import Data
from ..kernels.timing import measure, stream
from .classifiers import mobilenet_v2, resnet50
from .dlrm import dlrm
from .faster_rcnn import faster_rcnn
from .network import Network
from .opaque import Opaque
from .transformers import bert, rt_detr

NETWORKS = {each.make.__name__: each for each in (resnet50, mobilenet_v2, faster_rcnn, rt_detr, bert, dlrm)}
TINY = "tiny"
"""The size that is checked on the CPU, and never timed."""
_TURNS = 3
_LEAST_TOLERANCE, _MOST_TOLERANCE = 1e-3, 0.1


@dataclass(frozen=True)
class Row:
    name: str
    size: str
    seed: int

    @property
    def arguments(self) -> dict[str, Any]:
        return NETWORKS[self.name].arguments(self.size, self.seed)

    def network(self, device: str) -> Network:
        in_float32 = {"dtype": torch.float32} if device == "cpu" else {}
        return NETWORKS[self.name].make(Data(device, self.seed), **self.arguments | in_float32)


@dataclass(frozen=True)
class Form:
    """One way to run the network. Either `options` or `peer` says which."""

    function: Callable[..., torch.Tensor]
    options: str | None = None
    peer: str | None = None
    is_compiled: bool = False

    @property
    def label(self) -> str:
        return f"{self.options or self.peer}{', compiled' * self.is_compiled}"


_prepared: dict[Row, tuple[Network, list[Form]]] = {}


def run(action: Callable[[Row], dict[str, Any]], row: Row) -> dict[str, Any]:
    torch.backends.cudnn.benchmark = True
    result = {"name": row.name, "size": row.size, "failures": {}}
    try:
        with torch.no_grad(), _products_in_tf32(True), torch.cuda.stream(None if action is dry_run else stream()):
            return result | action(row)
    except Exception:
        return result | {"failures": {"network": traceback.format_exc(-4)}}


def dry_run(row: Row) -> dict[str, Any]:
    _checked_forms(row.network("cpu"), compiled=False)
    return {}


def prepare(row: Row) -> dict[str, Any]:
    """Compile the network for `time`. One that is not compiled waits, so that cuDNN tunes it on an idle GPU."""
    if (network := row.network("cuda")).compile:
        _prepared[row] = network, _checked_forms(network, compiled=True)
    return {}


def time(row: Row) -> dict[str, Any]:
    """Return the time of each form. For ours, "rest" is the time that remains when the plugins launch nothing."""
    if row in _prepared:
        network, forms = _prepared.pop(row)
    else:
        network = row.network("cuda")
        forms = _checked_forms(network, network.compile)
    times = _best_times(network, forms)
    with Opaque.skipping():
        rests = _best_times(network, [form for form in forms if form.options])
    peers = {form.label: times[form] for form in forms if form.peer}
    ours = {
        options: {
            "plugins": sum(operator.rule in rules for operator in network.operators()),
            "time": min((times[form] for form in forms if form.options == options), default=min(peers.values())),
            "rest": min((rests[form] for form in forms if form.options == options), default=None),
        }
        for options, rules in network.replaced.items()
    }
    every = {form.label: taken for form, taken in times.items()}
    return {"title": network.title, "peers": peers, "ours": ours, "forms": every}


def _checked_forms(network: Network, compiled: bool) -> list[Form]:
    """Return every form. Raise if one's error against the float32 network is over twice that of the first peer."""
    forms = [Form(model, peer=name) for name, model in network.peers().items()]
    forms += [Form(network.with_plugins(options), options) for options, rules in network.replaced.items() if rules]
    if compiled:
        forms += [Form(_compiled(form.function), form.options, form.peer, is_compiled=True) for form in forms]
    with _products_in_tf32(False):
        wide = (each.float() if each.is_floating_point() else each for each in network.inputs)
        expected = copy.deepcopy(network.model).float()(*wide)
    errors = {
        form.label: float((form.function(*network.inputs) - expected).norm() / expected.norm())
        for form in forms
        if form.peer not in network.unchecked
    }
    tolerance = min(max(2 * errors[forms[0].label], _LEAST_TOLERANCE), _MOST_TOLERANCE)
    assert all(error <= tolerance for error in errors.values()), f"a form is off by more than {tolerance:.2g}: {errors}"
    return forms


def _compiled(model: nn.Module) -> Callable[..., torch.Tensor]:
    def call(*inputs: torch.Tensor) -> torch.Tensor:
        return model(*inputs)

    # torch.compile keeps its results with the code object, and its guards do not tell the forms of a network apart.
    call.__code__ = call.__code__.replace()
    return torch.compile(call, dynamic=False, fullgraph=True, options={"triton.enable_pdl": True})


def _best_times(network: Network, forms: list[Form]) -> dict[Form, float]:
    """Time the forms in turns, so that a slow spell of the GPU does not fall on just one."""
    turns = [[measure(form.function, [network.inputs]) for form in forms] for _ in range(_TURNS)]
    assert all(timing.graphed for turn in turns for timing in turn), "a form could not be captured in a CUDA graph"
    return {form: min(timings).microseconds for form, *timings in zip(forms, *turns, strict=True)}


@contextmanager
def _products_in_tf32(allowed: bool) -> Iterator[None]:
    """TensorRT runs float32 products in TF32 by default, so the networks do too. The oracle does not."""
    before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = before
