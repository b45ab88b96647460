"""A host that writes its pickles by hand gets nothing run, imported or altered on the caller's machine."""

import collections
import contextlib
import copyreg
import dataclasses
import enum
import os
import pickle
import pickletools
import random
import sys

import pytest

from potluck._results import DamagedResult, Loader, UntrustedResult, dump
from potluck._results.plain import is_plain

RESULTS = "potluck._results"


class Code(bytes):
    """Opcodes that leave one object on the stack."""


def push(value):
    if isinstance(value, Code):
        return value
    if type(value) is tuple:
        return Code(pickle.MARK + b"".join(map(push, value)) + pickle.TUPLE)
    if type(value) is list:
        return Code(pickle.EMPTY_LIST + pickle.MARK + b"".join(map(push, value)) + pickle.APPENDS)
    if type(value) is dict:
        return set_items(Code(pickle.EMPTY_DICT), value)
    return Code(pickle.dumps(value, 5)[2:-1])


def name(module, qualname):
    return Code(push(module) + push(qualname) + pickle.STACK_GLOBAL)


def call(callee, *args):
    return Code(callee + push(args) + pickle.REDUCE)


def new(cls, *args):
    return Code(cls + push(args) + pickle.NEWOBJ)


def build(target, state):
    return Code(target + push(state) + pickle.BUILD)


def set_items(target, items):
    return Code(target + pickle.MARK + b"".join(push(key) + push(items[key]) for key in items) + pickle.SETITEMS)


def whole(value):
    return pickle.PROTO + b"\x05" + push(value) + pickle.STOP


def load(value, **options):
    return Loader(**options).load([whole(value)])


@dataclasses.dataclass
class Own:
    x: int = 0


class Colour(enum.Enum):
    RED = 1


OWN = name(__name__, "Own")
MKDIR = name("os", "mkdir")
RED = call(name(f"{RESULTS}.values", "enum_member"), name(__name__, "Colour"), "RED")

# Each of these makes a directory under plain pickle.
ATTACKS = {
    "call": lambda path: call(MKDIR, path),
    "eval": lambda path: call(name("builtins", "eval"), f"__import__('os').mkdir({path!r})"),
    "dotted through a listed module": lambda path: call(name("uuid", "os.mkdir"), path),
    "dotted through an own module": lambda path: call(name(__name__, "os.mkdir"), path),
    "method of a listed class": lambda path: call(name("pathlib", "Path.mkdir"), call(name("pathlib", "Path"), path)),
    "getattr": lambda path: call(call(name("builtins", "getattr"), call(name("pathlib", "Path"), path), "mkdir")),
    "attrgetter": lambda path: call(
        call(call(name("operator", "attrgetter"), "mkdir"), call(name("pathlib", "Path"), path))
    ),
    "methodcaller": lambda path: call(
        call(name("operator", "methodcaller"), "mkdir"), call(name("pathlib", "Path"), path)
    ),
    "partial": lambda path: call(call(name("functools", "partial"), MKDIR, path)),
    "nested pickle": lambda path: call(name("pickle", "loads"), whole(call(MKDIR, path))),
    "definition": lambda path: call(name(f"{RESULTS}.definitions", "find"), "a.b", 0, None, whole(call(MKDIR, path))),
    "token": lambda path: call(name(f"{RESULTS}.definitions", "_receive"), "", MKDIR, (path,)),
    "old global": lambda path: call(Code(b"cos\nmkdir\n"), path),
    "old instance": lambda path: Code(pickle.MARK + push(path) + b"ios\nmkdir\n"),
}


@pytest.mark.parametrize("attack", ATTACKS)
def test_code_that_pickle_would_run_is_refused(attack, tmp_path):
    marker = tmp_path / "marker"
    payload = ATTACKS[attack](str(marker))
    with pytest.raises((UntrustedResult, DamagedResult)):
        load(payload)
    assert not marker.exists()
    with contextlib.suppress(TypeError):
        pickle.loads(whole(payload))
    assert marker.exists()


