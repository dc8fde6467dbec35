"""Where to audit: at the user's values, or at some where the rule has a real choice to make."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from symcrb.errors import ModelError, SymcrbError
from symcrb.verification.audit.moments import cell_weights
from symcrb.verification.audit.subject import Subject, Support, Unauditable, Values

_MOST_GIVEN = 3
_GUESSES, _HALVINGS = 80, 14
_PILOTS, _PILOTS_IF_INTEGRATED = 26, 8  # a quadrature can measure even a rare cell
_PILOT_EFFORT = 1 / 16
_LIKELIEST = 0.93  # the most that one cell should take
_RAREST_LIKELIEST = 0.1  # if even the likeliest cell is rarer, there is little to measure


def audit_points(subject: Subject, values: Mapping[Any, Any] | None) -> Iterator[Values]:
    if not isinstance(values, Mapping | None):
        raise ModelError(f"values must map symbols or names to numbers, not be {values!r}")
    rows = _rows(subject, values or {})
    needed = {*subject.symbols, *getattr(subject.problem, "vector_names", ())}
    chance = np.random.default_rng(0)
    if needed <= set(rows[0]):
        yield from rows
    else:
        for row in rows * (3 if subject.is_integrated else 2) if len(rows) == 1 else rows:
            yield _Chooser(subject, row).choose(chance)


def _rows(subject: Subject, values: Mapping[Any, Any]) -> list[Values]:
    """A few points spread along the sweeps. Each sweep is walked by itself, whatever its shape."""
    vectors, columns = getattr(subject.problem, "vector_names", ()), {}
    for key, given in values.items():
        name, array = getattr(key, "name", str(key)), np.asarray(given)
        try:
            array = array.astype(complex if np.iscomplexobj(array) and name in vectors else float)
            columns[name] = array.reshape(-1, *array.shape[-1:] if name in vectors else ())
            columns[name][0]
        except (TypeError, ValueError, IndexError):
            raise ModelError(f"the value of {name} must be numbers, not {given!r}") from None
    count = min(max(map(len, columns.values()), default=1), _MOST_GIVEN)
    return [
        {name: column[len(column) * (2 * k + 1) // (2 * count)] for name, column in columns.items()}
        for k in range(count)
    ]


class _Chooser:
    def __init__(self, subject: Subject, given: Values) -> None:
        self.subject, self.given = subject, given
        self.tried: list[tuple[float, Support, Values]] = []
        self.refusals: list[Exception] = []

    def choose(self, chance: np.random.Generator) -> Values:
        pilots = _PILOTS_IF_INTEGRATED if self.subject.is_integrated else _PILOTS
        for _ in range(_GUESSES):
            values = self.subject.guess(chance, self.given)
            if self._suits(values) or (values := self._between_the_last_two()):
                return values
            if len(self.tried) >= pilots:
                break
        if not self.tried:
            raise next((r for r in self.refusals if isinstance(r, Unauditable)), self.refusals[0])
        return min(self.tried, key=lambda trial: abs(trial[0] - 0.5))[2]

    def _suits(self, values: Values) -> bool:
        try:
            weights = cell_weights(next(self.subject.draws(values, 0, _PILOT_EFFORT)))
        except (SymcrbError, Unauditable) as refusal:
            self.refusals.append(refusal)
            return False
        ((support, weight),) = weights.most_common(1)
        self.tried.append((weight, support, values))
        return not self.subject.selects or _RAREST_LIKELIEST < weight < _LIKELIEST

    def _between_the_last_two(self) -> Values:
        """If each is sure of a different cell, the choice is open somewhere between them."""
        ends = self.tried[-2:]
        if len(ends) < 2 or ends[0][1] == ends[1][1] or min(ends[0][0], ends[1][0]) < _LIKELIEST:
            return {}
        (_, support, first), (_, _, second) = ends
        for _ in range(_HALVINGS):
            middle = {name: _halfway(first[name], second[name]) for name in first}
            if self._suits(middle):
                return middle
            first, second = (middle, second) if self.tried[-1][1] == support else (first, middle)
        return {}


def _halfway(a: Any, b: Any) -> Any:
    """Whole numbers stay whole, as they may have to."""
    return (a + b) // 2 if np.ndim(a) == 0 and a % 1 == b % 1 == 0 else (a + b) / 2
