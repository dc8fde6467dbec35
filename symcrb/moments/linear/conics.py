"""A stack of plane regions, each bounded by conics, cut into strips with smooth sides.

A conic keeps the points (y, z) where `a z^2 + 2 (b0 + b1 y) z + c0 + c1 y + c2 y^2 >= 0`. An array
of them has those six coefficients on its first axis.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polypow

SLACK = 1e-5  # the distance by which a cut may miss the region; a cut too many does no harm
_NEARBY = 0.05  # the distance from which a corner is polished
_POLES = 1.37, -2.21
# In w = 1 / (y - pole), y^k w^4 is (1 + pole w)^k w^(4 - k).
_ABOUT_POLES = [
    np.transpose([np.r_[np.zeros(4 - k), polypow([1, pole], k)] for k in range(5)])
    for pole in _POLES
]


class Pairs(NamedTuple):
    """Two conics in a plane, which may cross; or one of them twice, which may turn back."""

    plane: np.ndarray
    first: np.ndarray
    second: np.ndarray

    def take(self, rows: np.ndarray) -> "Pairs":
        return Pairs(*(part[rows] for part in self))


class Strips(NamedTuple):
    """By node and strip: each node's y and weight, and the ends in z of the segment there."""

    plane: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    lo: np.ndarray
    hi: np.ndarray


