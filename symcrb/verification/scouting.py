"""Scout in float64, which is quick, for points that deserve a precise comparison."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from symcrb.kernels import Program
from symcrb.verification.decimals import as_typed
from symcrb.verification.domain import Domain, Point
from symcrb.verification.step import Step

_ROUNDS, _TRIES, _MOST_REPORTED = 80, 6, 8


def suspects(step: Step, domain: Domain, points: Sequence[Point]) -> list[Point]:
    """Where the sides of an equation seem to differ."""
    program = Program(as_typed(step.entries), domain.symbols)
    columns = np.array([[point[symbol] for point in points] for symbol in domain.symbols], float)
    with np.errstate(all="ignore"):
        (left, right), errors = (np.split(np.array(part), 2) for part in program.estimate(*columns))
        differs = (np.abs(left - right) > 4 * sum(errors) + 1e-13 * np.abs(left)).any(axis=0)
    return [points[at] for at in np.flatnonzero(differs)[:_MOST_REPORTED]]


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