@pytest.mark.parametrize(
    "payload",
    [
        build(OWN, (None, {"x": 1})),
        build(name("builtins", "ValueError"), {"x": 1}),
        build(RED, {"_value_": 2}),
        build(build(new(OWN), {"x": 1}), {"x": 2}),
        set_items(OWN, {"x": 1}),
        Code(RED + push(1) + pickle.APPEND),
        call(OWN, 1),
        call(name(__name__, "Colour"), "Made", "A B"),
        call(name("builtins", "type"), "Made", (), {}),
        call(name("builtins", "bytearray"), 2**40),
        call(name("builtins", "list"), call(name("builtins", "range"), 2**40)),
        call(name("collections", "deque"), call(name("builtins", "range"), 2**40)),
        call(name("collections", "defaultdict"), OWN),
        call(name("collections", "defaultdict"), name("pathlib", "Path")),
        call(name("types", "SimpleNamespace"), {"__reduce_ex__": 1}),
        call(name(f"{RESULTS}.exceptions", "rebuild"), OWN, ()),
        call(name(f"{RESULTS}.exceptions", "set_fields"), RED, ({"_value_": 2}, None)),
        build(
            call(name(f"{RESULTS}.exceptions", "rebuild"), name("builtins", "UnicodeDecodeError"), ()),
            (None, {"object": 1}),
        ),
        call(new(OWN)),
        [name("builtins", "type")],
        name(__name__, "load"),
        name(__name__, "os"),
        name(RESULTS, "Loader"),
        new(name(f"{RESULTS}.loader", "Loader")),
        new(name("tempfile", "_TemporaryFileCloser")),
    ],
)
def test_a_name_is_used_only_as_its_rule_permits(payload):
    with pytest.raises(UntrustedResult):
        load(payload)
    assert (Own.x, Colour.RED.value) == (0, 1)


@pytest.mark.parametrize("key", ["__reduce_ex__", "__class__", "__setstate__", "__deepcopy__", "__dict__", 1])
@pytest.mark.parametrize("target", [new(OWN), call(name("types", "SimpleNamespace"))])
def test_state_has_no_special_attributes(target, key):
    for state in ({key: None}, (None, {key: None})):
        with pytest.raises(UntrustedResult):
            load(build(target, state))


def test_an_allowed_class_gets_no_attribute_that_steers_pickle():
    with pytest.raises(UntrustedResult, match="__reduce_ex__"):
        load(build(new(OWN), {"__reduce_ex__": OWN}), allow=[Own])


def test_an_allowed_class_cannot_itself_be_altered():
    with pytest.raises(UntrustedResult, match="did not make"):
        load(build(OWN, (None, {"x": 1})), allow=[Own])


def test_no_module_is_imported(tmp_path, monkeypatch):
    (tmp_path / "never_imported.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    for module in ("never_imported", "this", "json.tool"):
        with pytest.raises(UntrustedResult):
            load(new(name(module, "Thing")))
        assert module not in sys.modules


def test_a_name_cannot_put_code_into_the_advice():
    with pytest.raises(UntrustedResult) as refusal:
        load(name('a"]+[print(1)]+["', "\x1b[2J"))
    assert 'allow=["' not in str(refusal.value)
    assert "\x1b" not in str(refusal.value)


@pytest.mark.parametrize("value", [[].append, Own().__eq__, os], ids=lambda value: type(value).__name__)
def test_no_message_advises_allowing_a_way_to_everything(value):
    with pytest.raises(UntrustedResult, match="trust=") as refusal:
        Loader().load(dump(value))
    assert not {"builtins.getattr", "builtins.method", "cloudpickle.cloudpickle.subimport"} & set(refusal.value.names)


def test_extension_codes_are_refused_even_when_cached():
    copyreg.add_extension("os", "getcwd", 200)
    try:
        assert pickle.loads(whole(Code(pickle.EXT1 + b"\xc8"))) is os.getcwd
        with pytest.raises(DamagedResult):
            load(Code(pickle.EXT1 + b"\xc8"))
    finally:
        copyreg.remove_extension("os", "getcwd", 200)


@pytest.mark.parametrize(
    "code",
    [
        push("id") + pickle.BINPERSID,
        pickle.NONE + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f",
        pickle.BYTEARRAY8 + (2**40).to_bytes(8, "little"),
        pickle.BINBYTES8 + (2**63).to_bytes(8, "little"),
        pickle.LONG4 + b"\xff\xff\xff\xff",
        pickle.NEXT_BUFFER,
        pickle.BINGET + b"\x07",
        pickle.NONE + pickle.STOP + MKDIR,
        b"",
    ],
)
def test_a_damaged_pickle_says_so(code):
    with pytest.raises(DamagedResult, match="damaged"):
        load(Code(code))


def corruptions(data, count):
    generator = random.Random(0)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(changed))
            changed[at : at + generator.randint(0, 2)] = generator.randbytes(generator.randint(0, 2))
        yield bytes(changed)


