"""Hosts, nodes and callers that stop."""

import os
import signal
import time
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest
from lab import start_script, wait_until

import potluck

grid = pytest.mark.grid


def interpreters(folder):
    """The processes that answer calls for this test, whose folder is named in their import path or variables."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command, variables = (process / "cmdline").read_bytes(), (process / "environ").read_bytes()
        except OSError:
            continue
        if b"potluck._interpreter" in command and bytes(folder.parent) in command + variables:
            found.append(int(process.name))
    return found


@grid
def test_a_lost_host_costs_no_result(lab):
    lab.add("cy", 1)
    with potluck.Executor() as pool:
        data = pool.put(bytes(200_000))
        calls = [pool.submit(lambda n, data: time.sleep(0.05) or n + len(data), n, data) for n in range(120)]
        calls[20].result()
        lab.bob.kill()
        assert [call.result() for call in calls] == [n + 200_000 for n in range(120)]


@grid
def test_a_host_that_pauses_gives_its_calls_up(lab):
    lab.add("cy", 1)
    with potluck.Executor() as pool:
        calls = [pool.submit(lambda n: time.sleep(0.05) or n, n) for n in range(100)]
        calls[10].result()
        lab.bob.run("pause")
        assert [call.result() for call in calls] == list(range(100))


@grid
@pytest.mark.filterwarnings("ignore:the node has stopped")
def test_calls_outlast_a_restart_of_the_callers_node(lab):
    with potluck.Executor() as pool:
        calls = [pool.submit(lambda n: time.sleep(0.05) or n, n) for n in range(60)]
        calls[10].result()
        first = pool.job
        lab.ada.kill()
        lab.ada.start()
        assert [call.result() for call in calls] == list(range(60))
        assert pool.job != first


@grid
def test_cancelling_the_job_breaks_the_executor(lab):
    with potluck.Executor() as pool:
        call = pool.submit(time.sleep, 600)
        wait_until("it to start", call.running)
        lab.ada.run("cancel", pool.job)
        with pytest.raises(BrokenProcessPool, match="was cancelled"):
            call.result()


WAITS = {
    "result": "calls[0].result()",
    "wait": "concurrent.futures.wait(calls)",
    "sleep": "time.sleep(600)",
    "with": "with pool: pass",
    "exit": "",
}


def start_busy_caller(options, wait):
    caller = start_script(f"""
        import concurrent.futures, signal, time, potluck
        # A shell's background job inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def spin():
            began = time.process_time()
            while time.process_time() < began + 0.3:
                pass
            print("spinning")
            while True:
                pass
        pool = potluck.Executor(1, **{options})
        calls = [pool.submit(spin) for _ in range(5)]
        {wait}
    """)
    assert caller.stdout.readline() == "spinning\n"
    return caller


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_the_calls_and_the_program(folder, wait):
    with start_busy_caller({"share": False}, WAITS[wait]) as caller:
        assert interpreters(folder)
        caller.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in caller.communicate(timeout=60)[1]
    wait_until("the interpreters to end", lambda: not interpreters(folder))


@grid
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_caller_that_dies_cancels_its_job_and_still_pays(lab, ending):
    with start_busy_caller({}, WAITS["result"]) as caller:
        os.kill(caller.pid, ending)
    wait_until("the job to be cancelled", lambda: [job["state"] for job in lab.ada.json("jobs")] == ["cancelled"])
    wait_until("the interpreters to end", lambda: not interpreters(lab.folder))
    wait_until("the favours", lambda: any(row["received"] > 0 for row in lab.ada.json("ledger")))
    lab.ada.stop()
    lab.ada.start()
    assert any(row["received"] > 0 for row in lab.ada.json("ledger"))


@grid
def test_both_ledgers_have_what_the_calls_cost(lab):
    with potluck.Executor(1) as pool:
        list(pool.map(time.sleep, [0.2] * 5))
    assert [job["state"] for job in lab.ada.json("jobs")] == ["succeeded"]

    def agree():
        received = sum(row["received"] for row in lab.ada.json("ledger"))
        return received >= 1 and received == sum(row["given"] for row in lab.bob.json("ledger"))

    wait_until("the ledgers to agree", agree)
