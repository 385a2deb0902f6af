from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import random
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from . import __doc__ as usage
from . import rows, timing, workers
from .rows import Row


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="files in cases/, or the beginnings of the names of their functions")
    parser.add_argument("--sizes", help="the beginnings of size names, as small,large (default: all; dry run: small)")
    parser.add_argument("--shapes", choices=["static", "dynamic"], help="default: both")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for the data and the drawn sizes")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--variants", action="store_true", help="also time each case's variants, for tuning")
    parser.add_argument("--interleaved", action="store_true", help="time a small ordinary kernel before every call")
    parser.add_argument("--from-ptx", action="store_true", help="time the SM 8.x code, which most engines hold")
    parser.add_argument("--prepare", action="store_true", help="only compile, for a later run with the same --seed")
    parser.add_argument("--jobs", type=int, help="processes that compile (default: 1, or 4 with --prepare)")
    parser.add_argument("--dry-run", action="store_true", help="check the cases on the CPU")
    parser.add_argument("--json", type=Path, help="write the results here, after every row")
    return parser.parse_args()


def select(options: argparse.Namespace) -> Iterator[Row]:
    sizes = tuple((options.sizes or ("small" if options.dry_run else "")).split(","))
    shapes = (options.shapes,) if options.shapes else ("static", "dynamic")
    prefixes = tuple(name for name in options.names or [""] if name not in rows.topics())
    for topic in rows.topics():
        for name, benchmark in rows.benchmarks_in(topic).items() if topic in options.names or prefixes else ():
            for size in benchmark.sizes if topic in options.names or name.startswith(prefixes) else ():
                if size.startswith(sizes):
                    switches = not options.no_peers, options.variants, options.interleaved, options.from_ptx
                    yield Row(topic, name, size, options.seed, shapes, *switches)


def speedup(result: dict[str, Any]) -> float | None:
    """Return the fastest peer's time divided by the slower of our static and dynamic times."""
    ours = [result["ours"][shapes] for shapes in ("static", "dynamic") if shapes in result.get("ours", ())]
    return min(result["peers"].values()) / max(ours) if ours and result["peers"] else None


def describe(result: dict[str, Any]) -> str:
    def times(named: dict[str, float]) -> str:
        return "  ".join(f"{name} {taken:.2f}{'*' * (name in result['not_graphed'])}" for name, taken in named.items())

    arguments = " ".join(f"{name}={value}".replace("torch.", "") for name, value in result["arguments"].items())
    lines = [f"{result['name']} {result['size']} ({arguments})"]
    if "ours" in result:
        plain = {label: taken for label, taken in result["ours"].items() if " " not in label}
        parts = [times(plain), times(result["peers"]), f"floor {result['floor']:.2f}, copy {result['copy']:.2f}"]
        parts += [f"{result['floor'] / max(plain.values()):.0%} of floor speed"] if plain else []
        parts += [f"{ratio:.2f}x"] if (ratio := speedup(result)) else []
        lines.append(" | ".join(filter(None, parts)))
        variants = sorted((taken, label) for label, taken in result["ours"].items() if label not in plain)
        lines += [f"{taken:10.2f}  {label}" for taken, label in variants]
    return "\n    ".join([*lines, *(f"FAILED {label}: {why}" for label, why in result["failures"].items())])


def main() -> int:
    options = parse()
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # its pool of processes takes seconds to start and to stop
    selected = list(select(options))
    if not selected:
        sys.exit(f"No case has such a name and size. The files are: {', '.join(rows.topics())}.")
    report: dict[str, Any] = {"seed": options.seed, "torch": torch.__version__, "triton": version("triton")}
    prepare, time = partial(rows.run, rows.prepare), partial(rows.run, rows.time)
    if options.prepare:
        pool = ProcessPoolExecutor(options.jobs or 4, multiprocessing.get_context("spawn"))
        results = pool.map(prepare, selected)
    elif options.dry_run:
        results = map(partial(rows.run, rows.dry_run), selected)
    elif not torch.cuda.is_available():
        sys.exit("Timing needs an NVIDIA GPU. --dry-run checks the cases without one.")
    else:
        with torch.cuda.stream(timing.stream()):
            report |= {"gpu": torch.cuda.get_device_name(), "GB/s": round(timing.bytes_per_microsecond() / 1000)}
        print("Times are in microseconds. * marks a peer that cannot be captured in a CUDA graph.")
        if options.jobs:
            timing.release_memory()
            results = workers.compile_and_time(selected, options.jobs, prepare, time)
        else:
            results = map(time, selected)
    print(", ".join(f"{key} {value}" for key, value in report.items()), flush=True)

    done = report["rows"] = []
    for result in results:
        done.append(result)
        print(describe(result), flush=True)
        if options.json:
            options.json.write_text(json.dumps(report, indent=1, default=str))
    if ratios := [ratio for ratio in map(speedup, done) if ratio]:
        mean = statistics.geometric_mean(ratios)
        print(f"Against the fastest peer: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")
    return int(any(result["failures"] for result in done))


if __name__ == "__main__":
    sys.exit(main())
