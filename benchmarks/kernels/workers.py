"""Compiles rows in several processes at once, and then times them one at a time while the other processes are idle.

Each row is timed by the process that compiled it. Another would spend longer on loading the row's peers from the cache
of torch.compile than on measuring them.
"""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any

from . import rows, timing


def compile_and_time(selected: Sequence[rows.Row], jobs: int) -> Iterator[dict[str, Any]]:
    with ExitStack() as stack:
        idle: SimpleQueue[ProcessPoolExecutor] = SimpleQueue()
        for _ in range(jobs):
            idle.put(stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))))

        def prepare(row: rows.Row) -> ProcessPoolExecutor:
            worker = idle.get()
            try:
                worker.submit(rows.run, rows.prepare, row).result()  # whatever fails here fails again when it is timed
            finally:
                idle.put(worker)
            return worker

        with ThreadPoolExecutor(jobs) as threads:
            owners = list(threads.map(prepare, selected))
        for row, worker in zip(selected, owners, strict=True):
            yield worker.submit(_time, row).result()


def _time(row: rows.Row) -> dict[str, Any]:
    result = rows.run(rows.time, row)
    timing.release_memory()  # the next row is another process's
    return result
