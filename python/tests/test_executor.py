"""The methods of `concurrent.futures`, on this machine and on another node."""

import asyncio
import concurrent.futures as futures
import gc
import itertools
import multiprocessing
import os
import threading
import time
import warnings

import pytest
from lab import run_script, wait_until

import potluck


def test_calls_run_in_other_processes_with_arguments_and_keywords(pool):
    assert pool.submit(lambda a, b=0, *, fn: (a, b, fn), 1, b=2, fn=3).result() == (1, 2, 3)
    assert pool.submit(os.getpid).result() != os.getpid()
    assert isinstance(pool, futures.Executor)
    assert pool.job.isdigit()


@pytest.mark.parametrize("keywords", [{}, {"chunksize": 7}, {"buffersize": 3}, {"chunksize": 4, "buffersize": 2}])
def test_map_keeps_the_order(pool, keywords):
    assert list(pool.map(lambda a, b: [a * b], range(100), range(1, 99), **keywords)) == [
        [a * (a + 1)] for a in range(98)
    ]


def test_map_with_a_buffer_takes_endless_input(pool):
    assert list(itertools.islice(pool.map(abs, itertools.count(), buffersize=4), 50)) == list(range(50))


def test_map_times_out_and_cancels_the_rest(options):
    with potluck.Executor(1, **options) as pool:
        results = pool.map(time.sleep, [2, 600, 600], timeout=0.2)
        with pytest.raises(futures.TimeoutError):
            next(results)


def test_map_shows_progress_only_if_asked(pool, capsys):
    assert sum(pool.map(abs, range(5))) == 10
    assert capsys.readouterr().err == ""
    assert sum(pool.map(abs, iter(range(25)), chunksize=4, progress="sweep")) == 300
    last = capsys.readouterr().err.split("\r")[-1]
    assert "sweep" in last and "25/25" in last


def test_waiting_and_callbacks(pool):
    seen = []
    calls = [pool.submit(pow, n, 2) for n in range(20)]
    for call in calls:
        call.add_done_callback(lambda call: seen.append(call.result()))
    assert sorted(call.result() for call in futures.as_completed(calls)) == [n * n for n in range(20)]
    failing = pool.submit(lambda: 1 / 0)
    assert failing in futures.wait([failing, futures.Future()], return_when=futures.FIRST_EXCEPTION).done
    pool.shutdown()
    assert sorted(seen) == [n * n for n in range(20)]


def test_a_waiting_call_can_be_cancelled_and_a_running_one_cannot(options, capsys):
    with potluck.Executor(1, **options) as pool:
        slow, waiting = pool.submit(time.sleep, 1), pool.submit(print, "ran")
        wait_until("the first call to start", slow.running)
        assert not slow.cancel()
        assert not waiting.running() and waiting.cancel()
        assert futures.wait([waiting], timeout=0).done == {waiting}
    assert slow.result() is None and waiting.cancelled()
    assert capsys.readouterr().out == ""


def test_shutdown_can_cancel_what_waits(options):
    pool = potluck.Executor(1, **options)
    calls = [pool.submit(time.sleep, seconds) for seconds in (1, 600, 600)]
    wait_until("the first call to start", calls[0].running)
    pool.shutdown(cancel_futures=True)
    assert [call.cancelled() for call in calls] == [False, True, True]
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_many_threads_share_an_executor(pool):
    with futures.ThreadPoolExecutor(8) as threads:
        sums = threads.map(lambda k: sum(pool.submit(int.__mul__, k, n).result() for n in range(50)), range(16))
        assert list(sums) == [k * 1225 for k in range(16)]


def test_asyncio_can_await_calls(pool):
    async def main():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, pow, n, 3) for n in range(10)))

    assert asyncio.run(main()) == [n**3 for n in range(10)]


def test_max_workers_bounds_the_calls_at_once(options):
    def span():
        began = time.time()
        time.sleep(0.1)
        return began, time.time()

    with potluck.Executor(1, **options) as pool:
        spans = sorted(call.result() for call in [pool.submit(span) for _ in range(6)])
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))


