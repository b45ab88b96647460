"""The time zones and offsets that pandas borrows from pytz and dateutil."""

import datetime

from ..rules import called, instance
from .tables import Listing, Row, resolve

_ROWS: list[Row] = [
    (called(str, int), "pytz", "FixedOffset _UTC _p"),
    (instance, "dateutil.relativedelta", "relativedelta weekday"),
    (called(str, datetime.timedelta, type(None)), "dateutil.tz", "tzoffset tzutc"),
]


def rules() -> Listing:
    return resolve(_ROWS)
