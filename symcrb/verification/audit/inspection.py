"""Set the problem's readings against the audit's own, point by point, and give a verdict."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symcrb.deadline import within
from symcrb.errors import AccuracyError, LimitError, NoFormulaError, RegularityError
from symcrb.verification.audit.moments import Moments, cell_weights
from symcrb.verification.audit.points import audit_points
from symcrb.verification.audit.readings import Reading, Readings
from symcrb.verification.audit.subject import Subject, Unauditable, Values
from symcrb.verification.verdict import Verdict

SECONDS = 90.0
_SECONDS_A_JOB = 10.0
_STANDARD_ERRORS = 6
_INTEGRATED_RTOL, _SAMPLED_RTOL = 1e-7, 3e-4
_VAGUEST = 0.5  # a tolerance beyond this share of the scale checks nothing
_SURE = 0.999  # a cell this likely shows nothing of the selection
_SECOND_EFFORT = 4


def audit(make_subject: Callable[[], Subject], values: Mapping[Any, Any] | None) -> Verdict:
    inspection = _Inspection()

    def work() -> Verdict:
        subject = make_subject()
        inspection.subject = subject
        with np.errstate(all="ignore"):
            verdicts = map(inspection.visit, audit_points(subject, values))
            refuted = next((verdict for verdict in verdicts if verdict is not None), None)
        return inspection.verdict() if refuted is None else refuted

    try:
        verdict = within(SECONDS, work)
    except Unauditable as reason:
        inspection.notes.append(str(reason))
        return inspection.verdict()
    if verdict is None:
        inspection.notes.append(f"the audit stopped after {SECONDS:.0f} seconds")
    return inspection.verdict() if verdict is None else verdict


class _Inspection:
    subject: Subject

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.compared = self.points = 0
        self.saw_selection = self.in_doubt = False
        self.tolerances: list[float] = []
        self.given_up: set[str] = set()
        self.second_thoughts = time.monotonic() + SECONDS / 3

    def visit(self, values: Values) -> Verdict | None:
        """A refutation, if a difference shows twice: the second time with more and fresh draws."""
        if self.saw_selection and time.monotonic() > self.second_thoughts:
            return None
        suspects = self._suspects(Moments(self.subject, values, self.points, 1), values, None)
        self.points += 1
        if suspects:
            self.in_doubt = True
            moments = Moments(self.subject, values, 1000 + self.points, _SECOND_EFFORT)
            for reading, wrong in self._suspects(moments, values, set(suspects)).values():
                return self._refuted(reading, wrong, values)
            self.in_doubt = False
        return None

    def _suspects(
        self, moments: Moments, values: Values, only: set[str] | None
    ) -> dict[str, tuple[Reading, np.ndarray]]:
        suspects: dict[str, tuple[Reading, np.ndarray]] = {}
        likeliest = max(cell_weights(moments.first).values())
        chooses = likeliest < _SURE or self.subject.is_integrated or not self.subject.selects
        for name, job in Readings(moments, values).jobs():
            if name in self.given_up or (only is not None and name not in only):
                continue
            for reading in self._run(name, job):
                before = self.compared
                if (wrong := self._wrong_entries(reading)).any():
                    suspects.setdefault(name, (reading, wrong))
                self.saw_selection |= chooses and reading.is_selective and self.compared > before
        return suspects

    def _run(self, name: str, job: Callable[[], list[Reading]]) -> list[Reading]:
        try:
            readings = within(_SECONDS_A_JOB, job)
        except (NoFormulaError, AccuracyError, LimitError, RegularityError) as refusal:
            if isinstance(refusal, RegularityError) and not self.compared:
                raise
            self.notes.append(f"{name}: not checked, as {refusal}")
            return []
        if readings is None:
            self.given_up.add(name)
            self.notes.append(f"{name}: not checked, as it took over {_SECONDS_A_JOB:.0f} seconds")
        return readings or []

    def _wrong_entries(self, reading: Reading) -> np.ndarray:
        expected, error, scale = np.broadcast_arrays(*reading.measured)
        rtol = _INTEGRATED_RTOL if self.subject.is_integrated else _SAMPLED_RTOL
        tolerance = _STANDARD_ERRORS * np.hypot(error, np.nan_to_num(reading.error)) + rtol * scale
        known = np.isfinite(expected) & np.isfinite(tolerance) & (tolerance <= _VAGUEST * scale)
        self.compared += int(known.sum())
        self.tolerances += (tolerance / scale)[known & (scale > 0)].tolist()
        return known & ~(np.abs(reading.value - expected) <= tolerance + 1e-300)

    def _refuted(self, reading: Reading, wrong: np.ndarray, values: Values) -> Verdict:
        sides = (
            np.broadcast_to(side, wrong.shape) for side in (reading.value, reading.measured.value)
        )
        mine, theirs = (side[()] for side in sides)
        scalars = self.subject.scalars(values)
        return Verdict(
            "refuted",
            f"{reading.title} differs from {self._route}",
            counterexample={
                self.subject.originals[n]: np.asarray(v).item() for n, v in scalars.items()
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
            reason = (
                f"{self.compared} numbers at {self.points} point{'s' * (self.points > 1)} match "
                f"{self._route}, typically within a tolerance of {np.median(self.tolerances):.0e}"
            )
            return Verdict("agrees", reason, points=self.points, notes=tuple(notes))
        return Verdict("undecided", reason, points=self.points, notes=tuple(notes))
