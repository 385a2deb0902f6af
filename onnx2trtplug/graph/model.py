"""Tensors, nodes and graphs. Every edit costs time in proportion to what it touches, never to the whole graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from ..errors import Unsupported
from ..tensors.sizes import Shape
from ..tensors.spec import Spec
from . import weights

if TYPE_CHECKING:
    from ..plugin_api.plugin import Plugin

PLUGIN_DOMAIN = "trt.plugins"
LEVEL_STEP = 1024
"""The gap between the levels of loaded nodes, which leaves room to insert nodes without moving the rest."""

by_level = attrgetter("level")


class Tensor:
    """A value in the graph. Its `dtype` and `shape` are None until they are known; `infer` fills them in."""

    __slots__ = (
        "constant",
        "data",
        "declared",
        "dtype",
        "elements",
        "from_shapes",
        "graph",
        "is_output",
        "name",
        "other_type",
        "producer",
        "readers",
        "shape",
    )

    def __init__(self, graph: Graph, name: str, dtype: np.dtype | None = None, shape: Shape | None = None) -> None:
        self.graph = graph
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.producer: Node | None = None
        # An ordered set, which includes the nodes of bodies that capture this tensor.
        self.readers: dict[Node, None] = {}
        # An output of its graph, or of a body inside it.
        self.is_output = False
        # The value is the same in every run: stored in the model, or following from such values and static shapes.
        self.constant = False
        # The value follows from constants and shapes alone, dynamic shapes included.
        self.from_shapes = False
        # The contents of an initializer or a Constant node, or a constant's value once it has been computed.
        self.data: onnx.TensorProto | np.ndarray | None = None
        # For a few integers that follow from dynamic shapes: an array of ints, Sizes and None for the unknown.
        self.elements: np.ndarray | None = None
        self.declared: onnx.ValueInfoProto | None = None
        # The serialised type of a sequence, map or optional.
        self.other_type: bytes | None = None

    @property
    def value(self) -> np.ndarray:
        """The contents of a constant, which must not be written to. Large weights are mapped from disk."""
        if not self.constant:
            overridable = self.data is not None and self.producer is None
            why = "is a graph input, so its initializer can be overridden" if overridable else "is not a constant"
            raise Unsupported(f"{self.name} {why}")
        if self.data is None:
            self.graph.model.compute(self)
        if isinstance(self.data, onnx.TensorProto):
            array = weights.read(self.data)
            if not weights.is_on_disk(self.data):
                self.data = array
            return array
        assert self.data is not None
        return self.data

    @property
    def spec(self) -> Spec:
        if self.dtype is None or self.shape is None:
            raise Unsupported(f"the {'type' if self.dtype is None else 'rank'} of {self.name} is not known")
        elements = None if self.elements is None else self.elements.flat
        return Spec(self.dtype, self.shape, (lambda: self.value) if self.constant else None, elements)

    @property
    def type_text(self) -> str:
        return f"{self.dtype or '?'}{'' if self.shape is None else list(self.shape)}"

    def __repr__(self) -> str:
        return f"{self.name}: {self.type_text}"


@dataclass(frozen=True)
class Origin:
    """The match that a node was made for."""

    rule: str
    tensors: Mapping[str, str]
    """For each name in the rule, the name that its tensor had in the original model."""


class Node:
    """An operator. Change its inputs with `set_input`; for any other change, add a new node and remove this one."""

    __slots__ = (
        "_attributes",
        "bodies",
        "domain",
        "graph",
        "inputs",
        "level",
        "name",
        "op",
        "origin",
        "outputs",
        "plugin",
        "proto",
    )

    def __init__(
        self,
        op: str,
        inputs: Iterable[Tensor | None],
        outputs: Iterable[Tensor | None],
        attributes: dict[str, Any] | None = None,
        *,
        domain: str = "",
        name: str = "",
        proto: onnx.NodeProto | None = None,
    ) -> None:
        self.op = op
        self.domain = domain
        self.name = name
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.proto = proto
        self._attributes = attributes
        self.bodies: dict[str, Graph] = {}
        self.plugin: Plugin | None = None
        self.origin: Origin | None = None
        self.graph: Graph | None = None
        # Higher than the level of every node that this one depends on, so sorting by it gives a valid order.
        self.level = 0

    @staticmethod
    def for_plugin(plugin: Plugin, inputs: Iterable[Tensor | None], outputs: Iterable[Tensor], name: str) -> Node:
        fields = {key: value for key, value in plugin.__dict__.items() if value is not None}
        attributes = {**fields, "plugin_version": plugin.version}
        node = Node(plugin.name, inputs, outputs, attributes, domain=PLUGIN_DOMAIN, name=name)
        node.plugin = plugin
        return node

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes that the node states. Graphs are in `bodies`; defaults are in `schemas.setting`."""
        if self._attributes is None:
            stored = self.proto.attribute[:] if self.proto is not None else ()
            self._attributes = {item.name: decode_attribute(item) for item in stored if item.name not in self.bodies}
        return self._attributes

    @property
    def output(self) -> Tensor:
        return next(tensor for tensor in self.outputs if tensor is not None)

    @property
    def label(self) -> str:
        """How messages refer to this node."""
        if self.name:
            return f'{self.op} "{self.name}"'
        return f'the {self.op} that makes "{self.output.name}"' if any(self.outputs) else self.op

    def input_specs(self) -> list[Spec | None]:
        return [tensor.spec if tensor else None for tensor in self.inputs]

    def needs(self) -> list[Tensor]:
        """Return the node's inputs, and the outer tensors that its bodies read."""
        needed = [*filter(None, self.inputs)]
        for body in self.bodies.values():
            used = [*body.outputs, *(tensor for node in body.nodes for tensor in node.needs())]
            needed += [tensor for tensor in used if tensor.graph is not body]
        return needed

    def set_input(self, index: int, tensor: Tensor) -> None:
        previous, self.inputs[index] = self.inputs[index], tensor
        if previous is not None and previous not in self.inputs:
            del previous.readers[self]
        tensor.readers[self] = None
        if tensor.producer is not None:
            _keep_before_readers(tensor.producer, [(tensor, self)])

    def replace_input(self, old: Tensor, new: Tensor) -> None:
        for index in [index for index, tensor in enumerate(self.inputs) if tensor is old]:
            self.set_input(index, new)

    def within(self, graph: Graph) -> Node:
        """Return this node if it is in `graph`, and otherwise the node of `graph` whose body holds it."""
        node: Node | None = self
        while node is not None and node.graph is not graph:
            node = node.graph.owner if node.graph else None
        assert node is not None
        return node

    def __repr__(self) -> str:
        return self.label


