"""`Executor.map`: chunks, a bounded look ahead, and a progress bar."""

import collections
import itertools
import operator
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from ._interpreter import run_chunk

T = TypeVar("T")


def map_calls(
    executor: Executor,
    function: Callable[..., T],
    iterables: tuple[Iterable[Any], ...],
    timeout: float | None,
    chunksize: int,
    buffersize: int | None,
    progress: bool | str,
) -> Iterator[T]:
    if chunksize < 1:
        raise ValueError("chunksize must be >= 1.")
    if buffersize is not None and not isinstance(buffersize, int):
        raise TypeError("buffersize must be an integer or None")
    if buffersize is not None and buffersize < 1:
        raise ValueError("buffersize must be None or > 0")
    deadline = None if timeout is None else time.monotonic() + timeout
    bar = _Bar(progress, iterables) if progress else None
    unsent = _submit_each(executor, function, zip(*iterables, strict=False), chunksize, bar)
    sent = collections.deque(itertools.islice(unsent, buffersize))

    def results() -> Iterator[T]:
        try:
            while sent:
                result = sent[0].result(None if deadline is None else deadline - time.monotonic())
                sent.popleft()
                sent.extend(itertools.islice(unsent, 1))
                # A result that has been handed on must not stay alive here.
                batch = result[::-1] if chunksize > 1 else [result]
                del result
                while batch:
                    yield batch.pop()
        finally:
            while sent:
                sent.pop().cancel()
            if bar is not None:
                bar.close()

    return results()


def _submit_each(
    executor: Executor,
    function: Callable[..., Any],
    rows: Iterator[tuple[Any, ...]],
    chunksize: int,
    bar: "_Bar | None",
) -> Generator[Future[Any], None, None]:
    count = 0
    while chunk := tuple(itertools.islice(rows, chunksize)):
        futures = [
            executor.submit(run_chunk, function, chunk) if chunksize > 1 else executor.submit(function, *chunk[0])
        ]
        count += len(chunk)
        if bar is not None:
            bar.follow(futures[0], len(chunk))
        yield futures.pop()
    if bar is not None:
        bar.set_total(count)


class _Bar:
    """Counts calls as they finish, in any order."""

    def __init__(self, label: bool | str, iterables: tuple[Iterable[Any], ...]) -> None:
        from tqdm.auto import tqdm

        total = min(filter(None, map(operator.length_hint, iterables)), default=None)
        self._bar = tqdm(desc=label if isinstance(label, str) else None, total=total, unit="call")
        self._lock = threading.Lock()
        self._unfinished: dict[Future[Any], int] = {}

    def follow(self, future: Future[Any], calls: int) -> None:
        with self._lock:
            self._unfinished[future] = calls
        future.add_done_callback(self._count)

    def set_total(self, calls: int) -> None:
        self._bar.total = calls

    def close(self) -> None:
        # A future's result can be read before its callbacks have run.
        for future in [future for future in self._unfinished.copy() if future.done()]:
            self._count(future)
        with self._lock:
            self._bar.close()

    def _count(self, future: Future[Any]) -> None:
        with self._lock:
            calls = self._unfinished.pop(future, 0)
            self._bar.update(0 if future.cancelled() else calls)
