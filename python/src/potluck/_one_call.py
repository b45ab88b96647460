"""The process that answers one cached call. The call is its stdin, and the answer ends its stdout."""

import importlib.machinery
import os
import pickle
import struct
import sys
import tempfile
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from . import _interpreter

RETURNED, RAISED, UNPREPARED = 1, 2, 3

_MARK = b"potluck\0"
_LENGTH = struct.Struct("<Q")
# The length of the parts with theirs, the kind of answer, and the mark.
_FOOTER = struct.Struct("<QB8s")


class Request(NamedTuple):
    path: list[str]
    folder: str
    preparation: bytes
    body: bytes
    objects: dict[int, bytes]
    repeat: int


class _EveryName:
    def __contains__(self, name: object) -> bool:
        return True


def main() -> NoReturn:
    request, process = Request(*pickle.load(sys.stdin.buffer)), os.getpid()
    _interpreter.take_over_process()
    _store(request.objects)
    _import_without_listing()
    sys.path[:] = request.path
    os.chdir(request.folder)
    answer = os.fdopen(os.dup(1), "wb")
    parts, has_raised = _interpreter.answer(request.preparation)
    if has_raised:
        kind = UNPREPARED
    else:
        parts, has_raised = _interpreter.answer(request.body)
        kind = RAISED if has_raised else RETURNED
    _interpreter.flush_output()
    if os.getpid() != process:
        os._exit(has_raised)
    # Whatever a stray thread still prints must not follow the answer.
    os.dup2(2, 1)
    views = [memoryview(part) for part in parts]
    for view in views:
        answer.writelines((_LENGTH.pack(view.nbytes), view))
    answer.write(_FOOTER.pack(sum(_LENGTH.size + view.nbytes for view in views), kind, _MARK))
    answer.close()
    _interpreter.end_process(has_raised)


def _store(objects: dict[int, bytes]) -> None:
    """Where `_unpacking` looks for them."""
    if objects:
        folder = os.environ["POTLUCK_OBJECTS"] = tempfile.mkdtemp()
        while objects:
            number, data = objects.popitem()
            with open(os.path.join(folder, str(number)), "wb") as file:
                file.write(data)


def _import_without_listing() -> None:
    """An import lists each folder of `sys.path`, so any new file beside the script would run every call again."""

    def fill_cache(finder: importlib.machinery.FileFinder) -> None:
        vars(finder)["_path_cache"] = _EveryName()

    importlib.machinery.FileFinder._fill_cache = fill_cache  # type: ignore[attr-defined]


def split_answer(stdout: bytes) -> tuple[bytes, int | None, Sequence[bytearray]]:
    """What the call printed, the kind of its answer if it gave one, and the parts. A host may have sent anything."""
    end = len(stdout) - _FOOTER.size
    length, kind, mark = _FOOTER.unpack_from(stdout, end) if end >= 0 else (0, None, b"")
    if mark != _MARK or length > end:
        return stdout, None, []
    parts, at = [], end - length
    while at + _LENGTH.size <= end:
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(stdout, at)[0]
        parts.append(bytearray(memoryview(stdout)[start:at]))
    return stdout[: end - length], kind if at == end else None, parts
