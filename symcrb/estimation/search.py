"""A posterior's three estimators where they have no formula, for many data sets at once."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import sympy as sp
from scipy.optimize.elementwise import bracket_root, find_root

from symcrb.algebra.logs import derivative
from symcrb.errors import ModelError, NoFormulaError
from symcrb.estimation.posterior import Posterior
from symcrb.kernels import Program
from symcrb.numeric.cuts import Cuts
from symcrb.numeric.quadrature import Formulas
from symcrb.problem.derived import Values
from symcrb.symbolic.unsolved import UnsolvedLaw

Arrays = Sequence[np.ndarray]
_TOLERANCE = 1e-12
_EPS = np.finfo(float).eps


class Search:
    """Each array is flat and belongs to one of `args`. Results are values stacked on errors.

    An error is infinite where the search failed.
    """

    def __init__(self, posterior: Posterior, args: Sequence[sp.Symbol]) -> None:
        if posterior.prior.table:
            raise NoFormulaError(
                "the order of the prior's values is not known: give them as numbers"
            )
        self.posterior, self.prior, self.args = posterior, posterior.prior, list(args)
        self.cut = sp.Dummy(real=True)
        self._ends = Program([self.prior.lo, self.prior.hi], self.args)
        self._height = Program([posterior.log_weight], [*args, posterior.symbol])

    def mmse(self, arrays: Arrays, count: int) -> np.ndarray:
        return np.broadcast_to(self._mean.run(arrays, _TOLERANCE)[:, 0], (2, count))

    def map(self, arrays: Arrays, count: int) -> np.ndarray:
        """The highest of the ends, kinks and turning points."""
        cells = self._turns(arrays, count, False)
        places = np.where(np.tile(cells.lo <= cells.hi, 2), np.c_[cells.lo, cells.hi], np.nan)
        places = np.where(np.isfinite(places), places, np.nan)
        # The density may jump at a place, or be undefined just there, so look to both sides.
        step = 0 if self.prior.discrete else np.maximum(4 * _EPS * np.abs(places), 1e-300)
        lo, hi = (end[:, None] for end in self._domain(arrays, count))
        heights = np.full(places.shape, -np.inf)
        for near in (places - step, places, places + step):
            (height,), _ = self._height.estimate(*(a[:, None] for a in arrays), near)
            heights = np.fmax(heights, np.where((near >= lo) & (near <= hi), height, np.nan))
        rows, best = np.arange(count), heights.argmax(axis=1)
        found, blur = places[rows, best], np.tile(cells.blur, 2)[rows, best]
        return np.array([found, np.where(heights[rows, best] > -np.inf, blur, np.inf)])

    def mmae(self, arrays: Arrays, count: int) -> np.ndarray:
        """The root of the log odds that the variable is below a cut."""
        lo, hi = self._domain(arrays, count)
        rows = np.arange(count)

        def balance(cut: np.ndarray, at: np.ndarray) -> np.ndarray:
            cut, at = np.broadcast_arrays(cut, at)
            inputs = [*(a[at.ravel().astype(int)] for a in arrays), cut.ravel()]
            odds = self._odds.run(inputs, _TOLERANCE)[0, 0].reshape(cut.shape)
            return np.arcsinh(np.clip(odds, -1e300, 1e300))

        start = np.clip(np.nan_to_num(self.map(arrays, count)[0]), lo, hi)
        reach = np.where(start == 0, 1.0, np.abs(start) / 8)
        lo = lo - self.prior.discrete
        first, last = (
            np.maximum(start - reach, (lo + start) / 2),
            np.minimum(start + reach, (hi + start) / 2),
        )
        bracket = bracket_root(
            balance, first, last, xmin=lo, xmax=hi, factor=8, args=(rows,), maxiter=200
        )
        tolerances = {"xatol": 0.25} if self.prior.discrete else {"xrtol": 1e-14, "fatol": 1e-14}
        root = find_root(balance, bracket.bracket, args=(rows,), tolerances=tolerances, maxiter=300)
        solved = bracket.success & root.success
        if self.prior.discrete:
            return np.array([np.floor(root.bracket[1]), np.where(solved, 0.0, np.inf)])
        return np.array([root.x, np.where(solved, self._blur(arrays, root.x), np.inf)])

    def _blur(self, arrays: Arrays, median: np.ndarray) -> np.ndarray:
        """What the odds leave open: their residual and error, over their slope."""
        (odds, log_density), (error, _) = self._at_median.run([*arrays, median], _TOLERANCE)
        return (np.abs(odds) + error) / (4 * np.exp(log_density)) + _EPS * np.abs(median)

    def _domain(self, arrays: Arrays, count: int) -> list[np.ndarray]:
        return [np.broadcast_to(end, count) for end in self._ends.plain(*arrays)]

    @cached_property
    def _mean(self) -> Formulas:
        return Formulas([self.posterior.mean], self.args)

    @cached_property
    def _turns(self) -> Cuts:
        x, height = self.posterior.symbol, self.posterior.log_weight
        slope = (
            height.xreplace({x: x + 1}) - height if self.prior.discrete else derivative(height, x)
        )
        rising = sp.Gt(slope, 0, evaluate=False)
        law = UnsolvedLaw(self.prior, rising, self.posterior.log_likelihood)
        return Cuts(law.measure, (), self.args)

    @cached_property
    def _log_odds(self) -> sp.Expr:
        x = self.posterior.symbol
        below, above = (self.posterior.given(side) for side in (x <= self.cut, x > self.cut))
        return below.log_probability - above.log_probability

    @cached_property
    def _odds(self) -> Formulas:
        return Formulas([self._log_odds], [*self.args, self.cut])

    @cached_property
    def _at_median(self) -> Formulas:
        posterior = self.posterior
        height = posterior.log_weight.xreplace({posterior.symbol: self.cut})
        return Formulas([self._log_odds, height - posterior.log_evidence], [*self.args, self.cut])


def flattened(args: Sequence[sp.Symbol], values: Values) -> tuple[tuple[int, ...], Arrays]:
    """The batch shape, and a flat array for each of `args`."""
    if missing := [symbol.name for symbol in args if symbol not in values]:
        raise ModelError(f"no value is given for {', '.join(missing)}")
    shape = np.broadcast_shapes(*(array.shape for array in values.values()))
    return shape, [np.broadcast_to(values[symbol], shape).ravel() for symbol in args]
