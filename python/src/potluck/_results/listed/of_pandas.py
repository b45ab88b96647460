"""The types that make up pandas' frames, series, indexes and scalars."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import never_allowed
from ..rules import Rule, called, checked, compiled_maker, held, instance, named
from .tables import Listing, Row, exceptions_in, resolve


def _index_maker(target: Any) -> Rule:
    def call(cls: Any, fields: Any) -> Any:
        index = target(cls, dict(fields))
        if isinstance(index, pd.MultiIndex):
            for codes, level in zip(index.codes, index.levels, strict=True):
                _check_codes(codes, len(level))
        return index

    return Rule(target, call=call, takes_class=pd.Index)


def _dtype(target: Any) -> Rule:
    call = called(str, float, type(pd.NA))(target).call
    return Rule(target, call=call, new=instance(target).new)


def _date_offset(target: Any) -> Rule:
    return Rule(target, call=lambda: target(), new=instance(target).new, fresh=True)


def _check_codes(codes: Any, count: int) -> None:
    """Compiled code looks these up without checking them."""
    if np.size(codes) and not (np.min(codes) >= -1 and np.max(codes) < count):
        raise ValueError("codes point outside their categories")


def _check_categorical(values: Any) -> None:
    _check_codes(values.codes, len(values.categories))


def _check_metadata(frame: Any) -> None:
    """pandas copies the attributes named here to every frame derived from this one."""
    if any(name.startswith("__") for name in frame._metadata):
        raise never_allowed(f"lists a special attribute as a {type(frame).__name__}'s metadata")


_array_maker = compiled_maker(pd.api.extensions.ExtensionArray)
_ROWS: list[Row] = [
    (checked(_check_metadata), "pandas", "DataFrame Series"),
    (checked(_check_categorical), "pandas", "Categorical"),
    (held, "pandas", "NA"),
    (called(object), "pandas", "Interval Period"),
    (_date_offset, "pandas", "DateOffset"),
    (
        named,
        "pandas",
        "CategoricalIndex DatetimeIndex Index IntervalIndex MultiIndex PeriodIndex RangeIndex TimedeltaIndex",
    ),
    (
        _dtype,
        "pandas",
        "ArrowDtype BooleanDtype CategoricalDtype DatetimeTZDtype Float32Dtype Float64Dtype Int8Dtype Int16Dtype "
        "Int32Dtype Int64Dtype IntervalDtype PeriodDtype SparseDtype StringDtype UInt8Dtype UInt16Dtype UInt32Dtype "
        "UInt64Dtype",
    ),
    (_dtype, "pandas.core.dtypes.dtypes", "NumpyEADtype PandasDtype"),
    (
        instance,
        "pandas.arrays",
        "ArrowExtensionArray ArrowStringArray BooleanArray DatetimeArray FloatingArray IntegerArray IntervalArray "
        "NumpyExtensionArray PandasArray PeriodArray SparseArray StringArray TimedeltaArray",
    ),
    (called(list), "pandas.core.indexes.frozen", "FrozenList"),
    (_index_maker, "pandas.core.indexes.base", "_new_Index"),
    (_index_maker, "pandas.core.indexes.datetimes", "_new_DatetimeIndex"),
    (_index_maker, "pandas.core.indexes.interval", "_new_IntervalIndex"),
    (_index_maker, "pandas.core.indexes.timedeltas", "_new_TimedeltaIndex"),
    (called(tuple, list), "pandas.core.internals.managers", "BlockManager"),
    (instance, "pandas.core.internals.managers", "SingleBlockManager"),
    (_array_maker, "pandas._libs.arrays", "__pyx_unpickle_NDArrayBacked"),
    (_array_maker, "pandas._libs.interval", "__pyx_unpickle_IntervalMixin"),
    (called(np.ndarray, pd.api.extensions.ExtensionArray, slice, int), "pandas._libs.internals", "_unpickle_block"),
    (called(int, np.ndarray), "pandas._libs.sparse", "BlockIndex IntIndex"),
    (called(type(None)), "pandas._libs.tslibs.nattype", "__nat_unpickle _nat_unpickle"),
    (called(int), "pandas._libs.tslibs.timedeltas", "_timedelta_unpickle"),
    (called(object), "pandas._libs.tslibs.timestamps", "_unpickle_timestamp"),
    (called(object), "pandas.tseries.offsets", " ".join(set(pd.tseries.offsets.__all__) - {"DateOffset"})),
]


def rules() -> Listing:
    yield from resolve(_ROWS)
    yield from exceptions_in("pandas.errors", named)
