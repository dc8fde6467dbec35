"""Scout in float64, which is quick, for points that deserve a precise comparison."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from symcrb.kernels import Program
from symcrb.verification.comparison import Finding
from symcrb.verification.decimals import Rounded, as_typed
from symcrb.verification.domain import Domain, Point
from symcrb.verification.step import Step

_ROUNDS, _TRIES, _MOST_REPORTED = 80, 6, 8


class Scout:
    """For an equation that holds integrals, thirty digits of which take seconds."""

    def __init__(self, step: Step, domain: Domain) -> None:
        self.program = Program(as_typed(step.entries), domain.symbols)
        self.is_exact = not step.entries.has(Rounded)

    def survey(self, points: Sequence[Point]) -> tuple[list[Point], int]:
        """Where the sides seem to differ, and at how many points they agree to eight digits."""
        left, right, error = self._estimate(points)
        differs = (np.abs(left - right) > 4 * error + 1e-13 * np.abs(left)).any(axis=0)
        agrees = (np.abs(left - right) + error <= 1e-8 * np.abs(left)).all(axis=0)
        return [points[at] for at in np.flatnonzero(differs)[:_MOST_REPORTED]], int(agrees.sum())

    def plain_difference(self, point: Point) -> Finding | None:
        """One far beyond the error bounds, at a point too ordinary to mislead a quadrature."""
        if not self.is_exact or not all(not x or 0.1 <= abs(x) <= 10 for x in point.values()):
            return None
        left, right, error = (part[:, 0] for part in self._estimate([point]))
        entries = np.flatnonzero(np.abs(left - right) > 1e4 * error + 1e-6 * np.abs(left)).tolist()
        return Finding(False, left.tolist(), right.tolist(), entries) if entries else None

    def _estimate(self, points: Sequence[Point]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each side's entries down the rows, and their joint error. NaN where one is not finite."""
        columns = np.array([[point[s] for point in points] for s in self.program.args], float)
        with np.errstate(all="ignore"):
            values, errors = (
                np.array(part).reshape(len(part), -1) for part in self.program.estimate(*columns)
            )
        left, right = np.split(np.where(np.isfinite(values), values, np.nan), 2)
        return left, right, np.add(*np.split(errors, 2))


def lowest_points(step: Step, domain: Domain, starts: Sequence[Point], seed: int) -> list[Point]:
    """An inequality may fail only in a narrow dip: where walks downhill on its margin end."""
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
