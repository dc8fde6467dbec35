"""Cells too thin for a draw to fall in, found between draws that fall on either side.

A cell of width w along the score has a probability near w and a FIM near w^2. So the thinner it
is, the more it holds of an unbiased bound.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from symcrb.moments.sampling.rare.mixture import Mixture, Normal
from symcrb.moments.sampling.simulator import Simulator

_WORK, _FEWEST_LINES, _MOST_LINES = 1 << 24, 128, 1024
_WIDENING = 4  # along the score, since a thin cell counts even far out
_HALVINGS = 36
_THIN, _FEWEST_FINDS = 0.02, 3  # a width in deviations of the noise; how often, not to be chance
_MOST_PATTERNS, _MOST_DIMENSIONS = 4, 256
_MOST_SLABS, _NEAR, _REACH = 6, 0.25, 12


class Find(NamedTuple):
    point: np.ndarray  # of a thin cell
    line: np.ndarray  # the unit vector along which it was found
    mask: np.ndarray
    changed: np.ndarray  # the bits in which the cell's two sides differ


def laws_of_thin_cells(simulator: Simulator, generator: np.random.Generator) -> list[Mixture]:
    """One for each set of the mask's bits that change almost together."""
    size = simulator.normals
    if simulator.layout.size < 2 or size > _MOST_DIMENSIONS:
        return []
    count = int(np.clip(_WORK // (_HALVINGS * simulator.cost), _FEWEST_LINES, _MOST_LINES))
    usual = simulator.from_normals(
        normals := generator.standard_normal((max(count, 2 * size), size))
    )
    slopes = np.linalg.lstsq(normals, usual.scores - usual.scores.mean(axis=0))[0]
    slopes = slopes[:, slopes.any(axis=0)]
    along = linalg.orth(slopes / np.linalg.norm(slopes, axis=0))

    def lines(count: int) -> np.ndarray:
        """(2, count, size): pairs of points that differ along the score alone."""
        across = generator.standard_normal((count, size))
        steps = _WIDENING * generator.standard_normal((2, count, along.shape[1]))
        return across + (steps - across @ along) @ along.T

    everything = np.arange(simulator.layout.size)
    finds = Counter(
        (tuple(np.flatnonzero(bits).tolist()), tuple(mask[bits]))
        for _, _, mask, bits in _between(simulator, lines(count), everything, generator)
    )
    laws: dict[tuple[int, ...], list[Normal]] = {}
    for (bits, values), times in finds.most_common():
        is_common = (usual.selected[:, bits] == values).all(axis=1).sum() > 1 + count / 200
        if times >= _FEWEST_FINDS and not is_common and bits not in laws:
            search = partial(_between, simulator, bits=np.array(bits), generator=generator)
            laws[bits] = _slabs(search, lines(_MOST_LINES), generator)
        if len(laws) == _MOST_PATTERNS:
            break
    return [Mixture(slabs, np.ones(len(slabs))) for slabs in laws.values() if slabs]


def _slabs(
    search: Callable[[np.ndarray], Iterator[Find]],
    lines: np.ndarray,
    generator: np.random.Generator,
) -> list[Normal]:
    """A cell may have several, such as one for each sign. A far one can hold most of its FIM."""
    seeds, size, slabs = list(search(lines)), lines.shape[-1], []
    for _ in range(_MOST_SLABS):
        if not seeds:
            break
        (centre, normal, _, _), seeds = seeds[0], seeds[1:]
        for spread in (_NEAR, 1.0):  # a first plane from close by, then one from where draws fall
            starts = centre + spread * generator.standard_normal((4 * size + 64, size))
            reach = (_REACH * spread if spread < 1 else _NEAR) * normal
            starts -= np.outer((starts - centre) @ normal, normal)
            ends = starts + np.multiply.outer(
                generator.uniform(0.5, 1, (2, len(starts))) * [[1], [-1]], reach
            )
            if len(points := np.array([find.point for find in search(ends)])) < size + 8:
                break
            normal = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[2][-1]
            centre, width = normal * np.mean(points @ normal), np.std(points @ normal)
        else:
            slabs.append(Normal(centre, normal[:, None], np.array([2 * width**2, 1.0])))
            seeds = [find for find in seeds if abs((find.point - centre) @ normal) > _NEAR]
    return slabs


def _between(
    simulator: Simulator, ends: np.ndarray, bits: np.ndarray, generator: np.random.Generator
) -> Iterator[Find]:
    """By bisection between each pair of `ends`, looking only at these bits of the mask."""
    masks = np.stack([simulator.selected_at(side)[:, bits] for side in ends])
    for _ in range(_HALVINGS):
        changed = masks[0] != masks[1]
        if not (rows := np.flatnonzero(changed.sum(axis=1) > 1)).size:
            return
        ends, masks, changed = ends[:, rows], masks[:, rows], changed[rows]
        middles, widths = ends.mean(axis=0), np.linalg.norm(ends[1] - ends[0], axis=1)
        found = simulator.selected_at(middles)[:, bits]
        differences = (masks != found).sum(axis=2)
        for row in np.flatnonzero(differences.all(axis=0) & (widths < _THIN)):
            line = (ends[1, row] - ends[0, row]) / widths[row]
            yield Find(middles[row], line, found[row], changed[row])
        # A half is kept if two edges may lie in it, and at random if both may.
        merits = np.where(differences > 1, 1 + generator.random(differences.shape), 0)
        side = merits.argmin(axis=0)
        ends[side, np.arange(len(rows))], masks[side, np.arange(len(rows))] = middles, found
