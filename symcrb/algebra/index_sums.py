"""Sums of a known term over the members of a sample, k = 0..n-1."""

from collections.abc import Collection

import sympy as sp

from symcrb.algebra.singular import nodes


def constant_factor(term: sp.Expr, variables: Collection[sp.Symbol]) -> tuple[sp.Expr, sp.Expr]:
    """The factor that is free of the variables, and the rest. A sum binds its own index."""
    factors = sp.Mul.make_args(term)
    inside = [factor for factor in factors if factor.free_symbols.intersection(variables)]
    return sp.Mul(*(factor for factor in factors if factor not in inside)), sp.Mul(*inside)


def index_sum(term: sp.Expr, index: sp.Symbol | None, size: sp.Expr) -> sp.Expr:
    if index not in term.free_symbols:
        return size * term
    scale, term = constant_factor(term, [index])
    return scale * sp.Sum(_unshadowed(term, index), (index, 0, size - 1))


def _unshadowed(term: sp.Expr, index: sp.Symbol) -> sp.Expr:
    """With another name for the index of any sum inside it."""
    inner = [n for n in nodes(term, sp.Sum) if isinstance(n, sp.Sum) and index in n.variables]
    other = {index: sp.Symbol(f"{index}'", integer=True)}
    return term.xreplace({node: _unshadowed(node, other[index]).xreplace(other) for node in inner})
