"""The derivation of a problem's bounds, step by step."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import sympy as sp
from sympy.core.symbol import Str

from symcrb.bounds import reported
from symcrb.deadline import TimeLimit
from symcrb.errors import LimitError, ModelError
from symcrb.estimators import EstimatorLike, optional_estimator
from symcrb.model.linear.model import LinearModel
from symcrb.moments.bound import Bound
from symcrb.moments.declared import quantities
from symcrb.moments.estimates import Estimator
from symcrb.moments.formula.textbook import keeping_moments
from symcrb.moments.formula.unsolved import Moment
from symcrb.notation import Equation, Letters, Sheet, estimate, write_out
from symcrb.notation.nodes import Cited
from symcrb.problem import Cell, Problem
from symcrb.report.document import Block, Display, Document, Heading, Paragraph, listed
from symcrb.report.exchange import exchange
from symcrb.report.floats import without_rounding
from symcrb.report.matrix_sums import LEGEND, NEEDS, in_matrices
from symcrb.report.steps import Found, Step, derived
from symcrb.report.subject import Description, as_real

_MOST_POINTS = 8
_MOST_INVERTED = 2  # rows, in an inverse that is written entry by entry


def _covariance(region: Any, query: Any) -> Any:
    return region.moments().defined(region.moments().covariance(query.estimator))


_COVARIANCE = quantities.Quantity("covariance", _covariance, parameter_axes=2)
# What a cell lists, by the names that `only` knows.
_CELL_PARTS = {
    "region": {"region": quantities.CONDITION},
    "probability": {"pi": quantities.PROBABILITY},
    "score": {"score": quantities.SCORE},
    "fim": {"J": quantities.FIM},
    "estimate": {},
    "bias": {"bias": quantities.BIAS, "gradient": quantities.BIAS_GRADIENT},
    "covariance": {"spread": _COVARIANCE},
}
_OF_ESTIMATOR = {"estimate", "bias", "covariance"}
_LISTED = {
    "score": "conditional score",
    "J": "selective Fisher information",
    "bias": "selective bias",
}
Item = Heading | Paragraph | Step


def derivation(
    problem: Problem,
    estimator: EstimatorLike | None = None,
    *,
    name: str,
    more: Sequence[Bound] = (),
    only: Collection[str] = (),
) -> Document:
    """What has no formula, or is too long to read, is left out with its reason."""
    subject = Description(problem)
    with keeping_moments():
        items = list(derived(_Plan(subject, optional_estimator(estimator), more, only).items()))
    parts = (p for item in items for p in ([item.value] if isinstance(item, Found) else item.parts))
    symbols = {s for part in parts if not isinstance(part, str) for s in part.atoms(sp.Symbol)}
    letters = Letters(symbols | {*problem.params, *subject.vectors}, subject.first)
    blocks = TimeLimit.DOCUMENT.require(lambda: list(_written(items, letters, subject)), LimitError)
    return Document(f"The selective CRB for {name}", blocks, letters.symbols, letters.first)


class _Plan:
    def __init__(
        self,
        subject: Description,
        estimator: Estimator | None,
        more: Sequence[Bound],
        only: Collection[str],
    ) -> None:
        self.subject, self.estimator = subject, estimator
        self.usual = sorted(reported(estimator), key=lambda b: (not b.uses_rule, b.is_risk))
        self.bounds = [*self.usual, *more]
        of_cells = [p for p in _CELL_PARTS if estimator is not None or p not in _OF_ESTIMATOR]
        known = ["model", "cells", *of_cells, *(bound.function_name for bound in self.bounds)]
        if unknown := [part for part in only if part not in known]:
            raise ModelError(f"this model has no part {unknown[0]}; it has {', '.join(known)}")
        self.parts = set(only or set(known) - {"covariance"})
        if "cells" in self.parts:
            self.parts |= set(of_cells) - {"covariance"}
        if only:  # a name in the model file comes before ours
            named = {bound.function_name: bound for bound in self.bounds}
            self.bounds = [bound for name, bound in named.items() if name in only]
        self.in_matrices = [b for b in self.bounds if b in self.usual and type(b) in NEEDS]
        if self.in_matrices and not self._has_long_inverse():
            self.in_matrices = []
        self.parts = self.parts.union(*(NEEDS[type(bound)] for bound in self.in_matrices))

    def _has_long_inverse(self) -> bool:
        """Whether the bounds read better as sums of matrices, which must then all be listed."""
        subject, source = self.subject, self.subject.source
        selecting = [cell for cell in subject.cells if cell.support]
        model = source.model
        is_real = (
            model.design.parts == 1 if isinstance(model, LinearModel) else as_real(source) is source
        )
        if not (is_real and selecting and 1 < len(subject.cells) == subject.count):
            return False
        (fim,) = derived([Step("FIM", sp.S.One, partial(selecting[0].formula, quantities.FIM), "")])
        if not isinstance(fim, Found) or len(source.params) < 2:
            return False
        blocks = fim.value.connected_components()
        return fim.value.has(Moment) or max(map(len, blocks), default=0) > _MOST_INVERTED

    def items(self) -> Iterator[Item]:
        if "model" in self.parts:
            yield from self.subject.description()
        if self.parts.intersection(_CELL_PARTS) and self.subject.cells:
            yield from self._cells()
        for bound in self.bounds:
            yield from self._bound(bound)

    def _cells(self) -> Iterator[Item]:
        subject, cells = self.subject, self.subject.cells
        # Generated code numbers the cells that share a support from 1.
        first = subject.first if len({cell.support for cell in cells}) == len(cells) else 1
        yield Heading(["Cells"])
        yield Paragraph(list(self._cell_legend()))
        shown: dict[int, Cell] = {}
        for number, cell in enumerate(cells, first):
            members = subject.named(cell.support) or ["nothing"]
            heading = Heading([f"Cell {number} selects ", *members])
            if (alike := self._like_another(cell, shown)) is not None:
                yield from (heading, alike)
            elif steps := list(self._cell(cell, number)):
                shown[number] = cell
                yield heading
                yield from steps
        if subject.count > len(cells):
            yield Paragraph([f"These are the first {len(cells)} of {subject.count} cells."])

    def _like_another(self, cell: Cell, shown: dict[int, Cell]) -> Paragraph | None:
        """Only where the bounds cite a cell's matrices whole, and not the names inside them."""
        for number, other in shown.items() if self.in_matrices else ():
            if pairs := exchange(other, cell, self.estimator):
                swaps = [part for a, b in pairs for part in (", ", a, " with ", b)][1:]
                ending = ", and their rows and columns."
                return Paragraph([f"In cell {number}, exchange ", *swaps, ending])
        return None

    def _is_shown(self, part: str) -> bool:
        has_data = part in ("region", "score", "estimate")
        return part in self.parts and (self.subject.shows_observations or not has_data)

    def _cell(self, cell: Cell, number: int) -> Iterator[Step]:
        for part in filter(self._is_shown, _CELL_PARTS if cell.support else [*_CELL_PARTS][:2]):
            given = self.estimator if part in _OF_ESTIMATOR else None
            for role, quantity in _CELL_PARTS[part].items():
                derive = partial(cell.formula, quantity, given)
                yield Step(quantity.title, (role, number), derive, quantity.title)
            for position in cell.support if part == "estimate" else ():
                label = estimate(self.subject.problem.params[position])
                yield Step(part, label, partial(_estimate, cell, given, position), part)

    def _cell_legend(self) -> Iterator[Any]:
        index = Cited(Str("index"))
        names = [
            (", ", _LISTED.get(role, quantity.title), " ", Cited(Str(role), index))
            for part in filter(self._is_shown, _CELL_PARTS)
            for role, quantity in _CELL_PARTS[part].items()
        ]
        if names:
            yield from ("Cell ", index, " has the ", *[p for name in names for p in name][1:], ".")
        if self.subject.source.nuisance or len(self.subject.source.true) > 1:
            yield " The unknowns are the true parameters, and then the nuisance ones."

    def _bound(self, bound: Bound) -> Iterator[Item]:
        problem, is_sum = self.subject.problem, bound in self.in_matrices
        yield Heading([f"The {replace(bound, alias='', target=()).heading}"])
        yield Paragraph(
            ["Its actual error." if bound.is_risk else f"A lower bound {bound.audience}."]
        )
        if particulars := list(_particulars(problem, bound)):
            yield Paragraph(particulars)
        if is_sum and bound == self.in_matrices[0]:
            yield Paragraph(LEGEND)
        for kind in ("MSSE", "MSE") if bound.uses_rule else ("MSE",):
            derive = partial(in_matrices, bound) if is_sum else partial(_matrix, problem, bound)
            yield Step(kind, sp.Symbol(kind), partial(derive, kind), bound.heading)


