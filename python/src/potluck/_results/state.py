"""Gives a new instance its attributes, without running its properties or its `__setattr__`."""

import enum
import types
from typing import Any

from .errors import never_allowed, not_allowed, printable
from .rules import name_of

# `pickle` and `copy` look these up on the instance, so an attribute of the same name would steer them.
_STEERING = frozenset(
    {"__class__", "__copy__", "__deepcopy__", "__getstate__", "__setstate__"}
    | {"__getnewargs__", "__getnewargs_ex__", "__reduce__", "__reduce_ex__"}
)
_HARMLESS = frozenset({"__doc__", "__name__", "__notes__", "__version__"})


def is_shared(value: object) -> bool:
    """Whether the rest of the program can see this object, whatever made it."""
    return isinstance(value, type | types.FunctionType | types.MethodType | types.ModuleType | enum.Enum)


def restore(target: Any, state: Any, allowed: bool) -> None:
    cls = type(target)
    # An exception's own __setstate__ assigns attributes, which would run properties.
    set_state = None if isinstance(target, BaseException) else getattr(cls, "__setstate__", None)
    if set_state is not None:
        if type(state) is tuple:
            set_state(target, tuple(_checked(part, cls, allowed) for part in state))
        else:
            set_state(target, _checked(state, cls, allowed))
        return
    attributes, slots = state if type(state) is tuple else (state, None)
    if attributes is not None:
        object.__getattribute__(target, "__dict__").update(_checked(dict(attributes), cls, allowed))
    if slots is not None:
        for name, value in _checked(dict(slots), cls, allowed).items():
            _slot(cls, name).__set__(target, value)


def _slot(cls: type, name: str) -> types.MemberDescriptorType:
    for base in cls.__mro__:
        # Printing one of these reads its fields without checking their types.
        if base in (UnicodeDecodeError, UnicodeEncodeError, UnicodeTranslateError):
            continue
        if isinstance(slot := vars(base).get(name), types.MemberDescriptorType):
            return slot
    raise never_allowed(f"sets {name!r}, which is not a slot of {cls.__name__}")


def _checked(state: Any, cls: type, allowed: bool) -> Any:
    """A dict is copied, because the pickle could add to the original after the check."""
    if not isinstance(state, dict):
        return state
    if allowed:
        refused = [name for name in state if name in _STEERING]
    else:
        state = dict(dict.items(state))
        refused = [name for name in state if type(name) is not str or (_is_special(name) and name not in _HARMLESS)]
    if refused and type(refused[0]) is str and refused[0] not in _STEERING:
        raise not_allowed(name_of(cls), why=f"with the special attribute {printable(refused[0])}")
    if refused:
        raise never_allowed(f"gives a {cls.__name__} the attribute {refused[0]!r}")
    return state.copy()


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
