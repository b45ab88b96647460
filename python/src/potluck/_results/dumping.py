"""Pickles a result on the host, in the forms that the caller's allow-list accepts."""

import collections
import enum
import functools
import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from . import definitions, exceptions, values

SMALLEST_BUFFER = 64 * 1024

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if cls is types.FunctionType or issubclass(cls, type):
            reduction = super().reducer_override(obj)
            if reduction is NotImplemented or (cls is type and obj.__module__ == "builtins"):
                return reduction
            return definitions.reduce(obj)
        if issubclass(cls, BaseException):
            return exceptions.reduce(obj)
        if issubclass(cls, enum.Enum):
            return values.reduce_member(obj)
        if cls is collections.defaultdict:
            return values.reduce_defaultdict(obj)
        if cls.__module__ == "zoneinfo" and getattr(obj, "key", None):
            return cls, (obj.key,)
        if "numpy" in sys.modules:
            return _numpy_reducer()(obj)
        return NotImplemented


def dump(value: object) -> list[bytes | memoryview]:
    """Returns the pickle, and then its large buffers, which are views of the value's own memory."""
    if type(value) in _SCALARS:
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
