"""`nuisance=[S[k]]`, against published bounds and against a symbol for each member."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from sympy import stats

import symcrb as sc

k, N = sp.Symbol("k", integer=True), sp.Symbol("N", integer=True, positive=True)
a, b, c = sp.symbols("a b c", real=True)
v = sp.Symbol("v", positive=True)
S, h = sp.IndexedBase("S"), sp.IndexedBase("h")


def test_deterministic_direction_finding():
    """Stoica and Nehorai's formula, for two sources."""
    Z = sp.IndexedBase("Z", complex=True)
    mean = [sp.exp(sp.I * m * a) * Z[k, 0] + sp.exp(sp.I * m * b) * Z[k, 1] for m in range(4)]
    snapshots = sc.Sample(sc.ComplexGaussianVector("x", mean, v * sp.eye(4)), N, index=k)
    problem = sc.Problem([snapshots], [a, b], nuisance=[Z[k, 0], Z[k, 1], v])
    signals = np.random.default_rng(0).normal(size=(50, 2, 2)) @ [1, 1j]
    found = problem.oracle_bound().evaluate({"Z": signals, a: 0.3, b: 0.9, v: 0.5}).mse
    steering = np.exp(1j * np.outer(range(4), [0.3, 0.9]))
    slopes = 1j * np.arange(4)[:, None] * steering
    across = slopes.conj().T @ (slopes - steering @ np.linalg.pinv(steering) @ slopes)
    assert_allclose(found, 0.25 * np.linalg.inv((across * (signals.conj().T @ signals)).real), 1e-9)


def test_paired_counts_share_their_unknown():
    x, y = stats.Poisson("x", S[k]), stats.Poisson("y", v * S[k])
    samples = [sc.Sample(rv, N, index=k) for rv in (x, y)]
    found = (
        sc.Problem(samples, [v], nuisance=[S[k]]).oracle_bound().evaluate({"S": [1, 2, 4], v: 3})
    )
    assert_allclose(found.mse, 3 * 4 / 7)


@pytest.mark.parametrize("term", [lambda x, w: w * x[0] + x[1], lambda x, w: x.dot(x)])
def test_after_selection(term):
    sizes, weights, point = [1.0, -0.5, 2.0], [0.5, 1.0, -2.0], {a: 0.7, v: 1.5, c: 4}
    x = sc.GaussianVector("x", [S[k], a * S[k]], v * sp.eye(2))
    sample = sc.Sample(x, N, index=k)
    event = sample.sum(term(x, h[k])) > c
    given = {"S": sizes} | ({"h": weights} if event.has(h) else {})
    cell = sc.Problem([sample], [a, v], nuisance=[S[k]]).where(event)
    own = sp.symbols("s:3", real=True)
    listed = sc.GaussianVector("y", [m for s in own for m in (s, a * s)], v * sp.eye(6))
    event = sum(term(listed[2 * i : 2 * i + 2, 0], weights[i]) for i in range(3)) > c
    expected = sc.Problem([listed], [a, v], nuisance=own).where(event)
    assert_allclose(
        cell.evaluate(point | given, method="formula").crb,
        expected.evaluate(point | dict(zip(own, sizes, strict=True))).crb,
        rtol=1e-8,
        atol=1e-14,  # for an entry that is zero
    )


def test_bad_input():
    x = sc.GaussianVector("x", [S[k], a * S[k]], sp.eye(2))
    sample = sc.Sample(x, N, index=k)
    with pytest.raises(sc.ModelError, match=r"h\[k\]"):
        sc.Problem([sample], [a], nuisance=[h[k]])
    with pytest.raises(sc.SymcrbError, match="cannot see"):
        sc.Problem(
            [sample], [a], {a: sample.sum(S[k] * x[0]) > 1, (): sc.otherwise}, nuisance=[S[k]]
        )
    with pytest.raises(sc.ModelError, match=r"S\[k \+ 1\]"):
        y = stats.Normal("y", S[k] + a * S[k + 1], 1)
        sc.Problem([sc.Sample(y, N, index=k)], [a], nuisance=[S[k]])
    with pytest.raises(sc.ModelError, match="runs over"):
        sc.Problem([sample], [a]).where(sample.sum(x[0]) > h[k]).probability  # noqa: B018
    other = sc.Sample(stats.Normal("y", a, 1), N, index=k)
    with pytest.raises(sc.ModelError, match="many copies"):
        sc.Problem([sample, other], [a]).where(other.sum(other.rv * x[0]) > 0).probability  # noqa: B018
