"""Safe forms for NumPy's arrays, dtypes and scalars.

NumPy's own pickles set the innards of dtypes and arrays directly, which lets their writer pass raw bytes off as
pointers to objects. These forms use only public constructors, and never put objects over bytes.
"""

import math
import pickle
from typing import Any

import numpy as np

from . import generators
from .errors import never_allowed
from .plain import SCALARS, load_plain

_STRING_DTYPE: Any = getattr(getattr(np, "dtypes", None), "StringDType", ())
_NUMPY_TYPES = (np.ndarray, np.generic, np.dtype, np.ufunc)


def reduce(value: Any) -> Any:
    if not isinstance(value, _NUMPY_TYPES):
        return generators.reduce(value)
    if isinstance(value, np.dtype):
        return _reduce_dtype(value)
    if isinstance(value, np.ufunc):
        name = value.__name__
        return (ufunc, (name,)) if vars(np).get(name) is value else NotImplemented
    if isinstance(value, np.generic):
        return _reduce_scalar(value)
    if type(value) in (np.ndarray, np.memmap):
        return _reduce_array(np.asarray(value))
    if value is np.ma.masked:
        return masked_constant, ()
    if type(value) is np.ma.MaskedArray:
        return masked_array, (value.data, value.mask, vars(value).get("_fill_value"), value.hardmask)
    if type(value).__reduce__ is np.ndarray.__reduce__:
        return view, (type(value), np.asarray(value))
    return NotImplemented


def _reduce_scalar(value: Any) -> Any:
    if type(value).__module__ != "numpy":
        return NotImplemented
    if isinstance(value, np.str_ | np.bytes_ | np.void):
        return first_item, (np.asarray(value),)
    return scalar, (value.dtype, value.tobytes())


def _reduce_array(array: Any) -> Any:
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    if array.dtype.hasobject and array.dtype.names is not None:
        return array_of_fields, ([array[name] for name in array.dtype.names], array.dtype, array.shape)
    flat = array.ravel(order)
    if array.dtype.hasobject:
        items = flat.tolist()
        # As a pickle of their own, a column's strings are loaded at the speed of built-in data.
        packed = pickle.dumps(items, 5) if set(map(type, items)) <= SCALARS else items
        return array_of_items, (packed, array.dtype, array.shape, order)
    data = pickle.PickleBuffer(flat.view(np.uint8)) if flat.nbytes else b""
    return array_of_bytes, (data, array.dtype, array.shape, order)


def _reduce_dtype(value: Any) -> Any:
    if isinstance(value, _STRING_DTYPE):
        missing = {"na_object": value.na_object} if hasattr(value, "na_object") else {}
        return string_dtype, ({"coerce": value.coerce, **missing},)
    if value.names is not None:
        fields = [value.fields[name] for name in value.names]
        layout: Any = {
            "names": list(value.names),
            "formats": [field[0] for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [field[2] if len(field) > 2 else None for field in fields],
            "itemsize": value.itemsize,
            "aligned": value.isalignedstruct,
        }
    elif value.subdtype is not None:
        layout = value.subdtype
    elif value.isbuiltin == 2 or not type(value).__module__.startswith("numpy"):
        return NotImplemented
    else:
        layout = value.char if value.isbuiltin else value.str
    return dtype, (layout, value.type is np.record, None if value.metadata is None else dict(value.metadata))


def dtype(layout: Any, is_record: bool, metadata: dict[Any, Any] | None) -> Any:
    # A pair of dtypes would lay one over the other.
    if type(layout) is tuple and not (type(layout[1]) is tuple and all(type(size) is int for size in layout[1])):
        raise never_allowed("lays one dtype over another")
    parts = layout["formats"] if type(layout) is dict else layout[:1] if type(layout) is tuple else ()
    if type(layout) not in (str, tuple, dict) or not all(isinstance(part, np.dtype) for part in parts):
        raise never_allowed("holds a dtype that is not made of dtypes")
    made = np.dtype(layout)
    if is_record and made.names is not None:
        made = np.dtype((np.record, made))
    return made if metadata is None else np.dtype(made, metadata=metadata)


def string_dtype(options: dict[str, Any]) -> Any:
    return _STRING_DTYPE(**options)


def array_of_bytes(data: Any, dtype: Any, shape: tuple[int, ...], order: Any) -> Any:
    _check_raw(data, dtype, math.prod(shape))
    if not len(data):
        return np.zeros(shape, dtype, order)
    array = np.frombuffer(data, dtype).reshape(shape, order=order)
    return array if array.flags.writeable and array.flags.aligned else array.copy(order)


def array_of_items(items: Any, dtype: Any, shape: tuple[int, ...], order: Any) -> Any:
    if type(items) is bytes:
        items = load_plain(items)
        if not set(map(type, items)) <= SCALARS:
            raise TypeError("an array's packed items are not scalars")
    if type(items) is not list or not (isinstance(dtype, np.dtype) and dtype.kind in "OT"):
        raise TypeError("an array of objects has the wrong items or dtype")
    flat = np.fromiter(items, object, len(items))
    return flat.astype(dtype, copy=False).reshape(shape, order=order)


def array_of_fields(columns: list[Any], dtype: Any, shape: tuple[int, ...]) -> Any:
    if not isinstance(dtype, np.dtype) or any(column.shape[: len(shape)] != shape for column in columns):
        raise TypeError("a structured array has the wrong fields or dtype")
    array = np.zeros(shape, dtype)
    for name, column in zip(dtype.names or (), columns, strict=True):
        array[name] = column
    return array


def scalar(dtype: Any, data: bytes) -> Any:
    _check_raw(data, dtype, 1)
    return np.frombuffer(data, dtype)[0]


def first_item(array: Any) -> Any:
    return np.ndarray.__getitem__(array, ())


def view(cls: Any, array: Any) -> Any:
    return np.ndarray.view(array, type=cls)


def masked_array(data: Any, mask: Any, fill_value: Any, hard_mask: bool) -> Any:
    return np.ma.MaskedArray(data, mask=mask, fill_value=fill_value, hard_mask=hard_mask)


def masked_constant() -> Any:
    return np.ma.masked


def ufunc(name: str) -> Any:
    found = vars(np).get(name)
    if not isinstance(found, np.ufunc):
        raise never_allowed(f"passes numpy.{name} off as a ufunc")
    return found


def _check_raw(data: Any, dtype: Any, count: int) -> None:
    if not isinstance(dtype, np.dtype) or type(data) not in (bytes, bytearray, memoryview):
        raise TypeError("an array has the wrong data or dtype")
    if dtype.hasobject:
        raise never_allowed("passes raw bytes off as objects")
    if memoryview(data).nbytes != count * dtype.itemsize:
        raise ValueError("an array's data does not fit its shape")
