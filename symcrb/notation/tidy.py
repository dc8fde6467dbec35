"""Small simplifications, each kept only if it shortens the formula."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import combinations

import sympy as sp

from symcrb.deadline import TimeLimit
from symcrb.notation.nodes import is_calculation
from symcrb.special import phi

_MOST_TO_FACTOR = 40  # operations; factoring multiplies out first
_MOST_TO_GATHER = 400


@lru_cache(maxsize=4096)
def tidy(expr: sp.Basic) -> sp.Basic:
    if expr.is_Piecewise:
        return sp.Piecewise(*((tidy(value), where) for value, where in expr.args))
    if not is_calculation(expr):
        return expr
    if (args := tuple(map(tidy, expr.args))) != expr.args:
        expr = expr.func(*args)
    if isinstance(expr, sp.beta | sp.betainc_regularized) and 1 in expr.args[:2]:
        return _elementary_beta(*expr.args)
    if not (expr.is_Add or expr.is_Mul) or expr.has(sp.oo, -sp.oo, sp.nan):
        return expr
    expr = _with_one_exponential(expr)
    if expr.is_Mul and 1 / sp.sqrt(sp.pi) in expr.args:
        expr = _with_normal_density(expr)
    if expr.is_Add and expr.has(sp.sin) and expr.has(sp.cos):
        expr = _shortest(expr, [_without_sine_squares])
    stand_ins: dict[sp.Expr, sp.Dummy] = {}
    plain = _arithmetic(expr, stand_ins)
    size = sp.count_ops(plain)
    if size > _MOST_TO_GATHER or not plain.has(sp.Add):
        return expr
    costly = [_factored, sp.expand_mul] if size <= _MOST_TO_FACTOR else []
    best = _shortest(plain, [sp.factor_terms, *costly])
    if best == plain:
        return expr
    best = _with_signs_of(plain, best).xreplace({d: part for part, d in stand_ins.items()})
    return sp.Add(*map(_with_one_exponential, sp.Add.make_args(best)))


def cancelled(quotient: sp.Expr) -> sp.Expr:
    """Without the factors that its two halves share, even if it is too long for `tidy` to try."""
    stand_ins: dict[sp.Expr, sp.Dummy] = {}
    best = _shortest(_arithmetic(quotient, stand_ins), [_factored])
    return best.xreplace({dummy: part for part, dummy in stand_ins.items()})


def merge_complements(expr: sp.Expr, complements: Mapping[sp.Expr, sp.Expr]) -> sp.Expr:
    """Where p + q = 1, `p a + q a` is `a`."""
    terms = set(sp.Add.make_args(expr))
    for p, q in complements.items():
        for term in sorted((t for t in terms if p in sp.Mul.make_args(t)), key=str):
            if (twin := term / p * q) in terms and term in terms:
                rest = sp.Add(*(terms - {term, twin}), term / p)
                return merge_complements(rest, complements)
    return expr


def without_minus(expr: sp.Basic) -> sp.Basic:
    """For a product: `-(theta - x)/s` is `(x - theta)/s`, and `(-a - b)*s` is `-(a + b)*s`."""
    for factor in (arg for arg in expr.args if arg.is_Add):
        negative = [term.could_extract_minus_sign() for term in factor.args]
        if all(negative) or (any(negative) and expr.could_extract_minus_sign()):
            return sp.Mul(-1, -factor, *(other for other in expr.args if other is not factor))
    return expr


def _with_one_exponential(expr: sp.Expr) -> sp.Expr:
    powers, rest = sp.sift(sp.Mul.make_args(expr), lambda f: isinstance(f, sp.exp), binary=True)
    if len(powers) < 2:
        return expr
    return sp.Mul(*rest, sp.exp(tidy(sp.Add(*(power.exp for power in powers)))))


def _with_normal_density(product: sp.Mul) -> sp.Expr:
    """With `exp(-z**2/2)` as `sqrt(2*pi)*phi(z)`."""
    for factor in product.args:
        if isinstance(factor, sp.exp):
            number, squares = (-2 * factor.exp).as_coeff_mul()
            powers = [square.as_base_exp() for square in squares]
            if number.is_positive and powers and all(power.is_even for _, power in powers):
                z = sp.sqrt(number) * sp.Mul(*(base ** (power / 2) for base, power in powers))
                return product / factor * sp.sqrt(2 * sp.pi) * phi(z, evaluate=False)
    return product


def _factored(expr: sp.Expr) -> sp.Expr:
    """A difference of squares stays whole."""
    powers = dict(factor.as_base_exp() for factor in sp.Mul.make_args(sp.factor(expr)))
    for a, b in combinations([base for base in powers if base.is_Add], 2):
        if powers[a] == powers[b] != 0 and len((whole := sp.expand_mul(a * b)).args) == 2:
            powers |= {whole: powers.get(whole, 0) + powers[a], a: 0, b: 0}
    return sp.Mul(*(base**power for base, power in powers.items()))


def _shortest(expr: sp.Expr, steps: list[Callable[[sp.Expr], sp.Expr]]) -> sp.Expr:
    forms = TimeLimit.SIMPLIFYING.attempt(lambda: [step(expr) for step in steps]) or []
    return min([expr, *forms], key=_cost)


def _cost(expr: sp.Expr) -> int:
    """Operations. A fraction inside a fraction counts for more, as it is hard to read."""
    tops = (sp.fraction(term)[0] for term in sp.Add.make_args(expr) if _divides(term))
    inner = sum(_divides(part) for top in tops for sum_ in top.atoms(sp.Add) for part in sum_.args)
    return sp.count_ops(expr) + 3 * inner


def _divides(term: sp.Expr) -> bool:
    return any(f.is_Pow and f.exp.is_negative for f in sp.Mul.make_args(term))


def _with_signs_of(original: sp.Expr, factored: sp.Expr) -> sp.Expr:
    """Factoring turns 1 - p into -(p - 1): turn it back, and take a leading minus inside."""
    sums = original.atoms(sp.Add)
    sign, factors = 1, []
    for factor in sp.Mul.make_args(factored):
        base, power = factor.as_base_exp()
        if factored.is_Mul and base.is_Add and -base in sums and base not in sums:
            sign, factor = sign * (-1) ** abs(power), (-base) ** power
        factors.append(factor)
    loose = next((f for f in factors if f.is_Add and f not in sums), None)
    if loose is not None and (sign * factored.as_coeff_Mul()[0]).is_negative:
        sign, factors = -sign, [-f if f is loose else f for f in factors]
    return sp.Mul(sign, *factors)


def _elementary_beta(a: sp.Expr, b: sp.Expr, *ends: sp.Expr) -> sp.Expr:
    """The beta function, or its regularised part between two ends, where a or b is 1."""
    if not ends:
        return 1 / (a * b)
    lo, hi = ends
    return hi**a - lo**a if b == 1 else (1 - lo) ** b - (1 - hi) ** b


def _without_sine_squares(expr: sp.Expr) -> sp.Expr:
    squares = {sine**2: 1 - sp.cos(*sine.args) ** 2 for sine in expr.atoms(sp.sin)}
    terms = sp.Add.make_args(expr.xreplace(squares))
    return sp.Add(*(sp.expand_mul(term, deep=False) for term in terms))


def _arithmetic(expr: sp.Expr, stand_ins: dict[sp.Expr, sp.Dummy]) -> sp.Expr:
    """A rational function, so that factoring can neither round a Float nor split a root."""
    if expr.is_Rational:
        return expr
    if expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer and abs(expr.exp) < 9):
        return expr.func(*(_arithmetic(arg, stand_ins) for arg in expr.args))
    return stand_ins.setdefault(expr, sp.Dummy(f"d{len(stand_ins):04}"))
