from __future__ import annotations

import argparse
import json
import os
import random
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ..kernels.workers import compile_and_time
from . import __doc__ as usage
from . import rows
from .rows import NETWORKS, TINY, Row


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(NETWORKS)}")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for the weights and the inputs")
    parser.add_argument("--jobs", type=int, default=4, help="processes that compile (default: 4)")
    parser.add_argument("--dry-run", action="store_true", help="check small copies of the networks on the CPU")
    parser.add_argument("--json", type=Path, help="write the results here, after every row")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in NETWORKS]:
        parser.error(f"There is no network named {unknown[0]}. The names are: {', '.join(NETWORKS)}.")
    if not options.dry_run and not torch.cuda.is_available():
        parser.error("Timing needs an NVIDIA GPU. --dry-run checks the networks without one.")
    return options


def describe(result: dict[str, Any]) -> str:
    lines = [f"{result['name']} {result['size']}"]
    lines += [f"{taken:10.1f}  {label}" for label, taken in result.get("forms", {}).items()]
    return "\n".join([*lines, *(f"FAILED: {why}" for why in result["failures"].values())])


def main() -> int:
    options = parse()
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # its pool of processes takes seconds to start and to stop
    selected = [
        Row(name, size, options.seed)
        for name in options.names or NETWORKS
        for size in NETWORKS[name].sizes
        if (size == TINY) == options.dry_run
    ]
    report: dict[str, Any] = {"seed": options.seed, "torch": torch.__version__, "triton": version("triton")}
    if options.dry_run:
        results = map(partial(rows.run, rows.dry_run), selected)
    else:
        report["gpu"] = torch.cuda.get_device_name()
        print("Times are in microseconds.")
        prepare, time = partial(rows.run, rows.prepare), partial(rows.run, rows.time)
        results = compile_and_time(selected, options.jobs, prepare, time)

    done = report["networks"] = []
    for result in results:
        done.append(result)
        print(describe(result), flush=True)
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))
    return int(any(result["failures"] for result in done))


if __name__ == "__main__":
    sys.exit(main())
