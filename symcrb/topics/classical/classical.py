"""Classical estimation for a declared problem."""

from collections.abc import Callable, Sequence
from functools import cached_property

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.model import Model
from symcrb.model.names import Names, as_statistic
from symcrb.model.observation import Observation
from symcrb.model.ranges import with_range
from symcrb.model.selection import read_condition
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.likelihood import maximum_likelihood
from symcrb.problem import Problem, as_declared
from symcrb.problem.arguments import Constraints, Target
from symcrb.problem.display import published
from symcrb.topics import sufficiency
from symcrb.topics.classical.rao_blackwell import rao_blackwell
from symcrb.topics.factoring import shortened
from symcrb.verification import Verdict, verify


class Classical:
    """Sufficiency, maximum likelihood and unbiased estimation in a problem's true model.

    The unknowns are the true and the nuisance parameters. The selection rule plays no part.
    An estimate is an expression in the observations, and a target one in the parameters.
    """

    def __init__(self, problem: Problem) -> None:
        if not isinstance(problem, Problem):
            raise ModelError(f"Classical needs a Problem, not {problem!r}")
        self._problem = problem

    @cached_property
    def _source(self) -> DeclaredSource:
        """For all but `crb`, which serves any problem."""
        return as_declared(self._problem, "Classical")

    @property
    def _model(self) -> Model:
        return self._source.model

    @property
    def _names(self) -> Names:
        return self._source.names

    @property
    def _declared(self) -> tuple[Sequence[Observation], Sequence[sp.Symbol]]:
        return self._model.observations, self._model.unknowns

    @cached_property
    def _law(self) -> Conditioned:
        return Conditioned(self._model.observations, sp.true, True)

    @cached_property
    def sufficient(self) -> sp.Tuple:
        """A sufficient statistic, by factorisation. It need not be minimal."""
        return self._names.outward(self._sufficient)

    @cached_property
    def exponential_family(self) -> sufficiency.ExponentialFamily:
        """`.natural`, `.statistics`, `.log_scale` and `.log_base` of the log density."""
        return sufficiency.ExponentialFamily(*map(self._names.outward, self._family))

    @cached_property
    def complete(self) -> bool | None:
        """True if `sufficient` is shown to be complete, and None if that is left open.

        It is shown for an exponential family whose natural parameters range over an open set.
        """
        try:
            return sufficiency.has_full_rank(self._family, self._model.unknowns) or None
        except NoFormulaError:
            return None

    @cached_property
    def ml(self) -> dict[sp.Symbol, sp.Expr]:
        """The maximum likelihood estimate of each unknown."""
        outward = self._names.outward
        return {outward(p): outward(v) for p, v in maximum_likelihood(*self._declared).items()}

    def crb(self, target: Target, *, constraints: Constraints = ()) -> sp.Expr | sp.ImmutableMatrix:
        """The least variance of an unbiased estimate. A list of targets gives a matrix."""
        bound = self._problem.oracle_bound(target=target, constraints=constraints)
        least = bound.mse
        return least if isinstance(target, sp.MatrixBase | Sequence) else least[0]

    def mean(self, estimate: sp.Expr) -> sp.Expr:
        return self._of("the mean", estimate, self._law.mean)

    def variance(self, estimate: sp.Expr) -> sp.Expr:
        return self._of("the variance", estimate, lambda g: self._law.covariance(g, g))

    def mse(self, estimate: sp.Expr, target: sp.Expr) -> sp.Expr:
        bias = self.mean(estimate) - self._scalar_target(target)
        return with_range(shortened(self.variance(estimate) + bias**2), self._names)

    def unbiased(
        self, estimate: sp.Expr, target: sp.Expr, *, assume: Boolean | None = None
    ) -> Verdict:
        """The verdict on `mean(estimate) == target`, over the model's whole range."""
        return self._verdict(self.mean(estimate), self._scalar_target(target), assume)

    def efficient(
        self, estimate: sp.Expr, target: sp.Expr, *, assume: Boolean | None = None
    ) -> Verdict:
        """The verdict on: it is unbiased, and its variance is the CRB."""
        actual = sp.Matrix([self.mean(estimate), self.variance(estimate)])
        return self._verdict(
            actual, sp.Matrix([self._scalar_target(target), self.crb(target)]), assume
        )

    def rao_blackwell(self, estimate: sp.Expr) -> sp.Expr:
        """The estimate's expectation given `sufficient`: the MVUE of its mean, if `complete`."""
        return self._of(
            "the conditional expectation",
            estimate,
            lambda g: rao_blackwell(g, self._sufficient, *self._declared),
        )

    @cached_property
    def _sufficient(self) -> sp.Tuple:
        return sufficiency.sufficient_statistic(*self._declared)

    @cached_property
    def _family(self) -> sufficiency.ExponentialFamily:
        return sufficiency.exponential_family(*self._declared)

    def _read(self, expr: Target, names: Names) -> tuple[sp.Expr, Names]:
        expr = as_statistic(expr)
        names = names.covering([expr])
        return self._model.read(expr, names), names

    def _of(self, what: str, estimate: sp.Expr, derive: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
        g, names = self._read(estimate, self._names)
        if g.is_Matrix:
            raise ModelError("an estimate is one expression: take a matrix entry by entry")
        for unknown in g.free_symbols.intersection(self._model.params + self._model.nuisance):
            raise ModelError(
                f"the estimate uses the unknown parameter {unknown}: "
                "it may use only observations and known constants"
            )
        return published(what, names, lambda: shortened(derive(g)))

    def _target(self, target: Target) -> tuple[sp.Expr, Names]:
        goal, names = self._read(target, self._names)
        if goal.has(*(symbol for o in self._model.observations for symbol in o.symbols)):
            raise ModelError(
                f"the target {target} must be a function of the parameters, not of data"
            )
        return goal.xreplace(self._model.null), names

    def _scalar_target(self, target: sp.Expr) -> sp.Expr:
        goal, names = self._target(target)
        if goal.is_Matrix:
            raise ModelError("one estimate has one target: take a matrix entry by entry")
        return names.outward(goal)

    def _verdict(self, claim: sp.Expr, truth: sp.Expr, assume: Boolean | None) -> Verdict:
        # In the twin symbols, which are real and carry the signs that the laws demand.
        claim, truth = (side.xreplace(self._names.twins) for side in (claim, truth))
        used = claim.free_symbols | truth.free_symbols
        demands = [c for o in self._model.observations for c, _ in o.constraints]
        demands = [c for c in demands if c.free_symbols <= used and not c.has(sp.floor)]
        if assume is not None:
            demands.append(read_condition(assume, "assume").xreplace(self._names.twins))
        verdict = verify(claim, truth, assume=sp.And(*demands))
        # `verify` passes over points where a side is undefined, but there the claim is not shown.
        for cases in claim.atoms(sp.Piecewise) if verdict else ():
            if cases.args[-1].expr is sp.nan:
                exists = sp.Or(*(condition for _, condition in cases.args[:-1]))
                if not verify(sp.Piecewise((1, exists), (0, True)), 1, assume=sp.And(*demands)):
                    reason = f"it holds where {exists}, but elsewhere a moment may not exist"
                    return Verdict("undecided", f"{reason}. Pass assume= to keep within that range")
        return verdict
