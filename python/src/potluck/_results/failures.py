"""Carries the exception that a call raised.

Its class, each argument and each attribute are pickled apart, inside an envelope of built-in data. A piece that cannot
be pickled or may not be loaded then becomes its `repr`, and the exception still arrives as itself.
"""

import pickle
from collections.abc import Callable
from typing import Any

from . import exceptions
from .dumping import dump_whole
from .errors import UntrustedResult, printable
from .rules import name_of

_LONGEST_MESSAGE = 10_000
_LONGEST_REPR = 1_000

_Piece = tuple[bytes | None, str]
_Load = Callable[[bytes], Any]


class _Blank:
    """Pickles as an instance of an exception's class that has nothing but these arguments."""

    def __init__(self, cls: type[BaseException], args: tuple[Any, ...]) -> None:
        self._reduction = (exceptions.rebuild, (cls, args))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


def dump_exception(error: BaseException) -> list[bytes | memoryview]:
    """Serialises an exception on the host. Never raises."""
    return [pickle.dumps(_envelope(error), protocol=5)]


def open_envelope(envelope: Any, load: _Load) -> BaseException:
    name, message, contents = envelope
    summary = f"The call raised {printable(name)}: {printable(message, _LONGEST_MESSAGE)}"
    if contents is None:
        return RuntimeError(f"{summary}\nThe host could not pickle that exception.")
    try:
        return _assemble(contents, load)
    except UntrustedResult as refusal:
        return UntrustedResult(f"{summary}\nThat exception was not loaded: {refusal}", refusal.names)
    except Exception as error:
        return RuntimeError(f"{summary}\nThat exception could not be loaded: {error}")


def _envelope(error: BaseException) -> tuple[str, str, Any]:
    try:
        contents = _take_apart(error)
    except BaseException:
        contents = None
    return _text(name_of, type(error), _LONGEST_REPR), _text(str, error, _LONGEST_MESSAGE), contents


def _take_apart(error: Any) -> tuple[Any, ...]:
    if exceptions.reduce(error) is NotImplemented:
        return dump_whole(error), None, None, {}, {}
    if isinstance(error, exceptions.GROUP):
        blank = _Blank(type(error), ("", [Exception() if isinstance(error, Exception) else BaseException()]))
        args, members = [_piece(error.message)], [_envelope(member) for member in error.exceptions]
    else:
        blank = _Blank(type(error), ())
        args, members = [_piece(arg) for arg in error.args], None
    attributes = {name: _piece(value) for name, value in exceptions.attributes_of(error).items()}
    slots = {name: _piece(value) for name, value in exceptions.slots_of(error).items()}
    return dump_whole(blank), args, members, attributes, slots


def _piece(value: object) -> _Piece:
    try:
        pickled = dump_whole(value)
    except BaseException:
        pickled = None
    return pickled, _text(repr, value, _LONGEST_REPR)


def _text(show: Callable[[Any], str], value: object, longest: int) -> str:
    try:
        return str.__str__(show(value))[:longest]
    except BaseException:
        return "<unprintable>"


def _assemble(contents: Any, load: _Load) -> BaseException:
    pickled, args, members, attributes, slots = contents
    blank = load(pickled)
    if not isinstance(blank, BaseException):
        raise TypeError(f"it is a {type(blank).__name__}")
    if args is None:
        return blank
    notes: list[str] = []
    values = [_open_piece(f"args[{index}]", piece, load, notes) for index, piece in enumerate(args)]
    if members is not None:
        values.append([open_envelope(member, load) for member in members])
    error = exceptions.rebuild(type(blank), tuple(values))
    attributes, slots = (
        {name: _open_piece(name, piece, load, notes) for name, piece in pieces.items()}
        for pieces in (attributes, slots)
    )
    earlier = attributes.pop("__notes__", None)
    if notes := [*(earlier if type(earlier) is list else ()), *notes]:
        attributes["__notes__"] = notes
    exceptions.set_fields(error, (attributes, slots))
    return error


def _open_piece(label: str, piece: _Piece, load: _Load, notes: list[str]) -> Any:
    pickled, text = piece
    why = "the host could not pickle it"
    if pickled is not None:
        try:
            return load(pickled)
        except Exception as error:
            why = str(error)
    notes.append(f"This exception's {printable(label)} was replaced by its repr: {why}")
    return text