class Graph:
    def __init__(self, model: Model, proto: onnx.GraphProto, owner: Node | None = None) -> None:
        self.model = model
        self.proto = proto
        self.owner = owner
        self.depth: int = owner.graph.depth + 1 if owner and owner.graph else 0
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        # Both are ordered sets. `sorted_nodes` gives the nodes in an order that they can run in.
        self.initializers: dict[Tensor, None] = {}
        self.nodes: dict[Node, None] = {}

    def sorted_nodes(self) -> list[Node]:
        return sorted(self.nodes, key=by_level)

    def walk(self) -> Iterator[Graph]:
        """Yield this graph and the bodies inside it, outer ones first."""
        yield self
        for node in [node for node in self.nodes if node.bodies]:
            for body in node.bodies.values():
                yield from body.walk()

    def tensor(self, name: str, dtype: np.dtype | None = None, shape: Shape | None = None) -> Tensor:
        """Return a tensor for a new node to produce. Its name is `name`, with a number added if that is taken."""
        return Tensor(self, self.model.unique_name(name), dtype, shape)

    def constant(self, name: str, value: np.ndarray) -> Tensor:
        tensor = self.tensor(name)
        self.make_constant(tensor, value)
        return tensor

    def make_constant(self, tensor: Tensor, value: np.ndarray) -> None:
        """Turn `tensor` into an initializer that holds `value`. Its producer, if any, is the caller's to prune."""
        tensor.dtype, tensor.shape, tensor.data = value.dtype, value.shape, value
        tensor.constant = tensor.from_shapes = True
        _disown(tensor)
        self.initializers[tensor] = None

    def add(self, node: Node) -> Node:
        """Add `node`, which takes over its outputs from whatever produced them before. It must not close a cycle."""
        node.graph = self
        self.nodes[node] = None
        node.level = 1 + max((t.producer.level for t in node.needs() if t.producer and t.graph is self), default=0)
        for tensor in filter(None, node.outputs):
            if tensor.producer is not None:
                node.level = max(node.level, tensor.producer.level)
            _disown(tensor)
            tensor.producer = node
        for tensor in filter(None, node.inputs):
            tensor.readers[node] = None
            if tensor.producer is not None and tensor.graph is not self:
                _keep_before_readers(tensor.producer, [(tensor, node)])
        if node.domain:
            self.model.opsets.setdefault(node.domain, 1)
        _keep_before_readers(node, _readings(node))
        return node

    def remove(self, node: Node) -> None:
        del self.nodes[node]
        for tensor in filter(None, node.inputs):
            tensor.readers.pop(node, None)
        for tensor in filter(None, node.outputs):
            if tensor.producer is node:
                tensor.producer = None
        for body in node.bodies.values():
            for inner in list(body.nodes):
                body.remove(inner)
        node.graph = None


