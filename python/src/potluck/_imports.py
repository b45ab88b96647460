"""Hears of this process's imports, without finding any module itself."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Listener:
    def __init__(self) -> None:
        self.count = 0
        self.latest: dict[str, int] = {}
        self.actions: dict[str, Callable[[], None]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        self.count += 1
        self.latest[name] = self.count
        if name not in self.actions:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is not None and (loader := spec.loader) is not None:
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                self.actions.pop(name, lambda: None)()

            loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


_listener = _Listener()
sys.meta_path.insert(0, _listener)


def after_import(name: str, action: Callable[[], None]) -> None:
    """Runs `action` once that module has been imported, which may be never."""
    if name in sys.modules:
        action()
    else:
        _listener.actions[name] = action


def count() -> int:
    """Grows whenever a module is imported or reloaded."""
    return _listener.count


def since(earlier: int) -> list[str]:
    """The modules that have been looked for since `count` returned this."""
    return [name for name, number in _listener.latest.copy().items() if number > earlier]
