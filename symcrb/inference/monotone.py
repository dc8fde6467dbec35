"""Exact inference on one unknown, from the tails of the statistic that orders its likelihood."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy import special
from sympy.logic.boolalg import Boolean

from symcrb.errors import AccuracyError, ModelError
from symcrb.inference.formulas import Conditional
from symcrb.inference.observed import compiled, precise
from symcrb.inference.ordering import Ordering
from symcrb.inference.pivot import CONSERVATIVE, EXACT, alike
from symcrb.inference.roots import roots
from symcrb.model.observation import Observation
from symcrb.moments.formula.law import Law, where
from symcrb.moments.sampling.declared.expressions import Batch, count_of, rows_of

_CUT = sp.Symbol("the observed statistic", real=True)
_FAR = 300  # standard deviations, past which a mean is too near its edge to subtract in float64
_OFF_ZERO = 1e-45  # since a score may vanish at 0 without changing sign
_FIRST_STEP, _LEAST_STEP, _STRIDE = 1e-12, 1e-30, 3.0  # relative; absolute; in logs
_LONGEST_LOG = 100  # from a scale's estimate, past which it counts as having reached its end


class Axis(NamedTuple):
    """A parameter's range, stretched over the whole line."""

    lo: float
    hi: float

    def value(self, u: np.ndarray) -> np.ndarray:
        lo, hi = self
        if np.isinf(lo) and np.isinf(hi):
            return u
        if np.isinf(lo) or np.isinf(hi):
            return hi - np.exp(-u) if np.isinf(lo) else lo + np.exp(u)
        return np.where(
            u < 0, lo + (hi - lo) * special.expit(u), hi - (hi - lo) * special.expit(-u)
        )

    def inner(self, u: np.ndarray, starts: np.ndarray | float = 0.0) -> np.ndarray:
        """The value, short of the ends, where a law may have none."""
        if np.isinf(self).all():
            return u
        found = self.value(np.clip(u, starts - _LONGEST_LOG, starts + _LONGEST_LOG))
        return np.clip(found, *np.nextafter(self, self[::-1]))


class Monotone:
    """The laws have no other unknown, and other observations in the event are constants."""

    def __init__(
        self, laws: Sequence[Observation], unknown: sp.Symbol, event: Boolean, ordering: Ordering
    ) -> None:
        self.laws, self.unknown, self.event, self.ordering = laws, unknown, event, ordering
        self.score = compiled(sp.Add(*(law.score(unknown) for law in laws)))

    @cached_property
    def log_odds(self) -> Conditional:
        """Of a statistic above the cut."""

        def odds(*sides: Law) -> sp.Expr:
            upper, lower = (side.log_probability for side in sides)
            has_upper, has_lower = (side.possible for side in sides)
            return where(has_upper, where(has_lower, upper - lower, sp.oo), -sp.oo)

        statistic = self.ordering.statistic
        return Conditional(
            self.laws, [self.event & (statistic > _CUT), self.event & (statistic <= _CUT)], odds
        )

    @cached_property
    def means(self) -> list[Conditional]:
        """Of the statistic: as it is, and less the cut."""
        statistic = self.ordering.statistic
        return [
            Conditional(self.laws, [self.event], lambda law, cut=cut: law.mean(statistic) - cut)
            for cut in (sp.S.Zero, _CUT)
        ]


