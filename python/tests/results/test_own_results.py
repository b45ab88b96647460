"""The caller's own classes and functions, which reach a host by value, come back as the originals."""

import collections
import dataclasses
import enum
import functools
import io
import pickle
import subprocess
import sys
import textwrap
import threading
import typing

import cloudpickle
import pytest

from potluck._results import Loader, UntrustedResult, dump, note_sent

HOST = """
import pickle, sys
from potluck._results import dump
function, args = pickle.load(sys.stdin.buffer)
pickle.dump([bytes(part) for part in dump(function(*args))], sys.stdout.buffer)
"""


class CallPickler(cloudpickle.Pickler):
    def reducer_override(self, obj):
        return note_sent(obj, super().reducer_override(obj))


def run_on_host(function, *args):
    call = io.BytesIO()
    CallPickler(call).dump((function, args))
    return pickle.loads(subprocess.check_output([sys.executable, "-c", HOST], input=call.getvalue()))


def round_trip(value, **options):
    """Stands in for a host that was sent the value and returns it."""
    cloudpickle.dumps(value)
    return Loader(**options).load(dump(value))


@dataclasses.dataclass
class Importable:
    x: int

    @dataclasses.dataclass
    class Inner:
        y: int


class Restored:
    def __init__(self):
        self.x = 1

    def __setstate__(self, state):
        self.x = state["x"] + 1


def test_classes_sent_by_value_come_back_as_the_originals():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Point:
        x: int

    class Colour(enum.Enum):
        RED = (1, 2)

    class Mode(enum.Flag):
        READ = 1
        WRITE = 2

    class Pair(typing.NamedTuple):
        a: int
        b: int

    class Refused(Exception):
        pass

    def work():
        return [Point(1), Colour.RED, Mode.READ | Mode.WRITE, Pair(1, 2), Refused()]

    parts = run_on_host(work)
    assert b"CodeType" not in parts[0]
    for loader in (Loader(), Loader(trusts_all=True)):
        loaded = loader.load(parts)
        assert loaded[:-1] == work()[:-1]
        assert list(map(type, loaded)) == [Point, Colour, Mode, Pair, Refused]


def test_a_class_made_on_the_host_needs_trust():
    def work():
        class Local:
            def double(self):
                return 2

        return Local()

    parts = run_on_host(work)
    with pytest.raises(UntrustedResult, match=r"Local.*trust="):
        Loader().load(parts)
    assert Loader(trusts_all=True).load(parts).double() == 2


def test_importable_classes_come_back():
    assert round_trip([Importable(1), Importable.Inner(2)]) == [Importable(1), Importable.Inner(2)]


@pytest.mark.parametrize(
    ("base", "contents"),
    [
        *((list, [1]), (set, [1]), (frozenset, [1]), (tuple, [1]), (str, "a"), (int, 3), (float, 1.5)),
        *((dict, {"a": 1}), (collections.OrderedDict, {"a": 1}), (collections.Counter, "aa"), (collections.deque, [1])),
    ],
)
def test_a_subclass_of_built_in_data_comes_back(base, contents):
    class Own(base):
        pass

    loaded = round_trip(Own(contents))
    assert (type(loaded), loaded) == (Own, Own(contents))


def test_a_generic_instance_comes_back():
    class Box(typing.Generic[typing.AnyStr]):
        pass

    box = Box[str]()
    box.contents = "a"
    assert vars(round_trip(box)) == {"contents": "a"}


def test_none_of_a_class_s_code_runs():
    ran = []

    class Watched(dict):
        __slots__ = ("__dict__", "slot")

        def __new__(cls):
            ran.append("new")
            return super().__new__(cls)

        def __init__(self):
            ran.append("init")

        def __setattr__(self, name, value):
            ran.append("setattr")
            super().__setattr__(name, value)

        def __setitem__(self, key, value):
            ran.append("setitem")
            super().__setitem__(key, value)

    value = Watched()
    value.slot, value.attribute, value["key"] = 1, 2, 3
    ran.clear()
    loaded = round_trip(value)
    assert (loaded.slot, loaded.attribute, loaded["key"], ran) == (1, 2, 3, [])


