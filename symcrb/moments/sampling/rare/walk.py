"""Markov chains that keep a centred normal law, cut to the points near enough to a cell."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symcrb.moments.sampling.rare.target import Target

_ACCEPTED = 0.3  # the share of moves that the steps are tuned for
_FEW_DIMENSIONS, _CHORDS = 32, 256
_LONGEST = {"axis": 4.0, "chord": 0.4}


class Spread(NamedTuple):
    """A centred normal law, by its deviations along a target's directions and across them."""

    along: float = 1.0
    across: float = 1.0

    def log_density(self, target: Target, points: np.ndarray) -> np.ndarray:
        """Less the constant of the standard law."""
        squares = np.einsum("ij,ij->i", points, points)
        height = -squares / (2 * self.across**2) - target.size * np.log(self.across)
        if (directions := target.directions) is not None and self.along != self.across:
            squares = np.square(points @ directions).sum(axis=1)
            height -= squares * (self.along**-2 - self.across**-2) / 2
            height -= directions.shape[1] * np.log(self.along / self.across)
        return height

    def draw(self, target: Target, generator: np.random.Generator, count: int) -> np.ndarray:
        noise = generator.standard_normal((count, target.size))
        return self.across * noise + (self.along - self.across) * _along(target, noise)

    def eased(self, share: float) -> Spread:
        """That share of the way to the standard law."""
        return Spread(self.along ** (1 - share), self.across ** (1 - share))

    def length(self, target: Target) -> float:
        """About how many steps of annealing lead to the standard law."""
        rank = 0 if target.directions is None else target.directions.shape[1]
        return float(np.sqrt(2 * np.log(self) ** 2 @ [rank, target.size - rank]))


class Level(NamedTuple):
    """That law, on the points whose misses add up to no more than `slack`."""

    spread: Spread
    slack: float


@dataclass
class Chains:
    points: np.ndarray
    misses: np.ndarray  # the sum for each point

    def __getitem__(self, rows: np.ndarray | slice) -> Chains:
        return Chains(self.points[rows].copy(), self.misses[rows].copy())

    def take(self, rows: np.ndarray, other: Chains) -> None:
        self.points[rows], self.misses[rows] = other.points[rows], other.misses[rows]


class Moves:
    """Several kinds in turn, each with a step of its own.

    across, along: Crank-Nicolson moves, across the target's directions and along them.
    scale: along the ray from the origin, which a narrow cone leaves free.
    block: some of the numbers are drawn afresh.
    mirror: a reflection or an exchange, which leads from one mode to another.
    axis: one number changes.
    chord: parallel to the line between two earlier points, which suits a thin or slanted cell.
    """

    def __init__(self, target: Target) -> None:
        usable = {
            "across": True,
            "along": target.directions is not None,
            "scale": True,
            "block": target.columns is None and target.size > 2,
            "mirror": True,
            "axis": target.size <= _FEW_DIMENSIONS,
            "chord": target.size <= _FEW_DIMENSIONS,
        }
        self.steps = {kind: 0.4 for kind, is_usable in usable.items() if is_usable}
        self.chords = np.zeros((0, 0))

    def learn_chords(self, generator: np.random.Generator, points: np.ndarray) -> None:
        if "chord" in self.steps:
            first, second = points[generator.integers(len(points), size=(2, _CHORDS))]
            self.chords = first - second

    def sweep(
        self,
        target: Target,
        branch: int,
        level: Level,
        chains: Chains,
        generator: np.random.Generator,
        turn: int,
        *,
        tune: bool = False,
        local: bool = False,
    ) -> None:
        """A `local` move may not jump a gap in the cell."""
        kind = list(self.steps)[turn % len(self.steps)]
        points, spread = chains.points, level.spread
        steps = self.steps[kind] * np.exp(0.7 * generator.standard_normal((len(points), 1)))
        proposed = self._proposed(kind, target, spread, points, steps, generator)
        rows = np.arange(len(points))
        if kind not in ("across", "along"):
            rise = spread.log_density(target, proposed) - spread.log_density(target, points)
            if kind == "scale":
                rise += target.size * np.log(proposed[:, 0] / points[:, 0])
            if kind == "block":
                source = Spread(spread.across, spread.across)
                rise -= source.log_density(target, proposed) - source.log_density(target, points)
            rows = rows[generator.standard_exponential(len(points)) > -rise]
        if local:
            rows = rows[~target.misses((points[rows] + proposed[rows]) / 2, branch).any(axis=1)]
        misses = target.misses(proposed[rows], branch).sum(axis=1)
        rows, misses = rows[misses <= level.slack], misses[misses <= level.slack]
        points[rows], chains.misses[rows] = proposed[rows], misses
        if tune:
            step = self.steps[kind] * np.exp(2.5 * (len(rows) / len(points) - _ACCEPTED))
            self.steps[kind] = min(step, _LONGEST.get(kind, 1.5))

    def _proposed(
        self,
        kind: str,
        target: Target,
        spread: Spread,
        points: np.ndarray,
        steps: np.ndarray,
        generator: np.random.Generator,
    ) -> np.ndarray:
        count = len(points)
        if kind == "chord":
            chords = self.chords[generator.integers(len(self.chords), size=count)]
            return points + generator.choice([-1, 1], (count, 1)) * steps * chords
        if kind == "scale":
            return points * np.exp(np.minimum(steps, 1) * generator.standard_normal((count, 1)))
        if kind == "mirror":
            return mirrored(target, points, generator)
        if kind == "block":
            proposed, fresh = points.copy(), generator.random(points.shape) < steps / 2
            proposed[fresh] = spread.across * generator.standard_normal(fresh.sum())
            return proposed
        if kind == "axis":
            proposed, axes = points.copy(), generator.integers(target.size, size=count)
            jumps = spread.across * steps[:, 0] * generator.standard_normal(count)
            proposed[np.arange(count), axes] += jumps
            return proposed
        steps = np.minimum(steps, 1)
        decay = np.sqrt(1 - steps**2) - 1
        if kind == "along":
            directions = target.directions
            assert directions is not None
            noise = spread.along * generator.standard_normal((count, directions.shape[1]))
            return points + (decay * (points @ directions) + steps * noise) @ directions.T
        change = decay * points + spread.across * steps * generator.standard_normal(points.shape)
        return points + change - _along(target, change)


def mirrored(target: Target, points: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Each image is as likely as its point, under the standard law."""
    count = len(points)
    if target.columns is None:
        first, second = generator.integers(target.size, size=(2, count))
        second = np.where(generator.random(count) < 0.5, first, second)
        proposed, rows = points.copy(), np.arange(count)
        proposed[rows, first] = points[rows, second]
        proposed[rows, second] = np.where(first == second, -1, 1) * points[rows, first]
        whole = generator.random((count, 1))
        proposed = np.where(whole < 0.3, points - 2 * _along(target, points), proposed)
        return np.where(whole < 0.15, -points, proposed)
    if not target.columns.size:
        return -points
    columns = target.columns[generator.integers(len(target.columns), size=count)]
    normals = np.einsum("np,npi->ni", generator.standard_normal(columns.shape[:2]), columns)
    shares = (normals * points).sum(axis=1) / np.square(normals).sum(axis=1)
    return points - 2 * shares[:, None] * normals


def _along(target: Target, points: np.ndarray) -> np.ndarray | float:
    return 0.0 if target.directions is None else points @ target.directions @ target.directions.T
