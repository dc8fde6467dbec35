"""What a model's range says of where an expression can be zero, and of its sign."""

import random
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.probe import value_at
from symcrb.algebra.singular import factors
from symcrb.algebra.terms import polynomial

Root = dict[sp.Symbol, sp.Expr]
_TRIES, _POINTS = 100, 8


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

    def oriented(self, product: sp.Expr) -> sp.Expr:
        """With each sum turned so as to be positive, if it seems to keep one sign.

        Books write 1 - p, and dividing by a zero so written gives plus infinity.
        """
        turned: list[sp.Expr] = []
        for factor in sp.Mul.make_args(product):
            base, power = factor.as_base_exp()
            may_turn = base.is_Add and power.is_Integer and not base.is_positive
            if may_turn and all(self._lows(base) or [False]):
                turned += [(-1) ** abs(power), (-base) ** power]
            else:
                turned.append(factor)
        return product if tuple(turned) == sp.Mul.make_args(product) else sp.Mul(*turned)

    def may_be_negative(self, value: sp.Expr) -> bool:
        return not value.is_nonnegative and any(self._lows(value) or [True])

    def _lows(self, value: sp.Expr) -> list[bool]:
        """Whether it is negative, at each of a few points. There may be none."""
        if not all(symbol.is_Symbol for symbol in value.free_symbols):
            return []
        values = (value_at(value, _point(value, seed)) for seed in self._seeds)
        return [bool(v is not None and v.is_negative) for v in values]

    @cached_property
    def _seeds(self) -> list[int]:
        """Those of a few points inside the range."""

        def is_inside(seed: int) -> bool:
            return all(m.xreplace(_point(m, seed)).is_positive for m in self.margins)

        return list(islice(filter(is_inside, range(_TRIES)), _POINTS))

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


def _point(expr: sp.Expr, seed: int) -> Root:
    """A symbol's value depends only on its name and the seed."""

    def value(symbol: sp.Symbol) -> sp.Expr:
        generator = random.Random(f"{symbol} {seed}")
        size = 10 ** generator.uniform(-1.5, 0.7)
        is_low = symbol.is_nonpositive or (not symbol.is_nonnegative and generator.random() < 0.2)
        return (-1 if is_low else 1) * (sp.Integer(5 + size) if symbol.is_integer else sp.S(size))

    return {symbol: value(symbol) for symbol in expr.free_symbols}


def _root(factor: sp.Expr) -> Root | None:
    for symbol in sp.ordered(factor.free_symbols):
        line = polynomial(factor, symbol) if symbol.is_Symbol and not factor.has(sp.Sum) else None
        if line and len(line) == 2 and not factors(line[1]):
            return {symbol: -line[0] / line[1]}
    return None
