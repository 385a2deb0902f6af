"""The graph that every stage works on: an index over ONNX's protobuf whose weights stay on disk."""

from .infer import infer
from .load import from_proto, from_text, load
from .model import PLUGIN_DOMAIN, Graph, Model, Node, Origin, Tensor
from .save import save, to_proto

__all__ = [
    "PLUGIN_DOMAIN",
    "Graph",
    "Model",
    "Node",
    "Origin",
    "Tensor",
    "from_proto",
    "from_text",
    "infer",
    "load",
    "save",
    "to_proto",
]
