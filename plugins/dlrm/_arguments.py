"""Turns the rows of a DLRM's stack into the kernels' `sources` argument, which `_reading.py` describes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from onnx2trtplug.sdk import Buffer, Launcher, Spec

from ._sources import Row, View

MOST_IDS = 2**30
"""The longest list of ids. The kernels count a bag's members in 32 bits."""


class StoredTable(NamedTuple):
    """A table on the device: its buffer, its first row there, and its number of rows."""

    buffer: Spec
    first: int
    rows: Any


@dataclass(frozen=True)
class Stack:
    """The rows of a sample, and the memory that they are read from."""

    rows: Sequence[Row]
    width: int
    like: Buffer
    """A buffer with the type of the given vectors. It stands in for them in rows that have none."""
    tables: Mapping[int, StoredTable]
    placement: tuple[Buffer, Buffer] | None = None

    @property
    def is_pooled(self) -> bool:
        return any(row.pool for row in self.rows)

    @property
    def itemsize(self) -> int:
        """The size of the widest type that is read."""
        return max(each.dtype.itemsize for each in (self.like, *(table.buffer for table in self.tables.values())))

    @property
    def vector(self) -> int:
        """The elements that one load can take, given the alignment of the rows."""
        return min(self.width & -self.width, 16 // self.itemsize)

    def require_countable(self, run: Launcher) -> None:
        for items in dict.fromkeys(row.ids.items for row in self.rows if row.ids):
            run.require(items <= MOST_IDS, f"a list of ids for bags can have at most {MOST_IDS:,} of them")

    def sources(self, first: int, count: int) -> tuple[Any, ...]:
        """Return the argument for `count` rows from `first` on."""
        rows = self.rows[first : first + count]
        if self.is_pooled and not any(row.ids for row in rows):  # the kernels then expect a bag, if only an empty one
            bag, ids = next((row, row.ids) for row in self.rows if row.ids)
            rows = [row._replace(table=bag.table, ids=ids._replace(items=0)) for row in rows]
        used = [None if row.table is None else self.tables[row.table] for row in rows]
        lookups = _view_runs((row.ids for row in rows), first)
        return (
            _view_runs((row.given for row in rows), first) or _view_runs([View(self.like, 0, 0, 0, 0)], first),
            lookups and tuple(_runs((table and table[at] for table in used), first) for at in range(3)),
            self.placement,
            lookups,
            _view_runs((row.offsets for row in rows), first),
            _view_runs((row.weights for row in rows), first),
            _runs((int(row.pool == "mean") for row in rows), first),
        )


def _runs(values: Iterable[Any], first: int) -> tuple[tuple[int, Any], ...]:
    """Run-length encode `values`, as pairs of a first row and a value. A None continues the run before it."""
    runs: list[tuple[int, Any]] = []
    for row, value in enumerate(values, first):
        if value is not None and (not runs or runs[-1][1] != value):
            runs.append((row, value))
    return tuple(runs)


def _view_runs(views: Iterable[View | None], first: int) -> tuple[Any, ...] | None:
    """Encode a view for each row. Evenly spaced starts, as for the columns of one tensor of ids, make a single run."""
    listed = list(views)
    gaps = Counter(after.start - before.start for before, after in pairwise(listed) if before and after)
    growth = max(gaps, key=gaps.__getitem__, default=0)
    filled = [
        view._replace(start=view.start - row * growth) if view else (None, None, None, None, 0)
        for row, view in enumerate(listed, first)
    ]
    runs = tuple(_runs(column, first) for column in zip(*filled, strict=True))
    return (*runs, growth) if runs[0] else None
