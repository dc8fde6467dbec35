"""The Bayes risk of a posterior's mean, median or mode."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import sympy as sp

from symcrb.compiler.integration import Nodes, Pieces, integrate
from symcrb.deadline import TimeLimit
from symcrb.errors import AccuracyError, LimitError, NoFormulaError
from symcrb.model.names import Given
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.prior_laws import signed_symbol, whole_law
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.unsolved import is_closed
from symcrb.moments.quadrature.numbers import Wanted, numbers
from symcrb.moments.quadrature.quadrature import Formulas
from symcrb.moments.quadrature.roots import Arrays
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Options, Request, first_that_applies
from symcrb.moments.result import Estimate, Result
from symcrb.problem.display import published
from symcrb.topics.bayes.estimate_formulas import estimate_formula
from symcrb.topics.bayes.joint_law import JointLaw
from symcrb.topics.bayes.numerical_estimates import NumericalEstimates, WeightedDensity, flattened
from symcrb.topics.bayes.statistic_law import statistic_law
from symcrb.topics.factoring import shortened
from symcrb.topics.posterior import LikelihoodTerm, Posterior, posterior_of

LOSSES = ("squared", "absolute")
# Nodes this far below a typical one get no search. The second depth is for heavy tails.
_DEPTHS = (40.0, 140.0)
_RIM = 8.0  # the faintest nodes that do get one show whether the rest could have counted
_DOUBLINGS = np.split(np.arange(-60, 200), range(68, 260, 8))  # in batches, from the start outward


class BayesRisk:
    """The loss averaged over the prior and the data: `.formula`, and `.evaluate(values).risk`."""

    def __init__(self, joint: JointLaw, estimator: str, loss: str) -> None:
        self._joint, self.estimator, self.loss = joint, estimator, loss

    @cached_property
    def formula(self) -> sp.Expr:
        return published("the Bayes risk", self._joint.names, lambda: self._derived)

    def evaluate(self, values: Given, *, rtol: float | None = None) -> Result:
        bound = self._joint.bind(values)
        formula = None
        with suppress(NoFormulaError):
            formula = self._derived

        def directly(request: Request) -> Result:
            if formula is None or (request.method == "formula") != is_closed(formula):
                raise NoFormulaError("the risk has no closed form")
            found = numbers({"risk": Wanted(formula)}, bound, request.rtol)
            if np.isnan(found["risk"].value).any():
                raise NoFormulaError("a closed form does not hold at these values")
            return Result(request.method, found)

        def by_quadrature(request: Request) -> Result:
            with suppress(NoFormulaError):
                if self._is_coupled or is_closed(self._joint.posterior.log_evidence):
                    return directly(request)
            observed, posterior = self._reduced
            integral = _RiskIntegral(posterior, observed, self.estimator, self.loss)
            return Result(request.method, {"risk": integral.evaluate(bound, request.rtol)})

        routes = {"formula": directly, "quadrature": by_quadrature}
        return first_that_applies(routes, Options(rtol=rtol))

    @property
    def _is_coupled(self) -> bool:
        """Whether an observation depends both on the parameter and on another unknown."""
        x, model = self._joint.prior.symbol, self._joint.model
        return any(
            x in o.inputs and len(o.inputs & set(model.unknowns)) > 1 for o in model.observations
        )

    @cached_property
    def _derived(self) -> sp.Expr:
        """Either order of averaging may be the one that has a closed form."""
        direct = None
        with suppress(NoFormulaError):
            if is_closed(direct := self._over_data_first()):
                return shortened(direct)
        try:
            observed, posterior = self._reduced
        except LimitError:
            if direct is None:
                raise
            return direct
        loss = posterior.loss(self.loss, estimate_formula(posterior, self.estimator))
        return posterior.average(observed, loss)

    @cached_property
    def _reduced(self) -> tuple[Scalar, Posterior]:
        joint = self._joint
        if self._is_coupled:
            raise LimitError("with several unknowns, a risk needs an estimate in closed form")
        try:
            observed = statistic_law(joint.model.observations, joint.prior.symbol)
        except NoFormulaError as reason:
            raise LimitError(
                "a Bayes risk integrates over one observation or one sufficient statistic, "
                f"but {reason}"
            ) from None
        observed = observed.xreplace({observed.symbol: signed_symbol(observed)})
        return observed, posterior_of(joint.prior, [LikelihoodTerm(sp.S.One, observed.log_density)])

    def _over_data_first(self) -> sp.Expr:
        joint = self._joint
        if not is_closed(
            estimate := joint.with_data(estimate_formula(joint.posterior, self.estimator))
        ):
            raise NoFormulaError("the estimate has no closed form")
        law = Conditioned(joint.model.observations, sp.true, True)
        error = estimate - joint.prior.symbol
        if self.loss == "squared":
            risk = law.covariance(error, error) + law.mean(error) ** 2
        else:
            risk = law.mean(sp.Abs(error))
        for prior in joint.priors:
            risk = whole_law(prior, is_closed(risk)).mean(risk)
        return risk


class _RiskIntegral:
    """The risk of an estimate that must be searched for at each node of the integral over data."""

    def __init__(self, posterior: Posterior, observed: Scalar, estimator: str, loss: str) -> None:
        self.observed, t = observed, observed.symbol
        inputs = (posterior.prior.inputs | observed.inputs) - {posterior.symbol}
        self.args = sorted(inputs, key=str)
        self.estimate = getattr(NumericalEstimates(posterior, [*self.args, t]), estimator)
        self.weight = Formulas([posterior.log_evidence], [*self.args, t])
        self.absolute, estimate = loss == "absolute", sp.Dummy(real=True)
        self.loss = Formulas([posterior.loss(loss, estimate)], [*self.args, t, estimate])
        self.marginal = WeightedDensity(posterior.marginal(observed), self.args)
        self.prior = WeightedDensity(posterior.prior, self.args)
        self.given_parameter = WeightedDensity(observed, [*self.args, posterior.symbol])

    def evaluate(self, values: Values, rtol: float) -> Estimate:
        shape, arrays = flattened(self.args, values)
        found = np.empty((2, int(np.prod(shape))))
        for row in range(found.shape[1]):
            point = [array[[row]] for array in arrays]
            with np.errstate(all="ignore"):
                pair = TimeLimit.BAYES_RISK.attempt(partial(self._risk, point, rtol))
            if pair is None:
                raise AccuracyError(
                    f"quadrature cannot reach a relative error of {rtol:g} in the Bayes risk. "
                    "It may be infinite; if it is not, raise rtol"
                )
            found[:, row] = pair
        return Estimate(*(part.reshape(shape)[()] for part in found))

    def _risk(self, point: list[np.ndarray], rtol: float) -> tuple[float, float] | None:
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
