#!/usr/bin/env python3
"""Runs Potluck and its peers on the same work, and prints medians, spread and ratios."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import crowd
import files
import graphs
import isolated
import pipelines
import projects
import python_calls
import scale
import tasks
from measure import Bench, Row

WORKSPACE = Path(__file__).resolve().parent.parent
PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "overhead": tasks.overhead,
    "headline": tasks.headline,
    "no-node": tasks.no_node,
    "sandbox": tasks.sandbox,
    "wide": tasks.wide,
    "far": tasks.far,
    "submit": scale.submit,
    "restart": scale.restart,
    "large": files.large,
    "small": files.small,
    "outputs": files.outputs,
    "shared": files.shared,
    "imports": projects.imports,
    "project-overhead": projects.overhead,
    "project-files": projects.many_files,
    "project-large": projects.large_files,
    "project-hosts": projects.many_hosts,
    "common-input": projects.common_input,
    "idle": scale.idle,
    "growth": scale.growth,
    "orders": scale.orders,
    "crowd": partial(isolated.run, crowd.crowd),
    "followers": graphs.followers,
    "chain": graphs.chain,
    "gather": graphs.gather,
    "cache": pipelines.cache,
    "pipe": pipelines.pipe,
    "pipe-growth": pipelines.pipe_growth,
    "python-calls": partial(isolated.run, python_calls.calls),
    "python-graphs": partial(isolated.run, python_calls.graphs),
    "python-array": partial(isolated.run, python_calls.array),
    "python-start": partial(isolated.run, python_calls.start),
    "python-growth": partial(isolated.run, python_calls.growth),
}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} [default: all]")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows there")
    parser.add_argument("--binary", type=Path, help="[default: a release build, made now]")
    parser.add_argument(
        "--against", type=Path, metavar="BINARY", help="a second one, for headline, followers, chain and gather"
    )
    parser.add_argument("--no-peers", action="store_true", help="compare with xargs only")
    parser.add_argument("--long", action="store_true", help="also run a million tasks, and a million calls")
    parser.add_argument("--tiny", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    if any(name.startswith("python-") for name in options.parts or PARTS) and not python_calls.is_installed("potluck"):
        parser.error(
            f"the python-* parts need the package potluck, which {sys.executable} does not have; "
            f"run `{sys.executable} -m pip install {WORKSPACE}`, or name other parts"
        )
    return options


def build() -> Path:
    command = ["cargo", "build", "--release", "--workspace", "--bins", "--examples", "--message-format=json"]
    messages = subprocess.run(command, cwd=WORKSPACE, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    built = (Path(json.loads(message).get("executable") or "") for message in messages)
    return next(path for path in built if path.name == "potluck")


def table_line(row: Row) -> str:
    summary = row.summary()
    if not row.samples:
        return f"| {row.work} | missing | |"
    spread = f"{summary['least']:.3g} to {summary['most']:.3g}" if len(row.samples) > 1 else ""
    return f"| {row.work} | {summary['median']:.3g} {row.unit} | {spread} |"


def main() -> None:
    options, rows = arguments(), []
    binary = (options.binary or build()).resolve()
    other = options.against.resolve() if options.against else None
    parts = PARTS | ({"overhead": partial(tasks.overhead, with_peers=False)} if options.no_peers else {})
    print("| Work | Median | Spread |\n|---|---|---|")
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory(prefix="potluck-bench-") as folder:
            rounds, shrink = (1, 500) if options.tiny else (options.rounds, 1)
            for row in parts[name](Bench(binary, Path(folder), rounds, shrink, options.long, other)):
                rows.append(row.summary())
                print(table_line(row), flush=True)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=2) + "\n")


if __name__ == "__main__":
    main()
