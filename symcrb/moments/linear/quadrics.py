"""The normal moments of a region bounded by quadrics, in up to three dimensions.

A quadric is a symmetric matrix F, and keeps the points z where `v' F v >= 0` for `v = (1, z)`.
Each outer coordinate is cut wherever the shape of the slices changes, so that what is left to
integrate is smooth but for square roots at the cuts.
"""

from itertools import combinations, permutations

import numpy as np
from numpy.polynomial.polynomial import polypow

from symcrb.moments.linear.slices import REACH, Slices, gauss_rule, generic_rotation, lost, rotated
from symcrb.moments.linear.truncated_normal_blocks import BlockMoments, mixture, stacked

_NODES = (32, 42, 56, 76, 104)  # in a panel, at each level
_SLACK = 1e-5  # the distance by which a cut may miss the region; a cut too many does no harm
_BATCH = 64  # slices at a time
_STARTS, _STEPS = 48, 40  # of Newton's method


class QuadricRegion:
    """Only the part inside a ball about the mean counts, sized to hold all but a trace of it.

    The region's own features lie within about `extent` of the origin. Its algebra is done there,
    where it is well conditioned however far away the mean is.
    """

    def __init__(self, quadrics: np.ndarray, mean: np.ndarray, extent: float) -> None:
        self.size, self._extent = len(mean), extent
        self.rotation, turn = generic_rotation(self.size), np.eye(self.size + 1)
        turn[1:, 1:] = self.rotation
        self._given, self._mean = turn.T @ quadrics @ turn, mean @ self.rotation
        balls = [(self._mean, REACH + 0.5), *((0 * mean, k * extent) for k in (3, 100, 10**4))]
        nearest = next((d for ball in balls if (d := self._try(*ball)) < np.inf), np.inf)
        self.empty = nearest == np.inf
        for _ in range(0 if self.empty else 30):
            if self._centre is self._mean and -5 < self._radius**2 - nearest**2 - REACH**2 < 20:
                break
            nearest = min(nearest, self._try(self._mean, np.hypot(nearest, REACH)))
        self._nearest = nearest

    def _try(self, centre: np.ndarray, radius: float) -> float:
        """Take this ball, and return the distance from the mean to the nearest point found."""
        lift = np.c_[-centre, np.eye(self.size)]
        ball = np.diag([radius**2, *0 * centre]) - lift.T @ lift
        self._centre, self._radius = centre, radius
        self._quadrics = np.concatenate([self._given, ball[None]])
        self._outer = self._outer_cuts() if self.size == 3 else None
        found = np.inf
        for slices, lo, hi in self._segments(6):
            squares = (slices.points**2).sum(axis=1) + np.clip(0, lo, hi) ** 2
            found = min(found, np.sqrt(squares.min(initial=np.inf)))
        return found

    def moments(self, level: int) -> BlockMoments:
        parts = [slices.moments(lo, hi, False) for slices, lo, hi in self._segments(_NODES[level])]
        if not any(part.log_probability > -np.inf for part in parts):
            return lost(self._nearest, self.size)
        return rotated(mixture(stacked(parts)), self.rotation)

    def _segments(self, nodes: int) -> list[tuple[Slices, np.ndarray, np.ndarray]]:
        """Measured from the mean."""
        rule, planes, mean, found = gauss_rule(nodes, rounded=True), Slices(), self._mean, []
        if self._outer is not None:
            planes = planes.extended(self._outer[None] - mean[0], rule)
        for start in range(0, len(planes.logs), _BATCH):
            lines = planes.take(slice(start, start + _BATCH))
            if self.size > 1:
                fixed = lines.points + mean[:-2]
                conics = _restricted(self._quadrics, fixed)
                scales = np.abs(fixed).min(axis=1, initial=self._extent)  # cones shrink to a tip
                cuts = _conic_cuts(conics, self._centre[-2], self._radius, scales)
                lines = lines.extended(cuts - mean[-2], rule)
            rows, lo, hi = _intervals(self._quadrics, lines.points + mean[:-1])
            found.append((lines.take(rows), lo - mean[-1], hi - mean[-1]))
        return found

    def _outer_cuts(self) -> np.ndarray:
        """Where a surface or an edge turns back in the first coordinate, or three surfaces meet."""
        quadrics, one = self._quadrics, np.eye(4)[0]
        flats = [(np.outer(one, f[2]), np.outer(one, f[3])) for f in quadrics]
        systems = [(f, *flat) for f, flat in zip(quadrics, flats, strict=True)]
        systems += [
            (f, g, np.outer(f[2], g[3]) - np.outer(f[3], g[2]))
            for f, g in combinations(quadrics, 2)
        ]
        systems += combinations(quadrics, 3)
        # A pair of crossing planes has a crease, which ends on another surface.
        creased = np.linalg.matrix_rank(quadrics, rtol=1e-10) == 2
        systems += [
            (quadrics[j], *flats[i]) for i, j in permutations(range(len(quadrics)), 2) if creased[i]
        ]
        draws = np.random.default_rng(0).standard_normal((_STARTS, 3))
        starts = np.r_[self._centre + self._radius * draws[::2], self._extent * draws[1::2]]
        points = _solutions(np.array(systems), starts)
        points = np.r_[points, np.zeros((1, 3))]  # cones have their tips here, which are singular
        cuts = np.unique(points[_admits(quadrics, points).all(axis=-1), 0])
        return cuts[np.diff(cuts, prepend=-np.inf) > 1e-9]


