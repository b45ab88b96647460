"""Futures and stored values as arguments, large data, and what is freed."""

import concurrent.futures as futures
import gc
import operator
import os
import time
import weakref

import numpy as np
import pytest
from lab import run_script, wait_until

import potluck


def test_futures_become_their_results_at_any_depth(pool):
    one, two = pool.submit(abs, 1), pool.submit(abs, 2)
    nested = pool.submit(lambda *args, key: (args, key), one, [two, (one,)], key={"a": {two}})
    assert nested.result() == ((1, [2, (1,)]), {"a": {2}})
    assert pool.submit(sum, [pool.submit(abs, n) for n in range(30_000)]).result() == sum(range(30_000))


def test_a_long_chain_gives_its_result_or_its_first_failure(pool):
    for outcome in (0, KeyError("first")):
        start = last = futures.Future()
        for _ in range(3000):
            last = pool.submit(operator.add, last, 1)
        assert not last.running()
        if outcome == 0:
            start.set_result(0)
            assert last.result() == 3000
        else:
            start.set_exception(outcome)
            assert last.exception() is outcome


def test_a_failure_fails_only_what_depends_on_it(pool):
    bad, good = pool.submit(lambda: 1 / 0), pool.submit(abs, -1)
    assert pool.submit(sum, [good, bad, futures.Future()]).exception() is bad.exception()
    assert pool.submit(sum, [good, good]).result() == 2


def test_cancelling_a_call_cancels_what_depends_on_it(pool):
    first = pool.submit(abs, futures.Future())
    second = pool.submit(abs, first)
    assert first.cancel() and second.cancelled()


def test_shutdown_waits_for_the_whole_graph(pool):
    last = pool.submit(str, pool.submit(time.sleep, 0.3))
    pool.shutdown()
    assert last.result(timeout=0) == "None"


@pytest.mark.parametrize("size", [10, 100_000, 3_000_000])
def test_no_call_sees_anothers_changes_to_an_array(pool, size):
    def spoil(array):
        total = array.sum()
        array[:] = 0
        return total

    array = np.ones(size)
    stored = pool.put(array)
    before = pool.submit(spoil, array)
    array[size // 3] = 2
    calls = [pool.submit(spoil, argument) for argument in [stored, array] * 3]
    assert [call.result() for call in [before, *calls]] == [size] + [size, size + 1] * 3


def test_large_results_arrive_whole_and_writable(pool):
    def make():
        return np.arange(5_000_000), bytes(range(256)) * 4096, [np.full(20_000, n) for n in range(9)]

    made = pool.submit(make)
    numbers, text, rows = made.result()
    assert (numbers == make()[0]).all() and text == make()[1] and [row[-1] for row in rows] == list(range(9))
    assert numbers.flags.writeable and numbers.flags.aligned
    assert pool.submit(lambda made: made[0][-1], made).result() == 4_999_999


def test_a_stored_value_belongs_to_its_executor(pool, options):
    inner = pool.put(b"x" * 5000)
    assert pool.submit(lambda outer: len(outer["inner"]), pool.put({"inner": inner})).result() == 5000
    with potluck.Executor(**options) as other:
        assert "another executor" in str(other.submit(len, inner).exception())
    with pytest.raises(TypeError, match="cannot be stored"):
        pool.put([futures.Future()])


@pytest.mark.grid
@pytest.mark.parametrize("way", ["put", "argument", "global", "bytes", "result"])
def test_large_data_travels_once_to_a_host(lab, way):
    array = np.random.default_rng(1).random(1 << 20)
    with potluck.Executor() as pool:
        pool.submit(np.sum, 1).result()
        argument = {
            "put": lambda: pool.put(array),
            "bytes": array.tobytes,
            "result": lambda: pool.submit(lambda: np.random.default_rng(1).random(1 << 20)),
        }.get(way, lambda: array)()
        call = (lambda _: len(array),) * 2 if way == "global" else (len, argument)
        before = lab.bob.written_by_launchers()
        lengths = [future.result() for future in [pool.submit(*call) for _ in range(20)]]
        lengths += [pool.submit(*call).result() for _ in range(5)]
        sent = lab.bob.written_by_launchers() - before
    assert len(set(lengths)) == 1
    assert array.nbytes < sent < 1.5 * array.nbytes


def test_a_host_frees_a_value_when_the_program_drops_it(pool):
    def held():
        return [name for name in map(str, range(20)) if os.path.exists(f"{os.environ['POTLUCK_OBJECTS']}/{name}")]

    stored = pool.put(np.ones(100_000))
    assert pool.submit(len, stored).result() == 100_000
    assert len(pool.submit(held).result()) == 1
    del stored
    wait_until("the host to drop it", lambda: not pool.submit(held).result())


def test_finished_calls_are_freed_without_the_cycle_collector(pool):
    gc.disable()
    try:
        argument = np.ones(3)
        first = pool.submit(np.copy, argument)
        second = pool.submit(np.copy, first)
        references = [weakref.ref(thing) for thing in (argument, first, first.result(), second.result())]
        del argument, first, second
        wait_until("them to be freed", lambda: not any(reference() is not None for reference in references))
    finally:
        gc.enable()


def test_memory_and_disk_do_not_grow_with_the_number_of_calls(options):
    source = f"""
        import potluck, resource
        def peak(calls):
            assert sum(pool.map(abs, range(calls), buffersize=1000)) == sum(range(calls))
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        with potluck.Executor(**{options}) as pool:
            first = peak(10_000)
            print(peak(100_000) - first)
    """
    assert int(run_script(source)[0]) < 4096
    homes = [os.path.join(top, name) for top, _, names in os.walk("..") for name in names if "potluck.db" in name]
    assert all(os.path.getsize(file) < 2 << 20 for file in homes)
