"""Safe forms for the few objects of pandas, scikit-learn and dask whose usual pickles hold classes or functions."""

import functools
import sys
from typing import Any

from .values import without_attribute


def reduce(value: Any) -> Any:
    cls = type(value)
    if cls is functools.partial:
        is_check = value.func is getattr(sys.modules.get("sklearn.utils"), "check_array", None)
        return (array_check, (value.keywords,)) if is_check and not value.args else NotImplemented
    if cls.__module__ == "dask.bag.core" and cls.__name__ == "_MapChunk":
        # A lazy partition: its work is done here, and its items travel in place of its function.
        return list, (), None, value
    if isinstance(value, getattr(sys.modules.get("pandas.core.dtypes.base"), "ExtensionDtype", ())):
        return without_attribute(value, "_cache")
    return NotImplemented


def array_check(keywords: dict[str, Any]) -> Any:
    """The one `partial` that estimators make for themselves."""
    from sklearn.utils import check_array

    return functools.partial(check_array, **keywords)
