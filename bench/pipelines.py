"""What the cache saves and costs, and how fast blocks of stdin pass."""

import secrets
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import peers
from files import MIB
from grid import Node, mebibytes, timed
from measure import Bench, Row, ratios
from projects import new_project

KINDS = {"a plain job": "--no-share", "a shared project": "--share"}


def tasks_run(node: Node) -> int:
    """By its latest job."""
    job = max((job["id"] for job in node.json("jobs")), key=int)
    return sum(not task["cached"] for task in node.json("tasks", job))


def cache(bench: Bench) -> Iterator[Row]:
    count, inputs, project = bench.size(10_000), bench.size(1000), new_project(bench)
    names = [f"{number}.in" for number in range(inputs)]
    for name in names:
        (project / name).write_text(name)
    with bench.grid() as grid:
        buyer = grid.buyer_with(2)
        for kind, option in KINDS.items():

            def run(*words: str, option: str = option) -> float:
                return timed(buyer.command("run", option, *words), project)

            hits = partial(run, "--cache", "--array", f"1-{count}", "true")
            hits()
            times = bench.interleave({"hits": hits, "xargs": partial(peers.xargs(bench.folder), count)})
            assert tasks_run(buyer) == 0
            yield Row(f"{count:,} hits in {kind}", "times xargs", ratios(times["hits"], times["xargs"]))

            read_all = partial(run, "--cache", "cksum", ":::", *names)
            read_all()
            (project / names[1]).write_text(secrets.token_hex())
            seconds = read_all()
            yield Row(f"One changed input of {inputs:,} in {kind}: run again", "tasks", [tasks_run(buyer)])
            yield Row(f"One changed input of {inputs:,} in {kind}", "s", [seconds])

            def first_run(*words: str) -> float:
                # Python looks at some hundred paths as it starts.
                work = f"import json, time; time.sleep({1 / bench.shrink}) # {secrets.token_hex()}"
                return run(*words, "-q", "/usr/bin/python3", "-c", work, ":::", *names[:10])

            first_run()
            times = bench.interleave({"with": partial(first_run, "--cache"), "without": first_run})
            cost = ratios(times["with"], times["without"])
            yield Row(f"A first run of one-second tasks in {kind}", "times one without --cache", cost)


def lines(size: int) -> str:
    """A command that prints so many bytes, in which no two blocks are alike."""
    return f"seq 1000000000 9999999999 | head -c {size}"


def pipe(bench: Bench) -> Iterator[Row]:
    size, data = bench.size(1024 * MIB), bench.folder / "lines"
    timed(["sh", "-c", f"{lines(size)} > {shlex.quote(str(data))}"])
    with bench.grid() as near, bench.grid() as far:
        programs = {"on its own node": near.add(2).command("run"), "on another node": far.buyer_with(2).command("run")}
        theirs = ["parallel", "-j2"] if shutil.which("parallel") else None
        for options in ("wc -l", "-k cat", "--block 10M wc -l", "--block 10M -k cat"):
            contenders = programs | ({"GNU": theirs} if theirs else {})
            times = bench.interleave(
                {
                    name: partial(timed, [*program, "--pipe", *options.split()], stdin=data)
                    for name, program in contenders.items()
                }
            )
            for place in programs:
                work = f"{size // MIB:,} MiB through `--pipe {options}` {place}"
                yield Row(work, "MiB/s", [size / MIB / seconds for seconds in times[place]])
                yield Row(work, "times GNU parallel", ratios(times[place], times.get("GNU", [])))


def stored_mebibytes(folder: Path) -> float:
    done = subprocess.run(["du", "-sk", folder], capture_output=True, check=False)
    return int(done.stdout.split()[0]) / 1024


def pipe_growth(bench: Bench) -> Iterator[Row]:
    for size in (bench.size(1024 * MIB), bench.size(10 * 1024 * MIB)):
        with bench.grid() as grid:
            buyer = grid.buyer_with(2)
            writer = subprocess.Popen(["sh", "-c", lines(size)], stdout=subprocess.PIPE)
            command = buyer.command("run", "--pipe", "-k", "cat")
            run = subprocess.Popen(command, stdin=writer.stdout, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            reader = subprocess.Popen(["wc", "-c"], stdin=run.stdout, stdout=subprocess.PIPE)
            client, disks = 0.0, [0.0, 0.0]
            while writer.poll() is None:
                client = max(client, mebibytes(run.pid, "VmHWM"))
                disks = [max(most, stored_mebibytes(node.home)) for most, node in zip(disks, grid.nodes, strict=True)]
                time.sleep(0.2)
            assert int(reader.communicate()[0]) == size and run.wait() == 0
            work = f"{size // MIB:,} MiB through `--pipe -k cat` on another node"
            yield Row(f"{work}: the peak of `run`", "MiB", [client])
            for name, node, disk in zip(("submitter", "host"), grid.nodes, disks, strict=True):
                yield Row(f"{work}: the {name}'s peak", "MiB", [node.mebibytes("VmHWM")])
                yield Row(f"{work}: the most on the {name}'s disk", "MiB", [disk])
