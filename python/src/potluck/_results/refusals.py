"""Finds the other names in a refused result, so that one change to `allow` is enough."""

import pickletools

from .allow_list import AllowList
from .errors import UntrustedResult, not_allowed
from .plain import Buffer

_MOST_NAMES = 20
_MOST_OPCODES = 200_000


def with_other_names(refusal: UntrustedResult, pickled: Buffer, allow_list: AllowList) -> UntrustedResult:
    if not refusal.names:
        return refusal
    names = list(refusal.names)
    for module, name in _globals_in(pickled):
        try:
            allow_list.rule_for_name(module, name)
        except UntrustedResult as other:
            names += [name for name in other.names if name not in names]
        if len(names) >= _MOST_NAMES:
            break
    return refusal if len(names) == len(refusal.names) else not_allowed(*names, why="which are not on the allow-list")


def _globals_in(pickled: Buffer) -> list[tuple[str, str]]:
    """An honest pickle pushes a module and a name just before each global. Nothing is lost if another misleads this."""
    found: dict[tuple[str, str], None] = {}
    memo: list[object] = []
    module: object = None
    name: object = None
    try:
        for _, (opcode, argument, _) in zip(range(_MOST_OPCODES), pickletools.genops(bytes(pickled)), strict=False):
            if opcode.name == "MEMOIZE":
                memo.append(name)
            elif opcode.name != "FRAME":
                if opcode.name == "STACK_GLOBAL" and type(module) is str and type(name) is str:
                    found[module, name] = None
                module, name = name, memo[argument] if opcode.name.endswith("BINGET") else argument  # type: ignore[index]
    except (ValueError, IndexError):
        pass
    return list(found)
