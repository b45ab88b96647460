"""The Potluck jobs of a workflow: one for each kind of needs, for as long as it has tasks."""

import threading
from typing import Any, Protocol

from potluck import _native
from potluck._commands import Command, Commands

from .needs import Needs

# Each has a few threads and connections. Jobs with yet other needs wait for one to end.
MOST_AT_ONCE = 64


class Reporter(Protocol):
    def ended(self, job: Any, task: _native.Ended, stream: _native.Stream) -> None: ...
    def lost(self, job: Any, cause: str) -> None: ...
    def notice(self, text: str) -> None: ...


class Streams:
    def __init__(self, node: _native.Node, reporter: Reporter) -> None:
        self.reporter = reporter
        self._node = node
        self._lock = threading.RLock()
        self._open: dict[Needs, _Stream] = {}
        self._waiting: dict[Needs, list[tuple[Any, Command]]] = {}
        self._all: list[Commands[Any]] = []

    def submit(self, needs: Needs, job: Any, command: Command) -> None:
        with self._lock:
            self._waiting.setdefault(needs, []).append((job, command))
            if needs in self._open or len(self._open) < MOST_AT_ONCE:
                self._pass_on(needs)

    def _pass_on(self, needs: Needs) -> None:
        waiting = self._waiting.pop(needs)
        if needs not in self._open:
            try:
                self._open[needs] = _Stream(self, needs, _native.Stream(self._node, needs.options(), False))
            except (RuntimeError, ValueError) as error:
                for job, _ in waiting:
                    self.reporter.lost(job, str(error))
                return
            self._all = [self._open[needs].commands, *(it for it in self._all if not it.has_ended())]
        stream = self._open[needs]
        stream.unfinished += len(waiting)
        for job, command in waiting:
            stream.submit(job, command)

    def note_end_of_task(self, needs: Needs) -> None:
        with self._lock:
            stream = self._open[needs]
            stream.unfinished -= 1
            if stream.unfinished == 0:
                self._open.pop(needs).commands.finish()
                while self._waiting and len(self._open) < MOST_AT_ONCE:
                    self._pass_on(next(iter(self._waiting)))

    def cancel(self) -> None:
        with self._lock:
            self._waiting.clear()
            for stream in self._open.values():
                stream.commands.cancel()

    def join(self) -> None:
        while running := [commands for commands in self._all if not commands.has_ended()]:
            running[0].join()


class _Stream:
    def __init__(self, streams: Streams, needs: Needs, stream: _native.Stream) -> None:
        self._streams, self._needs, self._stream = streams, needs, stream
        self.unfinished = 0
        self.commands: Commands[Any] = Commands(stream, self, is_sparing=False)

    def submit(self, job: Any, command: Command) -> None:
        self.commands.submit(job, lambda: command)

    def ended(self, job: Any, task: _native.Ended) -> None:
        self._streams.reporter.ended(job, task, self._stream)
        self._streams.note_end_of_task(self._needs)

    def lost(self, job: Any, cause: str) -> None:
        self._streams.note_end_of_task(self._needs)
        self._streams.reporter.lost(job, cause)

    def notice(self, text: str) -> None:
        self._streams.reporter.notice(text)
