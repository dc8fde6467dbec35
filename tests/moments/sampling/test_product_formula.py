import numpy as np

from derivations.product_formula import A, compare, true, values
from tests.reference import points


def test_it_holds_for_orthogonal_columns():
    table = np.array([row[1:] for row in compare(np.eye(3), true, values)])
    np.testing.assert_allclose(table[:, ::2], table[:, 1::2], rtol=1e-9)


def test_it_fails_for_correlated_columns():
    (point,) = points("threshold_coherent")
    rows = sorted(compare(A, true, values))
    np.testing.assert_allclose([row[1] for row in rows], point["product_formula"], rtol=1e-10)
    np.testing.assert_allclose([row[2] for row in rows], point["probabilities"], rtol=1e-8)
    np.testing.assert_allclose(sum(row[4] for row in rows), point["msse_trace"], rtol=1e-8)
