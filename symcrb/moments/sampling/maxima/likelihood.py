"""A log likelihood, compiled for batches of draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.kinks import first_kink
from symcrb.algebra.terms import polynomial, terms
from symcrb.compiler.kernels import symbols_of
from symcrb.compiler.matrices.node import merged
from symcrb.model.matrix_gaussian import compact
from symcrb.model.observation import Observation
from symcrb.model.sample import SampleSum
from symcrb.moments.formula.quadratic import degree
from symcrb.moments.formula.unsolved import outermost
from symcrb.moments.sampling.declared.expressions import (
    Batch,
    Expressions,
    MemberExpressions,
    count_of,
    indexed,
    rows_of,
)
from symcrb.moments.sampling.maxima.members import MemberRows, Sizes, expanded, with_own_indices
from symcrb.moments.sampling.maxima.ranges import RangeFormulas, domain_of

# From a batch to its heights at some fixed points: (draws, points).
Table = Callable[[Batch], np.ndarray]
MOST_NUMBERS = 1 << 21  # in one array
_LONGEST_RESIDUAL = 4  # terms
_HUGE = 1e60
_DRAW = sp.Symbol("the draw")  # keeps the count, should no observation be of use


class Setting(NamedTuple):
    """Of the `unknowns`, the first `counted` are estimated and the rest are nuisance."""

    unknowns: Sequence[sp.Symbol]
    counted: int
    observed: Sequence[sp.Symbol]
    domain: Boolean
    within: Mapping[sp.Symbol, tuple[sp.Expr, sp.Expr]]
    sizes: Sizes


class Likelihood:
    """It is valid where the setting's domain holds.

    A conditional one has a `guide`: the plain likelihood, which is cheap and safe to evaluate.
    """

    def __init__(
        self,
        log_likelihood: sp.Expr,
        score: Sequence[sp.Expr],
        setting: Setting,
        guide: Likelihood | None = None,
    ) -> None:
        unknowns, self.counted, observed, domain, _, sizes = self._setting = setting
        self.unknowns, self.guide = tuple(unknowns), guide or self
        self._declared = whole = sp.Tuple(log_likelihood, *score)
        # Sums that are free of the unknowns are taken once, and not at every step.
        fixed = [n for n in sp.ordered(outermost(whole, SampleSum)) if not n.has(*unknowns)]
        self._totals = {node: sp.Symbol(f"total {node}", real=True) for node in fixed}
        whole = whole.xreplace(self._totals)
        self.has_kinks = any(first_kink(whole[0], unknown) is not None for unknown in unknowns)
        self._formula, self._observed = whole[0], [*observed, *self._totals.values()]
        self._used = symbols_of(whole, domain, *sizes.values()) - set(unknowns)
        self._sums = Expressions(fixed)
        demands = sp.sift(sp.And.make_args(domain), lambda c: frozenset(c.free_symbols & {*sizes}))
        self._domain = MemberRows([[sp.And(*group)] for group in demands.values()], sizes)
        self._height, self._slope = Expressions(whole[:1]), Expressions(whole[1:])
        self.limits: RangeFormulas = (
            guide.limits if guide else RangeFormulas(self._formula, *setting)
        )

    @classmethod
    def of(
        cls,
        laws: Sequence[Observation],
        unknowns: Sequence[sp.Symbol],
        counted: int,
        within: Mapping[sp.Symbol, tuple[sp.Expr, sp.Expr]],
    ) -> Likelihood:
        laws, sizes = with_own_indices(list(map(compact, laws)))
        observed = [symbol for law in laws for symbol in law.symbols]
        setting = Setting(unknowns, counted, observed, domain_of(laws, unknowns), within, sizes)
        score = merged([sp.Add(*(law.score(p) for law in laws)) for p in unknowns])
        return cls(sp.Add(*(law.log_likelihood for law in laws)), score, setting)

    def given(self, log_probability: sp.Expr, mean_score: Sequence[sp.Expr]) -> Likelihood:
        """Conditional on an event."""
        height, *score = self._declared
        centred = [entry - mean for entry, mean in zip(score, mean_score, strict=True)]
        return Likelihood(height - log_probability, centred, self._setting, guide=self)

    def data(self, batch: Batch) -> Batch:
        """What the other methods take. The true values of the unknowns are not in it."""
        sums = dict(zip(self._totals.values(), self._sums(batch).T[..., None], strict=True))
        found = {symbol: a for symbol, a in (dict(batch) | sums).items() if symbol in self._used}
        return found | {_DRAW: np.zeros((count_of(batch), 1))}

    def height(self, data: Batch, points: np.ndarray) -> np.ndarray:
        """One point for each draw, or many for one. It is -inf outside the domain."""
        heights = self._height(known := self._at(data, points))[:, 0].real
        valid = np.isfinite(heights)
        for holds in self._domain.each(known):
            valid &= np.atleast_2d(holds).all(axis=1)
        return np.where(valid, heights, -np.inf)

    def slope(self, data: Batch, points: np.ndarray) -> np.ndarray:
        return self._slope(self._at(data, points)).real

    def with_best_amplitudes(self, draw: Batch, points: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """The points, with these linear unknowns at their best values for one draw."""

        def slopes(amplitudes: np.ndarray) -> np.ndarray:
            at = points.copy()
            at[:, axes] = amplitudes
            return np.vstack([self.slope(draw, part)[:, axes] for part in _parts(at, draw)])

        # The slope is linear in them, so a huge step gives the curvature in any units.
        rise = slopes(np.zeros(len(axes)))
        bends = np.stack([rise - slopes(step) for step in _HUGE * np.eye(len(axes))], 1) / _HUGE
        units = np.einsum("nii->ni", bends) ** -0.5
        scaled = np.nan_to_num(bends * units[:, None] * units[..., None], posinf=0, neginf=0)
        best = points.copy()
        best[:, axes] = units * np.matvec(np.linalg.pinv(scaled, 1e-12), units * rise)
        return best

    def cost(self, copies: int) -> int:
        """Of one height or slope."""
        return self._slope.cost(copies) + self._length

    def table_cost(self, copies: int) -> float:
        if self._separated is None:
            return 2 * self.cost(copies)
        return 0.1 + (self._length + copies * len(self._separated.by_member)) / 500

    def table(self, points: np.ndarray, reference: Batch) -> Table:
        """`reference` is any one draw. The heights may be off by a constant for each draw."""
        if self._separated is None:
            return lambda data: self._point_by_point(data, points)
        statistics, natural = self._separated.statistics, self._separated.natural
        base = np.concatenate([self.height(reference, part) for part in _parts(points, reference)])
        weights = np.vstack(
            [natural(self._at(reference, part)).real for part in _parts(points, reference)]
        )
        base[~(valid := np.isfinite(weights).all(axis=1))] = -np.inf
        weights[~valid] = 0
        centre = statistics(reference)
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
    def _expanded(self) -> sp.Expr:
        return expanded(self._formula)

    @cached_property
    def _separated(self) -> _Separated | None:
        sums = {n: sp.Dummy() for n in outermost(self._expanded, SampleSum) if n.index is not None}
        parts = terms(self._expanded.xreplace(sums), *self._observed, *sums.values())
        by_member = []
        for node in sp.ordered(node for node in sums if sums[node] in parts):
            weight, statistic = node.body.as_independent(*node.symbols, as_Add=False)
            if statistic.has(*self.unknowns):
                return None
            if (weight := weight * parts.pop(sums[node])).has(*self.unknowns):
                by_member.append(_MemberTerm.of(node, statistic, weight))
        if sp.Tuple(*parts).has(*self.unknowns, *sums.values()):
            return None
        atoms = [a for a in sp.ordered(parts) if a != 1 and parts[a].has(*self.unknowns)]
        plain = Expressions(atoms), Expressions([parts[a] for a in atoms])
        return _Separated(*plain, by_member) if atoms or by_member else None

    @cached_property
    def linear(self) -> np.ndarray:
        """A mask of unknowns in which together the height is a parabola, such as amplitudes."""
        found: set[sp.Symbol] = set()
        for unknown in self.unknowns:
            if degree(self._expanded, found | {unknown}) <= 2:
                found.add(unknown)
        return np.array([unknown in found for unknown in self.unknowns])

    def locations(self, data: Batch, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Where a residual such as `t - delay` or `x - location` is least, in any units.

        First those that the model fixes, and then each draw's own: (draws, locations).
        """
        fixed, own = (places.each(data) for places in self._locations[axis])
        marks = np.concatenate([np.zeros(0), *map(np.ravel, fixed)]).real
        return marks, np.hstack([np.zeros((count_of(data), 0)), *own]).real

    @cached_property
    def _locations(self) -> list[tuple[MemberRows, MemberRows]]:
        sums = [node for node in self._formula.atoms(sp.Add) if len(node.args) <= _LONGEST_RESIDUAL]

        def least(node: sp.Expr, unknown: sp.Symbol) -> sp.Expr | None:
            line = polynomial(node, unknown) if degree(node, {unknown}) in (1, 2) else None
            return -line[-2] / line[-1] / (len(line) - 1) if line and len(line) > 1 else None

        def of(unknown: sp.Symbol, linear: bool) -> tuple[MemberRows, MemberRows]:
            found = () if linear else {least(node, unknown) for node in sums}
            places = sp.ordered(p for p in found if p is not None and not p.has(*self.unknowns))
            own, fixed = sp.sift(places, lambda place: place.has(*self._observed), binary=True)
            sizes = self._setting.sizes
            return MemberRows([[p] for p in fixed], sizes), MemberRows([[p] for p in own], sizes)

        return list(map(of, self.unknowns, self.linear))


