"""A log likelihood, compiled for batches of draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.kinks import first_kink
from symcrb.algebra.terms import polynomial, terms
from symcrb.model.sample import SampleSum
from symcrb.moments.formula.quadratic import degree
from symcrb.moments.formula.unsolved import outermost
from symcrb.moments.sampling.declared.expressions import Batch, Expressions, count_of, rows_of
from symcrb.moments.sampling.maxima.ranges import RangeFormulas

# From a batch to its heights at some fixed points: (draws, points).
Table = Callable[[Batch], np.ndarray]
MOST_NUMBERS = 1 << 21  # in one array
_LONGEST_RESIDUAL = 4  # terms
_DRAW = sp.Symbol("the draw")  # keeps the count, should no observation be of use


class Likelihood:
    """In `unknowns`, of which the first `counted` are estimated and the rest are nuisance.

    It is valid where `domain` holds. A conditional one has a `guide`: the plain likelihood, which
    is cheap and safe to evaluate anywhere.
    """

    def __init__(
        self,
        log_likelihood: sp.Expr,
        score: Sequence[sp.Expr],
        unknowns: Sequence[sp.Symbol],
        counted: int,
        observed: Sequence[sp.Symbol],
        domain: Boolean,
        within: Mapping[sp.Symbol, tuple[sp.Expr, sp.Expr]],
        guide: Likelihood | None = None,
    ) -> None:
        self.unknowns, self.counted, self.guide = tuple(unknowns), counted, guide or self
        whole = sp.Tuple(log_likelihood, *score)
        # Sums that are free of the unknowns are taken once, and not at every step.
        fixed = [n for n in sp.ordered(outermost(whole, SampleSum)) if not n.has(*unknowns)]
        self._totals = {node: sp.Symbol(f"total {node}", real=True) for node in fixed}
        whole = whole.xreplace(self._totals)
        self.has_kinks = any(first_kink(whole[0], unknown) is not None for unknown in unknowns)
        self._formula, self._observed = whole[0], [*observed, *self._totals.values()]
        self._used = (whole.free_symbols | domain.free_symbols) - set(unknowns)
        self._sums, self._domain = Expressions(fixed), Expressions([domain])
        self._height, self._slope = Expressions(whole[:1]), Expressions(whole[1:])
        setting = unknowns, counted, observed, domain, within
        self.limits: RangeFormulas = (
            guide.limits if guide else RangeFormulas(self._formula, *setting)
        )

    def data(self, batch: Batch) -> Batch:
        """What the other methods take. The true values of the unknowns are not in it."""
        sums = dict(zip(self._totals.values(), self._sums(batch).T[..., None], strict=True))
        found = {symbol: a for symbol, a in (dict(batch) | sums).items() if symbol in self._used}
        return found | {_DRAW: np.zeros((count_of(batch), 1))}

    def height(self, data: Batch, points: np.ndarray) -> np.ndarray:
        """One point for each draw, or many for one. It is -inf outside the domain."""
        heights = self._height(known := self._at(data, points))[:, 0].real
        return np.where(self._domain(known)[:, 0] & np.isfinite(heights), heights, -np.inf)

    def slope(self, data: Batch, points: np.ndarray) -> np.ndarray:
        return self._slope(self._at(data, points)).real

    def cost(self, copies: int) -> int:
        """Of one height or slope."""
        return self._slope.cost(copies) + self._length

    def table_cost(self, copies: int) -> float:
        return 2 * self.cost(copies) if self._separated is None else 0.1 + self._length / 500

    def table(self, points: np.ndarray, reference: Batch) -> Table:
        """`reference` is any one draw. The heights may be off by a constant for each draw."""
        if self._separated is None:
            return lambda data: self._point_by_point(data, points)
        statistics, natural = self._separated
        base, centre = self.height(reference, points), statistics(reference)
        weights = natural(self._at(reference, points)).real
        base[~(valid := np.isfinite(weights).all(axis=1))] = -np.inf
        weights[~valid] = 0
        return lambda data: (statistics(data) - centre) @ weights.T + base

    def _point_by_point(self, data: Batch, points: np.ndarray) -> np.ndarray:
        count, width = count_of(data), sum(array.shape[1] for array in data.values() if array.ndim)
        pairs = np.arange(count * len(points))
        blocks = np.array_split(pairs, 1 + len(pairs) * width // MOST_NUMBERS)
        found = [
            self.height(rows_of(data, b // len(points)), points[b % len(points)]) for b in blocks
        ]
        return np.concatenate(found).reshape(count, -1)

    def _at(self, data: Batch, points: np.ndarray) -> Batch:
        known = dict(zip(self.unknowns, np.ascontiguousarray(points.T)[..., None], strict=True))
        return dict(data) | known

    @cached_property
    def _length(self) -> int:
        return len(self._formula.atoms(sp.Add, sp.Function))

    @property
    def separates(self) -> bool:
        return self._separated is not None

    @cached_property
    def _separated(self) -> tuple[Expressions, Expressions] | None:
        """An exponential family's statistics and natural parameters: a table is their product."""
        parts = terms(self._formula, *self._observed)
        if sp.Tuple(*parts).has(*self.unknowns):
            return None
        atoms = [a for a in sp.ordered(parts) if a != 1 and parts[a].has(*self.unknowns)]
        return (Expressions(atoms), Expressions([parts[a] for a in atoms])) if atoms else None

    @cached_property
    def linear(self) -> np.ndarray:
        """A mask of unknowns in which together the height is a parabola, such as amplitudes."""
        found: set[sp.Symbol] = set()
        for unknown in self.unknowns:
            if degree(self._formula, found | {unknown}) <= 2:
                found.add(unknown)
        return np.array([unknown in found for unknown in self.unknowns])

    def locations(self, data: Batch, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Where a residual such as `t - delay` or `x - location` is least, in any units.

        First those that the model fixes, and then each draw's own: (draws, locations).
        """
        fixed, own = (places.each(data) for places in self._locations[axis])
        return np.real(fixed), np.hstack([np.zeros((count_of(data), 0)), *own]).real

    @cached_property
    def _locations(self) -> list[tuple[Expressions, Expressions]]:
        sums = [node for node in self._formula.atoms(sp.Add) if len(node.args) <= _LONGEST_RESIDUAL]

        def least(node: sp.Expr, unknown: sp.Symbol) -> sp.Expr | None:
            line = polynomial(node, unknown) if degree(node, {unknown}) in (1, 2) else None
            return -line[-2] / line[-1] / (len(line) - 1) if line and len(line) > 1 else None

        def of(unknown: sp.Symbol, linear: bool) -> tuple[Expressions, Expressions]:
            found = () if linear else {least(node, unknown) for node in sums}
            places = sp.ordered(p for p in found if p is not None and not p.has(*self.unknowns))
            own, fixed = sp.sift(places, lambda place: place.has(*self._observed), binary=True)
            return Expressions(fixed), Expressions(own)

        return list(map(of, self.unknowns, self.linear))
