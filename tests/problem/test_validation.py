"""A model is judged at the values given and where its probability lies, and is quick to declare."""

import pickle

import numpy as np
import pytest
import sympy as sp
from scipy.stats import ncx2, norm
from sympy import stats

import symcrb as sc
from symcrb.deadline import TimeLimit
from tests.problem.common import HALF_LINE, X, Y, a, b, c, close, detector, r, s, t1, t2, u, z

SURVIVAL = sp.exp(-((z / s) ** r))


@pytest.mark.parametrize("method", ["auto", "quadrature", "sampling"])
@pytest.mark.parametrize(("unit", "centre"), [(1e-9, 0), (1, 10**6)])
@pytest.mark.parametrize(("inner", "outer", "fault"), [(1, 4, "overlap"), (4, 1, "gap")])
def test_a_faulty_ring_in_any_unit(method, unit, centre, inner, outer, fault):
    x, y = stats.Normal("x", t1, unit), stats.Normal("y", t2, unit)
    square = ((x - centre) ** 2 + (y - centre) ** 2) / unit**2
    with pytest.raises(sc.ModelError, match=fault):
        bound = sc.Problem([x, y], [t1, t2], {(t1, t2): square > inner, (): square < outer}).bound()
        bound.evaluate({t1: centre + unit, t2: centre + unit}, method=method)


def test_a_partial_bound_sees_an_overlap_far_away():
    square = (X - 10**6) ** 2 + (Y - 10**6) ** 2
    problem = sc.Problem([X, Y], [t1, t2], {(t1, t2): square > 1, (t1,): square < 4})
    with pytest.raises(sc.ModelError, match=r"add up to 1\.425"):
        problem.bound(supports=[(t1,)]).evaluate({t1: 10**6 + 1, t2: 10**6 + 1})


def test_a_covariance_with_free_entries():
    C = sp.Matrix(5, 5, lambda i, j: sp.Symbol(f"c{min(i, j)}{max(i, j)}", real=True))
    values = {C[i, j]: int(i == j) for i in range(5) for j in range(i + 1)}
    problem = sc.Problem([sc.GaussianVector("x", [0] * 5, C)], list(values))
    # At the identity, each variance has information 1/2 and each covariance 1.
    close(np.trace(problem.given(*values).evaluate(values).fim), 12.5)


def test_a_covariance_is_judged_at_every_point():
    x = sc.GaussianVector("x", [t1, 0], [[1, a * b], [a * b, 1]])
    first, second = np.full((2, 100_000), 0.5)
    first[[0, 1, 7]], second[[2, 3, 7]] = [0.1, 1.5, 1.2], [0.1, 1.5, 1.2]
    with pytest.raises(sc.ModelError, match=r"not positive definite when a = 1\.2"):
        sc.Problem([x], [t1]).bound().evaluate({t1: 0, a: first, b: second})


def test_a_covariance_that_is_always_singular():
    with pytest.raises(sc.ModelError, match="not positive definite"):
        sc.Problem([sc.GaussianVector("x", [t1, 0], [[a**2, a * b], [a * b, b**2]])], [t1])


@pytest.mark.parametrize(("slope", "value"), [(10**9 * t1, 0.5e-9), (t1 - 10**6, 10**6 + 0.5)])
def test_a_density_that_is_valid_on_a_small_range(slope, value):
    x = stats.ContinuousRV(u, (1 + slope * u) / 2, sp.Interval(-1, 1))
    cell = sc.Problem([x], [t1]).where(x > 0)
    close(cell.evaluate({t1: value}).probability, 0.625)
    close(sc.kernel(cell.probability)(t1=value), 0.625)
    with pytest.raises(sc.ModelError, match="negative"):
        cell.evaluate({t1: 1})


