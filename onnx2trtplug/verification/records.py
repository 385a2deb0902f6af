"""What `verify` found."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..report import KernelCheck


@dataclass(frozen=True)
class Difference:
    tensor: str
    detail: str
    rule: str | None = None
    """The rule whose replacement differs, or None for an output of the whole model."""
    node: str | None = None
    """The node at which the difference arises, where that is known."""


@dataclass
class Level:
    """One way of running the plugins: "reference", "interpreter", "kernels" (on the GPU) or "engine".

    The level "source" compares a model that was edited with the one that it came from.
    """

    name: str
    skipped: str | None = None
    """Why this level did not run."""
    replacements: int = 0
    outputs: int = 0
    largest_error: float = 0.0
    differences: list[Difference] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    milliseconds: dict[str, float] = field(default_factory=dict)
    """For the engine: the median time of one inference, "with rules" and "without rules"."""


@dataclass
class Verification:
    matches: dict[str, int]
    inputs: dict[str, list[int]]
    levels: list[Level]
    kernels: list[KernelCheck] = field(default_factory=list)
    """The check of the kernels of plugins that are not built in, or that replace a custom operator.

    If one is wrong, no level is run.
    """

    @property
    def first_difference(self) -> Difference | None:
        if wrong := next((check for check in self.kernels if check.failure), None):
            return Difference("", str(wrong.failure), node=wrong.node)
        return next((level.differences[0] for level in self.levels if level.differences), None)
