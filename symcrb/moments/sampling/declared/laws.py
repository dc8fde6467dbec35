"""Draw observations from their declared laws."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symcrb.compiler.integration import Nodes, Pieces, locate_peak
from symcrb.compiler.integration.rays import Rays
from symcrb.compiler.kernels import Program
from symcrb.errors import AccuracyError
from symcrb.model.censored import Censored
from symcrb.model.gaussian import Gaussian
from symcrb.model.matrix_gaussian import MatrixGaussian
from symcrb.model.multinomial import Counts
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.normals import normal_match
from symcrb.moments.formula.unsolved import UnsolvedLaw
from symcrb.moments.quadrature.cuts import Cuts
from symcrb.moments.sampling.declared.expressions import (
    Batch,
    Expressions,
    MemberExpressions,
    indexed,
)
from symcrb.moments.sampling.declared.matrices import matrix_sampler
from symcrb.moments.sampling.declared.varied import Sampler, VariedLaw

_STEPS = 1 << 14  # in the table of each ray
_NEGLIGIBLE = 1e-17
_MASS_TOLERANCE = 1e-5


class ObservationSampler:
    """An observation's law, compiled once for all the points of a sweep."""

    def __init__(self, observation: Observation, is_seen: bool = True) -> None:
        self.observation, self.is_seen = observation, is_seen
        self.index = getattr(observation, "index", None)
        self.copy: Any = getattr(observation, "copy", observation)
        self._size = Expressions([observation.size if isinstance(observation, Repeated) else 1])

    def __reduce__(self) -> tuple[Any, ...]:
        return ObservationSampler, (self.observation, self.is_seen)

    def copies(self, values: Batch) -> int:
        return round(float(self._size(values)[0, 0]))

    def members(self, batch: Batch) -> Batch:
        """With the index, if there is one."""
        return batch if self.index is None else indexed(batch, self.index, self.copies(batch))

    def seen(self, batch: Batch) -> np.ndarray:
        """(n, copies, entries)."""
        if isinstance(self.observation, Counts):
            return self._counts(batch)[:, None]
        if isinstance(self.copy, Censored):
            (values,) = self._seen.each(self.members(batch))
            return np.broadcast_to(values, batch[self.copy.symbol].shape)[..., None]
        if len(self.copy.symbols) == 1:
            return batch[self.copy.symbols[0]][..., None]
        block = np.stack([batch[symbol] for symbol in self.copy.symbols], axis=-1)
        if getattr(self.copy, "circular", False):
            real, imaginary = np.split(block, 2, axis=-1)
            return real + 1j * imaginary
        return block

    @cached_property
    def _counts(self) -> Expressions:
        assert isinstance(self.observation, Counts)
        return Expressions(self.observation.counts)

    @cached_property
    def _seen(self) -> MemberExpressions:
        return MemberExpressions([self.copy.seen], self.index)

    @cached_property
    def _varied(self) -> VariedLaw:
        return VariedLaw(self.copy, self.index)

    @cached_property
    def _normal(self) -> Expressions | None:
        """The mean, then the covariance."""
        if isinstance(law := self.copy, Gaussian):
            return Expressions([*law.mean, *law.cov])
        match = normal_match(getattr(law, "latent", law))
        if match and match.change == match.x and (law.lo, law.hi) == (-sp.oo, sp.oo):
            shape: Any = match.shape
            return Expressions([shape.centre, shape.unit**2])
        return None

    @cached_property
    def _listed(self) -> Expressions:
        return Expressions([part for pair in self.copy.table for part in pair])

    @cached_property
    def _tabulator(self) -> _Tabulator:
        return _Tabulator(getattr(self.copy, "latent", self.copy))

    def sampler(self, values: Batch) -> Sampler:
        if isinstance(self.copy, MatrixGaussian):
            return matrix_sampler(self.copy, self.members(values))
        if self.index is not None and self.index in self.copy.formulas.free_symbols:
            return self._varied.sampler(self.members(values))
        if self._normal is not None:
            size, numbers = len(self.copy.symbols), self._normal(values)[0]
            root = np.linalg.cholesky(numbers[size:].reshape(size, size)).T
            return lambda generator, shape: (
                numbers[:size]
                + (generator.standard_normal((shape[0] * shape[1], size)) @ root).reshape(
                    *shape, size
                )
            )
        if self.copy.table:
            points, masses = self._listed(values)[0].reshape(-1, 2).T
            masses = masses / masses.sum()
            return lambda generator, shape: generator.choice(points, (*shape, 1), p=masses)
        return self._tabulator(values).draw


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


