"""Notices when the code that calls would import is no longer what the running interpreters have loaded."""

import os
import subprocess
import sys
import time

from . import _imports
from ._errors import warn
from ._settings import warn_of_globals

_START = "import sys; sys.path[:] = sys.argv[1:]; from potluck._interpreter import main; main()"
# Looking at the files takes at most about a fiftieth of a busy caller's time.
_PAUSE_FACTOR = 50
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Code:
    """The caller's import path, and its own modules: those that are neither installed nor Python's."""

    def __init__(self) -> None:
        self._path: list[str] | None = None
        self._imports = 0
        self._modules: set[str] = set()
        self._stamps: dict[str, tuple[str, object]] = {}
        self._since = 0
        self._next_look = 0.0

    def has_changed(self) -> bool:
        """Whether calls need new interpreters from now on. The first ones do."""
        has_changed = self._path != sys.path
        if self._imports != _imports.count() or has_changed:
            has_changed |= self._take_imports()
        if time.monotonic() >= self._next_look:
            has_changed |= self._take_edits()
        if has_changed:
            self._path, self._since = list(sys.path), time.time_ns()
        return has_changed

    def forget(self) -> None:
        """The interpreters could not be replaced."""
        self._path = None

    def command(self) -> list[str]:
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        return [sys.executable, *flags, "-c", _START, *self._folders()]

    def folders(self) -> list[tuple[str, bool]]:
        """Where its code may change, and whether beneath that too. An installer always changes the top folder."""
        folders = [os.path.abspath(folder) for folder in self._folders()]
        folders += [os.path.dirname(file) for file, _ in self._stamps.values()]
        return [(folder, _is_own(folder + os.sep)) for folder in dict.fromkeys(folders)]

    def _folders(self) -> list[str]:
        return [os.fspath(entry) for entry in sys.path if isinstance(entry, str | os.PathLike)]

    def _take_imports(self) -> bool:
        count, modules = _imports.count(), sys.modules.copy()
        reloaded = self._modules.intersection(_imports.since(self._imports), modules)
        has_changed = bool(reloaded)
        for name in (modules.keys() - self._modules | reloaded) - {"__main__", "__mp_main__"}:
            # A module that loads itself lazily must not be woken.
            file = _attributes(modules[name]).get("__file__")
            if isinstance(file, str) and _is_own(file) and (stamp := _stamp(file)):
                self._stamps[name] = os.path.abspath(file), stamp
                # A call may have imported it before it was edited.
                has_changed |= stamp[0] > self._since
                warn_of_globals(name, file, _attributes(modules[name]))
        self._imports = count
        self._modules.update(modules)
        return has_changed

    def _take_edits(self) -> bool:
        began = time.monotonic()
        stamps = {name: (file, _stamp(file)) for name, (file, _) in self._stamps.items()}
        edited = [name for name in stamps if stamps[name] != self._stamps[name]]
        self._stamps.update(stamps)
        self._next_look = began + _PAUSE_FACTOR * (time.monotonic() - began)
        if edited and not _reloads_by_itself():
            warn(
                f"the file of {', '.join(sorted(edited))} has changed since it was imported; calls now run the new "
                "code, and this process runs the old until importlib.reload"
            )
        return bool(edited)


def _attributes(module: object) -> dict[str, object]:
    try:
        return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _is_own(path: str) -> bool:
    return not (path.startswith(_STANDARD_LIBRARY) or "/site-packages/" in path or "/dist-packages/" in path)


def _stamp(file: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _reloads_by_itself() -> bool:
    return "IPython.extensions.autoreload" in sys.modules
