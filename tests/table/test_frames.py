"""Cells and categories pass through a table unchanged, in every library."""

from decimal import Decimal

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from sklearn_grf import GraphicalFlowDensity
from sklearn_grf.table import Layout, as_table, overwrite

LARGE = [2**63 - 1, -(2**62) - 1, None, 3]
UNSIGNED = [2**64 - 1, 2**53 + 1, None, 3]
MONEY = [Decimal("12345678901234567.89"), Decimal("0.10"), None, Decimal("3.00")]
TENTHS = [0.1, 1e-30, None, 3.0]
LEVELS = ["low", "medium", "high"]


def in_pandas(cells, dtype=None):
    return pd.DataFrame({"x": pd.Series(cells, dtype=dtype)})


def in_polars(cells, dtype=None):
    return pl.DataFrame({"x": pl.Series(cells, dtype=dtype)})


def in_arrow(cells, dtype=None):
    return pa.table({"x": pa.array(cells, dtype)})


def cells_of(X):
    if isinstance(X, np.ndarray):
        return X[:, 0].tolist()
    return X.x.tolist() if isinstance(X, pd.DataFrame) else nw.from_native(X)["x"].to_list()


def dtype_of(X):
    if isinstance(X, np.ndarray | pd.DataFrame):
        return X.dtype if isinstance(X, np.ndarray) else X.x.dtype
    return X.schema


def with_third_cell(X, number, layout=None):
    layout = layout or Layout.of(X, ["x"])
    numbers = layout.read(X).astype(float)
    numbers[2] = number
    return overwrite(X, layout, numbers, np.arange(len(numbers))[:, None] == 2)


TABLES = {
    "pandas Int64": in_pandas(LARGE, "Int64"),
    "pandas UInt64": in_pandas(UNSIGNED, "UInt64"),
    "pandas int64": in_pandas([*LARGE[:2], 0, 3], "int64"),
    "pandas Arrow int64": in_pandas(LARGE, "int64[pyarrow]"),
    "pandas objects": in_pandas(LARGE, object),
    "pandas decimals": in_pandas(MONEY),
    "pandas Arrow decimals": in_pandas(MONEY, pd.ArrowDtype(pa.decimal128(20, 2))),
    "pandas Float32": in_pandas(TENTHS, "Float32"),
    "polars Int64": in_polars(LARGE),
    "polars UInt64": in_polars(UNSIGNED, pl.UInt64),
    "polars Decimal": in_polars(MONEY, pl.Decimal(20, 2)),
    "polars Float32": in_polars(TENTHS, pl.Float32),
    "Arrow int64": in_arrow(LARGE),
    "Arrow uint64": in_arrow(UNSIGNED, pa.uint64()),
    "Arrow decimals": in_arrow(MONEY, pa.decimal128(20, 2)),
    "numpy int64": np.array([[*LARGE[:2], 0, 3]]).T,
    "numpy decimals": np.array([MONEY]).T,
    "numpy masked": as_table(np.ma.masked_equal([[*LARGE[:2], 0, 3]], 0).T),
}


@pytest.mark.parametrize("name", TABLES)
def test_known_cells_and_the_dtype_stay_as_they_were(name):
    X = TABLES[name]
    result = with_third_cell(X, 7)
    before, after = cells_of(X), cells_of(result)
    assert after.pop(2) == 7
    assert list(map(repr, after)) == list(map(repr, before[:2] + before[3:]))
    assert dtype_of(result) == dtype_of(X)
    assert list(map(repr, cells_of(X))) == list(map(repr, before))


def test_an_array_keeps_large_integers_beside_a_new_fraction():
    X = np.array([[1, 2**62 + 1], [2, 2**62 + 3]])
    result = overwrite(X, Layout.of(X, [0, 1]), np.full((2, 2), 0.5), X == 1)
    assert result.tolist() == [[0.5, 2**62 + 1], [2, 2**62 + 3]]


@pytest.mark.parametrize("name", [name for name in TABLES if "ecimal" in name and name[0] != "n"])
def test_new_cells_of_a_decimal_column_are_decimals(name):
    X = TABLES[name]
    assert cells_of(with_third_cell(X, 0.3))[2] == Decimal("0.3")
    written = Layout.of(X, ["x"]).write(np.array([[0.3], [1e25], [np.nan]]))
    assert cells_of(written)[:2] == [Decimal("0.3"), 10**25]


