import numpy as np
import pandas as pd
import pytest
import sympy as sp

from symcrb.compiler.kernels import array_shapes, bind, symbols_of, unboxed
from symcrb.errors import ModelError

k, N = sp.symbols("k N", integer=True)
a = sp.Symbol("a")
t, X, w = sp.IndexedBase("t"), sp.IndexedBase("X"), sp.IndexedBase("w", positive=True)
TOTAL = sp.Sum(a * t[k] * X[k, 1], (k, 0, N - 1))
ROWS = [[1, 2], [3, 4], [5, 6]]


def bound(expr, **values):
    found = bind(sorted(symbols_of(expr), key=str), values, arrays=array_shapes([expr]))
    return {symbol.name: value for symbol, value in found.items()}


@pytest.mark.parametrize(
    "times",
    [
        [1, 2, 3],
        np.arange(1, 4),
        pd.Series([1, 2, 3]),
        pd.DataFrame({"t": [1, 2, 3]}),
        sp.Matrix([1, 2, 3]),
    ],
)
def test_an_array_is_boxed_and_gives_its_length(times):
    values = bound(TOTAL, a=2, t=times, X=pd.DataFrame(ROWS))
    assert list(values) == ["N", "X", "a", "t"]
    assert values["N"] == 3 and values["t"].shape == values["X"].shape == ()
    assert values["t"].item().tolist() == [1.0, 2.0, 3.0]
    assert not values["X"].item().flags.writeable


def test_batch_axes_come_first_and_binding_twice_changes_nothing():
    times = np.arange(12.0).reshape(4, 1, 3)
    values = bound(TOTAL, **bound(TOTAL, a=[1, 2], t=times, X=ROWS))
    assert values["t"].shape == (4, 1)
    assert (unboxed(values["t"]) == times).all()


def test_a_matrix_gives_its_sizes_and_a_column_may_be_flat():
    A, b = sp.MatrixSymbol("A", N, 2), sp.MatrixSymbol("b", N, 1)
    values = bound(A.T * b, A=ROWS, b=[1j, 2, 3])
    assert values["N"] == 3 and values["b"].item().shape == (3, 1)


def test_a_free_index_runs_over_its_count():
    shapes = array_shapes([t[k + 1] - t[k]], {k: N})
    assert bind([t.label, N], {"t": [1, 2, 3]}, arrays=shapes)[N] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t": [1, np.nan, 3]}, r"t holds NaN, at \[1\]"),
        ({"t": pd.Series([1, None, 3], dtype="Int64")}, r"t holds NaN, at \[1\]"),
        ({"t": np.ma.masked_equal([1, 2, 3], 3)}, r"t holds NaN, at \[2\]"),
        ({"t": [1, 2]}, "different lengths.*X has length 3 along axis 0, but t has length 2"),
        ({"t": 1.0}, "t needs 1 axis"),
        ({"t": []}, "t is empty"),
        ({"t": [1j, 2, 3]}, "complex=True"),
        ({"t": pd.DataFrame(ROWS)}, "pick one of its columns"),
        ({"X": [1, 2, 3]}, "X needs 2 axes"),
        ({"X": [[1], [2], [3]]}, "entry 1 is used"),
        ({"X": [[1, 2], [2], [3, 4]]}, "rows of the array X have different lengths"),
        ({"N": 4}, "N is given as 4, but X has length 3"),
    ],
)
def test_bad_arrays_are_named(change, message):
    with pytest.raises(ModelError, match=message):
        bound(TOTAL, **{"a": 1, "t": [1, 2, 3], "X": ROWS, **change})


def test_entries_keep_their_assumptions_and_a_set_length_holds():
    with pytest.raises(ModelError, match="w must be positive"):
        bound(sp.Sum(w[k], (k, 0, 1)), w=[1, -1])
    with pytest.raises(ModelError, match="w has length 3, but its index runs over 2 values"):
        bound(sp.Sum(w[k], (k, 0, 1)), w=[1, 1, 1])