def test_with_no_node_max_workers_may_pass_the_cpus(folder):
    def meet(name, count):
        open(f"{name}.here", "w").close()
        while len(os.listdir()) < count:
            time.sleep(0.01)

    count = os.cpu_count() + 3
    with potluck.Executor(count, share=False) as pool:
        assert len(list(pool.map(meet, range(count), [count] * count, timeout=60))) == count


def test_arguments_are_taken_as_they_are_at_submit(pool):
    values, calls = [], []
    for n in range(5):
        values.append(n)
        calls.append(pool.submit(len, values))
    assert [call.result() for call in calls] == [1, 2, 3, 4, 5]
    assert pool.submit(lambda a, b: a is b, values, values).result()


def test_what_calls_print_arrives_before_their_results(pool, capsys):
    def talk():
        import sys

        print("caf\u00e9", end="")
        print("warned", file=sys.stderr)
        os.system("echo ' and a child'")

    pool.submit(talk).result()
    out, err = capsys.readouterr()
    assert "caf\u00e9" in out and " and a child\n" in out and err == "warned\n"


def test_a_dropped_executor_finishes_its_calls_and_ends(options):
    before = set(threading.enumerate())
    call = potluck.Executor(**options).submit(pow, 2, 10)
    gc.collect()
    assert call.result() == 1024
    wait_until("its thread to end", lambda: set(threading.enumerate()) <= before)


def test_a_program_waits_for_its_calls_before_it_exits(folder):
    source = """
        import potluck, time
        potluck.Executor(share=False).submit(lambda: time.sleep(0.5) or print("finished"))
    """
    assert run_script(source) == ("finished\n", "")


def test_outside_a_shared_project_one_warning_says_how_to_share(folder):
    source = """
        import potluck
        for _ in range(2):
            with potluck.Executor() as pool:
                print(sum(pool.map(abs, range(10))))
    """
    stdout, stderr = run_script(source)
    assert stdout == "45\n45\n"
    assert stderr.count("\n") == 1 and "`potluck share`" in stderr


@pytest.mark.grid
def test_calls_leave_only_in_a_shared_project(lab):
    def host(pool):
        return pool.submit(lambda: 1 / 0).exception().__cause__.host

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with potluck.Executor(name="sweep") as pool:
            assert host(pool) == "bob"
    assert [(job["id"], job["name"]) for job in lab.ada.json("jobs")] == [(pool.job, "sweep")]
    lab.ada.run("unshare")
    with pytest.warns(potluck.PotluckWarning, match="for this job"), potluck.Executor(share=True) as pool:
        assert host(pool) == "bob"
    with pytest.warns(potluck.PotluckWarning, match="potluck share"), potluck.Executor(home=lab.bob.home) as pool:
        assert host(pool) == "bob"


def test_a_forked_child_leaves_its_parents_executor_alone(folder):
    source = """
        import os, sys, potluck, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with potluck.Executor(share=False) as pool:
            pool.submit(abs, 1).result()
            if os.fork() == 0:
                try:
                    pool.submit(abs, 1)
                except RuntimeError as error:
                    sys.exit(str(error))
            os.wait()
            print(pool.submit(abs, -2).result())
    """
    stdout, stderr = run_script(source)
    assert stdout == "2\n" and "this is a fork" in stderr


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_workers": 0}, "max_workers must be greater than 0"),
        ({"memory": "plenty"}, "memory: "),
        ({"time": 0}, "time: "),
        ({"require": "memory >="}, "require: "),
        ({"retries": 0}, "retries must be"),
    ],
)
def test_a_bad_option_is_named(folder, keywords, message):
    with pytest.raises(ValueError, match=message):
        potluck.Executor(**keywords)


def test_calls_that_stay_here_can_use_a_manager(folder):
    with multiprocessing.get_context("spawn").Manager() as manager, potluck.Executor(share=False) as pool:
        queue = manager.Queue()
        pool.submit(queue.put, "progress").result()
        assert queue.get_nowait() == "progress"
