"""An executor's calls, from `submit` to their futures' results. It outlives its executor until they are done."""

import contextlib
import contextvars
import functools
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from . import _native
from ._calls import Calls
from ._code import Code
from ._dependencies import await_links
from ._errors import call_failed, remote_traceback, warn, warn_in_background
from ._futures import CallFuture
from ._parcels import Packer, Parcel
from ._results import DamagedResult, Loader, UntrustedResult
from ._settings import warn_of_variables

_PREPARATION = 0

_living: "weakref.WeakSet[Job]" = weakref.WeakSet()
_is_exiting = False


class _Call:
    __slots__ = ("future", "is_held_back", "parcel", "values")

    def __init__(self, future: CallFuture[Any], parcel: Parcel, values: object) -> None:
        self.future = future
        self.parcel = parcel
        # Its result may name classes and functions in these, which are only known while they exist.
        self.values = values
        self.is_held_back = any(isinstance(link, Future) for link in parcel.links)


class Job:
    """Whoever takes a call out of `_unanswered` settles its future, and does so without holding the lock."""

    def __init__(
        self, node: _native.Node, calls: Calls, packer: Packer, loader: Loader, preparation: tuple[Any, ...]
    ) -> None:
        self.packer = packer
        self._node = node
        self._calls = calls
        self._loader = loader
        self._preparation = preparation
        self._code = Code()
        self._last_id = calls.job()
        self._process, self._folder = os.getpid(), os.getcwd()
        self._variables = dict(os.environ)
        self._lock = threading.RLock()
        self._numbers = itertools.count(_PREPARATION + 1)
        self._unanswered: dict[int, _Call] = {}
        self._is_closing = self._was_aborted = False
        self._broken: tuple[str, BaseException | None] | None = None
        # A notebook shows what is printed under the cell that this names.
        self._context = contextvars.copy_context()
        # Ctrl-C in `Thread.join` makes Python before 3.13 take the thread for ended.
        self._ended = threading.Event()
        self._collector = threading.Thread(target=self._collect, name="potluck", daemon=True)
        self._collector.start()
        _living.add(self)

    def id(self) -> str:
        with contextlib.suppress(RuntimeError):
            self._last_id = self._calls.job()
        return self._last_id

    def check_open(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("an executor works only in the process that made it, and this is a fork")
        if self._broken:
            raise self._breakage()
        if self._is_closing:
            raise RuntimeError(f"cannot schedule new futures after {'interpreter ' * _is_exiting}shutdown")

    def submit(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
        self.check_open()
        number = next(self._numbers)
        future: CallFuture[Any] = CallFuture(self, number)
        values = ((function, tuple(kwargs)), *args, *kwargs.values())
        try:
            call = _Call(future, self.packer.pack(values), values)
        except Exception as error:
            future.set_exception(error)
            return future
        if os.getcwd() != self._folder:
            warn(f"calls still run in {self._folder}, which was the working folder when their executor was made")
        if number == _PREPARATION + 1:
            # A forked pool takes its variables now.
            warn_of_variables(self._variables)
        with self._lock:
            self.check_open()
            self._renew_interpreters()
            self._context, self._was_aborted = contextvars.copy_context(), False
            self._unanswered[number] = call
            if not call.is_held_back:
                self._calls.submit(number, *self.packer.seal(call.parcel))
                return future
        await_links(call.parcel, self.packer, functools.partial(self._release, number))
        return future

    def _renew_interpreters(self) -> None:
        try:
            if self._code.has_changed():
                body, objects = self.packer.seal(self._pack_preparation())
                self._calls.set_interpreter(self._code.command(), body, objects, self._code.folders())
        except BaseException:
            self._code.forget()
            raise

    def _pack_preparation(self) -> Parcel:
        function, *args = self._preparation
        parcel = self.packer.pack([(function, ()), *args], is_stored=True)
        if any(isinstance(link, Future) for link in parcel.links):
            raise TypeError("an initializer cannot take a future; pass its result")
        return parcel

    def _release(self, number: int, failure: BaseException | None) -> None:
        with self._lock:
            call = self._unanswered.get(number)
            if call is None:
                return
            if failure is None:
                call.is_held_back = False
                return self._calls.submit(number, *self.packer.seal(call.parcel))
            self._take(number)
        if type(failure) is CancelledError:
            call.future._mark_cancelled()
        else:
            call.future.set_exception(failure)

    def _take(self, number: int) -> _Call | None:
        with self._lock:
            call = self._unanswered.pop(number, None)
            if self._is_closing and not self._unanswered:
                self._calls.interrupt()
            return call

    def _take_all(self) -> list[CallFuture[Any]]:
        with self._lock:
            calls, self._unanswered = self._unanswered, {}
            self._calls.abort()
            self._calls.interrupt()
            return [call.future for call in calls.values()]

    def may_have_started(self, number: int) -> bool:
        with self._lock:
            call = self._unanswered.get(number)
            return call is None or (not call.is_held_back and self._calls.may_have_started(number))

    def withdraw(self, number: int) -> bool:
        """If it returns true, the call never runs, and its future is the caller's to cancel."""
        with self._lock:
            call = self._unanswered.get(number)
            if call is None or os.getpid() != self._process or not (call.is_held_back or self._calls.withdraw(number)):
                return False
            return self._take(number) is not None

    def cancel_waiting(self) -> None:
        with self._lock:
            # The last first, so that none is sent for an earlier one's being withdrawn.
            calls = [call for number, call in reversed(list(self._unanswered.items())) if self.withdraw(number)]
        for call in reversed(calls):
            call.future._mark_cancelled()

    def abort(self) -> None:
        """Cancels every call, and ends those that are running."""
        if os.getpid() == self._process:
            self._was_aborted = True
            for future in self._take_all():
                future._mark_cancelled()

    def close(self) -> None:
        """Takes no more calls. The garbage collector may call it anywhere, so it takes no lock."""
        self._is_closing = True
        if os.getpid() == self._process:
            self._calls.interrupt()

    def join(self) -> None:
        if threading.current_thread() is self._collector or os.getpid() != self._process:
            return
        try:
            self._ended.wait()
        except KeyboardInterrupt:
            self.abort()
            self._ended.wait()
            raise
        self._collector.join()

    def _collect(self) -> None:
        try:
            while not self._is_over():
                self._hear_all(self._calls.wait())
        except BaseException as error:
            self._break("the thread that collects results has failed", error)
        finally:
            self.id()
            self.packer.release()
            self._preparation = ()
            try:
                self._hear_all(self._calls.close(self._was_aborted or self._broken is not None))
            finally:
                self._node.close()
                self._ended.set()

    def _is_over(self) -> bool:
        with self._lock:
            return (self._is_closing or self._broken is not None) and not self._unanswered

    def _hear_all(self, events: list[tuple[Any, ...]]) -> None:
        events.reverse()
        while events:
            match events.pop():
                case "returned", number, host, parts:
                    self._deliver(number, host, parts)
                case "raised", number, host, parts:
                    error = self._loader.load_exception(parts[1:])
                    BaseException.__cause__.__set__(error, remote_traceback(host, parts[0] if parts else b""))  # type: ignore
                    self._fail(number, error)
                case "failed", number, host, reason:
                    self._fail(number, call_failed(host, reason))
                case "printed", is_error, text:
                    self._context.run(_print, is_error, text)
                case "notice", text:
                    self._context.run(warn_in_background, text)
                case "broken", reason:
                    self._break(reason, None)

    def _deliver(self, number: int, host: str, parts: list[bytearray]) -> None:
        if (call := self._take(number)) is None:
            return
        try:
            result = self._loader.load(parts)
        except (UntrustedResult, DamagedResult) as error:
            error.args = (f"from {host}, {error}",)
            call.future.set_exception(error.with_traceback(None))
        except BaseException as error:
            call.future.set_exception(error)
        else:
            call.future.set_result(result)

    def _fail(self, number: int, error: BaseException) -> None:
        if number == _PREPARATION:
            self._break("an interpreter could not be prepared, as its initializer failed", error)
        elif call := self._take(number):
            call.future.set_exception(error)

    def _break(self, reason: str, cause: BaseException | None) -> None:
        with self._lock:
            self._broken = self._broken or (reason, cause)
            futures = self._take_all()
        for future in futures:
            future.set_exception(self._breakage())

    def _breakage(self) -> BrokenProcessPool:
        reason, cause = self._broken or ("", None)
        error = BrokenProcessPool(reason)
        error.__cause__ = cause
        return error


def _print(is_error: bool, text: str) -> None:
    # A closed pipe is for the program's own next print to report.
    with contextlib.suppress(Exception):
        stream = sys.stderr if is_error else sys.stdout
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))


def _finish_all() -> None:
    """As `ProcessPoolExecutor` does, the program waits for its calls, unless Ctrl-C has ended it."""
    global _is_exiting
    _is_exiting = True
    jobs = list(_living)
    for job in jobs:
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            job.abort()
        job.close()
    for job in jobs:
        job.join()


threading._register_atexit(_finish_all)  # type: ignore[attr-defined]