def test_weights_that_add_up_only_at_the_values_given():
    x = stats.ContinuousRV(u, a * sc.phi(u - t1) + b * sc.phi(u + t1))
    cell = sc.Problem([x], [t1]).where(x > 0)
    close(cell.evaluate({t1: 1, a: 0.25, b: 0.75}).probability, 0.75 - norm.cdf(1) / 2)
    with pytest.raises(sc.ModelError, match=r"integrates to 0\.75"):
        cell.evaluate({t1: 1, a: 0.25, b: 0.5})


def test_regions_that_fit_only_at_the_values_given():
    bound = sc.Problem([X], [t1], {(t1,): 2 * a < X, (): b >= X}).bound()
    close(bound.evaluate({t1: 1, a: 0.5, b: 1}).mse_trace, 0.5 / (1 - 2 / np.pi) + 0.5)
    with pytest.raises(sc.ModelError, match="gap"):
        bound.evaluate({t1: 1, a: 1, b: 1})


def test_a_gap_where_the_density_is_zero():
    density = sp.Piecewise((r * sp.exp(-r * (abs(u) - 1)) / 2, abs(u) > 1), (0, True))
    x = stats.ContinuousRV(u, density)
    bound = sc.Problem([x], [r], {(r,): x > 1, (): x < -1}).bound()
    close(bound.evaluate({r: 3}).mse_trace, 9)


def test_an_event_is_judged_at_its_values():
    x = stats.Exponential("x", r)
    cell = sc.Problem([x], [r]).where(sp.sqrt(x + a) > 1)
    close(cell.evaluate({r: 1, a: 0.5}).probability, np.exp(-0.5))
    with pytest.raises(sc.ModelError, match="no real value"):
        cell.evaluate({r: 1, a: -0.5})


@pytest.mark.parametrize("window", [sp.Heaviside(c - z), sp.Piecewise((1, z < c), (0, True))])
def test_a_density_that_is_cut_off(window):
    x = stats.ContinuousRV(z, -SURVIVAL.diff(z) * window, HALF_LINE)
    problem = sc.Problem([x], [s, r])
    with pytest.raises(sc.ModelError, match=r"integrates to 0\.6321"):
        problem.bound().evaluate({s: 1, r: 1.5, c: 1})


def test_no_formula_is_printed_for_a_density_that_lacks_its_constant():
    x = stats.ContinuousRV(z, c * sp.exp(-r * z), HALF_LINE)
    with pytest.raises(sc.ModelError, match="a formula needs a density"):
        sc.Problem([x], [r]).given(r).fim  # noqa: B018


def test_a_density_that_is_cut_off_and_rescaled():
    density = r * sp.exp(-r * z) * sp.Heaviside(c - z) / (1 - sp.exp(-r * c))
    cell = sc.Problem([stats.ContinuousRV(z, density, HALF_LINE)], [r]).given(r)
    for method in ("formula", "quadrature"):  # the variance of an exponential, given z < 1
        close(cell.evaluate({r: 1, c: 1}, method=method).fim, [[1 - np.e / (np.e - 1) ** 2]])


def test_a_jump_that_moves_along_a_curve():
    density = sp.exp(-u - sp.exp(u) + t1) * (1 + sp.exp(u)) * sp.Heaviside(u + sp.exp(u) - t1)
    with pytest.raises(sc.RegularityError, match="moves with the parameter t1"):
        sc.Problem([stats.ContinuousRV(u, density)], [t1])


def censored():
    density = -SURVIVAL.diff(z) * sp.Heaviside(c - z) + SURVIVAL.subs(z, c) * sp.DiracDelta(z - c)
    return sc.Problem([stats.ContinuousRV(z, density, HALF_LINE)], [s, r])


N = sp.Symbol("N", integer=True, positive=True)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (censored, "has an atom"),
        (lambda: sc.Problem([stats.given(X, X > 0)], [t1]), r"problem\.where"),
        (lambda: sc.GaussianVector("x", sp.ZeroMatrix(N, 1), sp.Identity(N)), "symbolic shape"),
        (
            lambda: sc.plot([sc.Problem([X], [t1]).given(t1)], {t1: [0, 1]}, over=t1),
            "bounds and risks",
        ),
    ],
)
def test_what_is_not_supported_is_named(declare, message):
    with pytest.raises(sc.ModelError, match=message):
        declare()