def _estimate(cell: Cell, estimator: Estimator | None, position: int) -> sp.Expr:
    return cell.formula(quantities.ESTIMATE, estimator)[position]


def _particulars(problem: Problem, bound: Bound) -> Iterator[Any]:
    if bound.cell is not None:
        members = listed([problem.params[m] for m in bound.cell.support]) or ["nothing"]
        yield from ("It is given the cell that selects ", *members, ", and is not weighted. ")
    if bound.target:
        yield from ("The target is ", *listed(bound.target), ". ")
    if bound.constraints:
        yield from ("The unknowns keep ", *listed([sp.Eq(c, 0) for c in bound.constraints]), ". ")
    for point in bound.points[:_MOST_POINTS]:
        moves = [part for p, to in point for part in (", ", p, " to ", to)]
        yield from ("A test point moves ", *moves[1:], ". ")
    if len(bound.points) > _MOST_POINTS:
        yield f"There are {len(bound.points)} in all. "
    for unknown, prior in bound.random[:_MOST_POINTS]:
        yield from (
            "The prior of ",
            unknown,
            " has the density ",
            prior.pspace.distribution.pdf(unknown)
            if hasattr(prior.pspace.distribution, "pdf")
            else prior.pspace.distribution.pmf(unknown),
            ". ",
        )
    if bound.diagonal_only:
        yield "Only the diagonal is bounded, and it is shown as a column."


