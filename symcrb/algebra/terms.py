"""Write an expression as constants times functions of one variable."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

import sympy as sp

from symcrb.algebra.logs import expand_logs
from symcrb.algebra.probe import vanishes

Terms = dict[sp.Expr, sp.Expr]

_HIGHEST_EXPANDED = 16
_LARGEST_TIDIED = 150


def depends(expr: sp.Basic, x: sp.Basic) -> bool:
    return bool(expr.has_xfree({x}))


def terms(expr: sp.Expr, *variables: sp.Expr) -> Terms:
    """`{function of the variables: coefficient}`. Unlike `expand`, it leaves coefficients alone."""
    return _terms(expr, set(variables))


def _terms(expr: sp.Expr, x: set[sp.Expr]) -> Terms:
    if not expr.has_xfree(x):
        return {sp.S.One: expr}
    if expr.is_Add:
        return _collected([pair for part in expr.args for pair in _terms(part, x).items()])
    if expr.is_Mul:
        return _product([_terms(factor, x) for factor in expr.args])
    if expr.is_Pow and not expr.exp.has_xfree(x):
        base = _terms(expr.base, x)
        if len(base) == 1:
            ((atom, scale),) = base.items()
            if expr.exp.is_integer or (atom.is_positive and scale.is_positive):
                return {sp.powdenest(atom**expr.exp): scale**expr.exp}
        elif expr.exp.is_Integer and 0 < expr.exp <= _HIGHEST_EXPANDED:
            return _product([base] * int(expr.exp))
    return {expr: sp.S.One}


def _product(factors: Sequence[Terms]) -> Terms:
    total = factors[0]
    for factor in factors[1:]:
        total = _collected(
            [(times(a, b), c * d) for a, c in total.items() for b, d in factor.items()]
        )
    return total


def times(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    """A product in which powers of one base are joined."""
    product = a * b
    bases = [factor.as_base_exp()[0] for factor in sp.Mul.make_args(product)]
    return sp.powsimp(product, combine="exp") if len(set(bases)) < len(bases) else product


def _collected(pairs: Sequence[tuple[sp.Expr, sp.Expr]]) -> Terms:
    grouped = defaultdict(list)
    for atom, coefficient in pairs:
        grouped[atom].append(coefficient)
    return {atom: total for atom, parts in grouped.items() if (total := sp.Add(*parts)) != 0}


def polynomial(expr: sp.Expr, x: sp.Expr) -> list[sp.Expr] | None:
    """Coefficients from the constant up, or None if it is no polynomial in x."""
    by_degree = {}
    for atom, coefficient in terms(expr, x).items():
        base, degree = (x, sp.S.Zero) if atom == 1 else atom.as_base_exp()
        if base != x or not degree.is_Integer or not 0 <= degree <= 200:
            return None
        by_degree[int(degree)] = coefficient
    return [by_degree.get(k, sp.S.Zero) for k in range(max(by_degree, default=0) + 1)]


def linear_roots(exprs: Iterable[sp.Expr], x: sp.Expr) -> list[sp.Expr]:
    """The roots in x of those expressions that are linear in it."""
    lines = (polynomial(expr, x) for expr in exprs)
    return [-line[0] / line[1] for line in lines if line and len(line) == 2]


def fit(expr: sp.Expr, basis: Sequence[sp.Expr], x: sp.Expr) -> list[sp.Expr] | None:
    """The coefficients of `expr` on `basis`, then its constant; None if it is no such sum."""
    rest, spans, found = terms(expr, x), [terms(member, x) for member in basis], []
    for index, span in enumerate(spans):
        later = {sp.S.One}.union(*spans[index + 1 :])
        own = next((atom for atom in span if atom not in later), None)
        if own is None:
            return None
        found.append(tidy(rest.get(own, 0) / span[own]))
        rest = _collected([*rest.items(), *((a, -found[-1] * c) for a, c in span.items())])
        rest.pop(own, None)
    constant = rest.pop(sp.S.One, sp.S.Zero)
    return [*found, constant] if all(map(vanishes, rest.values())) else None


def spanned(exprs: Sequence[sp.Expr], x: set[sp.Symbol]) -> tuple[sp.Matrix, list[sp.Expr]]:
    """Weights and a basis among the expressions, whose product is all of them up to constants."""
    found = [_terms(expand_logs(expr), x) for expr in exprs]
    atoms = list(sp.ordered(set().union(*found) - {sp.S.One}))
    table = sp.Matrix(len(atoms), len(exprs), lambda a, k: found[k].get(atoms[a], 0))
    rows, pivots = table.rref(iszerofunc=vanishes)
    return rows[: len(pivots), :].T.applyfunc(cleaned), [exprs[k] for k in pivots]


@lru_cache(maxsize=2**14)
def tidy(expr: sp.Expr) -> sp.Expr:
    """The shortest of a few cheap rewritings."""
    expr = _by_pythagoras(expr)
    # Functions stand aside, so that their arguments stay as they were derived.
    opaque = {node: _stand_in(i) for i, node in enumerate(dict.fromkeys(_functions_in(expr)))}
    plain = expr.xreplace(opaque)
    if not plain.has(sp.Add) or _size(plain) > _LARGEST_TIDIED:
        return expr
    expanded = sp.expand_mul(plain)
    forms = [plain, expanded]
    if expanded.has(sp.Add) and _size(expanded) <= 2 * _LARGEST_TIDIED:
        forms += [sp.factor_terms(plain), sp.factor_terms(sp.together(expanded))]
    return min(forms, key=_size).xreplace({d: node for node, d in opaque.items()})


def cleaned(expr: sp.Expr) -> sp.Expr:
    """Tidied, or zero if its terms cancel in a way that sympy does not see."""
    return sp.S.Zero if vanishes(expr) else tidy(expr)


@cache
def _stand_in(index: int) -> sp.Dummy:
    return sp.Dummy()


def _size(expr: sp.Expr) -> int:
    """The number of leaves, with a sign for free."""
    return sum(map(_size, expr.args)) if expr.args else int(expr != -1)


def _by_pythagoras(expr: sp.Expr) -> sp.Expr:
    """Join `c sin(a)**2 + c cos(a)**2`, as the parts of a complex exponential leave them."""
    if expr.is_Mul:
        return sp.Mul(*map(_by_pythagoras, expr.args)) if expr.has(sp.sin) else expr
    if not expr.is_Add:
        return expr
    rest, joined = set(expr.args), []
    for term in expr.args:
        for factor in sp.Mul.make_args(term):
            if factor.is_Pow and factor.exp == 2 and isinstance(factor.base, sp.sin):
                partner = term / factor * sp.cos(*factor.base.args) ** 2
                if {term, partner} <= rest:
                    rest -= {term, partner}
                    joined.append(term / factor)
    return sp.Add(*rest, *joined) if joined else expr


def _functions_in(expr: sp.Expr) -> list[sp.Expr]:
    if expr.is_Add or expr.is_Mul:
        return [node for part in expr.args for node in _functions_in(part)]
    if expr.is_Pow and expr.exp.is_Integer:
        return _functions_in(expr.base)
    return [] if expr.is_Atom else [expr]
