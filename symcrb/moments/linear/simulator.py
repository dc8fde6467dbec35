"""Draws of `x = A theta + sigma w`, in the span of the columns unless x itself is needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import scipy  # its subpackages load on first use, and `stats` takes half a second
from scipy import sparse, special

from symcrb.model.linear.column_space import pairs
from symcrb.model.linear.design import Design
from symcrb.model.linear.rules.rule import Data
from symcrb.model.selection import Support
from symcrb.moments.sampling.simulator import Draws, Layout, Simulator

_MOST_SOBOL_DIMENSIONS, _FEWEST_SOBOL_POINTS, _SOBOL_BITS = 16, 1024, 32
_PILOT_NUMBERS = 1 << 14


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
        self.design, self.functions, self.sigmas, self.constants = (
            design,
            functions,
            sigmas,
            constants,
        )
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
        )
        # The highest level's rare cells lie furthest out, and no other level reaches them.
        beyond = sigmas.max() * np.exp(np.sqrt(0.125 / self.dimension))
        self.sources = np.r_[sigmas, [beyond] * (len(sigmas) // 3)]
        self.width = self.dimension + parts * design.size + len(sigmas)
        count = 1 << int(np.clip(np.log2(_PILOT_NUMBERS / self.width), 0, 8))
        sizes = functions.select(self._random(np.random.default_rng(0), count)[0]).sum(axis=1)
        solves = (functions.solves_once + functions.solves_each * sizes) * (not design.orthogonal)
        entries = design.matrix.size * parts**2
        self.cost = self.width + entries // 64 + int(np.mean(solves * (self.width + 2 * sizes**2)))
        self.width += int(np.mean(np.minimum(solves, 1) * sizes**2 + solves * design.size))

    def _project(self, vectors: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(vectors @ self.design.matrix.conj())

    def _normals(self, generator: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Standard normal vectors, and a uniform number for each."""
        if self.dimension > _MOST_SOBOL_DIMENSIONS or count < _FEWEST_SOBOL_POINTS:
            return generator.standard_normal((count, self.dimension)), generator.random(count)
        sobol = scipy.stats.qmc.Sobol(self.dimension + 1, bits=_SOBOL_BITS, rng=generator)
        uniform = sobol.random(count) + 0.5 ** (_SOBOL_BITS + 1)
        return special.ndtri(uniform[:, 1:]), uniform[:, 0]

    @property
    def _hidden(self) -> int:
        """The dimensions of the noise outside the span, if their squared length is needed."""
        return (self.design.parts * self.design.rows - self.dimension) * bool(self.noise_rate)

    @property
    def normals(self) -> int:
        return self.dimension + bool(self._hidden)

    def from_normals(self, normals: np.ndarray) -> Draws:
        outside = np.zeros(len(normals))
        if self._hidden:
            half, last = self._hidden / 2, normals[:, -1]
            tail = special.ndtr(-np.abs(last))
            upper, lower = special.gammainccinv(half, tail), special.gammaincinv(half, tail)
            outside = 2 * np.where(last > 0, upper, lower)
        draws = self._draws(*self._observe(normals[:, : self.dimension], outside, self.sigmas[0]))
        return draws._replace(weights=np.ones((1, len(normals))))

    def _random(
        self, generator: np.random.Generator, count: int
    ) -> tuple[Data, np.ndarray, np.ndarray]:
        normals, uniform = self._normals(generator, count)
        outside = generator.chisquare(self._hidden, count) if self._hidden else np.zeros(count)
        return self._observe(
            normals, outside, self.sources[(uniform * len(self.sources)).astype(int)]
        )

    def _observe(
        self, normals: np.ndarray, outside: np.ndarray, sigma: np.ndarray
    ) -> tuple[Data, np.ndarray, np.ndarray]:
        """A batch, with the projections of its noise and the noise's whole squared length."""
        design, functions = self.design, self.functions
        scales = np.reshape(sigma / np.sqrt(design.parts), (-1, 1))
        noise, residual = normals * scales, outside * scales[:, 0] ** 2
        energy = np.einsum("ij,ij->i", noise, noise) + residual
        noise = noise.view(design.matrix.dtype)
        if functions.observed and functions.uses_residual:
            residual = energy - np.square(np.abs(noise @ design.basis.conj())).sum(axis=1)
        projected = self._project(noise)
        projections = self.mean_projections + projected
        x = self.mean + noise if functions.observed else noise
        return (
            Data(design, projections, residual, self.sigmas[0], self.constants, x),
            projected,
            energy,
        )

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        return self._draws(*self._random(generator, count))

    def _draws(self, seen: Data, projected: np.ndarray, energy: np.ndarray) -> Draws:
        functions, parts = self.functions, self.design.parts
        variances = self.sources**2 / parts
        scores = pairs(projected[:, self.scored]) / variances[0]
        if self.noise_rate is not None:
            excess = energy / variances[0] - parts * self.design.rows
            scores = np.c_[scores, self.noise_rate * excess]
        selected, errors = functions.select(seen), None
        if functions.estimate is not None:
            errors = pairs(functions.estimate(seen, selected)) - self.layout.truth
            errors *= np.repeat(selected, parts, axis=1) if parts > 1 else selected
        statistics = None if functions.statistics is None else functions.statistics(seen)
        return Draws(selected, scores, self._weights(energy, variances), errors, statistics)

    def _weights(self, energy: np.ndarray, variances: np.ndarray) -> np.ndarray:
        if len(variances) == 1:
            return np.ones((1, len(energy)))
        weights = np.multiply.outer(-0.5 / variances, energy)
        weights -= (self.dimension / 2 * np.log(variances))[:, None]
        weights -= weights.max(axis=0)
        np.exp(weights, out=weights)
        return weights[: len(self.sigmas)] / weights.mean(axis=0)
