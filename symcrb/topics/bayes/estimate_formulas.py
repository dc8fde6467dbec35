"""A posterior's mean, median and mode as formulas."""

import sympy as sp

from symcrb.algebra.kinks import first_kink
from symcrb.algebra.logs import derivative
from symcrb.algebra.probe import same
from symcrb.algebra.terms import polynomial
from symcrb.deadline import TimeLimit
from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.prior_laws import SpikeAndSlab
from symcrb.moments.formula import shapes
from symcrb.moments.formula.windows import WindowLaw
from symcrb.special import LogSumExp
from symcrb.topics.factoring import shortened
from symcrb.topics.posterior import Posterior

ESTIMATORS = ("mmse", "mmae", "map")


def require_defined(estimator: str, prior: Scalar) -> None:
    if estimator == "map" and isinstance(prior, SpikeAndSlab):
        raise ModelError(
            f"{prior.symbol} has no MAP estimate: its posterior has atoms and a density, whose "
            'heights cannot be compared. The median, "mmae", is the estimate that lands on atoms'
        )


def estimate_formula(posterior: Posterior, estimator: str) -> sp.Expr:
    require_defined(estimator, posterior.prior)
    if estimator == "mmse":
        return shortened(posterior.expectation)
    name, solve = ("median", _median) if estimator == "mmae" else ("mode", _mode)
    if (found := TimeLimit.POSTERIOR_CENTRE.attempt(lambda: solve(posterior))) is None:
        raise NoFormulaError(f"no closed form was found for the posterior {name}")
    return found


def _log_weights(posterior: Posterior) -> list[tuple[sp.Expr, sp.Expr]]:
    """A listed prior's values, each with its log weight."""
    likelihood, x = posterior.relative_likelihood, posterior.symbol
    return [
        (v, sp.log(m) + likelihood.xreplace({x: v})) for v, m in posterior.prior.table if m != 0
    ]


def _median(posterior: Posterior) -> sp.Expr | None:
    if levels := _log_weights(posterior):
        return _listed_median(levels)
    if len(posterior.pieces) != 1:
        return None
    (piece,) = posterior.pieces
    middle, match = _standard_median(piece), piece.match
    return None if middle is None else shortened(match.in_u(match.x).xreplace({match.u: middle}))


def _listed_median(levels: list[tuple[sp.Expr, sp.Expr]]) -> sp.Expr | None:
    """The least value at which the posterior's distribution function reaches one half."""
    try:
        levels = sorted(levels, key=lambda level: level[0])
    except TypeError:  # the order of symbolic values is not known
        return None
    values, logs = zip(*levels, strict=True)
    cases = (
        (values[k - 1], LogSumExp(*logs[:k]) - LogSumExp(*logs[k:]) >= 0)
        for k in range(1, len(levels))
    )
    return sp.Piecewise(*cases, (values[-1], True))


def _standard_median(piece: WindowLaw) -> sp.Expr | None:
    shape = piece.shape
    if piece.limits != shape.support:
        return None
    if isinstance(shape, shapes.Normal) or (
        isinstance(shape, shapes.Beta) and same(shape.a, shape.b)
    ):
        return shape.centre
    if isinstance(shape, shapes.Beta) and 1 in (shape.a, shape.b):
        root = sp.S.Half ** (1 / (shape.a * shape.b))
        return root if shape.b == 1 else 1 - root
    if not all(parameter.is_Integer and parameter < 4 for parameter in shape.parameters):
        return None
    u = sp.Dummy(positive=True)
    below = sp.integrate(sp.exp(shape.log_density(u)).simplify(), (u, 0, u))
    try:
        roots = sp.solve(below - sp.S.Half, u)
    except NotImplementedError:
        return None
    inside = (r for r in roots if r.evalf().is_positive and r.evalf() < shape.support[1])
    return next((r for r in inside if same(sp.exp(shape.cumulant(0, 0, r)), sp.S.Half)), None)


def _mode(posterior: Posterior) -> sp.Expr | None:
    if levels := _log_weights(posterior):
        cases = (
            (value, sp.And(*(sp.expand(level - other) >= 0 for _, other in levels[i + 1 :])))
            for i, (value, level) in enumerate(levels)
        )
        return sp.Piecewise(*cases)
    prior, x = posterior.prior, posterior.symbol
    if (
        prior.discrete
        or posterior.log_weight.has(LogSumExp)
        or first_kink(posterior.log_weight, x) is not None
    ):
        return None
    # If the slope has the sign of a falling line, the root of that line is the one peak.
    top, bottom = sp.fraction(sp.factor(derivative(posterior.log_weight, x)))
    sign = sp.sign(sp.factor(bottom.xreplace({x: _inside(prior.lo, prior.hi)})))
    line = polynomial(sign * top, x) if sign in (1, -1) else None
    if line is None or len(line) != 2 or line[1].is_nonnegative:
        return None
    root = sp.factor(-line[0] / line[1])
    return sp.Piecewise((sp.Min(sp.Max(root, prior.lo), prior.hi), line[1] < 0), (sp.nan, True))


def _inside(lo: sp.Expr, hi: sp.Expr) -> sp.Expr:
    """Any point of the open interval."""
    step = sp.Dummy(positive=True)
    if lo.is_infinite:
        return sp.Dummy(real=True) if hi.is_infinite else hi - step
    return lo + step if hi.is_infinite else (lo + hi * step) / (1 + step)
