"""Lets a host name the classes and functions that travelled to it by value, so that no code has to travel back.

Classes are named by cloudpickle's tracking ids, and functions by tokens that `note_sent` gives them.
"""

import collections
import functools
import os
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from .rules import name_of

_ID_OF_CLASS = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS
_CLASS_OF_ID = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
_DEEPEST_PARAMETER = 4

# On the caller's machine: the functions that may come back, by token and, if importable, by name.
_sent: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_sent_tokens: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_namesakes: collections.Counter[str] = collections.Counter()
# On a host.
_received_tokens: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_ids_made_here: set[str] = set()


def note_sent(value: object, reduction: Any) -> Any:
    """Lets the functions in a call's estimators and defaultdicts come back in results.

    The pickler of calls returns `note_sent(obj, super().reducer_override(obj))` from its `reducer_override`. No other
    function is recorded, because a host can put a recorded one where it gets called with the host's arguments.
    """
    if type(value) is types.FunctionType:
        if reduction is not NotImplemented and (token := _sent_tokens.get(value)):
            return _with_token(token, reduction)
    elif type(value) is functools.partial:
        if token := _sent_tokens.get(value):
            return _with_token(token, value.__reduce__())
    elif isinstance(value, collections.defaultdict):
        _record(value.default_factory)
    elif _is_estimator_or_scorer(value):
        for parameter in _leaves(vars(value), _DEEPEST_PARAMETER):
            _record(parameter)
    return reduction


def name_repeatably(cls: type) -> None:
    """Gives a class that travels by value the tracking id that it will have in the next run too."""
    if cls not in _ID_OF_CLASS and not is_importable(cls):
        with cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_LOCK:
            _namesakes[name := name_of(cls)] += 1
            _CLASS_OF_ID[_ID_OF_CLASS.setdefault(cls, f"{name} {_namesakes[name]}")] = cls


def sent_class(token: str) -> type | None:
    cls: type | None = _CLASS_OF_ID.get(token)
    return cls if isinstance(cls, type) else None


def sent_function(token: str) -> Any:
    return _sent.get(token)


def is_importable(definition: object) -> bool:
    return bool(cloudpickle.cloudpickle._should_pickle_by_reference(definition))


def was_received(function: object) -> bool:
    return function in _received_tokens


def line_of(definition: Any) -> int:
    """Tells apart the lambdas of one scope, which share a name."""
    return definition.__code__.co_firstlineno if isinstance(definition, types.FunctionType) else 0


def reduce(definition: Any) -> tuple[Any, ...]:
    """Names a definition that cannot be imported. One made on the host takes its code along, for trusting callers."""
    token = (_ID_OF_CLASS if isinstance(definition, type) else _received_tokens).get(definition)
    code = None
    if token is None or token in _ids_made_here:
        known = set(_CLASS_OF_ID)
        try:
            code = cloudpickle.dumps(definition, protocol=5)
        finally:
            _ids_made_here.update(set(_CLASS_OF_ID) - known)
    name = name_of(type(definition) if type(definition) is functools.partial else definition)
    return find, (name, line_of(definition), token, code)


def find(name: str, line: int, token: str | None, code: bytes | None) -> Any:
    """Runs only for trusted hosts. For the others, the allow-list answers in its place."""
    if token is not None:
        for original in (sent_class(token), sent_function(token)):
            if original is not None:
                return original
    if code is None:
        raise pickle.UnpicklingError(f"the result refers to {name}, which no longer exists in this process")
    return pickle.loads(code)


def _with_token(token: str, reduction: Any) -> tuple[Any, ...]:
    make, args, *rest = reduction
    return _receive, (token, make, args), *rest


def _receive(token: str, make: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    function = make(*args)
    _received_tokens[function] = token
    return function


def _record(value: object) -> None:
    if type(value) in (types.FunctionType, functools.partial):
        _sent[_sent_tokens.setdefault(value, os.urandom(16).hex())] = value
    if type(value) is types.FunctionType:
        _sent[name_of(value)] = value


def _is_estimator_or_scorer(value: object) -> bool:
    for module, name in (("sklearn.base", "BaseEstimator"), ("sklearn.metrics._scorer", "_BaseScorer")):
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return True
    return False


def _leaves(value: object, depth: int) -> Iterator[object]:
    if not isinstance(value, dict | list | tuple):
        yield value
    elif depth:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item, depth - 1)
