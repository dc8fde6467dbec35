"""Where an integrand may hide mass, read from its structure.

A walk along the range finds a lone peak from its slopes. It cannot see one that stands on a
background, so the range is cut at the peak of each component of a mixture, and wherever the
argument of a function passes through zero or turns back.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import sympy as sp

from symcrb.compiler.kernels.arrays import holds_arrays, symbols_of
from symcrb.compiler.kernels.integrand import coefficients, polynomial_roots, replaced
from symcrb.compiler.kernels.logspace import is_wide
from symcrb.compiler.kernels.rewrite import written_out
from symcrb.special import LogSumExp

_KINKS = (sp.Rel, sp.Max, sp.Min, sp.KroneckerDelta)
_PERIODIC = (sp.sin, sp.cos, sp.tan, sp.cot, sp.sinc, sp.besselj, sp.Mod, sp.frac)
_MOST_COMPONENTS = 32  # of a product of mixtures, multiplied out
_MOST_TERMS = 256  # of a Sum whose terms are read one by one
_TERMS_FOR_TWO_PEAKS = 4  # by the rule of signs, as two peaks take three zeros of the slope


class Breakpoints(NamedTuple):
    """Where to cut the range. A place that is outside it, or not real, is ignored later."""

    places: tuple[sp.Expr, ...]
    searched: tuple[sp.Expr, ...]  # functions of x whose zeros have no formula
    is_mixture: bool

    def on_integers(self, x: sp.Symbol) -> Breakpoints:
        """For a sum: the zeros of a periodic function say nothing about its integer values."""
        return self._replace(searched=tuple(g for g in self.searched if not _waves(g, x)))


@lru_cache(maxsize=512)
def breakpoints(factors: sp.Tuple, x: sp.Symbol) -> Breakpoints:
    """The peaks, kinks and jumps of each of these functions of x."""
    real = sp.Dummy(real=True)
    outer = symbols_of(factors) - {x}
    hidden = {s: sp.Dummy(real=True) for s in outer if s.is_complex is None} | {x: real}
    reader = _Reader(real)
    for factor in factors:
        reader.read(replaced(factor, dict(hidden)))
    back = {dummy: symbol for symbol, dummy in hidden.items()}

    def usable(found: Iterable[sp.Expr], *unwanted: object) -> tuple[sp.Expr, ...]:
        kept = (e.xreplace(back) for e in found if not e.has(sp.I, sp.zoo, sp.nan, *unwanted))
        return tuple(sp.ordered(e for e in kept if symbols_of(e) <= outer | {x}))

    costly = sp.Derivative, sp.Integral, sp.Sum, sp.DiracDelta
    return Breakpoints(usable(reader.places), usable(reader.searched, *costly), reader.is_mixture)


def cuts(expr: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """The points at which to split an integral or a sum, as far as they have formulas."""
    lines = (coefficients(total, x) or [] for total in expr.atoms(sp.Add))
    found = {sp.S.Zero, *(centre for c in lines for centre in polynomial_roots(c)[:1])}
    outer = symbols_of(expr) - {x}
    usable = {p for p in found if symbols_of(p) <= outer and not p.has(sp.I, sp.zoo, sp.nan)}
    return sorted(usable.union(breakpoints(sp.Tuple(expr), x).places), key=sp.default_sort_key)


def with_sums_outside(integral: sp.Integral) -> sp.Expr | None:
    """If it holds a long sum whose terms peak in different places, each term's own integral."""
    (x, *ends), *outer = integral.limits
    for total in sorted(integral.function.atoms(sp.Sum), key=sp.default_sort_key):
        indices = set(total.variables)
        if written_out(total, _MOST_TERMS) is not None or any(k.has(x) for k in total.limits):
            continue
        stand_in = sp.Dummy()
        line = coefficients(integral.function.xreplace({total: stand_in}), stand_in) or []
        clash = indices & sp.Tuple(*line, *ends).free_symbols
        if len(line) == 2 and not clash and _has_moving_marks(total, x):
            rest, term = (sp.Integral(f, (x, *ends)) for f in (line[0], line[1] * total.function))
            swapped = (0 if line[0] == 0 else rest) + sp.Sum(term, *total.limits)
            return sp.Integral(swapped, *outer) if outer else swapped
    return None


def _has_moving_marks(total: sp.Sum, x: sp.Symbol) -> bool:
    """Whether its terms peak or bend in different places."""
    marks = cuts(total.function, x) + list(breakpoints(sp.Tuple(total.function), x).searched)
    return not symbols_of(*marks).isdisjoint(total.variables)


def mixture_over_array(integrand: sp.Expr, x: sp.Symbol) -> sp.Sum | None:
    """A sum that may have a peak for each entry. A log likelihood's terms merge into one."""
    for total in filter(holds_arrays, sp.ordered(integrand.atoms(sp.Sum))):
        terms = (
            term.as_independent(x, as_Add=False)[1] for term in sp.Add.make_args(total.function)
        )
        merge = all(isinstance(term, sp.log) or term.is_polynomial(x) for term in terms)
        if not merge and _has_moving_marks(total, x):
            return total
    return None


