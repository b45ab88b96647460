"""Recognises pickles that hold only built-in data, which `pickle` itself can load safely and quickly."""

import functools
import pickle
import re
from typing import Any

from .errors import DamagedResult

Buffer = bytes | bytearray | memoryview
SCALARS = frozenset({type(None), bool, int, float, str, bytes})

# None of these opcodes names, calls or alters anything outside the pickle, or picks its own place in the memo.
_BY_ARGUMENT_WIDTH = {
    0: pickle.MEMOIZE
    + pickle.MARK
    + pickle.NONE
    + pickle.NEWTRUE
    + pickle.NEWFALSE
    + pickle.EMPTY_TUPLE
    + pickle.TUPLE1
    + pickle.TUPLE2
    + pickle.TUPLE3
    + pickle.TUPLE
    + pickle.EMPTY_LIST
    + pickle.APPEND
    + pickle.APPENDS
    + pickle.EMPTY_DICT
    + pickle.SETITEM
    + pickle.SETITEMS
    + pickle.EMPTY_SET
    + pickle.ADDITEMS
    + pickle.FROZENSET,
    1: pickle.BININT1 + pickle.BINGET + pickle.PROTO,
    2: pickle.BININT2,
    4: pickle.BININT + pickle.LONG_BINGET,
    8: pickle.BINFLOAT + pickle.FRAME,
}
_SHORT = pickle.SHORT_BINUNICODE + pickle.SHORT_BINBYTES + pickle.LONG1
_LENGTH_WIDTH = {
    pickle.BINUNICODE[0]: 4,
    pickle.BINBYTES[0]: 4,
    pickle.LONG4[0]: 4,
    pickle.BINUNICODE8[0]: 8,
    pickle.BINBYTES8[0]: 8,
    pickle.BYTEARRAY8[0]: 8,
}
_STOP = pickle.STOP[0]


@functools.cache
def _plain_run() -> re.Pattern[bytes]:
    """Matches a run of opcodes with their arguments. The bound keeps the matcher's own stack small."""
    choices = [b"[%s].{%d}" % (re.escape(opcodes), width) for width, opcodes in _BY_ARGUMENT_WIDTH.items()]
    sized = b"|".join(b"\\x%02x.{%d}" % (length, length) for length in range(256))
    choices.append(b"[%s](?:%s)" % (re.escape(_SHORT), sized))
    return re.compile(b"(?:%s){1,512}" % b"|".join(choices), re.DOTALL)


def is_plain(data: Buffer) -> bool:
    match = _plain_run().match
    at, last = 0, len(data) - 1
    while at < last:
        if width := _LENGTH_WIDTH.get(data[at]):
            start = at + 1 + width
            at = start + int.from_bytes(data[at + 1 : start], "little")
        elif run := match(data, at):
            at = run.end()
        else:
            return False
    return at == last and data[at] == _STOP


def load_plain(data: Buffer) -> Any:
    if not is_plain(data):
        raise DamagedResult("the result is damaged: expected a pickle of built-in data")
    return pickle.loads(data)
