"""Gives the functions of the caller's `__main__` one set of globals in each interpreter, as a module has.

They travel by value, with the globals that they name. Those replace the earlier ones, except where the interpreter
has made a global its own: its code has assigned to it, or its initializer may have filled it.
"""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

_CODE = (types.FunctionType, types.ModuleType, type)
_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes)
_ABSENT = object()

# On a host: each global as the caller last sent it.
_as_sent: dict[str, object] = {}


def with_shared_globals(function: types.FunctionType, reduction: Any) -> Any:
    """Rewrites how cloudpickle sends a function, if it is one of `__main__`."""
    if reduction is NotImplemented or function.__globals__.get("__name__") != "__main__":
        return reduction
    _, (code, _, _, _, closure), state, *_ = reduction
    return _make_function, (code, closure), state, None, None, _set_state


def reduce_cached(function: Any) -> Any:
    """`functools.cache` pickles as a name, which no host could look up in `__main__` or in a function."""
    if function.__module__ != "__main__" and "<locals>" not in function.__qualname__:
        return NotImplemented
    return _make_cached, (function.__wrapped__, function.cache_parameters())


def keep_initialized_globals() -> None:
    for name in [name for name, value in _as_sent.items() if not isinstance(value, _IMMUTABLE)]:
        del _as_sent[name]


def _make_function(code: types.CodeType, closure: Any) -> types.FunctionType:
    return types.FunctionType(code, vars(sys.modules["__main__"]), None, None, closure)


def _make_cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)  # type: ignore[no-any-return]


def _set_state(function: types.FunctionType, state: tuple[Any, dict[str, Any]]) -> None:
    namespace, slots = function.__globals__, state[1]
    for name, value in slots["__globals__"].items():
        present = namespace.get(name, _ABSENT)
        is_new_code = isinstance(value, _CODE) and isinstance(present, _CODE) and _name(value) == _name(present)
        if present is _ABSENT or present is _as_sent.get(name, _ABSENT) or is_new_code:
            namespace[name] = _as_sent[name] = value
    slots["__globals__"] = {}
    cloudpickle.cloudpickle._function_setstate(function, state)


def _name(definition: object) -> object:
    return getattr(definition, "__name__", None)
