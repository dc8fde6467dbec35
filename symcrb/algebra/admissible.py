"""What a model's range says of where an expression can be zero, and of its sign."""

from collections.abc import Callable, Iterable
from functools import cached_property

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import factors
from symcrb.algebra.terms import polynomial

Root = dict[sp.Symbol, sp.Expr]


class Admissible:
    """The values that the symbols may take. `demands` is called only if it is needed."""

    def __init__(self, demands: Callable[[], Iterable[Boolean]] = tuple) -> None:
        self._demands = demands

    @cached_property
    def margins(self) -> list[sp.Expr]:
        """They are positive inside the range, and may be zero at its edge."""
        return [c.gts - c.lts for c in self._demands() if isinstance(c, sp.Gt | sp.Lt)]

    def is_positive(self, value: sp.Expr) -> bool:
        """Whether that is evident inside the range."""
        return bool(value.is_positive or any((value - m).is_nonnegative for m in self.margins))

    def zeros(self, product: sp.Expr, edges: bool) -> list[tuple[sp.Expr, Root | None]]:
        """The factors that may be zero inside the range, or at its `edges` too.

        Each has the substitution that makes it so, if there is a plain one.
        """
        found = []
        for factor in sp.ordered(factors(product)):
            if not edges and any(factor in factors(margin) for margin in self.margins):
                continue
            if (root := _root(factor)) is None or self._admits(root, edges):
                found.append((factor, root))
        return found

    def _admits(self, root: Root, edges: bool) -> bool:
        ((symbol, value),) = root.items()
        if sp.check_assumptions(value, symbol) is False:
            return False
        there = (margin.xreplace(root) for margin in self.margins)
        return not any(m.is_negative if edges else m.is_nonpositive for m in there)


def _root(factor: sp.Expr) -> Root | None:
    for symbol in sp.ordered(factor.free_symbols):
        line = polynomial(factor, symbol) if symbol.is_Symbol and not factor.has(sp.Sum) else None
        if line and len(line) == 2 and not factors(line[1]):
            return {symbol: -line[0] / line[1]}
    return None