def _parts(points: np.ndarray, reference: Batch) -> list[np.ndarray]:
    """Few enough at a time that each member can have a value at each."""
    width = max(array.shape[1] for array in reference.values() if array.ndim)
    return np.array_split(points, min(1 + len(points) * width // MOST_NUMBERS, len(points) or 1))


class _MemberTerm(NamedTuple):
    """A sum over an indexed sample, of a statistic of each member times its weight."""

    node: SampleSum
    statistic: MemberExpressions
    weight: MemberExpressions

    @classmethod
    def of(cls, node: SampleSum, *parts: sp.Expr) -> _MemberTerm:
        return cls(node, *(MemberExpressions([part], node.index) for part in parts))

    def columns(self, part: MemberExpressions, batch: Batch) -> np.ndarray:
        copies = batch[self.node.symbols[0]].shape[1]
        (values,) = part.each(indexed(batch, self.node.index, copies))
        return np.broadcast_to(values, (count_of(batch), copies))


class _Separated(NamedTuple):
    """An exponential family's statistics and natural parameters: a table is their product."""

    whole_statistics: Expressions
    whole_natural: Expressions
    by_member: Sequence[_MemberTerm]

    def statistics(self, data: Batch) -> np.ndarray:
        members = (term.columns(term.statistic, data) for term in self.by_member)
        return np.hstack([self.whole_statistics(data), *members])

    def natural(self, known: Batch) -> np.ndarray:
        members = (term.columns(term.weight, known) for term in self.by_member)
        return np.hstack([self.whole_natural(known), *members])
