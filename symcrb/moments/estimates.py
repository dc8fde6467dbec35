"""What an estimator is, and an estimator in one cell: as formulas, or as a likelihood."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import sympy as sp
from sympy.functions.elementary.trigonometric import TrigonometricFunction
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import Pinned, pinned_to
from symcrb.algebra.spans import Span, spans
from symcrb.deadline import TimeLimit, kept
from symcrb.errors import MovingRegionError, NoFormulaError
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import Points
from symcrb.model.linear.rules.rule import Data
from symcrb.model.model import Model
from symcrb.model.names import Names
from symcrb.model.observation import Observation
from symcrb.model.selection import Support
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.likelihood import maximum_likelihood
from symcrb.moments.formula.unsolved import depth
from symcrb.moments.quadrature.argmax import argmax
from symcrb.moments.request import Request
from symcrb.moments.sampling.declared.estimators import Explicit, Piece
from symcrb.moments.sampling.declared.expressions import Statistics
from symcrb.moments.sampling.maxima.likelihood import Likelihood
from symcrb.moments.sampling.maxima.ranges import domain_of
from symcrb.moments.sampling.maxima.regression import Regression

BatchEstimator = Callable[[Data, np.ndarray], np.ndarray]  # to (n, M), given the selected mask


class EntryMoments(NamedTuple):
    """Of one thresholded entry's error, given that it is selected, in units of its noise.

    They are arrays (points, M), for a positive true value.
    """

    bias: np.ndarray
    square: np.ndarray
    gradient: np.ndarray  # of the estimate's mean
    error: np.ndarray  # of each of these, relative to its natural size


class Estimator(ABC):
    """It offers what it can to each route, and declines the rest with NoFormulaError."""

    title: ClassVar[str]
    function: Callable[..., Any] | None = None  # if the user wrote it in Python
    is_conditional: ClassVar[bool] = False  # it depends on the region of its cell
    is_derived: ClassVar[bool] = True  # from the laws, so afresh for special values of constants
    uses_observations: ClassVar[bool] = False  # of a linear model, and not just their projections

    @property
    def is_least_squares(self) -> bool:
        """In a linear model, whose exact routes then know its moments."""
        return False

    @property
    def symbols(self) -> set[sp.Symbol]:
        """All that it mentions."""
        return set()

    def written(self, model: Model, support: Support) -> Mapping[int, sp.Basic]:
        """The expressions that the user gave for this cell, by the position of their unknown."""
        return {}

    def check(self, estimates: Estimates) -> None:  # noqa: B027
        """Refuse what is wrong with its declaration."""

    def check_linear(self, model: LinearModel) -> None:  # noqa: B027
        """The same, for a linear model."""

    def supports(self, params: Sequence[sp.Symbol]) -> tuple[list[Support], bool]:
        """Supports that bring out the whole of it, and whether each serves for its subsets."""
        return [tuple(range(len(params)))], True

    @abstractmethod
    def formulas(self, estimates: Estimates) -> Mapping[int, sp.Expr]:
        """For the positions of a support that is not empty."""

    def maximised_within(self, estimates: Estimates) -> Mapping[sp.Symbol, sp.Tuple] | None:
        """If it is the maximum of a likelihood, the ranges that it keeps to."""
        return None

    def piece(self, estimates: Estimates, subsets: bool) -> Piece:
        """How to compute it on draws in this cell; with `subsets`, in smaller ones too."""
        return Explicit(estimates.mask, subsets, Statistics(estimates.column, careful=True))

    @abstractmethod
    def on_linear(self, point: Points, wanted: Sequence[Support] | None) -> BatchEstimator:
        """For a linear model's draws at one point. Only the `wanted` cells matter, if given."""

    def thresholded(self, points: Points, request: Request) -> EntryMoments:
        """Where a linear model thresholds orthogonal columns."""
        raise NoFormulaError(f"{self.title} is not known to work entry by entry")

    def translated(
        self,
        params: Sequence[sp.Symbol],
        supports: Sequence[Support],
        parts: int,
        inward: Callable[[Any], Any],
    ) -> Estimator:
        """For a linear model's general equivalent, with `parts` real parameters for each."""
        return self


