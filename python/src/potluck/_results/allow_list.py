"""Finds the rule for a name: among those the caller allowed, then the listed ones, then the caller's own classes."""

import contextlib
import enum
import pkgutil
import sys
import types
from collections.abc import Iterable
from typing import Any

from . import definitions, listed, own
from .errors import UntrustedResult, is_dotted_name, never_allowed, not_allowed
from .rules import Rule, held, name_of

# Honest pickles use these, but allowing one would let a host reach anything, so no message advises it.
_GADGETS = {
    "builtins.getattr": "a bound method",
    "cloudpickle.cloudpickle.subimport": "a module",
    "cloudpickle.cloudpickle.dynamic_subimport": "a module",
    "cloudpickle.cloudpickle._builtin_type": "code",
    "_operator.getitem": "a type annotation or an operator",
    "operator.attrgetter": "an attribute look-up",
    "operator.methodcaller": "a method call",
}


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
        for target in self._named_targets():
            if (getattr(target, "__module__", None), getattr(target, "__qualname__", None)) == (module, name):
                return _allowed(target)
        if (function := definitions.sent_function(dotted)) is not None:
            return held(function)
        if dotted in _GADGETS:
            raise never_allowed(f"holds {_GADGETS[dotted]} ({dotted})")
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
        if name in ("builtins.method", "builtins.code"):
            raise never_allowed("holds a bound method or code")
        if "<" in name:
            raise never_allowed(f"holds the code of {name}, a lambda or a definition inside a function")
        if name in self._names:
            return _allowed(_resolve(name))
        raise not_allowed(name)

    def _rule_for_class(self, cls: type) -> Rule:
        return _allowed(cls) if self._admits(cls) else own.rule_for(cls)

    def _admits(self, cls: type) -> bool:
        name = name_of(cls)
        entries = [*self._objects.get(name, ()), *self._named_targets()]
        return name in self._names or any(entry is cls for entry in entries)

    def _named_targets(self) -> list[Any]:
        """The caller may have used a public name, which often differs from the one in pickles."""
        targets = []
        for name in self._names:
            with contextlib.suppress(UntrustedResult):
                targets.append(_resolve(name))
        return targets


def _allowed(target: Any) -> Rule:
    if not callable(target):
        return held(target)

    def new(*args: Any, **keywords: Any) -> Any:
        return target.__new__(target, *args, **keywords)

    known = listed.rule_of(target)
    check = None if known is None else known.check
    return Rule(target, held=True, call=target, new=new, fresh=True, check=check, allowed=True)


def _resolve(name: str) -> Any:
    """Imports what the caller named, never what the host did."""
    try:
        target = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise not_allowed(name, why=f"which was allowed by name but cannot be imported ({error})") from error
    if isinstance(target, types.ModuleType):
        raise never_allowed(f"holds the module {name}")
    return target


def _checked_name(name: str) -> str:
    if name in sys.modules or not is_dotted_name(name):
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
