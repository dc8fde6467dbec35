"""Sums of a known term over the members of a sample, k = 0..n-1."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import nodes
from symcrb.algebra.terms import terms
from symcrb.algebra.waves import closed_sum
from symcrb.compiler.kernels.binding import is_complex


class IndexSum(sp.Sum):
    """sympy's own Sum would lift each Piecewise out of its term, even from inside an integral."""

    def __new__(cls, term: Any, limits: Any) -> Any:
        total = sp.Expr.__new__(cls, sp.sympify(term), sp.Tuple(*limits))
        total.is_commutative = True
        return total

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return (self.function.free_symbols - {self.index}) | self.size.free_symbols

    index = property(lambda self: self.args[1][0])
    size = property(lambda self: self.args[1][2] + 1)

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return index_sum(self.function.diff(symbol), self.index, self.size)


def constant_factor(term: sp.Expr, variables: Collection[sp.Symbol]) -> tuple[sp.Expr, sp.Expr]:
    """The factor that is free of the variables, and the rest. A sum binds its own index."""
    factors = sp.Mul.make_args(term)
    inside = [factor for factor in factors if factor.free_symbols.intersection(variables)]
    return sp.Mul(*(factor for factor in factors if factor not in inside)), sp.Mul(*inside)


def index_sum(
    term: sp.Expr,
    index: sp.Symbol | None,
    size: sp.Expr,
    outside: Collection[sp.Symbol] = (),
    finish: Callable[[sp.Expr], sp.Expr] = lambda total: total,
) -> sp.Expr:
    """With other sums, and the symbols in `outside`, taken out so far as they can be.

    Polynomials close. `finish` has each sum, without its constant factor.
    """
    if index not in term.free_symbols:
        return size * term
    hidden = {node: sp.Dummy(real=True) for node in sums_in(term) if index not in node.free_symbols}
    back = {dummy: node for node, dummy in hidden.items()}
    parts = []
    for atom, coefficient in terms(term.xreplace(hidden), *back, *outside).items():
        scale, rest = constant_factor(atom * coefficient, [index])
        if rest.is_Add:  # so that proportional terms share one sum
            common, rest = constant_factor(sp.factor_terms(rest), [index])
            scale *= common
        if closed := closed_sum(rest, index, size, polynomial_only=True):
            total = closed[0]
        else:
            total = IndexSum(_unshadowed(rest.xreplace(back), index), (index, 0, size - 1))
        parts.append(scale.xreplace(back) * finish(total.xreplace(back)))
    return sp.Add(*parts)


def sums_in(expr: Any) -> list[IndexSum]:
    """The outermost ones."""
    return [node for node in nodes(expr, IndexSum) if isinstance(node, IndexSum)]


def with_polynomials_summed(expr: sp.Expr) -> sp.Expr:
    return expr.xreplace({s: index_sum(s.function, s.index, s.size) for s in sums_in(expr)})


@lru_cache(maxsize=256)
def with_waves_summed(expr: Any) -> tuple[Any, set[Boolean]]:
    """With geometric and trigonometric sums closed; and what must then hold.

    This is for formulas, and for very long sums. Near a special value, such as a frequency of 0,
    the closed form cancels, and adding up the terms is quicker than making up for that.
    """
    found = {s: closed_sum(s.function, s.index, s.size) for s in sums_in(expr)}
    # A sum inside an integral may hold its variable, of which nothing can be assumed.
    known = expr.free_symbols
    closed = {s: c for s, c in found.items() if c and sp.Tuple(*c[1]).free_symbols <= known}
    divisors = set().union(*(divisors for _, divisors in closed.values()))
    provisos = {sp.Ne(divisor, 0, evaluate=False) for divisor in divisors}
    return expr.xreplace({s: total for s, (total, _) in closed.items()}), provisos


def as_sums(expr: Any) -> Any:
    """With sympy's own Sum, wherever that would leave the term as it is."""

    def plain(node: IndexSum) -> sp.Expr:
        return node if node.has(sp.Piecewise) else sp.Sum(*node.args)

    return expr.replace(lambda n: isinstance(n, IndexSum), plain) if expr.has(IndexSum) else expr


def entry_symbols(
    expr: sp.Basic, variables: Collection[sp.Symbol] = ()
) -> dict[sp.Expr, sp.Symbol]:
    """A plain symbol for each entry of an array and each sum of them, unless it has a variable."""

    def is_entry(node: sp.Basic) -> bool:
        summed = isinstance(node, IndexSum) or (isinstance(node, sp.Sum) and node.has(sp.Indexed))
        is_part = isinstance(node, sp.re | sp.im | sp.Abs | sp.arg) and is_complex(node.args[0])
        picked = isinstance(node.args[0] if is_part else node, sp.Indexed)
        return (summed or picked) and not node.has_xfree(set(variables))

    def named(node: sp.Expr) -> sp.Symbol:
        known = ("positive", "nonnegative", "integer")
        facts = {fact: True for fact in known if getattr(node, f"is_{fact}")}
        return sp.Symbol(str(node), real=True, **facts)

    found = (node for node in nodes(expr, sp.Indexed | sp.Sum) if is_entry(node))
    return {node: named(node) for node in found if not is_complex(node)}


def _unshadowed(term: sp.Expr, index: sp.Symbol) -> sp.Expr:
    """With another name for the index of any sum inside it."""
    inner = [n for n in nodes(term, sp.Sum) if isinstance(n, sp.Sum) and index in n.variables]
    other = {index: sp.Symbol(f"{index}1", integer=True)}
    return term.xreplace({node: _unshadowed(node, other[index]).xreplace(other) for node in inner})