def _solutions(systems: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The isolated points where three quadrics meet, by Newton's method from each start."""
    forms = np.repeat(systems + systems.mT, len(starts), axis=0)
    points = np.tile(np.c_[np.ones(len(starts)), starts], (len(systems), 1))
    found = []
    for _ in range(_STEPS):
        slopes = np.einsum("sfij,sj->sfi", forms, points)
        sizes = np.linalg.norm(slopes[..., 1:], axis=-1, keepdims=True)
        regular = np.abs(np.linalg.det(np.nan_to_num(slopes[..., 1:] / sizes))) > 1e-9
        forms, points, slopes = forms[regular], points[regular], (slopes / sizes)[regular]
        step = np.linalg.solve(slopes[..., 1:], slopes @ points[..., None] / 2)[..., 0]
        points[:, 1:] -= step
        done = np.abs(step).max(axis=1) < 1e-10 * (1 + np.abs(points).max(axis=1))
        found.append(points[done, 1:])
        forms, points = forms[~done], points[~done]
    return np.concatenate(found)


def _restricted(quadrics: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each quadric with its first coordinates fixed at each point: (points, quadrics, ...)."""
    fixed, size = points.shape[1], quadrics.shape[-1]
    lift = np.zeros((len(points), 1, size, size - fixed))
    lift[..., 0, 0], lift[:, 0, 1 : fixed + 1, 0] = 1, points
    lift[..., fixed + 1 :, 1:] = np.eye(size - fixed - 1)
    return lift.mT @ quadrics @ lift


def _admits(quadrics: np.ndarray, points: np.ndarray, sign: int = 1) -> np.ndarray:
    """Whether each point is on the kept side of each quadric, or nearly: (points, quadrics)."""
    lifted = np.c_[np.ones(len(points)), points]
    slopes = (quadrics @ lifted[:, None, :, None])[..., 0]
    values = (slopes * lifted[:, None]).sum(axis=-1)
    return sign * values > -_SLACK * (np.linalg.norm(slopes[..., 1:], axis=-1) + _SLACK)


def _roots(a: np.ndarray, b: np.ndarray, c: np.ndarray, discriminant: np.ndarray) -> np.ndarray:
    """Of `a t^2 + 2 b t + c`, on a new first axis, without cancellation."""
    larger = -(b + np.copysign(np.sqrt(discriminant), b))
    return np.stack([larger / a, c / larger])


def _intervals(quadrics: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, ...]:
    """The segments of the region on the line through each point: its row, and their ends."""
    lifted = np.c_[np.ones(len(points)), points].T
    a, b = quadrics[:, -1, -1:], quadrics[:, -1, :-1] @ lifted
    c = ((quadrics[:, :-1, :-1] @ lifted) * lifted).sum(axis=1)
    roots = np.sort(_roots(a, b, c, b * b - a * c).reshape(2 * len(a), len(points)).T, axis=1)
    rows, places = np.nonzero(roots[:, 1:] > roots[:, :-1])
    lo, hi = roots[rows, places], roots[rows, places + 1]
    for k in reversed(range(len(a))):
        middle = (lo + hi) / 2
        inside = (a[k] * middle + 2 * b[k, rows]) * middle + c[k, rows] >= 0
        rows, lo, hi = rows[inside], lo[inside], hi[inside]
    return rows, lo, hi


def _conic_cuts(conics: np.ndarray, centre: float, radius: float, scales: np.ndarray) -> np.ndarray:
    """For each plane, the y of the points (y, z) where the boundary turns back or has a corner."""
    # Polynomials in y, from the constant up: a conic is a z^2 + 2 b z + c.
    a, b = conics[..., 2, 2:], conics[..., 2, :2]
    c = np.stack([conics[..., 0, 0], 2 * conics[..., 0, 1], conics[..., 1, 1]], axis=-1)
    d0, d1, d2 = np.moveaxis(_times(b, b) - a * c, -1, 0)
    turns = _roots(d2, d1 / 2, d0, np.maximum(d1 * d1 / 4 - d0 * d2, 0))
    i, j = np.triu_indices(conics.shape[1], 1)
    ac, ab = a[:, i] * c[:, j] - a[:, j] * c[:, i], a[:, i] * b[:, j] - a[:, j] * b[:, i]
    bc = _times(b[:, i], c[:, j]) - _times(b[:, j], c[:, i])
    scales = scales[:, None, None]
    resultants = (_times(ac, ac) - 4 * _times(ab, bc)) * scales ** np.arange(5)
    crossings = scales * _quartic_roots(resultants)
    ys = np.c_[turns[0], turns[1], crossings.reshape(len(conics), -1)]
    each = np.tile(np.arange(conics.shape[1]), 2)
    first, second = np.r_[each, np.repeat(i, 4)], np.r_[each, np.repeat(j, 4)]

    rows, places = np.nonzero(np.abs(ys - centre) < radius * (1 + _SLACK))
    y, own = ys[rows, places], (rows, first[places])
    slope, height = (
        b[own][:, 0] + b[own][:, 1] * y,
        c[own][:, 0] + (c[own][:, 1] + c[own][:, 2] * y) * y,
    )
    turning = first[places] == second[places]
    discriminant = np.where(turning, 0, np.maximum(slope**2 - a[own][:, 0] * height, 0))
    cuts = np.full(ys.shape, np.nan)
    for z in _roots(a[own][:, 0], slope, height, discriminant):
        points = np.c_[y, z]
        on_both = _admits(conics[rows, second[places]][:, None], points, -1)[:, 0]
        real = on_both & _admits(conics[rows], points).all(axis=1)
        cuts[rows[real], places[real]] = y[real]
    return cuts


def _times(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    product = np.zeros((*p.shape[:-1], p.shape[-1] + q.shape[-1] - 1))
    for k in range(p.shape[-1]):
        product[..., k : k + q.shape[-1]] += p[..., k, None] * q
    return product


def _quartic_roots(quartics: np.ndarray) -> np.ndarray:
    """The real roots, or NaN. The degree often drops, so they are found as `1 / (y - pole)`."""
    poles = 1.37, -2.21
    # In w = 1 / (y - pole), y^k w^4 is (1 + pole w)^k w^(4 - k).
    first, second = (
        quartics @ [np.r_[np.zeros(4 - k), polypow([1, pole], k)] for k in range(5)]
        for pole in poles
    )
    better = np.abs(first[..., 4:] * second[..., 3:4]) > np.abs(second[..., 4:] * first[..., 3:4])
    series = np.where(better, first, second)  # the pole that is further from every root
    companion = np.zeros((*series.shape[:-1], 4, 4))
    companion[..., 1:, :-1] = np.eye(3)
    companion[..., -1] = np.nan_to_num(-series[..., :4] / series[..., 4:], posinf=0, neginf=0)
    roots = np.where(better, *poles) + 1 / np.linalg.eigvals(companion)
    return np.where(np.abs(roots.imag) < 1e-3 * (1 + np.abs(roots)), roots.real, np.nan)
