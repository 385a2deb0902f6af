"""Turns TensorRT's refusal of a model into one error, which lists every kind of node at fault and its remedy."""

from __future__ import annotations

import difflib
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx

from ..control_flow.inlining import outputs_of_two_ranks
from ..errors import BackendError, Error, InputError
from ..graph import Model, Node
from ..graph.operators import op_of
from ..profiles.defaults import range_advice, ranges_text
from ..profiles.requests import Ranges
from .backends import FULL, RTX
from .messages import BuildRequest, Refusal
from .misreadings import CreatorFields, declared_fields, is_mistaken_for_built_in, wanted_creator
from .parts import parts_of
from .probing import Prober
from .process import TensorRT

Advice = Callable[[Sequence[Node]], list[str]]
"""Given nodes of one operator that TensorRT refused for one reason, returns what the user can do about them."""

_log = logging.getLogger(__name__)
_LONGEST_REASON = 400
_NO_PLUGIN = "Check its fields and inputs. Some plugins can be made only on a machine with a GPU."
_ABOUT_SHAPES = re.compile(r"\bk(MIN|OPT|MAX)\b|\bprofile\b|tensor volume", re.IGNORECASE)
_NOISE = re.compile(
    r"In \S+ at \S+:\d+ ?|Error Code \d+: |Assertion failed: .*?(?<!:)(: | && )|^\w+::\w+: |^\S+\.cpp:\d+: "
    r"|\[checkMacros.cpp::catchCudaError::.*|\[\w+\.cpp::\S+\] |Invalid Node - \S+ "
    r"|Instruction: CHECK_\w+[ \d]*\."
)
_MYELIN_CHECK = re.compile(r"MyelinCheckException: \S+ CHECK\S* .*?failed\. (.+?\.)(?: |$)")
_ASSERTION = re.compile(r'.* && "(.+)"')


class Diagnosis:
    """Make it right after the call that failed, while `tensorrt` still holds that call's errors."""

    def __init__(
        self,
        tensorrt: TensorRT,
        model: Model,
        profiles: Sequence[Ranges],
        request: BuildRequest,
        scratch: Path,
        advise: Advice,
    ) -> None:
        self._tensorrt, self._model, self._profiles, self._advise = tensorrt, model, profiles, advise
        self._workspace = request.workspace
        self._prober = Prober(tensorrt, model, request, scratch)
        self._nodes = model.nodes()
        self._faults: dict[Node, tuple[str, str]] = {}
        """For each refused node, the attribute or type at fault, if that is known, and the reason."""
        self._remedies: dict[Node, list[str]] = {}

    def of_parsing(self, refusals: Sequence[Refusal], logged: Sequence[str]) -> Error:
        """`logged` are the errors that were logged during the parse."""
        places = {
            (position, node.name, node.op): node
            for graph in reversed(list(self._model.graph.walk()))
            for position, node in enumerate(graph.sorted_nodes())
        }
        named = {places[each[:3]]: _reason([each.reason]) for each in reversed(refusals) if each[:3] in places}
        built_in = self._find_lacking()
        # The parser logs its own errors too. What else it logs comes from plugins, and says why they failed.
        from_plugins = [plain(text) for text in logged if not re.match(r"(ModelImporter.cpp|In node |ERROR: )", text)]
        self._remedies = {
            node: from_plugins or [_NO_PLUGIN] for node in named if node.op not in built_in and node not in self._faults
        }
        self._search([*named])
        for node, reason in named.items():
            self._faults.setdefault(node, ("", reason))
        unplaced = [_reason([refusal.reason]) for refusal in refusals if refusal[:3] not in places]
        if unplaced and not self._faults:
            self._cut_short(build=False)
        reasons = {reason for _, reason in self._faults.values()}
        return self._error(
            "cannot import the model", [text for text in unplaced if not any(text in r for r in reasons)]
        )

    def of_building(self) -> Error:
        errors = self._tensorrt.errors
        lines = [f"{self._tensorrt.title} could not build the engine:", *dict.fromkeys(map(plain, errors))]
        if self._profiles and is_about_shapes(errors):
            given = "; ".join(map(ranges_text, self._profiles))
            lines += [f"It was given the ranges {given}.", range_advice(self._model, self._profiles)]
            return InputError("\n  ".join(lines))
        if self._workspace is not None and self._prober.builds_with_any_workspace():
            return BackendError("\n  ".join([*lines, "It builds without --workspace: raise that limit, or drop it."]))
        named = _named_in(errors, self._nodes)
        self._search(named)
        if not self._faults:
            self._faults = dict.fromkeys(named, ("", _reason(errors)))
        if not self._faults:
            self._cut_short(build=True)
        unexplained = [] if self._faults else [*lines[1:], "Run with --verbose for its whole log."]
        return self._error("could not build the engine", unexplained)

    def _find_lacking(self) -> set[str]:
        """The parser does not look everywhere after its first error. Return the operators that it does have."""
        creators = self._tensorrt.call("creators", [])
        built_in: set[str] = self._tensorrt.call("built_in", sorted({node.op for node in self._nodes}))
        for node in self._nodes:
            if is_mistaken_for_built_in(node, built_in, creators):
                reason = f"the parser would ignore the domain {node.domain}, and build its own {node.op} instead."
                self._faults[node] = "", reason
            elif node.op not in built_in and declared_fields(node, creators) is None:
                self._faults[node] = "", _no_creator(node, creators)
        return built_in

    def _search(self, suspects: Sequence[Node]) -> None:
        _log.info("Trying parts of the model, to find all that %s refuses", self._tensorrt.title)
        for node in self._nodes:
            if op_of(node) == "If" and outputs_of_two_ranks(node) and not any(t and t.constant for t in node.inputs):
                self._faults[node] = "", "its branches give tensors of different ranks."
        usual = {name: sizes.opt for ranges in self._profiles[:1] for name, sizes in ranges.items()}
        self._prober.try_parts(parts_of([node for node in self._nodes if node not in self._faults], usual), suspects)
        for finding in self._prober.findings:
            self._faults.update(dict.fromkeys(finding.nodes, (finding.fault, _reason(finding.messages))))

    def _cut_short(self, build: bool) -> None:
        self._prober.try_first_nodes(build)
        for finding in self._prober.findings:
            reason = f"the model fails from this node on. {_reason(finding.messages)}"
            self._faults.update(dict.fromkeys(finding.nodes, ("", reason)))

    def _error(self, failure: str, lines: list[str]) -> Error:
        groups = defaultdict(list)
        for node in self._nodes:
            if node in self._faults:
                fault, reason = self._faults[node]
                groups[node.domain, node.op, fault, re.sub(r"\d+", "", reason)].append(node)
        for group in groups.values():
            first, (fault, reason) = group[0], self._faults[group[0]]
            subject = _place(first) if len(group) == 1 else f"{len(group)} {first.op} nodes, such as {_place(first)}"
            lines.append(f"{subject}{f', because of {fault}' if fault else ''}: {reason}")
            remedies = self._remedies.get(first) or [*self._advise(group), *self._other_backend(first)]
            lines += [f"  {remedy}" for remedy in remedies]
        if not self._prober.is_complete:
            lines.append("The search for such nodes stopped early, so there may be more.")
        return BackendError("\n  ".join([f"{self._tensorrt.title} {failure}:", *lines]))

    def _other_backend(self, node: Node) -> list[str]:
        op, backend = op_of(node), self._tensorrt.backend.name
        reduces = op == "ScatterElements" and node.attributes.get("reduction", "none") != "none"
        if backend == RTX and (reduces or op in ("NonZero", "NonMaxSuppression", "DeformConv", "RoiAlign")):
            return [f"Full TensorRT has this operator: use --backend {FULL} on a machine with the GPU."]
        if backend == FULL and op == "GridSample" and len(node.output.shape or ()) == 5:
            return [f"TensorRT-RTX has this operator in five dimensions: use --backend {RTX} if it serves the GPU."]
        return []


