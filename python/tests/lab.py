"""Real nodes on loopback, and real Python programs that use them."""

import json
import re
import secrets
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from potluck._node import program

PROGRAM = program()
PATIENCE = 60


def wait_until(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return outcome


def start_script(source, *args, name="script.py"):
    """Writes it to the working folder, and starts it there."""
    with open(name, "w") as file:
        file.write(textwrap.dedent(source))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-u", name, *args], text=True, **pipes)


def run_script(source, *args):
    """Returns its stdout and its stderr. It must succeed."""
    with start_script(source, *args) as process:
        stdout, stderr = process.communicate(timeout=2 * PATIENCE)
    assert process.returncode == 0, stdout + stderr
    return stdout, stderr


class Node:
    def __init__(self, home, cpus, secret, contacts, settings):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.home = home
        home.mkdir(mode=0o700)
        (home / "config.toml").write_text(
            f"node = {{ name = {home.name!r}, listen = {[self.address]} }}\n"
            f"grid = {{ secret = {secret!r}, contacts = {contacts} }}\n"
            f"resources.cpus = {cpus}\n{settings}\n"
        )
        self.start()

    def start(self):
        command = [PROGRAM, "--home", self.home, "node", "--stop-with-stdin"]
        with open(self.home / "log", "ab") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log)
        wait_until(f"{self.home.name} to serve", lambda: self.run("status", check=False).returncode == 0)

    def run(self, *words, check=True):
        command = [PROGRAM, "--home", self.home, *map(str, words)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def json(self, *words):
        return json.loads(self.run("--json", *words).stdout)

    def written_by_launchers(self):
        """In bytes. They write each object that reaches them to a file, and use no `write` for their sockets."""

        def below(process):
            lists = Path(f"/proc/{process}/task").glob("*/children")
            return [child for children in lists for child in children.read_text().split()]

        launchers = [launcher for parent in below(self.process.pid) for launcher in below(parent)]
        return sum(int(re.search(r"wchar: (\d+)", Path(f"/proc/{it}/io").read_text())[1]) for it in launchers)

    def kill(self):
        self.process.kill()
        self.stop()

    def stop(self):
        self.process.terminate()
        self.process.communicate()
        self.process.stdin = None


class Lab:
    def __init__(self, folder):
        self.folder, self.secret, self.nodes = folder, secrets.token_hex(32), []

    def add(self, name, cpus, settings=""):
        contacts = [node.address for node in self.nodes[:1]]
        self.nodes.append(Node(self.folder.parent / name, cpus, self.secret, contacts, settings))
        if contacts:
            wait_until(f"ada to find {name}", lambda: name in [node["name"] for node in self.ada.json("find")])
        return self.nodes[-1]

    def __enter__(self):
        try:
            self.ada = self.add("ada", 0)
            self.bob = self.add("bob", 2)
            self.ada.run("share")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.stop()
