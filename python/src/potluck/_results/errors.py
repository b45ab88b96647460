"""The two ways in which loading a result fails."""

import pickle
from collections.abc import Sequence

_LONGEST_NAME = 200


class UntrustedResult(Exception):
    """A result holds something that is not on the allow-list, so it was not loaded.

    `names` holds the dotted names that `allow=[...]` would need.
    """

    __module__ = "potluck"

    def __init__(self, message: str = "", names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = tuple(names)


class DamagedResult(pickle.UnpicklingError):
    """A result is not a pickle that Potluck could have written."""

    __module__ = "potluck"


def not_allowed(name: str, why: str = "which is not on the allow-list") -> UntrustedResult:
    """The refusal of a type or function that `allow=[...]` can admit."""
    name = printable(name)
    quoted = name.replace("\\", "\\\\").replace('"', '\\"')
    return UntrustedResult(
        f"the result holds {name}, {why}. "
        f'If any host may make or call it on this machine, pass allow=["{quoted}"]. '
        "Or pass trust=[...] with the members whose results may hold anything; calls then run only on their machines.",
        [name],
    )


def never_allowed(what: str) -> UntrustedResult:
    """The refusal of something that has no name to allow."""
    return UntrustedResult(
        f"the result {printable(what, 500)}, which allow=[...] cannot admit. Return plain data instead, or pass "
        "trust=[...] with the members whose results may hold anything; calls then run only on their machines."
    )


def printable(text: str, longest: int = _LONGEST_NAME) -> str:
    """A host's text, made short and unable to steer a terminal."""
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text[:longest])
    return shown + "..." if len(text) > longest else shown