@pytest.mark.parametrize(
    ("base", "members", "why"),
    [
        (object, {"__del__": lambda self: None}, "__del__"),
        (object, {"__setstate__": lambda self, state: None}, "__setstate__"),
        (object, {"__reduce__": lambda self: (type(self), ())}, "called with arguments from the host"),
        (textwrap.TextWrapper, {}, "derives from textwrap.TextWrapper"),
    ],
)
def test_a_class_that_is_not_plain_needs_allowing(base, members, why):
    cls = type("Own", (base,), {"__module__": __name__, **members})
    with pytest.raises(UntrustedResult, match=why) as refusal:
        round_trip(cls())
    for allow in ([cls], refusal.value.names):
        assert type(round_trip(cls(), allow=allow)) is cls


def test_an_allowed_class_restores_itself():
    assert round_trip(Restored(), allow=[Restored]).x == 2


def test_a_class_as_a_value_needs_allowing():
    with pytest.raises(UntrustedResult, match="as a value"):
        round_trip({"model": Importable})
    assert round_trip({"model": Importable}, allow=[Importable]) == {"model": Importable}


def test_functions_sent_inside_estimators_come_back_as_the_originals():
    preprocessing = pytest.importorskip("sklearn.preprocessing")

    def times(factor):
        return lambda x: x * factor

    functions = [times(2), times(3), functools.partial(round, ndigits=1), textwrap.dedent]
    estimators = [preprocessing.FunctionTransformer(function) for function in functions]
    loaded = Loader().load(run_on_host(lambda sent: sent, estimators))
    assert [estimator.func for estimator in loaded] == functions


def test_a_sent_factory_comes_back():
    counts = collections.defaultdict(lambda: [0])
    assert Loader().load(run_on_host(lambda sent: sent, counts)).default_factory is counts.default_factory


def test_any_other_sent_function_needs_allowing():
    def function():
        pass

    parts = run_on_host(lambda sent: sent, function)
    with pytest.raises(UntrustedResult, match="function"):
        Loader().load(parts)
    assert Loader([function]).load(parts) is function


def test_an_own_estimator_comes_back():
    base = pytest.importorskip("sklearn.base")

    class Own(base.TransformerMixin, base.BaseEstimator):
        def __init__(self, size):
            self.size = size

    assert round_trip(Own(3)).get_params() == {"size": 3}


def test_a_refusal_names_every_type_and_both_ways_out():
    value = [textwrap.TextWrapper(), io.StringIO()]
    with pytest.raises(UntrustedResult) as refusal:
        round_trip(value)
    assert 'allow=["textwrap.TextWrapper", "_io.StringIO"]' in str(refusal.value)
    assert "trust=[...]" in str(refusal.value)
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert (str(copy), copy.names) == (str(refusal.value), refusal.value.names)
    for allow in (refusal.value.names, ["textwrap.TextWrapper", "io.StringIO"], [textwrap.TextWrapper, io.StringIO]):
        assert list(map(type, round_trip(value, allow=allow))) == [textwrap.TextWrapper, io.StringIO]


@pytest.mark.parametrize("allow", ["textwrap.TextWrapper", Importable, [textwrap], [3], None])
def test_allow_takes_only_a_list_of_types_and_names(allow):
    with pytest.raises(TypeError, match="allow takes"):
        Loader(allow)


@pytest.mark.parametrize("name", ["textwrap", "os.path", "numpy.*", ""])
def test_allow_takes_no_module_or_pattern(name):
    with pytest.raises(ValueError, match="never a module"):
        Loader([name])


def test_a_result_that_cannot_be_pickled_fails_on_the_host():
    with pytest.raises(TypeError, match="lock"):
        dump([threading.Lock()])
