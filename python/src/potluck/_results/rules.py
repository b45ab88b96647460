"""What a result may do with a name. Holding, calling and instantiating are separate permissions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .errors import never_allowed


@dataclass(frozen=True)
class Rule:
    """The permissions of one class, function or constant. With the defaults, it has none."""

    target: Any
    held: bool = False
    """It may be a value in the result. Other code may then be led to call it with any arguments."""
    call: Callable[..., Any] | None = None
    """What runs when the pickle calls it."""
    new: Callable[..., Any] | None = None
    """What runs when the pickle asks for a blank instance."""
    takes_class: type | tuple[type, ...] | None = None
    """The first argument of `call` is a subclass of this, and has a rule of its own."""
    fresh: bool = False
    """`call` returns an object that nothing else refers to, so the pickle may go on to fill it."""
    check: Callable[[Any], None] | None = None
    """Run on each instance once the whole result is built."""
    allowed: bool = False
    """The caller named it in `allow`, and so it is unpickled in its own way."""


Kind = Callable[[Any], Rule]
"""Makes the rule for a target. The tables in `listed` give each name a kind."""


def name_of(target: Any) -> str:
    return f"{target.__module__}.{target.__qualname__}"


def held(target: Any) -> Rule:
    """A constant, or something that does no harm whoever calls it."""
    return Rule(target, held=True)


def named(target: Any) -> Rule:
    """A class whose instances only a listed function makes."""
    return Rule(target)


def instance(target: Any) -> Rule:
    """A class whose instances are made blank and then given their state."""
    return Rule(target, new=lambda: target.__new__(target))


def named_tuple(target: Any) -> Rule:
    return Rule(target, new=lambda *fields: target._make(fields))


def compiled_maker(base: type | tuple[type, ...]) -> Kind:
    """One of Cython's unpickling functions. It may set numeric fields, but it would set attributes unchecked."""

    def kind(target: Any) -> Rule:
        def call(cls: type, checksum: int, state: Any) -> Any:
            if state is not None and not (type(state) is tuple and all(type(field) is float for field in state)):
                raise never_allowed(f"passes attributes to {name_of(target)}")
            return target(cls, checksum, state)

        return Rule(target, call=call, takes_class=base, fresh=True)

    return kind


def checked(check: Callable[[Any], None], kind: Kind = instance) -> Kind:
    return lambda target: replace(kind(target), check=check)


def called(*types: type, fresh: bool = False, held: bool = False) -> Kind:
    """A class or function that is called, with arguments of these types only."""

    def kind(target: Any) -> Rule:
        def call(*args: Any) -> Any:
            for arg in args:
                if not isinstance(arg, types):
                    raise never_allowed(f"passes a {type(arg).__name__} to {name_of(target)}")
            return target(*args)

        return Rule(target, held=held, call=call, fresh=fresh)

    return kind


def maker_of(base: type | tuple[type, ...], fresh: bool = True) -> Kind:
    """A function that makes an instance of the class that it is given first."""
    return lambda target: Rule(target, call=target, takes_class=base, fresh=fresh)
