"""A Bayes risk whose estimate must be searched for at every node of the outer integral."""

from collections.abc import Callable
from functools import partial

import numpy as np
import sympy as sp

from symcrb.compiler.integration import Nodes, Pieces, integrate
from symcrb.deadline import TimeLimit
from symcrb.errors import AccuracyError
from symcrb.model.scalar import Scalar
from symcrb.moments.quadrature.numbers import Estimate
from symcrb.moments.quadrature.quadrature import Formulas
from symcrb.problem.derived import Values
from symcrb.topics.estimation.landscape import Arrays, Landscape, flattened
from symcrb.topics.estimation.posterior import Posterior
from symcrb.topics.estimation.search import Search

# Nodes this far below a typical one get no search. The second depth is for heavy tails.
_DEPTHS = (40.0, 140.0)
_RIM = 8.0  # the faintest nodes that do get one show whether the rest could have counted
_DOUBLINGS = np.split(np.arange(-60, 200), range(68, 260, 8))  # in batches, from the start outward


def searched_risk(
    posterior: Posterior,
    observed: Scalar,
    estimator: str,
    loss: str,
    values: Values,
    rtol: float,
) -> Estimate:
    outer = _Outer(posterior, observed, estimator, loss)
    shape, arrays = flattened(outer.args, values)
    found = np.empty((2, int(np.prod(shape))))
    for row in range(found.shape[1]):
        point = [array[[row]] for array in arrays]
        with np.errstate(all="ignore"):
            pair = TimeLimit.BAYES_RISK.attempt(partial(outer.risk, point, rtol))
        if pair is None:
            raise AccuracyError(
                f"quadrature cannot reach a relative error of {rtol:g} in the Bayes risk. "
                "It may be infinite; if it is not, raise rtol"
            )
        found[:, row] = pair
    return Estimate(*(part.reshape(shape)[()] for part in found))


class _Outer:
    def __init__(self, posterior: Posterior, observed: Scalar, estimator: str, loss: str) -> None:
        self.observed, t = observed, observed.symbol
        inputs = (posterior.prior.inputs | observed.inputs) - {posterior.symbol}
        self.args = sorted(inputs, key=str)
        self.estimate = getattr(Search(posterior, [*self.args, t]), estimator)
        self.weight = Formulas([posterior.log_evidence], [*self.args, t])
        self.absolute, estimate = loss == "absolute", sp.Dummy(real=True)
        self.loss = Formulas([posterior.loss(loss, estimate)], [*self.args, t, estimate])
        self.marginal = Landscape(posterior.marginal(observed), self.args)
        self.prior = Landscape(posterior.prior, self.args)
        self.given_parameter = Landscape(observed, [*self.args, posterior.symbol])

    def risk(self, point: list[np.ndarray], rtol: float) -> tuple[float, float] | None:
        """The risk and its error, if that meets the tolerance."""
        attempts = (self._attempt(point, rtol, depth) for depth in _DEPTHS)
        return next((pair for pair in attempts if pair[1] <= rtol * pair[0]), None)

    def _attempt(self, point: list[np.ndarray], rtol: float, depth: float) -> tuple[float, float]:
        inner, rim = rtol / 1000, [0.0]

        def weight(t: np.ndarray) -> np.ndarray:
            return self.weight.run(np.broadcast_arrays(*point, t), inner)[:, 0]

        if self.observed.table:
            values = np.array([float(value) for value, _ in self.observed.table])
            pieces = Pieces(np.zeros(values.size, dtype=int), values, values, 1, True)
            typical, floor = values[0], -np.inf
        else:
            (typical,) = self.given_parameter.bulk([*point, self.prior.bulk(point, 1)], 1)
            floor = weight(np.array([typical]))[0, 0] - depth
            pieces = _trimmed(self.marginal.pieces(point, 1), weight, typical, floor)

        def integrand(_: np.ndarray, anchor: np.ndarray, offset: np.ndarray) -> Nodes:
            t = anchor + offset
            (level, error), loss = weight(t), np.zeros((2, t.size))
            if (due := level > floor).any():
                loss[:, due] = self._loss(np.broadcast_arrays(*point, t[due]), inner)
                faint = due & (level < floor + _RIM)
                rim.extend((np.exp(level) * loss[0] * np.abs(t - typical))[faint])
            ones = np.ones((1, t.size))
            return Nodes(level, np.r_[loss[:1], ones], error, np.r_[loss[1:], 0 * ones])

        totals = integrate(integrand, pieces, 2, rtol / 4)
        scale = np.exp(totals.log_scale[0])
        (risk, mass), error = scale * totals.value[:, 0], scale * totals.error[0, 0]
        # The marginal's mass is 1, so a part of the range that was missed shows.
        return risk, error + depth * np.max(rim) + risk * abs(mass - 1)

    def _loss(self, inputs: Arrays, rtol: float) -> np.ndarray:
        estimate, blur = self.estimate(inputs, inputs[-1].size)
        value, error = self.loss.run([*inputs, estimate], rtol)[:, 0]
        # The two losses change by at most 1 and 2 sqrt(loss) for each unit of the estimate.
        return np.array([value, error + blur * (1 if self.absolute else 2 * np.sqrt(value))])


def _trimmed(
    pieces: Pieces, weight: Callable[[np.ndarray], np.ndarray], start: float, floor: float
) -> Pieces:
    """Without the far ends, where the marginal is faint and its log has lost its digits."""

    def reach(side: int) -> float:
        for powers in _DOUBLINGS:
            places = start + side * 2.0**powers
            places = np.round(places) if pieces.discrete else places
            places = np.clip(places, pieces.lo.min(), pieces.hi.max())
            level, error = weight(places)
            bright = np.flatnonzero(level - error > floor).max(initial=-1)
            if bright + 1 < places.size or places[-1] in (pieces.lo.min(), pieces.hi.max()):
                break
        return places[min(bright + 1, places.size - 1)]

    lo, hi = np.maximum(pieces.lo, reach(-1)), np.minimum(pieces.hi, reach(1))
    kept = lo <= hi if pieces.discrete else lo < hi
    return Pieces(pieces.rows[kept], lo[kept], hi[kept], 1, pieces.discrete)
