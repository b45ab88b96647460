"""What a task costs, against the other tools and against the ideal."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import peers
from grid import Node, timed
from measure import Bench, Row, ratios
from slow_link import SlowLink

XARGS = "times xargs"


def run_true(node: Node, count: int) -> float:
    return timed(node.command("run", "--array", f"1-{count}", "true"))


def run_sleeps(node: Node, count: int, seconds: float) -> float:
    return timed(node.command("run", "-N0", "--array", f"1-{count}", "sleep", str(seconds)))


def overhead(bench: Bench, with_peers: bool = True) -> Iterator[Row]:
    count = bench.size(10_000)
    with ExitStack() as stack:
        buyer = stack.enter_context(bench.grid()).buyer_with(2)
        alone = stack.enter_context(bench.grid()).add(2)
        others: dict[str, peers.Runner | None] = {}
        if with_peers:
            others["GNU parallel"] = peers.gnu_parallel(bench.folder)
            others["Dask"] = peers.dask(stack)
            others["HyperQueue"] = peers.hyperqueue(bench.folder, stack)
        runners: dict[str, peers.Runner] = {
            "xargs": peers.xargs(bench.folder),
            "remote": partial(run_true, buyer),
            "local": partial(run_true, alone),
            **{name: runner for name, runner in others.items() if runner},
        }
        for runner in runners.values():
            runner(2)
        many = bench.interleave({name: partial(runner, count) for name, runner in runners.items()})
        one = bench.interleave({name: partial(runner, 1) for name, runner in runners.items()}, repeat=7)
    for samples, work in [(many, f"{count:,} `true`"), (one, "One `true`")]:
        floor = samples["xargs"]
        yield Row(f"{work}: xargs", "s", floor)
        yield Row(f"{work}: Potluck, on another node", XARGS, ratios(samples["remote"], floor))
        yield Row(f"{work}: Potluck, on its own node", XARGS, ratios(samples["local"], floor))
        for name in others:
            yield Row(f"{work}: {name}", XARGS, ratios(samples.get(name, []), floor))


def headline(bench: Bench) -> Iterator[Row]:
    """The rows that matter most, for each binary on grids of its own."""
    count, benches = bench.size(10_000), bench.each_binary()
    with ExitStack() as stack:
        remote = {name: stack.enter_context(one.grid()).buyer_with(2) for name, one in benches.items()}
        alone = {name: stack.enter_context(one.grid()).add(2) for name, one in benches.items()}
        for node in [*remote.values(), *alone.values()]:
            run_true(node, 2)
        for work, nodes, tasks, repeat in [
            (f"{count:,} `true` on another node", remote, count, 1),
            (f"{count:,} `true` on its own node", alone, count, 1),
            ("One `true` on another node", remote, 1, bench.size(50)),
        ]:
            times = bench.interleave({name: partial(run_true, node, tasks) for name, node in nodes.items()}, repeat)
            for name, samples in times.items():
                yield Row(f"{work}: {name} binary", "s", samples)
            if bench.other:
                yield Row(f"{work}: this binary", "times the other", ratios(times["this"], times["other"]))


def no_node(bench: Bench) -> Iterator[Row]:
    lone = [str(bench.binary), "--home", str(bench.folder / "no-home"), "run", "true"]
    parallel, samples = peers.gnu_parallel(bench.folder), []
    if parallel:
        times = bench.interleave({"potluck": partial(timed, lone), "parallel": partial(parallel, 1)}, repeat=7)
        samples = ratios(times["potluck"], times["parallel"])
    yield Row("`potluck run true` with no node", "times GNU parallel", samples)


def wide(bench: Bench) -> Iterator[Row]:
    nodes, turns = bench.size(16, least=2), bench.size(100)
    with bench.grid() as grid:
        buyer = grid.buyer_with(*[4] * nodes)
        rates = [turns * 0.1 / run_sleeps(buyer, nodes * 4 * turns, 0.1) for _ in range(bench.rounds)]
    yield Row(f"{nodes * 4 * turns:,} sleeps of 100 ms on {nodes} nodes of 4 slots", "of ideal", rates)


def far(bench: Bench) -> Iterator[Row]:
    count, round_trip = bench.size(4000), 0.05
    with bench.grid() as near_grid, bench.grid() as far_grid:
        buyers = {"near": near_grid.buyer_with(4), "far": far_grid.buyer_with(4, detour=SlowLink(round_trip).detour)}
        if min(run_true(buyers["far"], 1) for _ in range(2)) < round_trip:
            raise RuntimeError("the nodes found a way around the slow link")
        times = bench.interleave({name: partial(run_sleeps, buyer, count, 0.01) for name, buyer in buyers.items()})
    work = f"{count:,} sleeps of 10 ms over a 50 ms round trip"
    yield Row(work, "of the loopback rate", ratios(times["near"], times["far"]))


def sandbox(bench: Bench) -> Iterator[Row]:
    """On one slot, so that the launcher's work is not hidden behind the other's."""
    count = bench.size(3000)
    with bench.grid() as confined, bench.grid("lend.isolate = false") as free:
        buyers = {"confined": confined.buyer_with(1), "free": free.buyer_with(1)}
        times = bench.interleave({name: partial(run_true, buyer, count) for name, buyer in buyers.items()})
    yield Row("`true` in the sandbox", "times without", ratios(times["confined"], times["free"]))
