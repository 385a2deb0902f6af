"""The rows of a sweep, and their order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..kernels import Case, Data
from ..kernels.case import in_channels_last
from ..kernels.rows import Row
from .drawing import MOST_ELEMENTS, Draw
from .ranges import RANGES


@dataclass(frozen=True)
class DrawnRow(Row):
    """A row whose `size` is its number among those of its case."""

    most_elements: int = MOST_ELEMENTS

    @property
    def key(self) -> str:
        return f"{self.name}:{self.size}"

    @property
    def arguments(self) -> dict[str, Any]:
        """The case's arguments, the type of its `floats`, and the positions of any `channels_last` inputs."""
        draw = Draw(self.seed, self.name, int(self.size), self.most_elements)
        return RANGES[self.name].draw(draw) | {"floats": draw.dtype}

    def case(self, device: str) -> Case:
        arguments = self.arguments
        data, moved = Data(device, self.seed, arguments.pop("floats")), arguments.pop("channels_last", ())
        case = RANGES[self.name].make(data, **arguments)
        return in_channels_last(case, moved) if moved else case


def numbered(template: DrawnRow, name: str, number: int) -> DrawnRow:
    is_dynamic = Draw(template.seed, name, number, template.most_elements).is_dynamic
    return replace(template, name=name, size=str(number), shapes=("dynamic" if is_dynamic else "static",))


def in_turns(template: DrawnRow, names: Sequence[str]) -> Iterator[DrawnRow]:
    """Yield rows without end. The cases take turns, so a sweep that is cut short still covers them all."""
    ranges = {name: each for name, each in RANGES.items() if name.startswith(tuple(names) or "")}
    counters = {name: itertools.count() for name in ranges}
    for name in itertools.cycle([name for name in ranges if ranges[name].is_default] + [*ranges]):
        yield numbered(template, name, next(counters[name]))
