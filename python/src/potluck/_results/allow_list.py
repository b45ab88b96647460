"""Finds the rule for a name: among those the caller allowed, then the listed ones, then the caller's own classes."""

import dataclasses
import enum
import pkgutil
import sys
import types
from collections.abc import Iterable
from typing import Any

from . import definitions, listed, own
from .errors import never_allowed, not_allowed
from .rules import Rule, held, name_of


class AllowList:
    def __init__(self, allow: Iterable[object]) -> None:
        if isinstance(allow, str | bytes | enum.EnumMeta) or not isinstance(allow, Iterable):
            raise TypeError(f"allow takes a list of types, functions or dotted names: write allow=[{allow!r}]")
        self._objects: dict[str, list[Any]] = {}
        self._names: set[str] = set()
        for entry in allow:
            if isinstance(entry, str):
                self._names.add(_checked_name(entry))
            else:
                self._objects.setdefault(_name_of_entry(entry), []).append(entry)

    def rule_for_name(self, module: str, name: str) -> Rule:
        dotted = f"{module}.{name}"
        if dotted in self._objects:
            return _allowed(self._objects[dotted][-1])
        if dotted in self._names:
            return _allowed(_resolve(dotted))
        if rule := listed.rule_for(module, name):
            return rule
        if (cls := own.find_class(module, name)) is not None:
            return self._rule_for_class(cls)
        if self._names and (found := own.find_imported(module, name)) is not None and self._has_alias(found):
            return _allowed(found)
        if (function := definitions.sent_function(dotted)) is not None:
            return held(function)
        raise not_allowed(dotted)

    def rule_for_definition(self, name: str, line: int, token: str | None, _code: object) -> Rule:
        """The rule for a class or function that cannot be imported. The host's code for it is never read."""
        if token is not None and (cls := definitions.sent_class(token)) is not None:
            return self._rule_for_class(cls)
        if token is not None and (function := definitions.sent_function(token)) is not None:
            return held(function)
        for entry in self._objects.get(name, ()):
            if definitions.line_of(entry) == line:
                return _allowed(entry)
        if "<" in name:
            raise never_allowed(f"holds the code of {name}")
        if name in self._names:
            return _allowed(_resolve(name))
        raise not_allowed(name)

    def _rule_for_class(self, cls: type) -> Rule:
        return _allowed(cls) if self._admits(cls) else own.rule_for(cls)

    def _admits(self, cls: type) -> bool:
        name = name_of(cls)
        return name in self._names or any(entry is cls for entry in self._objects.get(name, ())) or self._has_alias(cls)

    def _has_alias(self, target: object) -> bool:
        """Whether the caller allowed it under a public name, which often differs from the one in pickles."""
        return any(own.find_imported(*name.rsplit(".", 1)) is target for name in self._names)


def _allowed(target: Any) -> Rule:
    if not callable(target):
        return held(target)
    known = listed.rule_of(target)
    if known is not None and (known.call or known.new):
        return dataclasses.replace(known, held=True)

    def new(*args: Any, **keywords: Any) -> Any:
        return target.__new__(target, *args, **keywords)

    return Rule(target, held=True, call=target, new=new if isinstance(target, type) else None, fresh=True, allowed=True)


def _resolve(name: str) -> Any:
    """Imports what the caller named, never what the host did."""
    try:
        target = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise not_allowed(name, f"which was allowed by name but cannot be imported ({error})") from error
    if isinstance(target, types.ModuleType):
        raise never_allowed(f"holds the module {name}")
    return target


def _checked_name(name: str) -> str:
    words = name.split(".")
    if name in sys.modules or len(words) < 2 or not all(word.isidentifier() or word == "<locals>" for word in words):
        raise ValueError(
            f"allow takes the full name of one type or function, such as 'package.module.Class', "
            f"and never a module or a pattern: got {name!r}"
        )
    return name


def _name_of_entry(entry: Any) -> str:
    if isinstance(entry, types.ModuleType):
        raise TypeError(f"allow takes exact types and functions, never a whole module: got {entry.__name__}")
    if not callable(entry) or not hasattr(entry, "__qualname__") or not hasattr(entry, "__module__"):
        raise TypeError(f"allow takes types, functions and their dotted names: got {entry!r}")
    return name_of(entry)
