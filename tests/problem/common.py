"""What the tests of units, special values and validation share."""

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

t1, t2, a, b, u = sp.symbols("t1 t2 a b u", real=True)
s, c, r, z = sp.symbols("s c r z", positive=True)
X, Y = stats.Normal("x", t1, 1), stats.Normal("y", t2, 1)
HALF_LINE = sp.Interval(0, sp.oo)


def detector(observations, params, condition, **options):
    return sc.Problem(observations, params, {tuple(params): condition, (): sc.otherwise}, **options)


def close(got, want, rtol=1e-8):
    np.testing.assert_allclose(got, want, rtol=rtol)
