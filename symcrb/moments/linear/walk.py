"""A Markov chain that stays in one cell of a linear problem, with the noise's law given that cell.

Every move is along a line or round a circle on which the law is a known normal one, and is kept
only if the point is still in the cell.
"""

import inspect
import sys
from collections.abc import Callable
from functools import cache
from typing import Any
from zlib import crc32

import numpy as np
from numba import njit
from numba.extending import register_jitable

from symcrb.model.linear.rules.pursuit import dot
from symcrb.model.linear.rules.rule import Region

_MOST_TRIES = 60


@cache
def walker(kind: type[Region]) -> Callable[..., bool]:
    """The walk, compiled for one kind of region."""
    contains: Any = register_jitable(error_model="numpy", _nrt=False)(kind.contains)
    signed_part: Any = register_jitable(getattr(kind, "signed_part", _no_part))
    # Numba keys its cache by what a closure holds, and does not watch other files.
    source = crc32(inspect.getsource(sys.modules[kind.__module__]).encode())

    # With reference counts, a test of the region would take twice as long.
    @njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
    def walk(
        region: Region,
        moves: Any,
        noise: np.ndarray,
        points: np.ndarray,
        generator: np.random.Generator,
        noises: np.ndarray,
        residuals: np.ndarray,
    ) -> bool:
        """From `noise` and `residuals[0]`, with a record each sweep. False if it is outside.

        `moves` are as `CellMoves` makes them. `points` holds the features, and room for a trial.
        """
        _, residual, trial, phases = source, residuals[0], points[1], moves.phases
        features = points[0]
        radial, whole = len(moves.lines) - 2, len(moves.lines) - 1
        parts = 1 if len(phases) == 2 else 2
        if not contains(region, features, moves.variance * residual):
            return False
        for sweep in range(len(noises)):
            for move in moves.plan[sweep % len(moves.plan)]:
                line = min(move, radial) if move >= 0 else ~move
                direction, image = moves.lines[line], moves.images[line]
                if move > whole:
                    contains(region, features, moves.variance * residual)
                    _mix(moves, move - whole - 1, *signed_part(region, features, move - whole - 1))
                elif line >= radial:
                    _aim(moves, noise, features, line == whole, direction, image)
                along, heading = dot(direction, noise), phases[0]
                size, tries, here, low, high = 1.0, 1, 0.0, 0.0, 0.0
                if move < 0:  # a turn about 0 of one component of x, or of the noise: a new sign
                    phase = phases[1 + int(generator.random() * (len(phases) - 1))]
                    arm = along if line == radial else along + dot(direction, moves.mean)
                    heading = (phase - 1) * arm
                    rise = abs(along + heading) ** 2 - abs(along) ** 2
                    if rise > 2 * generator.standard_exponential():
                        continue
                elif move > whole:
                    size = -2.0
                    if (
                        2 * (dot(direction, direction) - along).real
                        > generator.standard_exponential()
                    ):
                        continue
                elif line == radial:  # a new length, from its own law
                    length = np.sqrt(2 * generator.standard_gamma(parts * len(noise) / 2))
                    size = length - along.real
                else:
                    if parts == 2:
                        heading = phases[int(generator.random() * len(phases))]
                    here, tries = (along * heading.conjugate()).real, _MOST_TRIES
                    size = generator.standard_normal() - here
                for attempt in range(tries):
                    step = size * heading
                    for i in range(len(trial)):
                        trial[i] = features[i] + step * image[i]
                    if contains(region, trial, moves.variance * residual):
                        features, trial = trial, features
                        for i in range(len(noise)):
                            noise[i] += step * direction[i]
                        break
                    # After a fresh normal value has failed, Neal's slice sampler shrinks to fit.
                    if attempt == 0:
                        reach = np.sqrt(here * here + 2 * generator.standard_exponential())
                        low, high = -reach - here, reach - here
                    low, high = (max(low, size), high) if size < 0 else (low, min(high, size))
                    size = low + (high - low) * generator.random()
            if moves.hidden:
                fresh = 2 * generator.standard_gamma(moves.hidden / 2)
                if contains(region, features, moves.variance * fresh):
                    residual = fresh
            residuals[sweep] = residual
            for i in range(len(noise)):
                noises[sweep, i] = noise[i]
        return True

    return walk


@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
def _aim(
    moves: Any,
    noise: np.ndarray,
    features: np.ndarray,
    whole: bool,
    line: np.ndarray,
    image: np.ndarray,
) -> None:
    """Along the noise, or along the `whole` of x."""
    for i in range(len(line)):
        line[i] = noise[i] + whole * moves.mean[i]
    scale = dot(line, line).real ** -0.5
    for i in range(len(line)):
        line[i] *= scale
    for i in range(len(image)):
        image[i] = scale * (features[i] - (not whole) * moves.centre[i])


def _no_part(region: Region, features: np.ndarray, place: int) -> tuple[float, float]:
    return 0.0, 0.0


@njit(cache=True, nogil=True, _nrt=False)
def _mix(moves: Any, place: int, of_column: float, of_dual: float) -> None:
    """Into the last line but one: so much of a selected column, and of its dual."""
    count = len(moves.lengths) // 2
    dual = len(moves.lines) - 2 - 2 * count + place
    first, second = of_dual * moves.lengths[place], of_column * moves.lengths[count + place]
    for table in (moves.lines, moves.images):
        for i in range(table.shape[1]):
            table[-2, i] = first * table[dual, i] + second * table[dual + count, i]
