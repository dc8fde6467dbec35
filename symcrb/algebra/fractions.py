"""Cancel and factor a small formula, in ways that cost it no digits."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, reduce
from operator import add, mul
from typing import Any

import sympy as sp
from sympy.polys.fields import FracField

_MOST_ATOMS, _MOST_TERMS, _HIGHEST_POWER = 12, 200, 12
_MOST_FACTORED = 40  # terms


class _TooLong(Exception):
    """Multiplied out, it would be no formula to read."""


@lru_cache(maxsize=1024)
def factored_forms(expr: sp.Expr) -> tuple[sp.Expr, ...]:
    """It as one fraction, in lowest terms: none, one or two ways, with the shortest first.

    A difference is multiplied out only if no new sum then cancels, as `a**2 - 2*a*b + b**2 + 1`
    would. The other way keeps each difference whole.
    """
    sums = {node for node in arithmetic_parts(expr) if node.is_Add}
    differences = frozenset(s for s in sums if _may_cancel(s) and _is_innermost(s))
    forms = []
    if (whole := _factored(expr, frozenset(), sums)) is not None:
        new = (s for s in arithmetic_parts(whole) if s.is_Add and not {s, -s} & sums)
        forms += [whole] * all(_is_harmless(sp.expand_mul(total)) for total in new)
    if differences and (kept := _factored(expr, differences, sums)) is not None:
        forms.append(kept)
    return tuple(sorted(forms, key=sp.count_ops))


def lowest_terms(expr: sp.Expr) -> sp.Expr | None:
    """One fraction, factored, whether or not it is stable. None if that is too long."""
    return _factored(expr, frozenset(), set())


def is_arithmetic(node: sp.Basic) -> bool:
    is_power = node.is_Pow and node.exp.is_Integer and abs(node.exp) <= _HIGHEST_POWER
    return bool(node.is_Add or node.is_Mul or is_power)


def arithmetic_parts(expr: sp.Expr, whole: frozenset[sp.Expr] = frozenset()) -> Iterator[sp.Expr]:
    """Its sums, products and powers, and what they are made of."""
    yield expr
    if is_arithmetic(expr) and expr not in whole:
        for part in expr.args:
            yield from arithmetic_parts(part, whole)


def _is_innermost(total: sp.Add) -> bool:
    return not any(node.is_Add for term in total.args for node in arithmetic_parts(term))


def _may_cancel(total: sp.Add) -> bool:
    signs = ([t.is_nonnegative for t in total.args], [t.is_nonpositive for t in total.args])
    return not (total.is_number or any(map(all, signs)))


def _is_harmless(total: sp.Add) -> bool:
    """Two terms, or a linear sum, cancel only at a zero that any form of the formula has."""
    if not total.is_Add or len(total.args) == 2 or not _may_cancel(total):
        return True
    is_linear = not any(is_arithmetic(term.as_coeff_Mul()[1]) for term in total.args)
    return is_linear or bool(total.is_integer)


def _factored(expr: sp.Expr, whole: frozenset[sp.Expr], seen: set[sp.Expr]) -> sp.Expr | None:
    leaves = {n for n in arithmetic_parts(expr, whole) if n in whole or not is_arithmetic(n)}
    powers = {leaf: _as_power(leaf, leaves) for leaf in leaves if not leaf.is_Rational}
    atoms = list(sp.ordered({atom for atom, _ in powers.values()}))
    if len(atoms) > _MOST_ATOMS or expr.has(sp.nan, sp.oo, -sp.oo, sp.zoo):
        return None
    field = FracField(sp.symbols(f"g:{len(atoms) + 1}"), sp.ZZ)

    def value(node: sp.Expr) -> Any:
        if node.is_Rational:
            return field(node.p) / node.q
        if node in powers:
            atom, power = powers[node]
            return field.gens[atoms.index(atom)] ** power
        if node.is_Pow:
            base = _checked(value(node.base), abs(int(node.exp)))
            return _checked(base ** int(node.exp))
        join = add if node.is_Add else mul
        return reduce(lambda a, b: _checked(join(a, b)), map(value, node.args))

    try:
        fraction = value(expr)
    except (_TooLong, ZeroDivisionError):
        return None
    if max(len(fraction.numer), len(fraction.denom)) > _MOST_FACTORED:
        return None
    return _Writer([*atoms, sp.S.One], seen).product(fraction.numer, fraction.denom)


def _checked(fraction: Any, power: int = 1) -> Any:
    terms = max(len(fraction.numer), len(fraction.denom))
    if (terms if power == 1 else sp.binomial(terms + power - 1, power)) > _MOST_TERMS:
        raise _TooLong
    return fraction


def _as_power(leaf: sp.Expr, leaves: set[sp.Expr]) -> tuple[sp.Expr, int]:
    """exp(2 z) is exp(z) squared, and v is sqrt(v) squared, if those are there too."""
    base, exponent = leaf.as_base_exp()
    if not base.is_positive or leaf.is_Float:
        return leaf, 1
    exponents = [other.as_base_exp()[1] for other in leaves if other.as_base_exp()[0] == base]
    if base is not sp.E:
        exponents = [-power if power.could_extract_minus_sign() else power for power in exponents]
    ratios = ((power, exponent / power) for power in sp.ordered(exponents))
    fits = [(power, int(k)) for power, k in ratios if k.is_Integer and abs(k) <= _HIGHEST_POWER]
    power, times = max(fits, key=lambda pair: abs(pair[1]), default=(exponent, 1))
    return base**power, times


class _Writer:
    """Polynomials in some atoms, as a book would write them. `seen` are the original's sums."""

    def __init__(self, atoms: list[sp.Expr], seen: set[sp.Expr]) -> None:
        self.atoms, self.seen = atoms, seen

    def product(self, top: Any, bottom: Any, nested: bool = False) -> sp.Expr:
        if not top:
            return sp.S.Zero
        scale, powers = sp.S.One, dict[Any, int]()
        for polynomial, side in ((top, 1), (bottom, -1)):
            content, parts = polynomial.factor_list()
            scale *= sp.Integer(content) ** side
            powers |= {part: side * power for part, power in parts}
        written = Counter[sp.Expr]()  # two atoms, such as a - b and b - a, may be written alike
        for part, power in self._with_squares_joined(powers).items():
            sign = -1 if self._is_backwards(part) else 1
            written[self._sum(sign * part, nested)] += power
            scale *= sign ** abs(power)
        odd = [base for base, power in written.items() if base.is_Add and power % 2]
        loose = [base for base in odd if _may_cancel(base) and base not in self.seen]
        if scale < 0 and loose and not loose[-1].is_integer:
            scale = -scale
            written[-loose[-1]] += written.pop(loose[-1])
        return sp.Mul(scale, *(base**power for base, power in written.items()))

    def _plain(self, polynomial: Any) -> sp.Expr:
        monomials = polynomial.terms()
        return sp.Add(*(int(c) * sp.Mul(*map(sp.Pow, self.atoms, k)) for k, c in monomials))

    def _with_squares_joined(self, powers: dict[Any, int]) -> dict[Any, int]:
        """(n - 1) (n + 1) is n**2 - 1, where that is exact or was there before."""
        sums = [part for part in powers if len(part) == 2]
        for i, a in enumerate(sums):
            for b in sums[:i]:
                if a in powers and powers[a] == powers.get(b) and len(a * b) == 2:
                    both = self._plain(a * b)
                    if both.is_integer or {both, -both} & self.seen:
                        powers[a * b] = powers.pop(a)
                        del powers[b]
        return powers

    def _is_backwards(self, polynomial: Any) -> bool:
        """Books write 1 - p, but n - 1."""
        plain = self._plain(polynomial)
        if not plain.is_Add or plain.is_integer:
            return False
        if plain.is_positive or plain.is_negative:
            return bool(plain.is_negative)
        if (plain in self.seen) != (-plain in self.seen) and plain.as_coeff_Add()[0] != -1:
            return -plain in self.seen
        return bool(plain.as_coeff_Add()[0] < 0)

    def _sum(self, polynomial: Any, nested: bool) -> sp.Expr:
        """Multiplied out, or gathered by the powers of one atom if that is shorter."""
        forms = [self._plain(polynomial)]
        for atom, gen in zip(self.atoms, polynomial.ring.gens, strict=True):
            if len(polynomial) > 2 and not nested and (degree := polynomial.degree(gen)) > 0:
                parts = (polynomial.coeff_wrt(gen, k) for k in range(degree + 1))
                gathered = (self.product(part, polynomial.ring.one, True) for part in parts)
                forms.append(sp.Add(*(part * atom**k for k, part in enumerate(gathered))))
        return min(forms, key=sp.count_ops)
