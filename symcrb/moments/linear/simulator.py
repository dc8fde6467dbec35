"""Draws of `x = A theta + sigma w`, in the span of the columns unless x itself is needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
import scipy  # its subpackages load on first use, and `stats` takes half a second
from scipy import sparse, special

from symcrb.errors import NoFormulaError
from symcrb.model.linear.column_space import ColumnSpace, pairs, real_form
from symcrb.model.linear.design import Design
from symcrb.model.linear.rules.rule import Data, Region
from symcrb.model.selection import Support
from symcrb.moments.sampling.simulator import Chain, Draws, Layout, Simulator, StuckError

if TYPE_CHECKING:
    from symcrb.moments.linear.cell_moves import CellMoves

_MOST_SOBOL_DIMENSIONS, _FEWEST_SOBOL_POINTS, _SOBOL_BITS = 16, 1024, 32
_PILOT_NUMBERS = 1 << 14
_MOST_WALKED_ENTRIES, _STARTS_AT_ONCE = 1 << 24, 8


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
        pilot = self._random(np.random.default_rng(0), count)[0]
        # A Python function may be costly, so it is called for the answer's draws alone.
        sizes = functions.select(pilot).sum(axis=1) if functions.regions else np.array([len(true)])
        sizes, entries = sizes * (not design.orthogonal), design.matrix.size * parts**2
        # A pass over the projections, as a compiled loop makes it.
        one_pass = (self.dimension + parts**2 * design.size) / 16
        each = functions.solves_each * one_pass * sizes * (1 + sizes / 4)
        once = functions.solves_once * (self.width + 2 * sizes**2) * (sizes > 0)
        self.cost = self.width + entries // 64 + int(np.mean(each + once))
        self.cost += functions.comparisons * self.dimension // 64
        self.width += int(functions.solves_once * np.mean(sizes**2 + design.size))
        if functions.regions and (self.dimension + design.size) ** 2 <= _MOST_WALKED_ENTRIES:
            with suppress(NoFormulaError):
                region = functions.regions(pilot)(np.zeros(design.size, bool))
                moves = 2 * len(scored) * parts + 1.5 * sizes.mean() + self.dimension / 16 + 4
                self.sweep_cost = int(moves * (20 + one_pass * region.passes(sizes.mean())))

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
        self, normals: np.ndarray, outside: np.ndarray, sigma: np.ndarray | float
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
        functions, variances = self.functions, self.sources**2 / self.design.parts
        scores = self._scores(projected[:, self.scored], energy, variances[0])
        selected = functions.select(seen)
        statistics = None if functions.statistics is None else functions.statistics(seen)
        weights = self._weights(energy, variances)
        return Draws(selected, scores, weights, self._errors(seen, selected), statistics)

    def _scores(self, projected: np.ndarray, energy: np.ndarray, variance: float) -> np.ndarray:
        scores = pairs(projected) / variance
        if self.noise_rate is None:
            return scores
        excess = energy / variance - self.design.parts * self.design.rows
        return np.c_[scores, self.noise_rate * excess]

    def _errors(self, seen: Data, selected: np.ndarray) -> np.ndarray | None:
        if self.functions.estimate is None:
            return None
        errors = pairs(self.functions.estimate(seen, selected)) - self.layout.truth
        parts = self.design.parts
        return errors * (np.repeat(selected, parts, axis=1) if parts > 1 else selected)

    def chains(
        self, generator: np.random.Generator, point: int, wanted: np.ndarray
    ) -> Iterator[Chain]:
        sigma, tries, regions, batch = self.sigmas[point], 0, None, _STARTS_AT_ONCE
        while True:
            normals = generator.standard_normal((batch, self.dimension))
            outside = generator.chisquare(self._hidden, batch) if self._hidden else np.zeros(batch)
            seen = self._observe(normals, outside, sigma)[0]
            assert self.functions.regions is not None
            regions, masks = regions or self.functions.regions(seen), self.functions.select(seen)
            last, found = -1, np.flatnonzero((masks & wanted).any(axis=1)).tolist()
            for row in found:
                start = normals[row].view(self.design.matrix.dtype), outside[row]
                advance = self._walk(regions, masks[row], sigma, *start, generator)
                yield Chain(masks[row], tries + row - last, advance)
                tries, last = 0, row
            tries += batch - 1 - last
            batch = batch if len(found) else min(2 * batch, 1 + _PILOT_NUMBERS * 64 // self.width)

    @cached_property
    def _moves(self) -> Callable[[float], CellMoves]:
        from symcrb.moments.linear.cell_moves import CellMoves

        matrix, root = self.design.columns(range(self.design.size)), np.sqrt(self.design.parts)
        return lru_cache(1)(
            lambda sigma: CellMoves(matrix, self.mean, sigma / root, self.scored, self._hidden)
        )

    def _walk(
        self,
        regions: Callable[[np.ndarray], Region],
        selected: np.ndarray,
        sigma: float,
        noise: np.ndarray,
        outside: float,
        generator: np.random.Generator,
    ) -> Callable[[int], tuple[np.ndarray, np.ndarray | None]]:
        from symcrb.moments.linear.walk import walker

        lines, columns = self._moves(sigma), np.flatnonzero(selected)
        rows, span = self.layout.coordinates(tuple(columns)), ColumnSpace(lines.matrix[:, columns])
        scored, residual = lines.scale * lines.conjugate[:, self.scored], np.array([outside])
        try:
            region = regions(selected)
            moves = lines.within(region, columns, span.pseudo_inverse)
        except np.linalg.LinAlgError:
            moves = None

        def advance(sweeps: int) -> tuple[np.ndarray, np.ndarray | None]:
            noises, residuals = np.empty((sweeps, len(noise)), noise.dtype), residual.repeat(sweeps)
            if moves is None or not walker(type(region))(
                region, moves, noise, np.tile(lines.features(region, noise), (2, 1)),
                generator, noises, residuals,
            ):  # fmt: skip
                raise StuckError
            residual[0], normals = residuals[-1], pairs(noises)
            energy = lines.scale**2 * (np.einsum("ij,ij->i", normals, normals) + residuals)
            scores = self._scores(noises @ scored, energy, lines.scale**2)
            if self.functions.solves_once:  # least squares is linear in a cell
                fitted = self.mean @ (solver := span.pseudo_inverse.T)
                errors = noises @ (lines.scale * solver)
                return scores, pairs(errors) + (pairs(fitted) - self.layout.truth[rows])
            if self.functions.estimate is None:
                return scores, None
            seen = self._observe(normals, residuals, sigma)[0]
            whole = self._errors(seen, np.tile(selected, (sweeps, 1)))
            return scores, None if whole is None else whole[:, rows]

        return advance

    def _weights(self, energy: np.ndarray, variances: np.ndarray) -> np.ndarray:
        if len(variances) == 1:
            return np.ones((1, len(energy)))
        weights = np.multiply.outer(-0.5 / variances, energy)
        weights -= (self.dimension / 2 * np.log(variances))[:, None]
        weights -= weights.max(axis=0)
        np.exp(weights, out=weights)
        return weights[: len(self.sigmas)] / weights.mean(axis=0)