def test_a_corrupted_result_loads_or_fails_clearly():
    outcomes = collections.Counter()
    for data in corruptions(dump([Own(1), Colour.RED, 1j, {"a": (1, 2.5)}, OSError(2, "no")])[0], 3000):
        try:
            Loader().load([data])
            outcomes["loaded"] += 1
        except (UntrustedResult, DamagedResult) as error:
            outcomes[type(error)] += 1
    assert len(outcomes) == 3


def test_the_plain_scanner_splits_opcodes_as_pickletools_does():
    """What it accepts goes to `pickle` unchecked, so no opcode may hide from it inside an argument."""
    acting = bytes(range(256)).translate(None, b"c\x93RbioPQ\x81\x82\x83\x84\x92pqr")
    sample = [acting, b"c\x93R" * 90, "cR", 2**70, 2**3000, 1.5, -1, 300, {1: {2}}, bytearray(b"cR"), frozenset()]
    accepted = 0
    for data in corruptions(dump(sample)[0], 3000):
        if is_plain(data):
            with contextlib.suppress(UnicodeDecodeError):
                opcodes = list(pickletools.genops(data))
                assert all(ord(opcode.code) in acting for opcode, _, _ in opcodes)
                assert opcodes[-1][2] == len(data) - 1
                accepted += 1
    assert accepted > 100


def array_form(function, *args):
    return call(name(f"{RESULTS}.arrays", function), *args)


def dtype(layout):
    return array_form("dtype", layout, False, None)


def fields(*formats):
    return dtype({"names": list("ab")[: len(formats)], "formats": list(formats), "offsets": [0] * len(formats)})


@pytest.mark.parametrize(
    "payload",
    [
        call(name("numpy", "ndarray"), (1,), "O", b"A" * 8),
        call(name("numpy", "dtype"), "O"),
        call(name("numpy", "memmap"), "file", "u1", "w+", 0, (1,)),
        call(name("numpy", "load"), "file"),
        call(name("numpy._core.multiarray", "scalar"), dtype("O"), b"A" * 8),
        call(name("numpy._core.numeric", "_frombuffer"), b"A" * 8, dtype("O"), (1,), "C"),
        [name("numpy", "ndarray")],
        array_form("array_of_bytes", b"A" * 8, dtype("O"), (1,), "C"),
        array_form("array_of_bytes", b"A" * 8, fields(dtype("O")), (1,), "C"),
        array_form("array_of_bytes", b"A" * 8, dtype("f8"), (2**40,), "C"),
        array_form("array_of_bytes", b"", dtype("f8"), (2**30,), "C"),
        array_form("array_of_items", whole([name("os", "getcwd")]), dtype("O"), (1,), "C"),
        array_form("scalar", dtype("O"), b"A" * 8),
        array_form("ufunc", "load"),
        array_form("view", OWN, array_form("array_of_bytes", b"A", dtype("u1"), (1,), "C")),
        fields(dtype("O"), dtype("i8")),
        dtype((dtype("i8"), fields(dtype("O")))),
        build(dtype("O"), (3, "|", None, None, None, -1, -1, 0)),
        build(array_form("array_of_bytes", b"A", dtype("u1"), (1,), "C"), (1, (1,), dtype("O"), False, [])),
        call(name(f"{RESULTS}.generators", "bit_generator"), {"bit_generator": "seed"}),
        call(name(f"{RESULTS}.generators", "bit_generator"), {"bit_generator": "MT19937", "state": {"pos": -9}}),
    ],
)
def test_numpy_never_takes_bytes_for_objects(payload):
    pytest.importorskip("numpy")
    with pytest.raises((UntrustedResult, DamagedResult)):
        load(payload)


