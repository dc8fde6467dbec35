"""The derivation of a problem's bounds, step by step."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import sympy as sp

from symcrb.deadline import within
from symcrb.errors import LimitError, NoFormulaError, RegularityError
from symcrb.notation import Equation, Letters, estimate, is_printable, write_out
from symcrb.report.curves import estimator_class
from symcrb.report.document import Block, Display, Document, Heading, Paragraph, listed
from symcrb.report.subject import Subject

_SECONDS = 90.0  # for simplifying the whole document
_ABSENT = (NoFormulaError, RegularityError, LimitError)


class _Step(NamedTuple):
    """A formula that is yet to be derived. Its label needs the letters that are left free."""

    what: str
    label: Callable[[Letters], sp.Expr]
    derive: Callable[[], Any]


Item = Heading | Paragraph | Equation | _Step


def derivation(problem: Any, estimator: Any = None, *, name: str) -> Document:
    """What has no formula, or is too long to read, is left out with its reason."""
    subject = Subject(problem)
    items = [
        Heading(["Model"]),
        *subject.description(),
        *_cells(subject, estimator),
        *_bounds(problem, estimator),
    ]
    derived = list(_derived(items))
    values = [item[1] for item in derived if isinstance(item, Equation | _Found)]
    mentioned = [p for item in derived if isinstance(item, Heading | Paragraph) for p in item.parts]
    symbols = {s for v in values + mentioned if not isinstance(v, str) for s in v.atoms(sp.Symbol)}
    blocks = within(_SECONDS, lambda: list(_written(derived, Letters(symbols))))
    if blocks is None:
        raise LimitError(f"writing the formulas out took more than {_SECONDS:g} seconds")
    return Document(f"The selective CRB for {name}", blocks, symbols)


def _cells(subject: Subject, estimator: Any) -> Iterator[Item]:
    problem = subject.problem
    if subject.supports:
        yield Heading(["Cells"])
        yield Paragraph(list(_cell_legend(estimator)))
    for number, support in enumerate(subject.supports, 1):
        cell = problem.given(*support)

        def step(what: str, role: str, derive: Callable[[], Any], number: int = number) -> _Step:
            return _Step(what, lambda letters: letters.symbol(role, number), derive)

        yield Heading([f"Cell {number} selects ", *(subject.named(support) or ["nothing"])])
        if not subject.is_linear:
            yield step("region", "region", partial(getattr, cell, "condition"))
        yield step("probability", "pi", partial(getattr, cell, "probability"))
        if not support:
            continue
        if not subject.is_linear:
            yield step("score", "score", partial(getattr, cell, "score"))
        yield step("FIM", "J", partial(getattr, cell, "fim"))
        if estimator is None:
            continue
        for position in () if subject.is_linear else support:
            label = estimate(problem.params[position])
            derive = partial(_estimate, cell, estimator, position)
            yield _Step("estimate", lambda letters, label=label: label, derive)  # type: ignore[misc]
        yield step("bias", "bias", partial(cell.bias, estimator))
        yield step("bias gradient", "gradient", partial(cell.bias_gradient, estimator))
    if subject.count > len(subject.supports) > 0:
        yield Paragraph([f"These are the first {len(subject.supports)} of {subject.count} cells."])


def _cell_legend(estimator: Any) -> Iterator[str]:
    yield "Each cell lists its region and its probability, and then, given that region, the score"
    yield " and the selective Fisher information, over the true and the nuisance parameters."
    if estimator is not None:
        yield " The estimate, its selective bias and the gradient of that bias follow."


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
        yield Paragraph([f"These are lower bounds {whom}." if whom else "These are exact."])
        for kind in ("MSE",) if title == "oracle CRB" else ("MSSE", "MSE"):
            yield _Step(
                kind,
                lambda letters, kind=kind: sp.Symbol(kind),  # type: ignore[misc]
                lambda made=made, kind=kind: getattr(made(), kind.lower()),  # type: ignore[misc]
            )


class _Found(NamedTuple):
    label: Callable[[Letters], sp.Expr]
    value: Any


def _derived(items: Sequence[Item]) -> Iterator[Heading | Paragraph | Equation | _Found]:
    said = ""
    for item in items:
        if isinstance(item, Heading):
            said = ""
        if isinstance(item, Equation) and not is_printable(item.value):
            yield Paragraph(["The formula for ", item.label, " is too long to print."])
        elif not isinstance(item, _Step):
            yield item
        else:
            try:
                value = item.derive()
            except _ABSENT as error:
                reason = str(error).rpartition("has no formula: ")[2].rstrip(".")
                if reason != said:
                    yield Paragraph([f"The {item.what} has no formula: {reason}."])
                said = reason
                continue
            too_long = Paragraph([f"The {item.what} is too long to print."])
            yield _Found(item.label, value) if is_printable(value) else too_long


def _written(items: Sequence[Any], letters: Letters) -> Iterator[Block]:
    formulas = [Equation(i.label(letters), i.value) for i in items if isinstance(i, _Found)]
    sheet = write_out(formulas, letters)
    steps, pending = iter(sheet.steps), []  # type: ignore[var-annotated]
    for item in [*items, None]:
        if isinstance(item, Equation | _Found):
            pending += [item] if isinstance(item, Equation) else next(steps)
            continue
        if pending:
            yield Display(pending)
        pending = []
        if item is not None:
            yield item
    yield Heading(["Notation"])
    if sheet.conditions:
        yield Paragraph(["The formulas hold for ", *listed(sheet.conditions), "."])
    legend = [
        part for letter, meaning in sheet.legend.items() for part in (" ", letter, f": {meaning}.")
    ]
    yield Paragraph(
        [
            "The MSSE counts the errors of the selected parameters, and the MSE those of all.",
            *legend,
        ]
    )
