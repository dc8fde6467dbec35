"""Moments that have no closed form. Quadrature evaluates them; users see them as integrals."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cmp_to_key, lru_cache
from itertools import accumulate, chain, count, pairwise
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean
from sympy.utilities.iterables import sift

from symcrb.algebra.inequalities import Above, thresholds
from symcrb.algebra.logs import exp_of
from symcrb.algebra.singular import nodes
from symcrb.algebra.spans import Span, spans
from symcrb.algebra.terms import depends
from symcrb.compiler.kernels.integrand import replaced
from symcrb.compiler.kernels.lambdified import Integral, Sum
from symcrb.compiler.kernels.operations import Implicit
from symcrb.errors import NoFormulaError
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.law import Law, where
from symcrb.special import BallWindow, LogSumExp
from symcrb.special.window import Window

INNER_LAWS = Window, BallWindow, LogSumExp  # what a probability in closed form is made of
_FOLDED_DIGITS = 50
_MOST_NAMES = 4  # of one variable, which is more than integrals ever nest
_ORDER = cmp_to_key(sp.Basic.compare)  # the printers' order takes seconds on a large expression


class _Cases(sp.Expr):
    """A Piecewise in disguise: sympy would lift one out of a condition, bound variable and all."""

    is_commutative = True


def _swapped(expr: sp.Basic, old: type, new: Callable[..., sp.Basic]) -> sp.Basic:
    if isinstance(expr, Measure) or not expr.has(old):
        return expr
    args = [_swapped(arg, old, new) for arg in expr.args]
    return new(*args) if isinstance(expr, old) else expr.func(*args)


def undisguised(expr: sp.Basic) -> sp.Basic:
    """A part of a measure's `args`, with each Piecewise as itself again."""
    return _swapped(expr, _Cases, sp.Piecewise)


class Measure(sp.Basic):
    """A weight on the part of a domain where a condition holds. Its variable is bound."""

    def __new__(cls, *args: sp.Basic) -> Any:
        return sp.Basic.__new__(cls, *(_swapped(arg, sp.Piecewise, _Cases) for arg in args))

    variable = property(lambda self: self.args[0])
    log_weight = property(lambda self: undisguised(self.args[1]))
    condition = property(lambda self: undisguised(self.args[2]))
    lo = property(lambda self: self.args[3])
    hi = property(lambda self: self.args[4])
    discrete = property(lambda self: bool(self.args[5]))
    known_mass = property(lambda self: undisguised(self.args[6]) if self.args[6:] else None)

    @property
    def has_inner_law(self) -> bool:
        return self.args[1].has(Measure, *INNER_LAWS)

    @property
    def ceiling(self) -> sp.Expr:
        """The log weight without its inner integrals, log probabilities that only lower it."""
        return sp.Add(*filter(is_closed, sp.Add.make_args(self.log_weight)))

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return super().free_symbols - {self.variable}


class Unsolved(sp.Expr):
    """`Unsolved(measure, *statistics)`: the log mass, one's mean, or the covariance of two."""

    is_commutative = is_real = True
    is_number = False
    measure = property(lambda self: self.args[0])
    statistics = property(lambda self: self.args[1:])

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return super().free_symbols - {self.measure.variable}


class Occupied(Boolean):
    """`Occupied(measure)`: its mass is positive, which only quadrature can tell."""

    measure = property(lambda self: self.args[0])


class Moment(sp.Expr):
    """`Moment(total, mass, x, *statistics)`: one's mean or two's covariance, for a document.

    `total` holds the integrals of the weight of x, which come to `mass`.
    """

    is_commutative = is_real = True
    is_number = False

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return super().free_symbols - {self.args[2]}


class Fallback(sp.Integral):
    """For the values at which a closed form fails. Only published formulas keep it.

    `evaluate` takes it as NaN, and sends just those points to quadrature.
    """


@lru_cache(maxsize=4096)
def _bound(symbol: sp.Symbol) -> sp.Dummy:
    return sp.Dummy(symbol.name, real=True)


