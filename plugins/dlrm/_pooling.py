"""Chooses and launches the kernels that pool bags of table rows into a buffer of vectors.

The launch depends on the average size of a bag, since the sizes themselves are data. Long bags are split into parts
for several programs. Among short bags there may be *outliers*, which are far longer: a few more programs look for them.
"""

from dataclasses import dataclass, replace

from onnx2trtplug.sdk import Buffer, Dim, Launcher, cdiv, float32, maximum, minimum

from ..common.shapes import tile_length
from ._arguments import Stack
from ._pooling_kernels import GROUP, MOST_PARTS, add_parts, pool
from ._tiles import round_registers

MOST_ROWS = 64
"""The most rows of a stack that one launch pools, which limits the kernel's arguments."""
PROGRAMS = 1056
"""Long bags are split into parts until there are about this many programs."""


@dataclass(frozen=True)
class Rows:
    """The rows that a launch pools, out of `count` vectors of `width` elements for each sample."""

    first: int
    taken: int
    count: int
    width: int


@dataclass(frozen=True)
class Tile:
    """A program pools some columns of one row's bags in a few samples."""

    samples: int
    shares: int
    """The groups of threads among which a bag's members are shared out."""
    together: int
    """The members that each group loads at once."""
    columns: int
    splits: bool = False
    """Whether several programs, of four warps each, may share a bag. Other programs have one warp."""
    has_outliers: bool = True


def launch_pooling(
    run: Launcher,
    vectors: Buffer,
    stack: Stack,
    samples: Dim,
    scales: Buffer | None = None,
    when: Dim = 1,
    are_few: bool = False,
) -> None:
    """Store the stack of each sample in `vectors`, each row times its entry in `scales`.

    `are_few` says that `when` rules out many short bags, so that the kernels for those need not be compiled.
    """
    for first in range(0, len(stack.rows), MOST_ROWS):
        taken = stack.rows[first : first + MOST_ROWS]
        rows, sources = Rows(first, len(taken), len(stack.rows), stack.width), stack.sources(first, MOST_ROWS)
        bags, members = samples * len(taken), sum(row.members for row in taken)
        average = cdiv(members, maximum(bags, 1))
        for tile, fits in _tiles(stack, bags, average, are_few):
            programs, slices = cdiv(samples, tile.samples) * len(taken), cdiv(stack.width, tile.columns)
            parts, sums, longest, outlier_tile = _parts(tile, bags * slices, average), None, None, None
            if tile.splits and parts != 1 and (when & fits) != 0:
                sums = run.workspace(float32, PROGRAMS // slices, stack.width)
            if tile.has_outliers and any(row.offsets for row in taken):
                longest, outlier_tile = run.variable(maximum(16 * average, 128)), _outlier_tile(stack)
                programs += cdiv(samples, GROUP) * cdiv(stack.width, outlier_tile.columns) * len(taken)
            run(
                pool,
                (programs, slices, parts),
                *(vectors, sums, sources, scales, samples, longest, rows, tile, outlier_tile),
                when=when & fits,
                num_warps=4 if tile.splits else 1,
                num_stages=1,
                max_registers=_register_limit(tile, stack),
            )
            if sums is not None:
                columns = tile_length(stack.width, 32)
                arguments = vectors, sums, run.variable(parts), rows, columns
                run(add_parts, (bags, cdiv(stack.width, columns)), *arguments, when=when & fits & (parts > 1))


def _tiles(stack: Stack, bags: Dim, average: Dim, are_few: bool) -> list[tuple[Tile, Dim]]:
    """Return each tile with the condition under which it is used.

    Many short bags fill the GPU by themselves, and a program takes several of them, as it would otherwise take less
    time than it takes to start. When bags are few or long, several groups of threads share each one.
    """
    columns = tile_length(stack.width, 128)
    threads = max(columns // stack.vector, 1)
    # Single elements take a register each, so fewer of them fit.
    several = max(64 // max(columns, 4), 1) if stack.vector == 1 else max(128 // max(columns, 8), 2)
    tiny = Tile(min(4 * several, 512 // columns), 1, 2, columns)
    long = Tile(1, max(128 // threads, 4), 8, columns, splits=True, has_outliers=False)
    if not stack.is_pooled:
        return [(replace(tiny, together=1), 1)]
    are_long = average >= max(long.shares * long.together, 64)
    are_many = 0 if are_few else (bags > 4096) & (average < 32)
    are_small = 0 if are_few else (bags <= 1024) & (average <= 8) & (bags * average <= 2048)
    return [
        (Tile(1, 8, 1, columns, has_outliers=False), are_small),
        (tiny, are_many & (average <= 4)),
        (Tile(several, 1, 8, columns), are_many & (average > 4)),
        (Tile(1, max(32 // threads, 2), 8, columns), 1 - are_long - are_many - are_small),
        (long, are_long),
    ]


def _parts(tile: Tile, programs: Dim, average: Dim) -> Dim:
    """Return into how many parts each bag is split. A few turns take less time than the launch that adds up parts."""
    if not tile.splits:
        return 1
    turns = cdiv(average, tile.shares * tile.together)
    return maximum(minimum(minimum(turns * (turns > 4), PROGRAMS // maximum(programs, 1)), MOST_PARTS), 1)


def _outlier_tile(stack: Stack) -> Tile:
    """An outlier is split by columns, which needs no second launch. Each program reads about 32 bytes of a row."""
    columns = tile_length(stack.width, max(2 * stack.vector, 8))
    return Tile(1, 32 * stack.vector // columns, 8, columns)


def _register_limit(tile: Tile, stack: Stack) -> int:
    """Return enough registers for all loads of a turn to be in flight. The code for outliers would gladly take more."""
    elements = tile.samples * tile.shares * tile.columns // 32
    loaded = elements * tile.together * max(stack.itemsize, 4 // stack.vector) // 4
    return 96 if tile.splits else round_registers(elements + loaded + 40)
