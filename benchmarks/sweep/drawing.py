"""Draws the arguments of the sweep's rows."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..kernels import Case

FEWEST_ELEMENTS, MOST_ELEMENTS = 1 << 15, 1 << 25
_FLOATS = torch.float16, torch.float16, torch.float32, torch.float32, torch.bfloat16


class Draw:
    """The random choices of one row.

    Of every three rows of a case, the first is built for static shapes. The other two are built for dynamic ones and
    differ only in their `batch`, so they share their compiled kernels.
    """

    def __init__(self, seed: int, name: str, number: int, most_elements: int) -> None:
        self.is_dynamic, self.most_elements = number % 3 != 0, most_elements
        self._shared = random.Random(f"{seed} {name} {number // 3} {self.is_dynamic}")
        self._own = random.Random(f"{seed} {name} {number}")
        self.dtype = self.choice(*_FLOATS)

    def choice(self, *options: Any) -> Any:
        return self._shared.choice(options)

    def size(self, low: int, high: int) -> int:
        """Draw log-uniformly. Half of the sizes are then rounded as a model's are, to a multiple of a power of two."""
        size = _log_uniform(self._shared, low, max(low, high))
        step = 1 << max(size.bit_length() - self.choice(1, 2, 3), 0)
        return max(size // step * step if self.choice(True, False) else size, low)

    def sizes(self, *ranges: tuple[int, int], cost: float = 1) -> tuple[int, ...]:
        """Draw a size from each range, until their product times `cost` is within the limit on elements."""
        for _ in range(1000):
            sizes = tuple(self.size(*each) for each in ranges)
            if math.prod(sizes) * cost <= self.most_elements:
                return sizes
        return tuple(low for low, _ in ranges)

    def batch(self, elements: float, most: int = 2**30) -> int:
        """Return how many items of this many `elements` make a drawn total. The larger of two draws counts."""
        high = min(self.most_elements, int(most * elements))
        total = max(_log_uniform(self._own, min(FEWEST_ELEMENTS, high // 64 + 1), high) for _ in range(2))
        return max(int(total / elements), 1)

    def shape(self, *ranges: tuple[int, int], cost: float = 1, most: int = 2**30) -> tuple[int, ...]:
        """Draw `sizes`, and put a `batch` before them. `cost` is the work for each element, if that is more than 1."""
        sizes = self.sizes(*ranges, cost=cost)
        return self.batch(math.prod(sizes) * cost, most), *sizes


def _log_uniform(generator: random.Random, low: int, high: int) -> int:
    return min(int(math.exp(generator.uniform(math.log(low), math.log(high + 1)))), high)


@dataclass(frozen=True)
class Range:
    """How to draw the arguments of a case."""

    draw: Callable[[Draw], dict[str, Any]]
    make: Callable[..., Case]
    is_default: bool
    """Whether a rule that is on by default makes the plugin. Such a case gets twice as many rows."""
