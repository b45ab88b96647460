"""The future of one call."""

import threading
import weakref
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from ._job import Job
    from ._parcels import Parcel

T = TypeVar("T")


class CallFuture(Future[T]):
    """Only the job knows whether its call has started. Ctrl-C during a wait for it cancels all the job's calls."""

    def __init__(self, job: "Job", number: int) -> None:
        super().__init__()
        self._job = job
        self._number = number
        self._waiters = _Waiters()
        self._waiters.job = job
        # Its result, for as long as calls that take it as an argument have it.
        self._parcel: weakref.ref[Parcel] | None = None

    def cancel(self) -> bool:
        if self._job.withdraw(self._number):
            self._mark_cancelled()
        return self.cancelled()

    def running(self) -> bool:
        return not self.done() and self._job.may_have_started(self._number)

    def result(self, timeout: float | None = None) -> T:
        try:
            return super().result(timeout)
        except KeyboardInterrupt:
            self._hear_interrupt()
            raise
        finally:
            # The exception's traceback would hold this frame, and so the future and the exception, in a cycle.
            del self

    def exception(self, timeout: float | None = None) -> BaseException | None:
        try:
            return super().exception(timeout)
        except KeyboardInterrupt:
            self._hear_interrupt()
            raise

    def _hear_interrupt(self) -> None:
        # If it is done, the call itself has raised that.
        if not self.done():
            self._job.abort()

    def _mark_cancelled(self) -> None:
        Future.cancel(self)
        self.set_running_or_notify_cancel()


class _Waiters(list[Any]):
    """`wait` and `as_completed` leave a waiter here, and then wait for its event. Nothing else tells of them."""

    __slots__ = ("job",)
    job: "Job"

    def append(self, waiter: Any) -> None:
        if type(waiter.event) is threading.Event:
            waiter.event.__class__ = _InterruptibleEvent
            vars(waiter.event)["jobs"] = set()
        if isinstance(waiter.event, _InterruptibleEvent):
            waiter.event.jobs.add(self.job)
        super().append(waiter)


class _InterruptibleEvent(threading.Event):
    jobs: "set[Job]"

    def wait(self, timeout: float | None = None) -> bool:
        try:
            return super().wait(timeout)
        except KeyboardInterrupt:
            for job in self.jobs:
                job.abort()
            raise
