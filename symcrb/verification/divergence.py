"""Whether an integral or a sum diverges at a point, by the limit of its integrand or its terms.

Numbers cannot tell: a quadrature fails alike on mass that is infinite and on mass that is far out.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import sympy as sp

from symcrb.deadline import TimeLimit
from symcrb.errors import SymcrbError
from symcrb.special import Phi, explicit, phi
from symcrb.verification.domain import Point, exactly
from symcrb.verification.size_limits import has_modest_powers, substituted

_FAR = sp.Integer(10) ** 200  # by here, each case of a Piecewise has taken over for good
_BRANCHED = (sp.Max, sp.Min, sp.Heaviside, sp.sign)
_FACTORIALS = (sp.factorial, sp.binomial, sp.gamma)
_u = sp.Dummy("u", positive=True)  # it tends to infinity
_GIVING_UP = (
    SymcrbError, ArithmeticError, AttributeError, NotImplementedError, RecursionError, TypeError,
    ValueError, sp.PoleError, sp.PolynomialError,
)  # fmt: skip


def diverges(expr: sp.Expr, point: Point) -> bool | None:
    """True if an integral or a sum in it does, False if none shows a sign of it, or else None."""
    try:
        return TimeLimit.DIVERGENCE.attempt(
            lambda: _any_diverges(substituted(expr, exactly(point)))
        )
    except _GIVING_UP:
        return None


def _any(answers: Iterable[bool | None]) -> bool | None:
    is_sure = True
    for answer in answers:
        if answer:
            return True
        is_sure &= answer is not None
    return False if is_sure else None


def _any_diverges(expr: sp.Expr) -> bool | None:
    totals = sp.ordered(expr.atoms(sp.Integral, sp.Sum))
    return _any(_of_total(total) for total in totals if not total.free_symbols)


@lru_cache(maxsize=256)
def _of_total(total: sp.Expr) -> bool | None:
    *inner, (x, *ends) = total.limits
    is_sum, (low, high) = isinstance(total, sp.Sum), sorted(ends)
    if inner or total.function.has(sp.Integral, sp.Sum):
        body = total.func(total.function, *inner) if inner else total.function
        return _any_diverges(substituted(body, {x: _inside(low, high, is_sum)})) or None
    if not has_modest_powers(total.function, ()):
        return None
    t = sp.Dummy("t", real=True)
    body = explicit(total.function).xreplace({x: t})
    body = body.replace(Phi, lambda z: sp.erfc(-z / sp.sqrt(2)) / 2)
    body = body.replace(lambda node: isinstance(node, phi), lambda node: node.lowered())

    def places() -> Iterator[bool | None]:
        for end in (end for end in (high, low) if end.is_infinite):
            yield _at_infinity(body.xreplace({t: sp.sign(end) * _u}), is_sum)
        if is_sum:
            return
        poles = sp.singularities(body, t, sp.Interval.open(low, high))
        is_listed = isinstance(poles, sp.FiniteSet) or poles is sp.EmptySet
        ends = (end for end in (low, high) if end.is_finite)
        for pole in (*ends, *sp.ordered(poles if is_listed else ())):
            for side in (side for side, end in ((1, high), (-1, low)) if pole != end):
                yield _at_pole(body, t, pole, side)
        yield False if is_listed else None

    return _any(places()) if low != high else False


def _inside(low: sp.Expr, high: sp.Expr, is_whole: bool) -> sp.Expr:
    start = low if low.is_finite else sp.Min(high, 1) - 1
    return start if is_whole else start + sp.Min(high - start, 1) * sp.Rational(37, 101)


def _at_pole(body: sp.Expr, t: sp.Symbol, place: sp.Expr, side: int) -> bool | None:
    """It must grow more slowly than one over the distance."""
    if not has_modest_powers(body, [place]):
        return None
    return _has_nonzero_limit(body.xreplace({t: place + side / _u}) / _u)


def _at_infinity(body: sp.Expr, is_sum: bool) -> bool | None:
    """A tail of one sign must fall faster than 1/u; an oscillating one need only tend to 0."""
    if any(power.base == 0 for power in body.atoms(sp.Pow)) or body == 0:
        return False
    if is_sum and body.has(*_FACTORIALS) and (ratio := sp.hypersimp(body, _u)) is not None:
        growth = abs(sp.limit(ratio, _u, sp.oo))  # far quicker than the limit of a term
        if growth != 1:
            return bool(growth > 1)
    envelope, oscillates = sp.S.One, False
    for factor in sp.Mul.make_args(body):
        base, power = factor.as_base_exp()
        waves = [
            w for w in factor.atoms(sp.sin, sp.cos) if w.has(_u) and w.args[0].diff(_u).is_number
        ]
        if base.is_number and power.diff(_u).is_number:  # geometric, perhaps with a turning phase
            rate = power.diff(_u) * sp.log(base)
            envelope, oscillates = (
                envelope * sp.exp(sp.re(rate) * _u),
                oscillates or sp.im(rate) != 0,
            )
        elif waves and not factor.xreplace({wave: sp.Dummy() for wave in waves}).has(_u):
            oscillates = oscillates or not factor.is_nonnegative
        else:
            envelope *= factor
    return _has_nonzero_limit(envelope if oscillates else envelope * _u)


def _has_nonzero_limit(size: sp.Expr) -> bool | None:
    """Whether it stays away from zero as u grows."""
    size = size.replace(lambda node: isinstance(node, _BRANCHED), lambda n: n.rewrite(sp.Piecewise))
    size = size.xreplace({test: substituted(test, {_u: _FAR}) for test in size.atoms(sp.Rel)})
    if size.has(sp.Piecewise):
        return None
    limit = sp.limit(sp.powsimp(size), _u, sp.oo)
    if limit.has(sp.Limit, sp.AccumBounds, sp.nan) or limit.is_zero is None:
        return None
    return not limit.is_zero
