"""The same search for `polygraphy plugin match`, which is faster than its usual GraphPattern."""

from typing import Any

from benchmarks.converter.peers.with_graphsurgeon import layernorms


def get_matching_subgraphs(graph: Any) -> list[dict[str, Any]]:
    return [
        {"inputs": [tensor.name for tensor in inputs], "outputs": [output.name], "attributes": {"epsilon": epsilon}}
        for inputs, output, epsilon in layernorms(graph)
    ]


def get_plugin_metadata() -> dict[str, str]:
    return {"name": "layernorm", "op": "LayerNorm"}
