"""A call that raises, crashes or passes a limit fails alone."""

import ctypes
import os
import sys
import threading
import time
import traceback
from concurrent.futures.process import BrokenProcessPool

import pytest

import potluck


def test_an_exception_comes_back_as_itself_with_its_traceback_and_host(pool, options):
    class Diverged(ValueError):
        def __init__(self, step, *, loss):
            super().__init__(f"at step {step}")
            self.loss = loss

    def train():
        raise Diverged(3, loss=9.5)

    error = pool.submit(train).exception()
    assert type(error) is Diverged and (error.args, error.loss) == (("at step 3",), 9.5)
    shown = "".join(traceback.format_exception(error))
    assert "in train" in shown and f"the call ran on {error.__cause__.host}" in shown
    assert error.__cause__.host == "bob" or options


def test_exit_and_interrupt_in_a_call_are_its_exception(pool):
    def interrupt():
        raise KeyboardInterrupt

    other = pool.submit(time.sleep, 0.5)
    assert pool.submit(sys.exit, 3).exception().code == 3
    interrupted = pool.submit(interrupt)
    with pytest.raises(KeyboardInterrupt):
        interrupted.result()
    assert other.result() is None


def test_what_cannot_be_pickled_fails_its_call(pool):
    assert "cannot pickle" in str(pool.submit(id, threading.Lock()).exception())
    assert "cannot pickle" in str(pool.submit(threading.Lock).exception())
    assert "an executor cannot be sent" in str(pool.submit(lambda: pool).exception())
    assert pool.submit(abs, -1).result() == 1


@pytest.mark.parametrize(
    ("crash", "reason"), [(lambda: ctypes.string_at(0), "signal 11"), (lambda: os._exit(5), "status 5")]
)
def test_a_crash_fails_only_its_call(pool, crash, reason):
    calls = [pool.submit(crash) if n % 100 == 50 else pool.submit(abs, n) for n in range(300)]
    for n, call in enumerate(calls):
        if n % 100 == 50:
            assert type(call.exception()) is potluck.CallFailed and reason in str(call.exception())
        else:
            assert call.result() == n


def test_the_time_limit_holds_for_each_call(options):
    with potluck.Executor(1, time=1, **options) as pool:
        calls = [pool.submit(time.sleep, seconds) for seconds in (0.4, 0.4, 0.4, 600, 0.1)]
        assert [call.exception() is None for call in calls] == [True, True, True, False, True]
        assert "time limit of 1s; raise Executor(time=...)" in str(calls[3].exception())


def test_a_call_over_the_memory_limit_fails_alone(options):
    def hoard():
        hoarded = b"x" * (600 << 20)
        time.sleep(60)
        return len(hoarded)

    with potluck.Executor(1, memory="200MiB", **options) as pool:
        greedy, modest = pool.submit(hoard), pool.submit(abs, -1)
        assert "memory" in str(greedy.exception()).lower() + type(greedy.exception()).__name__.lower()
        assert modest.result() == 1


def test_retries_give_a_call_more_attempts(options, capsys):
    def fail():
        print("attempt")
        raise OSError("again")

    with potluck.Executor(retries=3, **options) as pool:
        assert type(pool.submit(fail).exception()) is OSError
    assert capsys.readouterr().out == "attempt\n" * 3


def test_a_failing_initializer_breaks_the_executor_and_says_why(options):
    with potluck.Executor(initializer=lambda: {}["model"], **options) as pool:
        error = pool.submit(abs, 1).exception()
        assert type(error) is BrokenProcessPool and type(error.__cause__) is KeyError
        with pytest.raises(BrokenProcessPool):
            pool.submit(abs, 1)


def test_needs_that_no_machine_can_meet_are_an_error(folder):
    with pytest.raises(RuntimeError, match=r"(?i)gpu"), potluck.Executor(gpus=1, share=False) as pool:
        pool.submit(abs, 1).result(timeout=60)


def test_a_call_that_forks_answers_once(pool):
    assert pool.submit(lambda: os.fork() and os.wait()[1] + 7).result() == 7
    assert list(pool.map(abs, range(10))) == list(range(10))


def test_a_call_may_use_processes_of_its_own(pool):
    def spread():
        import multiprocessing

        with multiprocessing.get_context("fork").Pool(2) as inner:
            return inner.map(abs, [-1, -2])

    assert pool.submit(spread).result() == [1, 2]
