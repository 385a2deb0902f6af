"""Publishes the results of the kernel or the network benchmarks: `python -m benchmarks.publish RESULTS.json ...`.

It writes the networks and the kernels' summary in docs/performance.md, and the kernels' full table and chart in
docs/kernel-times.md.
"""

from __future__ import annotations

import json
import re
import statistics
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from onnx2trtplug.language import load_rules
from onnx2trtplug.plugin_api.registry import load_plugins

from .kernels.__main__ import speedup

DOCS = Path(__file__).parents[1] / "docs"
OVERLAP = "compile-overlap"
OWN_COLUMNS = ("eager", "compile", OVERLAP)
NEAR = 0.85
"""From this share of its floor's speed on, a kernel counts as running at the hardware's limit."""
Result = dict[str, Any]


def share_of_floor(row: Result) -> float:
    return row["floor"] / _ours(row)


def summary(report: dict[str, Any], rows: list[Result]) -> Iterator[str]:
    """Yield the lines of a table with one row for each plugin that a default rule uses."""
    rules_of: dict[str, list[str]] = {}
    for rule in load_rules([], load_plugins()):
        for plugin in rule.plugins:
            rules_of.setdefault(plugin, []).append(f"`{rule.name}`")
    timed = {plugin: found for plugin in rules_of if (found := [row for row in rows if row["plugin"] == plugin])}
    yield f"| Rule | Gain on an {report['gpu']} | Range over the sizes | Fastest peers |"
    yield "| --- | ---: | ---: | --- |"
    for plugin, found in sorted(timed.items(), key=lambda item: -_mean_gain(item[1])):
        gains = [speedup(row) for row in found]
        peers = sorted({_peer_name(min(row["peers"], key=row["peers"].get)) for row in found})
        spread = f"{min(gains):.1f}x to {max(gains):.1f}x"
        yield f"| {', '.join(rules_of[plugin])} | {_mean_gain(found):.1f}x | {spread} | {', '.join(peers)} |"
    yield "\nThe gain is a geometric mean over the sizes. A gain near 1x means that the peer is as fast."
    covered = {rule for plugin in timed for rule in rules_of[plugin]}
    if untimed := sorted({rule for rules in rules_of.values() for rule in rules} - covered):
        yield f"These default rules have kernels that are not in the table: {', '.join(untimed)}."


def full_table(report: dict[str, Any], rows: list[Result]) -> Iterator[str]:
    ratios = [speedup(row) for row in rows]
    by_default = [speedup(row | {"peers": _without(row["peers"], OVERLAP)}) for row in rows]
    twice = sum(ratio >= 2 for ratio in ratios)
    near = sum(speedup(row) < 2 and share_of_floor(row) >= NEAR for row in rows)
    like_copy = sum(speedup(row) < 2 and share_of_floor(row) < NEAR <= row["copy"] / _ours(row) for row in rows)
    yield (
        f"{report['gpu']} (a copy moves {report['GB/s']} GB/s), PyTorch {report['torch']}, Triton {report['triton']}, "
        f"seed {report['seed']}.\n\nOver these {len(rows)} rows the geometric mean against the fastest peer is "
        f"{statistics.geometric_mean(ratios):.2f}x ({statistics.geometric_mean(by_default):.2f}x without the Overlap "
        f"column), and the least is {min(ratios):.2f}x.\n{twice} rows are at 2x or more, and {near} others at 85% or "
        f"more of their floor. Of the other {len(rows) - twice - near}, {like_copy} are at 85% or more of the copy."
    )
    yield "\n![Speed against the fastest peer, by case](kernels.svg)\n"
    yield (
        "| Case | Size | Static | Dynamic | Eager | Compiled | Overlap | Other peer | Copy | Floor | Of floor "
        "| Against fastest |"
    )
    yield "| --- | --- | ---: | ---: | ---: | ---: | ---: | --- | ---: | ---: | ---: | ---: |"
    for name, group in groupby(rows, lambda row: row["name"]):
        for at, row in enumerate(group):
            others = _without(row["peers"], *OWN_COLUMNS)
            best = min(others, key=others.__getitem__, default=None)
            cells = [
                "" if at else f"**{name}**",
                f"{row['size']}: {_arguments(row)}",
                *(_time(row, "ours", shapes) for shapes in ("static", "dynamic")),
                *(_time(row, "peers", peer) for peer in OWN_COLUMNS),
                f"{_time(row, 'peers', best)} {best}" if best else "",
                _figure(row["copy"]),
                _figure(row["floor"]),
                f"{share_of_floor(row):.0%}",
                f"{speedup(row):.2f}x",
            ]
            yield f"| {' | '.join(cells)} |"


