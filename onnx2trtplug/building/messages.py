"""What the parent and the TensorRT process say to each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

Bounds = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]
"""The smallest, usual and largest shape of an input; for an input that holds a shape, its values."""


class Refusal(NamedTuple):
    """One error of the parser. `node` and `op` are empty if it is about no node."""

    position: int
    """In the node's own graph, which may be a body."""
    node: str
    op: str
    reason: str


class Port(NamedTuple):
    """An input or output of the network. A dynamic size is -1."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    holds_shape: bool


@dataclass
class Parsed:
    refusals: list[Refusal]
    plugin_layers: int = 0
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)


@dataclass
class BuildRequest:
    engine: Path
    profiles: list[dict[str, Bounds]]
    targets: tuple[int, ...]
    """Empty for the backend's own choice."""
    embed: list[Path]
    workspace: int | None
    optimization_level: int | None
    tf32: bool
    timings: bytes | None
    """The contents of a timing cache, which may be empty; None for no cache."""


@dataclass
class Built:
    succeeded: bool
    timings: bytes | None
