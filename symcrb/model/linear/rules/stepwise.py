"""Forward stepwise selection."""

from __future__ import annotations

from collections.abc import Callable
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp

from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.constants import read_constant, value_of
from symcrb.model.linear.observed import Observed
from symcrb.model.linear.rules import lines
from symcrb.model.linear.rules.rule import Cutoff, Data, Hurdles, Region, Rss, Rule
from symcrb.model.linear.symbols import Numbered
from symcrb.model.selection import Support

if TYPE_CHECKING:
    from symcrb.model.linear.rules.pursuit import Pursuit

_MOST_WRITTEN = 4  # selected columns in a region's formula, which has a part for each order


class Stepwise(Rule):
    """`Stepwise(tau)` adds the column that lowers `RSS / sigma^2` most, while the drop exceeds tau.

    If sigma is a nuisance parameter, the drop is that of `N log RSS`, as for GIC, and at most
    N - 1 columns are added. Ties go to the first column.
    """

    is_iterative = True

    def __init__(self, tau: float | sp.Expr) -> None:
        self.tau = read_constant(tau, "the penalty tau")
        self.expressions = (self.tau,)
        if self.tau.is_negative:
            raise ModelError(f"the penalty tau must not be negative, but is {self.tau}")

    def _fit(self, params: Numbered, rows: int, sigma: sp.Expr | None) -> None:
        self.rows, self.sigma = rows, sigma
        self.uses_sigma, self.uses_residual = sigma is not None, sigma is None
        self.most = min(self.size, rows - self.uses_residual)

    def label(self, data: Data) -> np.ndarray:
        design = data.design
        if design.orthogonal and not self.uses_residual:
            return np.abs(data.projections) > self.hurdles(data).levels
        residuals = data.residual_if(self.uses_residual)
        pursuit = self._pursuit(design.reduced, data)
        return pursuit.label(data.projections, data.coordinates, residuals)

    def regions(self, data: Data) -> Callable[[np.ndarray], Region]:
        return self._pursuit(data.design.columns(range(self.size)), data).within

    def on_line(self, data: Data, direction: np.ndarray) -> np.ndarray:
        line = data.line(direction)
        if data.design.orthogonal and not self.uses_residual:
            return lines.exceeding(line, self.hurdles(data).levels, self.label(data)[0])
        from symcrb.model.linear.rules.pursuit_line import on_line

        pursuit, (residual,) = (
            self._pursuit(data.design.reduced, data),
            data.residual_if(self.uses_residual),
        )
        return on_line(pursuit, line, data.line_coordinates(direction), float(residual))

    def hurdles(self, data: Data) -> Hurdles:
        if self.uses_residual:
            return super().hurdles(data)
        return Hurdles(data.design.norms * data.sigma * np.sqrt(self._tau(data)))

    def _tau(self, data: Data) -> float:
        if (tau := float(value_of(self.tau, data.constants))) < 0:
            raise ModelError(f"the penalty tau must not be negative, but is {tau:g}")
        return tau

    def _pursuit(self, matrix: np.ndarray, data: Data) -> Pursuit:
        from symcrb.model.linear.rules.pursuit import Pursuit

        if self.uses_residual:
            return Pursuit.of(
                data.design.gram,
                matrix,
                True,
                self.most,
                0.0,
                -np.expm1(-self._tau(data) / self.rows),
            )
        return Pursuit.of(
            data.design.gram, matrix, True, self.most, self._tau(data) * float(data.sigma) ** 2
        )

    def by_definition(self, seen: Observed) -> np.ndarray:
        mask, tau = np.zeros((len(seen.x), self.size), bool), seen.number(self.tau)
        for _ in range(self.most):
            before = seen.rss(mask)
            after = np.array([seen.rss(mask | column) for column in np.eye(self.size, dtype=bool)])
            best = (after <= after.min(axis=0) + 1e-10 * before).argmax(axis=0)
            fall = before - after.min(axis=0)
            drop = fall / seen.sigma**2 if seen.sigma else -self.rows * np.log1p(-fall / before)
            if not (going := (drop > tau) & (fall > 1e-14 * before)).any():
                break
            mask[going, best[going]] = True
        return mask

    def threshold(self, orthogonal: bool) -> Cutoff:
        if not orthogonal or self.sigma is None:
            raise NoFormulaError(
                f"{self!r} is a threshold only for orthogonal columns and known sigma"
            )
        return Cutoff(self.sigma * sp.sqrt(self.tau), normalised=True)

    def condition(self, support: Support, projections: list[sp.Expr], rss: Rss) -> sp.Basic:
        if len(support) > _MOST_WRITTEN:
            raise NoFormulaError(
                f"{self!r} has formulas for at most {_MOST_WRITTEN} selected columns"
            )

        def after(taken: Support, m: int) -> sp.Expr:
            return rss(tuple(sorted((*taken, m))))

        def pays(taken: Support, m: int) -> sp.Basic:
            fall = sp.expand(rss(tuple(sorted(taken))) - after(taken, m))
            unknown = (sp.exp(self.tau / self.rows) - 1) * after(taken, m)
            return fall > (unknown if self.uses_residual else self.tau)

        def is_next(taken: Support, m: int) -> sp.Basic:
            gaps = {j: sp.expand(after(taken, j) - after(taken, m)) for j in others((*taken, m))}
            return sp.And(pays(taken, m), *(g > 0 if j < m else g >= 0 for j, g in gaps.items()))

        def others(taken: Support) -> list[int]:
            return [m for m in range(self.size) if m not in taken]

        orders = (
            sp.And(*(is_next(order[:k], m) for k, m in enumerate(order)))
            for order in permutations(support)
        )
        stops = [~pays(support, m) for m in others(support) if len(support) < self.most]
        return sp.And(len(support) <= self.most, sp.Or(*orders), *stops)

    def __repr__(self) -> str:
        return f"Stepwise({self.tau})"
