"""Derive a document's formulas one by one, and give a reason for each that is left out."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import sympy as sp

from symcrb.deadline import TimeLimit
from symcrb.errors import LimitError, NoFormulaError, RegularityError
from symcrb.notation import is_printable
from symcrb.report.document import Heading, Paragraph

_MOST_HALVINGS = 3  # each step that runs out halves the time, as the next likely will too
_LATE = "deriving it takes too long. Use evaluate for numbers"

# A role and an index stand in for a symbol until the free letters are known.
Label: TypeAlias = sp.Expr | tuple[str, int | str]


class Step(NamedTuple):
    """Once a step has run out of time, the others of its `kind` are not tried."""

    what: str
    label: Label
    derive: Callable[[], Any]
    kind: str


def stated(what: str, label: Label, value: Any) -> Step:
    return Step(what, label, lambda: value, what)


class Found(NamedTuple):
    label: Label
    value: Any


class _Missing(NamedTuple):
    what: str
    reason: str


def derived(items: Iterable[Heading | Paragraph | Step]) -> Iterator[Heading | Paragraph | Found]:
    """Neighbours that are left out for one reason share a sentence."""
    for reason, run in groupby(_tried(items), lambda item: getattr(item, "reason", None)):
        if reason is None:
            yield from run
        else:
            names = " or the ".join(dict.fromkeys(missing.what for missing in run))
            yield Paragraph([f"No formula is shown for the {names}: {reason}."])


def _tried(items: Iterable[Heading | Paragraph | Step]) -> Iterator[Any]:
    late: set[str] = set()
    for item in items:
        if not isinstance(item, Step):
            yield item
            continue
        limit = TimeLimit.DOCUMENT_STEP
        seconds = limit.seconds / 2 ** min(len(late), _MOST_HALVINGS)
        try:
            value = None if item.kind in late else limit.attempt(item.derive, seconds)
        except (NoFormulaError, RegularityError, LimitError) as error:
            reason = error.reason if isinstance(error, NoFormulaError) else str(error)
            yield _Missing(item.what, reason.rstrip("."))
            continue
        if value is None:
            late.add(item.kind)
            yield _Missing(item.what, _LATE)
        elif is_printable(value):
            yield Found(item.label, value)
        else:
            yield _Missing(item.what, "it is too long to print")
