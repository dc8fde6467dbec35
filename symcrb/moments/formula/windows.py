"""Moments of a recognised shape on an interval, from its cumulants and by tilting."""

from functools import cache
from typing import Any

import sympy as sp

from symcrb.algebra.logs import exp_of, expand_logs, log_of
from symcrb.algebra.spans import Span
from symcrb.algebra.terms import fit, polynomial, terms, tidy, times
from symcrb.errors import NoFormulaError
from symcrb.moments.formula.law import Law, where
from symcrb.moments.formula.recognise import Match
from symcrb.moments.formula.unsolved import Fallback
from symcrb.special import NormalGap
from symcrb.special.window import moments_from_cumulants

_DEVIATION = sp.Dummy("d", real=True)
_CUMULANT = sp.IndexedBase("kappa")


class WindowLaw(Law):
    """`log_scale` is the log of the density over the shape's own."""

    def __init__(self, match: Match, span: Span, log_scale: sp.Expr) -> None:
        self.match, self.shape, self.possible = match, match.shape, span.possible
        lo, hi = span.lo, span.hi - int(self.shape.discrete)
        if log_scale != 0 and not self.shape.discrete:
            lo, hi = map(_one_sided, (lo, hi), match.domain)
        self.limits = match.image(lo, hi)
        self.log_probability = log_scale + self.cumulant(0)

    def cumulant(self, order: int) -> sp.Expr:
        return self.shape.cumulant(order, *self.limits)

    def mean(self, g: sp.Expr) -> sp.Expr:
        return self._moment(self._terms(g))

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        left, right = self._terms(g), self._terms(h)
        left.pop(sp.S.One, None), right.pop(sp.S.One, None)
        pairs = (
            c * d * self._atom_covariance(a, b) for a, c in left.items() for b, d in right.items()
        )
        return tidy(sp.Add(*pairs))

    def _terms(self, g: sp.Expr) -> dict[sp.Expr, sp.Expr]:
        """In powers of the deviation from the shape's mean where possible, or else in u."""
        u, g = self.match.u, self.match.in_u(g)
        if (coefficients := polynomial(g, u)) is None:
            return {atom: tidy(c) for atom, c in terms(g, u).items()}
        if not g.is_polynomial(u):  # only once its powers are joined
            g = sp.Add(*(c * u**k for k, c in enumerate(coefficients)))
        centred = g.xreplace({u: self.shape.centre + self.shape.unit * _DEVIATION})
        return {atom: tidy(c) for atom, c in terms(centred, _DEVIATION).items()}

    def _moment(self, parts: dict[sp.Expr, sp.Expr]) -> sp.Expr:
        return sp.Add(*(c * self._atom_mean(atom) for atom, c in parts.items()))

    def _atom_mean(self, atom: sp.Expr) -> sp.Expr:
        if atom.has(self.match.u):
            return self._tilted_mean(atom)
        return self._with_cumulants(_power_mean(sp.degree(atom, _DEVIATION)))

    def _atom_covariance(self, a: sp.Expr, b: sp.Expr) -> sp.Expr:
        u = self.match.u
        if not (a.has(u) or b.has(u)):
            i, j = sp.degree(a, _DEVIATION), sp.degree(b, _DEVIATION)
            return self._with_cumulants(
                sp.expand(_power_mean(i + j) - _power_mean(i) * _power_mean(j))
            )
        product = times(a, b).xreplace({_DEVIATION: (u - self.shape.centre) / self.shape.unit})
        joint = self._moment(terms(product, u))
        return tidy(joint - self._atom_mean(a) * self._atom_mean(b))

    def _with_cumulants(self, expr: sp.Expr) -> sp.Expr:
        return expr.xreplace({k: self.cumulant(int(k.indices[0])) for k in expr.atoms(sp.Indexed)})

    def _tilted_mean(self, atom: sp.Expr) -> sp.Expr:
        """The atom must be powers of the natural statistics, times an exponential in them."""
        u, missing = self.match.u, NoFormulaError(f"the mean of {atom} has no closed form")
        statistics = [expand_logs(statistic) for statistic in self.shape.statistics(u)]
        steps = [sp.Dummy(real=True) for _ in statistics]
        orders, rest = [], sp.S.One
        for factor in sp.Mul.make_args(atom):
            base, power = factor.as_base_exp()
            can_tilt = base == u and sp.log(u) in statistics
            if base in statistics and power.is_Integer and power > 0 and not can_tilt:
                orders += [steps[statistics.index(base)]] * int(power)
            else:
                rest *= factor
        tilt = fit(log_of(rest), statistics, u) if statistics else None
        if tilt is None or rest.has(sp.sign):
            raise missing
        # The fit ignores sign and constant, so one point restores them.
        scale = (rest / sp.exp(sum(map(sp.Mul, tilt, statistics)))).xreplace({u: sp.S.Half})
        if self.shape.tilted(tilt[:-1], *self.limits)[1] is sp.false:
            raise missing
        moving = [
            step if step in orders else value for step, value in zip(steps, tilt, strict=False)
        ]
        value, holds = self.shape.tilted(moving, *self.limits)
        value = value.diff(*orders) if orders else value
        if value.has(sp.Derivative):
            raise missing
        at_tilt = dict(zip(steps, tilt, strict=False))
        value = _with_gamma_ratios(value.xreplace(at_tilt)) * sp.exp(-self.cumulant(0))
        holds, beyond = holds.xreplace(at_tilt), sp.nan
        if (finite := self.shape.converges(tilt[:-1], *self.limits)) != holds:
            weighted = atom * exp_of(self.shape.log_density(u))
            total = Fallback(weighted, (u, *self.limits)) * sp.exp(-self.cumulant(0))
            beyond = where(finite, total, sp.nan)
        return where(holds, sp.powsimp(sp.expand_power_exp(scale)) * value, beyond)


class GapLaw(WindowLaw):
    """Both tails of a normal, as one function: as two they would cancel."""

    def __init__(self, match: Match, lo: sp.Expr, hi: sp.Expr, log_scale: sp.Expr) -> None:
        super().__init__(match, Span(lo, hi), log_scale)

    def cumulant(self, order: int) -> sp.Expr:
        return NormalGap(order, *self.shape.parameters, *self.limits)

    def _tilted_mean(self, atom: sp.Expr) -> sp.Expr:
        raise NoFormulaError("a gap gives only polynomial moments")


def _one_sided(end: sp.Expr, joint: sp.Expr) -> sp.Expr:
    """A threshold just at a kink of the density belongs to the branch that is not empty there.

    With Max or Min, each branch would take half of the derivative, and the empty one lose it.
    """
    if not (isinstance(end, sp.Max | sp.Min) and joint in end.args):
        return end
    cut = end.func(*(arg for arg in end.args if arg != joint))
    holds = cut >= joint if isinstance(end, sp.Max) else cut <= joint
    return sp.Piecewise((cut, holds), (joint, True))


@cache
def _power_mean(degree: Any) -> sp.Expr:
    cumulants = [_CUMULANT[k] for k in range(1, degree + 1)]
    return sp.expand(moments_from_cumulants(cumulants)[-1]) if degree else sp.S.One


def _with_gamma_ratios(expr: sp.Expr) -> sp.Expr:
    """gamma(k + 2) / gamma(k) as k (k + 1), and the like."""
    return expr.replace(lambda node: isinstance(node, sp.gamma | sp.polygamma), _lowest)


def _lowest(node: sp.Expr) -> sp.Expr:
    shift = node.args[-1].as_coeff_Add()[0]
    return node._eval_expand_func() if abs(shift) <= 8 else node
