"""Loads results and exceptions on the caller's machine."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .allow_list import AllowList
from .building import Builder
from .errors import DamagedResult, UntrustedResult, printable
from .failures import open_envelope
from .plain import Buffer, is_plain, load_plain
from .reading import read


class Loader:
    """Loads what `dump` and `dump_exception` wrote, through the allow-list. Any thread may use it.

    `allow` adds types and functions, as objects or dotted names. `trusts_all` loads as `pickle` does, with no checks.
    """

    def __init__(self, allow: Iterable[type | Callable[..., Any] | str] = (), trusts_all: bool = False) -> None:
        self._allow_list = AllowList(allow)
        self._trusts_all = trusts_all

    def load(self, parts: Sequence[Buffer]) -> object:
        """Raises `UntrustedResult` or `DamagedResult`. Arrays share the memory of writable, aligned parts."""
        try:
            if self._trusts_all:
                return pickle.loads(parts[0], buffers=parts[1:])
            if is_plain(parts[0]):
                return pickle.loads(parts[0])
            return read(parts[0], parts[1:], Builder(self._allow_list))
        except UntrustedResult as refusal:
            from .refusals import with_other_names

            raise with_other_names(refusal, parts[0], self._allow_list) from None
        except DamagedResult:
            raise
        except Exception as error:
            raise _damaged(error) from error

    def load_exception(self, parts: Sequence[Buffer]) -> BaseException:
        """Returns the exception that the call raised, or one that quotes it and says why it was not loaded."""
        try:
            return open_envelope(load_plain(parts[0]), lambda pickled: self.load([pickled]))
        except DamagedResult as error:
            return error
        except Exception as error:
            return _damaged(error)


def _damaged(error: Exception) -> DamagedResult:
    return DamagedResult(f"the result is damaged or cannot be rebuilt: {type(error).__name__}: {printable(str(error))}")
