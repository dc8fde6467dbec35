"""Where a claim is said to hold: the symbols' assumptions, `ranges` and `assume`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import mpmath
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.compiler.kernels.compiler import compile_engine
from symcrb.compiler.kernels.engine import Engine
from symcrb.errors import ModelError
from symcrb.special import ball
from symcrb.verification.size_limits import is_expandable, substituted

Point = dict[sp.Symbol, Fraction]
End = Fraction | float  # a float only for an infinity
_FACTS = ("even", "odd", "prime", "composite", "nonzero", "noninteger")


@dataclass(frozen=True)
class SymbolRange:
    """The values of one symbol. Its own assumptions say whether an end at zero belongs."""

    symbol: sp.Symbol
    low: End
    high: End

    @property
    def is_whole(self) -> bool:
        return bool(self.symbol.is_integer)

    @property
    def is_bounded(self) -> bool:
        return self.low > -math.inf and self.high < math.inf

    @property
    def ends(self) -> list[Fraction]:
        """Those that are finite."""
        return [end for end in (self.low, self.high) if isinstance(end, Fraction)]

    def __contains__(self, value: Fraction) -> bool:
        if self.is_whole:
            inside = value.denominator == 1 and self.low <= value <= self.high
        else:
            signed = self.symbol.is_nonnegative or self.symbol.is_nonpositive
            inside = self.low < value < self.high or (value == 0 and bool(signed))
        return inside and all(getattr(sp.Rational(value), fact) for fact in self._facts)

    @cached_property
    def _facts(self) -> list[str]:
        return [f"is_{fact}" for fact in _FACTS if getattr(self.symbol, f"is_{fact}")]


@dataclass(frozen=True)
class Domain:
    """`rule` writes each of the user's symbols in the real ones that `spans` lists."""

    spans: Mapping[sp.Symbol, SymbolRange]
    condition: Boolean
    rule: Mapping[sp.Symbol, sp.Expr]

    @property
    def symbols(self) -> list[sp.Symbol]:
        return list(self.spans)

    def admits(self, point: Point) -> bool:
        if not all(point[symbol] in span for symbol, span in self.spans.items()):
            return False
        if self.condition is sp.true:
            return True
        with mpmath.workprec(1500):  # enough for kernels to recognise exact equality
            (truth,) = self._engine.precise(balls(point[s] for s in self.spans), 1400)
        return not truth.error and truth.value is True

    @cached_property
    def _engine(self) -> Engine:
        return compile_engine([self.condition], self.symbols)

    def restricted(self, condition: Boolean) -> "Domain":
        return replace(self, condition=self.condition & condition)

    def outward(self, point: Point) -> dict[sp.Symbol, sp.Expr]:
        """The values of the user's own symbols."""
        return {symbol: substituted(form, exactly(point)) for symbol, form in self.rule.items()}


def exactly(point: Point) -> dict[sp.Symbol, sp.Rational]:
    return {symbol: sp.Rational(value) for symbol, value in point.items()}


def balls(values: Iterable[Fraction]) -> list[Any]:
    return [ball.of_number(sp.Rational(value)) for value in values]


def read_domain(
    symbols: Iterable[sp.Symbol], ranges: Mapping[sp.Symbol, tuple[Any, Any]], assume: Boolean
) -> Domain:
    """Of these symbols, and of any others that their ranges or the condition bring in."""
    moving = [(s > low) & (s < high) for s, (low, high) in ranges.items() if _moves(low, high)]
    condition = sp.And(assume, *moving)
    spans, rule = dict[sp.Symbol, SymbolRange](), {}
    for symbol in sorted({*symbols, *condition.free_symbols}, key=str):
        low, high = ranges.get(symbol, (-sp.oo, sp.oo))
        if _moves(low, high):
            low, high = -sp.oo, sp.oo
        if symbol.is_complex and not symbol.is_real and symbol not in ranges:
            parts = [sp.Symbol(f"{part}({symbol})", real=True) for part in ("re", "im")]
            rule[symbol] = parts[0] * int(not symbol.is_imaginary) + sp.I * parts[1]
            spans |= {part: SymbolRange(part, -math.inf, math.inf) for part in parts}
        elif low == high and low.is_finite:
            rule[symbol] = low
        else:
            is_whole = sp.Eq(symbol, sp.floor(symbol)) in sp.And.make_args(assume)
            facts = {**symbol.assumptions0, **({"integer": True} if is_whole else {})}
            span = _span(sp.Symbol(symbol.name, **facts), low, high)
            rule[symbol], spans[span.symbol] = span.symbol, span
    return _solved(Domain(spans, substituted(condition, rule), rule))


