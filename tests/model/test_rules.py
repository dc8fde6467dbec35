"""Stepwise selection, and what a rule of one's own gets."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symcrb as sc
from symcrb.model.linear.rules.rule import Data
from tests.moments.linear.definitions import Simulation

sigma = sp.Symbol("sigma", positive=True)


def forward(A, x, tau, noise):
    """One observation, by refitting every candidate. `noise` is None if it is unknown."""
    A, taken = A / np.maximum(np.linalg.norm(A, axis=0), 1e-300), []

    def misfit(columns):
        fitted = A[:, columns] @ np.linalg.lstsq(A[:, columns], x, rcond=1e-13)[0]
        rss = np.linalg.norm(x - fitted) ** 2
        return len(x) * np.log(rss) if noise is None else rss / noise**2

    while len(taken) < min(A.shape[1], len(x) - (noise is None)):
        now = misfit(taken)
        drops = np.array([now - misfit([*taken, m]) for m in range(A.shape[1])])
        drops[taken] = 0
        if drops.max() <= tau:
            break
        taken.append(int(np.argmax(drops >= drops.max() * (1 - 1e-8))))
    return np.isin(range(A.shape[1]), taken)


def designs():
    rng = np.random.default_rng(3)
    A = rng.standard_normal((12, 6))
    return {
        "tall": A,
        "wide": rng.standard_normal((6, 15)),
        "complex": A + 1j * rng.standard_normal(A.shape),
        "any units": A * np.logspace(-9, 9, 6),
        "repeated and zero": np.c_[A[:, :3], 2 * A[:, 1], 0 * A[:, 0]],
        "polynomial": np.vander(np.linspace(0, 1, 30), 9, increasing=True),
        "orthogonal": np.linalg.qr(A)[0] * [1, 2, 3, 4, 5, 6],
    }


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("name", designs())
def test_stepwise_selects_as_refitting_does(name, known):
    A, rng, noise = designs()[name], np.random.default_rng(4), 1e-9
    w = rng.standard_normal((60, len(A))) + np.iscomplexobj(A) * 1j * rng.standard_normal(
        (60, len(A))
    )
    x = noise * (3 * (A[:, :2] / np.linalg.norm(A[:, :2], axis=0)).sum(axis=1) + w)
    x = x if np.iscomplexobj(A) else x.real
    model = sc.linear_problem(
        A, sigma, sc.Stepwise(0.5), nuisance=[] if known else sigma
    ).source.model
    design = model.design
    residual = np.linalg.norm(x - x @ design.basis.conj() @ design.basis.T, axis=1) ** 2
    found = model.rule.label(Data(design, x @ A.conj(), residual, noise, {}))
    expected = [forward(A, row, 0.5, noise if known else None) for row in x]
    np.testing.assert_array_equal(found, expected)


def test_stepwise_is_exact_for_orthogonal_columns():
    norms, theta = np.array([1.0, 5.0]), np.array([3.0, 0.5])
    problem = sc.linear_problem(np.diag(norms), sigma, sc.Stepwise(4))
    z = norms * theta / 2
    kept = stats.norm.sf(2 - z) + stats.norm.cdf(-2 - z)
    found = problem.given(0).evaluate({"theta": theta, "sigma": 2})
    assert found.method == "formula"
    assert found.probability == pytest.approx(kept[0] * (1 - kept[1]), rel=1e-12)
    values = {"theta_0": 3, "theta_1": 0.5, "sigma": 2}
    written = sc.kernel(problem.risk(sc.MSL).mse.trace())(**values)
    assert written == pytest.approx(problem.risk(sc.MSL).evaluate(values).mse_trace, rel=1e-10)


def test_stepwise_bound_and_risk_match_a_simulation():
    A, theta = np.array([[1, 0.6], [0, 0.8], [0.5, 0.5]]), np.array([1.5, 1.0])
    truth = Simulation(
        A,
        theta,
        1,
        lambda x: np.array([forward(A, row, 2, 1) for row in x]),
        np.arange(2),
        power=12,
    )
    problem = sc.linear_problem(A, 1, sc.Stepwise(2))
    for name, curve in {"risk": problem.risk(sc.MSL), "biased": problem.bound(sc.MSL)}.items():
        found = curve.evaluate({"theta": theta}, rtol=0.005).mse_trace
        assert found == pytest.approx(np.trace(truth.totals[name]), rel=0.02)


@pytest.mark.parametrize("nuisance", [[], [sigma]])
def test_stepwise_regions_hold_just_where_it_selects(nuisance):
    A = np.array([[1, 0.5], [0, 1], [2, 1]])
    problem = sc.linear_problem(A, sigma, sc.Stepwise(2), nuisance=nuisance)
    x = 2 * np.random.default_rng(0).standard_normal((200, 3))
    expected = np.array([forward(A, row, 2, None if nuisance else 1.5) for row in x])
    for support in [(), (0,), (1,), (0, 1)]:
        holds = sp.lambdify([*problem.observations, sigma], problem.given(*support).condition)
        inside = (expected == np.isin(range(2), support)).all(axis=1)
        np.testing.assert_array_equal([holds(*row, 1.5) for row in x], inside)


def test_stepwise_is_audited_and_refuses_a_negative_penalty():
    problem = sc.linear_problem(designs()["tall"][:, :3], 1, sc.Stepwise(2))
    assert problem.check({"theta": [0.5, -0.4, 0.3]}).status == "agrees"
    with pytest.raises(sc.ModelError, match="must not be negative"):
        sc.Stepwise(-1)


class OneSided(sc.Threshold):
    def label(self, data):
        return data.projections > float(self.c)


def test_a_rule_with_its_own_label_does_not_get_its_parents_formulas():
    problem = sc.linear_problem(np.eye(1), 1, OneSided(1))
    found = problem.given(0).evaluate({"theta": [0.2]})
    assert found.method == "sampling"
    assert abs(found.probability - stats.norm.sf(0.8)) < 4 * found.error.probability
    with pytest.raises(sc.NoFormulaError, match=r"regions of .* have no formula"):
        _ = problem.given(0).probability
    with pytest.raises(sc.NoFormulaError, match="not a threshold on each column"):
        problem.bound().evaluate({"theta": [0.2]}, method="formula")
