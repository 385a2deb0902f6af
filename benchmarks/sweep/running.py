"""Runs the rows of a sweep, and keeps each result in a file as soon as it is known."""

from __future__ import annotations

import json
import multiprocessing
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

from ..kernels import rows
from .cliffs import Result
from .rows import DrawnRow


def read(path: Path, seed: int) -> dict[str, Result]:
    """Return the last result of each row with this seed."""
    results = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {f"{each['name']}:{each['size']}": each for each in results if each["seed"] == seed}


def record(action: Callable[[rows.Row], Result], row: DrawnRow, path: Path) -> None:
    start = time.monotonic()
    result = rows.run(action, row) | {"seed": row.seed, "shapes": row.shapes[0], "seconds": time.monotonic() - start}
    with path.open("a") as file:
        file.write(json.dumps(result, default=str) + "\n")


def verify_in_parallel(selected: Sequence[DrawnRow], path: Path, jobs: int, seconds: float) -> None:
    """Compile and check rows for at most `seconds`. A process that a kernel's fault has ended is replaced."""
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + seconds
    position, workers = context.Value("i", 0), []
    for _ in range(len(selected) + 1):
        workers = [each for each in workers if each.is_alive()]
        while len(workers) < min(jobs, len(selected) - position.value):
            workers.append(context.Process(target=_verify_rows, args=(selected, position, path)))
            workers[-1].start()
        if not workers or not wait([each.sentinel for each in workers], deadline - time.monotonic()):
            break
        time.sleep(0.1)  # the sentinel closes just before the process has ended
    for worker in workers:
        worker.kill()


def _verify_rows(selected: Sequence[DrawnRow], position: Any, path: Path) -> None:
    while True:
        with position.get_lock():
            at, position.value = position.value, position.value + 1
        if at >= len(selected):
            return
        record(rows.verify, selected[at], path)
        torch.cuda.synchronize()  # after a fault this raises, as would every later call in this process
