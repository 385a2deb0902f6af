"""Turns TensorRT's refusals into errors that name the nodes and the remedy."""

from __future__ import annotations

import difflib
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence

from ..errors import BackendError, Error, InputError
from ..graph import Model, Node
from .messages import Refusal
from .process import TensorRT
from .profiles import Ranges
from .shapes import Range

Advice = Callable[[Node], str]
"""Says what a user can do about a node that TensorRT lacks."""

_SHOWN = 5
_ABOUT_SHAPES = re.compile(r"profile|\bk(MIN|OPT|MAX)\b|shape ?machine|dimension|volume", re.IGNORECASE)


def refusal_error(tensorrt: TensorRT, model: Model, refusals: Sequence[Refusal], advise: Advice) -> Error:
    """Everything that stands in the way, in one error, with the nodes that are refused for one reason together."""
    nodes = model.nodes()
    by_name = {(parser_name(node), node.op): node for node in nodes}
    reasons = {by_name[r.node, r.op]: plain(r.reason) for r in reversed(refusals) if (r.node, r.op) in by_name}
    # The parser does not look everywhere after its first error, so ops that it lacks are looked for here.
    creators = tensorrt.call("creators")
    built_in = tensorrt.call("built_in", sorted({node.op for node in nodes}))
    for node in nodes:
        if node.op not in built_in and not _has_creator(node, creators):
            reasons[node] = _no_creator(node, creators)
    groups = defaultdict(list)
    for node in nodes:
        if node in reasons:
            groups[node.domain, node.op, reasons[node]].append(node)
    lines = [plain(refusal.reason) for refusal in refusals if (refusal.node, refusal.op) not in by_name]
    for (_, _, reason), group in groups.items():
        more = f" and {len(group) - _SHOWN} more" if len(group) > _SHOWN else ""
        lines += [f"{', '.join(map(_place, group[:_SHOWN]))}{more}: {reason}", f"  {advise(group[0])}"]
    return BackendError("\n  ".join([f"{tensorrt.title} cannot import the model:", *lines]))


def build_error(tensorrt: TensorRT, errors: Sequence[str], profiles: Sequence[Ranges]) -> Error:
    lines = [f"{tensorrt.title} could not build the engine:", *dict.fromkeys(map(plain, errors))]
    if not profiles or not any(map(_ABOUT_SHAPES.search, errors)):
        return BackendError("\n  ".join([*lines, "Run with --verbose for its whole log."]))
    lines.append("It was given these ranges: " + "; ".join(map(_ranges_text, profiles)))
    lines.append(f"Give sizes that the model accepts, for instance: {range_options(profiles, errors)}")
    return InputError("\n  ".join(lines))


def range_options(profiles: Sequence[Ranges], complaints: Sequence[str]) -> str:
    """Options for all the ranges, mended where a complaint says which size was expected instead of a bound."""
    found = [pair for text in complaints for pair in re.findall(r"(\d+) != (\d+)", text)]
    swaps = {int(a): int(b) for left, right in found for a, b in ((left, right), (right, left))}

    def mend(sizes: Range) -> Range:
        for bound in reversed(sizes):
            if bound in swaps:
                wanted = swaps[bound]
                # A larger size than the model wants suggests a limit, a smaller one the only size that it takes.
                limit = wanted < bound and bound != sizes.min
                return Range(*(min(size, wanted) if limit else wanted for size in sizes))
        return sizes

    mended = [{name: mend(sizes) for name, sizes in ranges.items()} for ranges in profiles]
    option = "--profile" if len(mended) > 1 else "--dim"
    return " ".join(f"{option} {shlex.quote(_ranges_text(ranges))}" for ranges in mended)


def plain(message: str) -> str:
    """A message of TensorRT's on one line, without the places in its own source."""
    noise = r"In \S+ at \S+:\d+|Error Code \d+: |Assertion failed: .*?(?<!:): |^\w+::\w+: |^\S+\.cpp:\d+: "
    return " ".join(re.sub(noise, "", message).split())


def parser_name(node: Node) -> str:
    return node.name or (f"node_of_{node.output.name}" if any(node.outputs) else "")


def _ranges_text(ranges: Ranges) -> str:
    return ",".join(f"{name}={sizes}" for name, sizes in ranges.items())


def _place(node: Node) -> str:
    owner = node.graph.owner if node.graph else None
    if owner is None:
        return node.label
    body = next(name for name, graph in owner.bodies.items() if graph is node.graph)
    return f"{node.label} in the {body} of {_place(owner)}"


def _wanted(node: Node) -> tuple[str, str]:
    return str(node.attributes.get("plugin_version", "1")), str(node.attributes.get("plugin_namespace", ""))


def _has_creator(node: Node, creators: Sequence[tuple[str, str, str]]) -> bool:
    version, namespace = _wanted(node)
    return any((node.op, version, place) in creators for place in (namespace, node.domain))


def _no_creator(node: Node, creators: Sequence[tuple[str, str, str]]) -> str:
    version, namespace = _wanted(node)
    about = f'there is no such op, and no plugin creator {node.op} (version "{version}", namespace "{namespace}").'
    near = difflib.get_close_matches(node.op.lower(), {name.lower() for name, _, _ in creators})
    listed = [
        f'{name} (version "{v}", namespace "{place}")' for name, v, place in sorted(creators) if name.lower() in near
    ]
    return f"{about} The nearest that are loaded: {', '.join(listed)}." if listed else about
