"""Built-in data and the standard library's values come back equal, and as the same type."""

import array
import collections
import datetime
import decimal
import fractions
import http
import ipaddress
import os
import pathlib
import random
import re
import subprocess
import sys
import time
import types
import urllib.parse
import uuid
import zoneinfo

import pytest

from potluck._results import Loader, dump

PLAIN = [
    None,
    True,
    -(2**70),
    2**4000,
    1.5,
    "é\ud800",
    "x" * 100_000,
    b"\x00" * 300,
    bytearray(b"ab"),
    (),
    (1, (2, 3), (4, 5, 6), (7, 8, 9, 10)),
    list(range(-5, 70_000)),
    {"a": {1, 2}, (1, 2): frozenset({3})},
]
VALUES = [
    1j,
    range(1, 9, 2),
    slice(1, None),
    ...,
    int,
    type(None),
    ValueError,
    array.array("d", [1.5]),
    collections.OrderedDict(b=1, a=2),
    collections.Counter("aab"),
    collections.deque([1, 2], maxlen=3),
    collections.defaultdict(list, a=[1]),
    collections.ChainMap({"a": 1}, {"b": 2}),
    datetime.date(2020, 1, 2),
    datetime.time(1, 2, tzinfo=datetime.timezone(datetime.timedelta(hours=1), "one")),
    datetime.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")),
    decimal.Decimal("1.10"),
    fractions.Fraction(1, 3),
    http.HTTPStatus.NOT_FOUND,
    ipaddress.ip_address("::1"),
    ipaddress.ip_network("192.0.2.0/24"),
    os.stat(__file__),
    os.uname(),
    pathlib.Path("a/b"),
    pathlib.PureWindowsPath("c:/a"),
    re.compile("a+", re.IGNORECASE),
    re.IGNORECASE | re.DOTALL,
    time.gmtime(0),
    types.SimpleNamespace(a=1),
    urllib.parse.urlparse("https://example.org/a?b"),
    uuid.UUID(int=5),
]


def round_trip(value, **options):
    return Loader(**options).load(dump(value))


@pytest.mark.parametrize("trusts_all", [False, True])
@pytest.mark.parametrize("value", PLAIN + VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_equal(value, trusts_all):
    loaded = round_trip(value, trusts_all=trusts_all)
    assert loaded == value
    assert type(loaded) is type(value)


def test_plain_data_is_the_same_beside_an_object():
    assert round_trip([1j, PLAIN, PLAIN]) == [1j, PLAIN, PLAIN]


def test_cycles_and_shared_references_survive():
    shared = [1j]
    outer = (shared, shared)
    shared.append(outer)
    loaded = round_trip(outer)
    assert loaded[0] is loaded[1]
    assert loaded[0][1] is loaded


def test_dict_views_come_back():
    assert list(round_trip({"a": 1}.items())) == [("a", 1)]


def test_a_random_generator_continues_its_sequence():
    generator = random.Random(1)
    assert round_trip(generator).random() == generator.random()


def test_a_defaultdict_keeps_a_constant_default():
    loaded = round_trip(round_trip(collections.defaultdict(lambda: 7, a=1)))
    assert (loaded["a"], loaded["b"]) == (1, 7)


def test_no_library_is_imported_until_a_result_names_it():
    script = (
        "import sys, datetime; from potluck._results import Loader, dump;"
        "Loader().load(dump([datetime.date.min]));"
        "print({'numpy', 'pandas', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
