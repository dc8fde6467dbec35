"""Set the problem's readings against the audit's own, point by point, and give a verdict."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symcrb.deadline import TimeLimit
from symcrb.errors import AccuracyError, LimitError, ModelError, NoFormulaError, RegularityError
from symcrb.verification.audit.moments import BLURS, DirectMoments, cell_weights
from symcrb.verification.audit.readings import ProblemReading, ProblemReadings
from symcrb.verification.audit.subject import QUICK, Subject, Values
from symcrb.verification.verdict import Verdict

_STANDARD_ERRORS, _QUICK_STANDARD_ERRORS = 6, 9  # half as many replicates gauge an error less well
_INTEGRATED_RTOL, _SAMPLED_RTOL, _QUICK_RTOL = 1e-7, 3e-4, 1e-5
_VAGUEST = 0.5  # a tolerance beyond this share of the scale checks nothing
_SURE = 0.999  # a cell this likely shows nothing of the selection
_SECOND_EFFORT = 4


class Difference(NamedTuple):
    job: str
    reading: ProblemReading
    excess: np.ndarray  # of each entry, in tolerances


class Inspection:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.notes = subject, list[str]()
        self.compared = self.points = 0
        self.saw_selection = self.in_doubt = False
        self.tolerances: list[float] = []
        self.methods: dict[str, str] = {}  # by job
        self.given_up: set[str] = set()

    def visit(self, values: Values) -> Verdict | None:
        """A refutation, if there is one at these values."""
        values = self.subject.with_arrays(values)
        moments = DirectMoments(self.subject, values, self.points, 1)
        self.points += 1
        return self.confirmed(self._differences(moments, values), values)

    def glance(self, values: Values) -> list[Difference]:
        """The main results alone, and roughly. Nothing if the audit distrusts its own numbers."""
        values = self.subject.with_arrays(values)
        moments = DirectMoments(self.subject, values, self.points, QUICK)
        if not moments.is_sound:
            return []
        self.points += 1
        return self._differences(moments, values, is_quick=True)

    def confirmed(self, differences: list[Difference], values: Values) -> Verdict | None:
        """A difference counts if it shows twice: the second time with more and fresh draws."""
        if not (suspects := {found.job for found in differences if found.excess.max() > 1}):
            return None
        self.in_doubt, values = True, self.subject.with_arrays(values)
        moments = DirectMoments(self.subject, values, 1000 + self.points, _SECOND_EFFORT)
        again = self._differences(moments, values, suspects)
        self.in_doubt = False
        wrong = (found for found in again if found.excess.max() > 1)
        return next((self._refuted(d.reading, d.excess > 1, values) for d in wrong), None)

    def _differences(
        self,
        moments: DirectMoments,
        values: Values,
        only: set[str] | None = None,
        is_quick: bool = False,
    ) -> list[Difference]:
        likeliest = max(cell_weights(moments.first).values())
        chooses = likeliest < _SURE or self.subject.is_integrated or not self.subject.selects
        rtol = _INTEGRATED_RTOL if self.subject.is_integrated else _SAMPLED_RTOL
        rtol += _QUICK_RTOL * is_quick + BLURS * moments.first.blur
        found = []
        for name, job in ProblemReadings(moments, values).jobs(only_main=is_quick):
            if name in self.given_up or (only is not None and name not in only):
                continue
            if is_quick and self.methods.get(name) == "sampling":  # slow, and with no derivation
                continue
            for reading in self._run(name, job, is_quick):
                before = self.compared
                self.methods.setdefault(name, reading.method)
                found.append(Difference(name, reading, self._excess(reading, rtol, is_quick)))
                self.saw_selection |= chooses and reading.is_selective and self.compared > before
        return found

    def _run(
        self, name: str, job: Callable[[], list[ProblemReading]], is_quick: bool
    ) -> list[ProblemReading]:
        limit = TimeLimit.AUDIT_QUICK_JOB if is_quick else TimeLimit.AUDIT_JOB
        try:
            readings = limit.attempt(job)
        except (NoFormulaError, AccuracyError, LimitError, RegularityError, ModelError) as refusal:
            is_fatal = not isinstance(refusal, NoFormulaError | AccuracyError | LimitError)
            if is_fatal and not self.compared and not is_quick:
                raise
            self.notes += [f"{name}: not checked, as {refusal}"] * (not is_quick)
            return []
        if readings is None:
            self.given_up.add(name)
            extent = " at every point" * is_quick
            self.notes.append(
                f"{name}: not checked{extent}, as it took over {limit.seconds} seconds"
            )
        return readings or []

    def _excess(self, reading: ProblemReading, rtol: float, is_quick: bool) -> np.ndarray:
        expected, error, scale = np.broadcast_arrays(*reading.measured)
        errors = _QUICK_STANDARD_ERRORS if is_quick else _STANDARD_ERRORS
        tolerance = errors * np.hypot(error, np.nan_to_num(reading.error)) + rtol * scale
        known = np.isfinite(expected) & np.isfinite(tolerance) & (tolerance <= _VAGUEST * scale)
        self.compared += int(known.sum())
        self.tolerances += (tolerance / scale)[known & (scale > 0) & (not is_quick)].tolist()
        excess = np.abs(reading.value - expected) / (tolerance + 1e-300)
        return np.where(known, np.nan_to_num(excess, nan=1e300), 0)

    def _refuted(self, reading: ProblemReading, wrong: np.ndarray, values: Values) -> Verdict:
        sides = (
            np.broadcast_to(side, wrong.shape) for side in (reading.value, reading.measured.value)
        )
        mine, theirs = (side[()] for side in sides)
        scalars = self.subject.scalars(values)
        return Verdict(
            "refuted",
            f"{reading.title} differs from {self._route}",
            counterexample={
                self.subject.originals[n]: np.asarray(v).tolist() for n, v in scalars.items()
            },
            values=(mine, theirs),
            entries=tuple(tuple(index) for index in np.argwhere(wrong).tolist() if index),
            points=self.points,
            sides=("symcrb", "direct"),
        )

    @property
    def _route(self) -> str:
        return "direct integration" if self.subject.is_integrated else "direct sampling"

    def verdict(self) -> Verdict:
        notes = list(dict.fromkeys(self.notes + (self.subject.notes if self.compared else [])))
        if self.in_doubt:
            reason = "a difference showed once, and could not be looked at again"
        elif not self.compared:
            reason = notes.pop() if notes else "nothing could be compared"
        elif not self.saw_selection:
            reason = "the rule made no choice that could be checked: give `values` near a threshold"
        else:
            typical = np.median(self.tolerances or [_SAMPLED_RTOL])
            reason = (
                f"{self.compared} numbers at {self.points} point{'s' * (self.points > 1)} match "
                f"{self._route}, typically within a tolerance of {typical:.0e}"
            )
            return Verdict("agrees", reason, points=self.points, notes=tuple(notes))
        return Verdict("undecided", reason, points=self.points, notes=tuple(notes))
