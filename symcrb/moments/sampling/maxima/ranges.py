"""Where each unknown of a likelihood may lie, and the period with which the model repeats."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import lcm
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.terms import polynomial, terms
from symcrb.errors import ModelError
from symcrb.model.observation import Observation
from symcrb.model.scalar import Scalar
from symcrb.moments.sampling.declared.expressions import Batch, Expressions, nulls_in
from symcrb.moments.sampling.maxima.members import MemberRows, Sizes
from symcrb.special import phi

Waves = Mapping[sp.Expr, sp.Expr]
_CIRCULAR = (sp.sin, sp.cos, sp.tan, sp.cot, sp.sec, sp.csc)
_MOST_CYCLES = 10_000  # of the slowest wave, in one period
_ROUNDING = 16 * np.finfo(float).eps


class Ranges(NamedTuple):
    """An entry for each unknown. One that is left out of the model has both ends at null."""

    lo: np.ndarray
    hi: np.ndarray
    period: np.ndarray  # infinite if there is none
    # A row for each: as a frequency changes, a phase follows, to hold the middle sample still.
    directions: np.ndarray
    nulls: np.ndarray

    @property
    def cyclic(self) -> np.ndarray:
        """Those whose range holds a whole period, and so has no ends."""
        return np.isfinite(self.period) & (self.hi - self.lo >= self.period * (1 - _ROUNDING))

    def span(self, axis: int) -> tuple[float, float]:
        """The part of one range that needs searching."""
        lo, hi, period = self.lo[axis], self.hi[axis], self.period[axis]
        if not self.cyclic[axis]:
            return lo, hi
        start = np.clip(0, lo, hi - period)
        return start, start + period

    def placed(self, points: np.ndarray, axis: int, values: Any) -> np.ndarray:
        """The points, moved along one axis until its unknown has these values."""
        moved = points + (values - points[..., axis])[..., None] * self.directions[axis]
        moved[..., axis] = values
        return moved

    def folded(self, point: np.ndarray) -> np.ndarray:
        """The same point of the model, with each periodic unknown in its span."""
        followed = np.count_nonzero(self.directions, axis=0)
        for axis in sorted(np.flatnonzero(self.cyclic).tolist(), key=followed.item):
            lo, hi = self.span(axis)
            point = self.placed(point, axis, lo + (point[axis] - lo) % (hi - lo))
        return point

    def wrapped(self, differences: np.ndarray) -> np.ndarray:
        period = np.where(np.isfinite(self.period), self.period, 0.0)
        return differences - period * np.round(differences / self.period)

    def filled(self, values: np.ndarray, free: np.ndarray) -> np.ndarray:
        return np.where(free, values, self.nulls)

    def only(self, free: np.ndarray) -> "Ranges":
        lo, hi = (self.filled(end, free) for end in self[:2])
        directions = np.where(free & free[:, None], self.directions, np.eye(len(free)))
        return Ranges(lo, hi, np.where(free, self.period, np.inf), directions, self.nulls)


class RangeFormulas:
    """The ranges and the periods, as formulas in the known constants."""

    def __init__(
        self,
        height: sp.Expr,
        unknowns: Sequence[sp.Symbol],
        counted: int,
        observed: Sequence[sp.Symbol],
        domain: Boolean,
        within: Mapping[sp.Symbol, tuple[sp.Expr, sp.Expr]],
        sizes: Sizes,
    ) -> None:
        self.unknowns, varying = unknowns, [*unknowns, *observed]
        self._within = [Expressions(within.get(p, (-sp.oo, sp.oo))) for p in unknowns]
        self._margins = [MemberRows(_margins(domain, p, varying), sizes) for p in unknowns]
        waves = [_waves(sp.Tuple(height, domain), p, varying) for p in unknowns]
        self._counted, self._phases = counted, [_phase(own, waves, sizes) for own in waves]
        self._rates = [
            MemberRows([[own.get(w, 0)] for w in (own if phase is None else waves[phase])], sizes)
            for own, phase in zip(waves, self._phases, strict=True)
        ]

    def at(self, values: Batch) -> Ranges:
        constants = {symbol: array for symbol, array in values.items() if not array.ndim}
        rates = [part(constants)[:, 0] for part in self._rates]
        lo, hi = np.array([self._ends(axis, constants) for axis in range(len(rates))]).T
        periods = np.array([_period(own, 0.0) for own in rates])
        ranges = Ranges(lo, hi, periods, np.eye(len(lo)), nulls_in(values, self.unknowns))
        for axis, phase in enumerate(self._phases):
            if phase is not None and ranges.cyclic[phase]:
                middle = np.sort(rates[axis])[len(rates[axis]) // 2]
                ranges.directions[axis, phase] = -middle / rates[phase][0]
                # A nuisance phase takes up what the waves share, whatever the origin of time.
                if phase >= self._counted:
                    ranges.period[axis] = _period(rates[axis], middle)
        return ranges

    def _ends(self, axis: int, constants: Batch) -> tuple[float, float]:
        low, high = self._within[axis](constants)[0].astype(float)
        offset, slope = self._margins[axis](constants).reshape(-1, 2).T
        lo = max([low, *(-offset[slope > 0] / slope[slope > 0])])
        hi = min([high, *(-offset[slope < 0] / slope[slope < 0])])
        if not lo < hi:
            raise ModelError(
                f"the range of {self.unknowns[axis]} in within, from {low:g} to {high:g}, holds no "
                "values that the model allows it"
            )
        return lo + 0.0, hi


def domain_of(observations: Sequence[Observation], unknowns: Sequence[sp.Symbol]) -> Boolean:
    """What the laws demand of the unknowns. A mixture's weights must not be negative."""
    demands = [condition for o in observations for condition, _ in o.constraints]
    for law in (observation.single for observation in observations):
        if isinstance(law, Scalar) and law.handmade and not law.table:
            parts = terms(law.density, law.symbol)
            factors = (sp.Mul.make_args(sp.factor_terms(weight)) for weight in parts.values())
            weights = [sp.Mul(*(f for f in each if not f.is_positive)) for each in factors]
            peaks = all(part.is_positive and part.has(sp.exp, phi) for part in parts)
            if peaks and len(parts) > 1 and sp.expand(sp.Add(*weights)) == 1:
                demands += [weight >= 0 for weight in weights]
    return sp.And(*(demand for demand in demands if demand.has(*unknowns)))


