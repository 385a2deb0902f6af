"""Compiles rows in several processes at once, and then times them one at a time while the other processes are idle.

Each row is timed by the process that compiled it. Another would spend longer on loading the row's peers from the cache
of torch.compile than on measuring them.
"""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import TypeVar

from . import timing

Row = TypeVar("Row")
Result = TypeVar("Result")


def compile_and_time(
    selected: Sequence[Row], jobs: int, prepare: Callable[[Row], object], time: Callable[[Row], Result]
) -> Iterator[Result]:
    """Yield `time(row)` for each row, once `prepare` has run for all. The rows and the functions must be picklable."""
    with ExitStack() as stack:
        idle: SimpleQueue[ProcessPoolExecutor] = SimpleQueue()
        for _ in range(jobs):
            idle.put(stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))))

        def prepared_by(row: Row) -> ProcessPoolExecutor:
            worker = idle.get()
            try:
                worker.submit(prepare, row).result()  # whatever fails here fails again when it is timed
            finally:
                idle.put(worker)
            return worker

        with ThreadPoolExecutor(jobs) as threads:
            owners = list(threads.map(prepared_by, selected))
        for row, worker in zip(selected, owners, strict=True):
            yield worker.submit(_time, time, row).result()


def _time(time: Callable[[Row], Result], row: Row) -> Result:
    result = time(row)
    timing.release_memory()  # the next row is another process's
    return result
