"""Points at which to try the selection regions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.checks.rows import Rows
from symcrb.kernels import Program
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.numeric.cuts import Cuts
from symcrb.symbolic.unsolved import Measure

_TRIALS = 4096  # for several variables, shared among the rows


class _Range(NamedTuple):
    lo: sp.Expr = -sp.oo
    hi: sp.Expr = sp.oo
    discrete: bool = False
    listed: tuple[sp.Expr, ...] = ()


class Trials:
    """A sample is tried as some copies of one point, and the rest of another.

    `shown` gives each observation or sum that the regions use in terms of `variables`.
    """

    def __init__(self, regions: sp.Tuple, observations: Sequence[Observation]) -> None:
        self.ranges: dict[sp.Symbol, _Range] = {}
        self.shown: dict[sp.Expr, sp.Expr] = {}
        for observation in observations:
            if used := [symbol for symbol in observation.symbols if regions.has(symbol)]:
                self._add(observation, used, regions)
        self.regions, self.variables = regions.xreplace(self.shown), list(self.ranges)
        ends = (end for span in self.ranges.values() for end in (span.lo, span.hi, *span.listed))
        self.symbols = sorted(sp.Tuple(self.regions, *ends).free_symbols - {*self.ranges}, key=str)
        self._cuts = {x: self._cuts_of(x) for x in self.ranges}

    def _add(self, observation: Observation, used: Sequence[sp.Symbol], regions: sp.Tuple) -> None:
        law, span = observation.single, _Range()
        if isinstance(law, Scalar):
            span = _Range(law.lo, law.hi, law.discrete, tuple(value for value, _ in law.table))
        self.ranges |= dict.fromkeys(used, span)
        if not isinstance(observation, Repeated):
            self.shown |= {symbol: symbol for symbol in used}
            return
        count, others = sp.Dummy(real=True), {symbol: sp.Dummy(real=True) for symbol in used}
        self.ranges |= dict.fromkeys(others.values(), span)
        self.ranges[count] = _Range(sp.S.Zero, observation.size, discrete=True)

        def total(node: SampleSum) -> sp.Expr:
            sums = {inner: total(inner) for inner in node.body.atoms(SampleSum)}
            first, second = node.body.xreplace(sums), node.body.xreplace(sums | others)
            return count * first + (observation.size - count) * second

        self.shown |= {n: total(n) for n in regions.atoms(SampleSum) if n.args[2].has(*used)}

    def _cuts_of(self, x: sp.Symbol) -> Cuts:
        span, tests = self.ranges[x], self.regions.atoms(sp.Rel)
        own = [test for test in tests if test.free_symbols & {*self.ranges} == {x}]
        # A steep weight stands in for the density, which only tells where to stop looking.
        measure = Measure(x, -sp.Abs(x), sp.true, span.lo, span.hi, sp.sympify(span.discrete))
        return Cuts(measure, own, self.symbols)

    def points(self, rows: Rows) -> np.ndarray:
        """(variable, row, trial). One variable is tried between every two of its thresholds."""
        generator = np.random.default_rng(0)
        count = 0 if len(self.ranges) == 1 else max(64, _TRIALS // rows.count)
        found = [self._draw(x, rows, count, generator) for x in self.ranges]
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
        self, x: sp.Symbol, rows: Rows, count: int, random: np.random.Generator
    ) -> np.ndarray:
        span = self.ranges[x]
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
        reach = random.exponential(size=count) * 10 ** random.uniform(-1, 1.5, count)
        places = np.select(
            [np.isfinite(hi - lo), np.isfinite(lo), np.isfinite(hi)],
            [lo + (hi - lo) * random.random(count), lo + reach, hi - reach],
            reach * random.choice([-1, 1], count),
        )
        return np.round(places) if span.discrete else places
