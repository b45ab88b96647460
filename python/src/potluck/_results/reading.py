"""Reads a pickle's opcodes. It makes built-in data itself, and leaves every other object to a `Builder`.

Only the opcodes that protocol 5 writes are known, less those for extension codes and persistent ids.
"""

import pickle
import struct
from collections.abc import Callable, Sequence
from typing import Any

from .building import Builder, Sealed
from .errors import DamagedResult
from .plain import Buffer

_U8, _U16, _U32, _U64, _I32, _F64 = map(struct.Struct, ["<B", "<H", "<I", "<Q", "<i", ">d"])


def _text(data: memoryview) -> str:
    return str(data, "utf-8", "surrogatepass")


def _integer(data: memoryview) -> int:
    return int.from_bytes(data, "little", signed=True)


_NUMBERS = {pickle.BININT1[0]: _U8, pickle.BININT2[0]: _U16, pickle.BININT[0]: _I32, pickle.BINFLOAT[0]: _F64}
_SIZED: dict[int, tuple[struct.Struct, Callable[[memoryview], object]]] = {
    pickle.SHORT_BINUNICODE[0]: (_U8, _text),
    pickle.BINUNICODE[0]: (_U32, _text),
    pickle.BINUNICODE8[0]: (_U64, _text),
    pickle.SHORT_BINBYTES[0]: (_U8, bytes),
    pickle.BINBYTES[0]: (_U32, bytes),
    pickle.BINBYTES8[0]: (_U64, bytes),
    pickle.BYTEARRAY8[0]: (_U64, bytearray),
    pickle.LONG1[0]: (_U8, _integer),
    pickle.LONG4[0]: (_U32, _integer),
}
_RECALLS = {pickle.BINGET[0]: _U8, pickle.LONG_BINGET[0]: _U32}
# A buffer is the caller's own copy, so it stays writable even if the host's was not.
_SKIPPED = {pickle.READONLY_BUFFER[0]: 0, pickle.PROTO[0]: 1, pickle.FRAME[0]: 8}
_MEMOIZE, _STOP = pickle.MEMOIZE[0], pickle.STOP[0]


class _Stack:
    """The pickle machine's stack, with the buffers and the builder that its opcodes use."""

    def __init__(self, buffers: Sequence[Buffer], builder: Builder) -> None:
        self.items: list[Any] = []
        self.marks: list[int] = []
        self.buffers = iter(buffers)
        self.builder = builder

    def take(self, count: int) -> list[Any]:
        if count > len(self.items):
            raise IndexError("the stack is empty")
        taken = self.items[-count:]
        del self.items[-count:]
        return taken

    def take_marked(self) -> list[Any]:
        mark = self.marks.pop()
        taken = self.items[mark:]
        del self.items[mark:]
        return taken

    def fill(self, how: Callable[[Any, Any], None], contents: Any) -> None:
        how(self.items[-1], contents)

    def next_buffer(self) -> memoryview:
        for buffer in self.buffers:
            return memoryview(buffer)
        raise DamagedResult("the result is damaged: one of its buffers is missing")


_PUSHES: dict[bytes, Callable[[_Stack], object]] = {
    pickle.NONE: lambda s: None,
    pickle.NEWTRUE: lambda s: True,
    pickle.NEWFALSE: lambda s: False,
    pickle.EMPTY_TUPLE: lambda s: (),
    pickle.EMPTY_LIST: lambda s: [],
    pickle.EMPTY_DICT: lambda s: {},
    pickle.EMPTY_SET: lambda s: set(),
    pickle.TUPLE1: lambda s: (s.items.pop(),),
    pickle.TUPLE2: lambda s: tuple(s.take(2)),
    pickle.TUPLE3: lambda s: tuple(s.take(3)),
    pickle.TUPLE: lambda s: tuple(s.take_marked()),
    pickle.FROZENSET: lambda s: frozenset(s.take_marked()),
    pickle.NEXT_BUFFER: _Stack.next_buffer,
    pickle.STACK_GLOBAL: lambda s: s.builder.find(*s.take(2)),
    pickle.REDUCE: lambda s: s.builder.call(*s.take(2)),
    pickle.NEWOBJ: lambda s: s.builder.new(*s.take(2)),
    pickle.NEWOBJ_EX: lambda s: s.builder.new(*s.take(3)),
}
_ACTIONS: dict[bytes, Callable[[_Stack], object]] = {
    pickle.MARK: lambda s: s.marks.append(len(s.items)),
    pickle.POP: lambda s: s.items.pop(),
    pickle.POP_MARK: _Stack.take_marked,
    pickle.APPEND: lambda s: s.fill(s.builder.append, s.take(1)),
    pickle.APPENDS: lambda s: s.fill(s.builder.append, s.take_marked()),
    pickle.SETITEM: lambda s: s.fill(s.builder.set_items, s.take(2)),
    pickle.SETITEMS: lambda s: s.fill(s.builder.set_items, s.take_marked()),
    pickle.ADDITEMS: lambda s: s.fill(set.update, s.take_marked()),
    pickle.BUILD: lambda s: s.fill(s.builder.set_state, s.items.pop()),
}
_PUSH_OF = {opcode[0]: step for opcode, step in _PUSHES.items()}
_ACTION_OF = {opcode[0]: step for opcode, step in _ACTIONS.items()}


def read(pickled: Buffer, buffers: Sequence[Buffer], builder: Builder) -> object:
    data = memoryview(pickled)
    stack = _Stack(buffers, builder)
    items, memo = stack.items, []
    at, end = 0, len(data)
    while at < end:
        opcode = data[at]
        at += 1
        if opcode == _MEMOIZE:
            memo.append(items[-1])
        elif opcode in _PUSH_OF:
            items.append(_PUSH_OF[opcode](stack))
        elif opcode in _NUMBERS:
            number = _NUMBERS[opcode]
            items.append(number.unpack_from(data, at)[0])
            at += number.size
        elif opcode in _RECALLS:
            number = _RECALLS[opcode]
            recalled = memo[number.unpack_from(data, at)[0]]
            at += number.size
            if type(recalled) is Sealed:
                recalled.unused += 1
            items.append(recalled)
        elif opcode in _SIZED:
            number, decode = _SIZED[opcode]
            start = at + number.size
            at = start + number.unpack_from(data, at)[0]
            if at <= end:
                items.append(decode(data[start:at]))
        elif opcode in _ACTION_OF:
            _ACTION_OF[opcode](stack)
        elif opcode in _SKIPPED:
            at += _SKIPPED[opcode]
        elif opcode == _STOP and at == end and len(items) == 1:
            builder.finish()
            return items[0]
        else:
            raise DamagedResult(f"the result is damaged: opcode {opcode:#04x} does not belong at byte {at - 1}")
    raise DamagedResult("the result is damaged: it ends too soon")
