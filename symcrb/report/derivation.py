"""The derivation of a problem's bounds, step by step."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any

import sympy as sp

from symcrb.deadline import TimeLimit
from symcrb.errors import LimitError
from symcrb.notation import Equation, Letters, Sheet, estimate, write_out
from symcrb.report.curves import estimator_class
from symcrb.report.document import Block, Display, Document, Heading, Paragraph, listed
from symcrb.report.steps import Found, Step, derived
from symcrb.report.subject import Subject

Item = Heading | Paragraph | Step


def derivation(problem: Any, estimator: Any = None, *, name: str) -> Document:
    """What has no formula, or is too long to read, is left out with its reason."""
    subject = Subject(problem)
    plan = [*subject.description(), *_cells(subject, estimator), *_bounds(problem, estimator)]
    items = list(derived(plan))
    parts = (p for item in items for p in ([item.value] if isinstance(item, Found) else item.parts))
    symbols = {s for part in parts if not isinstance(part, str) for s in part.atoms(sp.Symbol)}
    blocks = TimeLimit.DOCUMENT.require(lambda: list(_written(items, Letters(symbols))), LimitError)
    return Document(f"The selective CRB for {name}", blocks, symbols)


def _cells(subject: Subject, estimator: Any) -> Iterator[Item]:
    if subject.supports:
        yield Heading(["Cells"])
        yield Paragraph(list(_cell_legend(subject, estimator)))
    for number, support in enumerate(subject.supports, 1):
        yield Heading([f"Cell {number} selects ", *(subject.named(support) or ["nothing"])])
        yield from _cell(subject, support, number, estimator)
    if subject.count > len(subject.supports) > 0:
        yield Paragraph([f"These are the first {len(subject.supports)} of {subject.count} cells."])


def _cell(subject: Subject, support: Any, number: int, estimator: Any) -> Iterator[Step]:
    cell = subject.problem.given(*support)

    def step(what: str, role: str, derive: Callable[[], Any]) -> Step:
        return Step(what, (role, number), derive, what)

    if not subject.is_linear:
        yield step("region", "region", lambda: cell.condition)
    yield step("probability", "pi", lambda: cell.probability)
    if not support:
        return
    if not subject.is_linear:
        yield step("score", "score", lambda: cell.score)
    yield step("FIM", "J", lambda: cell.fim)
    if estimator is None:
        return
    for position in () if subject.is_linear else support:
        label = estimate(subject.problem.params[position])
        yield Step("estimate", label, partial(_estimate, cell, estimator, position), "estimate")
    yield step("bias", "bias", lambda: cell.bias(estimator))
    yield step("bias gradient", "gradient", lambda: cell.bias_gradient(estimator))


def _cell_legend(subject: Subject, estimator: Any) -> Iterator[str]:
    if subject.is_linear:
        yield "Each cell lists its probability, and then"
    else:
        yield "Each cell lists its region and its probability, and then the conditional score and"
    yield " the selective Fisher information, over the true and the nuisance parameters."
    if estimator is not None:
        yield " The estimator's selective bias and the gradient of that bias follow."


def _estimate(cell: Any, estimator: Any, position: int) -> sp.Expr:
    estimates = cell.estimates(estimator)
    return estimates.names.outward(estimates.column[position])


def _bounds(problem: Any, estimator: Any) -> Iterator[Item]:
    makers = {"unbiased selective CRB": problem.bound}
    if estimator is not None:
        makers["biased selective CRB"] = partial(problem.bound, estimator)
        makers["estimator's risk"] = partial(problem.risk, estimator)
    makers["oracle CRB"] = problem.oracle_bound
    for title, make in makers.items():
        whom, made = estimator_class(title), cache(make)
        yield Heading([f"The {title}"])
        yield Paragraph([f"A lower bound {whom}." if whom else "Its actual error."])
        for kind in ("MSE",) if title == "oracle CRB" else ("MSSE", "MSE"):
            yield Step(kind, sp.Symbol(kind), partial(_matrix, made, kind), title)


def _matrix(make: Callable[[], Any], kind: str) -> Any:
    return getattr(make(), kind.lower())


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
