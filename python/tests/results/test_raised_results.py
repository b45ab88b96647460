"""An exception comes back as itself, or as one that quotes it."""

import builtins
import json
import pickle
import subprocess
import sys
import textwrap
import threading
import urllib.error

import pytest

from potluck._results import DamagedResult, Loader, UntrustedResult, dump, dump_exception


class Awkward(Exception):
    """Plain pickle cannot rebuild this, because its constructor does not take its `args`."""

    __slots__ = ("limit",)

    def __init__(self, used, *, limit):
        super().__init__(f"{used} of {limit}")
        self.used, self.limit = used, limit


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


def round_trip(error, **options):
    return Loader(**options).load_exception(dump_exception(error))


ERRORS = [
    (ValueError("a", 1), []),
    (KeyError("key"), []),
    (OSError("plain"), ["errno"]),
    (OSError(2, "missing", "a", None, "b"), ["errno", "filename", "filename2"]),
    (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), ["object", "end"]),
    (SyntaxError("bad", ("file", 1, 2, "text")), ["lineno", "text"]),
    (ModuleNotFoundError("none", name="a"), ["name", "msg"]),
    (StopIteration(3), ["value"]),
    (SystemExit(3), ["code"]),
    (KeyboardInterrupt(), []),
    (json.JSONDecodeError("bad", "{", 1), ["pos", "doc"]),
    (subprocess.CalledProcessError(1, ["false"], b"out"), ["returncode", "output"]),
    (urllib.error.URLError(OSError(1, "no")), []),
    (UntrustedResult("refused", ["a.B"]), ["names"]),
    (Awkward(3, limit=2), ["used", "limit"]),
]


@pytest.mark.parametrize("trusts_all", [False, True])
@pytest.mark.parametrize(("error", "attributes"), ERRORS, ids=[type(error).__name__ for error, _ in ERRORS])
def test_an_exception_comes_back_as_itself_whether_raised_or_returned(error, attributes, trusts_all):
    for loaded in (round_trip(error, trusts_all=trusts_all), Loader(trusts_all=trusts_all).load(dump(error))):
        assert (type(loaded), str(loaded), repr(loaded.args)) == (type(error), str(error), repr(error.args))
        assert [getattr(loaded, name) for name in attributes] == [getattr(error, name) for name in attributes]


def test_notes_come_back():
    error = ValueError()
    error.__notes__ = ["a note"]
    assert round_trip(error).__notes__ == ["a note"]


@pytest.mark.parametrize(("piece", "why"), [(threading.Lock(), "could not pickle"), (textwrap.TextWrapper(), "allow=")])
def test_a_piece_that_cannot_come_back_becomes_its_repr(piece, why):
    error = ValueError("kept", piece)
    error.piece = piece
    loaded = round_trip(error)
    assert (type(loaded), loaded.args, loaded.piece) == (ValueError, ("kept", repr(piece)), repr(piece))
    assert [why in note for note in loaded.__notes__] == [True, True]


def test_an_http_error_keeps_its_code():
    loaded = round_trip(urllib.error.HTTPError("url", 404, "Not Found", {}, None))
    assert (type(loaded), loaded.code, str(loaded)) == (urllib.error.HTTPError, 404, "HTTP Error 404: Not Found")


def test_an_unlisted_exception_is_quoted_until_it_is_allowed():
    error = pytest.UsageError("no such\x1b option")
    loaded = round_trip(error)
    assert type(loaded) is UntrustedResult
    assert "pytest.UsageError: no such\\x1b option" in str(loaded)
    assert 'allow=["pytest.UsageError"]' in str(loaded)
    assert type(round_trip(error, allow=loaded.names)) is pytest.UsageError


def test_an_exception_that_cannot_be_printed_still_comes_back():
    assert type(round_trip(Unprintable())) is Unprintable


def test_an_exception_that_holds_itself_comes_back():
    error = ValueError("a")
    error.itself = error
    assert round_trip(error).itself.args == ("a",)


def test_an_exception_whose_class_cannot_be_pickled_is_quoted():
    class Locked(Exception):
        lock = threading.Lock()

    loaded = round_trip(Locked("stuck"))
    assert type(loaded) is RuntimeError
    assert "Locked: stuck" in str(loaded)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups are new in 3.11")
def test_a_group_keeps_the_members_that_may_be_loaded():
    inner = builtins.ExceptionGroup("inner", [Awkward(3, limit=2), pytest.UsageError("no")])
    loaded = round_trip(builtins.BaseExceptionGroup("outer", [KeyboardInterrupt(), inner]))
    assert (type(loaded), loaded.message) == (builtins.BaseExceptionGroup, "outer")
    assert list(map(type, loaded.exceptions)) == [KeyboardInterrupt, builtins.ExceptionGroup]
    assert list(map(type, loaded.exceptions[1].exceptions)) == [Awkward, UntrustedResult]


@pytest.mark.parametrize("parts", [[], [b""], [b"nonsense"], dump(3), dump(ValueError()), dump((1, 2, 3))])
def test_a_damaged_exception_is_still_an_exception(parts):
    assert type(Loader().load_exception(parts)) is DamagedResult


def test_a_value_that_is_no_exception_is_not_returned_as_one():
    envelope = ("Name", "text", (pickle.dumps(3, 5), None, None, {}, {}))
    assert type(Loader().load_exception([pickle.dumps(envelope, 5)])) is RuntimeError
