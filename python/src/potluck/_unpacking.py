"""Rebuilds a call's function and arguments on a host. Each call gets its own, so none sees another's changes."""

import io
import mmap
import os
import pickle
import weakref
from typing import Any

# A parcel's pieces, its buffers and its links. A number is the id of an object.
Layout = tuple[list[bytes | int], list[int], list[Any]]

# A larger buffer is mapped, so the host's calls share its memory until one writes to it.
_SMALLEST_MAP = 4 << 20
# Each takes a descriptor.
_MOST_MAPS = 256

_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_linked_values: list[object] = []


def unpack(body: bytes | bytearray) -> list[Any]:
    layout = pickle.loads(body)
    return _values(pickle.loads(_read(layout)) if isinstance(layout, int) else layout)


def linked_value(number: int) -> object:
    """What a future or a stored value pickles as."""
    return _linked_values[number]


def _values(layout: Layout) -> list[Any]:
    pieces, buffers, links = layout
    _linked_values[:] = [_values(link)[0] for link in links]
    try:
        file = io.BytesIO(b"".join([piece if isinstance(piece, bytes) else _read(piece) for piece in pieces]))
        unpickler = pickle.Unpickler(file, buffers=map(_buffer, buffers))
        return [unpickler.load() for _ in pieces]
    finally:
        _linked_values.clear()


def _open(number: int) -> io.BufferedReader:
    return open(os.path.join(os.environ["POTLUCK_OBJECTS"], str(number)), "rb")


def _read(number: int) -> bytes:
    with _open(number) as file:
        return file.read()


def _buffer(number: int) -> mmap.mmap | bytearray:
    with _open(number) as file:
        size = os.fstat(file.fileno()).st_size
        if size >= _SMALLEST_MAP and len(_maps) < _MOST_MAPS:
            _maps.add(mapped := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
            return mapped
        file.readinto(copy := bytearray(size))
        return copy
