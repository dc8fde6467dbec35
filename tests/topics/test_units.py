"""A change of unit or of origin moves each topic's answers only as it should.

Each is compared with itself at unit scale, where other tests compare it with integrals.
"""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import stats

import symcrb as sc

theta, origin, u, a, b = sp.symbols("theta origin u a b", real=True)
unit, d, v = sp.symbols("unit d v", positive=True)
x, z = stats.Normal("x", theta, unit), (u - origin) / unit
PLAIN = sc.Problem([x], [theta])
HODGES = sc.Problem([x], [theta], {(theta,): abs(x - origin) > 2 * unit, (): sc.otherwise})
PRIORS = [
    stats.Laplace("p", origin, unit),
    stats.Cauchy("p", origin, unit),
    stats.ContinuousRV(u, (sp.DiracDelta(u - origin) + sc.phi(z / 2) / (2 * unit)) / 2),
]
POSTERIORS = [sc.Bayes(PLAIN, {theta: prior}) for prior in PRIORS]
UNITS = st.integers(-12, 12).map(lambda power: 10.0**power)
ORIGINS = st.sampled_from([0, 1, -50, 1e4])
FEW = settings(max_examples=settings().max_examples // 5)


def assert_invariant(measure, size, place, rtol=1e-6):
    np.testing.assert_allclose(measure(size, place * size), measure(1.0, 0.0), rtol, rtol / 10)


@FEW
@given(st.sampled_from(POSTERIORS), UNITS, ORIGINS, st.sampled_from([0.0, 0.5, -3.0]))
def test_posteriors(bayes, size, place, seen):
    def measure(size, at):
        found = bayes.evaluate({"x": at + seen * size, unit: size, origin: at})
        centres = (np.array([found.mmse, found.mmae]) - at) / size
        return [*centres, found.variance / size**2, found.log_evidence + np.log(size)]

    assert_invariant(measure, size, place)


@pytest.mark.parametrize(("estimator", "size", "place"), [("mmse", 1e-12, 0), ("map", 1e-9, 1e3)])
def test_bayes_risks(estimator, size, place):
    risk = POSTERIORS[0].risk(estimator)
    measure = lambda size, at: risk.evaluate({unit: size, origin: at}, rtol=1e-5).risk / size**2  # noqa: E731
    assert_invariant(measure, size, place, 1e-4)


def test_a_sample_far_from_zero_keeps_its_scatter():
    problem = sc.Problem([sc.Sample(stats.Normal("x", theta, sp.sqrt(v)), 4)], [theta, v])
    priors = {theta: stats.Normal("m", origin, 1), v: stats.GammaInverse("w", 3, 2)}
    bayes = sc.Bayes(problem, priors, of=theta)
    members = np.array([0.1, 1.3, 2.2, 2.9])
    assert_invariant(lambda _, at: bayes.evaluate({"x": at + members, origin: at}).variance, 1, 1e6)


@FEW
@given(
    st.sampled_from([stats.Normal("s", 0, unit), stats.FiniteRV("s", {unit: 0.5, -unit: 0.5})]),
    UNITS,
    UNITS,
)
def test_mismatch(source, size, gain):
    channel = sc.Mismatch(source, a, b, v)

    def measure(size, gain):
        found = channel.evaluate({unit: size, a: gain, b: 1.3 * gain, v: (gain * size) ** 2})
        return [found.mmse / size**2, found.regret / size**2, found.output_information * gain**2]

    np.testing.assert_allclose(measure(size, gain), measure(1.0, 1.0), rtol=1e-7)


@FEW
@given(UNITS, ORIGINS)
def test_worst_cases(size, place):
    ends = {(theta,): (x - d, x + d), (): (origin - d, origin + d)}
    shrunk = {theta: sp.Piecewise((x, abs(x - origin) > 2 * unit), (origin, True))}

    def measure(size, at):
        known = {unit: size, origin: at}
        lowest = sc.ConfidenceInterval(HODGES, None, ends).infimum({**known, d: 2.5 * size})
        worst = sc.worst_risk(PLAIN, shrunk, known)
        return [lowest.coverage, abs(lowest.at - at) / size, worst.mse_trace / size**2]

    assert_invariant(measure, size, place)


@FEW
@given(UNITS, ORIGINS)
def test_classical_results_with_numbers_for_constants(size, place):
    sample = sc.Sample(stats.Normal("x", theta + place * size, size), 5)
    model = sc.Classical(sc.Problem([sample, stats.Normal("y", theta + a, 1)], [theta, a]))
    assert float(model.crb(theta)) == pytest.approx(size**2 / 5, rel=1e-12, abs=0)
    assert model.complete and len(model.sufficient) == len(model.ml) == 2
