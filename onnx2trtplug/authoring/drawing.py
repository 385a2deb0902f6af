"""Draws the subgraphs of matches, before and after, for Graphviz."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .explaining import ExplainedMatch, Step


def as_dot(matches: Sequence[ExplainedMatch]) -> str:
    lines = ["digraph matches {", "  node [shape=box, style=rounded, fontname=Helvetica];"]
    for number, match in enumerate(matches, 1):
        for side, steps in (("before", match.before), ("after", match.after)):
            lines += _cluster(f"{side}{number}", f"match {number}: {side}", steps)
    return "\n".join([*lines, "}\n"])


def _cluster(prefix: str, title: str, steps: Sequence[Step]) -> Iterator[str]:
    makers = {name: f"{prefix}_{at}" for at, step in enumerate(steps) for name in step.outputs}
    read = {name for step in steps for name in step.inputs}
    yield f"  subgraph cluster_{prefix} {{ label={_quoted(title)};"
    for at, step in enumerate(steps):
        label = "\n".join([step.op, *(f"{name}={value}" for name, value in step.settings.items())])
        yield f"    {prefix}_{at} [label={_quoted(label)}];"
        for name in step.inputs:
            if name not in makers:
                makers[name] = f"{prefix}_input{len(makers)}"
                yield f"    {makers[name]} [shape=plaintext, label={_quoted(name)}];"
            yield f"    {makers[name]} -> {prefix}_{at};"
        for index, name in enumerate(step.outputs):
            if name not in read:
                yield f"    {prefix}_{at}_{index} [shape=plaintext, label={_quoted(name)}];"
                yield f"    {prefix}_{at} -> {prefix}_{at}_{index};"
    yield "  }"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n") + '"'
