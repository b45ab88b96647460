"""The executor: its options, and the methods of `concurrent.futures`."""

import concurrent.futures
import datetime
import functools
import multiprocessing
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from types import TracebackType
from typing import Any, NoReturn, TypeVar

from . import _dask, _native, _node
from ._calls import Calls
from ._errors import warn
from ._interpreter import prepare
from ._job import Job
from ._mapping import map_calls
from ._parcels import LARGE_STORED, Packer, Stored
from ._results import Loader

T = TypeVar("T")

THIS_MACHINE = "localhost"
_NOT_SHARED = (
    "calls run only on this machine, as the working folder is not in a shared project; to use the grid, run "
    "`potluck share` in the project's folder or pass share=True, or silence this with share=False"
)


class Executor(concurrent.futures.Executor):
    """Runs calls in other processes: across the grid in a shared project, and elsewhere on this machine.

    It starts a node of its own if none is running.

    Args:
        max_workers: The most calls that run at once. By default, as many as there are slots for.
        initializer: Called with `initargs` in each interpreter, before its first call.
        home: The node's folder. The default is `$POTLUCK_HOME`, or else `~/.local/share/potluck`.
        share: True shares the working folder for this executor alone. False keeps all calls on this machine.
        allow: Types and functions that results may hold beside the standard ones, as objects or dotted names.
        trust: Members whose results may hold anything, by name or id. Calls then run only on their machines and
            on this one, which is called "localhost".
        cpus: The CPUs of one call.
        memory: The memory of one interpreter, as bytes or as text such as "2GiB".
        disk: The disk space of one interpreter.
        gpus: The GPUs of one call.
        time: How long one call may run, as seconds, a `timedelta`, or text such as "1h30m".
        require: Which machines may run calls, such as "memory >= 16GiB".
        network: Whether calls need the network, and so run only where that is allowed.
        retries: How many attempts a failing call gets in all.
        name: What `potluck jobs` calls the job.
        cache: Reuses an earlier result for as long as the call, its variables and all that it read are unchanged.
    """

    __module__ = "potluck"

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        home: str | os.PathLike[str] | None = None,
        share: bool | None = None,
        allow: Iterable[type | Callable[..., Any] | str] = (),
        trust: Iterable[str] = (),
        cpus: int = 1,
        memory: int | str | None = None,
        disk: int | str | None = None,
        gpus: int = 0,
        time: float | str | datetime.timedelta | None = None,
        require: str | None = None,
        network: bool = False,
        retries: int = 1,
        name: str | None = None,
        cache: bool = False,
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._at_once = None if max_workers is None else _count("max_workers", max_workers, 1)
        self._cpus = _count("cpus", cpus, 1)
        self._terms = _native.Terms(
            at_once=self._at_once,
            cpus=self._cpus,
            memory=_text(memory),
            disk=_text(disk),
            gpus=_count("gpus", gpus or 0, 0),
            time=_text(time.total_seconds() if isinstance(time, datetime.timedelta) else time),
            require=require,
            network=network,
            tries=_count("retries", retries, 1),
        )
        trusted = [trust] if isinstance(trust, str) else list(trust)
        loader = Loader([allow] if isinstance(allow, str | type) else allow, trusts_all=bool(trusted))
        hosts = [member for member in trusted if member != THIS_MACHINE] if trusted else None
        options = _native.Options(
            self._terms, name=name or _script_name(), share=share, hosts=hosts, software=[sys.prefix]
        )
        self._node = _node.connect(home, (self._at_once or 1) * self._cpus)
        self._is_shared = self._node.would_share(share)
        calls = _open_calls(self._node, options, cache)
        # Whoever has this key can run code in the caller's managers. It is also new in each run.
        manager_key = None if self._is_shared or cache else bytes(multiprocessing.current_process().authkey)
        preparation = prepare, list(sys.argv), manager_key, initializer, tuple(initargs)
        self._job = Job(self._node, calls, Packer(calls, is_repeatable=cache), loader, preparation)
        weakref.finalize(self, self._job.close).atexit = False
        if share is None and not self._is_shared:
            warn(_NOT_SHARED)

    @property
    def job(self) -> str:
        """The job's id, for commands such as `potluck why`."""
        return self._job.id()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Schedules `fn(*args, **kwargs)`, with the arguments as they are now.

        A future among them, at any depth, becomes its result. If that fails or is cancelled, so is this.
        """
        if _dask.is_batch(fn) and (future := _dask.divert(fn, *args)):
            return future
        return self._job.submit(fn, args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        progress: bool | str = False,
    ) -> Iterator[T]:
        """Returns the results in order, as `map(fn, *iterables)` would.

        With `buffersize`, only that many chunks are submitted ahead of the results that have been taken, so the
        input may be endless. `progress` shows a bar, and a string is its label.
        """
        self._job.check_open()
        return map_calls(self, fn, iterables, timeout, chunksize, buffersize, progress)

    def put(self, value: T) -> Stored[T]:
        """Stores a value as it is now, for use in any argument. It travels once to each host that needs it."""
        self._job.check_open()
        parcel = self._job.packer.pack([value], LARGE_STORED, is_stored=True)
        if any(isinstance(link, Future) for link in parcel.links):
            raise TypeError("a future cannot be stored; pass it to calls as it is")
        return Stored(parcel, self._job.packer)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. The job ends when those that it has are done."""
        self._job.close()
        if cancel_futures:
            self._job.cancel_waiting()
        if wait:
            self._job.join()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._job.abort()
        self.shutdown()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an executor cannot be sent to a call; pass futures as arguments to make a graph")

    @functools.cached_property
    def _max_workers(self) -> int:
        """How many calls can run at once. Dask reads this attribute of any executor."""
        return self._at_once or max(
            1, sum(cpus // self._cpus for cpus in self._node.cpus(self._terms, self._is_shared))
        )


def _count(keyword: str, number: int, least: int) -> int:
    if operator.index(number) < least:
        raise ValueError(f"{keyword} must be greater than {least - 1}")
    return operator.index(number)


def _text(amount: object) -> str | None:
    return None if amount is None else str(amount)


def _script_name() -> str:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    return f"python {os.path.basename(script)}" if isinstance(script, str) else "python"


def _open_calls(node: _native.Node, options: _native.Options, cache: bool) -> Calls:
    """All interpreters get one hash seed, as forked ones have. Dask's shuffles count on it."""
    given = os.environ.get("PYTHONHASHSEED", "")
    seed = given if given.isdigit() else "1" if cache else str(int.from_bytes(os.urandom(4), "little") or 1)
    if not cache:
        return _native.Calls(node, options, [("PYTHONHASHSEED", seed)])
    from ._cached_calls import CachedCalls

    return CachedCalls(node, options, [("PYTHONHASHSEED", seed)])
