"""Closed forms for the sum over k = 0..n-1 of polynomials times geometric terms times sinusoids."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, reduce
from typing import NamedTuple

import sympy as sp

from symcrb.algebra.singular import factors
from symcrb.algebra.terms import cleaned, polynomial

_HIGHEST_POWER, _MOST_WAVES = 16, 40
_N = sp.Dummy("n", integer=True)


class _Wave(NamedTuple):
    """`k^power ratio^k cos(angle - quarters pi / 2)`, for an angle that is linear in k."""

    power: int = 0
    ratio: sp.Expr = sp.S.One
    angle: sp.Expr = sp.S.Zero
    quarters: int = 0


_Waves = dict[_Wave, sp.Expr]  # with their coefficients


class _NoClosedForm(Exception):
    pass


def closed_sum(
    term: sp.Expr, k: sp.Symbol, n: sp.Expr, polynomial_only: bool = False
) -> tuple[sp.Expr, set[sp.Expr]] | None:
    """The sum, and the factors that it divides by. Only a polynomial's has none."""
    if any(entry.has(k) for entry in term.atoms(sp.Indexed)):
        return None
    try:
        raw = _waves(term, k)
    except _NoClosedForm:
        return None
    steps = {wave: _step(wave, k) for wave in raw}
    if polynomial_only and any(step != 0 for step in steps.values()):
        return None
    waves = {wave: c for wave, coefficient in raw.items() if (c := cleaned(coefficient)) != 0}
    divisors = set().union(*(_zeros(steps[wave]) for wave in waves))
    return sp.Add(*(c * _total(wave, steps[wave], k, n) for wave, c in waves.items())), divisors


def _waves(expr: sp.Expr, k: sp.Symbol) -> _Waves:
    if not expr.has_xfree({k}):
        return {_Wave(): expr}
    if expr == k:
        return {_Wave(power=1): sp.S.One}
    if expr.is_Add:
        return _collected(pair for part in expr.args for pair in _waves(part, k).items())
    if expr.is_Mul:
        return reduce(_product, (_waves(factor, k) for factor in expr.args))
    if isinstance(expr, sp.cos | sp.sin):
        start, slope = _line(expr.args[0], k)
        angle = sp.expand_mul(start + slope * k)
        return _collected([(_Wave(angle=angle, quarters=int(expr.func == sp.sin)), sp.S.One)])
    base, exponent = expr.as_base_exp()
    if not base.has_xfree({k}):
        start, slope = _line(exponent, k)
        return {_Wave(ratio=base**slope): base**start}
    if exponent.is_Integer and 1 < exponent <= _HIGHEST_POWER:
        return reduce(_product, [_waves(base, k)] * int(exponent))
    raise _NoClosedForm


def _line(expr: sp.Expr, k: sp.Symbol) -> list[sp.Expr]:
    if len(line := polynomial(expr, k) or []) != 2 or expr.has(sp.I):
        raise _NoClosedForm
    return line


def _product(left: _Waves, right: _Waves) -> _Waves:
    pairs = []
    for a, c in left.items():
        for b, d in right.items():
            for sign in (1, -1):
                angle, quarters = a.angle + sign * b.angle, a.quarters + sign * b.quarters
                wave = _Wave(a.power + b.power, a.ratio * b.ratio, angle, quarters)
                pairs.append((wave, c * d / 2))
    return _collected(pairs)


def _collected(pairs: Iterable[tuple[_Wave, sp.Expr]]) -> _Waves:
    """Each as a plain cosine or sine, with one choice of its angle's sign."""
    grouped = defaultdict(list)
    for wave, c in pairs:
        sign = -1 if wave.angle.could_extract_minus_sign() else 1
        halves, quarters = divmod(sign * wave.quarters % 4, 2)
        if wave.angle != 0 or not quarters:
            key = wave._replace(angle=sign * wave.angle, quarters=quarters)
            grouped[key].append(-c if halves else c)
    waves = {wave: total for wave, parts in grouped.items() if (total := sp.Add(*parts)) != 0}
    if len(waves) > _MOST_WAVES or any(wave.power > _HIGHEST_POWER for wave in waves):
        raise _NoClosedForm
    return waves


def _step(wave: _Wave, k: sp.Symbol) -> sp.Expr:
    """What its sum divides by, which is zero if `z = ratio exp(i frequency)` is 1."""
    r, half = wave.ratio, sp.sin(wave.angle.diff(k) / 2)
    if half == 0:
        return r - 1
    return 2 * half if r == 1 else (r - 1) ** 2 + 4 * r * half**2


def _zeros(step: sp.Expr) -> frozenset[sp.Expr]:
    if isinstance(step + 1, sp.exp):
        return factors((step + 1).args[0])
    return frozenset([step]) if step.is_Add and step.free_symbols else factors(step)


def _total(wave: _Wave, step: sp.Expr, k: sp.Symbol, n: sp.Expr) -> sp.Expr:
    """By parts: the sum of `f(k) z^k` rises as that of `(-z)^j D^j f(k) z^k / (z - 1)^(j + 1)`."""
    r, frequency = wave.ratio, wave.angle.diff(k)

    def cosine(at: sp.Expr, quarters: int = 0) -> sp.Expr:
        angle = sp.expand_mul(wave.angle.xreplace({k: at}))
        halves, odd = divmod((wave.quarters + quarters) % 4, 2)
        return (-1) ** halves * (sp.sin if odd else sp.cos)(angle)

    def quotient(at: sp.Expr, j: int) -> sp.Expr:
        """The wave's part of `z^(at + j) / (z - 1)^(j + 1)`, times the power of the step."""
        if sp.sin(frequency / 2) == 0:
            return r ** (at + j) * cosine(sp.S.Zero)
        if r == 1:
            return cosine(at + sp.Rational(j - 1, 2), j + 1)
        weights = ((m, sp.binomial(j + 1, m) * (-1) ** (j + 1 - m)) for m in range(j + 2))
        return sp.Add(*(w * r ** (at + j + m) * cosine(at + j - m) for m, w in weights))

    if step == 0:
        return cosine(sp.S.Zero) * _power_sum(wave.power).xreplace({_N: n})
    parts = []
    for j, difference in enumerate(_differences(wave.power)):
        last, first = (difference.xreplace({_N: at}) * quotient(at, j) for at in (n, sp.S.Zero))
        parts.append((-1) ** j * (last - first) / step ** (j + 1))
    return sp.Add(*parts)


@lru_cache
def _power_sum(power: int) -> sp.Expr:
    return sp.factor(sp.bernoulli(power + 1, _N) - sp.bernoulli(power + 1, 0)) / (power + 1)


@lru_cache
def _differences(power: int) -> list[sp.Expr]:
    found = [_N**power]
    for _ in range(power):
        found.append(sp.expand(found[-1].xreplace({_N: _N + 1}) - found[-1]))
    return found
