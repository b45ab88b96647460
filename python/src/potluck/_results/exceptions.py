"""Takes exceptions apart and puts them together again without calling their constructors.

A constructor often takes other arguments than it keeps in `args`, and it is code that a host should not get to run.
"""

import builtins
import contextlib
import types
from typing import Any

from . import state

GROUP: Any = getattr(builtins, "BaseExceptionGroup", ())
# Their text is formatted from fields that only the constructor checks.
_CHECKED_BY_INIT = (UnicodeDecodeError, UnicodeEncodeError, UnicodeTranslateError)


def reduce(error: BaseException) -> Any:
    try:
        rebuild(type(error), args_of(error))
    except TypeError:
        # An extension type with a layout of its own knows best how to pickle itself.
        return NotImplemented
    return rebuild, (type(error), args_of(error)), (attributes_of(error), slots_of(error)), None, None, set_fields


def set_fields(error: BaseException, fields: tuple[dict[str, Any], dict[str, Any]]) -> None:
    state.restore(error, fields, allowed=False)


def rebuild(cls: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    native: Any = next(
        base for base in cls.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException)
    )
    error: BaseException = native.__new__(cls, *args) if issubclass(cls, GROUP) else native.__new__(cls)
    if native in _CHECKED_BY_INIT:
        with contextlib.suppress(TypeError):
            native.__init__(error, *args)
    vars(BaseException)["args"].__set__(error, args)
    return error


def args_of(error: Any) -> tuple[Any, ...]:
    return (error.message, list(error.exceptions)) if isinstance(error, GROUP) else tuple(error.args)


def attributes_of(error: BaseException) -> dict[str, Any]:
    return {name: value for name, value in vars(error).items() if name == "__notes__" or not name.endswith("__")}


def slots_of(error: BaseException) -> dict[str, Any]:
    """The fields outside `__dict__`, such as `errno`, `code` and a subclass's `__slots__`."""
    slots = {}
    for base in type(error).__mro__:
        if base is GROUP or base in _CHECKED_BY_INIT:
            continue
        for name, slot in vars(base).items():
            if type(slot) is not types.MemberDescriptorType or name.endswith("__"):
                continue
            # This one is the whole object that lacked the attribute.
            if (base, name) == (AttributeError, "obj"):
                continue
            with contextlib.suppress(AttributeError):
                value = slot.__get__(error)
                # A built-in field that was never set reads as None, but prints differently from one set to None.
                if value is not None or base.__module__ != "builtins":
                    slots[name] = value
    return slots
