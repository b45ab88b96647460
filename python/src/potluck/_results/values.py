"""Safe forms for standard values whose usual pickles need `getattr` or a call of their class."""

import enum
import types
from typing import Any

from .errors import never_allowed


def reduce_member(member: enum.Enum) -> tuple[Any, ...]:
    return enum_member, (type(member), member._value_ if isinstance(member, enum.Flag) else member._name_)


def enum_member(cls: type[enum.Enum], key: str | int) -> enum.Enum:
    if issubclass(cls, enum.Flag) and type(key) is int:
        return cls(key)
    if type(key) is not str or key not in cls.__members__:
        raise never_allowed(f"holds a member that {cls.__name__} does not have")
    return cls.__members__[key]


def without_attribute(value: object, name: str) -> Any:
    """The usual reduction, less an attribute that holds classes and that the value works without."""
    reduction = value.__reduce_ex__(5)
    if len(reduction) < 3 or type(state := reduction[2]) is not dict:
        return reduction
    return *reduction[:2], {key: state[key] for key in state if key != name} or None, *reduction[3:]


class Constant:
    """Takes the place of a `defaultdict` factory such as `lambda: 0`, whose code may not come back."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __call__(self) -> object:
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.value,)

    def __repr__(self) -> str:
        return f"<lambda: {self.value!r}>"


def reduce_defaultdict(value: Any) -> Any:
    factory = value.default_factory
    if type(factory) is not types.FunctionType or factory.__name__ != "<lambda>" or factory.__code__.co_argcount:
        return NotImplemented
    import dis

    steps = {step.opname for step in dis.get_instructions(factory)}
    if not steps <= {"RESUME", "LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST", "RETURN_VALUE"}:
        return NotImplemented
    return type(value), (Constant(factory()),), None, None, iter(value.items())
