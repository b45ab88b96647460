"""The two kinds of Dask's work that must not go to a host as they are."""

import functools
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ._errors import warn

_DISK_SHUFFLE_KEYS = ("partd-", "zpartd-")


def is_batch(function: object) -> bool:
    dask = sys.modules.get("dask.local")
    return dask is not None and function is getattr(dask, "batch_execute_tasks", None)


def divert(run: Callable[[Any], Any], batch: list[tuple[Any, ...]]) -> Future[Any] | None:
    """Returns the future of a batch that has to run in this process."""
    # Dask's "processes" scheduler has its tasks pickle their results, and loads those itself.
    if any(loads is not sys.modules["dask.local"].identity for _, _, _, loads, *_ in batch):
        raise ValueError("Dask would load results past the allow-list; pass the executor as scheduler=, not as pool=")
    if not any(_is_disk_shuffle(name) for key, (_, inputs), *_ in batch for name in (key, *inputs)):
        return None
    warn(
        "Dask's shuffle through a temporary folder runs in this process, as hosts share no disk; "
        'pass shuffle="tasks" (shuffle_method="tasks" for a data frame) to spread it too'
    )
    return _threads().submit(run, batch)


def _is_disk_shuffle(key: object) -> bool:
    """Whether it is the key of the folder, which every task that writes or reads there takes as an input."""
    return isinstance(key, tuple) and len(key) == 1 and str(key[0]).startswith(_DISK_SHUFFLE_KEYS)


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="potluck-dask")