def sections(quadrics: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The conics of 4 x 4 quadrics, in the planes at these x: (6, quadrics, planes)."""
    f, one = np.moveaxis(quadrics, 0, -1)[..., None], np.ones_like(x)
    b0, c1 = f[3, 0] + f[3, 1] * x, 2 * (f[2, 0] + f[2, 1] * x)
    c0 = f[0, 0] + (2 * f[0, 1] + f[1, 1] * x) * x
    return np.array([f[3, 3] * one, b0, f[3, 2] * one, c0, c1, f[2, 2] * one])


def crossings(first: np.ndarray, second: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, ...]:
    """The y and z of two conics' four crossings, or NaN. Each is about its scale from zero."""
    (a, b, c), (e, f, g) = _in_y(first), _in_y(second)
    ac, ab, bc = a * g - e * c, a * f - e * b, _times(b, g) - _times(f, c)
    resultants = (_times(ac, ac) - 4 * _times(ab, bc)) * scales ** np.arange(5)[:, None]
    y = scales * _quartic_roots(resultants)
    return y, -(ac[0] + (ac[1] + ac[2] * y) * y) / (2 * (ab[0] + ab[1] * y))


def corners(
    conics: np.ndarray, pairs: Pairs, centre: float, radius: float, scales: np.ndarray
) -> tuple[Pairs, np.ndarray]:
    """Where a boundary turns back or has a corner: the pairs that do so, and the y of each.

    They are within `radius` of `centre`, and a plane's features are about as large as its scale.
    """
    turning, crossing = (
        pairs.take(pairs.first == pairs.second),
        pairs.take(pairs.first != pairs.second),
    )
    a, b, c = _in_y(conics[:, turning.first, turning.plane])
    d0, d1, d2 = _times(b, b) - a * c
    turns = _roots(d2, d1 / 2, d0, np.maximum(d1 * d1 / 4 - d0 * d2, 0))
    first, second = (conics[:, k, crossing.plane] for k in crossing[1:])
    y = np.r_[turns.ravel(), crossings(first, second, scales[crossing.plane])[0].ravel()]
    near = np.abs(y - centre) < radius * (1 + SLACK)
    y, pairs = y[near], Pairs(*np.c_[np.tile(turning, 2), np.tile(crossing, 4)][:, near])

    a, b, c = _in_z(conics[:, pairs.first, pairs.plane], y)
    z = _roots(a, b, c, np.where(pairs.first == pairs.second, 0, np.maximum(b * b - a * c, 0)))
    second = conics[:, pairs.second, pairs.plane]
    root, rows = np.nonzero(_admits(-second, y, z, _NEARBY) & _admits(second, y, z, _NEARBY))
    pairs, second = pairs.take(rows), second[:, rows]
    y, z = _polished(conics[:, pairs.first, pairs.plane], second, y[rows], z[root, rows])
    kept = _admits(-second, y, z) & _admits(conics[..., pairs.plane], y, z).all(axis=0)
    return pairs.take(kept), y[kept]


def _polished(
    first: np.ndarray, second: np.ndarray, y: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, ...]:
    """By Newton's method, since far from the origin a quartic's roots are close, and so inexact."""
    for _ in range(2):
        (f, f_y, f_z), (g, g_y, g_z) = _tangent(first, y, z), _tangent(second, y, z)
        turn = f_y * g_z - f_z * g_y
        is_corner = turn**2 > 1e-10 * (f_y**2 + f_z**2) * (g_y**2 + g_z**2)
        share = np.where(is_corner, 0.5 / turn, 0)
        y, z = y - share * (f * g_z - g * f_z), z - share * (g * f_y - f * g_y)
    return y, z


def strips(
    conics: np.ndarray, planes: np.ndarray, cuts: np.ndarray, rule: tuple[np.ndarray, np.ndarray]
) -> list[Strips]:
    """The regions between their planes' `cuts`, where each segment keeps to the same two sides."""
    order = np.lexsort([cuts, planes])
    planes, cuts = planes[order], cuts[order]
    widths = np.where(planes[1:] == planes[:-1], np.diff(cuts), 0)
    # Cuts that differ only by rounding count as one.
    kept = widths > 1e-13 * np.bincount(planes[1:], widths)[planes[1:]]
    planes, widths = planes[1:][kept], widths[kept]
    y, weights = cuts[:-1][kept] + widths * rule[0][:, None], widths * rule[1][:, None]
    probes = _sides(conics[:, :, None, planes], y[[1, -2]])
    steady = (probes == probes[:, :1]).all(axis=(0, 1))
    found = [_bounded(conics, planes, y, weights, np.where(steady, probes[:, 0], -1))]
    if not steady.all():  # a cut was missed, or sides coincide: each node finds its own
        planes, y = np.tile(planes[~steady], len(y)), y[:, ~steady].reshape(1, -1)
        sides = _sides(conics[..., planes], y[0])
        found.append(_bounded(conics, planes, y, weights[:, ~steady].reshape(1, -1), sides))
    return found


def _sides(conics: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each conic, the one that ends the segment in z that it starts, or else -1."""
    a, b, c = _in_z(conics, y)
    roots = _roots(a, b, c, b * b - a * c)
    smaller, larger = np.minimum(*roots), np.maximum(*roots)
    # A conic with roots keeps what is between them if it bends down, and otherwise the rest.
    is_met, is_down = ~np.isnan(larger), a < 0
    starts, ends = np.where(is_down, smaller, larger), np.where(is_down, larger, smaller)
    is_open = (is_met | (c >= 0)).all(axis=0)
    sides = np.full(a.shape, -1)
    for k, start in enumerate(starts):
        after, before = starts <= start, ends > start
        after[:k] = starts[:k] < start  # of two that coincide, only one counts
        inside = np.where(is_down, after & before, after | before) | ~is_met
        inside[k] = is_met[k]
        kept = inside.all(axis=0) & is_open
        sides[k, kept] = np.where(before[:, kept], ends[:, kept], np.inf).argmin(axis=0)
    return sides


def _bounded(
    conics: np.ndarray, planes: np.ndarray, y: np.ndarray, weights: np.ndarray, sides: np.ndarray
) -> Strips:
    lower, rows = np.nonzero(sides >= 0)
    planes, y, ends = planes[rows], y[:, rows], []
    for conic, sign in ((lower, 1), (sides[lower, rows], -1)):
        a, b, c = _in_z(conics[:, conic, planes], y)
        root = sign * np.sqrt(np.maximum(b * b - a * c, 0))
        ends.append(np.where(root * b > 0, -c / (b + root), (root - b) / a))
    return Strips(planes, y, weights[:, rows], *ends)


def _in_y(conics: np.ndarray) -> tuple[np.ndarray, ...]:
    """a, b and c as polynomials in y, from the constant up."""
    return conics[0], conics[1:3], conics[3:]


def _in_z(conics: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    a, b0, b1, c0, c1, c2 = conics
    return list(np.broadcast_arrays(a, b0 + b1 * y, c0 + (c1 + c2 * y) * y))


def _tangent(conics: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
    """The value at a point, and half the slopes in y and z."""
    a, b, c = _in_z(conics, y)
    up = a * z + b
    return (up + b) * z + c, conics[2] * z + conics[4] / 2 + conics[5] * y, up


def _admits(conics: np.ndarray, y: np.ndarray, z: np.ndarray, slack: float = SLACK) -> np.ndarray:
    """Whether a point is on the kept side, or nearly."""
    value, along, up = _tangent(conics, y, z)
    return value > -slack * (np.sqrt(up * up + along * along) + slack)


def _roots(a: np.ndarray, b: np.ndarray, c: np.ndarray, discriminant: np.ndarray) -> np.ndarray:
    """Of `a t^2 + 2 b t + c`, on a new first axis, without cancellation."""
    larger = -(b + np.copysign(1, b) * np.sqrt(discriminant))
    return np.stack([larger / a, c / larger])


def _times(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    product = np.zeros((len(p) + len(q) - 1, p.shape[1]))
    for k, coefficient in enumerate(p):
        product[k : k + len(q)] += coefficient * q
    return product


def _quartic_roots(quartics: np.ndarray) -> np.ndarray:
    """The real roots, or NaN. The degree often drops, so they are found as `1 / (y - pole)`."""
    first, second = (shift @ quartics for shift in _ABOUT_POLES)
    better = np.abs(first[4] * second[3]) > np.abs(second[4] * first[3])
    series = np.where(better, first, second)  # the pole that is further from every root
    monic = np.nan_to_num(series[:4] / series[4], posinf=0, neginf=0)
    roots, is_right = _by_ferrari(monic)
    companion = np.zeros((np.count_nonzero(~is_right), 4, 4))
    companion[:, 1:, :-1], companion[..., -1] = np.eye(3), -monic[:, ~is_right].T
    roots[:, ~is_right] = np.linalg.eigvals(companion).T
    roots = np.where(better, *_POLES) + 1 / roots
    return np.where(np.abs(roots.imag) < 1e-3 * (1 + np.abs(roots)), roots.real, np.nan)


def _by_ferrari(monic: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A quartic's roots, and whether its factors multiply back to it, as they mostly do."""
    e, d, c, b = monic
    # The factors are w^2 + (b / 2 +- m) w + (t +- n), for the largest root t of a cubic.
    linear, constant = b * d / 4 - e, (e * (4 * c - b * b) - d * d) / 8
    p, q = linear / 3 - c * c / 36, c * c * c / 216 - c * linear / 12 - constant / 2
    gap, size = q * q + p * p * p, np.sqrt(np.abs(p))
    cube = np.cbrt(q + np.copysign(np.sqrt(np.abs(gap)), q))
    of_three = 2 * size * np.cos(np.arccos(np.clip(q / (size * size * size), -1, 1)) / 3)
    t = c / 6 + np.where(gap > 0, cube - p / cube, of_three)
    m_squared, n_squared, both = b * b / 4 + 2 * t - c, t * t - e, (b * t - d) / 2
    m, n = np.sqrt(m_squared), np.sqrt(n_squared)
    by_m = np.abs(m_squared) * (t * t + np.abs(e)) > np.abs(n_squared) * (b * b / 4 + np.abs(c))
    signs = np.array([[1], [-1]])
    slopes = b / 2 + signs * np.where(by_m, m, both / n)
    levels = t + signs * np.where(by_m, both / m, n)
    terms = [[levels.prod(axis=0)], slopes * levels[::-1], [*levels, slopes.prod(axis=0)]]
    is_right = [
        np.abs(np.sum(parts, axis=0) - given) <= 1e-13 * np.abs(parts).sum(axis=0)
        for parts, given in zip(terms, monic, strict=False)
    ]
    roots = _roots(np.ones(1), slopes / 2, levels, slopes * slopes / 4 - levels + 0j)
    return roots.reshape(4, -1), np.all(is_right, axis=0)