@pytest.mark.parametrize(
    ("X", "number"),
    [
        (in_pandas([1, 2, 3], "int8"), 200),
        (in_pandas([1, 2, 3], "int64"), 2.0**63),
        (in_polars([1, 2, 3], pl.UInt8), -1),
        (in_polars([1, 2, 3]), 0.5),
        (in_pandas([True, False, True]), 0.5),
    ],
)
def test_a_dtype_gives_way_to_a_number_that_it_cannot_hold(X, number):
    numeric = Layout.of(in_pandas([0.5]), ["x"])
    assert cells_of(with_third_cell(X, number, numeric)) == [*cells_of(X)[:2], number]


def ordered_dictionary(codes):
    return pa.table(
        {"x": pa.DictionaryArray.from_arrays(pa.array(codes, "int32"), LEVELS, ordered=True)}
    )


@pytest.mark.parametrize(
    "X",
    [
        in_polars(["high", "low", None, "medium"], pl.Enum(LEVELS)),
        in_pandas(["high", "low", None, "medium"], pd.CategoricalDtype(LEVELS, ordered=True)),
        ordered_dictionary([2, 0, None, 1]),
    ],
)
def test_categories_keep_their_declared_order(X):
    layout = Layout.of(X, ["x"])
    assert layout.categories == [LEVELS]
    assert_array_equal(layout.read(X).ravel(), [2, 0, np.nan, 1])
    assert layout.write(layout.read(X)).equals(X)
    filled = with_third_cell(X, 0)
    assert (cells_of(filled), dtype_of(filled)) == (["high", "low", "low", "medium"], dtype_of(X))


SPELLINGS = [
    in_pandas(["1", "2", None, "10"]),
    in_pandas(["1.0", "2.0", None, "10.0"], "category"),
    in_pandas([1, 2, None, 10], "Int64"),
    in_pandas([1, 2, None, 10], float),
    in_polars(["1", "2", None, "10"]),
    in_polars([1, 2, None, 10]),
    in_arrow([1.0, 2.0, None, 10.0]),
]


@pytest.mark.parametrize("fitted", SPELLINGS)
@pytest.mark.parametrize("X", SPELLINGS)
def test_codes_match_in_any_spelling(fitted, X):
    layout = Layout.of(fitted, ["x"], categorical=["x"])
    assert_array_equal(layout.read(X), layout.read(fitted))
    assert layout.extended(X).categories == layout.categories
    filled = cells_of(with_third_cell(X, layout.read(fitted)[3, 0], layout))
    assert repr(filled[2]) == repr(filled[3])


def test_only_spellings_of_one_number_match():
    layout = Layout.of(in_pandas(["007", "1.1", "True", "a"]), ["x"])
    given = in_pandas([7, "7", 1.1, "1.10", True, "A"], object)
    assert layout.read(given).ravel().tolist() == [0, 4, 1, 4, 2, 4]
    assert layout.extended(in_pandas([7.0, 8.0])).categories == [["007", "1.1", "True", "a", "8"]]
    assert Layout.of(in_pandas([1, "1", 1.0, "b"], object), ["x"]).categories == [[1, "b"]]


def test_large_codes_stay_apart():
    X = in_polars([2**62, 2**62 + 1, None, 2**62])
    layout = Layout.of(X, ["x"], categorical=["x"])
    assert_array_equal(layout.read(X).ravel(), [0, 1, np.nan, 0])
    assert layout.write(layout.read(X)).equals(X)


def test_decimals_beside_other_numbers_are_numbers():
    assert Layout.of(in_pandas([Decimal("1.5"), 2.5, 3], object), ["x"]).categories == [None]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_queries_leave_known_cells_alone(library):
    rng = np.random.default_rng(0)
    times = [None] * 5 + (2**60 + rng.integers(0, 10**15, 95)).tolist()
    prices = [Decimal(int(cents)) / 100 for cents in rng.integers(1, 10**4, 95)] + [None] * 5
    times = pd.array(times, "Int64") if library is pd.DataFrame else times
    X = library({"time": times, "price": prices, "y": rng.normal(size=100)})
    model = GraphicalFlowDensity([("price", "y")], max_epochs=0, random_state=0).fit(X)
    given, filled = nw.from_native(X), nw.from_native(model.impute(X))
    for result in (filled, nw.from_native(model.counterfactual(X, {"y": 0.0}))):
        assert result["time"].to_list()[5:] == given["time"].to_list()[5:]
        assert result["price"].to_list()[:95] == prices[:95]
    assert set(map(type, filled["price"].to_list())) == {Decimal}
