"""`check()` for indexed, partly seen and fitted models: it agrees, refutes, or says why not."""

import numpy as np
import pytest
import sympy as sp
from sympy import stats

import symcrb as sc
from symcrb.model.censored import Censored
from symcrb.model.sample import Repeated
from symcrb.moments.formula.conditioned import Conditioned

k = sp.Symbol("k", integer=True)
N = sp.Symbol("N", integer=True, positive=True)
mu, c = sp.symbols("mu c", real=True)
sigma = sp.Symbol("sigma", positive=True)
h = sp.IndexedBase("h")
x, y = stats.Normal("x", mu, 1), stats.Normal("y", mu, 1)
GAINS = [0.5, -1, 2, 1.5]


def selecting(observations, region, **options):
    return sc.Problem(observations, [mu], {(mu,): region, (): sc.otherwise}, **options)


def matched_filter():
    member = stats.Normal("x", mu * h[k], 1)
    signal = sc.Sample(member, N, index=k)
    return selecting([signal], signal.sum(h[k] * member) > c)


def energy_detector():
    member = sc.ComplexNormal("z", mu * sp.exp(sp.I * h[k]), 1)
    signal = sc.Sample(member, N, index=k)
    return selecting([signal], signal.sum(abs(member) ** 2) > 4 * c)


def clipped():
    return selecting([sp.Min(y, c + 1)], y > c)


def randomised():
    w = stats.Normal("w", 0, sp.exp(mu))
    return selecting([x], x + w > c, hidden=[w])


def counts():
    n = stats.Multinomial("n", 9, [mu / 2, mu / 2, 1 - mu])
    return selecting([n], n[0] > 2 * c)


def correlated():
    j, design = sp.Symbol("j", integer=True), sp.MatrixSymbol("h", 4, 1)
    R = sp.FunctionMatrix(4, 4, sp.Lambda((k, j), sp.exp(-mu * abs(k - j))))
    vector = sc.GaussianVector("v", mu * design, (R + sp.Identity(4)).I)
    return selecting([vector], vector[2] > c)


def own_unknowns():
    pair = sc.GaussianVector("v", [h[k], mu * h[k] + c], sp.eye(2))
    return sc.Problem([sc.Sample(pair, N, index=k)], [mu], nuisance=[h[k]])


def by_aic():
    member = stats.Poisson("n", c * sp.exp(mu * h[k]))
    return sc.Problem([sc.Sample(member, N, index=k)], [mu], sc.AIC([(), (mu,)]))


def long_list():
    listed = [stats.Poisson(f"n{i}", c * sp.exp(mu * i / 7)) for i in range(9)]
    return sc.Problem(listed, [mu])


KINDS = {
    "long list": (long_list, {}),
    "matrices": (correlated, {"h": GAINS}),
    "own unknowns": (own_unknowns, {"h": GAINS}),
    "criterion": (by_aic, {"h": GAINS}),
    "matched filter": (matched_filter, {"h": GAINS}),
    "energy detector": (energy_detector, {"h": GAINS}),
    "clipped": (clipped, {}),
    "modulus": (lambda: selecting([abs(y)], abs(y) > c), {}),
    "second stage": (lambda: selecting([x, sp.Piecewise((y, x < 0.5), (0, True))], x < c), {}),
    "hidden": (randomised, {}),
    "multinomial": (counts, {}),
    "null": (lambda: selecting([x], x > c, null={mu: 2}), {}),
    "shared support": (
        lambda: sc.Problem([x], [mu], [((mu,), x > c), ((mu,), x < -1), ((), sc.otherwise)]),
        {},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_sound_problems_agree(kind):
    make, arrays = KINDS[kind]
    verdict = make().check({"mu": 0.6, "c": 1} | arrays)
    assert verdict.status == "agrees", verdict
    assert not [note for note in verdict.notes if "the cell" in note]


def test_a_fault_in_an_indexed_model_is_refuted_with_the_arrays_that_were_drawn(monkeypatch):
    honest = Conditioned.information
    monkeypatch.setattr(Conditioned, "information", lambda *a: honest(*a) * sp.Rational("1.02"))
    verdict = matched_filter().check({"mu": 0.3, "c": 2})
    assert verdict.status == "refuted", verdict
    found = {symbol.name: value for symbol, value in verdict.counterexample.items()}
    assert len(found["h"]) == found["N"]


def test_an_index_that_is_off_by_one_is_refuted(monkeypatch):
    honest = Repeated.__init__

    def from_one(sample, copy, *others, **named):
        honest(sample, copy.xreplace({k: k + 1}), *others, **named)

    monkeypatch.setattr(Repeated, "__init__", from_one)
    ramp = sc.Sample(stats.Poisson("n", sp.exp(mu * k)), 4, index=k)
    assert sc.Problem([ramp], [mu]).check({"mu": 0.3}).status == "refuted"


def test_information_that_censoring_hides_is_refuted(monkeypatch):
    monkeypatch.setattr(Censored, "score", lambda law, parameter: law.latent.score(parameter))
    verdict = clipped().check({"mu": 0.6, "c": 1})
    assert verdict.status == "refuted"
    assert "fim" in verdict.reason


@pytest.mark.parametrize(
    ("make", "values", "reason"),
    [
        (lambda: sc.Problem([x, sp.Min(y, x)], [mu]), {}, "only whether a stage is seen"),
        (matched_filter, {"c": 1, "h": np.ones(5000)}, "give shorter arrays"),
    ],
)
def test_what_cannot_be_audited_is_undecided(make, values, reason):
    verdict = make().check({"mu": 0.1} | values)
    assert verdict.status == "undecided"
    assert reason in verdict.reason


def test_a_length_that_disagrees_is_refused():
    with pytest.raises(sc.ModelError, match="h has length 4"):
        matched_filter().check({"h": GAINS, "N": 5})


def test_the_audits_own_rounding_refutes_nothing():
    """The generalised Pareto law tends to the exponential, and its score cancels on the way."""
    z, xi = sp.Symbol("z", real=True), sp.Symbol("xi", positive=True)
    density = (1 - xi * z / sigma) ** (1 / xi - 1) / sigma
    problem = sc.Problem([stats.ContinuousRV(z, density, sp.Interval(0, sigma / xi))], [sigma, xi])
    assert problem.check({"sigma": 2, "xi": 0.2}).status == "agrees"
    assert problem.check({"sigma": 1, "xi": 3e-10}).status == "undecided"