@dataclass(frozen=True)
class Tails:
    """A monotone model's pivot, for a batch in which the unknown has one range."""

    model: Monotone
    batch: Batch
    axis: Axis

    @property
    def method(self) -> str:
        return CONSERVATIVE if self.model.ordering.has_atoms else EXACT

    @cached_property
    def statistics(self) -> np.ndarray:
        return precise(self.model.ordering.statistic)(self.batch)[:, 0].astype(float)

    @cached_property
    def signs(self) -> np.ndarray:
        """Whether the statistic rises or falls with the unknown."""
        values = self.axis.inner(self._scales[0])[:, None]
        return self.model.ordering.signs(self.batch, self.model.unknown, values, self.axis.inner)

    def _at(self, rows: np.ndarray, values: np.ndarray, symbols: Any = None) -> dict:
        batch = {s: a for s, a in self.batch.items() if symbols is None or s in symbols}
        return rows_of(batch, rows) | {self.model.unknown: values[:, None]}

    @cached_property
    @np.errstate(all="ignore")
    def _scales(self) -> tuple[np.ndarray, np.ndarray]:
        """On the axis: the plain maximum of the likelihood, and about a standard deviation."""
        axis, zeros = self.axis, np.zeros(count_of(self.batch))

        def fall(u: np.ndarray, rows: np.ndarray) -> np.ndarray:
            falls = -self.model.score(self._at(rows, axis.inner(u)))[:, 0].real
            # In small units, a step of 1 is so far out that the score overflows or underflows.
            return np.arcsinh(np.where(np.isnan(falls) | (falls == 0), np.sign(u), falls))

        starts = roots(fall, zeros + _OFF_ZERO, 1.0, 1e-3 if np.isfinite(axis).any() else 1e-40)
        found = np.isfinite(starts)
        starts[~found] = 0

        def excess(logs: np.ndarray, rows: np.ndarray) -> np.ndarray:
            there = starts[rows] + np.exp(np.clip(logs, -200, 200))
            move = axis.inner(there) - axis.inner(starts[rows])
            return np.nan_to_num(np.arcsinh(move * np.sinh(fall(there, rows)) - 1), nan=1)

        # From below, since in small units the score has faded again long before a step of 1.
        logs = np.log(np.maximum(_FIRST_STEP * np.abs(starts), _LEAST_STEP))
        rows = np.flatnonzero(found)
        while rows.size:
            rows = rows[(excess(logs[rows], rows) < 0) & (logs[rows] < _LONGEST_LOG)]
            logs[rows] += _STRIDE
        steps = np.exp(roots(excess, logs, 1.0, 0.08))
        steps = np.where(found & (steps > 0) & np.isfinite(steps), steps, 1.0)
        return starts, np.minimum(steps, 1.0) if np.isfinite(axis).any() else steps

    def _cuts(self, side: int) -> np.ndarray:
        """Just past the statistic, towards larger unknowns or smaller: an atom counts both ways."""
        ordering, statistics = self.model.ordering, self.statistics
        gap: np.ndarray | float = np.maximum(8 * np.spacing(abs(statistics)), 1e-300)
        if ordering.is_integer:
            gap = 0.5
        elif ordering.weighs_counts:  # a count's threshold within rounding of a value is that value
            gap = np.maximum(1e-12 * abs(statistics), 1e-7)
        return statistics + side * self.signs * gap * ordering.has_atoms

    def _log_odds(self, values: np.ndarray, rows: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """Of data that point to a larger unknown than the cut does."""
        odds = self.model.log_odds
        batch = self._at(rows, values, odds.inputs) | {_CUT: cuts[:, None]}
        return self.signs[rows] * odds(batch, len(rows))

    def _distinct(self, formula: Conditional) -> tuple[np.ndarray, np.ndarray]:
        """One row of each kind, since counts recur, and the place of each row's among them."""
        columns = (a for s, a in self.batch.items() if a.ndim and s in formula.inputs)
        table = np.hstack([self.statistics[:, None], *columns])
        _, first, which = np.unique(table, axis=0, return_index=True, return_inverse=True)
        return first, which.ravel()

    @np.errstate(all="ignore")
    def _solved(self, rising: Callable[..., np.ndarray], rows: np.ndarray) -> np.ndarray:
        """`rising` takes values of the unknown, and places among these rows."""
        starts, steps = (part[rows] for part in self._scales)
        found = roots(lambda u, at: rising(self.axis.inner(u, starts[at]), at), starts, steps)
        return self.axis.value(found)

    def ends(self, tail: float) -> np.ndarray:
        first, which = self._distinct(self.model.log_odds)
        rows, cuts = np.tile(first, 2), np.r_[self._cuts(-1)[first], self._cuts(1)[first]]
        targets = np.repeat([1, -1], len(first)) * np.arcsinh(special.logit(tail))

        def excess(values: np.ndarray, at: np.ndarray) -> np.ndarray:
            return np.arcsinh(self._log_odds(values, rows[at], cuts[at])) - targets[at]

        return np.where(self._on_edge, np.nan, self._solved(excess, rows).reshape(2, -1)[:, which])

    @cached_property
    def _on_edge(self) -> np.ndarray:
        rows = np.arange(len(self.statistics))
        if self.model.ordering.has_atoms:
            return rows < 0
        starts = self._scales[0]
        return np.isinf(self._log_odds(self.axis.inner(starts, starts), rows, self.statistics))

    def p_values(self, nulls: np.ndarray) -> np.ndarray:
        require_within(nulls, self.axis, self.model.unknown)
        upper = lower = self._null_odds(nulls, self._cuts(-1))
        if self.model.ordering.has_atoms:
            lower = self._null_odds(nulls, self._cuts(1))
        if np.isnan(upper).any() or np.isnan(lower).any():
            raise AccuracyError(
                f"the tails have no value at this null value of {self.model.unknown}"
            )
        found = np.minimum(2 * special.expit(np.minimum(upper, -lower)), 1)
        return np.where(self._on_edge, np.nan, found)

    def _null_odds(self, nulls: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """At an end of its range a law is only a limit, so the odds are taken on the way there."""
        rows, starts = np.arange(len(nulls)), self._scales[0]
        sides = (nulls == self.axis.hi) * 1.0 - (nulls == self.axis.lo)

        def at(reach: float) -> np.ndarray:
            values = np.where(sides, self.axis.inner(starts + sides * reach, starts), nulls)
            return self._log_odds(values, rows, cuts)

        if not sides.any():
            return at(0)
        before, odds = at(_LONGEST_LOG / 4), at(_LONGEST_LOG)
        return np.where(np.abs(odds) > np.abs(before) + 1, np.copysign(np.inf, odds), odds)

    def maxima(self) -> np.ndarray:
        """Of an exponential family given the event: the statistic's mean is then what was seen."""
        plain, exact = self.model.means
        first, which = self._distinct(plain)
        starts, steps = (part[first] for part in self._scales)
        near = self.axis.inner(starts + np.outer([-_FAR, _FAR], steps), starts)

        def excess(values: np.ndarray, at: np.ndarray) -> np.ndarray:
            rows, found = first[at], np.zeros(len(at))
            is_far = (values < near[0, at]) | (values > near[1, at])
            for places in alike(is_far[:, None]):
                formula, cuts = exact if is_far[places[0]] else plain, self.statistics[rows[places]]
                batch = self._at(rows[places], values[places], formula.inputs)
                found[places] = formula(batch | {_CUT: cuts[:, None]}, len(places))
                found[places] -= cuts * (formula is plain)
            return self.signs[rows] * found

        found = self._solved(excess, first)[which]
        if self.model.ordering.has_atoms:  # at the last of them, the mean gets there by rounding
            rows, starts = np.arange(len(found)), self._scales[0]
            for side, end in zip((-1, 1), self.axis, strict=True):
                odds = self._log_odds(self.axis.inner(starts, starts), rows, self._cuts(side))
                found[odds == -side * np.inf] = end
        return found


def require_within(nulls: np.ndarray, limits: tuple[float, float], unknown: sp.Symbol) -> None:
    if (wrong := (nulls < limits[0]) | (nulls > limits[1])).any():
        raise ModelError(
            f"the null value {nulls[wrong][0]:g} is outside the range of {unknown}, which is from "
            f"{limits[0]:g} to {limits[1]:g}"
        )
