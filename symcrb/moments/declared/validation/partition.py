"""Selection regions must be defined everywhere, and must neither overlap nor leave a gap."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.compiler.kernels import Program
from symcrb.model.observation import Observation
from symcrb.moments.declared.validation.rows import Rows
from symcrb.moments.declared.validation.trials import Trials

_HALVINGS = 32
_MOST_SETTLED = 32


class _Tried(NamedTuple):
    points: np.ndarray  # (variable, row, trial)
    inside: np.ndarray  # (region, row, trial)
    certain: np.ndarray  # no comparison is within rounding of a tie
    lost: np.ndarray  # a side of one is NaN


class PartitionCheck:
    every_point = False  # the total of the probabilities is checked at each

    def __init__(self, regions: Mapping[str, Boolean], observations: Sequence[Observation]) -> None:
        self.labels, self.trials = list(regions), Trials(sp.Tuple(*regions.values()), observations)
        self.symbols, tried = self.trials.symbols, self.trials.regions
        args = [*self.symbols, *self.trials.variables]
        self.sides = [test.lhs - test.rhs for test in sp.ordered(tried.atoms(sp.Rel))]
        self.program = Program([self.trials.occurs, *tried, *self.sides], args)
        self.witness = Program(list(self.trials.shown.values()), args)

    def faults(self, rows: Rows) -> dict[int, str]:
        return {
            row: self._message(
                holders, self._describe([*rows.table[row], *point]) + rows.describe(row)
            )
            for row, (point, holders) in self._witnesses(rows).items()
        }

    def is_hopeless(self, probes: Rows) -> bool:
        """Whether a faulty point, moved along with one constant, is faulty for all their values."""
        for row, (point, _) in self._witnesses(probes).items():
            place = dict(zip(self.trials.variables, map(sp.Rational, point), strict=True))
            options, values = [place], map(sp.Rational, probes.table[row])
            for symbol, value in zip(self.symbols, values, strict=True):
                options.append({x: at * symbol / value for x, at in place.items()})
                options += [place | {x: at + symbol - value} for x, at in place.items()]
            if any(map(self._always_fails, options)):
                return True
        return False

    def _always_fails(self, place: Mapping[sp.Symbol, sp.Expr]) -> bool:
        if self.trials.allows(place) is not sp.true:
            return False
        if any(side.xreplace(place).is_extended_real is False for side in self.sides):
            return True
        try:
            verdicts = list(self.trials.regions.xreplace(place))
        except TypeError:  # a side has no real value there
            return False
        return verdicts.count(sp.true) > 1 or verdicts.count(sp.false) == len(verdicts)

    def _witnesses(self, rows: Rows) -> dict[int, tuple[np.ndarray, np.ndarray | None]]:
        """For each row that fails: a point, and which regions hold it unless one is undefined."""
        found: dict[int, tuple[np.ndarray, np.ndarray | None]] = {}
        with np.errstate(all="ignore"):
            for round_, tried in enumerate(self._rounds(rows)):
                wrong = tried.certain & (tried.inside.sum(axis=0) != 1)
                undefined = self._undefined(rows, tried) if round_ == 0 else np.zeros_like(wrong)
                for row in np.flatnonzero((wrong | undefined).any(axis=1)).tolist():
                    trial = np.argmax(undefined[row] if undefined[row].any() else wrong[row])
                    holders = None if undefined[row, trial] else tried.inside[:, row, trial]
                    found.setdefault(row, (tried.points[:, row, trial], holders))
                if len(found) == rows.count:
                    break
        return found

    def _rounds(self, rows: Rows) -> Iterator[_Tried]:
        """Halving the way from one region to another ends in any gap or overlap between them."""
        first = self._try(rows, self.trials.points(rows))
        yield first
        second = np.roll(first.points, 1, axis=2)
        share = np.zeros(first.certain.shape)
        for step in range(1, 1 + _HALVINGS * (len(self.trials.variables) > 1)):
            middle = self._try(rows, self.trials.between(first.points, second, share + 0.5**step))
            share += 0.5**step * (middle.inside == first.inside).all(axis=0)
            yield middle

    def _try(self, rows: Rows, points: np.ndarray) -> _Tried:
        found = self.program.estimate(*(array[:, None] for array in rows.arrays), *points)
        values, errors = (
            np.array([np.broadcast_to(a, points.shape[1:]) for a in part]) for part in found
        )
        count, occurs = 1 + len(self.labels), values[0] == 1
        lost = np.isnan(values[count:]).any(axis=0)
        certain = (errors[:count] == 0).all(axis=0) & occurs & ~lost
        return _Tried(points, values[1:count] == 1, certain, lost & occurs)

    def _undefined(self, rows: Rows, tried: _Tried) -> np.ndarray:
        """NaN in float64 may be only overflow or rounding, so a few such points go to mpmath."""
        undefined = np.zeros_like(tried.lost)
        for row in np.flatnonzero(tried.lost.any(axis=1))[:_MOST_SETTLED]:
            trial = np.argmax(tried.lost[row])
            values, _ = self.program.settle(*rows.table[row], *tried.points[:, row, trial])
            undefined[row, trial] = np.isnan(values[1 + len(self.labels) :]).any()
        return undefined

    def _describe(self, args: Sequence[float]) -> str:
        values = zip(self.trials.shown, self.witness.plain(*args), strict=True)
        return ", ".join(f"{name} = {value:.12g}" for name, value in values) or "anything"

    def _message(self, holders: np.ndarray | None, point: str) -> str:
        if holders is None:
            return f"a region's condition has no real value at {point}"
        if not holders.any():
            return f"the regions leave a gap (use `otherwise` for what is left): none holds {point}"
        first, second = (self.labels[i] for i in np.flatnonzero(holders)[:2])
        return f"the regions of {first} and {second} overlap: both hold {point}"
