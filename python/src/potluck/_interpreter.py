"""The process that answers calls on a host. Its launcher speaks the frames of `potluck_proto::calls` with it."""

import contextlib
import functools
import gc
import importlib
import io
import os
import socket
import struct
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from . import _imports, _main_module
from ._results import dump, dump_exception
from ._unpacking import unpack

_DESCRIPTOR = 7
_HEADER = struct.Struct("<BQI")
_FRAME_BYTES = 256 << 10
_BEGIN, _CALL, _PIECE, _LAST_PIECE, _READY, _DONE = 1, 2, 3, 4, 9, 14
_PREPARATION = 0

_Parts = Sequence[bytes | memoryview]


def main() -> NoReturn:
    take_over_process()
    launcher = socket.socket(fileno=_DESCRIPTOR)
    launcher.set_inheritable(False)
    frames, process, folder = launcher.makefile("rb"), os.getpid(), os.getcwd()
    launcher.sendall(_HEADER.pack(_READY, 0, 0))
    while len(header := frames.read(_HEADER.size)) == _HEADER.size:
        kind, call, length = _HEADER.unpack(header)
        body = frames.read(length)
        if kind == _BEGIN:
            # The project has been mounted anew beneath this process.
            os.chdir(folder)
            importlib.invalidate_caches()
        elif kind == _CALL:
            parts, has_raised = answer(body)
            flush_output()
            if os.getpid() != process:
                os._exit(has_raised)
            _send(launcher, call, parts, has_raised)
            del parts
            if call == _PREPARATION:
                folder = os.getcwd()
    end_process(0)


def prepare(
    argv: list[str], manager_key: bytes | None, initializer: Callable[..., object] | None, initargs: tuple[Any, ...]
) -> None:
    """The first call of every interpreter. With `manager_key`, calls can use the caller's `multiprocessing.Manager`."""
    sys.argv = argv
    if manager_key is not None:
        process = functools.partial(importlib.import_module, "multiprocessing.process")
        _imports.after_import("multiprocessing", lambda: setattr(process().current_process(), "authkey", manager_key))
    if initializer is not None:
        initializer(*initargs)
    _main_module.keep_initialized_globals()


def run_chunk(function: Callable[..., Any], chunk: Sequence[tuple[Any, ...]]) -> list[Any]:
    return [function(*args) for args in chunk]


def take_over_process() -> None:
    # Caches would only be thrown away with the view that they are written to.
    sys.dont_write_bytecode = True
    namespace = vars(sys.modules["__main__"])
    for name in [name for name in namespace if not name.startswith("__")]:
        del namespace[name]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True, write_through=False)


def answer(body: bytes) -> tuple[_Parts, bool]:
    try:
        (function, keywords), *values = unpack(body)
        count = len(values) - len(keywords)
        return dump(function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))), False
    except BaseException as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        return [text.encode(errors="backslashreplace"), *dump_exception(error)], True


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 (this runs for every call)
            stream.flush()
        except Exception:
            pass


def _send(launcher: socket.socket, call: int, parts: _Parts, has_raised: bool) -> None:
    last = b""
    for part in parts:
        view = memoryview(part)
        while len(view) > _FRAME_BYTES:
            launcher.sendall(last + _HEADER.pack(_PIECE, call, _FRAME_BYTES))
            launcher.sendall(view[:_FRAME_BYTES])
            last, view = b"", view[_FRAME_BYTES:]
        if len(last) > _FRAME_BYTES:
            launcher.sendall(last)
            last = b""
        last += _HEADER.pack(_LAST_PIECE, call, len(view)) + view
    launcher.sendall(last + _HEADER.pack(_DONE, call, 1) + bytes([has_raised]))


def end_process(status: int) -> NoReturn:
    """The launcher waits for the files that calls left open, and a call's stray thread must not hold it up."""
    if logging := sys.modules.get("logging"):
        logging.shutdown()
    files = [thing for thing in gc.get_objects() if issubclass(type(thing), io.IOBase)]
    for file in sorted(files, key=_depth):
        with contextlib.suppress(Exception):
            file.close()
    os._exit(status)


def _depth(file: io.IOBase) -> int:
    """A layer such as gzip can write its end only while the file beneath it is still open."""
    if isinstance(file, io.TextIOBase):
        return 0
    return 3 if isinstance(file, io.FileIO) else 2 if isinstance(file, io.BufferedWriter | io.BufferedRandom) else 1
