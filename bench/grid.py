"""Real Potluck nodes on loopback, and what the kernel says that they use."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 120


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


def wait_until(what: str, condition: Callable[[], bool], pause: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)


def timed(command: list[str], folder: Path | None = None, stdin: Path | None = None) -> float:
    """Seconds from the start of a command that must succeed, to its exit."""
    with open(stdin or os.devnull, "rb") as source:
        start = time.perf_counter()
        done = subprocess.run(
            command, cwd=folder, stdin=source, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False
        )
        seconds = time.perf_counter() - start
    if done.returncode != 0:
        raise RuntimeError(f"{command[:8]} exited with {done.returncode}: {done.stderr.decode()[-2000:]}")
    return seconds


def mebibytes(pid: int, field: str = "VmRSS") -> float:
    """`VmHWM` is the peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


class Node:
    def __init__(self, binary: Path, home: Path, prefix: list[str]) -> None:
        """`prefix` is a command that becomes the node."""
        self.binary, self.home, self.prefix = binary, home, prefix
        self.launch()

    def launch(self) -> None:
        with open(self.home / "log", "ab") as log:
            self.process = subprocess.Popen(
                [*self.prefix, *self.command("node", "--stop-with-stdin")], stdin=subprocess.PIPE, stderr=log
            )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def command(self, *words: str) -> list[str]:
        return [str(self.binary), "--home", str(self.home), *words]

    def json(self, *words: str) -> Any:
        """None if the node does not serve."""
        done = subprocess.run(
            self.command("--json", *words), stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        return json.loads(done.stdout or "null")

    def wait_until_serving(self) -> None:
        wait_until(f"{self.home.name} to serve", lambda: self.json("status") is not None, pause=0.005)

    def mebibytes(self, field: str = "VmRSS") -> float:
        return mebibytes(self.process.pid, field)

    def cpu_seconds(self) -> float:
        """Of the daemon alone, without its launchers and tasks."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def bytes_written(self) -> int:
        """To files and pipes. Hashing an input means writing a copy of it."""
        return self.io_counter("wchar")

    def bytes_read(self) -> int:
        return self.io_counter("rchar")

    def io_counter(self, name: str) -> int:
        lines = Path(f"/proc/{self.process.pid}/io").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(name))


class Grid:
    """Nodes with default settings, but for their CPUs and addresses. The first is the others' contact."""

    def __init__(self, binary: Path, folder: Path, settings: str = "") -> None:
        self.settings = settings
        self.binary, self.folder = binary, folder / f"grid-{secrets.token_hex(4)}"
        self.secret = secrets.token_hex(32)
        self.nodes: list[Node] = []
        self.contact: list[str] = []

    def add(self, cpus: int, detour: Callable[[int], int] | None = None) -> Node:
        """`detour` turns the node's port into another that leads there, and peers get only that one."""
        port = free_port()
        listen = f"/ip4/127.0.0.1/tcp/{port}" if detour else f"127.0.0.1:{port}"
        return self.add_at(cpus, listen, [], f"/ip4/127.0.0.1/tcp/{detour(port)}" if detour else None)

    def add_at(self, cpus: int, listen: str, prefix: list[str], advertised: str | None = None) -> Node:
        name, advertise = f"n{len(self.nodes)}", [advertised] if advertised else []
        home = self.folder / name
        home.mkdir(parents=True, mode=0o700)
        (home / "config.toml").write_text(
            f"node = {{ name = {name!r}, listen = {[listen]}, advertise = {advertise} }}\n"
            f"grid = {{ secret = {self.secret!r}, contacts = {self.contact} }}\n"
            f"resources.cpus = {cpus}\n{self.settings}\n"
        )
        self.contact = self.contact or advertise or [listen]
        self.nodes.append(Node(self.binary, home, prefix))
        self.nodes[-1].wait_until_serving()
        return self.nodes[-1]

    def buyer_with(self, *sellers: int, detour: Callable[[int], int] | None = None) -> Node:
        """A node with no CPUs that has found a seller of each size."""
        buyer = self.add(0, detour)
        for cpus in sellers:
            self.add(cpus, detour)
        wait_until("the nodes to meet", lambda: len(buyer.json("find")) == len(self.nodes), pause=0.2)
        return buyer

    def __enter__(self) -> "Grid":
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.process.terminate()
        for node in self.nodes:
            node.process.wait()
        shutil.rmtree(self.folder)
