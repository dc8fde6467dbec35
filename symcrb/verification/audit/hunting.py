"""Look for a fault at values that the user did not give, and shrink the values that show it."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import islice

import numpy as np

from symcrb.deadline import TimeLimit
from symcrb.errors import SymcrbError
from symcrb.verification.audit.choosing import Chooser
from symcrb.verification.audit.inspection import Difference, Inspection
from symcrb.verification.audit.subject import Unauditable, Values
from symcrb.verification.audit.variations import Variation, Variations
from symcrb.verification.candidates import rounded
from symcrb.verification.exploring import Assessment, find, shrunk
from symcrb.verification.verdict import Verdict

_PLANNED, _DRAWN, _SHRINKS = 24, 16, 16  # glances, if each is by formula
_COST_OF_QUADRATURE = 3


class Hunt:
    def __init__(self, inspection: Inspection, given: Values) -> None:
        self.inspection, self.variations = inspection, Variations(inspection.subject, given)
        self.start: Values = {}  # values at which the model is informative
        self.seen: set[str] = set()
        self.refutation: tuple[Verdict, Values] | None = None

    def full_looks(self, count: int) -> Iterator[Verdict | None]:
        for values in islice(Chooser(self.variations).points(), count):
            self.start = self.start or values
            self.seen.add(repr(values))
            verdict = self.inspection.visit(values)
            yield None if verdict is None else self._simplest(verdict, values)

    def elsewhere(self) -> Verdict | None:
        """Glances in other units, at other origins and at special values."""
        methods = {m for job, m in self.inspection.methods.items() if job.startswith("the cell")}
        if not self.variations.free or methods <= {"sampling"}:
            return None
        cost = _COST_OF_QUADRATURE if "quadrature" in methods else 1
        last = self.inspection.points + _PLANNED // cost
        planned = (v for v in self.variations.planned() if self.inspection.points < last)
        if not any(o and o.is_wanted for o in map(self._glance, islice(planned, 4 * _PLANNED))):
            find(self.variations.strategy(), self._glance, seed=0, examples=_DRAWN // cost)
        return None if self.refutation is None else self._simplest(*self.refutation)

    def _glance(self, variation: Variation) -> Assessment | None:
        """Its score is the largest difference, in tolerances."""
        try:
            values = self.variations.applied(variation, self.start)
            if repr(values) in self.seen:
                return Assessment(False)
            self.seen.add(repr(values))
            differences = self.inspection.glance(values)
            verdict = self.inspection.confirmed(differences, values)
        except (SymcrbError, Unauditable):  # the values are not valid, or beyond the audit
            self.inspection.in_doubt = False
            return None
        except (ArithmeticError, IndexError, ValueError) as error:  # the user never asked for these
            self.inspection.in_doubt = False
            self.inspection.notes.append(
                f"some far values were not checked, as they gave {error!r}"
            )
            return None
        if verdict is not None:
            self.refutation = verdict, values
        return Assessment(verdict is not None, _worst(differences))

    def _simplest(self, verdict: Verdict, values: Values) -> Verdict:
        """The same fault at rounder values, if Hypothesis can shrink them."""
        inspection, subject = self.inspection, self.inspection.subject
        shown: dict[tuple[float, ...], list[Difference]] = {}

        def simpler(name: str, value: float) -> list[float]:
            shorter = map(float, rounded(Fraction(repr(float(value))))[:8])
            return [v for v in (1.0, *shorter) if v % 1 == 0 or name not in subject.whole]

        def fails(trial: Values) -> bool:
            try:
                shown[tuple(trial.values())] = inspection.glance(values | trial)
            except (SymcrbError, Unauditable):
                return False
            return _worst(shown[tuple(trial.values())]) > 1

        def search() -> Verdict | None:
            free = {name: values[name] for name in self.variations.free}
            if not fails(free):
                return None  # it takes a full look to see
            simplest = shrunk(free, simpler, fails, _SHRINKS)
            with suppress(SymcrbError, Unauditable):
                return inspection.confirmed(shown[tuple(simplest.values())], values | simplest)
            return None

        simple = TimeLimit.AUDIT_SHRINKING.attempt(search)
        return verdict if simple is None else simple


def _worst(differences: list[Difference]) -> float:
    return float(max((np.max(found.excess) for found in differences), default=0))