class Estimates:
    """What the user wrote is checked at once; the likelihood is solved on first use.

    `event` is the cell's region. It is None if the rule is a function.
    """

    def __init__(
        self,
        model: Model,
        estimator: Estimator,
        support: Support,
        names: Names,
        event: Boolean | None = None,
    ) -> None:
        self.model, self.estimator, self.support, self.event = model, estimator, support, event
        written = estimator.written(model, support)
        self.names = names.covering(written.values())
        if estimator.function is not None:
            self.names = model.with_constants(self.names, estimator.function, "estimator")
        self.written = {place: model.read(value, self.names) for place, value in written.items()}
        self.unknowns = model.params + model.nuisance
        self.selected = [model.params[position] for position in support]
        self.mask = np.isin(np.arange(len(model.params)), support)
        self.known: Pinned = ()  # the special values that it is derived for
        self._special: dict[Pinned, Estimates] = {}
        estimator.check(self)

    def pinned(self, pinned: Pinned) -> Estimates:
        """Derived again for special values of the constants. It cannot know the parameters'."""
        known = known_part(pinned, self.model)
        if not known or not self.estimator.is_derived:
            return self
        if known not in self._special:
            event = pinned_to(self.event, known) if self.event is not None else None
            special = Estimates(self.model, self.estimator, self.support, self.names, event)
            special.observations = [law.pinned(known) for law in self.observations]
            special.known = known
            self._special[known] = special
        return self._special[known]

    @property
    def provisos(self) -> set[Boolean]:
        """What its selection probability assumes of the constants."""
        found = self.law.provisos if self.estimator.is_conditional and self.support else ()
        return {proviso for proviso in found if not proviso.has(*self.unknowns)}

    @property
    def observed(self) -> list[sp.Symbol]:
        return [symbol for observation in self.model.free for symbol in observation.symbols]

    @property
    def column(self) -> tuple[sp.Expr, ...]:
        """One estimate for each parameter, zero outside the support."""
        solved = self._solved()
        return tuple(solved.get(m, sp.S.Zero) for m in range(len(self.model.params)))

    @cached_property
    def integrands(self) -> tuple[sp.Expr, ...]:
        """The column, in which a maximum in one unknown may be left to each quadrature node."""
        try:
            return self.column
        except NoFormulaError:
            within = self.estimator.maximised_within(self)
            if within is None or len(self.selected) + len(self.model.nuisance) != 1:
                raise
        (unknown,), x = self.selected, sp.Dummy(real=True)
        require_whole(self.observations)
        require_aperiodic(self.observations, self.selected)
        domain = domain_of(self.observations, [unknown]).xreplace({unknown: x})
        signs = [x >= 0] * bool(unknown.is_nonnegative) + [x <= 0] * bool(unknown.is_nonpositive)
        allowed = spans(sp.And(domain, *signs), x, Span(-sp.oo, sp.oo), False)
        if len(allowed) != 1:
            raise NoFormulaError(f"the range of {unknown} is not one interval")
        low, high = within.get(unknown, (-sp.oo, sp.oo))
        ends = sp.Max(allowed[0].lo, low), sp.Min(allowed[0].hi, high)
        height = sp.Add(*(o.log_density for o in self.observations))
        selection = self.law.log_probability if self.estimator.is_conditional else sp.S.Zero
        solve = partial(argmax, height, selection, unknown, ends, self.observed)
        peak = TimeLimit.LIKELIHOOD.require(solve)
        return tuple(peak if selected else sp.S.Zero for selected in self.mask)

    @cached_property
    def _solved(self) -> Callable[[], Mapping[int, sp.Expr]]:
        is_zero = not self.support and self.estimator.function is None
        return dict if is_zero else kept(partial(self.estimator.formulas, self))

    @cached_property
    def observations(self) -> list[Observation]:
        """Of the selected model."""
        return selected_laws(self.model, self.support)

    @cached_property
    def law(self) -> Conditioned:
        """The selected model, given the cell."""
        needs = "CML needs the selection probability by formula or quadrature, but"
        if self.event is None:
            raise NoFormulaError(f"{needs} the rule is a Python function, or needs a numerical fit")
        if len(self.observations) < len(self.model.observations):
            raise NoFormulaError(f"{needs} the law of a hidden variable has a parameter")
        if self.event.has(*self.model.unknowns):
            raise MovingRegionError(f"CML needs a fixed region, but {self.event} has a parameter")
        try:
            law = Conditioned(self.observations, self.event, True)
        except NoFormulaError as reason:
            raise NoFormulaError(f"{needs} {reason}") from None
        if depth(sp.Tuple(law.log_probability)) > 1:
            raise NoFormulaError(
                f"{needs} here it is a double integral, too slow to redo each draw"
            )
        return law

    def likelihood(self, within: Mapping[sp.Symbol, sp.Tuple]) -> Likelihood:
        """In the selected and the nuisance parameters, and given the cell if the estimator is."""
        unknowns = (*self.selected, *self.model.nuisance)
        plain = Likelihood.of(self.observations, unknowns, len(self.support), within)
        if not self.estimator.is_conditional:
            return plain
        scores = (sp.Add(*(o.score(p) for o in self.observations)) for p in unknowns)
        return plain.given(self.law.log_probability, list(map(self.law.mean, scores)))

    def maximum(
        self, wanted: Sequence[sp.Symbol], within: Mapping[sp.Symbol, sp.Tuple]
    ) -> dict[sp.Symbol, sp.Expr]:
        """Of the selected model's ordinary likelihood, as formulas."""
        others = [p for p in self.model.nuisance if p not in wanted]
        require_whole(self.observations)
        require_aperiodic(self.observations, self.selected)
        return maximum_likelihood(self.observations, wanted, others, within)


def selected_laws(model: Model, support: Support) -> list[Observation]:
    dropped = {p: model.nulls[p] for m, p in enumerate(model.params) if m not in support}
    return [observation.with_null(dropped) for observation in model.free]


def known_part(pinned: Pinned, model: Model) -> Pinned:
    """The special values of constants. A rule or an estimator cannot know the parameters'."""
    unknowns = model.params + model.nuisance
    return tuple(pair for pair in pinned if not sp.Tuple(*pair).has(*unknowns))


def require_whole(laws: Sequence[Observation]) -> None:
    if not all(law.is_whole for law in laws):
        raise NoFormulaError("the likelihood of what is partly seen is maximised numerically")


def require_aperiodic(laws: Sequence[Observation], unknowns: Sequence[sp.Symbol]) -> None:
    heights = sp.Tuple(*(law.log_density for law in laws))
    if any(node.has(*unknowns) for node in heights.atoms(TrigonometricFunction)):
        raise NoFormulaError("the likelihood may be periodic, so its maximum is searched for")


@lru_cache(maxsize=8)
def regression_of(model: Model, known: Pinned) -> Regression | None:
    """If the likelihood is smooth in a few linear forms of the unknowns."""
    laws = [law.pinned(known) for law in model.free]
    try:
        return Regression(laws, model.params, model.nuisance)
    except NoFormulaError:
        return None


@dataclass(frozen=True)
class CellQuery:
    """The rule's cell of `support`, or else `event` as the user wrote it; and what to add to it."""

    support: Support
    event: Boolean | None = None
    estimator: Estimator | None = None
    statistic: sp.Expr | sp.ImmutableMatrix | None = None
