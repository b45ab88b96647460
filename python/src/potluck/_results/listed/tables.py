"""Turns a table of names into rules."""

import importlib
from collections.abc import Iterable, Iterator

from ..rules import Kind, Rule

Row = tuple[Kind, str, str]
"""A kind, a module, and the names in it, with spaces between them."""
Listing = Iterator[tuple[str, str, Rule]]


def resolve(rows: Iterable[Row]) -> Listing:
    """Tables span several releases, so names that the installed one lacks are passed over."""
    for kind, module, names in rows:
        try:
            members = vars(importlib.import_module(module))
        except ImportError:
            continue
        for name in names.split():
            if name in members:
                yield module, name, kind(members[name])


def exceptions_in(module: str, kind: Kind) -> Listing:
    """For the modules that are a library's own register of its exceptions and warnings."""
    try:
        members = vars(importlib.import_module(module))
    except ImportError:
        return
    for name, member in list(members.items()):
        if isinstance(member, type) and issubclass(member, BaseException):
            yield module, name, kind(member)
