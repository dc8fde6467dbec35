"""Derivations of indexed, partly seen and matrix models."""

from functools import cache

import pytest
import sympy as sp
from sympy import stats

import symcrb as sc
from symcrb.report import FORMATS, derivation
from tests.report.test_documents import assert_compiles, needs_latex

k, j = sp.symbols("k j", integer=True)
N = sp.Symbol("N", integer=True, positive=True)
mu, b, c = sp.symbols("mu b c", real=True)
v = sp.Symbol("v", positive=True)
h = sp.IndexedBase("h_1")
x, y = stats.Normal("x", mu, 1), stats.Normal("y", mu * h[k], 1)


def matched():
    signal = sc.Sample(y, N, index=k)
    return sc.Problem([signal], [mu], {(mu,): signal.sum(h[k] * y) > c, (): sc.otherwise})


def hidden():
    w = stats.Normal("w", 0, 1)
    cells = [((mu,), x + w > v), ((mu,), x + w < -v), ((), sc.otherwise)]
    return sc.Problem([x], [mu], cells, hidden=[w], null={mu: 1})


def criterion():
    counts = sc.Sample(stats.Poisson("n", sp.exp(mu + b * h[k])), N, index=k)
    return sc.Problem([counts], [mu, b], sc.MDL([(mu,), (mu, b)]))


def matrices():
    R = sp.FunctionMatrix(50, 50, sp.Lambda((k, j), sp.exp(-v * abs(k - j))))
    return sc.Problem([sc.GaussianVector("x", mu * sp.MatrixSymbol("g", 50, 1), R)], [mu])


def alike_at_their_ends():
    mean = [mu * i * (299 - i) + b * i**2 * (299 - i) for i in range(300)]
    return sc.Problem([sc.GaussianVector("x", mean, sp.eye(300))], [mu, b])


SAYS = {
    matched: [
        "for k from 0 to N - 1",
        "{Sum(h_1[k]*y[k], (k, 0, N - 1)) > c}",
        "Sum(h_1[k]**2, (k, 0, N - 1))",
    ],
    lambda: sc.Problem([sc.Sample(sp.sign(y), N, index=k)], [mu]): ["seen(y[k]) = sign(y[k])"],
    hidden: ["It is hidden", "not selected, mu is 1", "Cell 1 selects mu", "Cell 2 selects mu"],
    criterion: ["the penalty is log(N) for 1, 2*log(N) for 2"],
    matrices: [
        "mean(x) = mu g",
        "[exp(-v*abs(j - k))] for k in range(50), j in range(50)",
        "re(g.H inv(M_0) g)",
    ],
    alike_at_their_ends: ["[0, ..., 0] (300 by 1)"],
}


@cache
def document(make):
    return derivation(make(), name="model")


@pytest.mark.parametrize("make", SAYS)
def test_the_model_is_described(make):
    text = " ".join(FORMATS["text"](document(make)).split())
    assert not [words for words in SAYS[make] if words not in text], text
    assert "Window" not in text and "Table" not in text


def test_long_matrices_that_look_alike_keep_their_own_names():
    rows = (
        block.equations
        for block in document(alike_at_their_ends).blocks
        if hasattr(block, "equations")
    )
    (fim,) = (value for block in rows for label, value in block if str(label) == "J_0")
    assert len(set(fim)) == 3


@needs_latex
@pytest.mark.parametrize("make", SAYS)
def test_latex_compiles_and_fits_the_page(make, tmp_path):
    assert_compiles(document(make), tmp_path)


def test_a_sum_over_members_is_typeset_as_one():
    assert r"\sum_{k=0}^{N - 1} h_{1}[k]\,y_{k}" in FORMATS["markdown"](document(matched))