class _Tabulator:
    """Inverts any density, by walking out from its ends, kinks and peak on a logarithmic scale.

    Unlike SciPy's polynomial inversion, this calls the density on whole arrays, and copes with
    poles, gaps and tails that fall as a power.
    """

    def __init__(self, scalar: Scalar) -> None:
        self.scalar, self.symbols = scalar, sorted(scalar.inputs, key=str)
        self.cuts = Cuts(UnsolvedLaw(scalar, sp.true).measure, (), self.symbols)
        self.log_density = Program([scalar.log_density], [*self.symbols, scalar.symbol])

    def __call__(self, values: Batch) -> _Table:
        arrays, discrete = [values[s].reshape(1) for s in self.symbols], self.scalar.discrete

        def integrand(_: np.ndarray, anchor: np.ndarray, offset: np.ndarray) -> Nodes:
            (log_weight,), (error,) = self.log_density.estimate(*arrays, anchor + offset)
            log_weight = np.where(error < 1e-3, log_weight, -np.inf)  # lost mass shows in the total
            ones = np.ones((1, len(offset)))
            return Nodes(log_weight, ones, 0 * ones[0], 0 * ones)

        with np.errstate(all="ignore"):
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
            parts = [_stretches(rays, ray) for ray in range(len(rays.rows))]
        ray, start, length, mass = map(np.concatenate, zip(*parts, strict=True))
        if not abs(mass.sum() - 1) <= _MASS_TOLERANCE:
            raise AccuracyError(
                f"{self.scalar.symbol} cannot be drawn accurately at these values: a table of its "
                f"density holds {mass.sum():.8g} of the probability. It may have a very narrow "
                "peak, or mass that float64 cannot resolve; rescale it"
            )
        kept = mass > _NEGLIGIBLE
        columns = rays.anchor[ray], rays.direction[ray], start, length, np.cumsum(mass)
        anchor, direction, start, length, cumulative = (column[kept] for column in columns)
        return _Table(anchor, direction, start, length, cumulative, discrete)


def _pieces(lo: np.ndarray, hi: np.ndarray, discrete: bool) -> Pieces:
    return Pieces(np.zeros(len(lo), int), lo, hi, 1, discrete)


def _stretches(rays: Rays, ray: int) -> Sequence[np.ndarray]:
    def masses(edges: np.ndarray) -> np.ndarray:
        middles = (edges[:-1] + edges[1:] - rays.discrete) / 2
        middles = np.floor(middles) if rays.discrete else middles
        return np.exp(rays.evaluate(np.full(len(middles), ray), middles).log_weight) * np.diff(
            edges
        )

    reach = min(rays.length[ray] + rays.discrete, 2.0**62 if rays.discrete else 1e300)
    if rays.discrete:
        # Far out, a stretch holds an odd number of integers, so that its middle is one of them.
        far = (
            2 * np.floor(np.geomspace(2 * _STEPS, 2.0**61, 8 * _STEPS)) + np.arange(8 * _STEPS) % 2
        )
        edges = np.r_[: 4 * _STEPS, far]
        edges = np.append(edges[edges < reach], reach)
    else:
        edges = np.linspace(-708, np.log(reach), _STEPS)
        if (seen := np.flatnonzero(masses(edges) > _NEGLIGIBLE)).size:
            first, last = np.clip([seen[0] - 2, seen[-1] + 3], 0, _STEPS - 1)
            edges = np.linspace(edges[first], edges[last], 2 * _STEPS)
    return np.full(len(edges) - 1, ray), edges[:-1], np.diff(edges), masses(edges)


def as_rows(laws: Sequence[ObservationSampler], batch: Batch) -> np.ndarray:
    """(n, L): what is seen, in order, with a Sample's copies one after another."""
    blocks = [law.seen(batch) for law in laws if law.is_seen]
    rows = [block.reshape(len(block), -1) for block in blocks]
    return rows[0] if len(rows) == 1 else np.hstack(rows)
