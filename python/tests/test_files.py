"""Calls see the project as it is when they are submitted, and their files are in place when they are done."""

import gzip
import logging
import os
import time
from pathlib import Path

import pytest
from lab import wait_until

import potluck


def test_files_are_back_before_the_future_is_done(pool):
    def write(n):
        os.makedirs("out", exist_ok=True)
        Path(f"out/{n}.txt").write_text(str(n))
        return n

    for n in pool.map(write, range(30)):
        assert Path(f"out/{n}.txt").read_text() == str(n)


def test_a_call_sees_what_the_caller_and_earlier_calls_have_written(pool):
    for n in range(5):
        Path("in.txt").write_text(str(n))
        made = pool.submit(lambda: Path("made.txt").write_text(Path("in.txt").read_text() * 2))
        assert pool.submit(lambda _: Path("made.txt").read_text(), made).result() == str(n) * 2


def test_appends_of_many_calls_all_arrive(pool):
    def note(n):
        with open("log.txt", "a") as log:
            log.write(f"{n}\n")

    list(pool.map(note, range(20)))
    assert sorted(map(int, Path("log.txt").read_text().split())) == list(range(20))


@pytest.mark.grid
def test_a_file_that_is_left_open_comes_back_whole(lab):
    def work(n):
        logging.basicConfig(filename="calls.log", format="%(message)s")
        logging.warning("call %d", n)
        logging.left_open = gzip.open(f"{n}.gz", "wt")  # noqa: SIM115
        logging.left_open.write("unfinished")

    with pytest.warns(potluck.PotluckWarning, match="left a file open"), potluck.Executor() as pool:
        list(pool.map(work, range(3)))
    assert sorted(Path("calls.log").read_text().splitlines()) == ["call 0", "call 1", "call 2"]
    assert gzip.decompress(Path("2.gz").read_bytes()) == b"unfinished"


@pytest.mark.grid
def test_the_projects_rules_hold(lab):
    def fail():
        Path("partial.txt").write_text("half")
        raise ValueError

    Path("tool.py").write_text("mine")
    Path(".env").write_text("secret")
    with pytest.warns(potluck.PotluckWarning) as told, potluck.Executor() as pool:
        pool.submit(Path("tool.py").write_text, "theirs").result()
        assert type(pool.submit(Path(".env").read_text).exception()) is FileNotFoundError
        assert type(pool.submit(fail).exception()) is ValueError
        assert not pool.submit(os.path.exists, "partial.txt").result()
    assert Path("tool.py").read_text() == "mine" and not Path("partial.txt").exists()
    assert all(any(name in str(warning.message) for warning in told) for name in ("tool.py", ".env", "partial.txt"))


@pytest.mark.grid
def test_undo_takes_the_files_of_calls_back(lab):
    Path("data.txt").write_text("old")
    with potluck.Executor() as pool:
        for text in ("new", "newer"):
            pool.submit(Path("data.txt").write_text, text).result()
            assert Path("data.txt").read_text() == text
    lab.ada.run("undo", pool.job)
    assert Path("data.txt").read_text() == "old"


@pytest.mark.grid
def test_a_large_file_that_changes_after_the_submit_fails_no_call(lab):
    Path("large").write_bytes(b"a" * (40 << 20))
    with potluck.Executor(1) as pool:
        first = pool.submit(time.sleep, 2)
        reading = pool.submit(lambda: Path("large").read_bytes()[-1:])
        wait_until("the first call to start", first.running)
        Path("large").write_bytes(b"b" * (40 << 20))
        assert reading.result() == b"b"
