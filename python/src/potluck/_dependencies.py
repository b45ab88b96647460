"""Holds a call back until the futures among its arguments are done."""

import collections
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any

from ._futures import CallFuture
from ._parcels import Packer, Parcel

_of_thread = threading.local()


def await_links(parcel: Parcel, packer: Packer, go_on: Callable[[BaseException | None], None]) -> None:
    """Replaces the parcel's futures with their results. Calls `go_on` once: with the first failure, or with nothing."""
    awaited = {place: link for place, link in enumerate(parcel.links) if isinstance(link, Future)}
    lock = threading.Lock()

    def take(place: int, future: Future[Any]) -> None:
        failure = None
        if place not in awaited:
            return
        try:
            failure = _failure_of(future)
            if failure is None:
                parcel.links[place] = _result_of(future, packer)
        except Exception as error:
            failure = error
        with lock:
            is_last = awaited.pop(place, None) is not None and (failure is not None or not awaited)
            if is_last:
                awaited.clear()
        if is_last:
            go_on(failure)

    for place, future in list(awaited.items()):
        future.add_done_callback(_Once(take, place))


class _Once:
    """A future keeps its callbacks for good, and must not keep a finished call's arguments through them."""

    def __init__(self, take: Callable[[int, Future[Any]], None], place: int) -> None:
        self._take = [take]
        self._place = place

    def __call__(self, future: Future[Any]) -> None:
        # A failure runs down a chain from callback to callback, which would pass the limit on recursion.
        due = _of_thread.__dict__.setdefault("due", collections.deque())
        due.append((self._take.pop(), self._place, future))
        if len(due) > 1:
            return
        try:
            while due:
                take, place, future = due[0]
                take(place, future)
                due.popleft()
        finally:
            due.clear()


def _failure_of(future: Future[Any]) -> BaseException | None:
    return CancelledError() if future.cancelled() else future.exception()


def _result_of(future: Future[Any], packer: Packer) -> Parcel:
    is_own = isinstance(future, CallFuture) and future._job.packer is packer
    known = future._parcel if is_own else None  # type: ignore[attr-defined]
    parcel: Parcel = (known and known()) or packer.pack([future.result()])
    if any(isinstance(link, Future) for link in parcel.links):
        raise TypeError("the result of a future that is an argument holds another future")
    if is_own:
        future._parcel = weakref.ref(parcel)  # type: ignore[attr-defined]
    return parcel
