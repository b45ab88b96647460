"""What `potluck.Executor` costs, beside a local `ProcessPoolExecutor`, Ray and Dask.

Ray listens on every interface, so these parts run through `isolated`. Ray and Dask poll while they are idle, so each
contender is started for its own turn and is gone before the next.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from files import MIB
from grid import Node, mebibytes
from measure import Bench, Row, Samples, ratios
from python_caller import Figures

CALLER = Path(__file__).with_name("python_caller.py")
LABELS = {
    "pool": "the pool",
    "potluck": "Potluck",
    "potluck-no-put": "Potluck with no `put`",
    "potluck-unshared": "Potluck with no node",
    "ray": "Ray",
    "dask": "Dask",
}
# The module that a contender needs, if it may be missing.
OPTIONAL = {"ray": "ray", "dask": "distributed"}

# Each contender's figures, round by round. One that is missing has none.
Rounds = dict[str, list[Figures]]


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


@contextmanager
def caller(
    bench: Bench, contender: str, workload: str, *sizes: int
) -> Iterator[tuple[subprocess.Popen[str], list[Node]]]:
    """Starts the program in a project of its own. To share that, it gets a node with no CPUs and a host with two."""
    with ExitStack() as stack:
        # A short name, as Ray puts sockets far below it.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        project, home, nodes = folder / "project", folder / "home", []
        project.mkdir()
        shutil.copy(CALLER, project)
        if contender in ("potluck", "potluck-no-put"):
            grid = stack.enter_context(bench.grid())
            home, nodes = grid.buyer_with(2).home, grid.nodes
        places = {"POTLUCK_HOME": str(home), "RAY_TMPDIR": str(folder), "DASK_TEMPORARY_DIRECTORY": str(folder)}
        # Without bytecode, a start is mostly compiling, and most so for the largest contender.
        variables = os.environ | places | {"PYTHONDONTWRITEBYTECODE": ""}
        command, pipe = [sys.executable, CALLER.name, contender, workload, *map(str, sizes)], subprocess.PIPE
        log = stack.enter_context(open(folder / "log", "w+"))
        process = subprocess.Popen(command, cwd=project, env=variables, stdin=pipe, stdout=pipe, stderr=log, text=True)
        try:
            with process:
                yield process, nodes
        finally:
            if process.returncode:
                log.seek(0)
                raise RuntimeError(f"{command} exited with {process.returncode}: {log.read()[-4000:]}")


def last_figures(process: subprocess.Popen[str]) -> Figures:
    figures: Figures = json.loads(process.communicate()[0].splitlines()[-1])
    return figures


def compare(bench: Bench, contenders: list[str], workload: str, *sizes: int) -> Rounds:
    def turn(contender: str) -> Figures:
        with caller(bench, contender, workload, *sizes) as (process, _):
            return last_figures(process)

    present = [name for name in contenders if name not in OPTIONAL or is_installed(OPTIONAL[name])]
    return {name: [] for name in contenders} | bench.interleave({name: partial(turn, name) for name in present})


def samples(rounds: Rounds, contender: str, figure: str) -> Samples:
    return [figures[figure] for figures in rounds[contender]]


def time_rows(work: str, rounds: Rounds, figure: str, pairs: list[tuple[str, str]], unit: str = "s") -> Iterator[Row]:
    """Every contender's time, and then the ratio of each pair."""
    times, scale = {name: samples(rounds, name, figure) for name in rounds}, {"s": 1, "ms": 1000}[unit]
    for name in rounds:
        yield Row(f"{work}: {LABELS[name]}", unit, [seconds * scale for seconds in times[name]])
    for this, that in pairs:
        yield Row(
            f"{work}: {LABELS[this]}, against {LABELS[that]}", f"times {LABELS[that]}", ratios(times[this], times[that])
        )


def calls(bench: Bench) -> Iterator[Row]:
    count, others = bench.size(10_000), ["potluck", "ray", "dask"]
    rounds = compare(bench, ["pool", *others], "calls", count, bench.size(500))
    pairs = [(name, "pool") for name in others]
    yield from time_rows(f"{count:,} empty calls", rounds, "many", pairs)
    yield from time_rows("One call, warm", rounds, "one", pairs, unit="ms")


def graphs(bench: Bench) -> Iterator[Row]:
    length, leaves = bench.size(1000), bench.size(10_000)
    rounds = compare(bench, ["potluck", "ray", "dask"], "graphs", length, leaves)
    pairs = [("potluck", "ray"), ("potluck", "dask")]
    yield from time_rows(f"A chain of {length:,} calls", rounds, "chain", pairs)
    yield from time_rows(f"A tree of calls that sums {leaves:,} numbers", rounds, "tree", pairs)


def array(bench: Bench) -> Iterator[Row]:
    size, count, ours = bench.size(100, least=1), bench.size(100), ["potluck", "potluck-no-put"]
    work = f"An array of {size} MiB to {count} calls"
    if not is_installed("numpy"):
        yield Row(f"{work}, with NumPy", "s", [])
        return
    rounds = compare(bench, [*ours, "ray", "dask"], "array", size * MIB, count)
    yield from time_rows(work, rounds, "array", [(this, that) for this in ours for that in ("ray", "dask")])
    for name in ours:
        yield Row(f"{work}: {LABELS[name]}, sent over loopback", "times the array", samples(rounds, name, "sent"))


def start(bench: Bench) -> Iterator[Row]:
    """The executor starts a node itself, so that one is the package's own and not `bench.binary`."""
    contenders = ["potluck-unshared", "ray"]
    # This writes the bytecode and fills the page cache.
    compare(replace(bench, rounds=1), contenders, "first_result")
    rounds = compare(bench, contenders, "first_result")
    yield from time_rows("From the import to the first result", rounds, "first", [("potluck-unshared", "ray")])


def disk_mebibytes(folder: Path) -> float:
    # `du` fails if a file goes while it counts, and still prints the total.
    done = subprocess.run(["du", "-sxk", folder], capture_output=True, check=False)
    return int(done.stdout.split()[0]) / 1024


def growth(bench: Bench) -> Iterator[Row]:
    if not bench.long:
        return
    early, count = bench.size(100_000), bench.size(1_000_000)
    with caller(bench, "potluck", "stream", early, count) as (process, (buyer, host)):

        def sizes_after(taken: int) -> dict[str, float]:
            assert process.stdin and process.stdout
            if process.stdout.readline() != f"{taken}\n":
                raise RuntimeError(f"the program did not report {taken:,} results")
            sizes = {
                "the caller's memory": mebibytes(process.pid),
                "its node's memory": buyer.mebibytes(),
                "the host's memory": host.mebibytes(),
                "its node's home": disk_mebibytes(buyer.home),
                "the host's home": disk_mebibytes(host.home),
            }
            print(file=process.stdin, flush=True)
            return sizes

        before, after = sizes_after(early), sizes_after(count)
        seconds = last_figures(process)["stream"]
    work = f"{count:,} calls through `map`"
    yield Row(work, "s", [seconds])
    for what in before:
        yield Row(f"{work}: {what} after {early:,}", "MiB", [before[what]])
        yield Row(f"{work}: {what} then grows by", "MiB", [after[what] - before[what]])
