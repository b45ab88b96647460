"""What it costs to run in a shared project."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import peers
from files import MIB, bytes_sent, write_noise
from grid import Node, timed
from measure import Bench, Row, Samples, ratios
from slow_link import SlowLink

# The module that each package is imported by.
PACKAGES = {"scikit-learn": "sklearn.ensemble", "pandas": "pandas", "matplotlib": "matplotlib.pyplot"}


def new_project(bench: Bench) -> Path:
    project = bench.folder / "project"
    project.mkdir()
    return project


def run_shared(buyer: Node, project: Path, *words: str) -> float:
    return timed(buyer.command("run", "--share", *words), project)


def imports(bench: Bench) -> Iterator[Row]:
    """It installs the packages with pip. A check of the benchmark takes the standard library's `json` instead."""
    project, packages = new_project(bench), PACKAGES if bench.shrink == 1 else {}
    environment = project / ".venv"
    timed([sys.executable, "-m", "venv", str(environment)])
    if packages:
        timed([str(environment / "bin" / "pip"), "install", *packages])
    size = sum(path.lstat().st_size for path in environment.rglob("*"))
    line = [".venv/bin/python", "-c", f"import {', '.join(packages.values()) or 'json'}"]
    job = ["--once", "--quote", *line]
    timed(line, project)
    near, far, sent = [], [], []
    for _ in range(bench.rounds):
        with bench.grid() as near_grid, bench.grid() as far_grid:
            buyer = near_grid.buyer_with(1)
            near.append(run_shared(buyer, project, *job))
            sent.append(bytes_sent(buyer) / size)
            far.append(run_shared(far_grid.buyer_with(1, detour=SlowLink(0.05).detour), project, *job))
    with bench.grid() as grid:
        buyer, tasks = grid.buyer_with(1), bench.size(8, least=2)
        run_shared(buyer, project, *job)
        times: dict[str, Samples] = bench.interleave(
            {
                "real": partial(timed, line, project),
                "job": partial(run_shared, buyer, project, *job),
                "bag": lambda: run_shared(buyer, project, "-N0", "--array", f"1-{tasks}", "--quote", *line) / tasks,
            }
        )
    work, unit = f"Importing {', '.join(packages) or 'json'}", "times the real folder"
    yield Row(f"{work}, in the real folder", "s", times["real"])
    yield Row(f"{work} on a warm host, as a job of its own", unit, ratios(times["job"], times["real"]))
    yield Row(f"{work} on a warm host, as one of {tasks} tasks", unit, ratios(times["bag"], times["real"]))
    yield Row(f"{work} on an empty host", "s", near)
    yield Row(f"{work} on an empty host: sent", "of the environment", sent)
    yield Row(f"{work} on an empty host, 50 ms away", "s more", [a - b for a, b in zip(far, near, strict=True)])


def overhead(bench: Bench) -> Iterator[Row]:
    project, count = new_project(bench), bench.size(10_000)
    with bench.grid() as grid:
        buyer, xargs = grid.buyer_with(2), peers.xargs(bench.folder)
        run_shared(buyer, project, "--once", "true")
        shared = partial(run_shared, buyer, project, "--array", f"1-{count}", "true")
        times = bench.interleave({"xargs": partial(xargs, count), "shared": shared})
    work = f"{count:,} `true` in a shared project, on another node"
    yield Row(work, "times xargs", ratios(times["shared"], times["xargs"]))


