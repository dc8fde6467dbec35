"""Look for a fault at values that the user did not give, and shrink the values that show it."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from itertools import islice

import hypothesis
import numpy as np

from symcrb.deadline import within
from symcrb.errors import SymcrbError
from symcrb.verification.audit.choosing import Chooser
from symcrb.verification.audit.inspection import Difference, Inspection
from symcrb.verification.audit.subject import Unauditable, Values
from symcrb.verification.audit.variations import Variation, Variations
from symcrb.verification.candidates import rounded
from symcrb.verification.exploring import find, shrunk
from symcrb.verification.verdict import Verdict

_PLANNED, _DRAWN, _SHRINKS = 24, 16, 16  # glances, if each is by formula
_COST_OF_QUADRATURE = 3
_SECONDS_TO_SHRINK = 10.0


class Hunt:
    def __init__(self, inspection: Inspection, given: Values) -> None:
        self.inspection, self.variations = inspection, Variations(inspection.subject, given)
        self.start: Values = {}  # values at which the model is informative
        self.seen: set[str] = set()
        self.refutations: dict[str, tuple[Verdict, Values] | None] = {}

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
        found = next((v for v in islice(planned, 4 * _PLANNED) if self._refutes(v)), None)
        fails = partial(self._refutes, steer=True)
        found = found or find(self.variations.strategy(), fails, seed=0, examples=_DRAWN // cost)
        refutation = None if found is None else self.refutations[repr(found)]
        return None if refutation is None else self._simplest(*refutation)

    def _refutes(self, variation: Variation, steer: bool = False) -> bool:
        if (key := repr(variation)) not in self.refutations:
            self.refutations[key] = None
            try:
                values = self.variations.applied(variation, self.start)
                is_new = repr(values) not in self.seen
                self.seen.add(repr(values))
                differences = self.inspection.glance(values) if is_new else []
                verdict = self.inspection.confirmed(differences, values)
            except (SymcrbError, Unauditable):  # the values are not valid, or beyond the audit
                self.inspection.in_doubt = False
                if steer:
                    hypothesis.reject()
                return False
            self.refutations[key] = None if verdict is None else (verdict, values)
            if steer:
                hypothesis.target(_worst(differences))
        return self.refutations[key] is not None

    def _simplest(self, verdict: Verdict, values: Values) -> Verdict:
        """The same fault at rounder values, if Hypothesis can shrink them."""
        inspection, subject = self.inspection, self.inspection.subject
        shown: dict[str, list[Difference]] = {}

        def simpler(name: str, value: float) -> list[float]:
            shorter = map(float, rounded(Fraction(repr(float(value))))[:8])
            return [v for v in (1.0, *shorter) if v % 1 == 0 or name not in subject.whole]

        def fails(trial: Values) -> bool:
            try:
                shown[repr(trial)] = inspection.glance(values | trial)
            except (SymcrbError, Unauditable):
                return False
            return _worst(shown[repr(trial)]) > 1

        def search() -> Verdict | None:
            free = {name: values[name] for name in self.variations.free}
            if not fails(free):
                return None  # it takes a full look to see
            simplest = shrunk(free, simpler, fails, _SHRINKS)
            return inspection.confirmed(shown[repr(simplest)], values | simplest)

        simple = within(_SECONDS_TO_SHRINK, search)
        return verdict if simple is None else simple


def _worst(differences: list[Difference]) -> float:
    return float(max((np.max(found.excess) for found in differences), default=0))
