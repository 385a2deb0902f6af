"""The stage that replaces every plugin node with a node of the native library's creator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InputError, Unsupported
from ..graph.data_sizes import count_host_waits, has_data_dependent_size
from ..graph.model import PLUGIN_DOMAIN, Model, Node, prune
from ..tensors.dtypes import uint8
from .data_file import DEFAULT_NAME, DataFile
from .kernel_cache import Progress
from .plan import CREATOR, fields
from .planning import LoweredPlugin, Request, lower_plugins
from .targets import KNOWN
from .transposes import Transposes, moved_like


@dataclass(frozen=True)
class Lowering:
    nodes: int
    """How many plugin nodes were lowered."""
    files: list[DataFile]
    """To be written beside the engine, each under its `name`."""
    host_waits: int
    """How often, at most, a run of the engine waits for the GPU to report a size."""
    runs_on: list[int]
    """The GPU architectures, of those that are known, on which every kernel can run."""
    with_workspace: set[Node]
    """The new nodes whose layers need scratch memory."""


def lower(
    model: Model,
    targets: Sequence[int],
    progress: Progress | None = None,
    data_name: str = DEFAULT_NAME,
    as_formats: bool = False,
) -> Lowering:
    """Compile the plugin nodes for `targets` (as 80, 90) and for any newer GPU. `data_name` names the data file.

    With `as_formats`, a layer asks TensorRT for its channels-last tensors in the formats HWC8 and HWC. Otherwise it
    gets them through Transpose nodes. TensorRT-RTX removes those beside a convolution, but makes copies for HWC8.
    """
    nodes = [node for node in model.nodes() if node.plugin is not None]
    data, waits = DataFile(data_name), count_host_waits(model)
    requests = (_request(node, as_formats) for node in nodes)
    plugins = lower_plugins(requests, targets, data, portable=True, progress=progress)
    transposes = Transposes()
    layers = {_replace(node, each, transposes): each for node, each in zip(nodes, plugins, strict=True)}
    prune(nodes)
    if waits:
        transposes.keep_beside_producers()
    runs_on = [gpu for gpu in KNOWN if all(gpu in lowered.runs_on for lowered in plugins)]
    with_workspace = {layer for layer, lowered in layers.items() if lowered.has_workspace}
    return Lowering(len(nodes), [data] if data.size else [], waits, runs_on, with_workspace)


def _request(node: Node, as_formats: bool) -> Request:
    assert node.plugin is not None and node.graph is not None
    if unsigned := [t.name for t in (*node.inputs, *node.outputs) if t and t.dtype == uint8 and not t.constant]:
        raise InputError(f'Cannot compile {node.label}: TensorRT gives plugins no uint8. Cast "{unsigned[0]}".')
    if (owner := node.graph.owner) is not None and has_data_dependent_size(node):
        unrolling = " A Loop over a batch is unrolled if --dim gives the batch one size." if owner.op == "Loop" else ""
        raise InputError(
            f"Cannot compile {node.label}: its size depends on data, and TensorRT cannot build that inside "
            f"{owner.label}. Move it out of the {owner.op} in the model's source, or give it a result of fixed size."
            f"{unrolling}"
        )
    try:
        return Request(node.plugin, node.input_specs(), node.label, node.graph.owner is not None, as_formats)
    except Unsupported as error:
        raise InputError(f"Cannot compile {node.label}: {error}. Declare it in the model's value_info.") from error


def _replace(node: Node, lowered: LoweredPlugin, transposes: Transposes) -> Node:
    graph, name = node.graph, node.name or node.op
    assert graph is not None
    kept = {index: tensor for index in lowered.inputs if (tensor := node.inputs[index])}
    kept |= {index: carrier.add_to(graph, kept[index]) for index, carrier in lowered.carriers.items()}
    kept |= {index: transposes.to_memory(graph, kept[index]) for index in lowered.transposed.inputs}
    inputs = list(kept.values())
    inputs += [graph.constant(f"{name}/constant", values) for values in lowered.constants]
    # The layer has all the plugin's outputs, whether or not the node named them.
    named = [*node.outputs, *[None] * len(lowered.outputs)]
    outputs = [
        tensor or graph.tensor(f"{name}/unused", spec.dtype)
        for spec, tensor in zip(lowered.outputs, named, strict=False)
    ]
    moved = {at: moved_like(graph, outputs[at]) for at in lowered.transposed.outputs}
    made = [moved.get(at, tensor) for at, tensor in enumerate(outputs)]
    replacement = Node(CREATOR, inputs, made, fields(lowered.plan), domain=PLUGIN_DOMAIN, name=node.name)
    graph.add(replacement).origin = node.origin
    for at, tensor in moved.items():
        transposes.from_memory(graph, tensor, outputs[at])
    return replacement
