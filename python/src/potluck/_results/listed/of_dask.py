"""What dask's own tasks return, beyond arrays and built-in data."""

from ..rules import held, named
from .tables import Listing, resolve


def rules() -> Listing:
    return resolve([(held, "dask.bag.core", "no_result"), (named, "dask.typing", "_NoDefault")])
