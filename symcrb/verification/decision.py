"""From steps to a verdict: a few points, then a proof, then the whole search."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symcrb.errors import ModelError
from symcrb.verification import candidates
from symcrb.verification.diagnosis import diagnose, holds
from symcrb.verification.domain import Domain
from symcrb.verification.exact_form import RoundedDecimal
from symcrb.verification.proof import proves
from symcrb.verification.search import CounterexampleSearch
from symcrb.verification.step import ClaimStep
from symcrb.verification.verdict import Status, Verdict, describe_point


def decide_chain(
    steps: Sequence[ClaimStep], domain: Domain, seed: int, briefly: bool = False
) -> Verdict:
    """The first step that is refuted, or else the first that is undecided, speaks for the chain.

    `briefly` is for a variant of a claim that has been searched: it tries ordinary points alone.
    """
    verdicts = []
    for number, step in enumerate(steps, start=int(not steps[0].against_truth)):
        verdict = replace(_decide(step, domain, seed, briefly), reading=tuple(steps))
        if len(steps) == 1:
            return verdict
        if not verdict:
            where = f"step {number}" if number else "the first member, against the truth"
            verdict = replace(verdict, step=number, reason=f"{where}: {verdict.reason}")
        if verdict.status == "refuted":
            return verdict
        verdicts.append(verdict)
    weakest = min(verdicts, key=lambda v: (bool(v), v.status == "proved"))
    return replace(weakest, reason=f"every step holds; {weakest.reason}") if weakest else weakest


def _decide(declared: ClaimStep, domain: Domain, seed: int, briefly: bool) -> Verdict:
    step = declared.substituted(domain.rule)
    if step.left.shape != step.right.shape:
        return _transposed(step, domain, seed)
    try:
        if unknown := step.entries.atoms(AppliedUndef):
            raise ModelError(f"{min(unknown, key=str)} has no values: give it in `definitions`")
        search = CounterexampleSearch(step, domain, seed)
    except ModelError as reason:
        return _proved() if proves(step) else Verdict("undecided", str(reason))
    search.try_ordinary_points()
    if briefly and search.failure is None:
        status: Status = "agrees" if search.agreed else "undecided"
        return Verdict(status, "ordinary points were compared", points=len(search.agreed))
    # A claim that is nowhere defined is not proved. An inequality is searched in full first,
    # since its proof leans on what sympy infers about signs.
    early = bool(search.agreed) and step.relation == "="
    if early and search.failure is None and proves(step):
        return _proved()
    search.finish()
    if search.failure is not None:
        return _refuted(search)
    if not early and search.agreed and proves(step):
        return _proved()
    return _unrefuted(search)


def _proved() -> Verdict:
    return Verdict("proved", "it holds by exact algebra, wherever both sides are defined")


def _unrefuted(search: CounterexampleSearch) -> Verdict:
    count, notes = len(search.agreed), []
    if not search.admitted:
        return Verdict("undecided", "no point was found that meets the ranges and assumptions")
    if skipped := search.admitted - count:
        notes.append(f"at {_points(skipped)}, a side was undefined or could not be settled")
    if search.out_of_time:
        notes.append("the search ran out of time: narrower ranges may be quicker")
    if search.in_doubt:
        where = describe_point(search.domain.outward(search.in_doubt[0]))
        reason = f"an integral or a sum may diverge{where and ' at '}{where}"
        return Verdict("undecided", reason, points=count, notes=tuple(notes))
    if not search.is_convincing:
        reason = f"only {_points(count)} could be compared, and {search.needed} are needed"
        return Verdict("undecided", reason, points=count, notes=tuple(notes))
    digits = "the digits typed" if search.step.entries.has(RoundedDecimal) else "30 digits"
    found = "difference" if search.step.relation == "=" else "violation"
    reason = f"no {found} was found at {_points(count)}, to {digits}"
    reason += f", nor at {_points(search.screened)} in float64" * bool(search.screened)
    return Verdict("agrees", reason, points=count, notes=tuple(notes))


def _points(count: int) -> str:
    return f"{count} point{'s' * (count != 1)}"


def _refuted(search: CounterexampleSearch) -> Verdict:
    search.shrink()
    assert search.failure is not None
    (point, finding), step = search.failure, search.step
    columns, comparison = step.left.cols, search.comparison
    as_typed = {decimal: decimal.typed for decimal in comparison.decimals}
    shown = (comparison.values(point, moved=as_typed) if as_typed else None) or finding

    def shaped(flat: Sequence[Any]) -> Any:
        return flat[0] if step.is_scalar else np.array(flat, object).reshape(step.left.shape)

    return Verdict(
        "refuted",
        "the sides differ" if step.relation == "=" else "the inequality fails",
        counterexample=search.domain.outward(point),
        values=(shaped(shown.left), shaped(shown.right)),
        entries=() if step.is_scalar else tuple(divmod(i, columns) for i in finding.entries),
        points=len(search.agreed) + 1,
        notes=(finding.remark,) if finding.remark else (),
        sides=("claim", "truth") if step.against_truth else ("left", "right"),
        diagnose=partial(diagnose, search),
    )


def _transposed(step: ClaimStep, domain: Domain, seed: int) -> Verdict:
    def diagnosis() -> str | None:
        turned = replace(step, left=sp.ImmutableMatrix(step.left.T))
        return "one side is transposed" if holds(turned, domain, seed) else None

    anywhere = next(filter(domain.admits, candidates.ordinary(domain, seed, 40)), None)
    return Verdict(
        "refuted",
        f"the sides have shapes {step.left.shape} and {step.right.shape}",
        counterexample={} if anywhere is None else domain.outward(anywhere),
        diagnose=diagnosis,
    )
