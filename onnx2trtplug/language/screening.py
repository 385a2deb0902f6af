"""Tells from a rule's text that a graph lacks the operators for it, which is quicker than to read its variants."""

from __future__ import annotations

import ast
from collections.abc import Container, Mapping
from functools import cache

from . import syntax
from .helpers import HELPERS
from .patterns import read_sub_pattern
from .schema import RuleFile, VariantSection
from .source import Text


def may_match(file: RuleFile, present: Container[str]) -> bool:
    """False only if no variant can match where `present` holds every operator. `file` must be a valid rule."""
    return any(_variant_may_match(file, own, present) for own in file.variants or [VariantSection()])


def _variant_may_match(file: RuleFile, own: VariantSection, present: Container[str]) -> bool:
    lines = {name: text for key, text in (file.match | own.match).items() for name in syntax.targets(key)}
    sub_patterns = dict(read_sub_pattern(key, text) for key, text in file.patterns.items())

    @cache
    def line_fits(name: str) -> bool:
        return name == "_" or name not in lines or fits(syntax.parse(lines[name]), lines[name], {})

    def fits(tree: ast.expr, text: Text, given: Mapping[str, bool]) -> bool:
        match tree:
            case ast.Name(id=name):
                return given[name] if name in given else line_fits(name)
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                return fits(left, text, given) or fits(right, text, given)
            case ast.Call(args=arguments):
                domain, name, optional = syntax.callee(tree, text)
                parts = (fits(argument, text, given) for argument in arguments)
                if optional:
                    return next(parts)
                if domain is None and name in sub_patterns:
                    parameters, body = sub_patterns[name]
                    return fits(body, text, dict(zip(parameters, parts, strict=True)))
                return name in HELPERS or (name in present and all(parts))
        return True

    return any(line_fits(name) for key in own.replace or file.replace for name in syntax.targets(key) if name in lines)
