"""Tables of any scalar law: one to draw from, and one of its quantiles far into the tails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy import special

from symcrb.compiler.integration import Nodes, Pieces, locate_peak
from symcrb.compiler.integration.rays import Rays
from symcrb.compiler.kernels import Program
from symcrb.errors import AccuracyError
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.unsolved import UnsolvedLaw
from symcrb.moments.quadrature.cuts import Cuts
from symcrb.moments.sampling.declared.expressions import Batch

STEPS = 1 << 14  # in the table of each ray
REACH = 35  # the normal deviate up to which quantiles can be trusted
_NEGLIGIBLE, _DEEPEST = 1e-17, 750  # a stretch's mass: to draw it, and in its log for a quantile
_MASS_TOLERANCE = 1e-5


class Quantiles(NamedTuple):
    """Stretches in rising order, each with the normal deviate at which it begins."""

    deviates: np.ndarray
    start: np.ndarray
    length: np.ndarray
    discrete: bool

    @classmethod
    def of(
        cls, start: np.ndarray, length: np.ndarray, log_masses: np.ndarray, discrete: bool
    ) -> Quantiles:
        """Each tail is summed from its own end, so that it keeps its digits."""
        below = np.logaddexp.accumulate(np.r_[-np.inf, log_masses])
        above = np.logaddexp.accumulate(np.r_[-np.inf, log_masses[::-1]])[::-1]
        sizes = special.ndtri_exp(np.minimum(below, above) - below[-1])
        deviates = np.clip(np.where(below < above, sizes, -sizes), -2 * REACH, 2 * REACH)
        return cls(np.maximum.accumulate(deviates), start, length, discrete)

    @classmethod
    def listed(cls, points: np.ndarray, masses: np.ndarray) -> Quantiles:
        order = np.argsort(points)[masses[np.argsort(points)] > 0]
        return cls.of(points[order], np.zeros(len(order)), np.log(masses[order]), True)

    def at(self, normals: np.ndarray) -> np.ndarray:
        places = np.interp(normals, self.deviates, np.arange(len(self.deviates), dtype=float))
        rows = np.minimum(places.astype(int), len(self.start) - 1)
        offsets = np.minimum(places - rows, 1 - 1e-9) * self.length[rows]
        return self.start[rows] + (np.floor(offsets) if self.discrete else offsets)


class _Table(NamedTuple):
    """Short stretches, each from `start` to `start + length` along a ray, and their summed mass."""

    anchor: np.ndarray
    direction: np.ndarray
    start: np.ndarray
    length: np.ndarray
    cumulative: np.ndarray
    discrete: bool

    def draw(self, generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        which, within = generator.random((2, *shape, 1))
        at = np.searchsorted(self.cumulative, which * self.cumulative[-1])
        t = self.start[at] + within * self.length[at]
        return self.anchor[at] + self.direction[at] * (np.floor(t) if self.discrete else np.exp(t))


class Tabulator:
    """Inverts any density, by walking out from its ends, kinks and peak on a logarithmic scale.

    Unlike SciPy's polynomial inversion, this calls the density on whole arrays, and copes with
    poles, gaps and tails that fall as a power.
    """

    def __init__(self, scalar: Scalar) -> None:
        self.scalar, self.symbols = scalar, sorted(scalar.inputs, key=str)
        self.cuts = Cuts(UnsolvedLaw(scalar, sp.true).measure, (), self.symbols)
        self.log_density = Program([scalar.log_density], [*self.symbols, scalar.symbol])

    @np.errstate(all="ignore")
    def _rays(self, values: Batch) -> Rays:
        arrays, discrete = [values[s].reshape(1) for s in self.symbols], self.scalar.discrete

        def integrand(_: np.ndarray, anchor: np.ndarray, offset: np.ndarray) -> Nodes:
            (log_weight,), (error,) = self.log_density.estimate(*arrays, anchor + offset)
            log_weight = np.where(error < 1e-3, log_weight, -np.inf)  # lost mass shows in the total
            ones = np.ones((1, len(offset)))
            return Nodes(log_weight, ones, 0 * ones[0], 0 * ones)

        cells = self.cuts(arrays, 1, careful=False)
        lo, hi = (end[cells.lo <= cells.hi] for end in (cells.lo, cells.hi))
        (peak,) = locate_peak(integrand, _pieces(lo, hi, discrete))
        if (split := (lo < (peak := np.round(peak) if discrete else peak)) & (peak < hi)).any():
            lo, hi = np.r_[lo, peak + discrete], np.r_[np.where(split, peak, hi), hi[split]]
        rays = Rays(_pieces(lo, hi, discrete), integrand)
        if discrete:  # below the peak, the mass is at the upper end of a run
            downward = (rays.direction > 0) & (rays.anchor + rays.length <= peak)
            rays.anchor[downward] += rays.length[downward]
            rays.direction[downward] = -1
        return rays

    @np.errstate(all="ignore")
    def table(self, values: Batch) -> _Table:
        rays = self._rays(values)
        ray, start, end, log_mass = _joined([_edges(rays, r, STEPS) for r in _each(rays)], rays)
        self._require_whole(mass := np.exp(log_mass), _MASS_TOLERANCE)
        kept = mass > _NEGLIGIBLE
        columns = rays.anchor[ray], rays.direction[ray], start, end - start, np.cumsum(mass)
        anchor, direction, start, length, cumulative = (column[kept] for column in columns)
        return _Table(anchor, direction, start, length, cumulative, rays.discrete)

    @np.errstate(all="ignore")
    def quantiles(self, values: Batch, steps: int = STEPS) -> Quantiles:
        rays = self._rays(values)
        parts = _joined([_deep_edges(rays, r, steps) for r in _each(rays)], rays)
        self._require_whole(np.exp(parts[-1]), _MASS_TOLERANCE * STEPS / steps)
        ray, near, far, log_mass = (part[parts[-1] > -_DEEPEST] for part in parts)
        near, far = (near, far) if rays.discrete else (np.exp(near), np.exp(far))
        offset = np.where(rays.direction[ray] > 0, near, rays.discrete - far)
        order = np.lexsort([offset, start := rays.anchor[ray] + offset])
        return Quantiles.of(start[order], (far - near)[order], log_mass[order], rays.discrete)

    def _require_whole(self, masses: np.ndarray, tolerance: float) -> None:
        if not abs(masses.sum() - 1) <= tolerance:
            raise AccuracyError(
                f"{self.scalar.symbol} cannot be drawn accurately at these values: a table of its "
                f"density holds {masses.sum():.8g} of the probability. It may have a very narrow "
                "peak, or mass that float64 cannot resolve; rescale it"
            )


def _pieces(lo: np.ndarray, hi: np.ndarray, discrete: bool) -> Pieces:
    return Pieces(np.zeros(len(lo), int), lo, hi, 1, discrete)


def _each(rays: Rays) -> range:
    return range(len(rays.rows))


def _joined(edges: Sequence[np.ndarray], rays: Rays) -> list[np.ndarray]:
    """For the stretches of all the rays: their ray, their two ends, and their log mass."""
    parts = (
        (np.full(len(at) - 1, ray), at[:-1], at[1:], _log_masses(rays, ray, at))
        for ray, at in enumerate(edges)
    )
    return list(map(np.concatenate, zip(*parts, strict=True)))


def _log_masses(rays: Rays, ray: int, edges: np.ndarray) -> np.ndarray:
    middles = (edges[:-1] + edges[1:] - rays.discrete) / 2
    middles = np.floor(middles) if rays.discrete else middles
    return rays.evaluate(np.full(len(middles), ray), middles).log_weight + np.log(np.diff(edges))


def _edges(rays: Rays, ray: int, steps: int, least: float = np.log(_NEGLIGIBLE)) -> np.ndarray:
    reach = min(rays.length[ray] + rays.discrete, 2.0**62 if rays.discrete else 1e300)
    if rays.discrete:
        # Far out, a stretch holds an odd number of integers, so that its middle is one of them.
        far = 2 * np.floor(np.geomspace(2 * steps, 2.0**61, 8 * steps)) + np.arange(8 * steps) % 2
        edges = np.r_[: 4 * steps, far]
        return np.append(edges[edges < reach], reach)
    edges = np.linspace(-708, np.log(reach), steps)
    if (seen := np.flatnonzero(_log_masses(rays, ray, edges) > least)).size:
        first, last = np.clip([seen[0] - 2, seen[-1] + 3], 0, steps - 1)
        edges = np.linspace(edges[first], edges[last], 2 * steps)
    return edges


def _deep_edges(rays: Rays, ray: int, steps: int) -> np.ndarray:
    """With more of them in the tails, at even steps of the normal deviate."""
    edges = _edges(rays, ray, steps)
    if rays.discrete:
        return edges
    deep = _edges(rays, ray, steps, -_DEEPEST)
    for _ in range(2):
        heights = rays.evaluate(np.full(len(deep), ray), deep).log_weight
        deviates = np.sqrt(np.clip(-heights, 0, _DEEPEST))
        way = np.r_[0, np.cumsum(np.abs(np.diff(deviates)) + 1 / steps)]
        deep = np.interp(np.linspace(0, way[-1], 2 * steps), way, deep)
    return np.union1d(edges[::2], deep)
