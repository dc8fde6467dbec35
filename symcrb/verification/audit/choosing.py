"""Find values at which the rule has a real choice, and the data say something of each unknown."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from symcrb.errors import SymcrbError
from symcrb.verification.audit.moments import cell_weights
from symcrb.verification.audit.subject import CellKey, Unauditable, Values, WeightedDraws
from symcrb.verification.audit.variations import Variation, Variations
from symcrb.verification.exploring import Assessment, find

_PILOTS, _PILOTS_FOR_ANOTHER, _HALVINGS = 90, 12, 40
_LIKELIEST = 0.93  # the most that one cell should take
_RAREST_LIKELIEST = 0.1  # if even the likeliest cell is rarer, there is little to measure
_NUDGE = 0.1  # of an unknown's least standard deviation
_BLIND = 1e4  # the fault of a point at which the data say nothing


class _Trial(NamedTuple):
    fault: float  # zero if the values suit
    values: Values
    likeliest: CellKey
    is_sure: bool


class Chooser:
    def __init__(self, variations: Variations) -> None:
        self.variations, self.subject = variations, variations.subject
        self.trials: list[_Trial] = []
        self.refusals: list[Exception] = []

    def points(self) -> Iterator[Values]:
        """The best that can be found, and then one more if another is at hand."""
        starts = list(self.variations.starts())
        plain = (start for start in starts if self._try(Variation({}), start) is not None)
        self._search(next(plain, starts[0]), _PILOTS)
        if not self.trials:
            raise next((r for r in self.refusals if isinstance(r, Unauditable)), self.refusals[0])
        if self._best.fault:
            self._bisect()
        yield (first := self._best.values)
        self.trials = []
        self._try(self.variations.contrast(), first, unlike=first)
        self._search(first, _PILOTS_FOR_ANOTHER, unlike=first)
        if self.trials:
            yield self._best.values

    @property
    def _best(self) -> _Trial:
        return min(self.trials, key=lambda trial: trial.fault)

    def _search(self, start: Values, pilots: int, unlike: Values | None = None) -> None:
        def suits(variation: Variation) -> Assessment | None:
            trial = self._try(variation, start, unlike)
            return None if trial is None else Assessment(not trial.fault, -trial.fault)

        if not self.trials or self._best.fault:
            find(self.variations.strategy(), suits, seed=0, examples=pilots)

    def _try(
        self, variation: Variation, start: Values, unlike: Values | None = None
    ) -> _Trial | None:
        try:
            values = self.variations.applied(variation, start)
            is_new = unlike is None or not all(np.array_equal(values[n], unlike[n]) for n in values)
            return self._pilot(values) if is_new else None
        except (SymcrbError, Unauditable) as refusal:
            self.refusals.append(refusal)
            return None

    def _pilot(self, values: Values) -> _Trial:
        draws = self.subject.pilot(values)
        ((cell, weight),) = cell_weights(draws).most_common(1)
        fault = self._blindness(values, draws)
        if self.subject.selects and not _RAREST_LIKELIEST < weight < _LIKELIEST:
            fault += abs(weight - 0.5) + _remoteness(draws)
        self.trials.append(_Trial(fault, values, cell, weight >= _LIKELIEST))
        return self.trials[-1]

    def _blindness(self, values: Values, draws: WeightedDraws) -> float:
        """Far from a pulse the FIM is tiny, in some unit. It is then so tiny that a step which
        the data could barely show changes it out of all proportion, and that has no unit."""
        shaped = [
            k for k, name in enumerate(self.subject.unknowns) if self.variations.parts.get(name)
        ]
        if not shaped:
            return 0.0
        information = _information(draws)[shaped]
        if not (information > 0).all():
            return _BLIND * (1 + np.sum(~(information > 0)))
        for side in (1, -1):
            steps = zip(shaped, side * _NUDGE / np.sqrt(information), strict=True)
            nudged = {(name := self.subject.unknowns[k]): values[name] + step for k, step in steps}
            try:
                ratios = _information(self.subject.pilot(values | nudged))[shaped] / information
            except (SymcrbError, Unauditable):
                continue
            change = np.nan_to_num(np.abs(np.log(ratios)), nan=_BLIND).max()
            return float(np.clip(change - 1, 0, _BLIND))
        return 0.0  # the nudge leaves the family's range, so the range says where to look

    def _bisect(self) -> None:
        """If two points are sure of different cells, the choice is open somewhere between them."""
        first = self._best
        others = [t for t in self.trials if t.is_sure and t.likeliest != first.likeliest]
        if not (first.is_sure and others):
            return
        second = min(others, key=lambda trial: trial.fault)
        for _ in range(_HALVINGS):
            values = {
                n: _halfway(v, second.values[n], n in self.subject.whole)
                for n, v in first.values.items()
            }
            try:
                middle = self._pilot(values)
            except (SymcrbError, Unauditable):
                return
            if not middle.is_sure:
                return
            first, second = (
                (middle, second) if middle.likeliest == first.likeliest else (first, middle)
            )


def _information(draws: WeightedDraws) -> np.ndarray:
    return draws.weights @ np.square(draws.scores)


def _remoteness(draws: WeightedDraws) -> float:
    """How far the rule's thresholds lie from the draws, in the log of standard deviations."""
    if draws.margins is None:
        return 0.0
    distances = np.abs(draws.margins.mean(axis=0)) / draws.margins.std(axis=0)
    return float(np.log1p(np.nan_to_num(distances, nan=1e30, posinf=1e30)).mean())


def _halfway(a: Any, b: Any, is_whole: bool) -> Any:
    return (a + b) // 2 if is_whole else (a + b) / 2
