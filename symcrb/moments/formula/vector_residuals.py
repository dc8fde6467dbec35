"""The moments of a long normal vector's statistics, given a few linear forms or its energy."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import sympy as sp

from symcrb.algebra.terms import terms
from symcrb.compiler.matrices.expressions import (
    Matrix,
    applied,
)
from symcrb.compiler.matrices.node import MatrixValue
from symcrb.errors import NoFormulaError
from symcrb.moments.formula.law import Law
from symcrb.moments.formula.quadratic import NoiseBlock
from symcrb.moments.formula.vector_space import Direction, Space, Statistic


class Residual(Law):
    def __init__(self, space: Space) -> None:
        self.space = space

    def _parts(self, g: sp.Expr) -> list[tuple[sp.Expr, Statistic | None]]:
        """As a sum of weighted statistics. None stands for the constant 1."""
        space, mine = self.space, set(self.space.law.symbols)
        if not g.has_xfree(mine):
            return [(g, None)]
        scores = {s.as_coeff_Mul()[1]: s for s in space.law.scores.values() if s != 0}
        stand_ins = {node: sp.Dummy(real=True) for node in g.atoms(MatrixValue) if node in scores}
        found = terms(g.xreplace(stand_ins), *stand_ins.values())
        rest = found.pop(sp.S.One, sp.S.Zero)
        back = {dummy: scores[node] for node, dummy in stand_ins.items()}
        if found.keys() - back.keys() or any(c.has_xfree(mine) for c in found.values()):
            raise NoFormulaError("a statistic of a normal vector is of too high a degree")
        weighted = [(c / space.law.share, space.statistic(back[s])) for s, c in found.items()]
        return [
            *weighted,
            (sp.S.One, space.statistic(rest)) if rest.has_xfree(mine) else (rest, None),
        ]

    def mean(self, g: sp.Expr) -> sp.Expr:
        return sp.Add(
            *(c if s is None else c * (s.mean + self._shift(s)) for c, s in self._parts(g))
        )

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        pairs = ((c * d, s, t) for c, s in self._parts(g) for d, t in self._parts(h) if s and t)
        return sp.Add(*(weight * self._covariance(s, t) for weight, s, t in pairs))

    @abstractmethod
    def _shift(self, g: Statistic) -> sp.Expr:
        """How far the condition moves its mean."""

    @abstractmethod
    def _covariance(self, g: Statistic, h: Statistic) -> sp.Expr: ...


class GivenProjections(Residual):
    """The noise is `K z` plus a normal part of covariance `C - K K'`, for z the whitened forms."""

    def __init__(
        self, space: Space, directions: Sequence[Direction], whiten: sp.Matrix, gaps: sp.Matrix
    ) -> None:
        super().__init__(space)
        self.directions, self.weight = directions, whiten.T * whiten
        self.gains = self.weight * gaps  # `K z` is these times the directions' pulls

    def _turned(self, g: Statistic) -> list[Direction]:
        """The gradient of its quadratic part, at each direction's pull."""
        return [
            Direction(applied(g.hessian, each.pull), applied(g.bend, each.pull))
            for each in self.directions
        ]

    def _gram(self, left: Sequence[Direction], right: Sequence[Direction]) -> sp.Matrix:
        return sp.Matrix(
            len(left), len(right), lambda i, j: self.space.covariance(left[i], right[j])
        )

    def _shift(self, g: Statistic) -> sp.Expr:
        if not self.directions:
            return sp.S.Zero
        curvature = self._gram(self._turned(g), self.directions)
        linear = (self._gram([g.linear], self.directions) * self.gains)[0]
        return (
            linear
            + ((self.gains.T * curvature * self.gains)[0] - (curvature * self.weight).trace()) / 2
        )

    def _covariance(self, g: Statistic, h: Statistic) -> sp.Expr:
        whole = self.space.trace(g.bend, h.bend) / 2
        if not self.directions:
            return self.space.covariance(g.linear, h.linear) + whole
        left, right = ([s.linear, *self._turned(s)] for s in (g, h))
        a, b = self._gram(left, self.directions), self._gram(right, self.directions)
        both, at = self._gram(left, right), sp.Matrix([1, *self.gains])
        linear = (at.T * (both - a * self.weight * b.T) * at)[0]
        inner = (a[1:, :] * self.weight * b[1:, :] * self.weight).trace()
        return linear + whole - (both[1:, 1:] * self.weight).trace() + inner / 2


class GivenEnergy(Residual):
    """`QuadraticLaw` for one block that holds all of the noise."""

    def __init__(self, space: Space, variance: sp.Expr, offset: Matrix, block: NoiseBlock) -> None:
        super().__init__(space)
        self.v, self.m, self.block = variance, offset, block

    def _slopes(self, g: Statistic) -> list[tuple[sp.Expr, Matrix]]:
        """The gradient at the conditional mean, as a weighted sum."""
        return [(sp.S.One, g.linear.gradient), (self.block.rates[0], applied(g.hessian, self.m))]

    def _along(self, g: Statistic, column: Matrix) -> sp.Expr:
        return sp.Add(*(w * self.space.dot(slope, column) for w, slope in self._slopes(g)))

    def _curvature(self, g: Statistic) -> tuple[sp.Expr, sp.Expr, Matrix]:
        """`tr(H C)`, `<m, H m>` and `H m`."""
        turned = applied(g.hessian, self.m)
        return self.space.trace(g.bend), self.space.dot(turned, self.m), turned

    def _shift(self, g: Statistic) -> sp.Expr:
        (first, second, *_), (spread, bend, _) = self.block.rates, self._curvature(g)
        linear = self.space.dot(g.linear.gradient, self.m)
        return first * (linear + spread / 2) + (first**2 + second) * bend / 2

    def _covariance(self, g: Statistic, h: Statistic) -> sp.Expr:
        v, across, (_, second, third, fourth) = self.v, self.block.across, self.block.rates
        (ta, ma, Am), (tb, mb, Bm) = self._curvature(g), self._curvature(h)
        pa, pb = self._along(g, self.m), self._along(h, self.m)
        plain = sp.Add(*(w * self._along(g, slope) for w, slope in self._slopes(h)))
        both, turned = self.space.trace(g.bend, h.bend), v * self.space.dot(Am, Bm)
        crossed = v * (self._along(g, Bm) + self._along(h, Am))
        return (
            across * v * plain
            + second * pa * pb
            + (second * (pa * tb + pb * ta + 2 * crossed) + third * (pa * mb + pb * ma)) / 2
            + (across**2 * both + 2 * across * second * turned + second**2 * ma * mb) / 2
            + second * (ta * tb + 2 * both) / 4
            + (third * (ta * mb + tb * ma + 4 * turned) + fourth * ma * mb) / 4
        )
