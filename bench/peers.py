"""The other ways to run `true` many times on two slots. Each gives None if it is not installed."""

import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from grid import timed, wait_until
from isolated import OWN_NETWORK

# Takes a number of tasks, and gives the seconds that they took.
Runner = Callable[[int], float]


def numbers(folder: Path, count: int) -> Path:
    path = folder / f"numbers-{count}"
    if not path.exists():
        path.write_text("".join(f"{number}\n" for number in range(count)))
    return path


def xargs(folder: Path) -> Runner:
    return lambda count: timed(["xargs", "-P2", "-n1", "true"], stdin=numbers(folder, count))


def gnu_parallel(folder: Path) -> Runner | None:
    if not shutil.which("parallel"):
        return None
    return lambda count: timed(["parallel", "-j2", "true"], stdin=numbers(folder, count))


def dask(stack: ExitStack) -> Runner | None:
    """On a cluster that is already up, from a client that is already connected."""
    if not importlib.util.find_spec("distributed"):
        return None
    script = str(Path(__file__).with_name("dask_cluster.py"))
    pipe = subprocess.PIPE
    cluster = stack.enter_context(subprocess.Popen([sys.executable, script], stdin=pipe, stdout=pipe, text=True))

    def run(count: int) -> float:
        assert cluster.stdin and cluster.stdout
        print(count, file=cluster.stdin, flush=True)
        return float(cluster.stdout.readline())

    return run


def hyperqueue(folder: Path, stack: ExitStack) -> Runner | None:
    """With its journal on and output dropped. It listens on every interface, so it gets a network of its own."""
    if not shutil.which("hq"):
        return None

    def start(*command: str) -> int:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        stack.callback(process.wait)
        stack.callback(process.terminate)
        return process.pid

    hq = ["hq", "--server-dir", str(folder / "hq")]
    server = start(*OWN_NETWORK, *hq, "server", "start", "--host", "127.0.0.1", "--journal", str(folder / "hq.log"))
    wait_until("HyperQueue's server", (folder / "hq" / "hq-current").exists)
    inside = ["nsenter", "--preserve-credentials", "--user", "--net", "--target", str(server), *hq]
    start(*inside, "worker", "start", "--cpus", "2")
    submit = [*inside, "submit", "--wait", "--stdout", "none", "--stderr", "none"]
    return lambda count: timed([*submit, "--array", f"1-{count}", "true"], folder)
