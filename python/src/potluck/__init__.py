"""Runs Python calls across a Potluck grid, through a drop-in `ProcessPoolExecutor`.

```python
with potluck.Executor() as pool:
    squares = list(pool.map(lambda n: n * n, range(100)))
```

Importing it also gives joblib the backend "potluck".
"""

import importlib
from typing import TYPE_CHECKING

from . import _imports

if TYPE_CHECKING:
    from ._errors import CallFailed, PotluckWarning, RemoteTraceback
    from ._executor import Executor
    from ._parcels import Stored
    from ._results import DamagedResult, UntrustedResult

__all__ = ["CallFailed", "DamagedResult", "Executor", "PotluckWarning", "RemoteTraceback", "Stored", "UntrustedResult"]

# Every interpreter on a host imports this package too, and needs none of these.
_MODULES = {
    "CallFailed": "_errors",
    "DamagedResult": "_results",
    "Executor": "_executor",
    "PotluckWarning": "_errors",
    "RemoteTraceback": "_errors",
    "Stored": "_parcels",
    "UntrustedResult": "_results",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("._native", __name__).VERSION
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


def _register_joblib_backend() -> None:
    from ._joblib import register

    register()


_imports.after_import("joblib", _register_joblib_backend)
