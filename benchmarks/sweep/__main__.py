from __future__ import annotations

import argparse
import itertools
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import torch

from ..kernels import rows, timing
from . import __doc__ as usage
from . import cliffs, running
from .drawing import MOST_ELEMENTS
from .ranges import RANGES
from .rows import DrawnRow, in_turns, numbered

_MOST_ELEMENTS_WITHOUT_GPU = 1 << 14


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the beginnings of the names of cases (default: all)")
    parser.add_argument("--rows", type=int, default=500, help="how many shapes to draw (default: 500)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--only", nargs="+", metavar="CASE:NUMBER", help="these rows of an earlier sweep")
    parser.add_argument("--full", action="store_true", help="measure as the published rows are, with torch.compile")
    parser.add_argument("--step", choices=["check", "time"], help="do only this step; `time` takes the checked rows")
    parser.add_argument("--seconds", type=float, default=86400, help="stop each step after this time")
    parser.add_argument("--jobs", type=int, default=4, help="processes that compile and check (default: 4)")
    parser.add_argument("--dry-run", action="store_true", help="check small shapes on the CPU")
    parser.add_argument("--json", type=Path, help="add a line here for each result, and skip the rows that it has")
    return parser.parse_args()


def select(options: argparse.Namespace) -> list[DrawnRow]:
    template = DrawnRow(
        *("sweep", "", "", options.seed, ()),
        peers=True,
        variants=False,
        compiled_peers=options.full,
        effort=timing.FULL if options.full else timing.QUICK,
        most_elements=_MOST_ELEMENTS_WITHOUT_GPU if options.dry_run else MOST_ELEMENTS,
    )
    if not options.only:
        return list(itertools.islice(in_turns(template, options.names), options.rows))
    parts = [key.partition(":") for key in options.only]
    known = all(name in RANGES and number.isdigit() for name, _, number in parts)
    return [numbered(template, name, int(number)) for name, _, number in parts] if known else []


def sweep(options: argparse.Namespace, selected: list[DrawnRow], path: Path) -> None:
    done = running.read(path, options.seed)
    unchecked = [row for row in selected if row.key not in done]
    if options.dry_run:
        for row in unchecked:
            running.record(rows.dry_run, row, path)
        return
    if options.step != "time":
        running.verify_in_parallel(unchecked, path, options.jobs, options.seconds)
    if options.step != "check":
        done, deadline = running.read(path, options.seed), time.monotonic() + options.seconds
        passed = {key for key, each in done.items() if not each["failures"] and (options.full or "ours" not in each)}
        for row in selected:
            if row.key in passed and time.monotonic() < deadline:
                running.record(rows.time, row, path)


def main() -> int:
    options = parse()
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    if not (selected := select(options)):
        sys.exit(f"No case has such a name, or a row is not given as CASE:NUMBER. The cases are: {', '.join(RANGES)}.")
    if not options.dry_run and not torch.cuda.is_available():
        sys.exit("The sweep needs an NVIDIA GPU. --dry-run checks small shapes without one.")
    print(f"seed {options.seed}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        path = options.json or Path(folder, "results.json")
        sweep(options, selected, path)
        done = running.read(path, options.seed)
    results = [done[row.key] for row in selected if row.key in done]
    print(*cliffs.summary(results), sep="\n")
    return int(any(result["failures"] for result in results))


if __name__ == "__main__":
    sys.exit(main())