@pytest.mark.parametrize(
    "payload",
    [
        call(name("pandas.core.indexes.base", "_new_Index"), OWN, {}),
        call(name("pandas.core.indexes.base", "_new_Index"), name("builtins", "dict"), {}),
        call(name("pandas._libs.arrays", "__pyx_unpickle_NDArrayBacked"), name("pandas", "Categorical"), 0, ({},)),
        call(name("pandas", "read_pickle"), "file"),
        call(name("pandas", "DataFrame"), [1]),
        build(name("pandas", "NA"), {"x": 1}),
        build(new(name("pandas", "Series")), {"_typ": "series", "__class__": None}),
        build(new(name("pandas", "Series")), {"_typ": "series", "_metadata": ["__class__"]}),
        call(name("copyreg", "_reconstructor"), OWN, name("builtins", "dict"), {}),
    ],
)
def test_library_helpers_take_only_their_own_classes(payload):
    pytest.importorskip("pandas")
    pytest.importorskip("scipy")
    with pytest.raises(UntrustedResult):
        load(payload)


def test_a_series_cannot_point_numpy_at_an_address():
    pd = pytest.importorskip("pandas")
    series = pd.Series([{"data": (0, False), "shape": (0,), "typestr": "|u1", "version": 3}], ["__array_interface__"])
    with pytest.raises(UntrustedResult, match="address"):
        Loader().load(dump(series))


@pytest.mark.parametrize(
    ("attribute", "value"),
    [("func", os.system), ("func", eval), ("func", Own), ("func", lambda x: x), ("stack_method_", ["eval"])],
)
def test_nothing_callable_is_planted_in_an_estimator(attribute, value):
    estimator = pytest.importorskip("sklearn.preprocessing").FunctionTransformer()
    setattr(estimator, attribute, value)
    with pytest.raises(UntrustedResult):
        Loader().load(dump(estimator))


def test_a_bunch_has_no_special_keys():
    bunch = pytest.importorskip("sklearn.utils").Bunch(__deepcopy__=str)
    with pytest.raises(UntrustedResult, match="special attribute"):
        Loader().load(dump(bunch))


def test_a_distribution_does_not_bring_the_code_of_its_parser():
    frozen = pytest.importorskip("scipy.stats").norm(1, 2)
    frozen.dist._parse_arg_template += "\nraise SystemExit"
    assert Loader().load(dump(frozen)).mean() == 1


def test_a_tree_cannot_point_outside_itself():
    model = pytest.importorskip("sklearn.tree").DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    model.tree_.children_left[0] = 2**30
    with pytest.raises(DamagedResult, match="outside"):
        Loader().load(dump(model))


@pytest.mark.parametrize(
    ("layout", "part"), [("csr", "indices"), ("csc", "indptr"), ("bsr", "indices"), ("coo", "col")]
)
def test_a_sparse_array_cannot_point_outside_itself(layout, part):
    array = pytest.importorskip("scipy.sparse").csr_array([[1, 0], [0, 1]]).asformat(layout)
    getattr(array, part)[-1] = 2**30
    with pytest.raises(DamagedResult, match="outside"):
        Loader().load(dump(array))


def test_a_categorical_cannot_point_outside_its_categories():
    values = pytest.importorskip("pandas").Categorical(["a"])
    values._ndarray[0] = 99
    with pytest.raises(DamagedResult, match="outside"):
        Loader().load(dump(values))
