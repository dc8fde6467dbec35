"""A posterior's three estimators where they have no formula, for many data sets at once."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import sympy as sp

from symcrb.algebra.logs import derivative
from symcrb.compiler.integration import Nodes, Pieces, locate_peak
from symcrb.compiler.integration.roots import Function, sign_changes
from symcrb.compiler.kernels import Program
from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.unsolved import UnsolvedLaw
from symcrb.moments.quadrature.cuts import Cuts
from symcrb.moments.quadrature.quadrature import Formulas
from symcrb.moments.quadrature.roots import Arrays, row_function
from symcrb.moments.quadrature.special_points import Values
from symcrb.topics.posterior import Posterior

_TOLERANCE = 1e-12
_EPS = np.finfo(float).eps
_MOST_STEPS = 120
_FAR = 1e300


class NumericalEstimates:
    """Each array is flat and belongs to one of `args`. Results are values stacked on errors.

    An error is infinite where the search failed.
    """

    def __init__(self, posterior: Posterior, args: Sequence[sp.Symbol]) -> None:
        if posterior.prior.table:
            raise NoFormulaError(
                "the order of the prior's values is not known: give them as numbers"
            )
        self.posterior, self.prior, self.args = posterior, posterior.prior, list(args)
        self._density = WeightedDensity(self.prior, self.args, posterior.log_likelihood)

    def mmse(self, arrays: Arrays, count: int) -> np.ndarray:
        return np.broadcast_to(self._mean.run(arrays, _TOLERANCE)[:, 0], (2, count))

    def map(self, arrays: Arrays, count: int) -> np.ndarray:
        """The highest of the ends, the kinks and the turning points."""
        ends, height = self._density.ends(arrays, count), self._density.height(arrays)
        roots, widths = sign_changes(row_function(self._slope, arrays), height, ends, "the slope")
        places, blur = np.c_[ends, roots], np.c_[np.zeros_like(ends), widths]
        if self.prior.discrete:
            places = np.concatenate([np.floor(places) + step for step in (0, 1, 2)], axis=1)
            blur, step = np.zeros_like(places), 0.0
        else:  # the density may jump at a place, or be undefined just there
            step = np.maximum(4 * _EPS * np.abs(places), 1 / _FAR)
        rows, heights = np.arange(count), np.full(places.shape, -np.inf)
        for near in (places - step, places, places + step):
            inside = np.isfinite(near) & (near >= ends[:, :1]) & (near <= ends[:, -1:])
            level, error = height(np.nonzero(inside)[0], near[inside])
            sure = np.where(np.isinf(level), level, level - error)
            heights[inside] = np.fmax(heights[inside], sure)
        best = heights.argmax(axis=1)
        found = heights[rows, best] > -np.inf
        return np.array([places[rows, best], np.where(found, blur[rows, best], np.inf)])

    def mmae(self, arrays: Arrays, count: int) -> np.ndarray:
        """Newton's method on the log odds of being below a cut, within a shrinking bracket."""
        ends, discrete = self._density.ends(arrays, count), self.prior.discrete
        lo, hi = np.clip(ends[:, 0] - discrete, -_FAR, _FAR), np.clip(ends[:, -1], -_FAR, _FAR)
        cut = self._bracketed(self._density.bulk(arrays, count), lo, hi)
        blur = np.full(count, np.inf)
        for atom in self._atoms:
            (place, below, above), _ = np.broadcast_to(atom.run(arrays, _TOLERANCE), (2, 3, count))
            holds = (np.maximum(below, above) <= -np.log(2)) & (blur > 0)
            cut[holds], blur[holds] = place[holds], 0.0
        rows = np.flatnonzero(blur)
        for _ in range(_MOST_STEPS if rows.size else 0):
            inputs = [*(array[rows] for array in arrays), cut[rows]]
            (below, above, height), errors = self._sides.run(inputs, _TOLERANCE)
            odds, noise = below - above, errors[0] + errors[1]
            slope = np.exp(height - below) + np.exp(height - above)
            lo[rows] = np.where(odds < -noise, cut[rows], lo[rows])
            hi[rows] = np.where(odds >= -noise, cut[rows], hi[rows])
            if discrete:
                done = hi[rows] - lo[rows] <= 1
                cut[rows[done]], blur[rows[done]] = hi[rows[done]], 0.0
            else:
                floor = noise + 4 * _EPS * np.abs(cut[rows]) * slope
                done = (np.abs(odds) <= _TOLERANCE + floor) & np.isfinite(floor)
                blur[rows[done]] = ((np.abs(odds) + floor) / slope)[done]
            guess, rows = (cut[rows] - odds / slope)[~done], rows[~done]
            if not rows.size:
                break
            cut[rows] = self._bracketed(guess, lo[rows], hi[rows])
        return np.array([cut, blur])

    def _bracketed(self, guess: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
        """The guess if it is strictly inside, and otherwise a middle on a logarithmic scale."""
        middle = np.sinh((np.arcsinh(lo) + np.arcsinh(hi)) / 2)
        # Beside an open end, the next trial stays within sight of the other end.
        reach = 1 + 4 * np.minimum(np.abs(lo), np.abs(hi))
        middle = np.where(
            np.abs(lo) < np.abs(hi), np.fmin(middle, lo + reach), np.fmax(middle, hi - reach)
        )
        middle = np.where((lo == 0) & (hi < 1), hi * np.sqrt(hi) / 2, middle)
        middle = np.where((lo > 0) & (hi < 1), np.sqrt(lo) * np.sqrt(hi), middle)
        if self.prior.discrete:
            return np.clip(
                np.round(np.where((lo <= guess) & (guess <= hi), guess, middle)), lo + 1, hi - 1
            )
        return np.where((lo < guess) & (guess < hi), guess, middle)

    @cached_property
    def _atoms(self) -> list[Formulas]:
        """Each one's place, and the log probabilities of its two sides."""
        posterior, x = self.posterior, self.posterior.symbol
        return [
            Formulas(
                [at, *(posterior.log_mass(s) - posterior.log_evidence for s in (x < at, x > at))],
                self.args,
            )
            for at, _ in posterior.atoms
        ]

    @cached_property
    def _mean(self) -> Formulas:
        return Formulas([self.posterior.expectation], self.args)

    @cached_property
    def _slope(self) -> Program:
        x, height = self.posterior.symbol, self.posterior.log_weight
        slope = (
            height.xreplace({x: x + 1}) - height if self.prior.discrete else derivative(height, x)
        )
        return Program([slope], [*self.args, x])

    @cached_property
    def _sides(self) -> Formulas:
        """The log weights below a cut, above it, and at it."""
        x, cut = self.posterior.symbol, sp.Dummy(real=True)
        masses = [self.posterior.log_mass(side) for side in (x <= cut, x > cut)]
        return Formulas([*masses, self.posterior.log_weight.xreplace({x: cut})], [*self.args, cut])


class WeightedDensity:
    """The law's density times `exp(extra)`. Each array is flat and belongs to one of `args`."""

    def __init__(self, law: Scalar, args: Sequence[sp.Symbol], extra: sp.Expr = sp.S.Zero) -> None:
        self.law, self.args, self.extra = law, args, extra
        self._cuts = Cuts(UnsolvedLaw(law, sp.true, extra).measure, (), args)

    def ends(self, arrays: Arrays, count: int) -> np.ndarray:
        """Each row's two ends, with its kinks and likely peaks between them, in order."""
        cells = self._cuts(arrays, count, False)
        places = np.where(np.tile(cells.lo <= cells.hi, 2), np.c_[cells.lo, cells.hi], np.nan)
        return np.sort(np.where(np.isnan(places), np.nanmin(places, axis=1, keepdims=True), places))

    def pieces(self, arrays: Arrays, count: int) -> Pieces:
        cells = self._cuts(arrays, count, False)
        used = cells.lo <= cells.hi
        return Pieces(np.nonzero(used)[0], cells.lo[used], cells.hi[used], count, self.law.discrete)

    def height(self, arrays: Arrays) -> Function:
        return row_function(self._height, arrays)

    def bulk(self, arrays: Arrays, count: int) -> np.ndarray:
        """A point among most of each row's mass."""

        def weight(rows: np.ndarray, anchor: np.ndarray, offset: np.ndarray) -> Nodes:
            level, error = self.height(arrays)(rows, anchor + offset)
            return Nodes(level, np.ones((1, level.size)), error, np.zeros((1, level.size)))

        return locate_peak(weight, self.pieces(arrays, count))

    @cached_property
    def _height(self) -> Program:
        return Program([self.law.log_density + self.extra], [*self.args, self.law.symbol])


def flattened(args: Sequence[sp.Symbol], values: Values) -> tuple[tuple[int, ...], Arrays]:
    """The batch shape, and a flat array for each of `args`."""
    if missing := [symbol.name for symbol in args if symbol not in values]:
        raise ModelError(f"no value is given for {', '.join(missing)}")
    shape = np.broadcast_shapes(*(array.shape for array in values.values()))
    return shape, [np.broadcast_to(values[symbol], shape).ravel() for symbol in args]
