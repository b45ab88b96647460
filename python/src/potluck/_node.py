"""Reaches the user's node, or starts one that lasts as long as it is used."""

import os
import pathlib
import sys

from . import _native


def connect(home: str | os.PathLike[str] | None = None, least_cpus: int = 1) -> _native.Node:
    cpus = max(len(os.sched_getaffinity(0)), least_cpus)
    return _native.Node(program=program(), home=None if home is None else os.fspath(home), local_cpus=cpus)


def program() -> str:
    """The command that was installed with this package, as the one on `PATH` may be of another release."""
    prefixes = [*pathlib.Path(__file__).parents[:5], pathlib.Path(sys.prefix)]
    beside = (prefix / "bin" / "potluck" for prefix in prefixes)
    return str(next((path for path in beside if path.is_file()), "potluck"))