def _margins(
    domain: Boolean, unknown: sp.Symbol, varying: Sequence[sp.Symbol]
) -> list[list[sp.Expr]]:
    """The offset and slope of each line in this unknown that must not be negative."""
    gaps = [c.gts - c.lts for c in sp.And.make_args(domain) if hasattr(c, "gts")]
    gaps += [side for side in (unknown, -unknown) if side.is_nonnegative]
    lines = (polynomial(gap, unknown) for gap in gaps)
    straight = (line for line in lines if line and len(line) == 2)
    return [line for line in straight if not sp.Tuple(*line).has(*varying)]


def _waves(model: sp.Basic, unknown: sp.Symbol, varying: Sequence[sp.Symbol]) -> Waves:
    """The sines and the like that hold the unknown, each with the fixed rate of its angle.

    There are none if the unknown enters in any other way as well.
    """
    rates = {}
    for node in sp.ordered(node for node in model.atoms(*_CIRCULAR) if node.has(unknown)):
        line = polynomial(node.args[0], unknown)
        if line and len(line) == 2 and not line[1].has(*varying):
            rates[node] = line[1]
    rest = model.xreplace({node: sp.Dummy() for node in rates})
    return {} if rest.has(unknown) else rates


def _phase(own: Waves, everyone: Sequence[Waves], sizes: Sizes) -> int | None:
    """For a frequency, the unknown that turns all of its waves at one rate."""

    def has_one_rate(waves: Waves) -> bool:
        return len(set(waves.values())) == 1 and not sp.Tuple(*waves.values()).has(*sizes)

    phases = (k for k, waves in enumerate(everyone) if has_one_rate(waves))
    covering = (k for k in phases if set(own) <= set(everyone[k]))
    return next(covering, None) if own and not has_one_rate(own) else None


def _period(rates: np.ndarray, shared: float) -> float:
    """The least common period of the waves, if their rates are commensurate to within rounding."""
    noise, rates = _ROUNDING * np.abs(rates).max(initial=0), np.abs(rates - shared)
    if not (rates := np.unique(rates[rates > noise])).size:
        return np.inf
    ratios = [Fraction(rate / rates[0]).limit_denominator(_MOST_CYCLES) for rate in rates]
    cycles = lcm(*(ratio.denominator for ratio in ratios))
    multiples = np.array(ratios, float)
    if cycles > _MOST_CYCLES or (np.abs(rates - multiples * rates[0]) > noise * multiples).any():
        return np.inf
    return 2 * np.pi * cycles * multiples[-1] / rates[-1]
