"""The course of an audit: a full look at a few points, and then a hunt among many others."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symcrb.compiler.kernels.binding import name_of
from symcrb.deadline import TimeLimit
from symcrb.errors import AccuracyError, LimitError, NoFormulaError, SymcrbError
from symcrb.model.linear.model import LinearModel
from symcrb.moments.bound import Bound
from symcrb.moments.estimates import Estimator
from symcrb.verification.audit.declared import Declared
from symcrb.verification.audit.further import FurtherBound
from symcrb.verification.audit.inspection import Inspection
from symcrb.verification.audit.linear import Linear
from symcrb.verification.audit.points import given_rows, is_complete
from symcrb.verification.audit.subject import Unauditable, Values
from symcrb.verification.verdict import Verdict


def audit(
    problem: Any,
    estimator: Estimator | None,
    values: Mapping[Any, Any] | None,
    more: Sequence[Bound] = (),
) -> Verdict:
    kind = Linear if isinstance(problem.source.model, LinearModel) else Declared
    if more:
        return _with_more(kind, problem, estimator, values, more)
    inspections: list[Inspection] = []

    def work() -> Verdict:
        inspections.append(inspection := Inspection(kind(problem, estimator)))
        enough = time.thread_time() + TimeLimit.AUDIT.seconds / 3
        with np.errstate(all="ignore"):
            for refuted in _looks(inspection, given_rows(inspection.subject, values)):
                if refuted is not None:
                    return refuted
                if inspection.saw_selection and time.thread_time() > enough:
                    break
        return inspection.verdict()

    try:
        if (verdict := TimeLimit.AUDIT.attempt(work)) is not None:
            return verdict
        reason = f"the audit stopped after {TimeLimit.AUDIT.seconds:.0f} seconds"
    except Unauditable as refusal:
        reason = str(refusal)
    except SymcrbError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        return Verdict("undecided", f"the audit, or a result that it asked for, raised {error!r}")
    if not inspections:
        return Verdict("undecided", reason)
    inspections[0].notes.append(reason)
    return inspections[0].verdict()


def _with_more(
    kind: type[Declared | Linear],
    problem: Any,
    estimator: Estimator | None,
    values: Mapping[Any, Any] | None,
    more: Sequence[Bound],
) -> Verdict:
    """The usual audit, and then each further bound. The worst verdict stands."""
    own = {symbol.name for symbol in problem.bound(estimator).names.twins}
    foreign = {s.name for bound in more for s in problem.errors(bound).names.twins} - own
    usual = audit(
        problem,
        estimator,
        values and {k: v for k, v in values.items() if name_of(k) not in foreign},
    )
    verdicts = [usual]
    for bound in more if usual.status != "refuted" else ():
        try:
            subject = kind(problem, bound.estimator)
            work = partial(FurtherBound(subject, bound).verdict, given_rows(subject, values)[0])
            verdict = TimeLimit.AUDIT.require(work, Unauditable)
        except (Unauditable, NoFormulaError, AccuracyError, LimitError) as refusal:
            verdict = Verdict("undecided", str(refusal))
        verdicts.append(replace(verdict, reason=f"the {bound.heading}: {verdict.reason}"))
    for status in ("refuted", "undecided"):
        for verdict in (verdict for verdict in verdicts if verdict.status == status):
            return verdict
    return replace(usual, notes=(*usual.notes, *(verdict.reason for verdict in verdicts[1:])))


def _looks(inspection: Inspection, rows: list[Values]) -> Iterator[Verdict | None]:
    if is_complete(inspection.subject, rows[0]):
        yield from map(inspection.visit, rows)
        return
    from symcrb.verification.audit.hunting import Hunt  # Hypothesis is slow to import

    hunts = [Hunt(inspection, row) for row in rows]
    for hunt in hunts:
        yield from hunt.full_looks(count=2 if len(hunts) == 1 else 1)
    yield hunts[0].elsewhere()
