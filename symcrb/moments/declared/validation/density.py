"""A user's own density must be nonnegative and integrate to one."""

from collections.abc import Collection

import numpy as np
import sympy as sp

from symcrb.algebra.kinks import switches
from symcrb.compiler.kernels import Program
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.validation.rows import Rows
from symcrb.moments.formula.unsolved import Unsolved, UnsolvedLaw
from symcrb.moments.quadrature.cuts import Cuts
from symcrb.moments.quadrature.quadrature import Formulas

_TOLERANCE, _MOST_ERROR = 1e-9, 1e-3
_REACHES = np.r_[
    np.geomspace(1e-18, 1e18, 145), np.linspace(0.02, 0.98, 25) / np.linspace(0.98, 0.02, 25)
]


class DensityCheck:
    def __init__(self, scalar: Scalar, parameters: Collection[sp.Symbol]) -> None:
        self.scalar, self.symbols = scalar, sorted(scalar.inputs, key=str)
        self.has_constants = not scalar.inputs <= set(parameters)
        # A smooth total that is 1 over any range of the symbols is 1 wherever it is finite.
        self.smooth = not any(switches(scalar.formulas, symbol) for symbol in self.symbols)
        inside = {scalar.symbol: sp.Dummy(positive=True)} if scalar.lo.is_nonnegative else {}
        self.every_point = not (self.smooth and scalar.density.xreplace(inside).is_nonnegative)
        measure = UnsolvedLaw(scalar, sp.true).measure
        total = (
            sp.Add(*(mass for _, mass in scalar.table))
            if scalar.table
            else sp.exp(Unsolved(measure))
        )
        self.total = Formulas([total], self.symbols)
        self.cuts = Cuts(measure, (), self.symbols)
        self.density = Program([scalar.density], [*self.symbols, scalar.symbol])

    def faults(self, rows: Rows) -> dict[int, str]:
        places, negative = self._negative(rows)
        total, wrong = self._totals(rows)
        x, verb = self.scalar.symbol, "sums" if self.scalar.discrete else "integrates"
        faults = {}
        for row in np.flatnonzero(wrong | negative.any(axis=1)).tolist():
            if negative[row].any():
                fault = f"is negative or undefined at {x} = {places[row][negative[row]][0]:g}"
            elif np.isnan(total[row]):
                fault = "has a total probability that quadrature cannot confirm to be 1"
            else:
                fault = f"{verb} to {total[row]:.12g} instead of 1"
            faults[row] = (
                f"the density of {x} {fault}{rows.describe(row)}. Check its constant, its domain "
                "and the range of its parameters"
            )
        return faults

    def is_hopeless(self, probes: Rows) -> bool:
        """Negative at one place whatever the values, or with a total that no values make 1."""
        scalar, x = self.scalar, self.scalar.symbol
        places, negative = self._negative(probes)
        for place in map(sp.Rational, places[0][negative[0]]):
            inside = (place >= scalar.lo) & (place <= scalar.hi)
            if inside is sp.true and scalar.density.xreplace({x: place}).is_negative:
                return True
        if any(e.is_infinite and scalar.log_density.subs(x, e) == sp.oo for e in scalar.domain[:2]):
            return True
        totals = self._totals(probes)[0][~negative.any(axis=1)]
        if len(totals := totals[np.isfinite(totals)]) < 2:
            return False
        steady = np.allclose(totals, totals[0], _TOLERANCE, 0)
        return self.smooth and (steady or not self.has_constants)

    def usual_fault(self, probes: Rows) -> str | None:
        """If its total is never 1 where it could be a density, a general formula would be wrong."""
        total, wrong = self._totals(probes)
        fair = np.isfinite(total) & ~self._negative(probes)[1].any(axis=1)
        if fair.any() and wrong[fair].all():
            return self.faults(probes)[int(np.argmax(fair))]
        return None

    def _totals(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The total probability, and where it is not 1. One that is in doubt is NaN."""
        with np.errstate(all="ignore"):
            found = self.total.run(rows.arrays, 1e-12)
            total, error = (np.broadcast_to(part[0], rows.count) for part in found)
            settled = error < _MOST_ERROR
            near = np.abs(total - 1) <= _TOLERANCE + np.where(settled, error, 0)
            return np.where(settled | near | np.isinf(total), total, np.nan), ~near

    def _negative(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            places = self._places(rows)
            (height,), (noise,) = self.density.estimate(*(a[:, None] for a in rows.arrays), places)
            return places, (height < -noise) | (np.isnan(height).all(axis=1, keepdims=True))

    def _places(self, rows: Rows) -> np.ndarray:
        cells = self.cuts(rows.arrays, rows.count, careful=False)
        lo, hi = (np.where(cells.lo <= cells.hi, end, np.nan)[..., None] for end in cells[:2])
        reach = np.where(np.isinf(lo), hi - _REACHES, lo + _REACHES)
        between = lo + (hi - lo) * _REACHES / (1 + _REACHES)
        places = np.where(np.isfinite(hi - lo), between, reach)
        # On an end itself, the density may belong to the next stretch.
        inner = self.scalar.discrete | ((lo < places) & (places < hi))
        places = np.where(inner, places, np.nan).reshape(rows.count, -1)
        places = np.where(np.isnan(places), np.nanmax(places, axis=1, keepdims=True), places)
        return np.round(places) if self.scalar.discrete else places