class Model:
    """A loaded model. `proto` holds its metadata and functions, and `files` are its file and its external data."""

    graph: Graph

    def __init__(self, proto: onnx.ModelProto, files: Sequence[Path], compute: Callable[[Tensor], None]) -> None:
        self.proto = proto
        self.files = list(files)
        # Works out the value of a constant that nodes make, the first time that it is asked for.
        self.compute = compute
        self.opsets = {normal_domain(entry.domain): entry.version for entry in proto.opset_import}
        self.names: dict[str, int] = {}

    @property
    def opset(self) -> int:
        return self.opsets[""]

    def nodes(self) -> list[Node]:
        """Return all nodes, including those in bodies."""
        return [node for graph in self.graph.walk() for node in graph.sorted_nodes()]

    def node_count(self) -> int:
        return sum(len(graph.nodes) for graph in self.graph.walk())

    def unique_name(self, name: str) -> str:
        unique = name
        while unique in self.names:
            self.names[name] += 1
            unique = f"{name}_{self.names[name]}"
        self.names[unique] = 0
        return unique


def prune(nodes: Iterable[Node]) -> None:
    """Remove those of `nodes` whose results nothing reads, and whatever only they needed."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node.graph is None or any(map(_is_read, node.outputs)):
            continue
        needed = node.needs()
        node.graph.remove(node)
        for tensor in needed:
            if tensor.producer is not None:
                pending.append(tensor.producer)
            else:
                discard(tensor)


def _is_read(tensor: Tensor | None) -> bool:
    return tensor is not None and (bool(tensor.readers) or tensor.is_output)


def discard(tensor: Tensor) -> None:
    """If nothing reads `tensor` any more, remove it and whatever only it needed."""
    if tensor.producer is not None:
        prune([tensor.producer])
    elif tensor.constant and not _is_read(tensor):
        tensor.graph.initializers.pop(tensor, None)


def normal_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def decode_attribute(attribute: onnx.AttributeProto) -> Any:
    def decode(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return weights.read(value)
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value

    value = onnx.helper.get_attribute_value(attribute)
    return [decode(item) for item in value] if isinstance(value, list) else decode(value)


def _disown(tensor: Tensor) -> None:
    if tensor.producer is not None:
        tensor.producer.outputs = [None if output is tensor else output for output in tensor.producer.outputs]
        tensor.producer = None


def _readings(node: Node) -> list[tuple[Tensor, Node]]:
    return [(tensor, reader) for tensor in node.outputs if tensor is not None for reader in tensor.readers]


def _keep_before_readers(node: Node, readings: list[tuple[Tensor, Node]]) -> None:
    """Raise the levels of the readers of `node`, and of theirs, as far as needed."""
    pending = [(node, readings)]
    while pending:
        node, readings = pending.pop()
        for tensor, reader in readings:
            reader = reader.within(tensor.graph)
            if reader.level <= node.level:
                reader.level = node.level + 1
                pending.append((reader, _readings(reader)))
