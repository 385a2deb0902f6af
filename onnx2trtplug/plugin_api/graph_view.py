"""The part of the graph that a rule helper may read, and the one way to look through copies of a tensor.

The graph's own classes fit these protocols. Plugin files name the protocols, so loading them does not import ONNX.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from ..tensors.sizes import Shape
from ..tensors.spec import Spec


class Tensor(Protocol):
    """A value in the graph. Two tensors are equal only if they are the same object."""

    name: str
    dtype: np.dtype | None
    shape: Shape | None
    constant: bool
    from_shapes: bool
    is_output: bool
    elements: np.ndarray | None

    @property
    def value(self) -> np.ndarray: ...
    @property
    def spec(self) -> Spec: ...
    @property
    def producer(self) -> Node | None: ...
    @property
    def readers(self) -> Collection[Node]: ...
    @property
    def graph(self) -> Graph: ...


class Node(Protocol):
    """An operator in the graph. An input or output that is left out is None."""

    name: str
    op: str
    domain: str
    level: int

    @property
    def inputs(self) -> Sequence[Tensor | None]: ...
    @property
    def outputs(self) -> Sequence[Tensor | None]: ...
    @property
    def output(self) -> Tensor: ...
    @property
    def attributes(self) -> Mapping[str, Any]: ...
    @property
    def bodies(self) -> Mapping[str, Graph]: ...
    @property
    def label(self) -> str: ...


class Graph(Protocol):
    """The model's main graph, or the body of an If, Loop or Scan."""

    @property
    def inputs(self) -> Sequence[Tensor]: ...
    @property
    def outputs(self) -> Sequence[Tensor]: ...
    @property
    def owner(self) -> Node | None: ...


AnyTensor = TypeVar("AnyTensor", bound=Tensor)

COPYING = ("Identity", "Cast")


def is_original(node: Any) -> bool:
    """Return whether `node` is a standard operator that came with the model, and was not put there by a rule."""
    return not node.domain and node.origin is None


def is_copy(node: Node) -> bool:
    """Return whether `node` is an Identity, or a Cast to the type that its input already has."""
    if node.op not in COPYING or not is_original(node) or node.inputs[0] is None:
        return False
    return node.op == "Identity" or (node.output.dtype is not None and node.output.dtype == node.inputs[0].dtype)


def copies_of(tensor: AnyTensor, copies: Callable[[Any], bool] = is_copy) -> list[AnyTensor]:
    """Return `tensor`, then the tensor that it is a copy of, and so on back to the original.

    `copies` says which nodes count as passing on their first input.
    """
    chain: list[Any] = [tensor]
    while (node := chain[-1].producer) is not None and copies(node):
        chain.append(node.inputs[0])
    return chain
