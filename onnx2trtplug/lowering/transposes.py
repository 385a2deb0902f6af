"""The Transpose nodes around a layer that takes its channels-last tensors with the shape [N, H, W, C]."""

from __future__ import annotations

from ..graph.model import Graph, Node, Tensor
from ..tensors.layouts import FROM_MEMORY, TO_MEMORY, memory_order


def moved_like(graph: Graph, tensor: Tensor) -> Tensor:
    """Return a new tensor, with no producer yet, for `tensor` as [N, H, W, C]."""
    return graph.tensor(f"{tensor.name}/channels_last", tensor.dtype, tensor.shape and memory_order(tensor.shape))


class Transposes:
    def __init__(self) -> None:
        self._moved: dict[tuple[Graph, Tensor], Tensor] = {}

    def to_memory(self, graph: Graph, tensor: Tensor) -> Tensor:
        """Return `tensor` as [N, H, W, C]. The layers of one graph share the node that makes this."""
        if (graph, tensor) not in self._moved:
            self._moved[graph, tensor] = moved = moved_like(graph, tensor)
            graph.add(Node("Transpose", [tensor], [moved], {"perm": list(TO_MEMORY)}))
        return self._moved[graph, tensor]

    @staticmethod
    def from_memory(graph: Graph, moved: Tensor, tensor: Tensor) -> None:
        """Add a node that makes `tensor` of `moved`, which is [N, H, W, C]."""
        graph.add(Node("Transpose", [moved], [tensor], {"perm": list(FROM_MEMORY)}))

    def keep_beside_producers(self) -> None:
        """Make the other readers of each transposed tensor depend on its Transpose, through one that undoes it.

        TensorRT-RTX cuts an engine into parts where the host waits for a size, and passes row-major tensors between
        them. It puts a node in the part that first needs it, so a detector's maps would be transposed there and back.
        """
        for (graph, tensor), moved in self._moved.items():
            others = [node for node in tensor.readers if node.graph is graph and node is not moved.producer]
            if not (others := [node for node in others if not node.bodies]):
                continue
            restored = graph.tensor(f"{tensor.name}/restored", tensor.dtype, tensor.shape)
            self.from_memory(graph, moved, restored)
            for node in others:
                node.replace_input(tensor, restored)
