"""The moments of likelihood ratios in a cell, derived once for any two test points."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.logs import derivative
from symcrb.algebra.matrices import symmetric
from symcrb.algebra.singular import pinned_to
from symcrb.algebra.terms import tidy
from symcrb.errors import NoFormulaError
from symcrb.model.matrix_gaussian import MatrixGaussian
from symcrb.model.observation import Observation
from symcrb.moments.bound import Pairs
from symcrb.moments.declared.priors import SIGNS
from symcrb.moments.declared.regions import RegionMoments
from symcrb.moments.declared.seen import SeenModel
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.law import provided
from symcrb.moments.formula.tilted import Move, tilted
from symcrb.moments.rise import MOST_WRITTEN, no_variance


def generic_points(model: SeenModel, points: Sequence[Pairs]) -> tuple[Move, Move]:
    """A symbol at each of two test points, for each unknown that some point moves."""
    moved = {symbol for point in points for symbol, _ in point}
    a, b = ({p: _at(p, name) for p in model.unknowns if p in moved} for name in "ab")
    return a, b


def demands(model: SeenModel, move: Move) -> list[Boolean]:
    """That a test point is within the parameters' range, so far as all members share that."""
    found = [
        holds(to, 0)
        for p, to in move.items()
        for sign, holds in SIGNS.items()
        if getattr(p, f"is_{sign}")
    ]
    for law in model.observations:
        shared = (c for c, _ in law.constraints if c.free_symbols <= law.inputs and c.has(*move))
        found += [condition.xreplace(move) for condition in shared]
    return found


class RatioMoments:
    """Of `L = f(x; point | A) / f(x; theta | A)`, whose mean is 1, at the points `a` and `b`."""

    def __init__(self, points: Sequence[Pairs], cell: RegionMoments) -> None:
        cell.region.require_fixed()
        self.points, self.cell, self.model = points, cell, cell.model
        self.a, self.b = generic_points(self.model, points)
        self._laws = [cell.law]

    @property
    def provisos(self) -> set[Boolean]:
        return set().union(*(law.provisos for law in self._laws))

    @cached_property
    def log_product(self) -> sp.Expr:
        """`log E[L_a L_b]`."""
        alone = self._at_a.log_probability + self._at(self.b).log_probability
        return self._log_mass(self.a, self.b) + self.cell.law.log_probability - alone

    @cached_property
    def with_score(self) -> list[sp.Expr]:
        """The covariance of `L_a` and the score: how far the point moves the score's mean."""
        if any(isinstance(law.single, MatrixGaussian) for law in self.model.observations):
            means = self._slopes()
        else:
            means = list(map(self._at_a.mean, self.model.score))
        return [mean - own for mean, own in zip(means, self.cell.score_mean, strict=True)]

    def written(self) -> tuple[sp.ImmutableMatrix, sp.ImmutableMatrix]:
        """The covariance of the score and all the ratios, and each point's step as a column."""
        if len(self.points) > MOST_WRITTEN:
            raise NoFormulaError(f"a formula is written for at most {MOST_WRITTEN} test points")
        moves = [dict(point) for point in self.points]
        at_a, at_b = (
            [{s: move.get(p, p) for p, s in side.items()} for move in moves]
            for side in (self.a, self.b)
        )
        product, across, fim = self.log_product, self.with_score, self.cell.fim
        generic = {*self.a.values(), *self.b.values()}
        needs = [(p, p.free_symbols & generic) for p in self.provisos]

        def placed(expr: sp.Expr, rule: Move) -> sp.Expr:
            needed = [proviso for proviso, used in needs if used and used <= rule.keys()]
            return provided(needed, expr).xreplace(rule)

        cross = sp.ImmutableMatrix(fim.rows, len(moves), lambda i, j: placed(across[i], at_a[j]))
        own = symmetric(
            len(moves), lambda i, j: sp.exp(tidy(placed(product, at_a[i] | at_b[j]))) - 1
        )
        for number, entry in enumerate(own.diagonal()):
            if entry is sp.nan:
                raise no_variance(number)
        valid = {need for move in moves for need in demands(self.model, move)} - {sp.true}
        own = provided(valid, own)
        steps = [[move.get(p, p) - p for move in moves] for p in self.model.unknowns]
        return fim.row_join(cross).col_join(cross.T.row_join(own)), sp.ImmutableMatrix(steps)

    def _slopes(self) -> list[sp.Expr]:
        """Of `log E[L_a L_b; A]` in b, at theta. A sealed score has no mean under another law."""
        b = {p: _at(p, "b") for p in self.model.unknowns}
        log_mass = self._log_mass({p: self.a.get(p, p) for p in b}, b, at_theta=True)
        back = {symbol: p for p, symbol in b.items()}
        return [derivative(log_mass, symbol).xreplace(back) for symbol in b.values()]

    @cached_property
    def _at_a(self) -> Conditioned:
        return self._at(self.a)

    def _at(self, move: Move) -> Conditioned:
        self._laws.append(self._given([law.xreplace(move) for law in self.model.observations]))
        return self._laws[-1]

    def _given(self, laws: Sequence[Observation]) -> Conditioned:
        cell, ordered = self.cell, self.model.inner_first(laws)
        return Conditioned(ordered, cell.region.condition, cell.closed, cell.pinned)

    def _log_mass(self, a: Move, b: Move, at_theta: bool = False) -> sp.Expr:
        """`log E[L_a L_b; A]`, for the ratios of the whole densities."""
        cell = self.cell
        if self.model.is_linked:
            ratios = (self.model.log_ratio(move, cell.region.condition) for move in (a, b))
            return sp.log(cell.law.mean(sp.exp(sp.Add(*ratios)))) + cell.law.log_probability
        laws, scales = zip(*(tilted(law, a, b) for law in self.model.observations), strict=True)
        law = self._given(laws)
        self._laws += [law] * (not at_theta)
        return pinned_to(sp.Add(*scales), cell.pinned) + law.log_probability


def _at(unknown: sp.Symbol, point: str) -> sp.Symbol:
    return sp.Symbol(f"{unknown.name} at {point}", **unknown.assumptions0)