def test_bounds_and_cells_pickle():
    problem = detector([X], [t1], c < X)
    values = {t1: 0, c: 1}
    for thing in problem.bound(), problem.risk(sc.CML(steps=1)), problem.inclusion_bound():
        before = thing.evaluate(values).mse_trace
        assert pickle.loads(pickle.dumps(thing)).evaluate(values).mse_trace == before
    for cell in problem.given(t1), problem.where(c < X):
        cell.evaluate(values)
        close(pickle.loads(pickle.dumps(cell)).evaluate(values).probability, norm.sf(1))


def test_the_larger_of_two_prints():
    x, y = stats.Exponential("x", 1 / r), stats.Exponential("y", 1 / s)
    fim = sc.explicit(sc.Problem([x, y], [r, s], {(r,): x > y, (s,): sc.otherwise}).given(r).fim)
    assert not fim.has(sp.Integral) and r"\frac" in sp.latex(fim)
    # Given x > y, y is exponential with mean 1/2 here, and x is y plus a fresh exponential.
    close(sc.kernel(fim)(r=1, s=1), [[1.25, 0.25], [0.25, 0.25]])


def test_what_a_declaration_leaves_unread_is_judged_on_use(monkeypatch):
    monkeypatch.setattr(TimeLimit.DECLARATION, "attempt", lambda work: None)
    with pytest.raises(sc.RegularityError, match="moves with"):
        sc.Problem([stats.Uniform("x", 0, r)], [r]).bound().evaluate({r: 1})
    overlapping = sc.Problem([X], [t1], {(t1,): X > 0, (): X < 1})
    with pytest.raises(sc.ModelError, match="overlap"):
        overlapping.given(t1).evaluate({t1: 0})


def test_a_laplace_variable_beside_a_count():
    x, k = stats.Laplace("x", t1, 1), stats.Poisson("k", c)
    cell = sc.Problem([x, k], [t1, c], {(t1,): abs(abs(x) - k) > 1, (): sc.otherwise}).given(t1)
    found = cell.evaluate({t1: 0.7, c: 1}, estimator={t1: sp.sign(x) * sp.Max(abs(x) - 1, 0)})
    grid, counts = np.linspace(-30, 30, 600_001)[:-1] + 5e-5, np.arange(15)
    chances = np.exp(-1) / np.cumprod(np.maximum(counts, 1))
    weight = np.exp(-abs(grid - 0.7)) / 2e4 * (chances @ (abs(abs(grid) - counts[:, None]) > 1))
    close(found.probability, weight.sum(), 1e-7)
    close(
        found.bias[0, 0],
        weight @ (np.sign(grid) * np.maximum(abs(grid) - 1, 0)) / weight.sum() - 0.7,
        1e-6,
    )


def test_the_peak_of_a_periodogram():
    size = 8
    x = sc.ComplexGaussianVector(
        "x", [r * sp.exp(sp.I * (t1 * k + t2)) for k in range(size)], sp.eye(size)
    )
    bins = (
        sum(sp.exp(-2 * sp.pi * sp.I * sp.Rational(k * j % size, size)) * x[k] for k in range(size))
        for j in range(size)
    )
    problem = detector([x], [r, t1, t2], sp.Or(*(abs(value) ** 2 / size > c for value in bins)))
    found = problem.given().evaluate({r: 0.5, t1: 0, t2: 0, c: 3}, method="sampling")
    # On a bin, the signal is in that bin alone, and the others are unit exponentials.
    close(found.probability, ncx2.cdf(6, 2, 4) * (1 - np.exp(-3)) ** 7, 0.03)
