"""A Bayes risk whose estimate must be searched for at every node of the outer integral."""

import numpy as np
import sympy as sp

from symcrb.deadline import within
from symcrb.errors import AccuracyError
from symcrb.estimation.posterior import Posterior
from symcrb.estimation.search import Search, flattened
from symcrb.integration import Nodes, Pieces, integrate, locate_peak
from symcrb.model.scalar import Scalar
from symcrb.numeric.cuts import Cuts
from symcrb.numeric.numbers import Estimate
from symcrb.numeric.quadrature import Formulas
from symcrb.problem.derived import Values
from symcrb.symbolic.unsolved import UnsolvedLaw

_FAINT = 45.0  # nodes this far below the marginal's peak get no search
_RIM = 8.0  # the faintest nodes that do get one show whether the rest could have counted
_SECONDS = 120.0  # for one set of constants


def searched_risk(
    posterior: Posterior,
    observed: Scalar,
    estimator: str,
    loss: sp.Lambda,
    values: Values,
    rtol: float,
) -> Estimate:
    """`loss` is the posterior's expected loss as a function of the estimate."""
    outer = _Outer(posterior, observed, estimator, loss)
    shape, arrays = flattened(outer.args, values)
    found = np.empty((2, int(np.prod(shape))))
    for row in range(found.shape[1]):
        point = [array[[row]] for array in arrays]
        with np.errstate(all="ignore"):
            pair = within(_SECONDS, lambda point=point: outer.risk(point, rtol))  # type: ignore[misc]
        if pair is None or not pair[1] <= rtol * pair[0]:
            raise AccuracyError(
                f"quadrature cannot reach a relative error of {rtol:g} in the Bayes risk. "
                "It may be infinite; if it is not, raise rtol"
            )
        found[:, row] = pair
    return Estimate(*(part.reshape(shape)[()] for part in found))


class _Outer:
    def __init__(
        self, posterior: Posterior, observed: Scalar, estimator: str, loss: sp.Lambda
    ) -> None:
        self.observed, t = observed, observed.symbol
        inputs = (posterior.prior.inputs | observed.inputs) - {posterior.symbol}
        self.args = sorted(inputs, key=str)
        self.estimate = getattr(Search(posterior, [*self.args, t]), estimator)
        self.weight = Formulas([posterior.log_evidence], [*self.args, t])
        self.loss = Formulas([loss.expr], [*self.args, t, *loss.variables])
        self.cuts = Cuts(UnsolvedLaw(posterior.marginal(observed), sp.true).measure, (), self.args)

    def risk(self, point: list[np.ndarray], rtol: float) -> tuple[float, float]:
        inner, rim = rtol / 1000, [0.0]

        def inputs(anchor: np.ndarray, offset: np.ndarray) -> list[np.ndarray]:
            return list(np.broadcast_arrays(*point, anchor + offset))

        def weight(_: np.ndarray, *place: np.ndarray) -> Nodes:
            (level,), (error,) = self.weight.run(inputs(*place), inner)
            return Nodes(level, np.ones((1, level.size)), error, np.zeros((1, level.size)))

        pieces = self._pieces(point)
        peak = locate_peak(weight, pieces)
        floor = weight(peak, peak, 0 * peak).log_weight[0] - _FAINT

        def integrand(rows: np.ndarray, *place: np.ndarray) -> Nodes:
            level, _, error, _ = weight(rows, *place)
            due, loss = level + np.fmin(error, 1) > floor, np.zeros((2, 1, rows.size))
            if due.any():
                at = [array[due] for array in inputs(*place)]
                estimate, blur = self.estimate(at, at[-1].size)
                loss[..., due] = self.loss.run([*at, estimate], inner)
                loss[1, 0, due] += blur * (2 * np.sqrt(loss[0, 0, due]) + 1)
                share = np.exp(level[due]) * loss[0, 0, due] * np.abs(at[-1] - peak)
                rim.extend(share[level[due] < floor + _RIM])
            return Nodes(level, loss[0], error, loss[1])

        totals = integrate(integrand, pieces, 1, rtol / 4)
        scale = np.exp(totals.log_scale[0])
        return scale * totals.value[0, 0], scale * totals.error[0, 0] + _FAINT * np.max(rim)

    def _pieces(self, point: list[np.ndarray]) -> Pieces:
        if self.observed.table:
            lo = hi = np.array([float(value) for value, _ in self.observed.table])
        else:
            cells = self.cuts(point, 1, False)
            lo, hi = (end[cells.lo <= cells.hi] for end in (cells.lo, cells.hi))
        return Pieces(np.zeros(lo.size, dtype=int), lo, hi, 1, self.observed.discrete)
