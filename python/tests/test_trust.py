"""A host that misbehaves runs no code on the caller's machine. `results/` tests the allow-list itself."""

import argparse
import os
import pickle
import sys
from pathlib import Path

import pytest

import potluck


def taken_over(answer, has_raised=False):
    """A call that sends these parts in place of its own answer, as the owner of a host could make any call do."""

    def call():
        from potluck import _interpreter

        send = _interpreter._send

        def forge(launcher, number, _parts, _has_raised):
            _interpreter._send = send
            send(launcher, number, answer, has_raised)

        _interpreter._send = forge

    return call


def command_pickle(marker):
    class Command:
        def __reduce__(self):
            return os.system, (f"touch {marker}",)

    return pickle.dumps(Command(), 5)


def test_a_forged_result_runs_nothing_here_or_as_an_argument(pool, folder):
    marker = folder.parent / "marker"
    forged = pool.submit(taken_over([command_pickle(marker)]))
    follower = pool.submit(repr, forged)
    for call in (forged, follower):
        with pytest.raises(potluck.UntrustedResult, match=r"\.system.*allow=.*trust="):
            call.result()
    raised = pool.submit(taken_over([b"\x1b]0;title\x07", command_pickle(marker)], has_raised=True)).exception()
    assert isinstance(raised, potluck.DamagedResult) and "\x1b" not in str(raised.__cause__)
    assert not marker.exists()


@pytest.mark.parametrize("has_raised", [False, True])
@pytest.mark.parametrize("answer", [[], [b""], [b"\x80\x05junk", b"more"]])
def test_a_garbled_answer_fails_its_call_alone(pool, answer, has_raised):
    assert isinstance(pool.submit(taken_over(answer, has_raised)).exception(), potluck.DamagedResult)
    assert pool.submit(abs, -1).result() == 1


def test_an_interpreter_that_talks_nonsense_fails_its_call_alone(pool):
    assert type(pool.submit(os.write, 7, b"\xff" * 64).exception()) is potluck.CallFailed
    assert pool.submit(abs, -1).result() == 1


def test_allow_admits_a_type(options):
    with potluck.Executor(**options) as pool:
        refusal = pool.submit(argparse.FileType, "r").exception()
        assert refusal.names == ("argparse.FileType",)
    for allowed in (refusal.names, [argparse.FileType]):
        with potluck.Executor(allow=allowed, **options) as pool:
            assert type(pool.submit(argparse.FileType, "r").result()) is argparse.FileType


def test_trusting_this_machine_needs_no_grid(folder):
    with potluck.Executor(trust=["localhost"], share=False) as pool:
        assert pool.submit(lambda: lambda: sys.maxsize).result()() == sys.maxsize


@pytest.mark.grid
def test_trust_loads_anything_and_confines_the_calls(lab):
    def fail():
        import time

        time.sleep(0.1)
        raise ValueError

    lab.add("cy", 1)
    with potluck.Executor(trust=["cy"]) as pool:
        assert pool.submit(lambda: lambda: 5).result()() == 5
        assert {call.exception().__cause__.host for call in [pool.submit(fail) for _ in range(20)]} == {"cy"}
    with pytest.raises(RuntimeError, match='no member called "dee"'):
        potluck.Executor(trust=["dee"])


@pytest.mark.grid
def test_trusting_only_this_machine_keeps_calls_from_other_hosts(lab):
    with pytest.raises(RuntimeError), potluck.Executor(trust=["localhost"]) as pool:
        pool.submit(Path("ran").touch).result(timeout=60)
    assert not Path("ran").exists()
