"""NumPy's types. Arrays, dtypes and generators load only in Potluck's forms, never in NumPy's own."""

import numpy as np

from .. import arrays, generators
from ..rules import called, held, instance, maker_of, named, named_tuple
from .tables import Listing, Row, exceptions_in, resolve

_LINALG = "numpy.linalg._linalg" if hasattr(np.linalg, "_linalg") else "numpy.linalg.linalg"
_ROWS: list[Row] = [
    (
        called(object),
        arrays.__name__,
        "array_of_bytes array_of_fields array_of_items dtype first_item masked_array masked_constant scalar "
        "string_dtype ufunc",
    ),
    (maker_of(np.ndarray, fresh=False), arrays.__name__, "view"),
    (called(object), generators.__name__, "bit_generator distribution generator random_state seed_sequence"),
    (named, "numpy", "matrix ndarray recarray"),
    (held, "numpy", "amax amin average max mean median min nanmax nanmean nanmedian nanmin nansum prod std sum var"),
    (instance, "numpy", "poly1d"),
    (instance, "numpy.polynomial", "Chebyshev Hermite HermiteE Laguerre Legendre Polynomial"),
    (named, "numpy.linalg", "LinAlgError"),
    (named_tuple, _LINALG, "EigResult EighResult QRResult SlogdetResult SVDResult"),
    (named, "numpy.ma", "MAError MaskError"),
]


def rules() -> Listing:
    yield from resolve(_ROWS)
    yield from exceptions_in("numpy.exceptions", named)
    for scalar_type in set(np.sctypeDict.values()):
        yield "numpy", scalar_type.__name__, held(scalar_type)
