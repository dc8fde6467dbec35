"""Draws of `x = A theta + sigma w`, in the span of the columns unless x itself is needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy  # its subpackages load on first use, and `stats` takes half a second
from scipy import sparse, special

from symcrb.model.linear.column_space import pairs, real_form
from symcrb.model.linear.design import Design
from symcrb.model.linear.rules.rule import Data, Region
from symcrb.model.selection import Support
from symcrb.moments.sampling.simulator import Draws, Layout, Simulator

_MOST_SOBOL_DIMENSIONS, _FEWEST_SOBOL_POINTS, _SOBOL_BITS = 16, 1024, 32
_PILOT_NUMBERS = 1 << 14
_BEYOND, _FURTHER = 0.35, np.array([1.1, 2.0])  # rises in log sigma, in a space of one dimension
_WELL_CONDITIONED = 10
_MOST_RESOLVED_COLUMNS = 20  # with more, the worst supports are too many and too rare to be met


@dataclass(frozen=True)
class BatchFunctions:
    """What to make of a batch. Its `x` is the observations only if `observed`."""

    select: Callable[[Data], np.ndarray]
    estimate: Callable[[Data, np.ndarray], np.ndarray] | None = None
    statistics: Callable[[Data], np.ndarray] | None = None
    observed: bool = False  # whether any of them reads x
    uses_residual: bool = False
    may_miss: bool = True
    # For the estimate of work: a system is solved in the selected columns, or as each is added.
    solves_once: bool = False
    solves_each: bool = False
    comparisons: int = 0  # of candidates, one by one
    regions: Callable[[Data], Callable[[np.ndarray], Region]] | None = None  # as `Rule.regions`


def without_rows(design: Design) -> Design:
    """The same columns in a basis of their span, so that nothing grows with the number of rows."""
    if design.orthogonal:
        small = Design(sparse.diags_array(design.norms.astype(design.matrix.dtype), format="csc"))
    else:
        small = Design(design.reduced)
    small.rows = design.rows  # criteria depend on N
    return small


class LinearSimulator(Simulator):
    """Several `sigmas` share draws: they come from the mixture, and are weighted by their radius.

    `scored` lists the parameters in the score. `noise_rate`, the derivative of log sigma in the
    nuisance parameter, adds that one.
    """

    def __init__(
        self,
        design: Design,
        functions: BatchFunctions,
        theta: np.ndarray,
        sigmas: np.ndarray,
        constants: Mapping[str, float],
        true: Support,
        scored: Support,
        noise_rate: float | None,
    ) -> None:
        self.design, self.functions = design, functions
        self.sigmas, self.constants = sigmas, constants
        self.noise_rate, self.mean, parts = noise_rate, design.matrix @ theta, design.parts
        self.scored, self.dimension = np.array(scored, int), parts * design.matrix.shape[0]
        self.mean_projections = self._project(self.mean[None])
        self.layout = Layout(
            pairs(theta).astype(float),
            true,
            parts * len(scored) + (noise_rate is not None),
            parts,
            functions.may_miss,
            score_scales=(sigmas[0] / sigmas) ** 2,
            has_moments=functions.solves_once and design.size <= _MOST_RESOLVED_COLUMNS,
        )
        self.width = self.dimension + parts * design.size + len(sigmas)
        count = 1 << int(np.clip(np.log2(_PILOT_NUMBERS / self.width), 0, 8))
        generator = np.random.default_rng(0)
        pilot = self._observe(self._normals(generator, count)[0], self._outside(generator, count))[
            0
        ]
        # A Python function may be costly, so it is called for the answer's draws alone.
        sizes = functions.select(pilot).sum(axis=1) if functions.regions else np.array([len(true)])
        self.usual_sizes = sizes  # of supports
        sizes, entries = sizes * (not design.orthogonal), design.matrix.size * parts**2
        each = functions.solves_each * self._one_pass * sizes * (1 + sizes / 4)
        once = functions.solves_once * (self.width + 2 * sizes**2) * (sizes > 0)
        self.cost = self.width + entries // 64 + int(np.mean(each + once))
        self.cost += functions.comparisons * (self.dimension + 16) // 160
        self.width += int(functions.solves_once * np.mean(sizes**2 + design.size))

    @property
    def _one_pass(self) -> float:
        """The cost of a compiled loop over one draw's projections."""
        return (self.dimension + self.design.parts**2 * self.design.size) / 16

    def _project(self, vectors: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(vectors @ self.design.matrix.conj())

    @cached_property
    def _axes(self) -> np.ndarray:
        """The score's directions come first, since Sobol points are most even along few axes."""
        columns = real_form(self.design.columns(self.scored))
        return np.linalg.qr(columns, mode="complete")[0].T

    def _normals(self, generator: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Standard normal vectors, and a uniform number for each."""
        if self.dimension > _MOST_SOBOL_DIMENSIONS or count < _FEWEST_SOBOL_POINTS:
            return generator.standard_normal((count, self.dimension)), generator.random(count)
        sobol = scipy.stats.qmc.Sobol(self.dimension + 1, bits=_SOBOL_BITS, rng=generator)
        uniform = sobol.random(count) + 0.5 ** (_SOBOL_BITS + 1)
        return special.ndtri(uniform[:, 1:]) @ self._axes, uniform[:, 0]

    @property
    def _hidden(self) -> int:
        """The dimensions of the noise outside the span, if their squared length is needed."""
        return (self.design.parts * self.design.rows - self.dimension) * bool(self.noise_rate)

    @property
    def normals(self) -> int:
        return self.dimension + bool(self._hidden)

    def alone(self, point: int) -> Self:
        alone = copy(self)
        alone.sigmas = self.sigmas[[point]]
        alone.layout = replace(self.layout, score_scales=np.ones(1))
        return alone

    def from_normals(self, normals: np.ndarray) -> Draws:
        return self._draws(*self._split(normals), np.ones((1, len(normals))))

    def selected_at(self, normals: np.ndarray) -> np.ndarray:
        return self.functions.select(self._observe(*self._split(normals))[0])

    def _split(self, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last of them stands for the noise outside the span, by its quantile."""
        if not self._hidden:
            return normals, np.zeros(len(normals))
        half, last = self._hidden / 2, normals[:, -1]
        tail = special.ndtr(-np.abs(last))
        upper, lower = special.gammainccinv(half, tail), special.gammaincinv(half, tail)
        return normals[:, :-1], 2 * np.where(last > 0, upper, lower)

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        normals, uniform = self._normals(generator, count)
        weights, sources = np.ones((1, count)), self._sources / self.sigmas[0]
        if len(sources) > 1:
            normals *= sources[(uniform * len(sources)).astype(int), None]
            weights = self._weights(np.einsum("ij,ij->i", normals, normals), sources**2)
        return self._draws(normals, self._outside(generator, count), weights)

    @property
    def _sources(self) -> np.ndarray:
        """The noise levels that are drawn from, equally often. The points' own come first."""
        count, top, step = len(self.sigmas), self.sigmas.max(), self.dimension**-0.5
        # The highest level's rare cells lie furthest out, and no other level reaches them.
        beyond = [top * np.exp(_BEYOND * step)] * (count // 3)
        if not self.functions.solves_once or self.design.condition < _WELL_CONDITIONED:
            return np.r_[self.sigmas, beyond]
        # Least squares on a rare support of nearly dependent columns can hold most of a risk.
        further = np.repeat(top * np.exp(_FURTHER * step), 1 + count // 4)
        return np.r_[self.sigmas, beyond or top, further]

    def _outside(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return generator.chisquare(self._hidden, count) if self._hidden else np.zeros(count)

    def _observe(self, normals: np.ndarray, outside: np.ndarray) -> tuple[Data, np.ndarray]:
        """A batch at the first point, with the projections of its noise."""
        design, functions, scale = self.design, self.functions, self._scale
        noise, residual = (normals * scale).view(design.matrix.dtype), outside * scale**2
        if functions.observed and functions.uses_residual:
            left = noise - noise @ design.basis.conj() @ design.basis.T
            residual = np.einsum("ij,ij->i", left, left.conj()).real
        projected = self._project(noise)
        projections = self.mean_projections + projected
        x = self.mean + noise if functions.observed else noise
        return Data(design, projections, residual, self.sigmas[0], self.constants, x), projected

    @property
    def _scale(self) -> float:
        """Of each real coordinate of the noise."""
        return self.sigmas[0] / np.sqrt(self.design.parts)

    def _draws(self, normals: np.ndarray, outside: np.ndarray, weights: np.ndarray) -> Draws:
        (seen, projected), functions = self._observe(normals, outside), self.functions
        scores, selected = (
            self._scores(projected[:, self.scored], normals, outside),
            functions.select(seen),
        )
        statistics = None if functions.statistics is None else functions.statistics(seen)
        return Draws(selected, scores, weights, self._errors(seen, selected), statistics)

    def _scores(
        self, projected: np.ndarray, normals: np.ndarray, outside: np.ndarray
    ) -> np.ndarray:
        scores = pairs(projected) / self._scale**2
        if self.noise_rate is None:
            return scores
        energy = np.einsum("ij,ij->i", normals, normals) + outside
        return np.c_[scores, self.noise_rate * (energy - self.design.parts * self.design.rows)]

    def _errors(self, seen: Data, selected: np.ndarray) -> np.ndarray | None:
        if self.functions.estimate is None:
            return None
        errors = pairs(self.functions.estimate(seen, selected)) - self.layout.truth
        parts = self.design.parts
        return errors * (np.repeat(selected, parts, axis=1) if parts > 1 else selected)

    def _weights(self, energy: np.ndarray, variances: np.ndarray) -> np.ndarray:
        weights = np.multiply.outer(-0.5 / variances, energy)
        weights -= (self.dimension / 2 * np.log(variances))[:, None]
        weights -= weights.max(axis=0)
        np.exp(weights, out=weights)
        return weights[: len(self.sigmas)] / weights.mean(axis=0)
