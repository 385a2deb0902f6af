"""Reads a kernel's source and finds what it refers to, without importing Triton."""

from __future__ import annotations

import ast
import inspect
import textwrap
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

from ..errors import InputError
from ..plugin_api.kernels import Language
from .triton_internals.functions import belongs_to_triton, constexpr_function, python_function


def is_constexpr(function: FunctionType, parameter: str) -> bool:
    return "constexpr" in str(function.__annotations__.get(parameter))


def definition(function: FunctionType) -> ast.FunctionDef:
    """Return a new syntax tree of `function`, with its file's line numbers and no annotations but `constexpr`."""
    lines, first = inspect.getsourcelines(function)
    tree = ast.parse(textwrap.dedent("".join(lines))).body[0]
    if not isinstance(tree, ast.FunctionDef) or tree.name != function.__code__.co_name:
        raise InputError(f"{function.__code__.co_filename} has changed since it was loaded. Run this again.")
    tree.decorator_list, tree.returns = [], None
    for parameter in tree.args.args:
        if not is_constexpr(function, parameter.arg):
            parameter.annotation = None
    return ast.increment_lineno(_PlainAssignments().visit(tree), first - 1)


class _PlainAssignments(ast.NodeTransformer):
    """Removes the type annotations from assignments, except `constexpr`, which means something to Triton."""

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None or "constexpr" in ast.unparse(node.annotation):
            return node
        return ast.copy_location(ast.Assign([node.target], node.value), node)


def references(function: FunctionType) -> dict[str, Any]:
    """Return the globals and closure variables that `function` reads.

    A module among them is replaced by a copy that has only the attributes that the function names.
    """
    _, names, attributes = _read(function)
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scope = function.__globals__ | {name: cell.cell_contents for name, cell in cells}

    def narrow(value: Any, parents: tuple[ModuleType, ...] = ()) -> Any:
        if not isinstance(value, ModuleType) or belongs_to_triton(value):
            return value
        part = ModuleType(value.__name__)
        for name in attributes:
            if name in vars(value) and not any(vars(value)[name] is parent for parent in parents):
                setattr(part, name, narrow(vars(value)[name], (*parents, value)))
        return part

    return {name: narrow(scope[name]) for name in names if name in scope}


def members(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}


def fingerprint(value: Any, callers: tuple[Any, ...] = ()) -> str:
    """Return text that changes whenever the code that is compiled from `value`, a kernel or a constant, would."""
    function = python_function(value) or constexpr_function(value) or value
    if isinstance(value, Language):
        return "tl"
    if isinstance(function, FunctionType):
        if function in callers or belongs_to_triton(function):
            return function.__qualname__
        inner = {name: fingerprint(item, (*callers, function)) for name, item in references(function).items()}
        return "\n".join([_read(function)[0], *(f"{name}=({text})" for name, text in inner.items())])
    if isinstance(value, ModuleType):
        if belongs_to_triton(value):
            return value.__name__
        inner = {name: fingerprint(item, callers) for name, item in members(value).items()}
        return f"module{inner}"
    if isinstance(value, tuple | list):
        return f"{getattr(value, '_fields', '')}({', '.join(fingerprint(item, callers) for item in value)},)"
    if belongs_to_triton(value):
        return fingerprint(value.value, callers) if type(value).__name__ == "constexpr" else repr(value)
    if hasattr(value, "__dict__") and not any(value is caller for caller in callers):
        return f"{value!r}{fingerprint(_public_attributes(value, callers), (*callers, value))}"
    return repr(value)


def _public_attributes(value: Any, callers: tuple[Any, ...]) -> list[tuple[str, Any]]:
    """Return what a kernel can read from a class or an object of settings, inherited attributes included."""
    owners = value.__mro__ if isinstance(value, type) else (value, *type(value).__mro__)
    found = [(name, item) for owner in owners for name, item in vars(owner).items() if not name.startswith("_")]
    # A property may return a new object of its own class, which would lead on for ever.
    is_readable = not isinstance(value, type) and not any(type(caller) is type(value) for caller in callers)
    return [
        (name, _property_of(value, item) if isinstance(item, property) and is_readable else item)
        for name, item in found
        if not inspect.isroutine(item)
    ]


def _property_of(value: Any, item: property) -> Any:
    """Return what the property gives. The text of the property itself holds an address, which differs in every run."""
    try:
        return item.__get__(value)
    except Exception:  # then no kernel can read it either
        return None


@cache
def _read(function: FunctionType) -> tuple[str, list[str], list[str]]:
    """Return the function's code as text, the outer names that it reads, and the attribute names in it."""
    tree = definition(function)
    nodes = list(ast.walk(tree))
    names = {node.id for node in nodes if isinstance(node, ast.Name)} - set(function.__code__.co_varnames)
    return ast.unparse(tree), sorted(names), sorted({node.attr for node in nodes if isinstance(node, ast.Attribute)})
