"""Screen points in float64, which is quick, for those that deserve a precise comparison."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import compress
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symcrb.compiler.kernels import Program
from symcrb.compiler.kernels.compiler import compile_engine
from symcrb.verification.comparison import Finding
from symcrb.verification.divergence import diverges
from symcrb.verification.domain import Domain, Point, balls
from symcrb.verification.exact_form import RoundedDecimal, as_typed
from symcrb.verification.step import ClaimStep

_ROUNDS, _TRIES, _MOST_REPORTED = 80, 6, 8


class FloatScreen:
    """For a step that holds integrals, thirty digits of which take seconds."""

    def __init__(self, step: ClaimStep, domain: Domain) -> None:
        self.step, self.entries = step, as_typed(step.entries)
        self.program = Program(self.entries, domain.symbols)
        self.is_exact = not step.entries.has(RoundedDecimal)
        self.can_compare = step.relation == "=" or step.is_scalar
        self.in_doubt: list[Point] = []  # ordinary points at which a side may diverge
        has_totals = [entry.has(sp.Integral, sp.Sum) for entry in self.entries]
        self._has_totals = np.reshape(has_totals, (2, -1, 1))

    def classify(self, points: Sequence[Point]) -> tuple[list[Point], list[Point], int]:
        """Where the sides differ, where one may diverge, and at how many points they agree."""
        values, errors = self._estimate(points)
        with np.errstate(all="ignore"):
            excess, error, size = self._excess(values), errors.sum(axis=0), np.abs(values[0])
            differs = (excess > 4 * error + 1e-13 * size).any(axis=0) & self.can_compare
            agrees = (excess + error <= 1e-8 * size).all(axis=0) & self.can_compare
        one_diverges = self._one_diverges(values, errors).any(axis=(0, 1))
        differing = list(compress(points, differs))[:_MOST_REPORTED]
        return differing, list(compress(points, np.ravel(one_diverges))), int(agrees.sum())

    def plain_difference(self, point: Point) -> Finding | None:
        """One far beyond the error bounds, at a point too ordinary to mislead a quadrature."""
        if not (self.is_exact and self.step.relation == "=" and _is_ordinary(point)):
            return None
        values, errors = (part[..., 0] for part in self._estimate([point]))
        with np.errstate(all="ignore"):
            wrong = self._excess(values) > 1e4 * errors.sum(axis=0) + 1e-6 * np.abs(values[0])
        left, right = values.tolist()
        return Finding(False, left, right, np.flatnonzero(wrong).tolist()) if wrong.any() else None

    def divergence(self, point: Point) -> Finding | None:
        """A failure, if one side of an entry diverges where the other has a value."""
        values, errors = (part[..., 0] for part in self._estimate([point]))
        one_diverges = self._one_diverges(values[..., None], errors[..., None])[..., 0]
        for side, entry in np.argwhere(one_diverges).tolist():
            value, formulas = values[side, entry], self.entries[entry :: values.shape[1]]
            if self.step.relation != "=" and value == (-1) ** side * self.step.sign * np.inf:
                continue  # the greater side may be infinite
            shown = values.tolist()
            if not self._has_totals[1 - side, entry, 0]:  # float64 has no complex values
                shown[1 - side][entry] = _precise(formulas[1 - side], point)
            other = abs(shown[1 - side][entry])
            if not (other == 0 or 1e-300 < other < 1e300):  # enough to defeat float64
                continue
            answer = diverges(formulas[side], point)
            if answer is None and _is_ordinary(point) and not np.isfinite(errors[side, entry]):
                self.in_doubt.append(point)
            is_plain = _is_ordinary(point) and np.isinf(value) and errors[side, entry] == 0
            if answer or (answer is None and is_plain):
                shown[side][entry] = value if np.isinf(value) else np.nan
                remark = "an integral or a sum diverges there"
                return Finding(False, shown[0], shown[1], [entry], remark)
        return None

    def _excess(self, values: np.ndarray) -> np.ndarray:
        """By how much the step fails. NaN where a side is not finite."""
        gap = np.subtract(*np.where(np.isfinite(values), values, np.nan))
        return np.abs(gap) if self.step.relation == "=" else -self.step.sign * gap.real

    def _one_diverges(self, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Integrals that have no clear value, opposite a clear value or a closed form."""
        is_clear = np.isfinite(values) & (errors <= 1e-3 * np.abs(values))
        is_unclear = self._has_totals & ~is_clear
        return is_unclear & ~is_unclear[::-1]

    def _estimate(self, points: Sequence[Point]) -> tuple[np.ndarray, np.ndarray]:
        """Values and their errors, by side, entry and point."""
        columns = np.array([[point[s] for point in points] for s in self.program.args], float)
        with np.errstate(all="ignore"):
            values, errors = self.program.estimate(*columns)
        shape = 2, -1, len(points)
        return np.reshape(values, shape), np.reshape(errors, shape)


