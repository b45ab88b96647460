"""Runs each call as a task with `--cache`, in an interpreter of its own, so that all that it reads is its own doing.

It stands in for `_native.Calls`. `_one_call` is the other side.
"""

import collections
import functools
import hashlib
import marshal
import os
import pickle
import queue
import shlex
import sys
import threading
from typing import Any

import cloudpickle

from . import _native, _one_call
from ._commands import Command, Commands
from ._results.errors import printable

_START = "import marshal, sys; sys.path[:] = marshal.load(sys.stdin.buffer); from potluck._one_call import main; main()"
_FROM_THE_CACHE = "an earlier run"
_PREPARATION = 0
_LAST_WORDS = 300
_REPEATED = (
    "a call equals one of an earlier executor in this program, and may get that call's result from the cache; "
    "if it draws random numbers, give each trial a seed as an argument"
)

_earlier_calls: set[bytes] = set()


class Object:
    """It is known by its content, so that the same call is the same bytes in every run."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.id = int.from_bytes(hashlib.sha256(data).digest(), "big")


class CachedCalls:
    def __init__(self, node: _native.Node, options: _native.Options, env: list[tuple[str, str]]) -> None:
        self._open = functools.partial(_native.Stream, node, options, True)
        self._env, self._folder = env, os.getcwd()
        self._events: queue.SimpleQueue[tuple[Any, ...] | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._commands: Commands[int] = Commands(self._open(), self, is_sparing=True)
        self._aborted: list[Commands[int]] = []
        self._unanswered: set[int] = set()
        self._interpreter: tuple[str, bytes, list[str], bytes, list[Object]] = ("", b"", [], b"", [])
        # A call is repeated to get another random result, so each repeat has a result of its own.
        self._repeats: collections.Counter[bytes] = collections.Counter()

    def job(self) -> str:
        return self._commands.id

    def object(self, data: bytes) -> Object:
        return Object(data)

    def set_interpreter(
        self, command: list[str], body: bytes, objects: list[Object], code_folders: list[tuple[str, bool]]
    ) -> None:
        """`command` is that of `Code`, whose arguments after the program are `sys.path`."""
        program_at = command.index("-c")
        path, own = command[program_at + 2 :], {folder for folder, is_own in code_folders if is_own}
        needed = {os.path.dirname(package) for package in (os.path.dirname(__file__), *cloudpickle.__path__)}
        first_path = [folder for folder in map(os.path.abspath, path) if folder not in own or folder in needed]
        line = shlex.join([*command[:program_at], "-B", "-c", _START])
        self._interpreter = line, marshal.dumps(first_path, 2), path, body, objects

    def submit(self, number: int, body: bytes, objects: list[Object]) -> None:
        with self._lock:
            if self._commands in self._aborted:
                self._commands = Commands(self._open(), self, is_sparing=True)
            line, start, path, preparation, prepared_objects = self._interpreter
            self._repeats[digest := hashlib.sha256(body).digest()[:16]] += 1
            # At a prompt, a cell is run again to get just that.
            if digest in _earlier_calls and not hasattr(sys, "ps1"):
                self.notice(_REPEATED)
            data = {thing.id: thing.data for thing in [*prepared_objects, *objects]}
            request = _one_call.Request(path, self._folder, preparation, body, data, self._repeats[digest])
            self._unanswered.add(number)
            self._commands.submit(number, lambda: Command(line, env=self._env, stdin=start + _as_bytes(request)))

    def may_have_started(self, number: int) -> bool:
        return not self._commands.is_waiting(number)

    def withdraw(self, number: int) -> bool:
        if is_withdrawn := self._commands.withdraw(number):
            self._unanswered.discard(number)
        return is_withdrawn

    def abort(self) -> None:
        with self._lock:
            self._unanswered.clear()
            self._aborted.append(self._commands)
            self._commands.cancel()

    def interrupt(self) -> None:
        self._events.put(None)

    def wait(self) -> list[tuple[Any, ...]]:
        return [event] if (event := self._events.get()) else []

    def close(self, is_cancelled: bool) -> list[tuple[Any, ...]]:
        if is_cancelled:
            self.abort()
        self._commands.finish()
        _earlier_calls.update(self._repeats)
        for commands in [self._commands, *self._aborted]:
            commands.join()
        return [event for _ in range(self._events.qsize()) if (event := self._events.get())]

    def ended(self, number: int, task: _native.Ended) -> None:
        self._unanswered.discard(number)
        host, (printed, kind, parts) = task.host or _FROM_THE_CACHE, _one_call.split_answer(task.stdout)
        for is_error, output in ((False, printed), (True, task.stderr)):
            if output:
                self._events.put(("printed", is_error, output.decode(errors="replace")))
        if kind == _one_call.RETURNED and task.failure is None:
            for path, reason in task.kept:
                self.notice(f"a call wrote {path}, which was kept, as {reason}; `potluck fetch {self.job()}` gets it")
            self._events.put(("returned", number, host, parts))
        elif kind in (_one_call.RAISED, _one_call.UNPREPARED):
            self._events.put(("raised", number if kind == _one_call.RAISED else _PREPARATION, host, parts))
        else:
            last_words = printable(task.stderr.decode(errors="replace").strip().rpartition("\n")[2], _LAST_WORDS)
            reason = task.failure or "ended its interpreter"
            self._events.put(("failed", number, host, f"{reason}: {last_words}" if last_words else reason))

    def lost(self, number: int, cause: str) -> None:
        if number in self._unanswered:
            self._events.put(("broken", cause))

    def notice(self, text: str) -> None:
        self._events.put(("notice", text))


def _as_bytes(request: _one_call.Request) -> bytes:
    return pickle.dumps(tuple(request), 5)
