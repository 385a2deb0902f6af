"""Runs plugin nodes by their kernels: under Triton's interpreter, or on the GPU through the plugin host."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import host
from ..definitions import Definitions
from ..errors import CheckError, InputError, Unsupported
from ..graph import Model, Node
from ..graph.schemas import operator_names
from ..kernel_checks.stage import check_kernels
from ..lowering import choose_layouts, lower_plugin
from ..plugin_api.registry import Registry, plugin_code
from ..profiles.requests import apply_shape_options
from ..report import KernelCheck
from ..rewriting.finding import Match


def check_unproven_kernels(
    original: Path, converted: Model, definitions: Definitions, enabled: bool, stand_ins: Collection[str]
) -> list[KernelCheck]:
    """Run the check of kernels that `convert` runs, at the sizes that the options ask of the original model.

    It also covers the built-in plugins in `stand_ins`, for which the original model gives nothing to compare with.
    """
    options = definitions.options
    choose_layouts(converted)  # here and in the comparison that follows, the kernels are then those of an engine
    if not options.plugin and not options.edit and not stand_ins:
        return []
    requests = apply_shape_options(definitions.load_model(original), options)
    return check_kernels(converted, requests, enabled=enabled, also=stand_ins)


def stand_in_plugins(match: Match) -> list[str]:
    """Return the plugins that `match` puts in the place of a custom operator, which ONNX Runtime cannot run."""
    is_custom = [
        node.domain != "com.microsoft" and not node.plugin and (node.domain or node.op not in operator_names())
        for node in match.nodes
    ]
    return [node.op for node in match.draft.nodes if node.plugin] if any(is_custom) else []


def run_interpreted(node: Node, arrays: list[np.ndarray | None]) -> Sequence[np.ndarray]:
    from ..lowering.interpreter import Interpreter, OutOfBounds

    if node.plugin is None:
        raise Unsupported(f"{node.op} comes from a compiled library, and has no source to interpret")
    with plugin_code(node.plugin):
        try:
            return Interpreter(node.plugin, node.input_specs())(*arrays)
        except OutOfBounds as error:
            shapes = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays if array is not None)
            raise CheckError(
                f"For the input {shapes}, a kernel of {node.label} makes {error}. Check its masks, strides and grid."
            ) from error


class Kernels:
    """Runs nodes on the GPU: Python plugins through the runtime library, others through the user's own library."""

    def __init__(self, registry: Registry, architecture: int) -> None:
        self._registry = registry
        self._architecture = architecture
        self._runners: dict[Node, Any] = {}

    def __call__(self, node: Node, arrays: list[np.ndarray | None]) -> Sequence[np.ndarray]:
        if node not in self._runners:
            self._runners[node] = self._runner(node)
        results: Sequence[np.ndarray] = self._runners[node](*arrays)
        return results

    def _runner(self, node: Node) -> Any:
        if node.plugin is not None:
            return host.LoweredRunner(lower_plugin(node.plugin, node.input_specs(), [self._architecture]))
        found = self._registry.creator_of(node.op, node.attributes)
        if found is None or found.interface != "IPluginV3":
            raise Unsupported(f"{node.op} is not an IPluginV3 of a library that --plugin names")
        try:
            creator = host.find_creator(found.library, found.name, found.version, found.namespace)
        except InputError as error:
            raise Unsupported(str(error).removesuffix(".")) from error
        return host.Runner(host.Layer(creator, node.attributes))
