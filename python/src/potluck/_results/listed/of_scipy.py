"""SciPy's sparse arrays and matrices. Their indices are checked, because compiled code reads and writes at them."""

from typing import Any

import numpy as np
from scipy import sparse

from ..rules import Rule, checked, instance, named
from .tables import Listing, Row, resolve


def _check_indices(indices: Any, count: int, limit: int) -> None:
    if type(indices) is not np.ndarray or indices.dtype.kind != "i" or indices.ndim != 1 or len(indices) < count:
        raise ValueError("a sparse array's indices have the wrong type or length")
    if count and not (indices[:count].min() >= 0 and indices[:count].max() < limit):
        raise ValueError("a sparse array's indices point outside it")


def _check_compressed(array: Any, lines: int, width: int) -> None:
    starts = array.indptr
    _check_indices(starts, lines + 1, len(array.data) + 1)
    if len(starts) != lines + 1 or starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise ValueError("a sparse array's index pointers are out of order")
    _check_indices(array.indices, int(starts[-1]), width)


def _check_csr(array: Any) -> None:
    _check_compressed(array, *(1, *array.shape)[-2:])


def _check_csc(array: Any) -> None:
    _check_compressed(array, *reversed(array.shape))


def _check_bsr(array: Any) -> None:
    _check_compressed(array, *(size // block for size, block in zip(array.shape, array.data.shape[1:], strict=True)))


def _check_coo(array: Any) -> None:
    coordinates = array.coords if hasattr(array, "coords") else (array.row, array.col)
    for indices, size in zip(coordinates, array.shape, strict=True):
        _check_indices(indices, len(array.data), size)


def _check_lil(array: Any) -> None:
    height, width = array.shape
    if len(array.rows) != height:
        raise ValueError("a sparse array has the wrong number of rows")
    for columns, values in zip(array.rows, array.data, strict=True):
        if len(columns) != len(values) or not all(0 <= column < width for column in columns):
            raise ValueError("a sparse array's indices point outside it")


def _dok_maker(target: Any) -> Rule:
    def call(cls: type, _base: type, items: dict[Any, Any]) -> Any:
        return target(cls, dict, items)

    return Rule(target, call=call, takes_class=(sparse.dok_array, sparse.dok_matrix), fresh=True)


_ROWS: list[Row] = [
    (checked(_check_bsr), "scipy.sparse", "bsr_array bsr_matrix"),
    (checked(_check_coo), "scipy.sparse", "coo_array coo_matrix"),
    (checked(_check_csc), "scipy.sparse", "csc_array csc_matrix"),
    (checked(_check_csr), "scipy.sparse", "csr_array csr_matrix"),
    (checked(_check_lil), "scipy.sparse", "lil_array lil_matrix"),
    (instance, "scipy.sparse", "dia_array dia_matrix"),
    (named, "scipy.sparse", "dok_array dok_matrix SparseEfficiencyWarning SparseWarning"),
    (_dok_maker, "copyreg", "_reconstructor"),
]


def rules() -> Listing:
    return resolve(_ROWS)
