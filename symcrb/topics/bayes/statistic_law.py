"""The law of a one-dimensional sufficient statistic.

A natural exponential family is determined by its variance as a function of its mean. Where that
function is quadratic with real roots, the family is normal, gamma or one of three counting laws.
"""

from collections.abc import Sequence

import sympy as sp

from symcrb.algebra.logs import derivative, expand_logs
from symcrb.algebra.probe import same
from symcrb.algebra.terms import terms
from symcrb.deadline import TimeLimit
from symcrb.errors import NoFormulaError
from symcrb.model.observation import Observation
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes
from symcrb.topics.sufficiency import ExponentialFamily, exponential_family, one_member


def statistic_law(observations: Sequence[Observation], parameter: sp.Symbol) -> Scalar:
    """One variable that tells as much about the parameter as all the observations do."""
    telling = [o for o in observations if parameter in o.inputs]
    if len(telling) == 1 and isinstance(telling[0], Scalar):
        return telling[0]
    family = exponential_family(telling, [parameter])
    if len(family.statistics) != 1:
        raise NoFormulaError("the data do not reduce to one sufficient statistic")
    law = TimeLimit.STATISTIC_LAW.attempt(lambda: _law(family, parameter))
    if law is None:
        raise NoFormulaError(
            f"the law of the sufficient statistic {family.statistics[0]} is not known"
        )
    return law


def _law(family: ExponentialFamily, parameter: sp.Symbol) -> Scalar | None:
    """Of the statistic, up to a constant shift and factor."""

    def rate(top: sp.Expr, bottom: sp.Expr) -> sp.Expr:
        return sp.factor(derivative(top, parameter) / derivative(bottom, parameter))

    (natural,), (statistic,), log_scale, _ = family
    mean = rate(-log_scale, natural)
    variance = rate(mean, natural)
    slope = rate(variance, mean)
    bend = rate(slope, mean) / 2
    t = sp.Dummy("t", real=True)
    if slope == 0:
        return _scalar(t, shapes.Normal(mean, sp.sqrt(variance)))
    if bend.has(parameter):
        return None
    discriminant = sp.factor(slope**2 - 4 * bend * variance)
    if discriminant == 0:
        return _scalar(t, shapes.Gamma(1 / bend), sp.Abs(slope) / 2)
    if not same(discriminant, sp.S.One):
        return None
    if bend == 0:
        return _scalar(t, shapes.Poisson(variance))
    if bend.is_negative:
        return _scalar(t, shapes.Binomial(-1 / bend, sp.factor((1 - slope) / 2)))
    if bend.is_positive and not any(
        c.is_negative for c in terms(one_member(statistic), *statistic.free_symbols).values()
    ):
        odds = sp.factor((slope - 1) / (slope + 1))
        return _scalar(t, shapes.NegativeBinomial(1 / bend, odds))
    return None


def _scalar(t: sp.Symbol, shape: shapes.Shape, scale: sp.Expr = sp.S.One) -> Scalar:
    log_density = expand_logs(shape.log_density(t / scale) - sp.log(scale))
    return Scalar(t, sp.exp(log_density), log_density, *shape.support, shape.discrete)
