"""Runs the rules over a model: first those that fuse, and then the fallbacks for what the backend cannot build."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

from ..graph import Model
from ..graph.data_sizes import merge_repeated
from ..graph.model import prune
from ..language import Rule
from ..language.pattern_reader import NODE_LIMIT
from ..plugin_api.registry import Registry
from .adoption import adopt, complete
from .checking import Checker
from .finding import Match
from .guards import simplify_data_sizes
from .quantized import prepare_quantized
from .records import Rewrite
from .rewriter import Rewriter

_FRAMES_PER_NODE = 16


def rewrite_graph(
    model: Model,
    rules: Sequence[Rule],
    registry: Registry,
    check: bool = True,
    before_each: Callable[[Match], None] = lambda match: None,
    after_fusing: Callable[[], bool] = lambda: False,
) -> Rewrite:
    """Infer the model's types, and replace the matches. With `check`, a replacement that differs is a CheckError."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), NODE_LIMIT * _FRAMES_PER_NODE))
    record = Rewrite(model.node_count(), matches={rule.name: 0 for rule in rules if rule.is_on})
    # PyTorch's exporter leaves copies that nothing reads, which would keep what they copy from being replaced.
    prune([node for graph in model.graph.walk() for node in graph.nodes if node.op == "Identity"])
    adopted = adopt(model, registry, record, rules)
    if record.matches:
        prepare_quantized(model)
    rewriter = Rewriter(model, rules, record, Checker() if check else None, before_each)
    rewriter.replace_regions(rules)
    while True:
        # A replacement can reveal the type of a custom node's output, on which matches further on depend.
        rewriter.inference.graph(model.graph)
        if record.matches:  # With every rule off, the graph stays as it is.
            simplify_data_sizes(model, rewriter.inference)
        if rewriter.run(fallback=False) or (record.matches and merge_repeated(model)):  # A rule may add a NonZero.
            continue
        if not after_fusing() and not rewriter.run(fallback=True):
            adopted += (late := adopt(model, registry, record))
            if not late:
                break
    complete(node for node in adopted if node.graph is not None)
    if record.matches:  # A rule may have put a plugin whose size depends on data inside a guard.
        simplify_data_sizes(model, rewriter.inference)
    rewriter.record_what_stayed()
    if overridable := [tensor for tensor in model.graph.inputs if tensor.data is not None]:
        record.notes.append(
            f'{len(overridable)} initializers, such as "{overridable[0].name}", are also graph inputs, so no rule '
            "relied on their values. Export with keep_initializers_as_inputs=False to let rules read them."
        )
    record.nodes_after = model.node_count()
    return record
