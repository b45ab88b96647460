"""What jobs that follow jobs cost, and whether they hold up other submissions. One run of each shape."""

import subprocess
import time
from collections.abc import Iterator
from datetime import datetime

from grid import Node, timed, wait_until
from measure import Bench, Row

# The options and command of one `submit`. A fresh node numbers its jobs from 1.
Job = list[str]
SECONDS_BETWEEN_PROBES = 0.1


def followers(bench: Bench) -> Iterator[Row]:
    outputs, count = bench.size(10_000), bench.size(1000)
    first = ["--array", f"1-{outputs}", "echo {} > out-{}"]
    rest = [["--after", "1", "--once", f"cat out-{number}"] for number in range(1, count + 1)]
    yield from graph(bench, f"{count:,} jobs after one with {outputs:,} outputs", [first], rest)


def chain(bench: Bench) -> Iterator[Row]:
    count = bench.size(1000)
    rest = [["--after", str(job), "--once", f"cat out-{job} > out-{job + 1}"] for job in range(1, count + 1)]
    yield from graph(bench, f"A chain of {count:,} jobs", [["--once", "echo > out-1"]], rest)


def gather(bench: Bench) -> Iterator[Row]:
    """As many as `--after` may name."""
    jobs = range(1, bench.size(10_000) + 1)
    first = [["--once", f"echo > out-{job}"] for job in jobs]
    last = ["--after", ",".join(map(str, jobs)), "--once", f"cat out-1 out-{jobs[-1]}"]
    yield from graph(bench, f"One job after {len(jobs):,}", first, [last])


def graph(bench: Bench, work: str, free: list[Job], held: list[Job]) -> Iterator[Row]:
    """Submits every job before any can run, and then keeps submitting others until they have all ended."""
    for name, one in bench.each_binary().items():
        with one.grid() as grid:
            buyer, seller = grid.buyer_with(2), grid.nodes[1]
            timed(seller.command("pause"))
            submissions = [timed(buyer.command("submit", *job), grid.folder) for job in free + held]
            timed(seller.command("resume"))
            probes = submit_until_ended(buyer, len(submissions))
            ends = end_times(buyer, len(submissions))
        free_ended, all_ended = max(ends[: len(free)]), max(ends)
        waits = [seconds for answered, seconds in probes if answered >= free_ended]
        label = f"{work}, {name} binary"
        yield Row(f"{label}: submitting the held jobs takes", "s", [sum(submissions[len(free) :])])
        yield Row(f"{label}: releasing and running them takes", "s", [all_ended - free_ended])
        yield Row(f"{label}: the longest other `submit` meanwhile", "s", [max(waits)])


def submit_until_ended(node: Node, job: int) -> list[tuple[float, float]]:
    """When each of a stream of small submissions was answered, and how long it took."""
    probes, has_ended = [], False
    with subprocess.Popen(node.command("wait", str(job)), stderr=subprocess.DEVNULL) as waiter:
        while not has_ended:
            time.sleep(SECONDS_BETWEEN_PROBES)
            has_ended = waiter.poll() is not None
            seconds = timed(node.command("submit", "--once", "true"))
            probes.append((time.time(), seconds))
    return probes


def end_times(node: Node, count: int) -> list[float]:
    """Of the first `count` jobs, which must succeed."""
    wait_until("every job to end", lambda: all(job["ended"] for job in node.json("jobs")[:count]), pause=0.2)
    jobs = node.json("jobs")[:count]
    if failed := [job["id"] for job in jobs if job["state"] != "succeeded"]:
        raise RuntimeError(f"job {failed[0]} did not succeed")
    return [datetime.fromisoformat(job["ended"]).timestamp() for job in jobs]
