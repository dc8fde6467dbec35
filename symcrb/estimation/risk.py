"""The Bayes risk of a posterior's mean, median or mode."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symcrb.algebra.probe import same
from symcrb.errors import NoFormulaError
from symcrb.estimation.averaging import searched_risk
from symcrb.estimation.centres import centre
from symcrb.estimation.posterior import Posterior
from symcrb.estimation.summary import summary
from symcrb.estimation.variables import evaluated, shortened, signed_symbol
from symcrb.model.scalar import Scalar
from symcrb.numeric.numbers import Wanted, numbers
from symcrb.problem.derived import published
from symcrb.problem.methods import Request
from symcrb.problem.result import Result
from symcrb.symbolic.conditioned import Conditioned
from symcrb.symbolic.scalar import scalar_law
from symcrb.symbolic.unsolved import is_closed

if TYPE_CHECKING:
    from symcrb.estimation.joint import Joint

LOSSES = ("squared", "absolute")


class BayesRisk:
    """The loss averaged over the prior and the data: `.formula`, and `.evaluate(values).risk`."""

    def __init__(self, joint: Joint, estimator: str, loss: str) -> None:
        self._joint, self.estimator, self.loss = joint, estimator, loss

    @cached_property
    def formula(self) -> sp.Expr:
        return published("the Bayes risk", self._joint.names, lambda: self._derived)

    def evaluate(self, values: Mapping[Any, Any], *, rtol: float | None = None) -> Result:
        bound = self._joint.bind(values)
        try:
            formula = self._derived
        except NoFormulaError:
            formula = None

        def compute(request: Request) -> Result:
            if formula is not None:
                found = numbers({"risk": Wanted(formula)}, bound, request.rtol)
                if not np.isnan(found["risk"].value).any():
                    return Result(request.method, found)
            observed, posterior = self._reduced
            cut = sp.Dummy(real=True)
            loss = self._posterior_loss(posterior, cut)
            risk = searched_risk(
                posterior, observed, self.estimator, sp.Lambda(cut, loss), bound, request.rtol
            )
            return Result("quadrature", {"risk": risk})

        return evaluated(formula is not None and is_closed(formula), compute, rtol)

    @cached_property
    def _derived(self) -> sp.Expr:
        """Either order of averaging may be the one that has a closed form."""
        direct = None
        with suppress(NoFormulaError):
            if is_closed(direct := self._over_data_first()):
                return shortened(direct)
        try:
            observed, posterior = self._reduced
        except NoFormulaError:
            if direct is None:
                raise
            return direct
        loss = self._posterior_loss(posterior, centre(posterior, self.estimator))
        return posterior.average(observed, loss)

    @cached_property
    def _reduced(self) -> tuple[Scalar, Posterior]:
        joint = self._joint
        if len(joint.priors) > 1:
            raise NoFormulaError("with several unknowns, a risk needs an estimate in closed form")
        observed = summary(joint.model.observations, joint.prior.symbol)
        observed = observed.xreplace({observed.symbol: signed_symbol(observed)})
        return observed, Posterior(joint.prior, observed.log_density)

    def _over_data_first(self) -> sp.Expr:
        joint = self._joint
        if not is_closed(estimate := joint.with_data(centre(joint.posterior, self.estimator))):
            raise NoFormulaError("the estimate has no closed form")
        law, error = (
            Conditioned(joint.model.observations, sp.true, True),
            estimate - joint.prior.symbol,
        )
        if self.loss == "squared":
            risk = law.covariance(error, error) + law.mean(error) ** 2
        else:
            risk = law.mean(sp.Abs(error))
        for prior in joint.priors:
            risk = scalar_law(prior, sp.true, is_closed(risk)).mean(risk)
        return risk

    def _posterior_loss(self, posterior: Posterior, estimate: sp.Expr) -> sp.Expr:
        if self.loss == "absolute":
            if not is_closed(estimate):
                raise NoFormulaError("the loss has its kink at an estimate that is an integral")
            return _absolute_error(posterior, estimate)
        bias = sp.S.Zero if self.estimator == "mmse" else estimate - posterior.mean
        return shortened(posterior.variance + bias**2)


def _absolute_error(posterior: Posterior, estimate: sp.Expr) -> sp.Expr:
    """About its centre a normal posterior's is a constant, which a mixture of tails would hide."""
    if len(posterior.pieces) == 1:
        (piece,) = posterior.pieces
        normal = piece.limits == (-sp.oo, sp.oo) and piece.match.change == posterior.symbol
        if normal and same(estimate, piece.shape.centre):
            return piece.shape.unit * sp.sqrt(2 / sp.pi)
    return posterior.expect(sp.Abs(posterior.symbol - estimate))
