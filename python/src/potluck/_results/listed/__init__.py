"""The names that load by default. A library is imported, and its table read, only when a result names it."""

import functools
import importlib
import sys
from collections.abc import Iterable
from typing import Any

from ..rules import Rule
from . import standard

_RESULTS = __name__.rpartition(".")[0]
_TABLE_OF_PACKAGE = {
    "numpy": "of_numpy",
    f"{_RESULTS}.arrays": "of_numpy",
    f"{_RESULTS}.generators": "of_numpy",
    "pandas": "of_pandas",
    "pyarrow": "of_pyarrow",
    "pytz": "of_time_zones",
    "dateutil": "of_time_zones",
    "scipy.sparse": "of_scipy",
    "copyreg": "of_scipy",
    "scipy.interpolate": "of_sklearn",
    "scipy._external": "of_sklearn",
    "scipy._lib": "of_sklearn",
    "dask.bag": "of_dask",
    "dask.typing": "of_dask",
    "sklearn": "of_sklearn",
    # Some releases of scikit-learn compile their loss functions under this name.
    "_loss": "of_sklearn",
}


def rule_for(module: str, name: str) -> Rule | None:
    package, *inner = module.split(".", 2)
    for prefix in (module, ".".join([package, *inner[:1]]), package):
        if prefix in _TABLE_OF_PACKAGE:
            return _library_rules(_TABLE_OF_PACKAGE[prefix]).get((module, name))
    if package in sys.stdlib_module_names:
        return _standard_rules(package).get((module, name))
    return _potluck_rules().get((module, name))


def rule_of(target: Any) -> Rule | None:
    rule = rule_for(str(getattr(target, "__module__", "")), getattr(target, "__qualname__", ""))
    return rule if rule is not None and rule.target is target else None


@functools.cache
def _library_rules(table: str) -> dict[tuple[str, str], Rule]:
    try:
        return _by_name(importlib.import_module(f"{__name__}.{table}").rules())
    except ImportError:
        return {}


@functools.cache
def _standard_rules(package: str) -> dict[tuple[str, str], Rule]:
    return _by_name(standard.rules(package))


@functools.cache
def _potluck_rules() -> dict[tuple[str, str], Rule]:
    return _by_name(standard.potluck_rules())


def _by_name(rules: Iterable[tuple[str, str, Rule]]) -> dict[tuple[str, str], Rule]:
    """Pickles use the name that an object gives itself, which moves between releases more than the listed one."""
    index = {}
    for module, name, rule in rules:
        index[module, name] = rule
        own_module = getattr(rule.target, "__module__", None)
        index[own_module or module, getattr(rule.target, "__qualname__", name)] = rule
    return index
