"""A user's program: starts one contender with two workers, times one workload on it, and prints figures as JSON.

Its arguments are the contender, the workload and the workload's sizes. Each contender is imported only when it starts,
as the import is part of what `first_result` times.
"""

import functools
import importlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

WARM_UP_SECONDS = 120
Figures = dict[str, float]


def results(futures: list[Any]) -> list[Any]:
    return [future.result() for future in futures]


class Pool(NamedTuple):
    submit: Callable[..., Any]
    gather: Callable[[list[Any]], list[Any]] = results
    put: Callable[[Any], Any] = lambda value: value
    map: Callable[..., Iterator[Any]] = map


Start = Callable[[], AbstractContextManager[Pool]]


@contextmanager
def process_pool() -> Iterator[Pool]:
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(2) as executor:
        yield Pool(executor.submit)


@contextmanager
def potluck_pool(share: bool = True, put: bool = True) -> Iterator[Pool]:
    import potluck

    with potluck.Executor(share=share) as executor:
        pool = Pool(executor.submit, map=executor.map)
        yield pool._replace(put=executor.put) if put else pool


@contextmanager
def dask_pool() -> Iterator[Pool]:
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield Pool(functools.partial(client.submit, pure=False), client.gather, client.scatter)


@contextmanager
def ray_pool() -> Iterator[Pool]:
    with os.popen("ip -oneline link show up") as links:
        if [link.split()[1] for link in links] != ["lo:"]:
            raise RuntimeError("Ray listens on every interface, so it runs only in a network with loopback alone")
    # The second keeps it from looking for a route out to learn its address.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    # By name, so that the type check needs no Ray.
    ray = importlib.import_module("ray")
    remote = functools.cache(ray.remote)
    with ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False, log_to_driver=False):
        yield Pool(lambda function, *args: remote(function).remote(*args), ray.get, ray.put)


def nothing() -> None:
    pass


def add(left: int, right: int) -> int:
    return left + right


def pick(array: Any, index: int) -> int:
    return int(array[index])


def occupy(modules: list[str]) -> tuple[float, float]:
    for module in modules:
        importlib.import_module(module)
    start = time.time()
    time.sleep(0.1)
    return start, time.time()


def warm_up(pool: Pool, *modules: str) -> None:
    """Two calls that overlap show that both workers are up and have imported the modules."""
    deadline = time.monotonic() + WARM_UP_SECONDS
    while time.monotonic() < deadline:
        spans = sorted(pool.gather([pool.submit(occupy, list(modules)) for _ in range(4)]))
        if any(spans[index + 1][0] < spans[index][1] for index in range(3)):
            return
    raise TimeoutError("gave up waiting for two calls to run at once")


def check(got: object, expected: object) -> None:
    if got != expected:
        raise RuntimeError(f"expected {expected!r:.200}, and got {got!r:.200}")


def seconds(pool: Pool, submit: Callable[[], list[Any]], expected: list[Any]) -> float:
    start = time.perf_counter()
    got = pool.gather(submit())
    elapsed = time.perf_counter() - start
    check(got, expected)
    return elapsed


def empty_calls(pool: Pool, count: int) -> float:
    return seconds(pool, lambda: [pool.submit(nothing) for _ in range(count)], [None] * count)


def chain(pool: Pool, length: int) -> float:
    def submit() -> list[Any]:
        total = 0
        for _ in range(length):
            total = pool.submit(add, total, 1)
        return [total]

    return seconds(pool, submit, [length])


def tree(pool: Pool, leaves: int) -> float:
    def submit() -> list[Any]:
        level: list[Any] = list(range(leaves))
        while len(level) > 1:
            sums = [pool.submit(add, left, right) for left, right in zip(level[::2], level[1::2], strict=False)]
            level = sums + level[2 * len(sums) :]
        return level

    return seconds(pool, submit, [sum(range(leaves))])


def loopback_bytes() -> int:
    with open("/proc/net/dev") as table:
        return next(int(line.partition(":")[2].split()[0]) for line in table if line.lstrip().startswith("lo:"))


def spread_array(pool: Pool, size: int, count: int) -> Figures:
    import numpy

    # Noise, so that nothing can pack it or has seen it before.
    array = numpy.random.default_rng().integers(256, size=size, dtype=numpy.uint8)
    indices = [number * size // count for number in range(count)]

    def submit() -> list[Any]:
        stored = pool.put(array)
        return [pool.submit(pick, stored, index) for index in indices]

    before = loopback_bytes()
    elapsed = seconds(pool, submit, array[indices].tolist())
    return {"array": elapsed, "sent": (loopback_bytes() - before) / size}


def calls(start: Start, count: int, trips: int) -> Figures:
    with start() as pool:
        warm_up(pool)
        empty_calls(pool, count // 50 + 1)
        singles = sorted(empty_calls(pool, 1) for _ in range(trips))
        return {"one": singles[trips // 2], "many": empty_calls(pool, count)}


def graphs(start: Start, length: int, leaves: int) -> Figures:
    with start() as pool:
        warm_up(pool)
        tree(pool, leaves // 50 + 2)
        return {"chain": chain(pool, length), "tree": tree(pool, leaves)}


def array(start: Start, size: int, count: int) -> Figures:
    with start() as pool:
        warm_up(pool, "numpy")
        spread_array(pool, size // 100, 4)
        return spread_array(pool, size, count)


def first_result(start: Start) -> Figures:
    began = time.perf_counter()
    with start() as pool:
        check(pool.gather([pool.submit(add, 1, 2)]), [3])
        return {"first": time.perf_counter() - began}


def stream(start: Start, early: int, count: int) -> Figures:
    """After `early` results and after the last, it prints a line and waits for one, so that it can be measured."""
    with start() as pool:
        warm_up(pool)
        began, taken = time.perf_counter(), 0
        for taken, result in enumerate(pool.map(add, range(count), range(count), buffersize=1000), start=1):
            check(result, 2 * (taken - 1))
            if taken in (early, count):
                paused = time.perf_counter()
                print(taken, flush=True)
                input()
                began += time.perf_counter() - paused
        check(taken, count)
        return {"stream": time.perf_counter() - began}


CONTENDERS: dict[str, Start] = {
    "pool": process_pool,
    "potluck": potluck_pool,
    "potluck-no-put": functools.partial(potluck_pool, put=False),
    "potluck-unshared": functools.partial(potluck_pool, share=False),
    "dask": dask_pool,
    "ray": ray_pool,
}
WORKLOADS: dict[str, Callable[..., Figures]] = {
    workload.__name__: workload for workload in (calls, graphs, array, first_result, stream)
}

if __name__ == "__main__":
    contender, workload, *sizes = sys.argv[1:]
    print(json.dumps(WORKLOADS[workload](CONTENDERS[contender], *map(int, sizes))))
