"""Recognises the caller's own classes, and makes plain instances of them without running their code."""

import collections
import dataclasses
import functools
import os
import sys
import types
from typing import Any

from . import listed
from .errors import not_allowed
from .rules import Rule, name_of

_IMMUTABLE = (tuple, frozenset, str, bytes, int, float, complex)
_MUTABLE = (collections.OrderedDict, collections.defaultdict, collections.deque, types.SimpleNamespace, dict, list, set)
_PLAIN_BASES = frozenset({object, *_IMMUTABLE, *_MUTABLE, collections.Counter})
_INTERFACE_MODULES = frozenset({"abc", "collections.abc", "enum", "numbers", "typing"})
_DATACLASS_SETSTATE = getattr(dataclasses, "_dataclass_setstate", None)


def _find_imported(module: str, name: str) -> Any:
    """Looks a name up without importing anything or running any `__getattr__`."""
    found: Any = sys.modules.get(module)
    for word in name.split("."):
        if not isinstance(found, types.ModuleType | type):
            return None
        found = vars(found).get(word)
        if isinstance(found, types.ModuleType):
            return None
    return found


def find_class(module: str, name: str) -> type | None:
    if not _is_own_module(module):
        return None
    found = _find_imported(module, name)
    return found if isinstance(found, type) and name_of(found) == f"{module}.{name}" else None


def rule_for(cls: type) -> Rule:
    if not _is_own(cls):
        raise not_allowed(name_of(cls))
    own_bases = [base for base in cls.__mro__ if _is_own(base)]
    for base in own_bases:
        for method in ("__del__", "__setstate__"):
            if vars(base).get(method, _DATACLASS_SETSTATE) is not _DATACLASS_SETSTATE:
                raise not_allowed(name_of(cls), why=f"whose {method} would run on data from the host")
    inherited = _listed_bases(cls, own_bases)
    check = next((rule.check for rule in inherited if rule.check), None)
    native: Any = next((base for base in cls.__mro__ if base in _IMMUTABLE or base in _MUTABLE), object)
    has_own_reduce = any("__reduce__" in vars(base) or "__reduce_ex__" in vars(base) for base in own_bases)
    call = None if native is object or has_own_reduce else functools.partial(_filled, cls, native)
    return Rule(cls, new=functools.partial(_blank, cls, native), call=call, fresh=True, check=check)


def _listed_bases(cls: type, own_bases: list[type]) -> list[Rule]:
    """The rules of the library classes that `cls` derives from. Any other library base makes it more than plain."""
    rules: list[Rule] = []
    for base in cls.__mro__:
        if base in own_bases or base in _PLAIN_BASES or base.__module__ in _INTERFACE_MODULES:
            continue
        if any(base in rule.target.__mro__ for rule in rules):
            continue
        rule = listed.rule_of(base)
        if rule is None:
            raise not_allowed(name_of(cls), why=f"which derives from {name_of(base)}")
        rules.append(rule)
    return rules


def _blank(cls: type, native: Any, /, *args: Any, **_keywords: Any) -> Any:
    if native is tuple and hasattr(cls, "_fields"):
        return tuple.__new__(cls, args)
    return native.__new__(cls, *args) if native in _IMMUTABLE else native.__new__(cls)


def _filled(cls: type, native: Any, /, *args: Any) -> Any:
    """Sets and the containers in `collections` pickle as a call of their class."""
    value = _blank(cls, native, *args)
    if native in _MUTABLE and native is not types.SimpleNamespace:
        native.__init__(value, *args)
    return value


def _is_own(cls: type) -> bool:
    # A dataclass from make_dataclass claims to come from `types`.
    return _is_own_module(cls.__module__) or (cls.__module__ == "types" and "__dataclass_fields__" in vars(cls))


def _is_own_module(name: str) -> bool:
    module = sys.modules.get(name)
    if module is None or name.partition(".")[0] == __name__.partition(".")[0]:
        return False
    path = getattr(module, "__dict__", {}).get("__file__")
    return _is_own_file(path) if isinstance(path, str) else name == "__main__"


@functools.lru_cache(maxsize=1024)
def _is_own_file(path: str) -> bool:
    for form in (os.path.abspath(path), os.path.realpath(path)):
        if {"site-packages", "dist-packages"} & set(form.split(os.sep)):
            return False
    standard_library = os.path.dirname(os.path.realpath(collections.__path__[0]))
    return not os.path.realpath(path).startswith(standard_library + os.sep)
