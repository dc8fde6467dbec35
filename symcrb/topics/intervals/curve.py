"""A quantity as a function of one parameter, with every other symbol at a number."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.algebra.spans import Span, spans
from symcrb.deadline import TimeLimit
from symcrb.errors import LimitError, ModelError, NoFormulaError
from symcrb.model.names import Given, Names
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.result import Estimate, Result

Between = tuple[float, float] | None


class Worst(NamedTuple):
    """`side` is 1 for a limit from above `at`, -1 for one from below, and 0 if it is attained."""

    value: float
    error: float
    at: float
    side: int = 0


@dataclass(frozen=True)
class ParameterLine:
    """The open range of `symbol`, through the values `fixed` of the others."""

    symbol: sp.Symbol
    lo: float
    hi: float
    fixed: Mapping[sp.Symbol, float]

    def values(self, points: np.ndarray) -> dict[sp.Symbol, np.ndarray]:
        return {**{s: np.array(v) for s, v in self.fixed.items()}, self.symbol: points}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return (points > self.lo) & (points < self.hi)

    def describe(self, point: float) -> str:
        return f"{self.symbol} = {point:.6g}"


@dataclass
class Curve:
    """What a search minimises, by formula or by quadrature. Sampling is too rough."""

    line: ParameterLine
    evaluate: Callable[[Mapping[str, np.ndarray], str], Estimate]  # from values and a method
    is_probability: bool = True  # if so, its errors are judged against 1
    closed: bool = True  # until a formula fails

    def __call__(self, points: np.ndarray) -> Estimate:
        values = {symbol.name: value for symbol, value in self.line.values(points).items()}
        try:
            return self.evaluate(values, self.method)
        except NoFormulaError as reason:
            if not self.closed:
                raise NoFormulaError(
                    f"a worst case needs a formula or quadrature, and {reason}"
                ) from None
            self.closed = False
            return self(points)

    def unit(self, value: float) -> float:
        return 1.0 if self.is_probability else abs(value)

    @property
    def method(self) -> str:
        return "formula" if self.closed else "quadrature"


class ParameterLines:
    """One line for each point of the broadcast values, along the parameter that has none."""

    def __init__(
        self,
        source: DeclaredSource,
        names: Names,
        values: Given,
        between: Between,
    ):
        self.model, self.between = source.model, _read_between(between)
        self.given = source.bind(values, names)
        free = [symbol for symbol in self.model.unknowns if symbol not in self.given]
        if len(free) != 1:
            raise ModelError(
                "a worst case runs over the one parameter that is given no value, but "
                + (f"{', '.join(map(str, free))} have none" if free else "each of them has one")
            )
        self.symbol = free[0]
        self.shape = np.broadcast_shapes(*(array.shape for array in self.given.values()))

    def each(self, search: Callable[[ParameterLine], tuple[Worst, str]], field: str) -> Result:
        """The worst case on every line, with `.at` and `.side`. A search also names its method."""
        found = [_in_time(search, self._line(index)) for index in np.ndindex(self.shape)]
        table = np.array([worst for worst, _ in found]).reshape(*self.shape, len(Worst._fields))
        value, error, at, side = np.moveaxis(table, -1, 0)
        method = "formula" if all(used == "formula" for _, used in found) else "quadrature"
        return Result(method, {field: Estimate(value, error)}, at=at, side=side.astype(int))

    def _line(self, index: Sequence[int]) -> ParameterLine:
        fixed = {s: float(np.broadcast_to(a, self.shape)[*index]) for s, a in self.given.items()}
        allowed = self._allowed(fixed)
        lo, hi = self.between
        for start, stop in allowed:
            if len(allowed) == 1 or start <= lo < hi <= stop:
                lo, hi = max(lo, start), min(hi, stop)
                if lo < hi:
                    return ParameterLine(self.symbol, lo, hi, fixed)
        raise ModelError(f"{self.symbol} ranges over {allowed}: give between= inside one range")

    def _allowed(self, fixed: Mapping[sp.Symbol, float]) -> list[tuple[float, float]]:
        """From the symbol's assumptions and from what the families demand."""
        symbol, x = self.symbol, sp.Dummy(real=True)
        rule = {**{s: sp.Rational(v) for s, v in fixed.items() if np.isfinite(v)}, symbol: x}
        demands = [c for o in self.model.observations for c, _ in o.constraints if c.has(symbol)]
        whole = Span(
            sp.S.Zero if symbol.is_nonnegative else -sp.oo,
            sp.S.Zero if symbol.is_nonpositive else sp.oo,
        )
        condition = sp.And(*(demand.xreplace(rule) for demand in demands))
        if missing := sorted(map(str, condition.free_symbols - {x})):
            raise ModelError(f"no value is given for {', '.join(missing)}")
        try:
            found = spans(condition, x, whole, discrete=False)
        except NoFormulaError:
            found = [whole]  # `evaluate` still refuses a point that breaks a demand
        return [(float(span.lo), float(span.hi)) for span in found]


def _in_time(
    search: Callable[[ParameterLine], tuple[Worst, str]], line: ParameterLine
) -> tuple[Worst, str]:
    remedy = f"Narrow the range of {line.symbol} with between="
    return TimeLimit.WORST_CASE.require(lambda: search(line), LimitError, remedy)


def _read_between(between: Between) -> tuple[float, float]:
    try:
        lo, hi = (-np.inf, np.inf) if between is None else map(float, between)
    except (TypeError, ValueError):
        lo = hi = np.nan
    if not lo < hi:
        raise ModelError(f"between must be two numbers, the lower first, not {between!r}")
    return lo, hi
