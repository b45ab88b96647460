"""Pickles calls and their arguments on the caller's machine. `_unpacking` is the other side.

Each argument is pickled as a piece of its own, and each large buffer too. A large piece becomes an object, which
travels once to each host, however many calls have the same bytes.
"""

import collections
import functools
import io
import marshal
import pickle
import threading
import types
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, NoReturn, TypeVar

import cloudpickle

from . import _main_module, _native, _unpacking
from ._calls import Calls
from ._results import name_repeatably, note_sent

T = TypeVar("T")

LARGE_ARGUMENT = 64 << 10
# What `put` stores is meant for many calls, so less is worth an object.
LARGE_STORED = 1 << 10
# Objects that are kept for later calls after their own have ended. Those of the latest call always are.
_RECENT_COUNT = 32
_RECENT_BYTES = 256 << 20
_SAMPLES = 64
# Later versions write what depends on reference counts.
_PLAIN_MARSHAL = 2
_CACHED_FUNCTION = type(functools.cache(abs))


class Blob:
    """A large piece. Hosts drop it when this process does."""

    __slots__ = ("__weakref__", "data", "object")

    def __init__(self, data: bytes, calls: Calls) -> None:
        self.data = data
        self.object = calls.object(data)


class Parcel:
    """Some values as they were when it was made. Futures and stored values stand in it as numbered `links`."""

    __slots__ = ("__weakref__", "buffers", "links", "pieces")

    def __init__(self) -> None:
        self.pieces: list[bytes | Blob] = []
        self.buffers: list[Blob] = []
        self.links: list[Future[Any] | Parcel] = []


class Stored(Generic[T]):
    """From `Executor.put`. In a call's arguments, at any depth, it becomes the value. Dropping it frees the value."""

    __module__ = "potluck"

    def __init__(self, parcel: Parcel, packer: "Packer") -> None:
        self._parcel = parcel
        self._packer = packer

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stored value can only be an argument of its executor's calls")


class Packer:
    """Makes the parcels and the calls of one job. Any thread may use it."""

    def __init__(self, calls: Calls, is_repeatable: bool) -> None:
        """With `is_repeatable`, the same call is the same bytes in the next run, as far as can be."""
        self.is_repeatable = is_repeatable
        self._blobs = _Blobs(calls)

    def pack(self, values: Iterable[object], large: int = LARGE_ARGUMENT, is_stored: bool = False) -> Parcel:
        parcel, file, used = Parcel(), io.BytesIO(), []

        def blob(data: bytes | memoryview) -> Blob:
            used.append(found := self._blobs.holding(data))
            return found

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            view = buffer.raw()
            if view.nbytes >= large:
                parcel.buffers.append(blob(view))
            return view.nbytes < large

        pickler = _Pickler(file, 5, stays_in_pickle)
        pickler.packer, pickler.parcel = self, parcel
        for value in values:
            pickler.dump(value)
            piece = file.getvalue()
            parcel.pieces.append(piece if len(piece) < large else blob(piece))
            file.seek(0)
            file.truncate()
        if used and not is_stored:
            self._blobs.keep_for_a_while(used)
        return parcel

    def seal(self, parcel: Parcel) -> tuple[bytes, list[Any]]:
        """The body and the objects of a call. Its links must all be parcels by now."""
        objects: dict[int, Any] = {}
        body = pickle.dumps(_layout(parcel, objects), 5)
        if len(body) > _native.BODY_BYTES:
            body = pickle.dumps(_named(self._blobs.holding(body), objects), 5)
        return body, list(objects.values())

    def release(self) -> None:
        self._blobs.keep_none()


def _layout(parcel: Any, objects: dict[int, Any]) -> _unpacking.Layout:
    return (
        [piece if isinstance(piece, bytes) else _named(piece, objects) for piece in parcel.pieces],
        [_named(buffer, objects) for buffer in parcel.buffers],
        [_layout(link, objects) for link in parcel.links],
    )


def _named(blob: Blob, objects: dict[int, Any]) -> int:
    number: int = blob.object.id
    objects[number] = blob.object
    return number


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    packer: Packer
    parcel: Parcel

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.FunctionType:
            return note_sent(obj, _main_module.with_shared_globals(obj, super().reducer_override(obj)))
        if type(obj) is types.CodeType:
            # Hosts run this very interpreter. cloudpickle would drop the name of the file, which tracebacks need.
            return marshal.loads, (
                marshal.dumps(obj, _PLAIN_MARSHAL if self.packer.is_repeatable else marshal.version),
            )
        if self.packer.is_repeatable and isinstance(obj, type):
            name_repeatably(obj)
        if isinstance(obj, Future | Stored):
            if isinstance(obj, Stored) and obj._packer is not self.packer:
                raise ValueError("this value was stored by another executor; call `put` on this one")
            self.parcel.links.append(obj._parcel if isinstance(obj, Stored) else obj)
            return _unpacking.linked_value, (len(self.parcel.links) - 1,)
        if type(obj) is _CACHED_FUNCTION:
            return _main_module.reduce_cached(obj)
        return note_sent(obj, super().reducer_override(obj))


class _Blobs:
    """Finds the living blob that has the same bytes. Comparing them is much faster than a hash of them all."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._lock = threading.RLock()
        self._by_sample: dict[tuple[int, bytes], weakref.WeakSet[Blob]] = {}
        self._sweep_at = _RECENT_COUNT
        self._recent: collections.OrderedDict[Blob, None] = collections.OrderedDict()

    def holding(self, data: bytes | memoryview) -> Blob:
        # An odd step does not keep to the same byte of each number, which is often zero.
        sample = len(data), bytes(data[:: len(data) // _SAMPLES | 1])
        with self._lock:
            alike = self._by_sample.setdefault(sample, weakref.WeakSet())
            blob = next((blob for blob in list(alike)[-_RECENT_COUNT:] if blob.data.startswith(data)), None)
            if blob is None:
                alike.add(blob := Blob(bytes(data), self._calls))
            if len(self._by_sample) > self._sweep_at:
                self._by_sample = {sample: alike for sample, alike in self._by_sample.items() if alike}
                self._sweep_at = 2 * len(self._by_sample) + _RECENT_COUNT
            return blob

    def keep_for_a_while(self, blobs: Sequence[Blob]) -> None:
        with self._lock:
            for blob in blobs:
                self._recent[blob] = None
                self._recent.move_to_end(blob)
            size, latest = sum(len(blob.data) for blob in self._recent), len(set(blobs))
            while len(self._recent) > latest and (size > _RECENT_BYTES or len(self._recent) > _RECENT_COUNT):
                size -= len(self._recent.popitem(last=False)[0].data)

    def keep_none(self) -> None:
        with self._lock:
            self._recent.clear()
