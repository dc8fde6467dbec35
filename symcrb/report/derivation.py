"""The derivation of a problem's bounds, step by step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import sympy as sp

from symcrb.bounds import reported
from symcrb.deadline import TimeLimit
from symcrb.errors import LimitError
from symcrb.estimators import EstimatorLike, optional_estimator
from symcrb.moments.bound import Bound
from symcrb.moments.declared import quantities
from symcrb.moments.estimates import Estimator
from symcrb.notation import Equation, Letters, Sheet, estimate, write_out
from symcrb.problem import Cell, Problem
from symcrb.report.document import Block, Display, Document, Heading, Paragraph, listed
from symcrb.report.steps import Found, Step, derived
from symcrb.report.subject import Description

_MOST_POINTS = 8
Item = Heading | Paragraph | Step


def derivation(
    problem: Problem,
    estimator: EstimatorLike | None = None,
    *,
    name: str,
    more: Sequence[Bound] = (),
) -> Document:
    """What has no formula, or is too long to read, is left out with its reason."""
    subject, read = Description(problem), optional_estimator(estimator)
    plan = [*subject.description(), *_cells(subject, read), *_bounds(problem, read, more)]
    items = list(derived(plan))
    parts = (p for item in items for p in ([item.value] if isinstance(item, Found) else item.parts))
    symbols = {s for part in parts if not isinstance(part, str) for s in part.atoms(sp.Symbol)}
    blocks = TimeLimit.DOCUMENT.require(lambda: list(_written(items, Letters(symbols))), LimitError)
    return Document(f"The selective CRB for {name}", blocks, symbols)


def _cells(subject: Description, estimator: Estimator | None) -> Iterator[Item]:
    if subject.cells:
        yield Heading(["Cells"])
        yield Paragraph(list(_cell_legend(subject, estimator)))
    for number, cell in enumerate(subject.cells, 1):
        yield Heading([f"Cell {number} selects ", *(subject.named(cell.support) or ["nothing"])])
        yield from _cell(subject, cell, number, estimator)
    if subject.count > len(subject.cells) > 0:
        yield Paragraph([f"These are the first {len(subject.cells)} of {subject.count} cells."])


def _cell(
    subject: Description, cell: Cell, number: int, estimator: Estimator | None
) -> Iterator[Step]:
    support = cell.support

    def steps(**roles: quantities.Quantity) -> Iterator[Step]:
        for role, quantity in roles.items():
            if subject.shows_observations or not quantity.mentions_observations:
                given = estimator if quantity.parameter_axes else None
                derive = partial(cell.formula, quantity, given)
                yield Step(quantity.title, (role, number), derive, quantity.title)

    yield from steps(region=quantities.CONDITION, pi=quantities.PROBABILITY)
    if not support:
        return
    yield from steps(score=quantities.SCORE, J=quantities.FIM)
    if estimator is None:
        return
    for position in support if subject.shows_observations else ():
        label = estimate(subject.problem.params[position])
        yield Step("estimate", label, partial(_estimate, cell, estimator, position), "estimate")
    yield from steps(bias=quantities.BIAS, gradient=quantities.BIAS_GRADIENT)


def _cell_legend(subject: Description, estimator: Estimator | None) -> Iterator[str]:
    if not subject.shows_observations:
        yield "Each cell lists its probability, and then"
    else:
        yield "Each cell lists its region and its probability, and then the conditional score and"
    yield " the selective Fisher information, over the true and the nuisance parameters."
    if estimator is not None:
        yield " The estimator's selective bias and the gradient of that bias follow."


def _estimate(cell: Cell, estimator: Estimator, position: int) -> sp.Expr:
    return cell.formula(quantities.ESTIMATE, estimator)[position]


def _bounds(problem: Problem, estimator: Estimator | None, more: Sequence[Bound]) -> Iterator[Item]:
    usual = sorted(reported(estimator), key=lambda each: (not each.uses_rule, each.is_risk))
    for bound in [*usual, *more]:
        yield Heading([f"The {replace(bound, alias='', target=()).heading}"])
        yield Paragraph(
            ["Its actual error." if bound.is_risk else f"A lower bound {bound.audience}."]
        )
        if particulars := list(_particulars(problem, bound)):
            yield Paragraph(particulars)
        for kind in ("MSSE", "MSE") if bound.uses_rule else ("MSE",):
            yield Step(kind, sp.Symbol(kind), partial(_matrix, problem, bound, kind), bound.heading)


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


def _written(items: Sequence[Any], letters: Letters) -> Iterator[Block]:
    formulas = [
        Equation(letters.symbol(*label) if isinstance(label, tuple) else label, value)
        for label, value in (item for item in items if isinstance(item, Found))
    ]
    sheet = write_out(formulas, letters)
    steps = iter(sheet.steps)
    for are_formulas, group in groupby(items, lambda item: isinstance(item, Found)):
        run = list(group)
        yield from [Display([row for _ in run for row in next(steps)])] if are_formulas else run
    yield from _notation(sheet)


def _notation(sheet: Sheet) -> Iterator[Block]:
    yield Heading(["Notation"])
    if sheet.conditions:
        yield Paragraph(["The formulas hold for ", *listed(sheet.conditions), "."])
    parts: list[Any] = [
        "The MSSE counts the errors of the selected parameters, and the MSE those of all. "
        "Rows and columns are counted from 1."
    ]
    for letter, meaning in sheet.legend.items():
        parts += [" ", letter, f": {meaning}."]
    yield Paragraph(parts)
