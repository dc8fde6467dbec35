"""Regions with flat faces, in up to three dimensions: finding them, and their normal moments."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy

from symcrb.moments.linear.noise_coordinates import complement
from symcrb.moments.linear.slices import REACH, Slices, gauss_rule, generic_rotation, lost, rotated
from symcrb.moments.linear.truncated_normal_blocks import BlockMoments, mixture, stacked

_NODES = (24, 32, 42, 58, 80)  # in a panel, at each level
_SLACK = 1e-7  # by which a corner may miss a face; a corner too many does no harm
_FLAT = 1e-12  # a region no thicker than this, for its distance from the origin, is rounding


class Polytope(NamedTuple):
    """The points u with `normals @ u >= levels`. The normals have length 1."""

    normals: np.ndarray
    levels: np.ndarray


def _corners(normals: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Where each set of faces meets, for each row of levels: (rows, corners, dimensions)."""
    count, size = normals.shape
    sets = np.array(list(combinations(range(count), size)), int).reshape(-1, size)
    sets = sets[np.abs(np.linalg.det(normals[sets])) > 1e-14]
    return np.linalg.solve(normals[sets], levels.T[sets]).transpose(2, 0, 1)


def witnesses(planes: Polytope) -> np.ndarray:
    """A point well inside each region that the planes cut out, some regions many times over."""
    size = planes.normals.shape[1]
    rotation = generic_rotation(size)
    normals, points = planes.normals @ rotation, np.zeros((1, 0))
    for k in range(size):
        levels = planes.levels - points @ normals[:, :k].T
        cuts = np.sort(_corners(normals[:, k:], levels)[..., 0], axis=1)
        beyond = 1 + np.abs(cuts).max(axis=1, keepdims=True)
        cuts = np.c_[cuts[:, :1] - beyond, cuts, cuts[:, -1:] + beyond]
        rows, gaps = np.nonzero(np.diff(cuts, axis=1) > _FLAT)
        points = np.c_[points[rows], (cuts[rows, gaps] + cuts[rows, gaps + 1]) / 2]
    margins = np.abs(points @ normals.T - planes.levels).min(axis=1)
    return points[margins > _FLAT * (1 + np.linalg.norm(points, axis=1))] @ rotation.T


def union_moments(pieces: list[Polytope], spread: bool, level: int) -> BlockMoments:
    """Of a standard normal, over disjoint polytopes that are not empty."""
    modes = [_mode(piece) for piece in pieces]
    nearest = min(mode @ mode for mode in modes)
    sides = [
        _moments(piece, mode, spread, level)
        for piece, mode in zip(pieces, modes, strict=True)
        if mode @ mode <= nearest + 2 * REACH**2
    ]
    union = mixture(stacked(sides))
    return union if union.log_probability > -np.inf else lost(nearest**0.5, len(union.mean))


def _mode(piece: Polytope) -> np.ndarray:
    """The point nearest the origin, by Lawson and Hanson's least distance programming."""
    size, scale = piece.normals.shape[1], piece.levels.max(initial=0)
    if scale == 0:
        return np.zeros(size)
    system, target = np.vstack([piece.normals.T, piece.levels / scale]), np.eye(size + 1)[-1]
    active = scipy.optimize.nnls(system, target, maxiter=100 * len(piece.levels))[0] > 0
    return np.linalg.lstsq(piece.normals[active], piece.levels[active])[0]


def _moments(piece: Polytope, mode: np.ndarray, spread: bool, level: int) -> BlockMoments:
    """The segments run along the mode, in which the density falls fastest, inside a box."""
    size, distance = len(mode), np.linalg.norm(mode)
    rotation = generic_rotation(size)
    if distance > 0:
        rotation = np.c_[complement(mode[:, None] / distance), mode / distance]
    normals = np.vstack([piece.normals @ rotation, np.eye(size), -np.eye(size)])
    levels = np.r_[piece.levels, [-REACH] * (2 * size - 1), -np.hypot(distance, REACH)]
    slices = Slices()
    for k in range(size - 1):
        left = levels - slices.points @ normals[:, :k].T
        corners = _corners(normals[:, k:], left)
        margins = corners @ normals[:, k:].T - left[:, None]
        real = (margins > -_SLACK).all(axis=-1)
        slices = slices.extended(np.where(real, corners[..., 0], np.nan), gauss_rule(_NODES[level]))
        touched = (margins[real] < _SLACK).any(axis=0)
        normals, levels = normals[touched], levels[touched]
    ends = (levels[:, None] - normals[:, :-1] @ slices.points.T) / normals[:, -1:]
    lo = ends[normals[:, -1] > 1e-14].max(axis=0, initial=-np.inf)
    hi = ends[normals[:, -1] < -1e-14].min(axis=0, initial=np.inf)
    return rotated(slices.moments(lo, hi, spread), rotation)
