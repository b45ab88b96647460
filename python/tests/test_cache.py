"""`Executor(cache=True)`. A call that is reused returns its random number again."""

import concurrent.futures
import json
import os
import random
import time
from pathlib import Path

import pytest
from lab import run_script

import potluck

SWEEP = """
import dataclasses, json, random, sys
import numpy, potluck, helper

@dataclasses.dataclass
class Row:
    text: str
    mark: float

def read(name, table):
    print("reading", name)
    return Row(helper.tidy(open(name).read()) + str(table.sum()), random.random())

with potluck.Executor(cache=True, **OPTIONS) as pool:
    table = pool.put(numpy.arange(100_000))
    rows = [pool.submit(read, name, table) for name in ("a", "b")]
    joined = pool.submit(lambda rows: Row("".join(row.text for row in rows), random.random()), rows)
    results = [dataclasses.astuple(future.result()) for future in (*rows, joined)]
open(f"report-{random.random()}", "w").close()
print(json.dumps(results), file=sys.stderr)
"""


def test_a_script_reruns_only_the_calls_whose_files_or_code_have_changed(options):
    def sweep():
        stdout, stderr = run_script(SWEEP.replace("OPTIONS", repr(options)))
        assert sorted(stdout.splitlines()) == ["reading a", "reading b"]
        return json.loads(stderr.splitlines()[-1])

    def reran(before, after):
        return [old != new for old, new in zip(before, after, strict=True)]

    Path("helper.py").write_text("def tidy(text): return text.upper()\n")
    Path("a").write_text("x")
    Path("b").write_text("y")
    first = sweep()
    assert first[2][0] == "X4999950000Y4999950000"
    assert sweep() == first

    Path("b").write_text("z")
    second = sweep()
    assert reran(first, second) == [False, True, True]
    Path("helper.py").write_text("def tidy(text): return text * 2\n")
    assert sweep()[2][0] == "xx4999950000zz4999950000"


def test_repeats_differ_and_failures_and_variables_are_not_reused(options, monkeypatch):
    def run():
        def fail():
            raise KeyError(random.random())

        with potluck.Executor(cache=True, **options) as pool:
            rolls = [pool.submit(lambda: (os.environ["WORD"], random.random())) for _ in range(3)]
            error, crash = pool.submit(fail).exception(), pool.submit(os._exit, 3).exception()
        assert type(error) is KeyError and "in fail" in error.__cause__.tb
        assert type(crash) is potluck.CallFailed and "status 3" in str(crash)
        return [roll.result() for roll in rolls], error.args

    monkeypatch.setenv("WORD", "one")
    (rolls, error), (rolls_again, error_again) = run(), run()
    assert len(set(rolls)) == 3 and rolls_again == rolls and error_again != error
    monkeypatch.setenv("WORD", "two")
    assert [word for word, _ in run()[0]] == ["two"] * 3


def test_the_files_of_a_call_are_there_after_a_hit_too(options):
    for _ in range(2):
        Path("made").unlink(missing_ok=True)
        with potluck.Executor(cache=True, **options) as pool:
            pool.submit(lambda: Path("made").write_text("here")).result()
            assert Path("made").read_text() == "here"


def test_waiting_calls_can_be_cancelled_and_an_initializer_can_break_it(options):
    with potluck.Executor(1, cache=True, **options) as pool:
        futures = [pool.submit(time.sleep, 0.2) for _ in range(100)]
        futures[0].result()
        pool.shutdown(cancel_futures=True)
    assert futures[-1].cancelled() and all(future.done() for future in futures)

    broken = potluck.Executor(cache=True, initializer=lambda: 1 / 0, **options)
    with broken, pytest.raises(concurrent.futures.BrokenExecutor, match="initializer"):
        broken.submit(abs, 1).result()


def test_a_script_is_told_when_a_second_executor_repeats_a_trial(options):
    trial = f"with potluck.Executor(cache=True, **{options!r}) as pool: pool.submit(uuid.uuid4).result()\n"
    assert "give each trial a seed" not in run_script("import potluck, uuid\n" + trial)[1]
    assert "give each trial a seed" in run_script("import potluck, uuid\n" + 2 * trial)[1]
