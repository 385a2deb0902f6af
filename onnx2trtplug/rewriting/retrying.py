"""Runs some fallbacks later than the others: after `--precision` has cast the model, or the builder has failed."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

from ..graph import Model
from ..graph.infer import Inference
from ..language import Rule
from .checking import Checker
from .index import features
from .records import Rewrite
from .rewriter import Rewriter


def retry_after_precision(model: Model, rules: Sequence[Rule], record: Rewrite, check: bool) -> bool:
    """The precision stage may keep any node in float32. Return whether one was replaced, which `record` then holds."""
    waiting = _with_key(model, [rule for rule in rules if rule.precision != "fp32"], "after_precision")
    if waiting:
        Inference(model).graph(model.graph)
    return _run(model, [_changed(rule, precision="fp32") for rule in waiting], record, check)


def retry_after_failure(model: Model, rules: Sequence[Rule], record: Rewrite, check: bool) -> bool:
    """Run the rules of last resort on a lowered model, and return whether they replaced anything."""
    waiting = _with_key(model, rules, "last_resort")
    return _run(model, [_changed(rule, is_after_failure=True) for rule in waiting], record, check)


def _with_key(model: Model, rules: Sequence[Rule], key: str) -> list[Rule]:
    """Return the rules that set this key and may match the model, without reading the others' files."""
    rules = [rule for rule in rules if rule.may_mention(key)]
    present = features(model.nodes(), with_types=True) if rules else frozenset()
    return [rule for rule in rules if rule.may_apply(present, fallback=True) and getattr(rule.file, key)]


def _changed(rule: Rule, **facts: Any) -> Rule:
    twin = copy(rule)
    vars(twin).update(facts)
    vars(twin).pop("variants", None)  # Compiled variants read the facts of the rule that they were compiled for.
    return twin


def _run(model: Model, rules: Sequence[Rule], record: Rewrite, check: bool) -> bool:
    count = len(record.replaced)
    if rules:
        Rewriter(model, rules, record, Checker() if check else None, lambda _: None).run(fallback=True)
    return len(record.replaced) > count
