"""The joblib backend "potluck". Keywords of `parallel_config` that joblib does not know go to its `Executor`."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import joblib
from joblib._parallel_backends import AutoBatchingMixin

if TYPE_CHECKING:
    from ._executor import Executor


def register() -> None:
    joblib.register_parallel_backend("potluck", Backend)


class _Reused:
    """The executor of the last `Parallel`, since scikit-learn makes many, and its interpreters are warm."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._key: object = None
        self._executor: Executor | None = None

    def executor(self, options: dict[str, Any]) -> "Executor":
        from ._executor import Executor

        key = (os.getpid(), os.getcwd(), os.environ.get("POTLUCK_HOME"), options)
        with self._lock:
            if self._executor is None or key != self._key or not _is_open(self._executor):
                self._executor, self._key = Executor(**options), key
            return self._executor


def _is_open(executor: "Executor") -> bool:
    try:
        executor._job.check_open()
    except RuntimeError:
        return False
    return True


_reused = _Reused()


class Backend(AutoBatchingMixin, joblib.ParallelBackendBase):  # type: ignore[misc]
    """`n_jobs=-1`, which is also the default, means every CPU that calls can use."""

    supports_retrieve_callback = True
    default_n_jobs = -1

    def __init__(
        self, nesting_level: int | None = None, inner_max_num_threads: int | None = None, **options: Any
    ) -> None:
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._options = options
        self._executor: Executor | None = None
        self._unfinished: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        # With one, joblib would run the work in this process.
        return max(2, _reused.executor(self._options)._max_workers + 1 + (n_jobs or -1))

    def configure(self, n_jobs: int | None = -1, parallel: object = None, **_hints: Any) -> int:
        self.parallel = parallel
        if n_jobs != 1:
            limit = {"max_workers": n_jobs} if n_jobs is not None and n_jobs > 0 else {}
            self._executor = _reused.executor(limit | self._options)
        return self.effective_n_jobs(n_jobs)

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], None] | None = None) -> Future[Any]:
        future = (self._executor or _reused.executor(self._options)).submit(func)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def terminate(self) -> None:
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """As with joblib's own processes, running calls are ended too."""
        if self._executor is not None and self._unfinished:
            self._executor._job.abort()
