"""What an executor raises and warns of, beside the calls' own exceptions."""

import contextlib
import linecache
import re
import sys
import warnings
from concurrent.futures.process import BrokenProcessPool

from ._results.errors import printable

_LONGEST_TRACEBACK = 100_000
_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d{1,9}), in .*\n(?!    )', re.MULTILINE)
_FLAG = re.compile(r"(?<=raise | with )--(cpus|disk|memory|time)\b")


class CallFailed(BrokenProcessPool):
    """A call crashed its interpreter, passed a limit, or wrote files that could not be delivered.

    `ProcessPoolExecutor` raises the base class for a crash, but this executor goes on working. `host` is the name of
    the machine.
    """

    __module__ = "potluck"
    host = ""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a call raised. `host` is the machine's name, and `tb` the traceback."""

    __module__ = "potluck"

    def __init__(self, host: str, tb: str) -> None:
        super().__init__(host, tb)
        self.host = host
        self.tb = tb

    def __str__(self) -> str:
        return f'the call ran on {self.host}\n"""\n{self.tb}"""'


class PotluckWarning(UserWarning):
    """Something that an executor did not do as one might expect."""

    __module__ = "potluck"


def call_failed(host: str, reason: str) -> CallFailed:
    reason = _FLAG.sub(r"Executor(\1=...)", reason)
    error = CallFailed(f"on {host}, the call {reason}")
    error.host = host
    return error


def remote_traceback(host: str, text: bytes) -> RemoteTraceback:
    tb = printable(text.decode(errors="replace"), _LONGEST_TRACEBACK)
    return RemoteTraceback(host, _FRAME_WITHOUT_SOURCE.sub(_with_source, tb))


def _with_source(frame: re.Match[str]) -> str:
    """Only this process has the text of a notebook's cells. A host must not choose a file to be read here."""
    line = linecache.getline(frame[1], int(frame[2])).strip() if frame[1] in linecache.cache else ""
    return f"{frame[0]}    {line}\n" if line else frame[0]


def warn(text: str) -> None:
    """Python shows each text once, as all come from this place."""
    warnings.warn_explicit(
        text.removeprefix("warning: "),
        PotluckWarning,
        "potluck",
        0,
        "potluck",
        globals().setdefault("__warningregistry__", {}),
    )


def warn_in_background(text: str) -> None:
    """For a thread in which a warning that is set to raise would reach nobody."""
    try:
        warn(text)
    except PotluckWarning:
        with contextlib.suppress(Exception):
            print(f"potluck: {text}", file=sys.stderr)
