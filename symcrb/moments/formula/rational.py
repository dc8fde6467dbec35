"""Moments of a density that is a polynomial, or one over a power of a positive quadratic."""

from functools import cache

import sympy as sp
from sympy.integrals.rationaltools import ratint

from symcrb.algebra.probe import same
from symcrb.algebra.spans import Span
from symcrb.algebra.terms import depends, polynomial, terms, tidy
from symcrb.errors import NoFormulaError
from symcrb.moments.formula.law import Law

_Z = sp.Dummy("z", real=True)
_BELOW = sp.Dummy("b", positive=True)  # stands for 1 + z^2


class RationalLaw(Law):
    """Other denominators are left to quadrature: their formulas divide by zero at plain values."""

    def __init__(self, density: sp.Expr, x: sp.Symbol, span: Span) -> None:
        self.x, self.span, self.possible = x, span, span.possible
        bases = {p.base for p in density.atoms(sp.Pow) if p.exp.is_negative and depends(p, x)}
        self.centre, self.unit = _standardised(bases.pop(), x) if bases else (sp.S.Zero, sp.S.One)
        self.density = density
        self.probability = self._integral(sp.S.One)
        self.log_probability = sp.log(self.probability)

    def mean(self, g: sp.Expr) -> sp.Expr:
        return self._integral(g) / self.probability

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        g, h = (f.as_independent(self.x, as_Add=True)[1] for f in (g, h))
        return tidy(self.mean(g * h) - self.mean(g) * self.mean(h))

    def _integral(self, g: sp.Expr) -> sp.Expr:
        integrand = (g * self.density).xreplace({self.x: self.centre + self.unit * _Z}) * self.unit
        rule = {
            p: _standard_power(p)
            for p in integrand.atoms(sp.Pow)
            if p.exp.is_negative and depends(p, _Z)
        }
        lo, hi = (
            end if end.is_infinite else (end - self.centre) / self.unit for end in self.span[:2]
        )
        parts = terms(integrand.xreplace(rule), _Z, _BELOW)
        return tidy(sp.Add(*(c * (_at(atom, hi) - _at(atom, lo)) for atom, c in parts.items())))


def _standardised(base: sp.Expr, x: sp.Symbol) -> tuple[sp.Expr, sp.Expr]:
    found = polynomial(base, x)
    if found is not None and len(found) == 3:
        centre = tidy(-found[1] / (2 * found[2]))
        square = tidy(sp.expand(base.xreplace({x: centre})) / found[2])
        if square.is_positive:
            return centre, sp.sqrt(square)
    raise NoFormulaError("the density is of no shape with known moments")


def _standard_power(power: sp.Expr) -> sp.Expr:
    scale = tidy(power.base.xreplace({_Z: 0}))
    if not (power.exp.is_Integer and same(power.base, scale * (1 + _Z**2))):
        raise NoFormulaError("an integral has no elementary form")
    return (scale * _BELOW) ** power.exp


@cache
def _antiderivative(atom: sp.Expr) -> sp.Expr:
    if atom.free_symbols - {_Z, _BELOW} or not atom.is_rational_function(_Z, _BELOW):
        raise NoFormulaError("an integral has no elementary form")
    return ratint(atom.xreplace({_BELOW: 1 + _Z**2}), _Z)


def _at(atom: sp.Expr, end: sp.Expr) -> sp.Expr:
    whole = _antiderivative(atom)
    if not end.is_infinite:
        return whole.xreplace({_Z: end})
    if not (limit := sp.limit(whole, _Z, end)).is_finite:
        raise NoFormulaError("an integral may diverge")
    return limit
