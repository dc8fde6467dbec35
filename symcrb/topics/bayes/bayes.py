"""Bayesian estimation for a declared problem."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial

import numpy as np
import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.algebra.terms import tidy
from symcrb.errors import AccuracyError, ModelError, NoFormulaError
from symcrb.model.names import Given
from symcrb.moments.formula.law import where
from symcrb.moments.formula.unsolved import is_closed
from symcrb.moments.quadrature.numbers import Wanted, numbers
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Options, Request, first_that_applies
from symcrb.moments.result import Estimate, Field, Result
from symcrb.problem import Problem, as_declared
from symcrb.problem.display import published
from symcrb.topics.bayes.estimate_formulas import ESTIMATORS, estimate_formula, require_defined
from symcrb.topics.bayes.joint_law import JointLaw
from symcrb.topics.bayes.numerical_estimates import NumericalEstimates, flattened
from symcrb.topics.bayes.observed_data import ObservedData
from symcrb.topics.bayes.risk import LOSSES, BayesRisk
from symcrb.topics.factoring import shortened
from symcrb.topics.posterior import Posterior


class Bayes:
    """`Bayes(problem, {parameter: prior})`: the posterior, its three estimators and their risks.

    Each unknown has an independent `sympy.stats` prior. Results are about the parameter `of`, with
    the others integrated out. The selection rule plays no part.
    """

    def __init__(
        self,
        problem: Problem,
        priors: Mapping[sp.Symbol, RandomSymbol],
        *,
        of: sp.Symbol | None = None,
    ) -> None:
        self._joint = JointLaw(as_declared(problem, "Bayes"), priors, of)

    @cached_property
    def posterior(self) -> sp.Expr:
        """The density, with a `DiracDelta` for each atom; under a discrete prior, probabilities."""
        return self._formula("the posterior", _density)

    @cached_property
    def log_evidence(self) -> sp.Expr:
        """The log of the data's marginal density."""
        return self._formula("the evidence", lambda posterior: posterior.log_evidence)

    @cached_property
    def variance(self) -> sp.Expr:
        """The posterior variance."""
        return self._formula("the variance", lambda posterior: shortened(posterior.variance))

    @cached_property
    def mmse(self) -> sp.Expr:
        """The posterior mean."""
        return self._formula("the MMSE estimator", partial(estimate_formula, estimator="mmse"))

    @cached_property
    def mmae(self) -> sp.Expr:
        """The posterior median."""
        return self._formula("the MMAE estimator", partial(estimate_formula, estimator="mmae"))

    @cached_property
    def map(self) -> sp.Expr:
        """The posterior mode."""
        return self._formula("the MAP estimator", partial(estimate_formula, estimator="map"))

    def risk(self, estimator: str, loss: str | None = None) -> BayesRisk:
        """Of "mmse", "mmae" or "map". The loss is "absolute" for "mmae", and else "squared"."""
        loss = loss or ("absolute" if estimator == "mmae" else "squared")
        for name, allowed in ((estimator, ESTIMATORS), (loss, LOSSES)):
            if name not in allowed:
                raise ModelError(f"{name!r} is none of {', '.join(allowed)}")
        require_defined(estimator, self._joint.prior)
        return BayesRisk(self._joint, estimator, loss)

    def evaluate(self, values: Given, *, rtol: float | None = None) -> Result:
        """`.mmse`, `.mmae`, `.map`, `.variance` and `.log_evidence`, each computed when read.

        `values` holds the constants, and each observation's data under its name.
        """
        joint, data = self._joint, ObservedData(self._joint, values)
        unchanged = data.log_likelihood == joint.log_likelihood
        posterior = joint.posterior if unchanged else joint.posterior_for(data.log_likelihood)
        formulas = {"variance": posterior.variance, "log_evidence": posterior.log_evidence}
        for estimator in ESTIMATORS:
            with suppress(NoFormulaError, ModelError):
                formulas[estimator] = estimate_formula(posterior, estimator)

        def compute(request: Request) -> Result:
            @cache
            def field(name: str) -> Estimate:
                require_defined(name, joint.prior)
                return _field(name, formulas.get(name), posterior, data.values, request.rtol)

            fields: dict[str, Field] = {n: partial(field, n) for n in (*ESTIMATORS, *formulas)}
            return Result(request.method, fields)

        closed = formulas.keys() >= set(ESTIMATORS) and all(map(is_closed, formulas.values()))
        method = "formula" if closed else "quadrature"
        return first_that_applies({method: compute}, Options(rtol=rtol))

    def _formula(self, what: str, derive: Callable[[Posterior], sp.Expr]) -> sp.Expr:
        joint = self._joint
        return published(what, joint.names, lambda: joint.with_data(derive(joint.posterior)))


def _density(posterior: Posterior) -> sp.Expr:
    prior, x = posterior.prior, posterior.symbol
    log_density = tidy(sp.expand_log(posterior.log_weight - posterior.log_evidence))
    density = sp.powsimp(sp.Mul(*map(_exp, sp.Add.make_args(log_density))), combine="exp")
    spikes = (
        where(law.possible, sp.exp(law.log_probability - posterior.log_evidence))
        * sp.DiracDelta(x - place)
        for place, law in posterior.atoms
    )
    return sp.Add(where((x >= prior.lo) & (x <= prior.hi), density), *spikes)


def _exp(term: sp.Expr) -> sp.Expr:
    """With `exp(c log(u))` as `u**c`."""
    logs = [factor for factor in sp.Mul.make_args(term) if isinstance(factor, sp.log)]
    return logs[0].args[0] ** (term / logs[0]) if len(logs) == 1 else sp.exp(term)


def _field(
    name: str, formula: sp.Expr | None, posterior: Posterior, values: Values, rtol: float
) -> Estimate:
    if formula is not None:
        found = numbers({name: Wanted(formula, strict=name == "variance")}, values, rtol)[name]
        if name != "map" or not np.isnan(found.value).any():
            return found
    prior = posterior.prior
    args = sorted((posterior.log_weight.free_symbols | prior.inputs) - {prior.symbol}, key=str)
    shape, arrays = flattened(args, values)
    search, count = NumericalEstimates(posterior, args), int(np.prod(shape))
    with np.errstate(all="ignore"):
        value, error = getattr(search, name)(arrays, count)
    # An estimate may fairly be zero, and is then judged against the posterior's width.
    if not (error <= rtol * np.abs(value)).all():
        width = np.sqrt(
            _field("variance", posterior.variance, posterior, values, 1e-3).value
        ).ravel()
        if not (error <= rtol * np.maximum(np.abs(value), width)).all():
            raise AccuracyError(f"the {name.upper()} estimate cannot be located to {rtol:g}")
    return Estimate(value.reshape(shape)[()], error.reshape(shape)[()])
