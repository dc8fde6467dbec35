"""The Bayes risk of a posterior's mean, median or mode."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symcrb.errors import LimitError, NoFormulaError
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.unsolved import is_closed
from symcrb.moments.quadrature.numbers import Wanted, numbers
from symcrb.moments.request import Request, first_that_applies
from symcrb.moments.result import Result
from symcrb.problem.derived import published
from symcrb.topics.estimation.atoms import whole_law
from symcrb.topics.estimation.averaging import searched_risk
from symcrb.topics.estimation.centres import centre
from symcrb.topics.estimation.mixed import Branch, posterior_of
from symcrb.topics.estimation.posterior import Posterior
from symcrb.topics.estimation.summary import summary
from symcrb.topics.estimation.variables import shortened, signed_symbol

if TYPE_CHECKING:
    from symcrb.topics.estimation.joint import Joint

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
            risk = searched_risk(
                posterior, observed, self.estimator, self.loss, bound, request.rtol
            )
            return Result(request.method, {"risk": risk})

        routes = {"formula": directly, "quadrature": by_quadrature}
        return first_that_applies(routes, "auto", rtol, 0, None)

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
        loss = posterior.loss(self.loss, centre(posterior, self.estimator))
        return posterior.average(observed, loss)

    @cached_property
    def _reduced(self) -> tuple[Scalar, Posterior]:
        joint = self._joint
        if self._is_coupled:
            raise LimitError("with several unknowns, a risk needs an estimate in closed form")
        try:
            observed = summary(joint.model.observations, joint.prior.symbol)
        except NoFormulaError as reason:
            raise LimitError(
                "a Bayes risk integrates over one observation or one sufficient statistic, "
                f"but {reason}"
            ) from None
        observed = observed.xreplace({observed.symbol: signed_symbol(observed)})
        return observed, posterior_of(joint.prior, [Branch(sp.S.One, observed.log_density)])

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
            risk = whole_law(prior, is_closed(risk)).mean(risk)
        return risk
