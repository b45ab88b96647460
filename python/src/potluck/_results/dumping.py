"""Pickles a result on the host, in the forms that the caller's allow-list accepts."""

import collections
import enum
import functools
import io
import pickle
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import cloudpickle

from . import definitions, exceptions, libraries, values
from .plain import SCALARS

SMALLEST_BUFFER = 64 * 1024

_SINGLETON_TYPES = (type(None), type(...), type(NotImplemented))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if cls is types.FunctionType or issubclass(cls, type):
            if definitions.is_importable(obj):
                return NotImplemented
            return super().reducer_override(obj) if obj in _SINGLETON_TYPES else definitions.reduce(obj)
        if issubclass(cls, BaseException):
            return exceptions.reduce(obj)
        if issubclass(cls, enum.Enum):
            return values.reduce_member(obj)
        if cls is collections.defaultdict:
            return values.reduce_defaultdict(obj)
        if cls.__module__ == "zoneinfo" and getattr(obj, "key", None):
            return cls, (obj.key,)
        if issubclass(cls, typing.Generic) and "__orig_class__" in getattr(obj, "__dict__", ()):
            return values.without_attribute(obj, "__orig_class__")
        if cls is functools.partial and definitions.was_received(obj):
            return definitions.reduce(obj)
        reduction = libraries.reduce(obj)
        if reduction is NotImplemented and "numpy" in sys.modules:
            return _numpy_reducer()(obj)
        return reduction


def dump(value: object) -> list[bytes | memoryview]:
    """Returns the pickle, and then its large buffers, which are views of the value's own memory."""
    if type(value) in SCALARS:
        return [pickle.dumps(value, 5)]
    buffers: list[memoryview] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes < SMALLEST_BUFFER:
            return True
        buffers.append(view)
        return False

    return [dump_whole(value, stays_in_pickle), *buffers]


def dump_whole(value: object, buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    file = io.BytesIO()
    _Pickler(file, 5, buffer_callback).dump(value)
    return file.getvalue()


@functools.cache
def _numpy_reducer() -> Callable[[object], Any]:
    from . import arrays

    return arrays.reduce
