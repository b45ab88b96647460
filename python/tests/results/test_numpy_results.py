"""NumPy's arrays, dtypes, scalars and generators come back as they were, with no needless copy."""

import pytest

from potluck._results import Loader, dump

np = pytest.importorskip("numpy")

NESTED = np.dtype([("a", "i1"), (("title", "b"), "f8", (2,)), ("c", [("d", "U2")])], align=True)
ARRAYS = [
    *(
        np.arange(6).astype(code).reshape(2, 3)
        for code in [*"?bBhHiIlLqQefdgFDGO", ">i4", "S3", "U3", "M8[s]", "m8[D]"]
    ),
    np.zeros(3, "V4"),
    np.zeros((0, 3)),
    np.zeros(2, []),
    np.array(5),
    np.array(None),
    np.ones(3, NESTED),
    np.array([(1, {"a": 1j})], [("n", "i4"), ("o", "O")]),
    np.array([[1], [1, 2], np.int8(3)], object),
    np.asfortranarray(np.arange(6).reshape(2, 3)),
    np.asfortranarray(np.arange(6).reshape(2, 3).astype(object)),
    np.arange(20)[::-3],
    np.broadcast_to(np.arange(3), (2, 3)),
    np.zeros(2, np.dtype("f4", metadata={"unit": "m"})),
    np.rec.array([(1, 2.5)], names="a,b"),
    np.arange(4).reshape(2, 2).view(np.matrix),
]
if hasattr(np.dtypes, "StringDType"):
    ARRAYS.append(np.array(["a", None, "long" * 20], np.dtypes.StringDType(na_object=None)))


def round_trip(value, **options):
    return Loader(**options).load(dump(value))


@pytest.mark.parametrize("trusts_all", [False, True])
@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.dtype))
def test_an_array_comes_back_equal_and_writable(array, trusts_all):
    loaded = round_trip(array, trusts_all=trusts_all)
    assert (type(loaded), loaded.shape, loaded.dtype) == (type(array), array.shape, array.dtype)
    assert (loaded.dtype.type, loaded.dtype.metadata) == (array.dtype.type, array.dtype.metadata)
    assert repr(loaded) == repr(array)
    assert loaded.flags.writeable
    assert loaded.flags.f_contiguous or not array.flags.f_contiguous


@pytest.mark.parametrize(
    "value",
    [
        *(np.bool_(True), np.float32(1.5), np.longdouble(1) / 3, np.uint64(2**63), np.complex64(1j)),
        *(np.str_(""), np.str_("é"), np.bytes_(b"a"), np.datetime64("2020-01"), np.timedelta64(1, "ms")),
        *(np.ones(1, NESTED)[0], NESTED, np.dtype(("f4", (2, 2))), np.float64, np.log1p, np.mean),
        *(np.poly1d([1, 2]), np.polynomial.Polynomial([1, 2]), np.random.SeedSequence(3)),
        *(np.ma.masked, np.ma.array([1, 2], mask=[0, 1], fill_value=9), np.ma.array([1.5])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_the_same(value):
    loaded = round_trip(value)
    assert type(loaded) is type(value)
    assert repr(loaded) == repr(value)


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
@pytest.mark.parametrize("kind", ["Generator", "RandomState"])
def test_a_generator_continues_its_sequence(kind, bits):
    generator = getattr(np.random, kind)(getattr(np.random, bits)(1))
    generator.normal()
    assert round_trip(generator).normal(size=3).tolist() == generator.normal(size=3).tolist()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f8", "M8[ns]", "i4,f4"])
def test_a_large_array_is_copied_on_neither_side(dtype, order):
    array = np.zeros((128, 64), dtype, order)
    pickled, buffer = dump(array)
    assert len(pickled) < 1000
    assert np.shares_memory(np.frombuffer(buffer, "u1"), array)
    received = bytearray(buffer)
    assert np.shares_memory(np.frombuffer(received, "u1"), Loader().load([pickled, received]))


def test_a_read_only_array_comes_back_writable_without_a_copy():
    pickled, buffer = dump(np.frombuffer(bytes(1 << 16)))
    received = bytearray(buffer)
    loaded = Loader().load([pickled, received])
    loaded[0] = 1
    assert any(received)


def test_an_array_in_a_read_only_part_is_copied_to_be_writable():
    assert Loader().load([bytes(part) for part in dump(np.zeros(1 << 13))]).flags.writeable


def test_a_memmap_comes_back_as_its_data(tmp_path):
    mapped = np.memmap(tmp_path / "array", "i4", "w+", shape=3)
    mapped[:] = [1, 2, 3]
    loaded = round_trip(mapped)
    assert (type(loaded), loaded.tolist()) == (np.ndarray, [1, 2, 3])
