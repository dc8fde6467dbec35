"""Points at which to try the selection regions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.compiler.kernels import Program
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.validation.rows import Rows
from symcrb.moments.formula.unsolved import Measure
from symcrb.moments.quadrature.cuts import Cuts

_TRIALS = 4096  # for several variables, shared among the rows
_DECADES = 15


class _Range(NamedTuple):
    lo: sp.Expr = -sp.oo
    hi: sp.Expr = sp.oo
    discrete: bool = False
    listed: tuple[sp.Expr, ...] = ()


class Trials:
    """A sample is tried as some copies of one point, and the rest of another.

    `shown` gives each observation or sum that the regions use in terms of `variables`. Where
    `occurs` is false, a density is zero.
    """

    def __init__(self, regions: sp.Tuple, observations: Sequence[Observation]) -> None:
        self.occurs: Boolean = sp.true
        self.ranges: dict[sp.Symbol, _Range] = {}
        self.shown: dict[sp.Expr, sp.Expr] = {}
        mentioned = regions.free_symbols
        for observation in observations:
            if used := [symbol for symbol in observation.symbols if symbol in mentioned]:
                self._add(observation, used, regions)
        self.regions, self.variables = regions.xreplace(self.shown), list(self.ranges)
        ends = (end for span in self.ranges.values() for end in (span.lo, span.hi, *span.listed))
        everything = sp.Tuple(self.regions, self.occurs, *ends, *self.shown.values())
        self.symbols = sorted(everything.free_symbols - {*self.ranges}, key=str)
        self._cuts = {x: self._cuts_of(x) for x in self.ranges}

    def _add(self, observation: Observation, used: Sequence[sp.Symbol], regions: sp.Tuple) -> None:
        law, span, occurs = observation.single, _Range(), sp.true
        if isinstance(law, Scalar):
            occurs = law.occurs
            span = _Range(law.lo, law.hi, law.discrete, tuple(value for value, _ in law.table))
        self.ranges |= dict.fromkeys(used, span)
        self.occurs &= occurs
        if not isinstance(observation, Repeated):
            self.shown |= {symbol: symbol for symbol in used}
            return
        count, others = sp.Dummy(real=True), {symbol: sp.Dummy(real=True) for symbol in used}
        mine = [node for node in regions.atoms(SampleSum) if node.args[2].has(*used)]
        smooth = not (span.discrete or sp.Tuple(*mine).atoms(sp.Function)) and occurs is sp.true
        if smooth and len(mine) == 1:  # equal copies already give it every value that it takes
            count, others = observation.size, {}
        else:
            self.ranges |= dict.fromkeys(others.values(), span)
            self.ranges[count] = _Range(sp.S.Zero, observation.size, discrete=True)
            self.occurs &= occurs.xreplace(others)

        def total(node: SampleSum) -> sp.Expr:
            sums = {inner: total(inner) for inner in node.body.atoms(SampleSum)}
            first, second = node.body.xreplace(sums), node.body.xreplace(sums | others)
            return count * first + (observation.size - count) * second

        self.shown |= {node: total(node) for node in mine}

    def allows(self, place: Mapping[sp.Symbol, sp.Expr]) -> Boolean:
        """The condition that the variables can take these values."""
        tests = [self.occurs.xreplace(place)]
        for x, span in self.ranges.items():
            whole = not span.discrete or bool(span.listed) or bool(place[x].is_integer)
            listed = not span.listed or place[x] in span.listed
            tests += [place[x] >= span.lo, place[x] <= span.hi, whole and listed]
        return sp.And(*tests)

    def _cuts_of(self, x: sp.Symbol) -> Cuts:
        span, tests = self.ranges[x], sp.Tuple(self.regions, self.occurs).atoms(sp.Rel)
        for node in self.regions.atoms(sp.log, sp.Pow):  # where a side stops being real
            if isinstance(node, sp.log) or not node.exp.is_integer:
                tests.add(sp.Gt(node.args[0], 0, evaluate=False))
        own = [test for test in tests if test.free_symbols & {*self.ranges} == {x}]
        # A steep weight stands in for the density, which only tells where to stop looking.
        measure = Measure(x, -sp.Abs(x), sp.true, span.lo, span.hi, sp.sympify(span.discrete))
        return Cuts(measure, own, self.symbols)

    def points(self, rows: Rows) -> np.ndarray:
        """(variable, row, trial). One variable is tried between every two of its thresholds."""
        generator = np.random.default_rng(0)
        count = 0 if len(self.ranges) == 1 else max(64, _TRIALS // rows.count)
        # A third are near 1, a third share some other unit, and in the rest each has its own.
        kind = np.arange(count) * 3 // max(count, 1)
        shared = generator.uniform(-_DECADES, _DECADES, count)
        found = []
        for x in self.ranges:
            own = generator.uniform(-_DECADES, _DECADES, count)
            found.append(self._draw(x, rows, 10 ** np.choose(kind, [0, shared, own]), generator))
        return np.array(found) if found else np.zeros((0, rows.count, 1))

    def between(self, first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
        """Points on the way from the first to the second that the variables can take."""
        points = first + share * (second - first)
        for i, span in enumerate(self.ranges.values()):
            if span.listed:
                points[i] = np.where(share < 0.5, first[i], second[i])
            elif span.discrete:
                points[i] = np.round(points[i])
        return points

    def _draw(
        self, x: sp.Symbol, rows: Rows, units: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        span, count = self.ranges[x], len(units)
        if span.listed:
            listed = Program(span.listed, self.symbols).plain(*rows.arrays)
            options = np.stack([np.broadcast_to(value, rows.count) for value in listed], axis=1)
            return random.choice(options, count, axis=1) if count else options
        cells = self._cuts[x](rows.arrays, rows.count, careful=False)
        used = cells.lo <= cells.hi
        picks = random.integers(2**30, size=count) if count else np.arange(used.shape[1])
        picks = picks % used.sum(axis=1, keepdims=True)
        chosen = np.take_along_axis(np.argsort(~used, kind="stable"), picks, axis=1)
        lo, hi, inside = (np.take_along_axis(part, chosen, axis=1) for part in cells[:3])
        if not count:
            return inside
        reach = units * random.exponential(size=count) * 10 ** random.uniform(-1, 1.5, count)
        places = np.select(
            [np.isfinite(hi - lo), np.isfinite(lo), np.isfinite(hi)],
            [lo + (hi - lo) * random.random(count), lo + reach, hi - reach],
            reach * random.choice([-1, 1], count),
        )
        return np.round(places) if span.discrete else places
