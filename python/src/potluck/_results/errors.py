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


def not_allowed(*names: str, why: str = "which is not on the allow-list") -> UntrustedResult:
    """The refusal of types or functions that `allow=[...]` can admit."""
    # The message is there to be pasted into code, so it quotes nothing but well-formed names.
    for name in names:
        if len(name) > _LONGEST_NAME or not is_dotted_name(name):
            return never_allowed(f"holds something named {name!r}")
    quoted = ", ".join(f'"{name}"' for name in names)
    return UntrustedResult(
        f"the result holds {', '.join(names)}, {why}. "
        f"Pass allow=[{quoted}] if it is safe for any host to have that called on this machine, with any arguments. "
        "Or pass trust=[...] with the members whose results may hold anything; calls then run only on their machines.",
        names,
    )


def is_dotted_name(name: str) -> bool:
    words = name.split(".")
    return len(words) > 1 and all(word.isidentifier() or word == "<locals>" for word in words)


def never_allowed(what: str) -> UntrustedResult:
    """The refusal of something that has no name to allow."""
    return UntrustedResult(
        f"the result {printable(what, 500)}, which allow=[...] cannot safely admit. Return plain data instead, or pass "
        "trust=[...] with the members whose results may hold anything; calls then run only on their machines."
    )


def printable(text: str, longest: int = _LONGEST_NAME) -> str:
    """A host's text, made short and unable to steer a terminal."""
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text[:longest])
    return shown + "..." if len(text) > longest else shown