def narrowed(
    ranges: Mapping[sp.Symbol, tuple[Any, Any]], demands: Iterable[Boolean]
) -> dict[sp.Symbol, tuple[Any, Any]]:
    """The ranges, cut down to what a strict inequality in one symbol allows."""
    found = dict(ranges)
    for demand in demands:
        if isinstance(demand, sp.Gt | sp.Lt) and len(demand.free_symbols) == 1:
            (symbol,), margin = demand.free_symbols, demand.gts - demand.lts
            low, high = found.get(symbol, (-sp.oo, sp.oo))
            polynomial = margin.as_poly(symbol)
            is_simple = polynomial is not None and polynomial.domain in (sp.ZZ, sp.QQ)
            if is_simple and not _moves(low, high) and low != high:
                allowed = sp.Union(*sp.solve_poly_inequality(polynomial, ">"))
                if (allowed := allowed & sp.Interval.open(low, high)).is_empty:
                    raise ModelError(f"the formula's model needs {demand}, unlike ({low}, {high})")
                found[symbol] = allowed.inf, allowed.sup
    return found


def _moves(low: sp.Expr, high: sp.Expr) -> bool:
    return bool(low.free_symbols or high.free_symbols)


def _span(symbol: sp.Symbol, low: sp.Expr, high: sp.Expr) -> SymbolRange:
    if not (low.is_extended_real and high.is_extended_real and low < high):
        raise ModelError(f"the range of {symbol} must be real and rise, not be ({low}, {high})")
    facts = {**symbol.assumptions0, "real": True}
    start = sp.Max(low, 0) if symbol.is_extended_nonnegative else low
    stop = sp.Min(high, 0) if symbol.is_extended_nonpositive else high
    if symbol.is_integer:
        start, stop = sp.ceiling(start), sp.floor(stop)
    if start > stop or (start == stop and not symbol.is_integer):
        raise ModelError(f"the range ({low}, {high}) leaves no value that {symbol} may take")
    if low >= 0:
        facts["nonnegative" if symbol.is_integer and start == 0 else "positive"] = True
    if high <= 0:
        facts["nonpositive" if symbol.is_integer and stop == 0 else "negative"] = True
    return SymbolRange(sp.Symbol(symbol.name, **facts), _end(start, 1), _end(stop, -1))


def _end(end: sp.Expr, inward: int) -> End:
    if end.is_infinite:
        return float(end)
    if not end.is_Rational:
        end = sp.Rational((end + inward * abs(end) / 10**25).evalf(30))
    return Fraction(end.p, end.q)


def _solved(domain: Domain) -> Domain:
    """A search would never land on an assumed equation, so each one gives up a symbol."""
    equations = [c for c in sp.And.make_args(domain.condition) if isinstance(c, sp.Eq)]
    for equation in filter(is_expandable, equations):
        for symbol in sorted(equation.free_symbols, key=lambda s: (bool(s.is_integer), s.name)):
            if roots := _all_roots(equation.lhs - equation.rhs, symbol):
                return _solved(_without(domain, equation, symbol, roots))
    return domain


def _all_roots(expr: sp.Expr, symbol: sp.Symbol) -> list[sp.Expr]:
    polynomial = expr.as_poly(symbol)
    if polynomial is None or polynomial.degree() not in (1, 2):
        return []
    if polynomial.LC().is_nonzero or (polynomial.degree() == 1 and polynomial.TC().is_nonzero):
        return list(sp.roots(polynomial))
    return []


def _without(domain: Domain, equation: sp.Eq, symbol: sp.Symbol, roots: list[sp.Expr]) -> Domain:
    spans = dict(domain.spans)
    span, root = spans.pop(symbol), roots[0]
    if len(roots) > 1:
        which = sp.Dummy("root", integer=True)
        spans[which] = SymbolRange(which, Fraction(0), Fraction(1))
        root = sp.Piecewise((roots[0], which < 1), (roots[1], True))
    value = sp.Dummy(real=True)
    low, high = sp.sympify(span.low), sp.sympify(span.high)
    closed = span.is_whole or (Fraction(0) in span and 0 in (low, high))
    demands = [value >= low, value <= high] if closed else [value > low, value < high]
    demands += [sp.Ne(value, 0)] * bool(symbol.is_nonzero)
    demands += [sp.floor(value) >= value] * span.is_whole
    kept = [c for c in sp.And.make_args(domain.condition) if c != equation]
    real = sp.true if root.is_real else abs(sp.im(root, evaluate=False)) <= 0
    condition = substituted(sp.And(*kept, *demands), {value: root, symbol: root}) & real
    rule = {name: substituted(form, {symbol: root}) for name, form in domain.rule.items()}
    return Domain(spans, condition, rule)
