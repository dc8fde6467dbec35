"""What a bound or a risk is: a term for each cell, made of that cell's conditional moments.

The moments are sympy matrices on one route and stacks of arrays on another. A bound only says
which of them to take, so it is written once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import sympy as sp

from symcrb.errors import NoFormulaError, RegularityError
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.estimates import CellQuery, Estimator
from symcrb.moments.request import Request
from symcrb.moments.result import Estimate, Fields
from symcrb.moments.sampling.errors import ErrorQuestion
from symcrb.moments.sampling.simulator import Layout

Matrix = TypeVar("Matrix", sp.ImmutableMatrix, np.ndarray)
Pairs = tuple[tuple[sp.Symbol, Any], ...]  # a real unknown, and its value or its prior


class CellView(Protocol):
    """Given one cell. Each matrix has a row for every parameter, zero outside the support."""

    support: Support

    @property
    def is_empty(self) -> bool:
        """If so, at any values; and then it has no moments."""

    def bias(self, estimator: Estimator) -> Any: ...

    def covariance(self, estimator: Estimator) -> Any: ...

    def least_covariance(self, estimator: Estimator | None) -> Any:
        """`H inv(J) H'`, for H the gradient of this estimator's mean, or of an unbiased one's."""

    def ordinary_crb(self) -> Any:
        """Of the selected model, as if there had been no selection."""


class Cells(Protocol):
    """The cells to sum over."""

    true: Support

    def __iter__(self) -> Iterator[CellView]: ...

    def selecting(self, position: int) -> Iterable[CellView]:
        """The one event that this parameter is selected, as a cell that selects it alone."""

    def dropping(self, position: int) -> Any:
        """The opposite event, which has only a probability."""

    def least_covariance(self, cell: Any, estimator: Estimator | None) -> Any:
        """The cell's own, but for the bound's target and under its constraints."""


class Term(NamedTuple):
    """For each unit of the event's probability. What is None is zero."""

    event: Any
    covariance: Any = None
    bias: Any = None
    missed: Support | None = None  # the parameters set to 0, if not all those outside the support


def second_moments(covariance: Matrix, bias: Matrix, missed: Matrix) -> tuple[Matrix, Matrix]:
    """A term's selected error and whole error, as `E[e e']`. Arrays may be stacks."""

    def outer(column: Matrix) -> Matrix:
        return column @ (column.mT if isinstance(column, np.ndarray) else column.T)

    return covariance + outer(bias), covariance + outer(bias - missed)


@dataclass(frozen=True)
class Bound(ABC):
    """A bound or a risk, apart from any problem. Its expressions are in real symbols."""

    estimator: Estimator | None = None
    supports: tuple[Support, ...] | None = None  # the cells to sum, if not all
    cell: CellQuery | None = None  # the one cell whose term it is, not weighted
    target: tuple[sp.Expr, ...] = ()  # what is estimated, if not the parameters
    constraints: tuple[sp.Expr, ...] = ()  # each is zero
    points: tuple[Pairs, ...] = ()  # at which the estimator is unbiased too
    priors: Pairs = ()  # the unknowns that are drawn along with the observations
    averaged: Pairs = ()  # the priors that the result is averaged over
    alias: str = ""  # the user's name for it

    title: ClassVar[str]
    audience: ClassVar[str]  # whom it bounds
    divergence: ClassVar[str] = "the estimator has no mean, or the score has no variance"
    name: ClassVar[str]  # in the columns of a CSV file, and in the audit
    part: ClassVar[str]  # in the names of generated functions

    is_risk: ClassVar[bool] = False  # an actual error, which is not sampled from below
    diagonal_only: ClassVar[bool] = False  # if so, `msse` and `mse` are columns
    uses_rule: ClassVar[bool] = True  # if not, its one cell always selects the true support
    uses_every_cell: ClassVar[bool] = False  # then their probabilities can be added up for free
    counts_misses: ClassVar[bool] = True  # a sum over cells charges what each leaves out
    scores_nulls: ClassVar[bool] = False  # it needs the scores of the null parameters too
    is_entrywise: ClassVar[bool] = False  # independent entries have terms of their own

    @property
    def heading(self) -> str:
        """The title, with what sets this one apart from others of its kind."""
        before = "constrained " * bool(self.constraints)
        after = f" on {', '.join(map(str, self.target))}" * bool(self.target)
        return self.alias or before + self.title + after + " in one cell" * bool(
            self.cell
        ) + ", averaged" * bool(self.averaged)

    @property
    def prefix(self) -> str:
        return self.alias or "average_" * bool(self.averaged) + self.name

    @property
    def function_name(self) -> str:
        return self.alias or "average_" * bool(self.averaged) + self.part

    @property
    def support(self) -> Support | None:
        """Of its one cell."""
        return None if self.cell is None else self.cell.support

    @property
    def is_aimed(self) -> bool:
        return bool(self.target or self.constraints)

    @property
    def random(self) -> Pairs:
        """The unknowns that take no value, with their priors."""
        return self.priors + self.averaged

    @property
    def is_joint(self) -> bool:
        """Whether it is made of moments of the joint law of the unknowns and the observations."""
        return self.is_risk and self.cell is None if self.averaged else bool(self.priors)

    @property
    def plain(self) -> "Bound":
        """Itself, or else the selective CRB that its test points add to."""
        return self

    @property
    def written(self) -> list[sp.Expr]:
        moved = (value for point in self.points for _, value in point)
        return [*self.target, *self.constraints, *moved]

    def rewritten(self, change: Callable[[Any], Any]) -> Self:
        """With each expression, and each unknown that it names, in other symbols."""
        return replace(
            self,
            target=tuple(map(change, self.target)),
            constraints=tuple(map(change, self.constraints)),
            points=tuple(tuple((change(p), change(v)) for p, v in at) for at in self.points),
            priors=tuple((change(p), prior) for p, prior in self.priors),
            averaged=tuple((change(p), prior) for p, prior in self.averaged),
        )

    @abstractmethod
    def terms(self, cells: Cells) -> Iterator[Term]:
        """Its formula."""

    @abstractmethod
    def question(self, layout: Layout) -> ErrorQuestion:
        """What sampling tallies for it."""

    def linear_shortcut(self, points: Points, request: Request) -> Fields:
        """Its value in a linear model, where that can be had without listing the cells."""
        raise NoFormulaError(f"the {self.title} is summed cell by cell")

    def require_candidates(  # noqa: B027
        self, candidates: Iterable[Support], size: int, label: Callable[[Support], str]
    ) -> None:
        """Refuse a rule that it is not defined for. There may be countless candidates."""

    def with_divergence(self, diagonal: Estimate) -> Estimate:
        """After quadrature, NaN can only come of a moment that diverges."""
        if np.isnan(diagonal.value).any():
            raise RegularityError(
                f"the {self.title} does not exist at these values: {self.divergence}"
            )
        return diagonal
