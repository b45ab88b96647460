"""What it costs to send inputs along."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from grid import Node, timed
from measure import Bench, Row, ratios

MIB = 1 << 20


def write_noise(path: Path, size: int) -> None:
    with path.open("wb") as file:
        for _ in range(size // MIB):
            file.write(os.urandom(MIB))
        os.fsync(file.fileno())
    # A file that changed a moment ago is always read again.
    time.sleep(0.1)


def bytes_sent(node: Node) -> int:
    sent: int = node.json("status")["bytes_sent"]
    return sent


def bare_stream_seconds(bench: Bench, size: int, is_written: bool) -> float:
    file = bench.folder / "streamed"
    command = [str(bench.binary.parent / "examples" / "bare_stream"), str(size), *[str(file)] * is_written]
    seconds: float = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["seconds"]
    file.unlink(missing_ok=True)
    return seconds


def large(bench: Bench) -> Iterator[Row]:
    size = bench.size(1024) * MIB
    write_noise(bench.folder / "large", size)
    bare, written, moves, wholes, peaks, resent, rewritten = [], [], [], [], [], [], []
    for _ in range(bench.rounds):
        bare.append(bare_stream_seconds(bench, size, is_written=False))
        written.append(bare_stream_seconds(bench, size, is_written=True))
        with bench.grid() as grid:
            buyer = grid.buyer_with(1)
            seller, job = grid.nodes[1], ["true", ":::", "large"]
            timed(seller.command("pause"))
            stored = timed(buyer.command("submit", *job), bench.folder)
            timed(seller.command("resume"))
            start, moved = time.perf_counter(), 0.0
            while seller.json("status")["bytes_received"] < size:
                time.sleep(0.02)
                moved = time.perf_counter() - start
            timed(buyer.command("wait", "1"))
            moves.append(moved or time.perf_counter() - start)
            wholes.append(stored + time.perf_counter() - start)
            peaks.append(max(node.mebibytes("VmHWM") for node in grid.nodes))
            before = bytes_sent(buyer), buyer.bytes_written()
            timed(buyer.command("run", *job), bench.folder)
            resent.append(float(bytes_sent(buyer) - before[0]))
            rewritten.append((buyer.bytes_written() - before[1]) / size)
    work, rate = f"An input of {size // MIB:,} MiB", "of a bare stream's rate"
    yield Row("A bare libp2p stream", "MiB/s", [size / MIB / seconds for seconds in bare])
    yield Row("The same, written to a file", "MiB/s", [size / MIB / seconds for seconds in written])
    yield Row(f"{work}: from node to node", rate, ratios(bare, moves))
    yield Row(f"{work}: the same", "of the written stream's rate", ratios(written, moves))
    yield Row(f"{work}: the whole job, with its snapshot and the task's copy", rate, ratios(bare, wholes))
    yield Row(f"{work}: the larger peak of the two nodes", "MiB", peaks)
    yield Row(f"{work} in a second job: sent", "bytes", resent)
    yield Row(f"{work} in a second job: the node writes", "of its size", rewritten)


def small(bench: Bench) -> Iterator[Row]:
    count, names = bench.size(10_000), bench.folder / "names"
    names.write_text("".join(f"{number}.txt\n" for number in range(count)))
    for folder in "with", "without":
        (bench.folder / folder).mkdir()
    for name in names.read_text().split():
        (bench.folder / "with" / name).write_bytes(os.urandom(1000))

    def run(folder: str) -> float:
        os.sync()
        with bench.grid() as grid:
            return timed(grid.buyer_with(2).command("run", "true", "::::", str(names)), bench.folder / folder)

    times = bench.interleave({folder: partial(run, folder) for folder in ("with", "without")})
    work = f"{count:,} inputs of 1 KB, one a task"
    yield Row(work, "times the job without", ratios(times["with"], times["without"]))


def outputs(bench: Bench) -> Iterator[Row]:
    count, made, copy = bench.size(10_000), bench.folder / "out", bench.folder / "copy"

    def fresh() -> None:
        for folder in made, copy:
            shutil.rmtree(folder, ignore_errors=True)
        os.sync()

    def run(line: str, sellers: list[int]) -> float:
        fresh()
        job = ["run", "--once", "--out", "out", line]
        if not sellers:
            return timed([str(bench.binary), "--home", str(bench.folder / "home"), *job], bench.folder)
        with bench.grid() as grid:
            return timed(grid.buyer_with(*sellers).command(*job), bench.folder)

    def cp(line: str) -> float:
        fresh()
        timed(["bash", "-c", line], bench.folder)
        os.sync()
        return timed(["cp", "-r", str(made), str(copy)])

    for size in 10, 1000:
        line = f"mkdir out; head -c {count * size} /dev/urandom | split -a 5 -b {size} - out/"
        places = {"with no node": partial(run, line, []), "on another node": partial(run, line, [1])}
        times = bench.interleave({"cp": partial(cp, line), **places})
        for place in places:
            work = f"One task that makes {count:,} outputs of {size:,} bytes, {place}"
            yield Row(work, "times `cp -r`", ratios(times[place], times["cp"]))


def shared(bench: Bench) -> Iterator[Row]:
    size, sellers, uploads = bench.size(64) * MIB, bench.size(8), []
    write_noise(bench.folder / "shared", size)
    for _ in range(bench.rounds):
        with bench.grid() as grid:
            buyer = grid.buyer_with(*[1] * sellers)
            job = ["run", "-N0", "--in", "shared", "--array", f"1-{sellers}", "sleep", "2"]
            timed(buyer.command(*job), bench.folder)
            if len({task["node"] for task in buyer.json("tasks", "1")}) < sellers:
                raise RuntimeError("some seller got no task")
            uploads.append(bytes_sent(buyer) / size)
    yield Row(f"One input of {size // MIB} MiB for tasks on {sellers} nodes", "uploads", uploads)
