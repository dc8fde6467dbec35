"""Integrals that are gamma or beta functions, or their derivatives.

The variable is changed to y, on (0, inf) or (0, 1), and the integrand is multiplied out. Each term
is then `y**(s - 1) log(y)**j` times a kernel whose Mellin transform is known.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import sympy as sp

from symcrb.algebra.admissible import Admissible
from symcrb.algebra.logs import exp_of, log_of
from symcrb.algebra.probe import vanishes
from symcrb.algebra.singular import nodes
from symcrb.algebra.terms import depends, linear_roots, polynomial, terms, tidy
from symcrb.special import GammaWindow, explicit

_Y, _BINOMIAL = sp.Dummy("y", positive=True), sp.Dummy("b", positive=True)  # b = 1 + c y**m
_LOG_Y, _LOG_BINOMIAL, _S, _Q = (sp.Dummy(name, real=True) for name in ("l", "k", "s", "q"))
_DIVISOR = sp.Dummy("d", positive=True)  # any other sum that the integrand divides by
_PARTS = _Y, _BINOMIAL, _LOG_Y, _LOG_BINOMIAL, _DIVISOR
_INCOMPLETE = sp.lowergamma | sp.uppergamma
_KNOWN = sp.exp | sp.log | sp.Abs | GammaWindow | _INCOMPLETE
_MOST_TERMS, _LONGEST_SERIES = 200, 6


class Leftover(sp.Expr):
    """`Leftover(term, binomial, 1 / end)`: the integral of a term that has no closed form.

    It may cancel against the same term of another integral, as a mean and a variance do.
    """

    is_commutative = True


class _NotOfThisKind(Exception):
    """The integrand is no sum of known kernels."""


def closed_integral(integral: sp.Integral, admissible: Admissible) -> sp.Expr | None:
    """Its value, perhaps with `Leftover` terms. Every term is shown to converge."""
    (x, lo, hi), *others = integral.limits
    calls = [n for n in nodes(integral.function) if n.is_Function and depends(n, x)]
    if others or integral.function.has(sp.Integral, sp.Sum, sp.Float):
        return None
    if hi - lo == 2 * sp.pi:
        return _around_circle(integral.function, x)
    if all(isinstance(call, _KNOWN) for call in calls):
        for integrand, end in _standardised(explicit(integral.function), x, lo, hi):
            with suppress(_NotOfThisKind):
                return _Transform(end, admissible).of(integrand)
    return None


def _standardised(f: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> Iterator[tuple]:
    """Integrands in y, each with its upper end."""

    def at(place: sp.Expr) -> sp.Expr:
        return f.xreplace({x: place})

    if not (lo.is_infinite or hi.is_infinite):
        if (hi - lo).is_positive:
            yield (hi - lo) * at(lo + (hi - lo) * _Y), sp.S.One
    elif not (lo.is_infinite and hi.is_infinite):
        yield at(hi - _Y if lo.is_infinite else lo + _Y), sp.oo
    else:
        for power in sp.ordered(f.atoms(sp.exp)):
            line = polynomial(power.exp, x)
            if line and len(line) == 2 and line[1].is_zero is False:
                yield at((sp.log(_Y) - line[0]) / line[1]) / abs(line[1]) / _Y, sp.oo
                return
        for centre in dict.fromkeys([*linear_roots(sp.ordered(f.atoms(sp.Add)), x), 0]):
            yield at(tidy(sp.S(centre)) + _Y) + at(tidy(sp.S(centre)) - _Y), sp.oo


class _Transform:
    def __init__(self, end: sp.Expr, admissible: Admissible) -> None:
        self.end, self.admissible = end, admissible
        self.binomial: tuple[sp.Expr, sp.Expr] | None = None  # its c and m
        self.divisor = sp.S.One

    def of(self, integrand: sp.Expr) -> sp.Expr:
        divisors = {n.base for n in nodes(integrand) if n.is_Pow and n.exp.is_negative}
        other = [d for d in divisors if d.is_Add and _holds_exponential(self._in_logs(d))]
        if len(other) > 1:
            raise _NotOfThisKind
        self.divisor = other[0] if other else self.divisor
        hidden = self._in_parts(integrand.xreplace(dict.fromkeys(other, _DIVISOR)))
        total = []
        for atom, scale in _multiplied_out(hidden).items():
            if atom.as_powers_dict()[_DIVISOR] > 0:
                atom = atom.xreplace({_DIVISOR: self._in_parts(self.divisor)})
            total += [_joined(scale * c * self._term(a)) for a, c in _multiplied_out(atom).items()]
        return sp.Add(*total)

    def _in_logs(self, expr: sp.Expr) -> sp.Expr:
        """With exp(log(y) + c) as a power of y."""
        return expr.replace(sp.exp, lambda power: exp_of(sp.expand_mul(power)))

    def _in_parts(self, node: sp.Expr) -> sp.Expr:
        if not node.has_xfree({_Y, _DIVISOR}) or node.is_Atom:
            return node
        if node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp > 0):
            return node.func(*map(self._in_parts, node.args))
        if isinstance(node, sp.exp):
            parts = terms(self._in_parts(node.exp), *_PARTS)
            powers = _Y ** tidy(parts.pop(_LOG_Y, sp.S.Zero))
            powers *= _BINOMIAL ** tidy(parts.pop(_LOG_BINOMIAL, sp.S.Zero))
            return sp.Mul(powers, *(sp.exp(tidy(c) * atom) for atom, c in parts.items()))
        if isinstance(node, _INCOMPLETE) and not depends(node.args[0], _Y):
            return node.func(node.args[0], self._monomial(node.args[1]))
        if node.is_Pow and not depends(node.exp, _Y):
            base = self._monomial(node.base)
            if node.exp.is_integer or base.is_positive:
                return sp.Mul(*(sp.powdenest(f**node.exp) for f in sp.Mul.make_args(base)))
        elif isinstance(node, sp.Abs):
            return abs(self._monomial(node.args[0]))
        elif isinstance(node, sp.log) and (inner := self._monomial(node.args[0])).is_positive:
            return log_of(inner).xreplace({sp.log(_Y): _LOG_Y, sp.log(_BINOMIAL): _LOG_BINOMIAL})
        raise _NotOfThisKind

    def _monomial(self, expr: sp.Expr) -> sp.Expr:
        """As one product, in which a sum of two powers of y is the binomial."""
        parts = {a: tidy(c) for a, c in _multiplied_out(self._in_parts(expr)).items()}
        if len(parts) == 1:
            return sp.Mul(*parts.popitem())
        if len(parts) != 2:
            raise _NotOfThisKind
        first, second = sp.ordered(parts)
        if (m := _degree(second / first)).is_negative:
            first, second, m = second, first, -m
        c = _joined(tidy(parts[second] / parts[first]))
        is_positive = c.is_positive if self.end is sp.oo else c == -1
        if not (is_positive and m.is_positive) or self.binomial not in (None, (c, m)):
            raise _NotOfThisKind
        self.binomial = c, m
        return parts[first] * first * _BINOMIAL

    def _term(self, atom: sp.Expr) -> sp.Expr:
        powers = dict.fromkeys(_PARTS, sp.S.Zero)
        exponent, incomplete = sp.S.Zero, []
        for factor in sp.Mul.make_args(atom) if atom != 1 else ():
            base, power = factor.as_base_exp()
            if base in powers:
                powers[base] += power
            elif base is sp.E:
                exponent += power
            elif isinstance(factor, _INCOMPLETE):
                incomplete.append(factor)
            else:
                raise _NotOfThisKind
        s, q, j, k, divided = (sp.expand(power) for power in powers.values())
        if divided or not (j.is_Integer and k.is_Integer and min(j, k) >= 0):
            rest = sp.Mul(_Y**s, _BINOMIAL**q, _LOG_Y**j, _LOG_BINOMIAL**k, *incomplete)
            term = rest * sp.exp(sp.expand(exponent)) * self.divisor**divided
            return Leftover(term, sp.Tuple(*self.binomial or ()), 1 / self.end)
        rates = {_degree(a): -c for a, c in terms(exponent, _Y).items() if c != 0}
        if (rates and (q or k or self.end == 1)) or (incomplete and (j or len(rates) != 1)):
            raise _NotOfThisKind
        value, positive = self._gamma(rates, incomplete, s + 1) if rates else self._beta()
        at = {_S: s + 1, _Q: q}
        if not all(self.admissible.is_positive(sp.expand(p.xreplace(at))) for p in positive):
            raise _NotOfThisKind
        if j and not value.has(_S):
            raise _NotOfThisKind
        value = value.diff(_S, j).diff(_Q, k).xreplace(at)
        return value.replace(sp.gamma, lambda z: sp.gamma(sp.expand(z))).replace(
            sp.polygamma, lambda order, z: sp.polygamma(order, sp.expand(z))
        )

    def _beta(self) -> tuple[sp.Expr, list[sp.Expr]]:
        """The transform, and what must be positive."""
        c, m = self.binomial or (sp.S.NegativeOne, sp.S.One)
        a, b = _S / m, (_Q + 1 if self.end == 1 else -_Q - _S / m)
        return abs(c) ** -a * sp.gamma(a) * sp.gamma(b) / sp.gamma(a + b) / m, [a, b]

    def _gamma(
        self, rates: dict[sp.Expr, sp.Expr], incomplete: list[sp.Expr], s: sp.Expr
    ) -> tuple[sp.Expr, list[sp.Expr]]:
        if rates.keys() == {1, -1} and (2 * s).is_odd and s.is_Number:
            return _half_bessel(s, rates[1], rates[-1]), list(rates.values())
        if len(rates) > 1 or len(incomplete) > 1:
            raise _NotOfThisKind
        ((m, rate),) = rates.items()
        value = sp.gamma(_S / m) * rate ** (-_S / m) / abs(m)
        for part in incomplete:  # the chance that one gamma variable exceeds another
            shape, other = part.args[0], part.args[1] / _Y**m
            if depends(other, _Y) or not (other.is_positive and shape.is_positive):
                raise _NotOfThisKind
            pairs = [(shape, other), (sp.expand(s / m), rate)]
            value *= sp.gamma(shape) * _race(
                *pairs[:: 1 if isinstance(part, sp.lowergamma) else -1]
            )
        return value, [_S / m, rate]


def _race(first: tuple[sp.Expr, sp.Expr], second: tuple[sp.Expr, sp.Expr]) -> sp.Expr:
    """The chance that the first of two gamma variables, each a shape and a rate, is the less."""
    (a, mine), (b, theirs) = first, second
    z, rest = (sp.factor(rate / (mine + theirs)) for rate in (mine, theirs))
    if b.is_Integer and b <= _LONGEST_SERIES:
        return z**a * sp.Add(*(sp.rf(a, j) / sp.factorial(j) * rest**j for j in range(b)))
    return sp.betainc_regularized(a, b, 0, z)


def _half_bessel(s: sp.Expr, rate: sp.Expr, inverse: sp.Expr) -> sp.Expr:
    """The transform of exp(-rate y - inverse / y), at half an odd number."""
    n, z = int(abs(s)), 2 * sp.sqrt(rate * inverse)
    series = (sp.rf(n - k + 1, 2 * k) / sp.factorial(k) / (2 * z) ** k for k in range(n + 1))
    return (inverse / rate) ** (s / 2) * sp.sqrt(2 * sp.pi / z) * sp.exp(-z) * sp.Add(*series)


def _around_circle(f: sp.Expr, x: sp.Symbol) -> sp.Expr | None:
    """A polynomial in cos(z) and sin(z) times exp(kappa cos(z)), over a turn of z."""
    angles = {wave.args[0] for wave in f.atoms(sp.sin, sp.cos) if depends(wave, x)}
    if len(angles) != 1 or abs((z := angles.pop()).diff(x)) != 1:
        return None
    cosine = sp.Dummy(real=True)
    halves = ({sp.cos(z): cosine, sp.sin(z): sign * sp.sqrt(1 - cosine**2)} for sign in (1, -1))
    total, even = sp.S.Zero, sp.expand(sum(map(f.xreplace, halves)))
    for atom, scale in terms(even, cosine, x).items() if even != 0 else ():
        powers = atom.as_powers_dict()
        kappa, j = sp.S(powers[sp.E]) / cosine, sp.S(powers[cosine])
        is_plain = atom == cosine**j * sp.exp(kappa * cosine) and not kappa.has(x, cosine)
        if not (is_plain and kappa.is_positive and j.is_Integer and j >= 0):
            return None
        total += sp.pi * scale * _bessel_slope(int(j)).xreplace({_S: kappa})
    return total


@lru_cache(maxsize=16)
def _bessel_slope(order: int) -> sp.Expr:
    """That derivative of I_0, in I_0 and I_1."""
    first, second = sp.besseli(0, _S), sp.besseli(1, _S)
    if order == 0:
        return first
    return _bessel_slope(order - 1).diff(_S).xreplace({sp.besseli(2, _S): first - 2 * second / _S})


def _holds_exponential(expr: sp.Expr) -> bool:
    return any(depends(call, _Y) for call in expr.atoms(sp.exp, sp.lowergamma, sp.uppergamma))


def _multiplied_out(expr: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    if len(parts := terms(expr, *_PARTS)) > _MOST_TERMS:
        raise _NotOfThisKind
    return {atom: scale for atom, scale in parts.items() if not vanishes(scale)}


def _degree(atom: sp.Expr) -> sp.Expr:
    base, power = sp.powsimp(atom).as_base_exp()
    if base != _Y:
        raise _NotOfThisKind
    return power


def _joined(product: sp.Expr) -> sp.Expr:
    """With one power of each base."""
    factors = sp.Mul.make_args(sp.expand_power_base(product, deep=False))
    powers: dict[sp.Expr, sp.Expr] = {}
    for factor in factors:
        base, power = factor.as_base_exp()
        for part in sp.Mul.make_args(base) if not power.is_integer else [base]:
            inner, times = part.as_base_exp() if part.is_positive else (part, 1)
            inner, times = (
                (sp.Integer(inner.q), -times) if _is_reciprocal(inner) else (inner, times)
            )
            powers[inner] = powers.get(inner, 0) + times * power
    # Bases that share an exponent go under it together, so that neither overflows.
    shared: dict[sp.Expr, sp.Expr] = {}
    whole = []
    for base, power in powers.items():
        number, rest = sp.expand(power).as_coeff_Add()
        sign = -1 if rest.could_extract_minus_sign() else 1
        if base is sp.E or not base.is_positive:
            whole.append(base ** (number + rest))
        else:
            whole.append(base**number)
            shared[sign * rest] = shared.get(sign * rest, 1) * base**sign
    return sp.Mul(*whole, *(base**power for power, base in shared.items()))


def _is_reciprocal(number: sp.Expr) -> bool:
    return bool(number.is_Rational and number.p == 1)


def with_gammas_aligned(expr: sp.Expr) -> sp.Expr:
    """gamma(a + 2) as a (a + 1) gamma(a), if that is there too; and so for their derivatives."""
    expr = expr.replace(sp.beta, lambda a, b: sp.gamma(a) * sp.gamma(b) / sp.gamma(a + b))
    calls, rule = expr.atoms(sp.gamma, sp.polygamma), {}
    for call in calls:
        *order, z = call.args
        gaps = (z - other.args[-1] for other in calls if other.args[:-1] == tuple(order))
        gap = max(gap for gap in map(sp.expand, gaps) if gap.is_Integer and gap <= 12)
        steps, lowest = [z - gap + k for k in range(gap)], call.func(*order, sp.expand(z - gap))
        if order:
            n = order[0]
            rule[call] = lowest + (-1) ** n * sp.factorial(n) * sum(x ** (-n - 1) for x in steps)
        else:
            rule[call] = lowest * sp.Mul(*steps)
    return expr.xreplace(rule)
