"""Where a log weight on a variable's domain ends, kinks and peaks, for many rows of values."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import sympy as sp

from symcrb.compiler.integration import Nodes, Pieces, locate_peak
from symcrb.compiler.integration.roots import Function
from symcrb.compiler.kernels import Program
from symcrb.errors import ModelError
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.unsolved import UnsolvedLaw
from symcrb.moments.quadrature.cuts import Cuts
from symcrb.moments.quadrature.roots import row_function
from symcrb.problem.derived import Values

Arrays = Sequence[np.ndarray]


class Landscape:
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
