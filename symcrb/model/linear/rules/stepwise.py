"""Forward stepwise selection, on whole batches at once."""

from itertools import permutations

import numpy as np
import sympy as sp

from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.constants import read_constant, value_of
from symcrb.model.linear.observed import Observed
from symcrb.model.linear.rules.rule import Cutoff, Data, Rss, Rule
from symcrb.model.linear.symbols import Numbered
from symcrb.model.selection import Support

_FEW_DIGITS, _DEPENDENT = 1e-4, 1e-24  # squared distances of a unit column from a span
_TIE = 1e-9
_MOST_WRITTEN = 4  # selected columns in a region's formula, which has a part for each order
_NUMBERS_AT_ONCE = 1 << 22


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
        if (tau := float(value_of(self.tau, data.constants))) < 0:
            raise ModelError(f"the penalty tau must not be negative, but is {tau:g}")
        design, count = data.design, len(data.projections)
        norms = np.where(design.norms > 0, design.norms, 1.0)
        if design.orthogonal and not self.uses_residual:
            return np.abs(data.projections) / norms > np.reshape(data.sigma, (-1, 1)) * np.sqrt(tau)
        # In the coordinates of the span of all the columns, where residuals keep their digits.
        left = data.projections @ design.span(tuple(range(self.size))).pseudo_inverse.conj()
        noise = data.residual if self.uses_residual else np.square(data.sigma)
        noise = np.broadcast_to(np.asarray(noise), count)
        parts = 1 + count * design.rank * max(self.size, self.most) // _NUMBERS_AT_ONCE
        batches = np.array_split(np.arange(count), min(parts, max(count, 1)))
        units = design.reduced.T / norms[:, None]
        return np.concatenate([self._add(units, left[b], noise[b], tau) for b in batches])

    def _add(
        self, units: np.ndarray, left: np.ndarray, noise: np.ndarray, tau: float
    ) -> np.ndarray:
        """Gram-Schmidt. `noise` is sigma^2, or else the RSS that all the columns leave."""
        mask, rows = np.zeros((len(left), self.size), bool), np.arange(len(left))
        basis = np.zeros((len(left), 0, left.shape[1]), units.dtype)  # of each one's span so far
        outside = np.tile(_squared(units), (len(left), 1))  # of each column, from that span
        for _ in range(min(self.most, left.shape[1])):
            # Where subtraction has left few digits, a column's remainder is found afresh.
            at = np.nonzero((outside < _FEW_DIGITS) & ~mask[rows])
            gains, near = left @ units.conj().T, _remainder(units[at[1]], basis[at[0]])
            gains[at], outside[at] = (left[at[0]] * near.conj()).sum(axis=1), _squared(near)
            drops = np.square(np.abs(gains))
            drops /= np.where((outside > _DEPENDENT) & ~mask[rows], outside, np.inf)
            drop = drops.max(axis=1)
            least = (
                -np.expm1(-tau / self.rows) * (noise + _squared(left))
                if self.uses_residual
                else tau * noise
            )
            if not (going := drop > least).any():
                break
            # Columns that would give one span must tie, whatever the rounding.
            column = (drops >= drop[:, None] * (1 - _TIE)).argmax(axis=1)[going]
            rows, left, noise, basis = rows[going], left[going], noise[going], basis[going]
            mask[rows, column] = True
            new = _remainder(units[column], basis)
            new /= np.sqrt(_squared(new))[:, None]
            basis, left = (
                np.concatenate([basis, new[:, None]], axis=1),
                _remainder(left, new[:, None]),
            )
            outside = outside[going] - np.square(np.abs(new @ units.conj().T))
        return mask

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


def _squared(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors.conj()).real


def _remainder(vectors: np.ndarray, bases: np.ndarray) -> np.ndarray:
    """Each vector, less its projection on its own orthonormal rows. Twice is enough."""
    for _ in range(2):
        vectors = vectors - np.einsum(
            "nk,nkr->nr", np.einsum("nkr,nr->nk", bases.conj(), vectors), bases
        )
    return vectors