def many_files(bench: Bench) -> Iterator[Row]:
    project, count, starts, sent = new_project(bench), bench.size(100_000), [], []
    for number in range(count):
        (project / str(number // 100)).mkdir(exist_ok=True)
        (project / str(number // 100) / f"{number}.txt").write_bytes(os.urandom(500))
    os.sync()
    with bench.grid() as grid:
        buyer, job = grid.buyer_with(1), ["--once", "date +%s.%N; cat 0/* > /dev/null"]
        first = run_shared(buyer, project, *job)
        timed(buyer.command("share"), project)
        for _ in range(bench.rounds):
            before, submitted = bytes_sent(buyer), time.time()
            done = subprocess.run(buyer.command("run", *job), cwd=project, capture_output=True, check=True)
            starts.append(float(done.stdout) - submitted)
            sent.append((bytes_sent(buyer) - before) / 1024)
    work = f"A project of {count:,} files"
    yield Row(f"{work}: the first job", "s", [first])
    yield Row(f"{work}, in a second job: its task starts after", "s", starts)
    yield Row(f"{work}, in a second job: sent, with the listings", "KiB", sent)


def large_files(bench: Bench) -> Iterator[Row]:
    project, size, sparse = new_project(bench), bench.size(1024) * MIB, bench.size(10_240)
    write_noise(project / "large", size)
    with open(project / "huge", "wb") as file:
        # Noise all round the part that is read, since zeros would be packed away.
        file.seek(max(sparse // 2 - 32, 0) * MIB)
        file.write(os.urandom(min(64, sparse) * MIB))
        file.truncate(sparse * MIB)
    sent, read = [], []

    def read_all(how: str) -> float:
        with bench.grid() as grid:
            buyer = grid.buyer_with(1)
            run_shared(buyer, project, "--once", "dd if=/dev/null")
            before = bytes_sent(buyer), buyer.bytes_read()
            run_shared(buyer, project, "--once", f"dd if=huge of=/dev/null bs=1M count=1 skip={sparse // 2}")
            sent.append((bytes_sent(buyer) - before[0]) / MIB)
            read.append((buyer.bytes_read() - before[1]) / MIB)
            return timed(buyer.command("run", how, "--once", "dd of=/dev/null bs=1M < large"), project)

    times = bench.interleave({how: partial(read_all, how) for how in ("--share", "--no-share")})
    yield Row(f"Reading 1 MiB of {sparse:,} MiB: sent", "MiB", sent)
    yield Row(f"Reading 1 MiB of {sparse:,} MiB: the submitter's node reads", "MiB", read)
    work = f"Reading all of {size // MIB:,} MiB"
    yield Row(work, "of a named input's rate", ratios(times["--no-share"], times["--share"]))


def many_hosts(bench: Bench) -> Iterator[Row]:
    project, size, sellers, uploads = new_project(bench), bench.size(64) * MIB, bench.size(8), []
    write_noise(project / "data", size)
    for _ in range(bench.rounds):
        with bench.grid() as grid:
            buyer = grid.buyer_with(*[1] * sellers)
            run_shared(buyer, project, "-N0", "--array", f"1-{sellers}", "cksum data; sleep 2")
            if len({task["node"] for task in buyer.json("tasks", "1")}) < sellers:
                raise RuntimeError("some seller got no task")
            uploads.append(bytes_sent(buyer) / sum(file["bytes"] for file in buyer.json("files", "1")))
    yield Row(f"Tasks on {sellers} nodes that read {size // MIB} MiB and their software", "uploads", uploads)


def common_input(bench: Bench) -> Iterator[Row]:
    """The host has the input in its cache already, but no slot has a copy left from an earlier task."""
    project, size = new_project(bench), bench.size(256)
    write_noise(project / "large", size * MIB)
    write_noise(project / "small", 0)
    with bench.grid() as grid:
        buyer = grid.buyer_with(2)

        def run(how: str, name: str) -> float:
            return timed(buyer.command("run", how, "-N0", "--array", "1-20", f"head -c 1000 {name}"), project)

        for how, place in ("--share", "in a shared project"), ("--no-share", "outside one"):
            run(how, "large")
            # The first of the three removes the copies.
            times = [[run(how, name) for name in ("small", "small", "large")] for _ in range(3 * bench.rounds)]
            work = f"20 tasks that read a little of one {size} MiB input, {place}"
            yield Row(work, "times the job without", [large / small for _, small, large in times])