def envelope(expr: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """An integrand without its oscillating factors, to judge its size between their peaks."""
    if not _waves(expr, x):
        return expr
    if expr.is_Add:  # a constant factor may only be there to offset the height of the peaks
        terms = (term.as_independent(x, as_Add=False)[1] for term in expr.args)
        return sp.Add(*(sp.Abs(envelope(term, x), evaluate=False) for term in terms))
    if expr.is_Mul:
        return sp.Mul(*(envelope(factor, x) for factor in expr.args))
    if isinstance(expr, sp.Abs) or (expr.is_Pow and not expr.exp.has_free(x)):
        return expr.func(envelope(expr.args[0], x), *expr.args[1:])
    if isinstance(expr, sp.exp):
        return sp.exp(log_envelope(expr.exp, x), evaluate=False)
    return sp.S.One


def log_envelope(log: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """The log of the `envelope`, from the log of the integrand."""

    def calmed(term: sp.Expr) -> sp.Expr:
        scale, rest = term.as_independent(x, as_Add=False)
        return scale * sp.log(envelope(rest.args[0], x)) if isinstance(rest, sp.log) else sp.S.Zero

    return sp.Add(*(calmed(term) if _waves(term, x) else term for term in sp.Add.make_args(log)))


def _waves(expr: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    return [node for node in expr.atoms(*_PERIODIC) if node.has_free(x)]


class _Reader:
    def __init__(self, x: sp.Symbol) -> None:
        self.x, self.is_mixture = x, False
        self.places: set[sp.Expr] = set()
        self.searched: set[sp.Expr] = set()
        self._seen: set[tuple[sp.Basic, bool]] = set()

    def read(self, expr: sp.Expr) -> None:
        self._peaks(expr)
        self._walk(expr, sharp=False)

    def _walk(self, node: sp.Basic, sharp: bool) -> None:
        """`sharp` says that a function further out may magnify whatever happens here."""
        if not node.args or (node, sharp) in self._seen or not node.has_free(self.x):
            return
        self._seen.add((node, sharp))
        if isinstance(node, sp.Sum) and (terms := written_out(node, _MOST_TERMS)) is not None:
            for term in sp.Add.make_args(terms):
                self._peaks(term, among_others=True)
                self._walk(term, sharp)
            return
        if isinstance(node, sp.Integral | sp.Sum):
            self._meetings(node)
        if isinstance(node, _KINKS):
            for a, b in combinations([arg for arg in node.args if not arg.is_infinite], 2):
                self._zeros(a - b, search=True)
        elif isinstance(node, sp.exp):
            self._peaks(node)
            self._zeros(node.exp, search=False)
        elif node.is_Pow and (sharp or not _is_polynomial(node)):
            self._argument(node.base)
            self._zeros(node.exp, search=False)
        elif isinstance(node, sp.Function):
            for argument in node.args:
                if isinstance(argument, sp.Expr) and not isinstance(node, LogSumExp):
                    self._argument(argument)
        elif isinstance(node, sp.Expr) and not isinstance(node, sp.Integral | sp.Sum):
            for part in node.args:
                self._walk(part, sharp)
            return
        for part in node.args:
            self._walk(part, sharp or not isinstance(node, sp.Integral | sp.Sum))

    def _argument(self, g: sp.Expr) -> None:
        if not g.has_free(self.x):
            return
        self._zeros(g, search=True)
        g = g.as_independent(self.x, as_Add=False)[1]
        if self._is_mixture(g):
            self._peaks(g)
            if len(g.args) == 2:  # where one term takes over from the other
                self._solve(sp.powsimp(g.args[0] / g.args[1]), sp.S.One)
        elif _waves(g, self.x) or (g.is_Add and self._count(g.as_independent(self.x)[1]) > 1):
            self._zeros(g.diff(self.x), search=True)

    def _meetings(self, total: sp.Expr) -> None:
        """An inner integral of a mixture peaks or steps where two of its own cuts meet."""
        variable, *ends = total.limits[0]
        if breakpoints(sp.Tuple(total.function), variable).is_mixture:
            finite = (end for end in ends if not end.is_infinite)
            for a, b in combinations({*cuts(total.function, variable), *finite}, 2):
                self._zeros(a - b, search=False)

    def _peaks(self, expr: sp.Expr, among_others: bool = False) -> None:
        slopes = self._slopes(expr)
        among_others |= len(slopes) > 1
        self.is_mixture |= among_others
        for slope in slopes:
            if among_others or _waves(slope, self.x):
                self._zeros(slope, search=True)
            elif self._count(slope) >= _TERMS_FOR_TWO_PEAKS:
                self.searched.add(slope)

    def _slopes(self, expr: sp.Expr) -> set[sp.Expr]:
        """The derivative of the log of each component. Polynomial factors hardly move a peak."""
        x = self.x
        if not expr.has_free(x):
            return {sp.S.Zero}
        if isinstance(expr, sp.Piecewise):
            return set().union(*(self._slopes(value) for value, _ in expr.args))
        if self._is_mixture(expr):
            return set().union(*map(self._slopes, expr.args))
        if isinstance(expr, sp.Abs | sp.UnevaluatedExpr):
            return self._slopes(expr.args[0])
        if expr.is_Mul:
            return _sums([self._slopes(factor) for factor in expr.args])
        if isinstance(expr, sp.exp):
            return self._log_slopes(expr.exp)
        if expr.is_Pow and not expr.exp.has_free(x) and self._has_wide(expr.base):
            return {expr.exp * slope for slope in self._slopes(expr.base)}
        if not is_wide(expr) or (expr.is_Pow and expr.base.is_negative):
            return {sp.S.Zero}
        if expr.is_Pow:
            return {(expr.exp * sp.log(expr.base, evaluate=False)).diff(x)}
        return {expr.diff(x) / expr}

    def _log_slopes(self, log: sp.Expr) -> set[sp.Expr]:
        """As `_slopes`, from the log of the expression."""
        scale, rest = log.as_independent(self.x, as_Add=False)
        if not rest.has(sp.log, sp.Piecewise, LogSumExp):
            return {log.diff(self.x)}
        if rest.is_Add:
            slopes = _sums([self._log_slopes(term) for term in rest.args])
        elif isinstance(rest, sp.Piecewise | LogSumExp):
            parts = rest.args if isinstance(rest, LogSumExp) else [pair[0] for pair in rest.args]
            slopes = set().union(*map(self._log_slopes, parts))
        elif isinstance(rest, sp.log) and self._has_wide(rest.args[0]):
            slopes = self._slopes(rest.args[0])
        elif isinstance(rest, sp.log):
            inner = rest.args[0].args[0] if isinstance(rest.args[0], sp.Abs) else rest.args[0]
            slopes = {inner.diff(self.x) / inner}
        else:
            slopes = {rest.diff(self.x)}
        return {scale * slope for slope in slopes}

    def _zeros(self, g: sp.Expr, search: bool) -> None:
        if not g.has_free(self.x):
            return
        if g.is_Add and coefficients(g, self.x) is None and g.count(self.x) > 1:
            g = sp.factor_terms(g)
        for factor in sp.Mul.make_args(g):
            if factor.is_Pow or isinstance(factor, sp.Abs):
                self._zeros(factor.args[0], search)
            elif factor.has_free(self.x) and not (is_wide(factor) or factor.is_positive):
                solved = self._solve(factor, sp.S.Zero)
                if search and not solved:
                    self.searched.add(factor)

    def _solve(self, g: sp.Expr, level: sp.Expr) -> bool:
        """Note where g meets the level, if undoing its functions one by one gives that."""
        x = self.x
        if not g.has_free(x):
            return True
        if c := coefficients(g - level, x):
            self.places.update(polynomial_roots(c))
            return True
        shift, g = g.as_independent(x, as_Add=True)
        scale, g = g.as_independent(x, as_Add=False)
        level = (level - shift) / scale
        if isinstance(g, sp.log):
            return self._solve(g.args[0], sp.exp(level))
        if isinstance(g, sp.Abs):
            return all([self._solve(g.args[0], level), self._solve(g.args[0], -level)])
        base, power = g.as_base_exp()
        if not base.has_free(x):
            return bool(level.is_nonpositive) or self._solve(power * sp.log(base), sp.log(level))
        if power == 1 or power.has_free(x):
            return False
        root = sp.Pow(sp.Abs(level, evaluate=level.is_number), 1 / power)
        signs = (1, -1) if power.is_integer else (1,)
        return all([self._solve(base, sign * root) for sign in signs])  # noqa: C419

    def _has_wide(self, expr: sp.Expr) -> bool:
        if expr.is_Add or expr.is_Mul or isinstance(expr, sp.Abs | sp.UnevaluatedExpr):
            return any(map(self._has_wide, expr.args))
        if isinstance(expr, sp.Piecewise):
            return any(self._has_wide(value) for value, _ in expr.args)
        return expr.has_free(self.x) and (
            is_wide(expr) or (expr.is_Pow and self._has_wide(expr.base))
        )

    def _is_mixture(self, expr: sp.Expr) -> bool:
        return expr.is_Add and self._has_wide(expr)

    def _count(self, expr: sp.Expr) -> int:
        """How many different functions of x it adds up."""
        terms = sp.Add.make_args(expr.as_independent(self.x, as_Add=False)[1])
        parts = {term.as_independent(self.x, as_Add=False)[1] for term in terms}
        return len({self.x if len(coefficients(p, self.x) or ()) == 2 else p for p in parts})


def _is_polynomial(power: sp.Pow) -> bool:
    return bool(power.exp.is_Integer and power.exp > 0) and not is_wide(power)


def _sums(options: list[set[sp.Expr]]) -> set[sp.Expr]:
    """One from each set, added up; or if that makes too many, one mixture at a time."""
    if prod(map(len, options)) <= _MOST_COMPONENTS:
        return {sp.Add(*chosen) for chosen in product(*options)}
    shared = sp.Add(*(slope for option in options if len(option) == 1 for slope in option))
    return {shared + slope for option in options if len(option) > 1 for slope in option}
