"""Runs some fallbacks later than the others: after `--precision` has cast the model, or the builder has failed."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

from ..graph import Model
from ..language import Rule
from .checking import Checker
from .index import features
from .records import Rewrite
from .rewriter import Rewriter


def retry_after_precision(model: Model, rules: Sequence[Rule], record: Rewrite, check: bool) -> bool:
    """The precision stage may keep any node in float32. Return whether one was replaced, which `record` then holds."""
    waiting = _copies_with_key(model, [rule for rule in rules if rule.precision != "fp32"], "after_precision")
    for rule in waiting:
        rule.precision = "fp32"
    return _run_fallbacks(model, waiting, record, check, infer_first=True)


def retry_after_failure(model: Model, rules: Sequence[Rule], record: Rewrite, check: bool) -> bool:
    """Run the rules of last resort on a lowered model, and return whether they replaced anything."""
    waiting = _copies_with_key(model, rules, "last_resort")
    for rule in waiting:
        rule.is_after_failure = True
    # The tensors keep the shapes that they have, since inference cannot see through a lowered plugin.
    return _run_fallbacks(model, waiting, record, check, infer_first=False)


def _copies_with_key(model: Model, rules: Sequence[Rule], key: str) -> list[Rule]:
    """Return a copy of each rule that sets this key and may match the model. The others' files are not read."""
    rules = [rule for rule in rules if rule.may_mention(key)]
    present = features(model.nodes(), with_types=True) if rules else frozenset()
    copies = [copy(rule) for rule in rules if rule.may_apply(present, fallback=True) and getattr(rule.file, key)]
    for rule in copies:
        vars(rule).pop("variants", None)  # Compiled variants read the facts of the rule that they were compiled for.
    return copies


def _run_fallbacks(model: Model, rules: Sequence[Rule], record: Rewrite, check: bool, *, infer_first: bool) -> bool:
    if not rules:
        return False
    count = len(record.replaced)
    rewriter = Rewriter(model, rules, record, Checker() if check else None, lambda _: None)
    if infer_first:
        rewriter.inference.graph(model.graph)
    rewriter.run(fallback=True)
    return len(record.replaced) > count
