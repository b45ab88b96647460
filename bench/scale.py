"""Whether time and memory stay flat as jobs and grids grow, and what a node costs at rest."""

import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterator
from functools import partial

from grid import Node, timed, wait_until
from measure import Bench, Row, ratios
from peers import numbers
from tasks import run_true


def submit(bench: Bench) -> Iterator[Row]:
    array, lines = bench.size(10_000_000, least=100_000), bench.size(1_000_000, least=100_000)
    sources = {
        f"`--array 1-{array}`": ["--array", f"1-{array}", "true"],
        f"a list of {lines:,} lines": ["true", "::::", str(numbers(bench.folder, lines))],
    }
    for source, words in sources.items():
        times, growth, answers = [], [], []
        for _ in range(bench.rounds):
            with bench.grid() as grid:
                node = grid.add(2)
                before = node.mebibytes()
                times.append(timed(node.command("submit", *words), bench.folder))
                answers.append(max(timed(node.command(*ask)) for ask in (["status"], ["jobs"], ["cancel", "1"])))
                growth.append(node.mebibytes("VmHWM") - before)
        yield Row(f"Submit {source}", "s", times)
        yield Row(f"Submit {source}: the node's peak grows by", "MiB", growth)
        yield Row(f"Submit {source}: the slowest of `status`, `jobs`, `cancel`", "s", answers)


def pretend_done(node: Node, done: int) -> None:
    """Copies a real result to the first tasks of a stopped node's job, which saves running them."""
    with contextlib.closing(sqlite3.connect(node.home / "potluck.db")) as db, db:
        columns = [row[1] for row in db.execute("PRAGMA table_info(results)") if row[1] not in ("cursor", "task")]
        model = db.execute(f"SELECT {', '.join(columns)} FROM results").fetchone()
        insert = f"INSERT OR IGNORE INTO results (task, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})"
        db.executemany(insert, ((task, *model) for task in range(1, done + 1)))
        db.execute("UPDATE jobs SET succeeded = (SELECT count(*) FROM results)")


def restart(bench: Bench) -> Iterator[Row]:
    count, times = bench.size(1_000_000, least=100_000), []
    with bench.grid() as grid:
        node = grid.add(2)
        timed(node.command("submit", "true", "::::", str(numbers(bench.folder, count))), bench.folder)
        wait_until("a first result", lambda: node.json("jobs")[0]["tasks"]["succeeded"] > 0)
        node.kill()
        pretend_done(node, count // 2)
        for _ in range(bench.rounds):
            node.kill()
            start = time.perf_counter()
            node.launch()
            node.wait_until_serving()
            times.append(time.perf_counter() - start)
        assert node.json("jobs")[0]["tasks"]["succeeded"] >= count // 2
    yield Row(f"Restart with {count:,} tasks, half of them done", "s", times)


def idle(bench: Bench) -> Iterator[Row]:
    seconds = bench.size(30, least=1)
    with bench.grid() as grid:
        run_true(grid.buyer_with(2, 2, 2), 100)
        before = [node.cpu_seconds() for node in grid.nodes]
        time.sleep(seconds)
        shares = [100 * (node.cpu_seconds() - was) / seconds for node, was in zip(grid.nodes, before, strict=True)]
        yield Row("An idle node in a grid of 4: resident", "MiB", [node.mebibytes() for node in grid.nodes])
    yield Row("An idle node in a grid of 4: CPU", "% of a core", shares)


def growth(bench: Bench) -> Iterator[Row]:
    """One run of each shape, in a fresh grid."""
    base = bench.size(10_000, least=20)
    shapes = [(base, 1, 1), (base * 10, 1, 1), *([(base * 100, 1, 1)] if bench.long else [])]
    shapes += [(base * 2, jobs, 1) for jobs in (bench.size(10, least=1), bench.size(1000))]
    shapes += [(base * 2, 1, sellers) for sellers in (bench.size(4, least=1), bench.size(64, least=2))]
    for count, jobs, sellers in dict.fromkeys(shapes):
        with bench.grid() as grid:
            buyer = grid.buyer_with(*[2] * sellers)
            # Every job is queued before any runs.
            for seller in grid.nodes[1:]:
                timed(seller.command("pause"))
            for _ in range(jobs):
                timed(buyer.command("submit", "--array", f"1-{count // jobs}", "true"))
            start, before = time.perf_counter(), buyer.cpu_seconds()
            for seller in grid.nodes[1:]:
                timed(seller.command("resume"))
            timed(buyer.command("wait", str(jobs)))
            seconds, cpu = time.perf_counter() - start, buyer.cpu_seconds() - before
            work = f"{count:,} tasks, {jobs:,} job{'s' * (jobs > 1)}, {sellers} seller{'s' * (sellers > 1)}"
            yield Row(f"{work}: each task takes", "µs", [1e6 * seconds / count])
            yield Row(f"{work}: the buyer's CPU for each", "µs", [1e6 * cpu / count])
            yield Row(f"{work}: the buyer's peak", "MiB", [buyer.mebibytes("VmHWM")])


def orders(bench: Bench) -> Iterator[Row]:
    """Jobs that cannot share their slots' terms with each other, against jobs that can."""
    jobs, tasks = bench.size(1000), 5
    kinds: dict[str, Callable[[int], list[str]]] = {
        "plain": lambda _: [],
        "a budget": lambda _: ["--budget", "1000"],
        "a deadline": lambda _: ["--deadline", "1h"],
        "their own memory": lambda job: ["--memory", f"{100_000 + job * 7919 % jobs}K"],
    }

    def run(sellers: int, options: Callable[[int], list[str]]) -> float:
        with bench.grid() as grid:
            buyer = grid.buyer_with(*[2] * sellers)
            run_true(buyer, 20 * sellers)
            for seller in grid.nodes[1:]:
                timed(seller.command("pause"))
            for job in range(jobs):
                timed(buyer.command("submit", *options(job), "--array", f"1-{tasks}", "true"))
            start = time.perf_counter()
            for seller in grid.nodes[1:]:
                timed(seller.command("resume"))
            timed(buyer.command("wait", str(jobs + 1)))
            wait_until("every job", lambda: all(job["state"] == "succeeded" for job in buyer.json("jobs")))
            return time.perf_counter() - start

    for sellers in 1, bench.size(16, least=2):
        times = bench.interleave({name: partial(run, sellers, options) for name, options in kinds.items()})
        work, plain = f"{jobs:,} jobs of {tasks} tasks on {sellers} seller{'s' * (sellers > 1)}", times.pop("plain")
        yield Row(work, "s", plain)
        for name, samples in times.items():
            yield Row(f"{work}, with {name}", "times plain ones", ratios(samples, plain))
