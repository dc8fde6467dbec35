"""Each `sympy.stats` family, through a one-sided and a two-sided region, against the audit."""

import inspect
import os

import pytest
import sympy as sp
from sympy import stats
from sympy.stats import crv_types, drv_types

import symcrb as sc

t = sp.Symbol("t", positive=True)
a, b = sp.symbols("a b", real=True)
HALF, THIRD = sp.S.Half, sp.Rational(1, 3)

# The parameter is the first argument and the others are 2, 3, ..., except in these.
ARGUMENTS = {
    "Bernoulli": (t,), "Binomial": (7, t), "BetaBinomial": (6, t, 2), "NegativeBinomial": (3, t),
    "Erlang": (3, t), "ChiNoncentral": (3, t), "BetaNoncentral": (2, 3, t), "Pareto": (HALF, t),
    "BoundedPareto": (t, 1, 4), "PowerFunction": (t, 0, 2), "Davis": (t, 3, 1), "Dagum": (t, 2, 1),
    "LogCauchy": (t, 1), "ExponentialPower": (t, 1, 3), "Levy": (THIRD, t), "Triangular": (0, 2, t),
    "Trapezoidal": (0, t, 1, 2), "Nakagami": (2, t), "VonMises": (t, 2), "Hermite": (t, HALF),
    "Zeta": (t + 3,), "YuleSimon": (t + 3,),
}  # fmt: skip
NAMES = {*crv_types.__all__, *drv_types.__all__, "Bernoulli", "Binomial", "BetaBinomial"}
FAMILIES = sorted(name for name in NAMES if hasattr(stats, name) and not name.endswith("RV"))
TOO_SLOW = ["BetaNoncentral", "Hermite", "LogCauchy"]  # the audit may give up on these
USUAL = ["Beta", "Cauchy", "Geometric", "Weibull"]


def variable(name):
    family = getattr(stats, name)
    listed = inspect.signature(family).parameters.values()
    count = sum(parameter.default is parameter.empty for parameter in listed) - 1
    return family("x", *ARGUMENTS.get(name, (t, *range(2, count + 1))))


@pytest.mark.parametrize("sides", [1, 2])
@pytest.mark.parametrize("name", FAMILIES if os.environ.get("THOROUGH") else USUAL)
def test_a_family_is_confirmed_or_refused_as_irregular(name, sides):
    x = variable(name)
    region = x > a if sides == 1 else (x < a) | (x > b)
    try:
        verdict = sc.Problem([x], [t], {(t,): region, (): sc.otherwise}).check({"t": 0.6})
    except sc.RegularityError:
        assert x.pspace.distribution.set.has(t) or name in ("Frechet", "Davis")
    else:
        assert verdict or (name in TOO_SLOW and verdict.status == "undecided"), verdict