def networks_table(report: dict[str, Any]) -> Iterator[str]:
    yield f"Microseconds on an {report['gpu']}, with PyTorch {report['torch']} and Triton {report['triton']}.\n"
    yield "| Network | Rules | Plugins | Time | Fastest peer | Gain | Gain if the plugins were free |"
    yield "| --- | --- | ---: | ---: | --- | ---: | ---: |"
    for row in report["networks"]:
        peer, theirs = min(row["peers"].items(), key=lambda item: item[1])
        for options, ours in row["ours"].items():
            first = [row["title"], options] if options == "default" else ["", f"`{options}`"]
            compared = ["the same network", "", ""]
            if ours["plugins"]:
                compared = [f"{theirs:,.0f}, {peer}", f"{theirs / ours['time']:.2f}x", f"{theirs / ours['rest']:.2f}x"]
            cells = [*first, str(ours["plugins"]), f"{ours['time']:,.0f}", *compared]
            yield f"| {' | '.join(cells)} |"


def chart(rows: list[Result], gpu: str) -> None:
    import matplotlib.pyplot as plt

    names = list(dict.fromkeys(row["name"] for row in rows))
    names.sort(key=lambda name: _mean_gain([row for row in rows if row["name"] == name]))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kernels", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.22 * len(names)), layout="constrained")
    for is_near, colour, label in (
        (False, "#1f6feb", "a size"),
        (True, "#d1730a", "a size at 85% or more of its floor"),
    ):
        shown = [row for row in rows if (share_of_floor(row) >= NEAR) == is_near]
        axes.scatter(list(map(speedup, shown)), [names.index(row["name"]) for row in shown], 18, colour, label=label)
    ticks = [0.5, 1, 2, 4, 8, 16, 32, 64]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(names)), names)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(color="#dddddd", linewidth=0.5)
    axes.set(axisbelow=True, ylim=(-1, len(names)), title=f"Kernel speed against the fastest peer, {gpu}")
    axes.legend(loc="lower right")
    figure.savefig(DOCS / "kernels.svg", metadata={"Date": None, "Creator": None})


def _mean_gain(rows: list[Result]) -> float:
    return statistics.geometric_mean(map(speedup, rows))


def _peer_name(peer: str) -> str:
    if peer == "eager":
        return "PyTorch or torchvision"
    return "`torch.compile`" if peer.startswith("compile") else f"`{peer}`"


def _ours(row: Result) -> float:
    return max(row["ours"].values())


def _without(times: dict[str, float], *names: str) -> dict[str, float]:
    return {name: taken for name, taken in times.items() if name not in names}


def _arguments(row: Result) -> str:
    texts = [f"{name} {_shown(value)}" for name, value in row["arguments"].items()]
    return ", ".join(texts).replace("torch.", "")


def _shown(value: Any) -> str:
    return "x".join(map(_shown, value)) if isinstance(value, list) else str(value)


def _figure(microseconds: float) -> str:
    return f"{microseconds:.{(microseconds < 100) + (microseconds < 10)}f}"


def _time(row: Result, side: str, name: str | None) -> str:
    return _figure(row[side][name]) + "†" * (name in row["not_graphed"]) if name in row[side] else ""


def replace_table(page: Path, name: str, lines: Iterable[str]) -> None:
    """Replace the text between the page's two marker comments with this name."""
    start, end, text = f"<!-- {name} -->", f"<!-- end of {name} -->", "".join(f"{line}\n" for line in lines)
    updated, count = re.subn(rf"(?s)(?<={start}\n).*(?={end})", lambda _: text, page.read_text(encoding="utf-8"))
    if count != 1:
        sys.exit(f"{page} lacks the comments {start} and {end}, which mark the table.")
    page.write_text(updated, encoding="utf-8")


def merge(reports: list[dict[str, Any]]) -> dict[str, Any]:
    """Join runs of the kernel benchmarks that each timed some of the rows. Of repeated rows, the last is kept."""
    if len(reports) == 1:
        return reports[0]
    if any("networks" in report for report in reports):
        sys.exit("Only results of the kernel benchmarks can be joined. Publish those of the networks alone.")
    for key in "gpu", "torch", "triton", "seed":
        if len(values := {str(report[key]) for report in reports}) > 1:
            sys.exit(f"The runs differ in their {key} ({', '.join(sorted(values))}). Repeat them with the same one.")
    cases: dict[str, dict[str, Result]] = {}
    for row in (row for report in reports for row in report["rows"]):
        cases.setdefault(row["name"], {})[row["size"]] = row
    return reports[0] | {"rows": [row for sizes in cases.values() for row in sizes.values()]}


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    report = merge([json.loads(Path(name).read_text()) for name in sys.argv[1:]])
    rows = report.get("networks") or report["rows"]
    if failed := [f"{row['name']} {row['size']}" for row in rows if row["failures"]]:
        sys.exit(f"These rows failed, so there is nothing to publish: {', '.join(failed)}")
    if "networks" in report:
        replace_table(DOCS / "performance.md", "networks", networks_table(report))
        return
    replace_table(DOCS / "performance.md", "kernels", summary(report, rows))
    replace_table(DOCS / "kernel-times.md", "kernels", full_table(report, rows))
    chart(rows, report["gpu"])


if __name__ == "__main__":
    main()