def is_about_shapes(errors: Sequence[str]) -> bool:
    """Return whether the builder's errors blame the ranges of the inputs, and not a node."""
    return any(map(_ABOUT_SHAPES.search, errors))


def plain(message: str) -> str:
    """Put a message of TensorRT's on one line, and remove its references to TensorRT's source code."""
    return _NOISE.sub("", " ".join(message.split())).replace(" )", ")").strip()


def _reason(messages: Sequence[str]) -> str:
    text = " ".join(dict.fromkeys(map(plain, messages)))
    if "has no runners that implement it" in text:
        return "the builder has no implementation of it."
    if re.search(
        "was not found in (the )?plugin registry", text
    ):  # The parser builds some operators on NVIDIA's own plugins.
        return "it lacks this op."
    if explained := _MYELIN_CHECK.search(text) or _ASSERTION.fullmatch(text):
        return explained[1]
    return text if len(text) <= _LONGEST_REASON else f"{text[:_LONGEST_REASON]}..."


def _named_in(messages: Sequence[str], nodes: Sequence[Node]) -> list[Node]:
    """A layer has its node's name, perhaps with a suffix such as _0 or _OutputLayer."""
    words = {word.strip(":,()") for text in messages for word in text.split()}
    names = {node.name or f"node_of_{node.output.name}": node for node in nodes if any(node.outputs)}
    return [node for word in sorted(words) if (node := names.get(word) or names.get(word.rpartition("_")[0]))]


def _place(node: Node) -> str:
    owner = node.graph.owner if node.graph else None
    if owner is None:
        return node.label
    body = next(name for name, graph in owner.bodies.items() if graph is node.graph)
    return f"{node.label} in the {body} of {_place(owner)}"


def _no_creator(node: Node, creators: CreatorFields) -> str:
    if not node.domain and onnx.defs.has(node.op):
        return "it lacks this op."
    version, namespace = wanted_creator(node)
    about = f'there is no such op, and no plugin creator {node.op} (version "{version}", namespace "{namespace}").'
    near = difflib.get_close_matches(node.op.lower(), {name.lower() for name, _, _ in creators})
    listed = [
        f'{name} (version "{v}", namespace "{place}")' for name, v, place in sorted(creators) if name.lower() in near
    ]
    return f"{about} The nearest that are loaded: {', '.join(listed)}." if listed else about
