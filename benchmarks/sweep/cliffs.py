"""Finds the rows of a sweep that are wrong or slow."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

Result = dict[str, Any]
SLOWER = 0.9
"""A row below this ratio to its fastest peer is a cliff. A quick measurement is too rough to tell 0.95 from 1."""
FAR_BELOW = 0.4
"""So is a row whose speed is below this share of the limit, and below this share of its case's median."""


def taken(result: Result) -> float:
    return max(result["ours"].values())


def against_peer(result: Result) -> float:
    return min(result["peers"].values()) / taken(result)


def of_limit(result: Result) -> float:
    """Return the share of the speed of a plain copy, or of the arithmetic floor if that is slower."""
    return max(result["copy"], result["floor"]) / taken(result)


def is_timed(result: Result) -> bool:
    return bool(result.get("ours") and result["peers"])


def by_case(results: Sequence[Result]) -> dict[str, list[Result]]:
    grouped = defaultdict(list)
    for result in filter(is_timed, results):
        grouped[result["name"]].append(result)
    return grouped


def cliffs(results: Sequence[Result]) -> list[Result]:
    """Return the slow rows, with the slowest against its peer first."""
    found = []
    for group in by_case(results).values():
        least = FAR_BELOW * min(statistics.median(map(of_limit, group)), 1)
        found += [each for each in group if against_peer(each) < SLOWER or of_limit(each) < least]
    return sorted(found, key=against_peer)


def describe(result: Result) -> str:
    arguments = " ".join(f"{name}={value}" for name, value in result["arguments"].items()).replace("torch.", "")
    line = f"{result['name']}:{result['size']} {result['shapes']} {arguments}"
    if is_timed(result):
        line += f" | {taken(result):.1f} us, {against_peer(result):.2f}x, {of_limit(result):.0%} of the limit"
    return "\n    ".join([line, *(f"FAILED {label}: {why}" for label, why in result["failures"].items())])


def summary(results: Sequence[Result]) -> Iterator[str]:
    yield f"{'case':28} rows  least  median  of the limit"
    for name, group in by_case(results).items():
        ratios, share = [*map(against_peer, group)], statistics.median(map(of_limit, group))
        yield f"{name:28} {len(group):4} {min(ratios):5.2f}x {statistics.median(ratios):6.2f}x {share:8.0%}"
    failed, ratios = [each for each in results if each["failures"]], [*map(against_peer, filter(is_timed, results))]
    for title, listed in ("Cliffs", cliffs(results)), ("Failures", failed):
        yield from [f"\n{title}:", *map(describe, listed)] if listed else []
    yield f"\n{len(results)} rows were checked, and {len(failed)} failed."
    if ratios:
        below = [sum(ratio < bound for ratio in ratios) for bound in (1, SLOWER)]
        yield (
            f"{len(ratios)} were timed: geometric mean {statistics.geometric_mean(ratios):.2f}x, "
            f"{below[0]} below 1x, {below[1]} below {SLOWER}x."
        )
