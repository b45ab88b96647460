"""A job that gets lines of bash as they come, with two threads however many there are."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, Protocol, TypeVar

from . import _native

Key = TypeVar("Key", bound=Hashable)
Key_contra = TypeVar("Key_contra", contravariant=True)

_BATCH = 1000
_BATCH_BYTES = 64 << 20
_ENDED_STATES = ("succeeded", "failed", "cancelled")


@dataclasses.dataclass(frozen=True)
class Command:
    """`inputs` and `outputs` are patterns, as for `--in` and `--out`."""

    line: str
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    env: Sequence[tuple[str, str]] = ()
    stdin: bytes | None = None


class Listener(Protocol[Key_contra]):
    """It is called on the job's own threads. Each command that is not withdrawn is either `ended` or `lost`."""

    def ended(self, key: Key_contra, task: _native.Ended) -> None: ...
    def lost(self, key: Key_contra, cause: str) -> None: ...
    def notice(self, text: str) -> None: ...


class Commands(Generic[Key]):
    """With `is_sparing`, the node gets only as many as keep its slots busy, and the rest can still be withdrawn."""

    def __init__(self, stream: _native.Stream, listener: Listener[Key], is_sparing: bool) -> None:
        self.stream, self.id = stream, stream.job()
        self._listener = listener
        self._is_sparing = is_sparing
        self._news = threading.Condition()
        # A command is made only as it is added, since it may be large.
        self._waiting: dict[Key, Callable[[], Command]] = {}
        self._added: dict[int, Key] = {}
        self._count = 0
        self._most_added = 2
        self._is_finishing = False
        self._end: str | None = None
        self._threads = [
            threading.Thread(target=run, name="potluck", daemon=True) for run in (self._feed, self._follow)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, key: Key, make: Callable[[], Command]) -> None:
        with self._news:
            if (end := self._end) is None:
                self._waiting[key] = make
                return self._news.notify()
        self._listener.lost(key, end)

    def is_waiting(self, key: Key) -> bool:
        return key in self._waiting

    def withdraw(self, key: Key) -> bool:
        with self._news:
            return self._waiting.pop(key, None) is not None

    def finish(self) -> None:
        """The job ends when the commands that it has are done."""
        with self._news:
            self._is_finishing = True
            self._news.notify()

    def cancel(self) -> None:
        with contextlib.suppress(RuntimeError):
            self.stream.cancel()

    def has_ended(self) -> bool:
        return not any(thread.is_alive() for thread in self._threads)

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _room(self) -> int:
        return min(self._most_added - len(self._added), _BATCH) if self._is_sparing else _BATCH

    def _feed(self) -> None:
        while True:
            with self._news:
                self._news.wait_for(lambda: self._end or (self._room() > 0 if self._waiting else self._is_finishing))
                if self._end or not self._waiting:
                    break
            self._add(self._take_batch())
        # If this fails, the other thread hears why.
        with contextlib.suppress(RuntimeError):
            self.stream.finish()

    def _take_batch(self) -> list[tuple[Key, Command]]:
        batch: list[tuple[Key, Command]] = []
        size, room = 0, self._room()
        while len(batch) < room and size < _BATCH_BYTES:
            with self._news:
                if not self._waiting:
                    break
                make = self._waiting.pop(key := next(iter(self._waiting)))
            batch.append((key, command := make()))
            size += len(command.stdin or b"")
        return batch

    def _add(self, batch: list[tuple[Key, Command]]) -> None:
        numbers = range(self._count + 1, self._count + 1 + len(batch))
        with self._news:
            # A task may end before `add` returns.
            self._added.update(zip(numbers, (key for key, _ in batch), strict=True))
            cause = self._end
        if cause is None:
            try:
                self.stream.add([command for _, command in batch])
                self._count += len(batch)
                return
            except RuntimeError as error:
                cause = str(error)
        with self._news:
            batch = [
                item for number, item in zip(numbers, batch, strict=True) if self._added.pop(number, None) is not None
            ]
        if len(batch) > 1 and self._end is None:
            # One bad command must not fail the others.
            self._add(batch[: len(batch) // 2])
            self._add(batch[len(batch) // 2 :])
        else:
            for key, _ in batch:
                self._listener.lost(key, cause)

    def _follow(self) -> None:
        try:
            while (state := self._take_update()) not in _ENDED_STATES:
                pass
            end = f"job {self.id} has {'been ' * (state == 'cancelled')}{state}"
        except Exception as error:
            end = str(error)
            self.cancel()
        with self._news:
            self._end, keys = end, [*self._added.values(), *self._waiting]
            self._added, self._waiting = {}, {}
            self._news.notify()
        for key in keys:
            self._listener.lost(key, end)
        self.stream.close()

    def _take_update(self) -> str:
        state, running, ended, notices = self.stream.next()
        for text in notices:
            self._listener.notice(text)
        for task in ended:
            # A task that the user retries comes again.
            if (key := self._added.get(task.task)) is not None:
                self._listener.ended(key, task)
        with self._news:
            for task in ended:
                self._added.pop(task.task, None)
            if ended or running:
                self._most_added = 2 * (running + len(ended)) + 2
            self._news.notify()
        return state
