#!/usr/bin/env python3
"""Runs the examples of GNU parallel's installed tutorial through it, and through Potluck in a shared project.

Usage: bench/gnu_tutorial.py BINARY
It prints each example that does not give the same exit status, lines of stdout and files, and then the totals.
"""

import collections
import html
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from grid import Grid
from isolated import OWN_NETWORK

TUTORIAL = Path("/usr/share/doc/parallel/parallel_tutorial.html")
LEFT_OUT = re.compile("Prerequisites|Remote execution|shell variables|SQL|Shebang|Semaphore|Spread the word")
ROUTINE = re.compile(" succeeded|takes that back")
ISOLATED = "--isolated"
PATIENCE = "120"
# Some examples sleep in that many slots.
HOST_CPUS = 64


class Outcome(NamedTuple):
    status: int
    lines: list[bytes]
    files: dict[str, bytes]


def blocks() -> Iterator[tuple[str, str, str]]:
    """Each with its chapter, and the paragraph before it."""
    chapter = before = ""
    for tag, markup in re.findall(r"<(h1|p|pre)\b[^>]*>(.*?)</\1>", TUTORIAL.read_text(), re.DOTALL):
        text = html.unescape(re.sub("<.*?>", "", markup))
        if tag == "pre":
            yield chapter, before, text
        chapter, before = text if tag == "h1" else chapter, text


def run(example: str, sample: Path, home: Path, programs: str) -> tuple[Outcome, str]:
    folder = home / "project"
    for entry in [*folder.iterdir(), *home.glob(".parallel")]:
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    shutil.copytree(sample, folder, dirs_exist_ok=True)
    (home / ".parallel").mkdir()
    (home / ".parallel" / "will-cite").touch()
    # The examples name files in /tmp.
    scratch = tempfile.mkdtemp(dir=home.parent)
    done = subprocess.run(
        ["setsid", "timeout", PATIENCE, "bash", "-c", re.sub(r"(/var)?/tmp\b", scratch, example)],
        cwd=folder,
        env={"HOME": str(home), "PATH": programs, "SHELL": "/bin/bash", "TMPDIR": scratch},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return Outcome(done.returncode, sorted(done.stdout.splitlines()), files), done.stderr.decode(errors="replace")


def verdict(example: str, sample: Path, home: Path, shim: Path) -> tuple[str, str]:
    ours, said = run(example, sample, home, f"{shim}:/usr/bin:/bin")
    if refusal := re.search("potluck lacks.*", said):
        return "refused by name", refusal[0]
    theirs, _ = run(example, sample, home, "/usr/bin:/bin")
    if ours == theirs:
        return "the same", ""
    notices = [line for line in said.splitlines() if re.match("(potluck|error):", line) and not ROUTINE.search(line)]
    detail = "\n".join([*notices, f"GNU parallel: {theirs[:2]}"[:400], f"Potluck: {ours[:2]}"[:400]])
    if theirs != run(example, sample, home, "/usr/bin:/bin")[0]:
        return "different each time in GNU parallel too", detail
    return "different, with a message" if notices else "different, silently", detail


def main(binary: Path, folder: Path) -> None:
    sample, home, shim = folder / "sample", folder / "home", folder / "shim"
    for made in (sample, home / "project", shim):
        made.mkdir(parents=True)
    examples = []
    for chapter, before, text in blocks():
        if before.startswith("The file can be generated"):
            subprocess.run(["bash", "-c", text], cwd=sample, check=True)
        elif not LEFT_OUT.search(chapter) and not before.startswith("Output") and re.search(r"\bparallel [^:]", text):
            examples.append(text)
    totals: collections.Counter[str] = collections.Counter()
    with Grid(binary, folder) as grid:
        buyer = grid.buyer_with(HOST_CPUS)
        (shim / "parallel").write_text(f'#!/bin/bash\nexec {shlex.join(buyer.command("run"))} "$@"\n')
        (shim / "parallel").chmod(0o755)
        variables = {"HOME": str(home), "PATH": f"{shim}:/usr/bin:/bin"}
        subprocess.run(buyer.command("share"), cwd=home / "project", env=variables, capture_output=True, check=True)
        for example in examples:
            kind, detail = verdict(example, sample, home, shim)
            totals[kind] += 1
            if detail:
                print(f"--- {kind}\n{example}\n{detail}\n", flush=True)
    print(f"Of {len(examples)} examples:", *(f"{count} {kind}" for kind, count in totals.most_common()), sep="\n  ")


if __name__ == "__main__":
    if ISOLATED not in sys.argv:
        os.execvp(OWN_NETWORK[0], [*OWN_NETWORK, sys.executable, "-B", *sys.argv, ISOLATED])
    with tempfile.TemporaryDirectory(prefix="potluck-") as temporary:
        main(Path(sys.argv[1]).resolve(), Path(temporary))
