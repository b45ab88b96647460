"""Many real nodes, each in a network namespace of its own, on links with delay and loss."""

import os
import subprocess
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from grid import Grid, Node, timed, wait_until
from measure import Bench, Row
from switch import Switch

DELAY, LOSS = 0.01, 0.005
PORT = 7450


def idle_seconds() -> float:
    return float(Path("/proc/uptime").read_text().split()[1])


def await_calm() -> None:
    """Waits up to 3 s for half a core to be free. If all nodes join at once, handshakes time out for lack of one."""
    for _ in range(15):
        before = idle_seconds()
        time.sleep(0.2)
        if idle_seconds() - before >= 0.1:
            return


def add(grid: Grid, switch: Switch, cpus: int) -> int:
    """Returns its port of the switch."""
    number = len(grid.nodes)
    device, address = f"lab{number}", f"10.77.{number // 250}.{number % 250 + 1}"
    port = switch.add_port(device, address)
    # The device goes to the new namespace from outside it, and the shell then goes on.
    set_up = (
        f"nsenter --net=/proc/{os.getpid()}/ns/net ip link set {device} netns $$ && ip link set lo up && "
        f'ip address add {address}/16 dev {device} && ip link set {device} up && exec "$@"'
    )
    grid.add_at(cpus, f"{address}:{PORT}", ["unshare", "--net", "sh", "-c", set_up, "sh"])
    await_calm()
    return port


def seconds_to_reach(buyer: Node, sellers: int) -> float:
    """From the submission of a job with a task for each seller, until the last has started."""
    start = time.time()
    done = subprocess.run(
        buyer.command("submit", "-N0", "--array", f"1-{sellers}", "sleep", "1000"), capture_output=True, check=True
    )
    job = done.stdout.decode().strip()
    wait_until("every task to start", lambda: all(task["started"] for task in buyer.json("tasks", job)), pause=1)
    last = max(datetime.fromisoformat(task["started"]).timestamp() for task in buyer.json("tasks", job))
    timed(buyer.command("cancel", job))
    return last - start


def crowd(bench: Bench) -> Iterator[Row]:
    sellers, quiet = bench.size(200), bench.size(60, least=1)
    with Switch(DELAY, LOSS) as switch, bench.grid() as grid:
        ports = [add(grid, switch, cpus) for cpus in [1] * sellers + [0]]
        buyer = grid.nodes[-1]
        wait_until("the nodes to meet", lambda: len(buyer.json("find")) == len(grid.nodes), pause=2)
        time.sleep(quiet)
        before = switch.traffic.copy()
        time.sleep(quiet)
        rates = [(switch.traffic[port] - before[port]) / quiet / 1000 for port in ports]
        first, *later = (seconds_to_reach(buyer, sellers) for _ in range(1 + bench.rounds))
    work = f"{sellers} nodes, with {2000 * DELAY:.0f} ms round trips and {LOSS:.1%} loss"
    yield Row(f"{work}: an idle node sends and receives", "kB/s", rates)
    yield Row(f"{work}: the first job runs on them all after", "s", [first])
    yield Row(f"{work}: a later one", "s", later)
