"""A user's own density must be nonnegative and integrate to one."""

import numpy as np
import sympy as sp

from symcrb.checks.rows import Rows
from symcrb.kernels import Program
from symcrb.model.scalar import Scalar
from symcrb.numeric.cuts import Cuts
from symcrb.numeric.quadrature import Formulas
from symcrb.symbolic.unsolved import Unsolved, UnsolvedLaw

_TOLERANCE = 1e-9
_SHARES = np.r_[1e-6, 1e-3, np.linspace(0.02, 0.98, 25), 1 - 1e-3, 1 - 1e-6]


class DensityCheck:
    def __init__(self, scalar: Scalar) -> None:
        self.scalar, self.symbols = scalar, sorted(scalar.inputs, key=str)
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
        x, verb = self.scalar.symbol, "sums" if self.scalar.discrete else "integrates"
        with np.errstate(all="ignore"):
            found = self.total.run(rows.arrays, 1e-12)
            total, error = (np.broadcast_to(part[0], rows.count) for part in found)
            places = self._places(rows)
            (height,), (noise,) = self.density.estimate(*(a[:, None] for a in rows.arrays), places)
            wrong = (np.abs(total - 1) > _TOLERANCE + error) | np.isinf(total)
            negative = (height < -noise) | (np.isnan(height).all(axis=1, keepdims=True))
        faults = {}
        for row in np.flatnonzero(wrong | negative.any(axis=1)).tolist():
            if negative[row].any():
                fault = f"is negative or undefined at {x} = {places[row][negative[row]][0]:g}"
            else:
                fault = f"{verb} to {total[row]:.12g} instead of 1"
            faults[row] = (
                f"the density of {x} {fault}{rows.describe(row)}. Check its constant, its domain "
                "and the range of its parameters"
            )
        return faults

    def _places(self, rows: Rows) -> np.ndarray:
        cells = self.cuts(rows.arrays, rows.count, careful=False)
        lo, hi = (np.where(cells.lo <= cells.hi, end, np.nan)[..., None] for end in cells[:2])
        reach = _SHARES / (1 - _SHARES)
        places = np.where(
            np.isinf(lo), np.where(np.isinf(hi), np.log(reach), hi - reach), lo + reach
        )
        places = np.where(np.isfinite(hi - lo), lo + (hi - lo) * _SHARES, places).reshape(
            rows.count, -1
        )
        places = np.where(np.isnan(places), np.nanmax(places, axis=1, keepdims=True), places)
        return np.round(places) if self.scalar.discrete else places
