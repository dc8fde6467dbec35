"""Where a formula divides by zero, and its limit there."""

from collections.abc import Collection, Iterator
from functools import cache, lru_cache, partial
from typing import Any

import sympy as sp
from sympy.core.function import PoleError

from symcrb.algebra.probe import same
from symcrb.deadline import TimeLimit, kept

# Substitutions to make in turn. A value may hold the symbols that come later, or stay free.
Pinned = tuple[tuple[sp.Symbol, sp.Expr], ...]
_LARGEST_FACTORED = 60


def nodes(expr: Any, closed: Any = ()) -> Iterator[Any]:
    """Each distinct part once, in a repeatable order. Those of a `closed` type are not entered."""
    seen, stack = set(), list(expr) if isinstance(expr, sp.MatrixBase) else [expr]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            stack.extend(() if isinstance(node, closed) else node.args)
            yield node


def divisors(expr: sp.Basic, variables: Collection[sp.Symbol] = ()) -> set[sp.Expr]:
    """What it, or its derivative, divides by: those that may be zero, and hold no variable."""
    found: set[sp.Expr] = set()
    bound = set(variables)
    for node in nodes(expr):
        if isinstance(node, sp.sinc):
            found |= factors(node.args[0])
        elif node.is_Pow and not (node.exp.is_positive and node.exp.is_number):
            found |= set() if node.exp.has_xfree(bound) else factors(node.base)
    return {divisor for divisor in found if not divisor.has_xfree(bound)}


@lru_cache(maxsize=4096)
def factors(product: sp.Expr) -> frozenset[sp.Expr]:
    """The factors that could make it zero."""
    if product.is_Mul:
        return frozenset().union(*map(factors, product.args))
    if product.is_Pow and product.exp.is_number:
        return factors(product.base) if product.exp.is_positive else frozenset()
    if isinstance(product, sp.Abs):
        return factors(product.args[0])
    if isinstance(product, sp.exp) or not product.free_symbols or product.is_zero is False:
        return frozenset()
    if product.is_Add:
        small = len(product.free_symbols) <= 4 and sp.count_ops(product) <= _LARGEST_FACTORED
        split = (sp.factor if small and not product.has(sp.Float) else sp.factor_terms)(product)
        if not (product := split.as_coeff_Mul()[1]).is_Add:
            return factors(product)
    return frozenset({-product if product.could_extract_minus_sign() else product})


def pinned_to(expr: Any, pinned: Pinned) -> Any:
    """With the values put in. A 0/0 gives way to its limit, or stays NaN if it has none."""
    if not pinned:
        return expr
    if isinstance(expr, sp.MatrixBase):
        return expr.applyfunc(lambda entry: pinned_to(entry, pinned))

    @cache
    def visit(node: Any) -> Any:
        if not node.has_xfree({symbol for symbol, _ in pinned}):
            return node
        if node.is_Atom:
            return put(node, pinned)
        if node.is_Add and node.has(sp.Float) and node.free_symbols <= dict(pinned).keys():
            # It may cancel to nothing, and floats would leave noise there to be divided by.
            floats = (number for number in node.atoms(sp.Float) if 1e-300 < abs(number) < 1e300)
            if exact := {number: sp.Rational(str(number)) for number in floats}:
                return visit(node.xreplace(exact))
        args = list(map(visit, node.args))
        if node.is_Add and (lost := [a for a, b in zip(node.args, args, strict=True) if _lost(b)]):
            return sp.Add(*(arg for arg in args if not _lost(arg)), _limit(sp.Add(*lost), pinned))
        if not isinstance(node, sp.Expr) or node.is_Matrix:
            return node if node.is_Relational and any(map(_lost, args)) else node.func(*args)
        if isinstance(node, sp.Piecewise):
            return node.func(*args)
        value = sp.nan if any(map(_lost, args)) else node.func(*args)
        return _limit(node, pinned) if _lost(value) else value

    return visit(expr)


def described(pinned: Pinned) -> str:
    return ", ".join(f"{symbol} = {value}" for symbol, value in pinned)


def _lost(value: sp.Basic) -> bool:
    return isinstance(value, sp.Expr) and (value is sp.nan or value.has(sp.zoo, sp.AccumBounds))


@partial(kept, size=1024)
def _limit(expr: sp.Expr, pinned: Pinned) -> sp.Expr:
    """It must be finite, and the same from both sides and in either order of the symbols."""

    def approached(order: Pinned, side: int) -> sp.Expr:
        value, step = expr.replace(sp.sinc, lambda z: sp.sin(z) / z), sp.Dummy(positive=True)
        for symbol, target in order:
            if target.is_finite and not _lost(plain := value.xreplace({symbol: target})):
                value = plain
                continue
            inward = 1 if symbol.is_nonnegative else -1 if symbol.is_nonpositive else side
            near = sp.sign(target) / step if target.is_infinite else target + inward * step
            value = sp.limit(value.xreplace({symbol: near}), step, 0)
        return value

    def agreed() -> sp.Expr:
        numbers = all(target.is_number for _, target in pinned)
        orders = {pinned, pinned[::-1]} if numbers else {pinned}
        first, *others = (approached(order, side) for order in orders for side in (1, -1))
        found = not first.has(sp.oo, -sp.oo, sp.nan, sp.Limit) and not _lost(first)
        return first if found and all(same(first, other) for other in others) else sp.nan

    if not expr.is_Add and put(expr, pinned) is sp.zoo:  # a plain pole
        return sp.nan
    try:
        found = TimeLimit.LIMIT.attempt(agreed)
    except (NotImplementedError, PoleError, TypeError, ValueError):
        return sp.nan
    return sp.nan if found is None else found


def put(expr: sp.Expr, pinned: Pinned) -> sp.Expr:
    for symbol, value in pinned:
        expr = expr.xreplace({symbol: value})
    return expr
