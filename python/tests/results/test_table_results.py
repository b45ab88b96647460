"""pandas' objects and SciPy's sparse arrays come back equal."""

import datetime

import pytest

from potluck._results import Loader, dump

np = pytest.importorskip("numpy")
pd = pytest.importorskip("pandas")
sparse = pytest.importorskip("scipy.sparse")

COLUMNS = {
    "int": pd.Index([1, 2, 3]),
    "range": pd.RangeIndex(3),
    "text": pd.Index(["a", "b", None]),
    "object": pd.Index([1j, "a", datetime.date.min]),
    "string": pd.array(["a", None, "b"], dtype="string"),
    "categorical": pd.Categorical(["a", None, "b"], ordered=True),
    "cut": pd.cut([1, 2, 3], 2),
    "naive": pd.date_range("2020", periods=3, freq="B"),
    "zoned": pd.date_range("2020", periods=3, tz="Europe/Paris"),
    "utc": pd.date_range("2020", periods=3, tz="UTC"),
    "timedelta": pd.timedelta_range(0, periods=3),
    "period": pd.period_range("2020", periods=3, freq="M"),
    "interval": pd.interval_range(0, 3),
    "nullable int": pd.array([1, None, 2]),
    "nullable float": pd.array([1.5, None, 2]),
    "nullable bool": pd.array([True, None, False]),
}


def round_trip(value):
    return Loader().load(dump(value))


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_comes_back_as_values_and_as_an_index(name):
    series = pd.Series(COLUMNS[name], name=name).set_axis(pd.Index(COLUMNS[name]))
    pd.testing.assert_series_equal(round_trip(series), series)


def test_a_frame_keeps_its_multi_index_and_attrs():
    frame = pd.DataFrame({**COLUMNS, "sparse": pd.arrays.SparseArray([0, 0, 1])}).set_index(["int", "zoned"])
    frame.attrs["unit"] = "m"
    loaded = round_trip(frame)
    pd.testing.assert_frame_equal(loaded, frame)
    assert loaded.attrs == {"unit": "m"}


@pytest.mark.parametrize(
    "value",
    [
        *(pd.NA, pd.NaT, pd.Timestamp("2020", tz="Asia/Tokyo"), pd.Timedelta(1), pd.Period("2020Q1")),
        *(pd.Interval(0, 1), pd.DateOffset(months=1), pd.offsets.Week(weekday=1), pd.offsets.CustomBusinessDay()),
        *(pd.DataFrame(), pd.DataFrame({"a": [1]}).dtypes, pd.Series([1]).array),
        pd.MultiIndex.from_tuples([(1, 2)], names=["a", "b"]).names,
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_pandas_value_comes_back_the_same(value):
    loaded = round_trip(value)
    assert (type(loaded), repr(loaded)) == (type(value), repr(value))


def test_columns_held_in_arrow_come_back():
    pa = pytest.importorskip("pyarrow")
    columns = [["a", None], [1, None], [datetime.datetime(2020, 1, 1), None], [[1], []], [{"a": 1}, None]]
    arrays = [*map(pa.array, columns), pa.array(["a", "a"]).dictionary_encode()]
    frame = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, arrays))))[1:]
    pd.testing.assert_frame_equal(round_trip(frame), frame)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
@pytest.mark.parametrize("dense", [np.eye(4, 6), np.zeros((2, 3))], ids=["eye", "zeros"])
def test_a_sparse_array_comes_back(layout, kind, dense):
    array = getattr(sparse, f"{layout}_{kind}")(dense)
    loaded = round_trip(array)
    assert type(loaded) is type(array)
    assert loaded.toarray().tolist() == dense.tolist()
