"""The Arrow arrays in which pandas keeps strings and `[pyarrow]` columns when PyArrow is installed."""

from typing import Any

import pyarrow as pa

from ..rules import Rule, called
from .tables import Listing, Row, resolve


def _array(data: tuple[Any, ...]) -> Any:
    """Goes through the public constructors, because PyArrow's own unpickling checks nothing."""
    kind, length, null_count, offset, buffers, children, dictionary = data
    if dictionary is not None:
        array = pa.DictionaryArray.from_buffers(kind, length, buffers, _array(dictionary), null_count, offset)
    else:
        array = pa.Array.from_buffers(kind, length, buffers, null_count, offset, [_array(child) for child in children])
    array.validate(full=True)
    return array


_ROWS: list[Row] = [
    (lambda target: Rule(target, call=_array), "pyarrow.lib", "_restore_array"),
    (called(bytes, bytearray, memoryview), "pyarrow.lib", "py_buffer"),
    (
        called(str, int, list, dict, type(None), pa.DataType, pa.Field),
        "pyarrow.lib",
        "binary decimal128 decimal256 dictionary duration field large_list list_ struct time32 time64 timestamp "
        "type_for_alias",
    ),
]


def rules() -> Listing:
    return resolve(_ROWS)