def _precise(formula: sp.Expr, point: Point) -> Any:
    with mpmath.workprec(600):
        (result,) = compile_engine([formula], list(point)).precise(balls(point.values()))
    return result.value


def _is_ordinary(point: Point) -> bool:
    return all(not x or 0.1 <= abs(x) <= 10 for x in point.values())


def lowest_points(
    step: ClaimStep, domain: Domain, starts: Sequence[Point], seed: int
) -> list[Point]:
    """An inequality may fail only in a narrow dip: the ends of random descents on its margin."""
    symbols, size = domain.symbols, step.left.rows
    margin = as_typed(step.sign * (step.left - step.right))
    program = Program([*margin, domain.condition], symbols)
    spans = domain.spans.values()
    low, high = np.array([(float(span.low), float(span.high)) for span in spans]).T
    whole = np.array([span.is_whole for span in spans])

    def heights(points: np.ndarray) -> np.ndarray:
        (*entries, allowed), (*errors, _) = program.estimate(*np.moveaxis(points, -1, 0))
        matrices = np.stack(entries, axis=-1).reshape(*points.shape[:-1], size, size)
        usable = np.isfinite(matrices).all(axis=(-2, -1)) & (allowed == 1)
        usable &= ((points > low - whole / 2) & (points < high + whole / 2)).all(axis=-1)
        least = np.linalg.eigvalsh(np.where(usable[..., None, None], matrices, 0))[..., 0]
        # With its error added, rounding noise does not look like a dip.
        return np.nan_to_num(np.where(usable, least + sum(errors), np.inf), nan=np.inf)

    chance = np.random.default_rng(abs(seed))
    here = np.array([[float(point[symbol]) for symbol in symbols] for point in starts])
    stride, walkers = np.full(len(here), 0.3), np.arange(len(here))
    with np.errstate(all="ignore"):
        height = heights(here)
        for _ in range(_ROUNDS):
            moves = chance.normal(size=(_TRIES, *here.shape)) * stride[:, None]
            moves *= chance.random(moves.shape) < 0.7
            tried = here + moves * np.clip(np.abs(here) + 0.01 + 2 * whole, None, high - low)
            tried = np.where(whole, np.round(tried), tried)
            found = heights(tried)
            best = found.argmin(axis=0)
            better = (found[best, walkers] < height) & (height >= 0)
            here = np.where(better[:, None], tried[best, walkers], here)
            height = np.where(better, found[best, walkers], height)
            stride = np.minimum(stride * np.where(better, 1.2, 0.5), 0.5)
    rows = here[np.argsort(height)[:_MOST_REPORTED]]
    # A strict inequality fails where the sides only touch, and that is likely at round numbers.
    return [
        {s: Fraction(f"{x:{digits}}") for s, x in zip(symbols, row, strict=True)}
        for digits in (".3f", ".17g")
        for row in rows
    ]
