"""The law whose density is `f_a f_b / f`, scaled to one: f, tilted by two likelihood ratios.

`E[L_a L_b; A]` is that scale times this law's probability of A. In an exponential family the law
is of the same family, at the natural parameter `eta_a + eta_b - eta`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import sympy as sp

from symcrb.algebra.index_sums import index_sum
from symcrb.algebra.logs import derivative, exp_of, log_of
from symcrb.algebra.matrices import entrywise, inverse, log_determinant
from symcrb.algebra.terms import tidy
from symcrb.compiler.matrices import expressions as held
from symcrb.compiler.matrices import node
from symcrb.errors import RegularityError
from symcrb.model.gaussian import Gaussian
from symcrb.model.matrix_gaussian import MatrixGaussian
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes
from symcrb.moments.formula.law import where
from symcrb.moments.formula.recognise import Match, whole_match
from symcrb.moments.formula.scalar import scalar_law
from symcrb.special import inverse_form

Move = Mapping[sp.Symbol, sp.Expr]  # from the unknowns to their values at a test point


class Tilted(NamedTuple):
    law: Observation
    log_scale: sp.Expr  # `log E[L_a L_b]`, which is NaN where that is infinite


def tilted(law: Observation, a: Move, b: Move) -> Tilted:
    if law.inputs.isdisjoint(a):
        return Tilted(law, sp.S.Zero)
    if isinstance(law, Repeated):
        member, log_scale = tilted(law.copy, a, b)
        return Tilted(replace(law, copy=member), index_sum(log_scale, law.index, law.size))
    if isinstance(law, MatrixGaussian):
        return _matrices(law, a, b)
    if isinstance(law, Gaussian):
        return _vector(law, a, b)
    assert isinstance(law, Scalar)
    if sp.Tuple(law.lo, law.hi, *(value for value, _ in law.table)).has(*a):
        raise RegularityError(
            f"a test point moves the domain of {law.symbol}, so its likelihood ratio may have no "
            "variance"
        )
    if law.table and law.is_whole:
        return _listed(law, a, b)
    match = whole_match(law) if law.is_whole else None
    return (match and _standard(law, match, a, b)) or _any(law, a, b)


def log_ratio(law: Observation, move: Move) -> sp.Expr:
    """Of the likelihood of what is seen."""
    if isinstance(law, Repeated):
        return law.sum(log_ratio(law.copy, move))
    if isinstance(law, MatrixGaussian):
        return law.xreplace(move).log_density - law.log_density
    return law.log_likelihood.xreplace(move) - law.log_likelihood


def _joined(natural: Any, a: Move, b: Move) -> Any:
    return natural.xreplace(a) + natural.xreplace(b) - natural


def _any(law: Scalar, a: Move, b: Move) -> Tilted:
    extra = log_ratio(law, a) + log_ratio(law, b)
    if law.is_whole:
        log_scale = scalar_law(law, sp.true, True, extra).log_probability
    else:  # constant where it is censored, which often closes
        log_scale = sp.log(scalar_law(law, sp.true, True).mean(sp.exp(extra)))
    height = law.log_density + extra - log_scale
    table = tuple((x, sp.exp(height).xreplace({law.symbol: x})) for x, _ in law.table)
    return Tilted(replace(_with_height(law, height), table=table), log_scale)


def _with_height(law: Scalar, height: sp.Expr) -> Scalar:
    return replace(law, density=exp_of(height), log_density=height, handmade=False)


def _listed(law: Scalar, a: Move, b: Move) -> Tilted:
    masses = {x: p.xreplace(a) * p.xreplace(b) / p for x, p in law.table if p != 0}
    scale = sp.Add(*masses.values())
    table = tuple((x, mass / scale) for x, mass in masses.items())
    height = _joined(law.log_density, a, b) - sp.log(scale)
    return Tilted(replace(_with_height(law, height), table=table), sp.log(scale))


def _standard(law: Scalar, match: Match, a: Move, b: Move) -> Tilted | None:
    """A parameter that must be positive is written as its modulus, so that its shape is known."""
    shape, u, x = match.shape, match.change, law.symbol
    finite = sp.true
    new: shapes.Shape
    stretches = [tidy(sp.powsimp(u.xreplace(move) / u)) for move in (a, b)]
    if isinstance(shape, shapes.Gamma) and not sp.Tuple(*stretches).has(x):
        k, rate = _joined(shape.centre, a, b), sum(stretches) - 1
        finite, new, u = (k > 0) & (rate > 0), shapes.Gamma(abs(k)), abs(rate) * u
        ends = zip((a, b), stretches, strict=True)
        log_scale = sp.loggamma(abs(k)) - _joined(sp.loggamma(shape.centre), a, b)
        log_scale += sum(shape.centre.xreplace(m) * sp.log(s) for m, s in ends) - k * sp.log(
            abs(rate)
        )
    elif u.has(*a):
        return None
    elif isinstance(shape, shapes.Normal):
        mean, weight = shape.centre, shape.unit**-2
        steps, total = [mean.xreplace(move) - mean for move in (a, b)], _joined(weight, a, b)
        if total == weight:
            new, log_scale = replace(shape, centre=mean + sum(steps)), sp.Mul(*steps, weight)
        else:
            pulls = [weight.xreplace(move) * d for move, d in zip((a, b), steps, strict=True)]
            finite, new = (
                total > 0,
                shapes.Normal(mean + sum(pulls) / total, abs(total) ** -sp.S.Half),
            )
            squares = sum(pulls) ** 2 / total - sum(map(sp.Mul, pulls, steps))
            log_scale = (squares + _joined(sp.log(weight), a, b) - sp.log(abs(total))) / 2
    elif isinstance(shape, shapes.Poisson):
        rate, (one, other) = shape.centre, (shape.centre.xreplace(move) for move in (a, b))
        new, log_scale = shapes.Poisson(one * other / rate), (one - rate) * (other - rate) / rate
    elif isinstance(shape, shapes.Binomial):
        p, (one, other) = shape.p, (shape.p.xreplace(move) for move in (a, b))
        scale = 1 + (one - p) * (other - p) / (p * (1 - p))
        new, log_scale = replace(shape, p=one * other / p / scale), shape.n * sp.log(scale)
    elif isinstance(shape, shapes.NegativeBinomial) and not shape.r.has(*a):
        q = shape.q.xreplace(a) * shape.q.xreplace(b) / shape.q
        finite, new = q < 1, replace(shape, q=q)
        log_scale = shape.r * (_joined(sp.log(1 - shape.q), a, b) - sp.log(abs(1 - q)))
    elif isinstance(shape, shapes.Beta):
        first, second = (_joined(each, a, b) for each in shape.parameters)
        finite, new = (first > 0) & (second > 0), shapes.Beta(abs(first), abs(second))
        log_scale = _log_beta(*new.parameters) - _joined(_log_beta(*shape.parameters), a, b)
    else:
        return None
    height = new.log_density(u) + log_of(derivative(u, x))
    return Tilted(_with_height(law, height), where(finite, log_scale, sp.nan))


def _log_beta(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return sp.loggamma(a) + sp.loggamma(b) - sp.loggamma(a + b)


def _vector(law: Gaussian, a: Move, b: Move) -> Tilted:
    steps = [law.mean.xreplace(move) - law.mean for move in (a, b)]
    precision = inverse(law.cov)
    if not law.cov.has(*a):
        form = (
            inverse_form(law.cov, *steps)
            if precision is None
            else steps[0].dot(precision * steps[1])
        )
        return Tilted(replace(law, mean=law.mean + steps[0] + steps[1]), form)
    if precision is None or (cov := inverse(total := _joined(precision, a, b))) is None:
        return _matrices(_as_matrices(law), a, b)
    pulls = [precision.xreplace(move) * step for move, step in zip((a, b), steps, strict=True)]
    shift = cov * (pulls[0] + pulls[1])
    squares = shift.dot(pulls[0] + pulls[1]) - pulls[0].dot(steps[0]) - pulls[1].dot(steps[1])
    log_scale = (squares - _joined(log_determinant(law.cov), a, b) - log_determinant(total)) / 2
    blocks = {total.extract(block, block) for block in total.connected_components()}
    minors = (B[:k, :k].det(method="berkowitz") for B in blocks for k in range(1, B.rows + 1))
    size, finite = cov.rows // 2, sp.And(*(minor > 0 for minor in minors))
    whole = 2 * (cov[:size, :size] + sp.I * cov[size:, :size]) if law.circular else None
    moved = replace(law, mean=law.mean + shift, cov=entrywise(cov, tidy), complex_cov=whole)
    return Tilted(moved, where(finite, log_scale, sp.nan))


def _as_matrices(law: Gaussian) -> MatrixGaussian:
    mean, cov, entries = law.mean, law.cov, law.symbols
    if law.complex_cov is not None:
        size = len(entries) // 2
        mean, cov = mean[:size, :] + sp.I * mean[size:, :], law.complex_cov
        entries = tuple(sp.Symbol(part.name[3:-1], complex=True) for part in entries[:size])
    return MatrixGaussian(law.name, entries, held.held(mean), held.held(cov), law.circular, False)


def _matrices(law: MatrixGaussian, a: Move, b: Move) -> Tilted:
    ends = [law.xreplace(move) for move in (a, b)]
    steps = [held.plus(end.location, held.times(sp.S.NegativeOne, law.location)) for end in ends]
    if held.inputs_of(law.location).isdisjoint(a):
        steps = [sp.ZeroMatrix(*law.location.shape)] * 2
    pulls = [held.applied(end.precision, step) for end, step in zip(ends, steps, strict=True)]
    if held.inputs_of(law.covariance).isdisjoint(a):
        moved = replace(law, location=held.plus(law.location, *steps))
        terms = node.trace(2, held.adjoint(steps[0]), pulls[1])
    else:
        total = held.plus(*(e.precision for e in ends), held.times(sp.S.NegativeOne, law.precision))
        cov, pull = held.inverse(total), held.plus(*pulls)
        shift = held.applied(cov, pull)
        moved = replace(law, location=held.plus(law.location, shift), covariance=cov, listed=False)
        terms = node.trace(1, held.adjoint(pull), shift) + node.log_determinant(-1, total)
        terms += node.log_determinant(1, law.covariance)
        for end, step, own in zip(ends, steps, pulls, strict=True):
            terms += node.trace(-1, held.adjoint(step), own)
            terms += node.log_determinant(-1, end.covariance)
    return Tilted(moved, law.share * node.TraceTable([terms]).values()[0])
