"""Finds what the caller has set and its calls will not see, as they would in a forked pool."""

import ast
import collections
import os
import pathlib
from collections.abc import Iterator, Mapping

from ._errors import warn

_NAMES_SHOWN = 5
_REMEDY = "set it in the executor's initializer, or pass it as an argument"
# Libraries and test runners set these for themselves.
_OF_TOOLS = ("KMP_", "PYTEST_")
_PLAIN = (type(None), bool, int, float, complex, str, bytes)


def warn_of_variables(before: Mapping[str, str]) -> None:
    now = dict(os.environ)
    names = [name for name in {*before, *now} if before.get(name) != now.get(name) and not name.startswith(_OF_TOOLS)]
    if names:
        warn(f"calls do not see the change of {_listed(names)} since their executor was made; {_REMEDY}")


def warn_of_globals(module: str, file: str, attributes: Mapping[str, object]) -> None:
    names = [
        f"{module}.{name}"
        for name, literal in _literals(file)
        if name in attributes and not name.startswith("_") and not _is_same(literal, attributes[name])
    ]
    if names:
        warn(f"calls import {module} afresh, and do not see what this process made of {_listed(names)}; {_REMEDY}")


def _listed(names: list[str]) -> str:
    return ", ".join(sorted(names)[:_NAMES_SHOWN])


def _literals(file: str) -> Iterator[tuple[str, object]]:
    """The globals that importing the file sets to a literal, and does not mention again."""
    try:
        statements = ast.parse(pathlib.Path(file).read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return
    run = [it for it in statements if not isinstance(it, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)]
    mentions = collections.Counter(node.id for it in run for node in ast.walk(it) if isinstance(node, ast.Name))
    # A decorator fills a registry as the module is imported.
    has_decorators = any(getattr(it, "decorator_list", None) for it in statements)
    for statement in run:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                try:
                    literal = ast.literal_eval(value)
                except (ValueError, TypeError):
                    continue
                if mentions[name] == 1 and not (has_decorators and literal in ([], {})):
                    yield name, literal


def _is_same(literal: object, value: object) -> bool:
    if type(literal) is not type(value):
        return False
    if isinstance(literal, dict) and isinstance(value, dict):
        return literal.keys() == value.keys() and all(_is_same(literal[key], value[key]) for key in literal)
    if isinstance(literal, list | tuple) and isinstance(value, list | tuple):
        return len(literal) == len(value) and all(map(_is_same, literal, value))
    return isinstance(literal, (*_PLAIN, set)) and literal == value
