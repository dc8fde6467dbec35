"""A selection problem, as users hold it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from sympy.logic.boolalg import Boolean
from sympy.stats.rv import RandomSymbol

from symcrb.bounds.barankin import BarankinBound
from symcrb.bounds.bayesian import BayesianBound, HybridBound
from symcrb.bounds.inclusion import InclusionBound
from symcrb.bounds.oracle import OracleBound
from symcrb.bounds.risk import Risk
from symcrb.bounds.selective import BiasedBound, UnbiasedBound
from symcrb.bounds.sms import SmsBound
from symcrb.errors import ModelError, NoFormulaError
from symcrb.estimators import EstimatorLike, optional_estimator, read_estimator
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.rules.rule import Rule
from symcrb.model.model import as_list
from symcrb.model.names import Given, Names
from symcrb.model.sample import Sample
from symcrb.model.selection import Support, SupportLike, label, read_condition
from symcrb.moments.bound import Bound
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.estimates import CellQuery
from symcrb.moments.linear.source import LinearSource
from symcrb.moments.source import Source
from symcrb.problem.arguments import Arguments, Constraints, Target, TestPoints
from symcrb.problem.cell import Cell
from symcrb.problem.complex_parameters import ComplexSource, complex_symbols
from symcrb.problem.error_matrix import ErrorMatrix

if TYPE_CHECKING:
    from symcrb.problem.fit import Fit
    from symcrb.verification import Verdict

Observable: TypeAlias = RandomSymbol | sp.Expr | Sample | sp.ImmutableMatrix
Symbols: TypeAlias = sp.Symbol | Iterable[sp.Symbol]
TrueSupport: TypeAlias = SupportLike | Literal["all"] | None
BatchRule = Callable[..., np.ndarray]


class Problem:
    """Independent observations, their parameters, and a rule that selects a support.

    `select` maps each candidate support, a tuple of parameters, to the region that selects it;
    `otherwise` stands for what is left. It may instead be a function from a batch of observations
    (n, L) to a mask (n, M). Parameters outside `true_support` are null: zero, or as in `null`.
    A list of pairs lets cells share a support. The regions may use `hidden` variables too.
    `nuisance` parameters are unknown and in every model, but their errors do not count.
    """

    source: Source

    def __init__(
        self,
        observations: Observable | Iterable[Observable],
        params: Symbols,
        select: Mapping[Any, Boolean]
        | Sequence[tuple[SupportLike, Boolean]]
        | Rule
        | BatchRule
        | None = None,
        *,
        true_support: TrueSupport = None,
        nuisance: Symbols = (),
        null: Mapping[sp.Symbol, float | sp.Expr] | None = None,
        hidden: Observable | Iterable[Observable] = (),
    ) -> None:
        listed = as_list(observations, sp.MatrixBase)
        declaration = listed, params, select, true_support, nuisance, null, hidden
        split = complex_symbols(listed, select)
        self.source = ComplexSource(split, *declaration) if split else DeclaredSource(*declaration)

    @classmethod
    def of(cls, source: Source) -> Problem:
        problem = cls.__new__(cls)
        problem.source = source
        return problem

    @property
    def params(self) -> Sequence[sp.Symbol]:
        return self.source.params

    @property
    def observations(self) -> Sequence[sp.Symbol]:
        """The plain symbols that results hold."""
        return self.source.observations

    @property
    def names(self) -> Names:
        return self.source.names

    @property
    def cells(self) -> list[Cell]:
        """In the order declared."""
        if not self.source.count:
            raise NoFormulaError("a rule that is a Python function does not list its cells")
        return [Cell(self.source, query) for query in self.source.queries()]

    def given(self, *support: SupportLike) -> Cell:
        """The cell that selects these parameters or positions; `given()` selects none."""
        members = support[0] if len(support) == 1 and isinstance(support[0], Iterable) else support
        return Cell(self.source, CellQuery(self.source.candidate(members)))

    def where(self, condition: Boolean) -> Cell:
        """The cell of any event, with every parameter selected."""
        everything = tuple(range(len(self.params)))
        return Cell(self.source, CellQuery(everything, read_condition(condition, "the event")))

    def bound(
        self,
        estimator: EstimatorLike | None = None,
        *,
        supports: Iterable[SupportLike] | None = None,
        constraints: Constraints = (),
    ) -> ErrorMatrix:
        """The selective CRB: for selectively unbiased estimators, or for this estimator's bias.

        With `supports`, only those cells are summed, which gives a lower bound still.
        `constraints` are equations that the unknowns are known to keep.
        """
        chosen = (
            None if supports is None else tuple(dict.fromkeys(map(self.source.candidate, supports)))
        )
        kind = UnbiasedBound if estimator is None else BiasedBound
        kept = Arguments(self.source).constraints(constraints)
        return self.errors(kind(optional_estimator(estimator), chosen, constraints=kept))

    def risk(self, estimator: EstimatorLike) -> ErrorMatrix:
        """The estimator's actual error."""
        if estimator is None:
            raise ModelError("a risk needs an estimator")
        return self.errors(Risk(read_estimator(estimator)))

    def oracle_bound(
        self, *, target: Target | None = None, constraints: Constraints = ()
    ) -> ErrorMatrix:
        """The ordinary CRB of one who knows the true support.

        With a `target`, it is the bound on that function of the unknowns, or on a list of them.
        """
        read = Arguments(self.source)
        return self.errors(
            OracleBound(target=read.target(target), constraints=read.constraints(constraints))
        )

    def barankin_bound(self, points: TestPoints) -> ErrorMatrix:
        """For estimators that are selectively unbiased at these test points too.

        Each is `{parameter: value}`, as `{theta: theta + 1}`. What it leaves out stays as it is.
        """
        return self.errors(BarankinBound(points=Arguments(self.source).points(points)))

    def bayesian_bound(self, priors: Mapping[Any, RandomSymbol]) -> ErrorMatrix:
        """On the diagonal, for every estimator's error on average over these independent priors.

        Unknowns with no prior take their values from `evaluate`, which gives the hybrid bound.
        """
        read = Arguments(self.source)
        found = read.priors(priors)
        kind = BayesianBound if len(found) == read.unknown_count else HybridBound
        return self.errors(kind(priors=found))

    def sms_bound(self) -> ErrorMatrix:
        """The Sando-Mitra-Stoica bound, for nested candidates. It ignores underfitting."""
        return self.errors(SmsBound())

    def inclusion_bound(self) -> ErrorMatrix:
        """A weaker bound on the diagonal, that needs one event for each true parameter."""
        return self.errors(InclusionBound())

    def errors(self, bound: Bound) -> ErrorMatrix:
        return ErrorMatrix(self.source, bound)

    def fit(self, values: Given) -> Fit:
        """Apply the rule to observed data, given under each observation's name with the constants.

        The result has the support, estimates, and intervals and p-values given the selection.
        """
        from symcrb.problem.fit import Fit  # which loads slow parts of SciPy

        return Fit(self.source, values)

    def check(
        self,
        values: Given | None = None,
        *,
        estimator: EstimatorLike | None = None,
        bounds: Iterable[ErrorMatrix] = (),
    ) -> Verdict:
        """A verdict on this problem's results, against direct integration, summation or sampling.

        Symbols that `values` leaves out get defaults. `estimator` adds its bias, bound and risk.
        `bounds` adds others of this problem's, such as a Barankin bound or an average.
        """
        from symcrb.verification.audit import audit

        read, source = optional_estimator(estimator), self.source
        curves = as_list(bounds, ErrorMatrix)
        if not all(isinstance(each, ErrorMatrix) and each.source is source for each in curves):
            raise ModelError("bounds must list bounds or risks of this problem")
        more = [curve.bound for curve in curves]
        if isinstance(source, ComplexSource):
            real, more = Problem.of(source.real), list(map(source.bound, more))
            return audit(real, source.estimator(read), values and source.values(values), more)
        return audit(self, read, values, more)

    def label(self, support: Support) -> str:
        return label(support, self.params)

    def __repr__(self) -> str:
        return repr(self.source)


def linear_problem(
    A: ArrayLike | sp.MatrixBase,
    sigma: float | sp.Expr,
    select: Rule | BatchRule | None = None,
    *,
    true_support: TrueSupport = None,
    nuisance: Symbols = (),
) -> Problem:
    """The problem `x = A theta + sigma w`, with w standard normal, or circular if A is complex.

    `select` is a named rule, or a function from a batch of observations to a Boolean mask.
    `true_support` lists the positions of the true parameters, or is "all". `nuisance` may hold
    sigma. In `evaluate`, "theta" is the whole vector, on the last axis.
    """
    return Problem.of(LinearSource(LinearModel(A, sigma, select, true_support, nuisance)))


def as_declared(problem: object, topic: str, selecting: bool = False) -> DeclaredSource:
    if not isinstance(problem, Problem):
        raise ModelError(f"{topic} needs a Problem, not {problem!r}")
    return problem.source.declared(topic, selecting)