class UnsolvedLaw(Law):
    """One variable given a condition, with its density times `exp(extra)` as the weight.

    `mass` is the probability, if that has a closed form for printed formulas to divide by.
    """

    def __init__(
        self,
        scalar: Scalar,
        condition: Boolean,
        extra: sp.Expr = sp.S.Zero,
        mass: sp.Expr | None = None,
    ) -> None:
        self.symbol = x = scalar.symbol
        if scalar.discrete:  # so that a sum rounds its thresholds just as a closed form does
            with suppress(NoFormulaError):
                condition = thresholds(condition, x, True).replace(Above, lambda least: x >= least)
        # An inner integral over the same variable moves on to another name.
        names = accumulate(range(_MOST_NAMES), lambda name, _: _bound(name), initial=x)
        self.rule = dict(pairwise(names))
        weight, region = scalar.log_density_where_it_occurs + extra, condition & scalar.occurs
        parts = sp.Tuple(x, weight, region, scalar.lo, scalar.hi)
        known = [] if mass is None else [mass]
        self.measure = Measure(*parts.xreplace(self.rule), sp.sympify(scalar.discrete), *known)
        if condition is not sp.true or extra != 0:
            self.log_probability, self.possible = Unsolved(self.measure), Occupied(self.measure)

    def mean(self, g: sp.Expr) -> sp.Expr:
        if not depends(g, self.symbol):
            return g
        shift, g = g.as_independent(self.symbol, as_Add=True)
        scale, g = self._parts(g)
        return shift + scale * Unsolved(self.measure, g)

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        if not (depends(g, self.symbol) and depends(h, self.symbol)):
            return sp.S.Zero
        (a, g), (b, h) = (
            self._parts(f.as_independent(self.symbol, as_Add=True)[1]) for f in (g, h)
        )
        return a * b * Unsolved(self.measure, *sorted((g, h), key=_ORDER))

    def _parts(self, g: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """With constant factors outside, proportional scores give an exactly singular FIM."""
        outer = [term.as_independent(self.symbol, as_Add=False) for term in sp.Add.make_args(g)]
        scale = min(outer, key=lambda pair: _ORDER(pair[1]))[0]
        if not all((factor / scale).is_number for factor, _ in outer):
            scale = sp.S.One
        if depth(sp.Tuple(self.measure.log_weight, *(rest for _, rest in outer))) > 1:
            raise NoFormulaError("a moment needs more than two nested integrals")
        total = sp.Add(*(factor / scale * rest for factor, rest in outer))
        return scale, replaced(total, dict(self.rule))


def without_fallbacks(expr: Any) -> Any:
    found = outermost(expr, Fallback)
    return expr.xreplace(dict.fromkeys(found, sp.nan)) if found else expr


def folded(expr: Any) -> Any:
    """With the numbers in its integrands worked out once, and not cancelling at every node."""

    @cache
    def fold(node: Any) -> Any:
        if node.is_Add or node.is_Mul:
            numbers, rest = sift(node.args, _is_elementary_number, binary=True)
            if not (total := node.func(*numbers)).is_Atom:
                return node.func(total.evalf(_FOLDED_DIGITS), *map(fold, rest))
        args = tuple(map(fold, node.args))
        return node if args == node.args else node.func(*args)

    return expr.xreplace({leaf: fold(leaf) for leaf in outermost(expr, Unsolved | Occupied)})


def _is_elementary_number(expr: sp.Expr) -> bool:
    return bool(expr.is_number and not expr.has(*INNER_LAWS, sp.oo, -sp.oo, sp.nan))


def is_closed(expr: Any) -> bool:
    return not expr.has(Measure, Implicit)


def depth(expr: sp.Basic) -> int:
    """How deeply its integrals nest."""
    return max((1 + depth(sp.Tuple(*node.args)) for node in outermost(expr, Unsolved)), default=0)


def as_integrals(expr: Any, taken: frozenset[str] = frozenset(), whole: bool = False) -> Any:
    """With sympy's Integral and Sum for each unsolved moment, or a `Moment` to keep it `whole`."""
    expr = expr.xreplace({node: Integral(*node.args) for node in outermost(expr, Fallback)})
    if is_closed(expr):
        return expr
    if expr.has(Implicit):
        raise NoFormulaError("the estimate is a maximum that is found numerically")
    expr = expr.xreplace(dict.fromkeys(expr.atoms(Occupied), sp.true))
    taken |= {symbol.name for symbol in expr.free_symbols}
    return expr.xreplace({n: _written(n, taken, whole) for n in outermost(expr, Unsolved)})


def outermost(expr: Any, kind: Any) -> list[Any]:
    """The nodes of a kind that no other such node holds, each once and in a repeatable order."""
    return [node for node in nodes(expr, kind) if isinstance(node, kind)]


def _written(node: Unsolved, taken: frozenset[str], whole: bool) -> sp.Expr:
    measure = node.measure
    stem = measure.variable.name
    numbered = (f"{stem}_{i}" for i in count(1))
    name = next(n for n in chain([stem], [f"{stem}'"] * whole, numbered) if n not in taken)
    x = sp.Symbol(name, real=True)
    inner = sp.Tuple(measure.log_weight, measure.condition, *node.statistics)
    log_weight, condition, *statistics = as_integrals(
        inner.xreplace({measure.variable: x}), taken | {name}
    )
    weight = exp_of(log_weight)
    region = spans(
        condition, x, Span(measure.lo, measure.hi + int(measure.discrete)), measure.discrete
    )

    def total(g: sp.Expr) -> sp.Expr:
        def over(lo: sp.Expr, hi: sp.Expr) -> sp.Expr:
            if measure.discrete:
                return Sum(g * weight, (x, lo, hi - 1))
            return Integral(g * weight, (x, lo, hi))

        return sp.Add(*(where(possible, over(lo, hi)) for lo, hi, possible in region))

    if not statistics:
        return sp.log(total(sp.S.One))
    mass = measure.known_mass or total(sp.S.One)
    if whole and not inner.has(Measure):
        return Moment(total(sp.S.One), mass, x, *statistics)
    if len(statistics) == 1:
        return total(statistics[0]) / mass
    g, h = statistics
    return total(g * h) / mass - total(g) * total(h) / mass**2