def _matrix(problem: Problem, bound: Bound, kind: str) -> sp.ImmutableMatrix:
    return getattr(problem.errors(bound), kind.lower())


def _written(items: Sequence[Any], letters: Letters, subject: Description) -> Iterator[Block]:
    def lettered(part: Any) -> Any:
        if isinstance(part, str):
            return part
        return part.replace(Cited, lambda role, *indices: letters.symbol(role.name, *indices))

    formulas = [
        Equation(
            letters.symbol(*label) if isinstance(label, tuple) else label,
            without_rounding(lettered(value) if value.has(Cited) else value, subject.source),
        )
        for label, value in (item for item in items if isinstance(item, Found))
    ]
    sheet = write_out(formulas, letters, subject.vectors)
    steps = iter(sheet.steps)
    for are_formulas, group in groupby(items, lambda item: isinstance(item, Found)):
        if are_formulas:
            yield Display([row for _ in group for row in next(steps)])
        else:
            yield from (type(block)(list(map(lettered, block.parts))) for block in group)
    yield from _notation(sheet, letters.first)


def _notation(sheet: Sheet, first: int) -> Iterator[Block]:
    yield Heading(["Notation"])
    if sheet.conditions:
        yield Paragraph(["The formulas hold for ", *listed(sheet.conditions), "."])
    parts: list[Any] = [
        "The MSSE counts the errors of the selected parameters, and the MSE those of all. "
        f"Rows and columns are counted from {first}."
    ]
    for letter, meaning in sheet.legend.items():
        parts += [" ", letter, f": {meaning}."]
    yield Paragraph(parts)
